"""Passes of a model over several new tokens at once, any of which may be taken back.

Rows of a batch keep different numbers of tokens, but their cache is one rectangle. It is cropped to
the row that keeps most, and the others are left with holes, which the attention mask hides.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from transformers import Cache, EncoderDecoderCache, GenerationMixin
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_ALIGNED = ("attention_mask", "position_ids")


class Passes:
    """Made within `custom_generate`, from what `model.generate` has prepared."""

    def __init__(
        self, model: Any, input_ids: torch.Tensor, config: Any, model_kwargs: dict[str, Any]
    ) -> None:
        self._model = model
        self._config = config
        self._tokens = input_ids
        self._kwargs = model_kwargs
        self._outputs: Any = {}
        self._extended = [model_kwargs]  # as they are after each token of the last pass
        self.has_begun = False

        cache = self._cache
        decoder_cache = getattr(cache, "self_attention_cache", cache)
        kinds = {type(layer) for layer in getattr(decoder_cache, "layers", ())}
        rotary = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
        # Past a certain length, such a model reads all that came before with other frequencies.
        turning_point = rotary.get("original_max_position_embeddings", 0)
        may_turn = rotary.get("rope_type") == "longrope" and config.max_length > turning_point
        self.can_take_back = (
            bool(kinds) and kinds <= {DynamicLayer, DynamicSlidingWindowLayer} and not may_turn
        )
        """Whether a pass may hold tokens that turn out wrong."""
        is_plain = (
            self.can_take_back
            and not isinstance(cache, EncoderDecoderCache)
            and not getattr(cache, "_is_user_defined", False)
            and model.config.get_text_config() is model.config
            and type(model)._update_model_kwargs_for_generation
            is GenerationMixin._update_model_kwargs_for_generation
            and all(
                name in _ALIGNED and value.ndim == 2
                for name, value in model_kwargs.items()
                if isinstance(value, torch.Tensor)
            )
        )
        self.can_drop_rows = is_plain
        has_no_window = is_plain and kinds == {DynamicLayer}
        self.can_draft_first = has_no_window and config.prefill_chunk_size is None
        # Only rotary positions are sure to be read from `position_ids`, and never from the column.
        self.can_leave_holes = (
            has_no_window
            and model_kwargs.get("position_ids") is not None
            and rotary.get("rope_type", "longrope") not in ("dynamic", "longrope")
            and not getattr(model.config, "alibi", False)
        )

    @property
    def _cache(self) -> Any:
        return next((value for value in self._kwargs.values() if isinstance(value, Cache)), None)

    def run(self, tokens: torch.Tensor) -> torch.Tensor:
        """The logits after each of the tokens, and on the first pass after the prompt too.

        Call `keep` before the next pass.
        """
        model, count = self._model, tokens.shape[1]
        self._extended = [self._kwargs]
        for _ in range(count):  # some models' own methods cannot add more than one
            self._extended.append(
                model._update_model_kwargs_for_generation(
                    self._outputs, dict(self._extended[-1]), model.config.is_encoder_decoder
                )
            )
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        kwargs, wanted = dict(self._extended[-1]), count + (not self.has_begun)
        if "logits_to_keep" in kwargs:
            kwargs["logits_to_keep"] = wanted
        if self.has_begun:
            inputs = model.prepare_inputs_for_generation(
                self._tokens, next_sequence_length=count if kwargs["use_cache"] else None, **kwargs
            )
            self._outputs = model(**inputs, return_dict=True)
        else:
            self._outputs = model._prefill(self._tokens, self._config, kwargs)
            if self.can_take_back:  # only now, or a window would keep the whole prompt
                self._cache.activate_past_recording()
        self.has_begun = True
        logits: torch.Tensor = self._outputs.logits[:, -wanted:]
        # Those of a whole prompt would otherwise stay in memory.
        self._outputs.logits = logits = logits.to(self._tokens.device, torch.float32, copy=True)
        return logits

    def keep(self, counts: Sequence[int]) -> None:
        """Take back all but the first `counts[row]` tokens that the last pass gave to each row."""
        most = max(counts)
        removed = len(self._extended) - 1 - most
        self._kwargs = kwargs = dict(self._extended[most])
        self._tokens = self._tokens[:, : self._tokens.shape[1] - removed]
        if self.can_take_back:
            self._cache.crop(-removed)
        if min(counts) == most:
            return
        holes = most - self._tokens.new_tensor(counts)[:, None]
        length = self._tokens.shape[1]
        attended = torch.arange(length, device=holes.device) < length - holes
        mask = kwargs.get("attention_mask")
        kwargs["attention_mask"] = attended.long() if mask is None else mask * attended
        positions = kwargs["position_ids"].expand(len(counts), -1).clone()
        positions[:, -1:] -= holes  # the next ones count on from the last
        kwargs["position_ids"] = positions

    def keep_rows(self, rows: Sequence[int]) -> None:
        index = self._tokens.new_tensor(rows)
        self._cache.batch_select_indices(index)
        for name in _ALIGNED:
            if (value := self._kwargs.get(name)) is not None:
                self._kwargs[name] = value.expand(len(self._tokens), -1)[index]
        self._tokens = self._tokens[index]

    def repeated(self, times: int) -> Self:
        """An independent copy that has each row that many times."""
        model, twin = self._model, copy.copy(self)
        # Some models make their cache only in the first pass.
        made = {name: value for name, value in self._outputs.items() if isinstance(value, Cache)}
        kwargs = self._kwargs | made
        rows = torch.arange(len(self._tokens), device=self._tokens.device)
        for name, value in kwargs.items():
            if isinstance(value, Cache):
                cache: Any = copy.deepcopy(value)
                cache.reorder_cache(rows.repeat_interleave(times))
                kwargs[name] = cache
            elif name.endswith("encoder_outputs"):  # they are expanded in place
                kwargs[name] = copy.deepcopy(value)
        twin._tokens, twin._kwargs = model._expand_inputs_for_generation(
            times, model.config.is_encoder_decoder, self._tokens, **kwargs
        )
        twin._outputs = {}
        return twin
