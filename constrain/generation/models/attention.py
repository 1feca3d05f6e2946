"""Runs a transformers model over our cache, through the attention and mask interfaces.

Each layer writes the keys of the pass at their places, and then every lane (see `layout.py`)
fetches the keys of its row. A query sees none past its own position. So a wrong draft needs no
taking back: the next pass overwrites it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from constrain.generation.models.internals import with_attention
from constrain.generation.models.layout import Block, Layout, Shape
from constrain.generation.models.pages import PAGE_TOKENS

_NAME = "constrain"


class Unsuitable(Exception):
    """The model does something that our cache cannot follow."""


class _Window(NamedTuple):
    """What the model is given in place of a mask, and hands on to each layer's attention."""

    size: int | None


class CachedModel:
    """`layers` is how often a pass has to attend, if that is known. `model` is left as it is."""

    def __init__(self, model: Any, pages: int, layers: int | None = None) -> None:
        self.twin = with_attention(model, _NAME)
        self._places = (pages + 1) * PAGE_TOKENS
        self._layers = layers
        self.stores: list[list[Tensor]] = []
        """The keys and the values of each layer, made on its first use."""
        self.windows: set[int | None] = set()
        """Those that the layers had in the last pass."""

    def forward(self, packed: Tensor, shape: Shape, *, runs_hooks: bool = True) -> Tensor:
        """The wanted logits of a pass. `packed` is what `lay_out` gave, on the model's device."""
        layout: Layout[Tensor] = Layout.of(packed.split(shape.sizes))  # type: ignore[no-untyped-call]
        this_pass = _Pass(self.stores, self._places, layout, shape)
        logits: Tensor = (self.twin if runs_hooks else self.twin.forward)(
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
    def __init__(
        self, stores: list[list[Tensor]], places: int, layout: Layout[Tensor], shape: Shape
    ) -> None:
        self._stores = stores
        self._places = places
        self._layout = layout
        self._blocks = [
            _Lanes(block, spread, table, layout.positions)
            for block, (spread, table) in zip(shape.blocks, layout.blocks, strict=True)
        ]
        self.layers = 0
        self.windows: set[int | None] = set()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Each comes as (1, heads, tokens, size). The output is (1, tokens, heads, size)."""
        query, *new = (each[0].transpose(0, 1) for each in (query, key, value))
        if self.layers == len(self._stores):
            self._stores.append([each.new_empty(self._places, *each.shape[1:]) for each in new])
        store = self._stores[self.layers]
        self.layers += 1
        self.windows.add(options["window"])
        for held, each in zip(store, new, strict=True):
            held.index_copy_(0, self._layout.places, each)
        outputs = [lanes.attend(query, *store, **options) for lanes in self._blocks]
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return output.index_select(0, self._layout.in_lanes)[None]


class _Lanes:
    """One block, with what all layers share of it."""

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
        self._biases: dict[tuple[int, int | None, torch.dtype], Tensor] = {}

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        window: int | None,
        scale: float | None,
        cap: float | None,
        sinks: Tensor | None,
    ) -> Tensor:
        lanes, width, reach = self._block
        (_, heads, size), key_heads = query.shape, keys.shape[1]
        group = heads // key_heads
        keys, values = (
            held.index_select(0, self._fetched).view(lanes, reach, key_heads, -1).transpose(1, 2)
            for held in (keys, values)
        )
        # The heads that share a key head become more queries of it, so no key is repeated.
        query = query.index_select(0, self._spread).view(lanes, width, heads, size).transpose(1, 2)
        query = query.reshape(lanes, key_heads, group * width, size)
        bias = self._bias(group, window, query.dtype)
        if cap is None and sinks is None:
            output = scaled_dot_product_attention(query, keys, values, bias, scale=scale)
        else:
            scores = query @ keys.transpose(2, 3) * (size**-0.5 if scale is None else scale)
            output = _weights(scores, bias, cap, sinks).to(values.dtype) @ values
        output = output.reshape(lanes, heads, width, -1).transpose(1, 2)
        return output.reshape(lanes * width, heads, -1)

    def _bias(self, group: int, window: int | None, dtype: torch.dtype) -> Tensor:
        if (key := (group, window, dtype)) not in self._biases:
            seen = self._distances >= 0
            seen = seen if window is None else seen & (self._distances < window)
            self._biases[key] = torch.where(seen, 0, -torch.inf).to(dtype).repeat(1, 1, group, 1)
        return self._biases[key]


def _weights(scores: Tensor, bias: Tensor, cap: float | None, sinks: Tensor | None) -> Tensor:
    """A soft cap bounds the scores. A sink is one more score for each head, with no value."""
    scores = (scores if cap is None else (scores / cap).tanh() * cap) + bias
    precision = torch.promote_types(scores.dtype, torch.float32)
    if sinks is None:
        return scores.softmax(dim=3, dtype=precision)
    lanes, key_heads, queries, _ = scores.shape
    sinks = sinks.view(1, -1, 1).expand(lanes, -1, queries * key_heads // sinks.numel())
    scores = torch.cat([scores, sinks.reshape(lanes, key_heads, queries, 1)], dim=3)
    return scores.softmax(dim=3, dtype=precision)[..., :-1]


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
    options = {"window": attention_mask.size, "scale": scaling, "cap": softcap, "sinks": s_aux}
    return constrain_pass.attend(query, key, value, **options), None


def _window(*, local_size: int | None = None, use_vmap: bool = False, **others: Any) -> _Window:
    if use_vmap:  # transformers asks for it wherever a model adds a rule to the mask
        raise Unsuitable("its mask has a rule of its own")
    return _Window(local_size)


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _window)
