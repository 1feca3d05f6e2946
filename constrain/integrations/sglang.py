# mypy: disable-error-code="import-not-found, misc"
"""A grammar backend for SGLang: `--grammar-backend constrain`.

SGLang tells a backend nothing about the request, so two plugin hooks hand each request's token
limit and stop ids to its copy of the grammar.
"""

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
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_disagg, get_serving
from sglang.srt.server_args import add_grammar_backend_choices

from constrain.compiler import compile, compile_grammar, compile_regex, compile_structural_tag
from constrain.errors import ConstrainError, TokenLimitTooSmall
from constrain.grammar import Grammar
from constrain.integrations.serving import ServedTokenizer
from constrain.masking import apply_mask
from constrain.vocabulary import Vocabulary

__all__ = ["register"]

_NAME = "constrain"
_ANY_JSON = "$$ANY$$"
_MANAGER = "sglang.srt.constrained.grammar_manager.GrammarManager"

# What a compiled grammar is charged in SGLang's cache. Its masks have a budget of their own.
_BYTES_PER_GRAMMAR = 1 << 20
_BYTES_PER_CHARACTER = 200


def register() -> None:
    """The entry point that SGLang calls in each of its processes."""
    if _NAME in interface.GRAMMAR_BACKEND_REGISTRY:
        return
    interface.register_grammar_backend(_NAME, _create_backend)
    add_grammar_backend_choices([_NAME])
    HookRegistry.register(f"{_MANAGER}.process_req_with_grammar", _after_lookup, HookType.AFTER)
    HookRegistry.register(f"{_MANAGER}.get_ready_grammar_requests", _after_compile, HookType.AFTER)


def _create_backend(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Iterable[int] | None
) -> Any:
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
    backend = _Backend(
        ServedTokenizer(tokenizer, vocab_size).vocabulary(stop_ids),
        compact=serving.constrained_json_disable_any_whitespace,
    )
    if not serving.reasoning_parser:
        return backend
    # SGLang wraps only its built-in backends.
    parser = ReasoningParser(
        model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
    )
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return ReasonerGrammarBackend(
        backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking
    )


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

    def __init__(self, vocabulary: Vocabulary, *, compact: bool) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        self._compact = compact

    def dispatch_json(self, key_string: str) -> Any:
        return _build(
            key_string,
            lambda: compile(
                True if key_string == _ANY_JSON else key_string,
                self._vocabulary,
                whitespace="compact" if self._compact else "flexible",
                extra_keys=False,
            ),
        )

    def dispatch_regex(self, key_string: str) -> Any:
        return _build(key_string, lambda: compile_regex(key_string, self._vocabulary))

    def dispatch_ebnf(self, key_string: str) -> Any:
        return _build(key_string, lambda: compile_grammar(key_string, self._vocabulary))

    def dispatch_structural_tag(self, key_string: str) -> Any:
        def compile_tag() -> Grammar:
            whitespace: Any = "compact" if self._compact else "flexible"
            return compile_structural_tag(key_string, self._vocabulary, whitespace=whitespace)

        return _build(key_string, compile_tag)


def _build(source: str, compile_source: Callable[[], Grammar]) -> Any:
    try:
        return _GrammarObject(compile_source(), len(source))
    except ConstrainError as error:
        return interface.InvalidGrammarObject(f"{type(error).__name__}: {error}")


class _GrammarObject(_Masks, interface.BaseGrammarObject):
    def __init__(self, grammar: Grammar, source_length: int) -> None:
        super().__init__()
        self._grammar = grammar
        self._source_length = source_length
        self._accepted = 0
        self._stop_ids: frozenset[int] = frozenset()
        self._room: Callable[[], int] | None = None
        self._matcher = grammar.matcher()
        # Planning can be slow, and this runs in SGLang's thread pool, away from the scheduler.
        self._needed = grammar._tokens_needed()

    def bind(self, request: Any) -> None:
        """Take on a request's settings, or raise if they rule out a valid document."""
        parameters, vocabulary = request.sampling_params, self._grammar.vocabulary
        if parameters.min_new_tokens:
            raise ValueError("min_new_tokens cannot be combined with a grammar")
        self._stop_ids = frozenset(
            token for token in parameters.stop_token_ids or () if 0 <= token < vocabulary.size
        )
        for token in self._stop_ids:
            # A special token cuts nothing, even one that `decode` spells.
            if vocabulary._spelling.tokens[token] and (text := vocabulary.decode([token])):
                raise ValueError(
                    f"stop token {token} is the text {text!r}, so it may cut the reply"
                )

        limit: int | None = parameters.max_new_tokens
        # A prefill server's limit is 1 whatever the request said. A limit of 0 only scores.
        if not limit or get_disagg().disaggregation_mode == "prefill":
            return
        if isinstance(request.grammar, ReasonerGrammarObject) and request.require_reasoning:
            self._room = self._share_with_reasoning(weakref.proxy(request.grammar), limit)
        elif limit < self._needed:
            raise TokenLimitTooSmall(limit, self._needed)
        else:
            self._matcher = self._grammar.matcher(max_tokens=limit)

    def _share_with_reasoning(self, reasoner: Any, limit: int) -> Callable[[], int]:
        """Have reasoning end in time. Returns a function for the tokens that it has left over."""
        marker, needed = len(reasoner.think_end_ids), self._needed
        budget = limit - marker - needed
        if budget < 1:  # One token may go to the marker that opens reasoning.
            raise TokenLimitTooSmall(limit, needed + marker + 1)
        if reasoner.enable_token_filter and reasoner.max_think_tokens >= 0:
            budget = min(budget, reasoner.max_think_tokens)
        reasoner.max_think_tokens, reasoner.enable_token_filter = budget, True

        def room() -> int:
            thought: int = reasoner.tokens_in_think
            return limit if thought < 0 else max(needed, limit - thought - marker)

        return room

    def _start(self) -> None:
        # A rollback can reopen reasoning, so the room is not settled until the first token.
        if self._room is not None and self._accepted == 0:
            self._matcher = self._grammar.matcher(max_tokens=self._room())

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]):
            raise ValueError(f"token {token} is not allowed after {self._accepted} tokens")

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        self._start()
        eos = self._grammar.vocabulary.eos[0]
        # The overlapping scheduler samples once more after the end, without a mask.
        ended = self._matcher.is_terminated
        for count, token in enumerate(tokens):
            if not self._matcher.accept(eos if ended or token in self._stop_ids else token):
                self._matcher.rollback(count)
                return False
        self._accepted += len(tokens)
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self._matcher.rollback(k)
        self._accepted -= k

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
        return twin

    def memory_size_bytes(self) -> int:
        return _BYTES_PER_GRAMMAR + _BYTES_PER_CHARACTER * self._source_length


def _after_lookup(queued: bool, manager: Any, req: Any) -> None:
    _bind(req)


def _after_compile(requests: Iterable[Any], manager: Any) -> None:
    for request in requests:
        _bind(request)


def _bind(request: Any) -> None:
    grammar = request.grammar
    if isinstance(grammar, ReasonerGrammarObject):
        grammar = grammar.grammar
    if isinstance(grammar, _GrammarObject):
        try:
            grammar.bind(request)
        except Exception as error:  # It would stop the scheduler.
            request.set_finish_with_abort(f"constrain cannot serve this request: {error}")
