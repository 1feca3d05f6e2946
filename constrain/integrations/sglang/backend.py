# mypy: disable-error-code="import-not-found, misc"
"""The grammar backend, and the object that follows one request."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from sglang.srt.constrained import base_grammar_backend as interface
from sglang.srt.constrained.reasoner_grammar_backend import (
    ReasonerGrammarBackend,
    ReasonerGrammarObject,
)
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_disagg, get_serving

from constrain.core.masking import apply_mask
from constrain.errors import ConstrainError
from constrain.grammar.compiling import (
    compile,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
)
from constrain.grammar.grammar import Grammar, tokens_needed
from constrain.integrations.serving import ServedTokenizer, reasoning_budget
from constrain.integrations.sglang.reasoning import guard_end_of_reasoning
from constrain.integrations.sglang.tags import in_standard_form
from constrain.schema.tables.options import Whitespace

REFUSAL = "constrain cannot serve this request"
_ANY_JSON = "$$ANY$$"

# What a compiled grammar is charged in SGLang's cache. Its masks have a budget of their own.
_BYTES_PER_GRAMMAR = 1 << 20
_BYTES_PER_CHARACTER = 200


def create_backend(tokenizer: Any, vocab_size: int, eos_token_ids: Iterable[int] | None) -> Any:
    serving = get_serving()
    if serving.constrained_json_whitespace_pattern or serving.constrained_json_max_whitespace_cnt:
        raise ValueError(
            "of the whitespace options, constrain takes only "
            "--constrained-json-disable-any-whitespace"
        )
    # These are all the ids on which SGLang ends any request.
    stop_ids = [
        *(eos_token_ids or ()),
        getattr(tokenizer, "eos_token_id", None),
        *(getattr(tokenizer, "additional_stop_token_ids", None) or ()),
    ]
    served = ServedTokenizer(tokenizer, vocab_size)
    backend = _Backend(
        served,
        stop_ids,
        "compact" if serving.constrained_json_disable_any_whitespace else "flexible",
    )
    if not serving.reasoning_parser:
        return backend
    # SGLang wraps only its built-in backends.
    parser = ReasoningParser(
        model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
    )
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    backend = ReasonerGrammarBackend(
        backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking
    )
    guard_end_of_reasoning(backend, served)
    return backend


class _Masks:
    """SGLang asks either a grammar or the backend for these."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        shape = (batch_size, -(-vocab_size // 32))
        pinned = torch.cuda.is_available()
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=pinned)

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        apply_mask(logits, vocab_mask)

    @staticmethod
    def set_token_filter(
        vocab_mask: torch.Tensor,
        token_ids: Iterable[int],
        batch_idx: int,
        is_allowed: bool = True,
        reset_vocab_mask: bool = True,
    ) -> None:
        words = vocab_mask.numpy()[batch_idx]
        if reset_vocab_mask:
            words[:] = 0 if is_allowed else -1
        words = words.view(np.uint32)
        for token in token_ids:
            bit = np.uint32(1 << token % 32)
            words[token // 32] = (
                words[token // 32] | bit if is_allowed else words[token // 32] & ~bit
            )


class _Backend(_Masks, interface.BaseGrammarBackend):
    is_support_token_filter = True

    def __init__(
        self, tokenizer: ServedTokenizer, stop_ids: Iterable[int | None], whitespace: Whitespace
    ) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._vocabulary = tokenizer.vocabulary(stop_ids)
        self._whitespace = whitespace

    def dispatch_json(self, key_string: str) -> Any:
        schema = True if key_string == _ANY_JSON else key_string
        return self._build(compile, schema, whitespace=self._whitespace, extra_keys=False)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._build(compile_regex, key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._build(compile_grammar, key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        tag = in_standard_form(key_string)
        return self._build(compile_structural_tag, tag, whitespace=self._whitespace)

    def _build(self, compiler: Callable[..., Grammar], source: str | bool, **options: Any) -> Any:
        try:
            grammar = compiler(source, self._vocabulary, **options)
            return _GrammarObject(grammar, self._tokenizer, len(str(source)))
        except ConstrainError as error:
            return interface.InvalidGrammarObject(f"{type(error).__name__}: {error}")


class _GrammarObject(_Masks, interface.BaseGrammarObject):
    def __init__(self, grammar: Grammar, tokenizer: ServedTokenizer, source_length: int) -> None:
        super().__init__()
        self._grammar = grammar
        self._tokenizer = tokenizer
        self._source_length = source_length
        self._limit_bound: list[bool] = []  # For each token, whether the limit narrowed the choice.
        self._stop_ids: frozenset[int] = frozenset()
        self._request: Any = None
        self._room: Callable[[], int] | None = None
        self._matcher = grammar.matcher()
        # Planning can be slow, and this runs in SGLang's thread pool, away from the scheduler.
        self._needed = tokens_needed(grammar)

    def bind(self, request: Any) -> None:
        """Take on a request's settings, or raise if they rule out a valid document."""
        parameters, reasoner = request.sampling_params, request.grammar
        if parameters.min_new_tokens:
            raise ValueError("min_new_tokens cannot be combined with a grammar")
        self._take_stops(parameters)
        self._request = weakref.ref(request)

        limit: int | None = parameters.max_new_tokens
        # A prefill server's limit is 1 whatever the request said. A limit of 0 only scores.
        if not limit or get_disagg().disaggregation_mode == "prefill":
            return
        if (
            isinstance(reasoner, ReasonerGrammarObject)
            and request.require_reasoning
            and not reasoner.reasoning_in_grammar
        ):
            self._room = self._share_with_reasoning(weakref.proxy(reasoner), limit)
        else:
            self._matcher = self._grammar.matcher(max_tokens=limit, reserve=True)

    def _take_stops(self, parameters: Any) -> None:
        size = self._grammar.vocabulary.size
        self._stop_ids = frozenset(
            one for one in parameters.stop_token_ids or () if 0 <= one < size
        )
        for token in self._stop_ids.difference(self._grammar.vocabulary.eos):
            if text := self._tokenizer.text_of(token).decode(errors="replace"):
                raise ValueError(
                    f"stop token {token} is the text {text!r}, so it may cut the reply"
                )
        if parameters.structural_tag is not None:
            stops = [*parameters.stop_strs, *parameters.stop_regex_strs]
            self._tokenizer.check_stop_strings(self._grammar, stops)
        parameters.stop_strs, parameters.stop_regex_strs = [], []

    def _share_with_reasoning(self, reasoner: Any, limit: int) -> Callable[[], int]:
        """Have reasoning end in time. Returns a function for the tokens that it has left over."""
        marker, needed = len(reasoner.think_end_ids), self._needed
        budget = reasoning_budget(limit, needed=needed, marker_length=marker)
        if reasoner.enable_token_filter and reasoner.max_think_tokens >= 0:
            budget = min(budget, reasoner.max_think_tokens)
        reasoner.max_think_tokens, reasoner.enable_token_filter = budget, True
        # A reply that stopped while reasoning would have no document.
        ends = self._stop_ids.union(self._grammar.vocabulary.eos).difference(reasoner.think_end_ids)
        reasoner.think_excluded_token_ids = [*(reasoner.think_excluded_token_ids or ()), *ends]

        def room() -> int:
            thought: int = reasoner.tokens_in_think
            return limit if thought < 0 else max(needed, limit - thought - marker)

        return room

    @property
    def finished(self) -> bool:
        return self._finished

    @finished.setter
    def finished(self, finished: bool) -> None:
        """SGLang sets this after each step, before it sends the step's output."""
        self._finished = finished
        if finished and any(self._limit_bound) and (request := self._request()) is not None:
            reasoning = [False] * (len(request.output_ids) - len(self._limit_bound))
            told = request.customized_info or {}
            request.customized_info = told | {"token_limit": reasoning + self._limit_bound}

    def _start(self) -> None:
        # A rollback can reopen reasoning, so the room is not settled until the first token.
        if self._room is not None and not self._limit_bound:
            self._matcher = self._grammar.matcher(max_tokens=self._room(), reserve=True)

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]):
            raise ValueError(f"token {token} is not allowed after {len(self._limit_bound)} tokens")

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        self._start()
        eos = self._grammar.vocabulary.eos[0]
        # The overlapping scheduler samples once more after the end, without a mask.
        ended = self._matcher.is_terminated
        bound = []
        for count, token in enumerate(tokens):
            bound.append(self._matcher.limit_binds)
            if not self._matcher.accept(eos if ended or token in self._stop_ids else token):
                self._matcher.rollback(count)
                return False
        self._limit_bound += bound
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self._matcher.rollback(k)
        del self._limit_bound[len(self._limit_bound) - k :]

    def is_terminated(self) -> bool:
        return self._matcher.is_terminated

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self._start()
        self._matcher.fill_mask(vocab_mask.numpy(), idx)
        if self._stop_ids and self._matcher.is_complete:
            self.set_token_filter(vocab_mask, self._stop_ids, idx, reset_vocab_mask=False)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._matcher = self._matcher.fork()
        twin._limit_bound = list(self._limit_bound)
        return twin

    def memory_size_bytes(self) -> int:
        return _BYTES_PER_GRAMMAR + _BYTES_PER_CHARACTER * self._source_length


def bind(request: Any) -> None:
    """Hand a request's settings to its copy of the grammar, or refuse the request."""
    grammar = request.grammar
    if isinstance(grammar, ReasonerGrammarObject):
        grammar = grammar.grammar
    if isinstance(grammar, _GrammarObject):
        try:
            grammar.bind(request)
        except Exception as error:  # It would stop the scheduler.
            request.set_finish_with_abort(f"{REFUSAL}: {error}")
