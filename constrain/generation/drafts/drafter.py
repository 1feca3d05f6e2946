"""Guesses the next tokens of an output, for the model to check in one pass.

Few tokens are forced, since whitespace and optional keys leave choices, but most are easy to guess:
close this value, write the next declared key, space it as before, copy a word from the prompt. The
guesses come in pieces, best first, and a matcher picks the first that the grammar takes. So nothing
here has to understand a schema, and a wrong guess costs only time. Each kind of piece has a chance
of being right, which follows its record in this output.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import NamedTuple

from constrain.generation.drafts.copying import Copier, Guess
from constrain.generation.drafts.guesses import CHANCES, JsonGuesser
from constrain.generation.drafts.keys import declared_keys
from constrain.grammar.grammar import Grammar, description_of, reader_of
from constrain.grammar.matcher import Matcher, forced_bytes
from constrain.replies.reading.cursor import Cursor
from constrain.vocabulary import contents, token_bytes, tokens_of

_PRIOR_WEIGHT = 3  # the usual chance of a kind counts as this many tries
_MOST_TRIALS = 24  # of guesses at one place


class Draft(NamedTuple):
    """`chances[i]` is the chance that the model will choose all of `tokens[: i + 1]`."""

    tokens: list[int]
    chances: list[float]


class Drafter:
    """Follows one output of any grammar. Without an `encode` function, its drafts are empty."""

    def __init__(self, grammar: Grammar, prompt: str) -> None:
        self._vocabulary = grammar.vocabulary
        layout = description_of(grammar).layout
        self._is_document = layout.is_document
        # It has no token limit, so that it does not matter how a trial is cut into tokens.
        self._scout = grammar.matcher()
        self._source = Copier(prompt)
        self._json = JsonGuesser(declared_keys(grammar), self._source)
        self._cut = lru_cache(maxsize=512)(partial(tokens_of, self._vocabulary))
        self._count = 0
        self._last_token = -1
        self._text = b""
        self._cursor: Cursor | None = None
        self._reasoning = None if layout.turn is None else reader_of(grammar)
        """It reads the output for as long as that is reasoning."""
        self._expected: list[Guess] = []
        self._deadline = math.inf
        self._records: dict[str, tuple[int, int]] = {}
        self._is_lost = contents(self._vocabulary).encode is None
        if self._reasoning is None:
            self._follow(b"")

    def accept(self, token: int) -> None:
        data = token_bytes(self._vocabulary, token, self._count)
        self._is_lost = self._is_lost or not self._scout.accept(token)
        self._count += 1
        self._last_token = token
        self._text += data
        self._score(data)
        self._source.add(data)
        if self._reasoning is not None:
            self._reasoning.feed([token])
            if (answer := self._reasoning.after_reasoning()) is None:
                return
            self._reasoning, data = None, answer.encode()
        self._follow(data)

    def catch_up(self, tokens: Sequence[int], start: int) -> None:
        """Accept whatever is new of the output, which begins at `start`."""
        for token in tokens[start + self._count :]:
            self.accept(token)

    def draft(
        self, matcher: Matcher, *, most: int, least_chance: float, seconds: float = math.inf
    ) -> Draft:
        """Tokens that `matcher`, which has taken the same ones as this drafter, would accept.

        After `seconds` it tries no further guess. In a few grammars each trial is slow.
        """
        if self._is_lost or most <= 0:
            return Draft([], [])
        self._expected, self._deadline = [], perf_counter() + seconds
        text, ends, chance = b"", [], 1.0
        for guess in self._pieces():
            self._expected.append(guess)
            chance *= self._chance(guess.kind)
            if chance < least_chance and text:
                break
            text += guess.text
            ends.append((len(text), chance))
            if len(text) > 8 * most or len(ends) > 2 * most:
                break
        tokens = tokens_of(self._vocabulary, text)[:most]
        del tokens[matcher.count_valid(tokens) :]
        chances, offset = [], 0
        for token in tokens:
            offset += len(token_bytes(self._vocabulary, token, 1))
            chances.append(next(chance for end, chance in ends if offset <= end))
        return Draft(tokens, chances)

    def _pieces(self) -> Iterator[Guess]:
        scout, text = self._scout.fork(), self._text[-Copier.LONGEST_MATCH :]
        cursor = self._cursor and self._cursor.copy()
        is_first = True
        while guess := self._choose(scout, cursor, text, is_first):
            yield guess
            for token in self._cut(guess.text):
                scout.accept(token)
            if cursor:
                cursor.feed(guess.text)
            text, is_first = text + guess.text, False

    def _choose(
        self, scout: Matcher, cursor: Cursor | None, text: bytes, is_first: bool
    ) -> Guess | None:
        forced = forced_bytes(scout)
        # A marker that is a special token has no bytes of text.
        if forced := forced.decode(errors="replace").partition("\ufffd")[0].encode():
            return Guess(forced, "forced") if self._takes(scout, forced) else None
        if cursor and not cursor.is_done:
            guesses = self._json.guesses(cursor, lambda text: self._takes(scout, text))
        else:
            guesses = self._source.continuations(text)
        fallback = None
        for _, guess in zip(range(_MOST_TRIALS), guesses, strict=False):
            if self._takes(scout, guess.text):
                if not is_first or self._keeps_last_token(guess.text):
                    return guess
                fallback = fallback or Guess(guess.text, "unusual cut")
        return fallback

    def _takes(self, scout: Matcher, text: bytes) -> bool:
        tokens = self._cut(text) if perf_counter() < self._deadline else []
        return bool(tokens) and scout.count_valid(tokens) == len(tokens)

    def _keeps_last_token(self, text: bytes) -> bool:
        """A model that meant to write `",` would not have written `"` alone."""
        if self._count == 0:
            return True
        last = token_bytes(self._vocabulary, self._last_token, 1)
        together = self._cut(last + text)
        return not together or len(token_bytes(self._vocabulary, together[0], 1)) <= len(last)

    def _follow(self, data: bytes) -> None:
        """Keeps a cursor while the output seems to be within a JSON document."""
        if self._cursor is None or self._cursor.is_done:
            if not self._is_document:
                _, brace, data = data.partition(b"{")
                if not brace:
                    return
                data = brace + data
            self._cursor = Cursor()
        self._json.learn(self._cursor, data)

    def _score(self, data: bytes) -> None:
        while data and self._expected:
            text, kind = self._expected[0]
            if text.startswith(data) and text != data:
                self._expected[0] = Guess(text[len(data) :], kind)
                return
            is_right = data.startswith(text)
            hits, tries = self._records.get(kind, (0, 0))
            self._records[kind] = hits + is_right, tries + 1
            self._expected = self._expected[1:] if is_right else []
            data = data[len(text) :]

    def _chance(self, kind: str) -> float:
        hits, tries = self._records.get(kind, (0, 0))
        return (hits + CHANCES[kind] * _PRIOR_WEIGHT) / (tries + _PRIOR_WEIGHT)
