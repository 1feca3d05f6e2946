# mypy: disable-error-code="import-not-found, misc"
"""The grammar backend, and the object that follows one request."""

import copy
import re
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
from sglang.srt.managers.req import FINISH_LENGTH, FINISH_MATCHED_STR, FINISH_MATCHED_TOKEN
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_disagg, get_serving

from constrain.core.masking import apply_mask
from constrain.errors import ConstrainError
from constrain.grammar.grammar import tokens_needed
from constrain.integrations.requests import Follower, Kind, Request, ServedTokenizer
from constrain.integrations.requests.drafts import Drafting
from constrain.integrations.requests.rows import set_tokens
from constrain.integrations.requests.stops import FreeText
from constrain.integrations.sglang.reasoning import (
    await_opener,
    guard_end_of_reasoning,
    limit_reasoning,
)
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
    served = ServedTokenizer(tokenizer, vocab_size, stop_ids)
    is_compact = serving.constrained_json_disable_any_whitespace
    backend = _Backend(served, "compact" if is_compact else "flexible")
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

    def __init__(self, tokenizer: ServedTokenizer, whitespace: Whitespace) -> None:
        super().__init__()
        self._tokenizer = tokenizer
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
        try:
            wanted = kind, constraint
            if kind == "structural_tag":
                wanted = self._tokenizer.constraint_of_tag(str(constraint))
            request = Request(*wanted, whitespace=self._whitespace)
            grammar = request.compile(self._tokenizer.vocabulary)
            # Planning can be slow, and this runs in SGLang's thread pool, away from the scheduler.
            tokens_needed(grammar)
            return _GrammarObject(Follower(request, grammar), self._tokenizer, str(constraint))
        except ConstrainError as error:
            return interface.InvalidGrammarObject(f"{type(error).__name__}: {error}")


class _GrammarObject(_Masks, interface.BaseGrammarObject):
    """SGLang caches one for a constraint, and each request binds its own copy."""

    def __init__(self, follower: Follower, tokenizer: ServedTokenizer, source: str) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._characters = len(source)
        is_tag = follower.request.kind in ("structural_tag", "tools")
        self._free_text = FreeText.of(source) if is_tag else None
        self._drafting: Drafting | None = None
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
        stops = (*parameters.stop_strs, *parameters.stop_regex_strs)
        request = replace(
            self._follower.request,
            stop_ids=frozenset(parameters.stop_token_ids or ()),
            stop_strings=() if self._free_text else stops,
            max_tokens=parameters.max_new_tokens if has_limit else None,
        )
        if (
            isinstance(reasoner, ReasonerGrammarObject)
            and sglang_request.require_reasoning
            and not reasoner.reasoning_in_grammar
        ):
            await_opener(reasoner, parameters.custom_params, grammar)
            self._spent_on_reasoning = limit_reasoning(weakref.proxy(reasoner), request, grammar)
        self._follower = Follower(request, grammar)
        self._sglang_request = weakref.ref(sglang_request)
        if not self._free_text:
            parameters.stop_strs, parameters.stop_regex_strs = [], []

    def overrules_stop(self, sglang_request: Any) -> bool:
        """Whether the stop that has just ended the request lies after the beginning of a call."""
        reason = sglang_request.finished_reason
        if self._free_text is None or not isinstance(getattr(reason, "matched", None), str):
            return False
        is_string = isinstance(reason, FINISH_MATCHED_STR)
        pattern = re.escape(reason.matched) if is_string else reason.matched
        return not self._free_text.has(pattern, self._tokenizer.text_of(sglang_request.output_ids))

    def drafting(self, sglang_request: Any) -> Drafting | None:
        # Until the answer's first token, the model may be reasoning.
        if self._drafting is None and (length := self._follower.length):
            context = [*sglang_request.origin_input_ids, *sglang_request.output_ids]
            self._drafting = Drafting(self._follower, context[:-length], self._tokenizer)
        return self._drafting

    @property
    def finished(self) -> bool:
        return self._finished

    @finished.setter
    def finished(self, finished: bool) -> None:
        """SGLang sets this after each step, before it sends the step's output."""
        self._finished = finished
        if not (finished and self._sglang_request and (owner := self._sglang_request())):
            return
        if isinstance(owner.finished_reason, FINISH_LENGTH) and self._follower.is_whole():
            owner.finished_reason = FINISH_MATCHED_TOKEN(matched=None)
        if self._follower.limit_bound_at:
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
        twin._follower, twin._drafting = self._follower.fork(), None
        return twin

    def memory_size_bytes(self) -> int:
        return _BYTES_PER_GRAMMAR + _BYTES_PER_CHARACTER * self._characters


def own_grammar(sglang_request: Any) -> _GrammarObject | None:
    grammar = sglang_request.grammar
    if isinstance(grammar, ReasonerGrammarObject):
        grammar = grammar.grammar
    return grammar if isinstance(grammar, _GrammarObject) else None


def bind(sglang_request: Any) -> None:
    """Hand a request's settings to its copy of the grammar, or refuse the request."""
    if grammar := own_grammar(sglang_request):
        try:
            grammar.bind(sglang_request)
        except Exception as error:  # It would stop the scheduler.
            sglang_request.set_finish_with_abort(f"{REFUSAL}: {error}")
