"""Passes over the cache of transformers, which serves any model, a batch at a time.

The cache is one rectangle, so all rows of the batch read and keep equally many tokens.
"""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Self, TypeVar

import torch
from transformers import Cache, EncoderDecoderCache, GenerationMixin
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from constrain.generation.inputs.facts import (
    WHISPER_OPTIONS,
    is_whisper,
    turning_point,
    virtual_tokens,
)
from constrain.generation.models import internals
from constrain.support.forking import after_fork

Outcome = TypeVar("Outcome")

_ALIGNED = ("attention_mask", "position_ids")
# Whatever the model's generation config says, the tokens are chosen by us.
_NO_DECODING = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "max_length": None,
    "min_length": None,
    "min_new_tokens": None,
    "stop_strings": None,
    "eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "cache_implementation": None,
    "return_dict_in_generate": False,
}

# For the length of a call, PEFT replaces the method that adds its virtual tokens.
_virtual_tokens_lock = threading.RLock()


def _renew_lock() -> None:
    global _virtual_tokens_lock
    _virtual_tokens_lock = threading.RLock()


after_fork(_renew_lock)


class Passes:
    """Runs the model on what `model.generate` has prepared. Get one from `with_passes`."""

    def __init__(
        self, model: Any, tokens: torch.Tensor, config: Any, kwargs: dict[str, Any], is_bare: bool
    ) -> None:
        self._model = model
        self._config = config
        self.tokens = tokens
        """All that the decoder has been given."""
        self._kwargs = kwargs
        self._outputs: Any = {}
        self._extended = [kwargs]  # as they are after each token of the last pass
        self.has_begun = False

        cache = self._cache
        decoder_cache = getattr(cache, "self_attention_cache", cache)
        kinds = {type(layer) for layer in getattr(decoder_cache, "layers", ())}
        self._can_take_back = (
            is_bare
            and bool(kinds)
            and kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
            and config.max_length <= turning_point(model)
        )
        self.can_drop_rows = (
            self._can_take_back
            and not isinstance(cache, EncoderDecoderCache)
            and not internals.is_from_caller(cache)
            and model.config.get_text_config() is model.config
            and internals.adds_tokens_as_usual(model)
            and all(
                name in _ALIGNED and value.ndim == 2
                for name, value in kwargs.items()
                if isinstance(value, torch.Tensor)
            )
        )
        self._can_guess_first = (
            self.can_drop_rows and kinds == {DynamicLayer} and config.prefill_chunk_size is None
        )

    @property
    def can_guess(self) -> bool:
        """Whether the next pass may hold several new tokens, any of which may turn out wrong."""
        return self._can_take_back if self.has_begun else self._can_guess_first

    @property
    def _cache(self) -> Any:
        return next((value for value in self._kwargs.values() if isinstance(value, Cache)), None)

    def run(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """The logits after each of the tokens, and on the first pass after the prompt too.

        Call `keep` before the next pass.
        """
        model, count = self._model, len(tokens[0])
        self._extended = [self._kwargs]
        for _ in range(count):  # some models' own methods cannot add more than one
            self._extended.append(
                internals.with_one_more_token(model, self._outputs, self._extended[-1])
            )
        self.tokens = torch.cat([self.tokens, self.tokens.new_tensor(tokens)], dim=1)
        kwargs, wanted = dict(self._extended[-1]), count + (not self.has_begun)
        if "logits_to_keep" in kwargs:
            kwargs["logits_to_keep"] = wanted
        if self.has_begun:
            inputs = model.prepare_inputs_for_generation(
                self.tokens, next_sequence_length=count if kwargs["use_cache"] else None, **kwargs
            )
            self._outputs = model(**inputs, return_dict=True)
        else:
            self._outputs = internals.read_prompts(model, self.tokens, self._config, kwargs)
            if self._can_take_back:  # only now, or a window would keep the whole prompt
                self._cache.activate_past_recording()
        self.has_begun = True
        logits: torch.Tensor = self._outputs.logits[:, -wanted:]
        # Those of a whole prompt would otherwise stay in memory.
        self._outputs.logits = logits = logits.to(self.tokens.device, torch.float32, copy=True)
        return logits

    def keep(self, count: int) -> None:
        """Take back all but the first `count` tokens that the last pass gave to each row."""
        removed = len(self._extended) - 1 - count
        self._kwargs = dict(self._extended[count])
        self.tokens = self.tokens[:, : self.tokens.shape[1] - removed]
        if self._can_take_back:
            self._cache.crop(-removed)

    def keep_rows(self, rows: Sequence[int]) -> None:
        index = self.tokens.new_tensor(rows)
        self._cache.reorder_cache(index)  # This moves the index to each layer's own device.
        for name in _ALIGNED:
            if (value := self._kwargs.get(name)) is not None:
                self._kwargs[name] = value.expand(len(self.tokens), -1)[index]
        self.tokens = self.tokens[index]

    def repeated(self, times: int) -> Self:
        """An independent copy that has each row that many times."""
        twin = copy.copy(self)
        # Some models make their cache only in the first pass.
        made = {name: value for name, value in self._outputs.items() if isinstance(value, Cache)}
        kwargs = self._kwargs | made
        rows = torch.arange(len(self.tokens), device=self.tokens.device)
        for name, value in kwargs.items():
            if isinstance(value, Cache):
                cache: Any = copy.deepcopy(value)
                cache.reorder_cache(rows.repeat_interleave(times))
                kwargs[name] = cache
            elif name.endswith("encoder_outputs"):  # they are expanded in place
                kwargs[name] = copy.deepcopy(value)
        twin.tokens, twin._kwargs = internals.with_rows_repeated(
            self._model, times, self.tokens, kwargs
        )
        twin._outputs = {}
        return twin


def with_passes(
    model: Any,
    inputs: Mapping[str, Any],
    options: Mapping[str, Any],
    limit: int,
    work: Callable[[Passes], Outcome],
) -> Outcome:
    """Has `model.generate` prepare the inputs, and runs `work` in place of its decoding loop.

    `work` adds at most `limit` tokens to a row.
    """
    outcomes = []

    # It is a function, since PEFT makes a deep copy of the options.
    def decode(
        prepared: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **kwargs: Any,
    ) -> torch.Tensor:
        is_bare = not virtual_tokens(model)  # With those, PEFT gives the model one token at a time.
        outcomes.append(work(Passes(prepared, input_ids, generation_config, kwargs, is_bare)))
        return input_ids

    ours = {"custom_generate": decode, "max_new_tokens": limit}
    call_generate(model, inputs, {**_NO_DECODING, **options, **ours})
    if not outcomes:
        raise RuntimeError("the model's own `generate` did not hand over its decoding loop")
    return outcomes[0]


def call_generate(model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """`model.generate`, except that Whisper's own, which works in segments, is left out."""
    if "adapter_names" in options:
        model = internals.with_own_adapter_hooks(model)
    if not is_whisper(model):
        with _virtual_tokens_lock if virtual_tokens(model) else nullcontext():
            return model.generate(**inputs, **options)
    options = dict(options)
    config = copy.deepcopy(model.generation_config)
    config.return_timestamps = False
    for name in WHISPER_OPTIONS:
        setattr(config, name, options.pop(name, None) or getattr(config, name, None))
    features = inputs["input_features"]
    # Both finding the language and decoding need the encoder's work.
    with torch.no_grad():
        options["encoder_outputs"] = model.get_encoder()(features)
    if "decoder_input_ids" not in options:
        options["decoder_input_ids"] = internals.whisper_prompt(model, features, config, options)
    return GenerationMixin.generate(model, **inputs, **options)
