"""One request's way through its reasoning and its document.

The document's matcher is made when reasoning ends, with the tokens then left, and is dropped if a
rollback reopens reasoning.
"""

import copy
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher, could_go_on, keep_canonical
from constrain.integrations.requests.reasoning import Effect, Reasoning
from constrain.integrations.requests.request import Request
from constrain.integrations.requests.rows import set_tokens
from constrain.vocabulary import token_bytes


class Follower:
    """`spent` counts tokens of reasoning that a server has followed itself, before these.

    Raises:
        TokenLimitTooSmall: No reply is known to fit.
        ValueError: One of the request's stops could cut the reply.
    """

    def __init__(self, request: Request, grammar: Grammar, *, spent: int = 0) -> None:
        request.check_stops(grammar)
        self.request = request
        self.grammar = grammar
        self.tokens: list[int] = []
        """Those that it has accepted."""
        self.answer_start = 0
        """How many of them came before the first that the matcher took."""
        self.limit_bound_at: tuple[int, ...] = ()
        """The positions of the tokens whose choice the limit narrowed."""
        self._ending_tokens = request.ending_tokens(grammar.vocabulary)
        self._other_stops = self._ending_tokens.difference(grammar.vocabulary.eos)
        self._reasoning_length = 0
        self._history: list[int] = []
        self._budget: int | None = None
        self._matcher: Matcher | None = None
        if request.reasoning is None:
            self._matcher = request.matcher(grammar, spent=spent)
        else:
            self._history += request.reasoning.prompt
            self._budget = request.reasoning_budget(grammar, len(request.reasoning.marker))

    @property
    def length(self) -> int:
        return len(self.tokens)

    @property
    def matcher(self) -> Matcher | None:
        """None while the model reasons."""
        return self._matcher

    @property
    def is_terminated(self) -> bool:
        """Whether EOS or a stop id was accepted."""
        return self._matcher is not None and self._matcher.is_terminated

    def is_whole(self) -> bool:
        """For a reply that has reached the limit: whether it has an end of its own there.

        A closing brace or the end of a call makes a reply valid. Free text was valid all along, and
        has merely been broken off.
        """
        if self._matcher is None:
            return False
        matcher, vocabulary = self._matcher.fork(), self.grammar.vocabulary
        texts = [token_bytes(vocabulary, token, 1) for token in self.tokens[self.answer_start :]]
        while texts and (matcher.is_terminated or texts[-1].isspace()):
            matcher.rollback(1)
            texts.pop()
        if not texts or (matcher.is_complete and not could_go_on(matcher)):
            return bool(texts) or not could_go_on(matcher)
        matcher.rollback(1)
        return not matcher.is_complete and texts[-1][-1:].isascii()  # It may only end a character.

    def accept(self, token: int) -> bool:
        """Take a token if its bit is set. Otherwise return False and change nothing."""
        if self._matcher is None:
            limit_binds = self._forced_token() is not None
            is_allowed = self._accept_in_reasoning(token)
        else:
            limit_binds = self._matcher.limit_binds
            is_allowed = self._matcher.accept(self._as_eos(token))
        if not is_allowed:
            return False
        if limit_binds:
            self.limit_bound_at += (self.length,)
        self.tokens.append(token)
        return True

    def accept_all(self, tokens: Iterable[int]) -> bool:
        """Take all of the tokens, or none."""
        length = self.length
        if all(map(self.accept, tokens)):
            return True
        self.rollback(self.length - length)
        return False

    def count_valid(self, draft: Iterable[int]) -> int:
        """How many of the tokens `accept` would take in a row. The state does not change."""
        length = self.length
        for token in draft:
            if not self.accept(token):
                break
        count = self.length - length
        self.rollback(count)
        return count

    def rollback(self, count: int) -> None:
        if not 0 <= count <= self.length:
            raise ValueError(f"cannot roll back {count} tokens after {self.length}")
        del self.tokens[self.length - count :]
        self.limit_bound_at = tuple(one for one in self.limit_bound_at if one < self.length)
        if self.length < self._reasoning_length:
            del self._history[self.length - self._reasoning_length :]
            self._reasoning_length, self._matcher = self.length, None
        elif self._matcher is not None:
            self._matcher.rollback(count)

    def fill_mask(self, mask: NDArray[np.int32], row: int) -> None:
        if self._matcher is not None:
            self._matcher.fill_mask(mask, row)
            keep_canonical([self._matcher], mask[row])
            if self._other_stops and self._matcher.is_complete:
                set_tokens(mask[row], self._other_stops, allowed=True)
        elif (forced := self._forced_token()) is not None:
            set_tokens(mask[row], [forced], allowed=True, only=True)
        elif (openings := self._reasoning.openings(self._history)) is not None:
            answering = self.fork()
            answering._matcher = self.request.matcher(self.grammar, spent=self._reasoning_length)
            answering.fill_mask(mask, row)
            set_tokens(mask[row], openings, allowed=True)
        else:
            doubtful = self._reasoning.doubtful_tokens(self._history) | self._ending_tokens
            banned = [token for token in doubtful if not self._try_in_reasoning(token)[0]]
            set_tokens(mask[row], banned, allowed=False, only=True)

    def fork(self) -> Self:
        """An independent follower in the same state."""
        twin = copy.copy(self)
        twin.tokens, twin._history = list(self.tokens), list(self._history)
        twin._matcher = None if self._matcher is None else self._matcher.fork()
        return twin

    @property
    def _reasoning(self) -> Reasoning:
        assert self.request.reasoning is not None
        return self.request.reasoning

    def _forced_token(self) -> int | None:
        """The next token of the end marker, once reasoning has used up its budget."""
        marker = self._reasoning.marker
        if not marker or self._budget is None or self._reasoning_length < self._budget:
            return None
        return marker[(self._reasoning_length - self._budget) % len(marker)]

    def _accept_in_reasoning(self, token: int) -> bool:
        if self._forced_token() not in (None, token):
            return False
        is_allowed, self._matcher = self._try_in_reasoning(token)
        if is_allowed:
            self._history.append(token)
            self._reasoning_length += 1
            if self._matcher is not None:
                is_in_answer = self._reasoning.effect(self._history[:-1], token) is not Effect.ENDS
                self.answer_start = self._reasoning_length - is_in_answer
        return is_allowed

    def _try_in_reasoning(self, token: int) -> tuple[bool, Matcher | None]:
        """Whether the token is allowed, and the document's matcher if it ends reasoning."""
        may_end = self._reasoning.openings(self._history) is not None  # The answer may be empty.
        is_known = 0 <= token < self.grammar.vocabulary.size
        if not is_known or (token in self._ending_tokens and not may_end):
            return False, None
        effect = self._reasoning.effect(self._history, token)
        if effect in (Effect.CONTINUES, Effect.MISSPELLS_END):
            return effect is Effect.CONTINUES, None
        spent = self._reasoning_length + (effect is Effect.ENDS)
        matcher = self.request.matcher(self.grammar, spent=spent)
        is_allowed = effect is Effect.ENDS or matcher.accept(self._as_eos(token))
        return (True, matcher) if is_allowed else (False, None)

    def _as_eos(self, token: int) -> int:
        return self.grammar.vocabulary.eos[0] if token in self._other_stops else token
