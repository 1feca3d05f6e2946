# mypy: disable-error-code="import-not-found, misc"
"""The grammar backend, and the object that follows one request."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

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
from constrain.grammar.grammar import tokens_needed
from constrain.integrations.requests import Follower, Kind, Request, ServedTokenizer
from constrain.integrations.requests.rows import set_tokens
from constrain.integrations.sglang.reasoning import guard_end_of_reasoning, limit_reasoning
from constrain.integrations.sglang.tags import in_standard_form
from constrain.schema.tables.options import Whitespace
from constrain.vocabulary import Vocabulary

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
    served = ServedTokenizer(tokenizer, vocab_size, stop_ids)
    is_compact = serving.constrained_json_disable_any_whitespace
    backend = _Backend(served.vocabulary, "compact" if is_compact else "flexible")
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
        row = vocab_mask.numpy()[batch_idx]
        set_tokens(row, token_ids, allowed=is_allowed, only=reset_vocab_mask)


class _Backend(_Masks, interface.BaseGrammarBackend):
    is_support_token_filter = True

    def __init__(self, vocabulary: Vocabulary, whitespace: Whitespace) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        self._whitespace = whitespace

    def dispatch_json(self, key_string: str) -> Any:
        return self._build("schema", True if key_string == _ANY_JSON else key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._build("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._build("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._build("structural_tag", in_standard_form(key_string))

    def _build(self, kind: Kind, constraint: str | bool) -> Any:
        request = Request(kind, constraint, whitespace=self._whitespace)
        try:
            grammar = request.compile(self._vocabulary)
            # Planning can be slow, and this runs in SGLang's thread pool, away from the scheduler.
            tokens_needed(grammar)
            return _GrammarObject(Follower(request, grammar))
        except ConstrainError as error:
            return interface.InvalidGrammarObject(f"{type(error).__name__}: {error}")


class _GrammarObject(_Masks, interface.BaseGrammarObject):
    """SGLang caches one for a constraint, and each request binds its own copy."""

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self._follower = follower
        self._sglang_request: Any = None
        self._spent_on_reasoning: Callable[[], int] | None = None

    def bind(self, sglang_request: Any) -> None:
        """Take on a request's settings, or raise if they rule out a valid document."""
        parameters, reasoner = sglang_request.sampling_params, sglang_request.grammar
        if parameters.min_new_tokens:
            raise ValueError("min_new_tokens cannot be combined with a grammar")
        # A prefill server's limit is 1 whatever the request said. A limit of 0 only scores.
        has_limit = parameters.max_new_tokens and get_disagg().disaggregation_mode != "prefill"
        grammar = self._follower.grammar
        request = replace(
            self._follower.request,
            stop_ids=frozenset(parameters.stop_token_ids or ()),
            stop_strings=(*parameters.stop_strs, *parameters.stop_regex_strs),
            max_tokens=parameters.max_new_tokens if has_limit else None,
        )
        if (
            isinstance(reasoner, ReasonerGrammarObject)
            and sglang_request.require_reasoning
            and not reasoner.reasoning_in_grammar
        ):
            self._spent_on_reasoning = limit_reasoning(weakref.proxy(reasoner), request, grammar)
        self._follower = Follower(request, grammar)
        self._sglang_request = weakref.ref(sglang_request)
        parameters.stop_strs, parameters.stop_regex_strs = [], []

    @property
    def finished(self) -> bool:
        return self._finished

    @finished.setter
    def finished(self, finished: bool) -> None:
        """SGLang sets this after each step, before it sends the step's output."""
        self._finished = finished
        if not (finished and self._follower.limit_bound_at):
            return
        if (owner := self._sglang_request()) is not None:
            reasoning = [False] * (len(owner.output_ids) - self._follower.length)
            positions = set(self._follower.limit_bound_at)
            bound = reasoning + [one in positions for one in range(self._follower.length)]
            owner.customized_info = (owner.customized_info or {}) | {"token_limit": bound}

    def _start(self) -> None:
        # A rollback can reopen reasoning, so the room is not settled until the first token.
        if self._spent_on_reasoning is not None and self._follower.length == 0:
            request, grammar = self._follower.request, self._follower.grammar
            self._follower = Follower(request, grammar, spent=self._spent_on_reasoning())

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]):
            raise ValueError(f"token {token} is not allowed after {self._follower.length} tokens")

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        self._start()
        follower = self._follower
        # The overlapping scheduler samples once more after the end, without a mask.
        eos = follower.grammar.vocabulary.eos[0]
        if not follower.accept_all([eos] * len(tokens) if follower.is_terminated else tokens):
            return False
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self._follower.rollback(k)

    def is_terminated(self) -> bool:
        return self._follower.is_terminated

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self._start()
        self._follower.fill_mask(vocab_mask.numpy(), idx)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._follower = self._follower.fork()
        return twin

    def memory_size_bytes(self) -> int:
        characters = len(str(self._follower.request.constraint))
        return _BYTES_PER_GRAMMAR + _BYTES_PER_CHARACTER * characters


def bind(sglang_request: Any) -> None:
    """Hand a request's settings to its copy of the grammar, or refuse the request."""
    grammar = sglang_request.grammar
    if isinstance(grammar, ReasonerGrammarObject):
        grammar = grammar.grammar
    if isinstance(grammar, _GrammarObject):
        try:
            grammar.bind(sglang_request)
        except Exception as error:  # It would stop the scheduler.
            sglang_request.set_finish_with_abort(f"{REFUSAL}: {error}")
