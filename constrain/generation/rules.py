"""From the options of `model.generate` to the rules of our loop.

transformers says which logits processors the options stand for. The common ones become numbers
that the step applies to all rows at once. Any others are run as they are, for one row at a time.
"""

import copy
from typing import Any

import torch
from transformers import (
    LogitNormalization,
    LogitsProcessorList,
    MaxTimeCriteria,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from constrain.generation.inputs.facts import WHISPER_OPTIONS
from constrain.generation.loop.rows import Callbacks, Row, Sampling
from constrain.generation.models.internals import logits_processors, read_options

_BUILT_IN_BEFORE_MASK = {RepetitionPenaltyLogitsProcessor}
_BUILT_IN_AFTER_MASK = {
    LogitNormalization,
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
}
_WITHOUT_STATE = {
    *(one.__name__ for one in _BUILT_IN_BEFORE_MASK | _BUILT_IN_AFTER_MASK),
    *("EpsilonLogitsWarper", "EtaLogitsWarper", "TypicalLogitsWarper"),
    *("MinLengthLogitsProcessor", "MinNewTokensLengthLogitsProcessor"),
    *("NoBadWordsLogitsProcessor", "NoRepeatNGramLogitsProcessor", "SequenceBiasLogitsProcessor"),
    *("SuppressTokensAtBeginLogitsProcessor", "SuppressTokensLogitsProcessor"),
    *("InfNanRemoveLogitsProcessor", "MaxTimeCriteria", "StopStringCriteria"),
}
# These are parameters of `model.generate` itself, and no part of a generation config.
_FOR_PROCESSORS = (
    "prefix_allowed_tokens_fn",
    "negative_prompt_ids",
    "negative_prompt_attention_mask",
)
_NOT_FOR_RULES = (
    *("streamer", "tokenizer", "synced_gpus", "trust_remote_code", "custom_generate"),
    *("assistant_model", "assistant_tokenizer"),
)
# The settings of a generation config that say how the model is run.
_FOR_THE_MODEL = ("cache_config", "prefill_chunk_size", *WHISPER_OPTIONS)
_FOR_A_DECODER = ("decoder_start_token_id", "bos_token_id")


class Rules:
    """`options` are what `Settings.for_transformers` gave."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        self._model = model
        options = {name: value for name, value in options.items() if name not in _NOT_FOR_RULES}
        self._own_processors = options.pop("logits_processor", None) or ()
        self._criteria = options.pop("stopping_criteria")
        self._arguments = {name: options.pop(name, None) for name in _FOR_PROCESSORS}
        config, for_model = read_options(model, options)
        self._config = config
        if config.max_time is not None:
            self._criteria.append(MaxTimeCriteria(config.max_time))

        names = _FOR_THE_MODEL + _FOR_A_DECODER * model.config.is_encoder_decoder
        for_model |= {name: options.get(name) for name in names}
        if options.get("use_cache") is False:
            for_model["use_cache"] = False
        if config.cache_implementation != "dynamic" or options.get("cache_implementation"):
            for_model["cache_implementation"] = config.cache_implementation
        self.model_options = {name: one for name, one in for_model.items() if one is not None}

        before, after = self._processors([0], 1, 1)
        self._runs_before = bool(
            self._own_processors or {*map(type, before)} - _BUILT_IN_BEFORE_MASK
        )
        self._runs_after = bool({*map(type, after)} - _BUILT_IN_AFTER_MASK)
        self.has_callbacks = bool(self._runs_before or self._runs_after or self._criteria)
        self.keeps_state = any(
            type(one).__name__ not in _WITHOUT_STATE for one in (*before, *after, *self._criteria)
        ) or bool(self._own_processors)
        self.sampling = Sampling(temperature=float(bool(config.do_sample)))
        numbers = [] if self._runs_before else ["repetition_penalty"]
        if config.do_sample and not self._runs_after:
            numbers += ["temperature", "top_k", "top_p", "min_p"]
        given = {name: value for name in numbers if (value := getattr(config, name)) is not None}
        self.sampling = self.sampling._replace(**given)

    def callbacks_for(self, row: Row) -> Callbacks:
        before, after = self._processors(row.prompt.tokens, row.start, row.limit)
        return Callbacks(
            before if self._runs_before else None,
            after if self._runs_after else None,
            self._criteria,
        )

    def _processors(
        self, prompt: list[int], start: int, limit: int
    ) -> tuple[LogitsProcessorList, LogitsProcessorList]:
        """Those before the mask, and those after it."""
        config = copy.copy(self._config)
        config.max_length = start + limit
        if config.min_new_tokens is not None:  # It overrides the other.
            config.min_length = None
        processors = logits_processors(
            self._model,
            config,
            start,
            torch.tensor([prompt], device=self._model.device) if prompt else None,
            logits_processor=[*self._own_processors, place := _MaskPlace()],
            **self._arguments,
        )
        index = processors.index(place)
        return LogitsProcessorList(processors[:index]), LogitsProcessorList(processors[index + 1 :])


class _MaskPlace:
    """Marks where the mask belongs among the processors."""
