# mypy: disable-error-code="import-not-found, misc"
"""A logits processor for vLLM: `--logits-processors constrain.integrations.vllm:LogitsProcessor`.

vLLM lets a processor refuse a request only at admission, where the tokenizer is out of reach, and
an exception anywhere later stops the engine. So a request that fails later is given EOS.
"""

import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample import logits_processor as interface

from constrain.core.masking import allocate_mask, apply_mask
from constrain.errors import ConstrainError
from constrain.grammar.compiling import compile, compile_choice, compile_grammar, compile_regex
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher
from constrain.integrations.serving import ServedTokenizer
from constrain.limits import Limits
from constrain.vocabulary import Vocabulary, byte_vocabulary, token_list

__all__ = ["LogitsProcessor"]

# vLLM configures only the loggers under its own name.
_logger = logging.getLogger("vllm.constrain")

_PREFIX = "constrain_"
_COMPILERS: dict[str, Callable[..., Grammar]] = {
    "schema": compile,
    "regex": compile_regex,
    "choice": compile_choice,
    "grammar": compile_grammar,
}
_ARGUMENT_TYPES: dict[str, tuple[type, ...]] = {
    "schema": (str, dict, bool),
    "regex": (str,),
    "choice": (list,),
    "grammar": (str,),
    "after": (str,),
    "whitespace": (str,),
    "key_order": (str,),
    "extra_keys": (int,),  # Over HTTP, a boolean arrives as 0 or 1.
    "exact": (int,),
}
# Each of these can end or overrule a document behind the mask's back.
_CONFLICTS = ("structured_outputs", "stop", "repetition_detection", "trace_decode_token_ids")

# Never sampled beside an ordinary logit, and still finite after division by a temperature.
_LAST_RESORT = -1e4


@dataclass
class _Request:
    matcher: Matcher | None  # None once the request has failed.
    position: int  # How much of the slot's history the matcher has seen, or skipped as prompt.
    bans_tokens: bool


class LogitsProcessor(interface.LogitsProcessor):
    """Constrains each request that has `constrain_schema`, `constrain_regex`, `constrain_choice` or
    `constrain_grammar` in its `extra_args`, which is `vllm_xargs` over HTTP.

    Compiling holds up the other requests, so `limits` is tight. A subclass can change it.
    """

    limits: ClassVar[Limits] = Limits(schema_bytes=250_000, pattern_states=10_000, work=100_000)

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        model = vllm_config.model_config
        tokenizer = cached_tokenizer_from_config(model)
        self._states = req_states
        self._context_length: int = model.max_model_len
        self._requests: dict[int, _Request] = {}

        served = ServedTokenizer(
            getattr(tokenizer, "transformers_tokenizer", tokenizer), req_states.vocab_size
        )
        ends = token_list(model.try_get_generation_config().get("eos_token_id"))
        self._vocabulary = served.vocabulary([tokenizer.eos_token_id, *ends])
        self._vocabulary_with = functools.lru_cache(maxsize=4)(served.vocabulary)
        self._mask = allocate_mask(req_states.max_num_reqs, self._vocabulary)
        self._only_eos = np.zeros_like(self._mask[0])
        word, bit = divmod(self._vocabulary.eos[0], 32)
        self._only_eos.view(np.uint32)[word] = 1 << bit

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        arguments = _arguments(sampling_params)
        if not arguments:
            return
        for name in _CONFLICTS:
            if getattr(sampling_params, name, None):
                raise ValueError(f"{name} cannot be combined with a {_PREFIX}* constraint")
        if sampling_params.thinking_token_budget is not None and "after" not in arguments:
            raise ValueError(f"thinking_token_budget needs {_PREFIX}after")
        try:
            _compile(arguments, byte_vocabulary(), cls.limits)
        except ConstrainError as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._requests.pop(req_idx, None)
        arguments = _arguments(sampling_params)
        if not arguments:
            return False
        # A preempted request comes back with its output in the history, after the prompt.
        prompt_length = int(self._states.prompt_len.np[req_idx])
        request = self._requests[req_idx] = _Request(
            matcher=None,
            position=prompt_length,
            bans_tokens=bool(
                sampling_params.min_tokens
                or sampling_params.bad_words
                or sampling_params.allowed_token_ids
                or sampling_params.logit_bias
            ),
        )
        room = self._context_length - prompt_length
        try:
            grammar = _compile(arguments, self._vocabulary_for(sampling_params), self.limits)
            request.matcher = grammar.matcher(
                max_tokens=min(sampling_params.max_tokens or room, room)
            )
        except Exception as error:
            _fail(request, error)
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if self._requests.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        # One copy, because each one waits for the device.
        columns = (
            ctx.expanded_idx_mapping,
            ctx.expanded_local_pos,
            ctx.input_ids,
            self._states.total_len.gpu[ctx.expanded_idx_mapping],
        )
        slots, offsets, inputs, lengths = torch.stack([one.long() for one in columns]).tolist()
        rows = [row for row, slot in enumerate(slots) if slot in self._requests]
        self._catch_up({slots[row]: lengths[row] for row in rows})

        if len(self._mask) < len(slots):
            self._mask = allocate_mask(len(slots), self._vocabulary)
        matcher = None
        for row in rows:
            request = self._requests[slots[row]]
            try:
                # The rows of a draft follow their request's first. vLLM commits what it accepts.
                matcher = _after(matcher, inputs[row]) if offsets[row] else request.matcher
                if matcher is not None:
                    matcher.fill_mask(self._mask, row)
            except Exception as error:
                _fail(request, error)
                matcher = None
            if matcher is None:
                self._mask[row] = self._only_eos
            if request.bans_tokens:
                # The request's bans give way where they would leave nothing to sample.
                logits[row].clamp_(min=_LAST_RESORT)
        apply_mask(logits, self._mask, rows=rows)
        return logits

    def _vocabulary_for(self, sampling_params: Any) -> Vocabulary:
        """A stop id is EOS to the grammar, so it is kept out of the document."""
        stop_ids = frozenset(sampling_params.all_stop_token_ids).union(self._vocabulary.eos)
        if len(stop_ids) == len(self._vocabulary.eos):
            return self._vocabulary
        return self._vocabulary_with(stop_ids)

    def _catch_up(self, lengths: Mapping[int, int]) -> None:
        """Feed each slot's matcher the tokens that were committed since it was last here."""
        places = [
            (slot, position)
            for slot, length in lengths.items()
            for position in range(self._requests[slot].position, length)
        ]
        if not places:
            return
        index = torch.tensor(places, device=self._states.device)
        tokens = self._states.all_token_ids.gpu[index[:, 0], index[:, 1]].tolist()
        for (slot, position), token in zip(places, tokens, strict=True):
            request = self._requests[slot]
            request.position = position + 1
            try:
                if request.matcher is not None and not request.matcher.accept(token):
                    raise ValueError(f"token {token} was committed in spite of the mask")
            except Exception as error:
                _fail(request, error)


def _arguments(sampling_params: Any) -> dict[str, Any]:
    return {
        name.removeprefix(_PREFIX): value
        for name, value in (sampling_params.extra_args or {}).items()
        if isinstance(name, str) and name.startswith(_PREFIX)
    }


def _compile(arguments: Mapping[str, Any], vocabulary: Vocabulary, limits: Limits) -> Grammar:
    for name, value in arguments.items():
        if name not in _ARGUMENT_TYPES:
            known = ", ".join(_PREFIX + other for other in _ARGUMENT_TYPES)
            raise ValueError(f"{_PREFIX}{name} is unknown; the arguments are {known}")
        if not isinstance(value, _ARGUMENT_TYPES[name]):
            raise ValueError(f"{_PREFIX}{name} cannot be of type {type(value).__name__}")
    kinds = [name for name in arguments if name in _COMPILERS]
    if len(kinds) != 1:
        raise ValueError(f"give exactly one of {', '.join(_PREFIX + kind for kind in _COMPILERS)}")
    options = dict(arguments)
    source = options.pop(kinds[0])
    if kinds == ["schema"]:
        options.setdefault("extra_keys", False)
    elif misplaced := sorted(options.keys() - {"after"}):
        raise ValueError(f"{_PREFIX}{misplaced[0]} applies only to {_PREFIX}schema")
    return _COMPILERS[kinds[0]](source, vocabulary, limits=limits, **options)


def _after(matcher: Matcher | None, token: int) -> Matcher | None:
    ahead = None if matcher is None else matcher.fork()
    return ahead if ahead is not None and ahead.accept(token) else None


def _fail(request: _Request, error: Exception) -> None:
    request.matcher = None
    _logger.error("Ending a constrained request. %s: %s", type(error).__name__, error)
