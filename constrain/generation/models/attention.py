"""Runs a transformers model over our cache, through the attention and mask interfaces.

Each layer writes the keys of the pass at their places, and then every lane (see `layout.py`)
fetches the keys of its row. A query sees none past its own position. So a wrong draft needs no
taking back: the next pass overwrites it.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from constrain.generation.models.internals import with_attention
from constrain.generation.models.layout import Block, Packing, Shape
from constrain.generation.models.pages import PAGE_TOKENS

_NAME = "constrain"


class Unsuitable(Exception):
    """The model does something that our cache cannot follow."""


class _Window(NamedTuple):
    """What the model is given in place of a mask, and hands on to each layer's attention."""

    size: int | None


class _Options(NamedTuple):
    window: int | None
    scale: float | None
    cap: float | None
    sinks: Tensor | None


class _Store(NamedTuple):
    """The keys of one layer, or its values, in two views."""

    by_token: Tensor
    by_head: Tensor

    @staticmethod
    def like(new: Tensor, places: int) -> "_Store":
        by_token = new.new_empty(places, new.shape[1], new.shape[3])
        return _Store(by_token, by_token.transpose(0, 1)[None])


class CachedModel:
    """`layers` is how often a pass has to attend, if that is known. `model` is left as it is."""

    def __init__(self, model: Any, pages: int, layers: int | None = None) -> None:
        self.twin = with_attention(model, _NAME)
        self._places = (pages + 1) * PAGE_TOKENS
        self._layers = layers
        self.stores: list[list[_Store]] = []
        """The keys and the values of each layer, made on its first use."""
        self.windows: set[int | None] = set()
        """Those that the layers had in the last pass."""

    def forward(self, packed: Tensor, shape: Shape) -> Tensor:
        """The wanted logits of a pass. `packed` is what `lay_out` gave, on the model's device."""
        layout: Packing[Tensor] = Packing.of(packed.split(shape.sizes))  # type: ignore[no-untyped-call]
        this_pass = _Pass(self.stores, self._places, layout, shape)
        logits: Tensor = self.twin(
            input_ids=layout.tokens[None],
            position_ids=layout.positions[None],
            # Without one, transformers would search the positions for where sequences begin.
            attention_mask=packed.new_ones((1, shape.tokens), dtype=torch.bool),
            logits_to_keep=layout.wanted,
            use_cache=False,
            return_dict=True,
            constrain_pass=this_pass,
        ).logits
        self.windows = this_pass.windows
        if self._layers not in (None, this_pass.layers):
            raise Unsuitable("its layers have been replaced")
        if logits.shape[1] != shape.wanted:
            raise Unsuitable("it ignores logits_to_keep")
        return logits[0]


class _Pass:
    """Each operation costs time in every layer, so what they share is worked out once."""

    def __init__(
        self, stores: list[list[_Store]], places: int, layout: Packing[Tensor], shape: Shape
    ) -> None:
        self._stores = stores
        self._places = places
        self._layout = layout
        self._blocks = [
            _Lanes(block, spread, table, layout.positions)
            for block, (spread, table) in zip(shape.blocks, layout.blocks, strict=True)
        ]
        self._orders: dict[tuple[int, int], Tensor] = {}
        self.layers = 0
        self.windows: set[int | None] = set()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: _Options) -> Tensor:
        """Each comes as (1, heads, tokens, size). The output is (1, tokens, heads, size)."""
        if self.layers == len(self._stores):
            self._stores.append([_Store.like(each, self._places) for each in (key, value)])
        keys, values = self._stores[self.layers]
        self.layers += 1
        self.windows.add(options.window)
        keys.by_head.index_copy_(2, self._layout.places, key)
        values.by_head.index_copy_(2, self._layout.places, value)
        (_, heads, tokens, size), key_heads = query.shape, key.shape[1]
        queries = query.transpose(1, 2).reshape(-1, size)
        outputs = [lanes.attend(queries, heads, keys, values, options) for lanes in self._blocks]
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        if (heads, key_heads) not in self._orders:
            self._orders[heads, key_heads] = _of_heads(self._layout.in_lanes, -1, key_heads, heads)
        return output.index_select(0, self._orders[heads, key_heads]).view(1, tokens, heads, -1)


class _Lanes:
    """One block. The heads that share a key head become more queries of it, so no key is copied."""

    def __init__(self, block: Block, spread: Tensor, table: Tensor, positions: Tensor) -> None:
        self._block = block
        self._spread = spread
        own = positions.index_select(0, spread).view(block.lanes, block.width)
        columns = torch.arange(block.reach, device=own.device)
        self._distances = own[:, None, :, None].int() - columns.int()
        # Past its last token a lane fetches that one again. What lies there in the cache may be
        # NaN, which no mask can hide.
        columns = columns.minimum(own[:, -1:])
        pages = table.view(block.lanes, -1).gather(1, columns // PAGE_TOKENS)
        self._fetched = (pages * PAGE_TOKENS + columns % PAGE_TOKENS).flatten()
        self._shared: dict[Hashable, tuple[Tensor, Tensor]] = {}

    def attend(
        self, queries: Tensor, heads: int, keys: _Store, values: _Store, options: _Options
    ) -> Tensor:
        """The queries and the output have a row for each head of each token."""
        key_heads, window = keys.by_token.shape[1], options.window
        if (kind := (heads, key_heads, window, queries.dtype)) not in self._shared:
            seen = self._distances >= 0
            seen = seen if window is None else seen & (self._distances < window)
            bias = torch.where(seen, 0, -torch.inf).to(queries.dtype)
            bias = bias.repeat_interleave(heads // key_heads, dim=2)
            self._shared[kind] = _of_heads(self._spread, key_heads, -1, heads), bias
        order, bias = self._shared[kind]
        query = self._in_lanes(queries.index_select(0, order), key_heads)
        key = self._in_lanes(keys.by_token.index_select(0, self._fetched), key_heads)
        value = self._in_lanes(values.by_token.index_select(0, self._fetched), key_heads)
        if options.cap is None and options.sinks is None:
            output = scaled_dot_product_attention(query, key, value, bias, scale=options.scale)
        else:
            output = _weights(query, key, bias, options).to(value.dtype) @ value
        return output.transpose(1, 2).reshape(-1, output.shape[3])

    def _in_lanes(self, rows: Tensor, heads: int) -> Tensor:
        """Views (lanes, length, heads, size) as (lanes, heads, length, size), in one operation."""
        lanes, size = self._block.lanes, rows.shape[-1]
        step = rows.numel() // lanes
        return rows.as_strided(
            (lanes, heads, step // (heads * size), size), (step, size, heads * size, 1)
        )


def _of_heads(tokens: Tensor, rows: int, columns: int, heads: int) -> Tensor:
    """The row of each head of these tokens, with the heads read as a table, column by column."""
    order = torch.arange(heads, device=tokens.device).view(rows, columns).T
    return (tokens[:, None, None] * heads + order).flatten()


def _weights(query: Tensor, key: Tensor, bias: Tensor, options: _Options) -> Tensor:
    """A soft cap bounds the scores. A sink is one more score for each head, with no value."""
    _, scale, cap, sinks = options
    lanes, key_heads, queries, size = query.shape
    scores = query @ key.transpose(2, 3) * (size**-0.5 if scale is None else scale)
    scores = (scores if cap is None else (scores / cap).tanh() * cap) + bias
    precision = torch.promote_types(scores.dtype, torch.float32)
    if sinks is None:
        return scores.softmax(dim=3, dtype=precision)
    sinks = sinks.view(1, key_heads, -1, 1)
    sinks = sinks.repeat(lanes, 1, queries // sinks.shape[2], 1)
    return torch.cat([scores, sinks], dim=3).softmax(dim=3, dtype=precision)[..., :-1]


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    *,
    constrain_pass: _Pass | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    dropout: float = 0.0,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if constrain_pass is None or not isinstance(attention_mask, _Window) or dropout:
        raise Unsuitable("its attention has a mask of its own or dropout, or takes no options")
    for name, other in others.items():
        if isinstance(other, Tensor):
            raise Unsuitable(f"its attention takes {name}")
    options = _Options(attention_mask.size, scaling, softcap, s_aux)
    return constrain_pass.attend(query, key, value, options), None


def _window(*, local_size: int | None = None, use_vmap: bool = False, **others: Any) -> _Window:
    if use_vmap:  # transformers asks for it wherever a model adds a rule to the mask
        raise Unsuitable("its mask has a rule of its own")
    return _Window(local_size)


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _window)
