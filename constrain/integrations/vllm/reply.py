# mypy: disable-error-code="import-not-found, misc"
"""One request's way through its reasoning and its document, as vLLM's scheduler drives it.

The document's matcher is made when reasoning ends, with the tokens then left, and is dropped if a
rollback reopens reasoning. An exception here would stop the engine, so it fails the request.
"""

import logging
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from constrain.grammar.grammar import Grammar, tokens_needed
from constrain.grammar.matcher import Matcher
from constrain.integrations.serving import reasoning_budget
from constrain.integrations.vllm.reasoning import Effect, Reasoning
from constrain.integrations.vllm.seam import LIMIT_REASON

_logger = logging.getLogger("vllm.constrain")


class Reply(StructuredOutputGrammar):
    def __init__(
        self, request: Any, grammar: Grammar, limit: int, reasoning: Reasoning | None
    ) -> None:
        # The request holds this object, and vLLM frees a request by its reference count.
        self._request: Any = weakref.proxy(request)
        self._grammar = grammar
        self._limit = limit
        self._needed = tokens_needed(grammar)
        self._reasoning = reasoning
        self._has_failed = False
        self._limit_bound: list[bool] = []  # For each token, whether the limit narrowed the choice.
        self._reasoning_length = 0
        self._budget = limit
        self._matcher: Matcher | None = None
        if reasoning is None:
            self._matcher = grammar.matcher(max_tokens=limit, reserve=True)
        else:
            self._budget = reasoning_budget(
                limit, needed=self._needed, marker_length=len(reasoning.marker)
            )

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        count = self._advance(tokens)
        if count < len(tokens):
            self.rollback(count)
            return False
        request = self._request
        if request.is_finished() and any(self._limit_bound):
            request.stop_reason = LIMIT_REASON
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        count = self._advance(tokens)
        self.rollback(count)
        return tokens[:count]

    def rollback(self, num_tokens: int) -> None:
        if not num_tokens:
            return
        del self._limit_bound[-num_tokens:]
        length = len(self._limit_bound)
        if self._reasoning is not None and length < self._reasoning_length:
            self._reasoning.truncate(length)
            self._reasoning_length, self._matcher = length, None
        elif self._matcher is not None:
            self._matcher.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        mask = bitmask.numpy()
        try:
            if self._matcher is not None:
                self._matcher.fill_mask(mask, batch_index)
            elif self._reasoning is not None:
                self._fill_while_reasoning(self._reasoning, mask[batch_index])
        except Exception:
            self._fail()
            _set_row(mask[batch_index], self._grammar.vocabulary.eos, are_allowed=True)

    def is_terminated(self) -> bool:
        """Never, since vLLM would stop masking. With `ignore_eos`, only EOS follows the end."""
        return False

    def reset(self) -> None:
        self.rollback(len(self._limit_bound))

    def _advance(self, tokens: list[int]) -> int:
        """Take tokens up to the first that is not allowed, and count them."""
        before = len(self._limit_bound)
        try:
            for token in tokens:
                if self._has_failed or not self._accept(token):
                    break
        except Exception:
            self._fail()
        return len(self._limit_bound) - before

    def _accept(self, token: int) -> bool:
        if self._matcher is not None:
            limit_binds = self._matcher.limit_binds
            if not self._matcher.accept(token):
                return False
        else:
            assert self._reasoning is not None
            forced = self._forced_token(self._reasoning)
            limit_binds = forced is not None
            if forced not in (None, token):
                return False
            is_allowed, self._matcher = self._after_reasoning_token(self._reasoning, token)
            if not is_allowed:
                return False
            self._reasoning.append(token)
            self._reasoning_length += 1
        self._limit_bound.append(limit_binds)
        return True

    def _forced_token(self, reasoning: Reasoning) -> int | None:
        excess, marker = self._reasoning_length - self._budget, reasoning.marker
        return marker[excess % len(marker)] if marker and excess >= 0 else None

    def _after_reasoning_token(
        self, reasoning: Reasoning, token: int
    ) -> tuple[bool, Matcher | None]:
        """Whether the token is allowed, and the document's matcher if it ends reasoning."""
        vocabulary = self._grammar.vocabulary
        if token in vocabulary.eos or not 0 <= token < vocabulary.size:
            return False, None
        effect = reasoning.effect(token)
        if effect in (Effect.CONTINUES, Effect.MISSPELLS_END):
            return effect is Effect.CONTINUES, None
        room = self._limit - self._reasoning_length - (effect is Effect.ENDS)
        # Only reasoning that has no marker to force can leave too little.
        matcher = self._grammar.matcher(max_tokens=max(room, self._needed), reserve=True)
        return (True, matcher) if effect is Effect.ENDS or matcher.accept(token) else (False, None)

    def _fill_while_reasoning(self, reasoning: Reasoning, row: NDArray[np.int32]) -> None:
        if (forced := self._forced_token(reasoning)) is not None:
            _set_row(row, [forced], are_allowed=True)
            return
        doubtful = reasoning.doubtful_tokens().union(self._grammar.vocabulary.eos)
        banned = [one for one in doubtful if not self._after_reasoning_token(reasoning, one)[0]]
        _set_row(row, banned, are_allowed=False)

    def _fail(self) -> None:
        self._has_failed = True
        _logger.exception("Failing a constrained request")


def _set_row(row: NDArray[np.int32], tokens: Iterable[int], *, are_allowed: bool) -> None:
    """Allow only these distinct tokens, or all but these."""
    row[:] = 0 if are_allowed else -1
    words = row.view(np.uint32)
    for token in tokens:
        words[token // 32] ^= np.uint32(1 << token % 32)
