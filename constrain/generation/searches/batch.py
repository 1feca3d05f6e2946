"""Keep one matcher in step with each row of a batch.

transformers shows a processor the rows and nothing else. Beam search reorders and duplicates them,
and assisted decoding shortens them, so each step is read by comparing it with the one before.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from constrain.generation.searches.scores import Mask, masks_of
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher, vocabulary_of
from constrain.grammar.room import Room

Tokens = NDArray[np.int64]


class Batch:
    """The rows last seen, and what their tokens from column `start` on did to their matchers.

    A row stops at its first token that the matcher refuses: padding, a dead beam or a bad draft.
    """

    def __init__(self, grammars: Sequence[Grammar | None], prompts: Tokens, room: Room) -> None:
        rows, length = prompts.shape
        if rows % len(grammars):
            raise ValueError(
                f"the processor has {len(grammars)} schemas, one for each prompt, "
                f"but the batch has {rows} rows"
            )
        self.rows_per_grammar = rows // len(grammars)
        self.grammars = [grammars[row // self.rows_per_grammar] for row in range(rows)]
        self.length = length
        self._room = room
        self._tokens = prompts.copy()
        self._begin()
        self._earlier: tuple[tuple[int, list[Matcher | None], list[int]], ...] = ()

    def _begin(self) -> None:
        self.start = self.length
        self.matchers = [
            None if grammar is None else grammar.matcher(**self._room._asdict())
            for grammar in self.grammars
        ]
        self._followed_to = [self.length] * len(self.grammars)

    @property
    def size(self) -> int:
        return self._tokens.size

    def stopped_rows(self) -> list[int]:
        return [row for row, end in enumerate(self._followed_to) if end < self.length]

    def mask(self) -> Mask:
        mask = masks_of(self.matchers)
        # Finished rows and dead beams are still sampled, and a row with no token would crash that.
        for row in self.stopped_rows():
            grammar = self.grammars[row]
            assert grammar is not None
            words = mask[row].view(np.uint32)
            words[:] = 0
            for token in grammar.vocabulary.eos:
                words[token // 32] |= 1 << token % 32
        return mask

    def limit_overrules(self, scores: Tensor, mask: Mask) -> bool:
        """Whether the token limit alone bans some row's best token, other than spacing."""
        matchers = enumerate(self.matchers)
        bound = {row: one for row, one in matchers if one is not None and one.limit_binds}
        best = scores.argmax(dim=1).tolist() if bound else []
        for row in bound.keys() - self.stopped_rows():
            vocabulary, unlimited = vocabulary_of(bound[row]), np.empty_like(mask[:1])
            bound[row].fill_mask(unlimited, ignore_limit=True)
            banned, (word, bit) = unlimited[0] & ~mask[row], divmod(best[row], 32)
            is_banned = best[row] < vocabulary.size and banned.item(word) >> bit & 1
            if is_banned and vocabulary.decode([best[row]]).strip():
                return True
        return False

    def parents(self, tokens: Tokens) -> Sequence[int] | None:
        """For each row of `tokens`, a known row that starts with all but its last token."""
        rows, shared = tokens.shape[0], tokens.shape[1] - 1
        first_start = self._earlier[0][0] if self._earlier else self.start
        if rows != len(self.grammars) or not first_start <= shared <= self.length:
            return None
        known, heads = self._tokens[:, :shared], tokens[:, :shared]
        if (known == heads).all():
            return range(rows)
        span = self.rows_per_grammar
        row_of = {(row // span, known[row].tobytes()): row for row in range(rows)}
        try:
            return [row_of[row // span, heads[row].tobytes()] for row in range(rows)]
        except KeyError:
            return None

    def branch(self, parents: Sequence[int], length: int) -> Batch:
        """A new batch of the first `length` tokens of the rows `parents`."""
        beginnings = [*self._earlier, (self.start, self.matchers, self._followed_to)]
        *earlier, (start, matchers, followed_to) = [
            (start, [matchers[row] for row in parents], [followed_to[row] for row in parents])
            for start, matchers, followed_to in beginnings
            if start <= length
        ]
        branch = copy.copy(self)
        branch.start, branch.length, branch._earlier = start, length, tuple(earlier)
        branch._tokens = self._tokens[list(parents)]
        branch.matchers = [None if matcher is None else matcher.fork() for matcher in matchers]
        branch._followed_to = [min(end, length) for end in followed_to]
        for matcher, end in zip(branch.matchers, followed_to, strict=True):
            if matcher is not None and end > length:
                matcher.rollback(end - length)
        return branch

    def append(self, column: Tokens) -> bool:
        """Add a token to each row. False if masked scores cannot have given any of them."""
        position = self.length
        if position == self._tokens.shape[1]:
            self._tokens = np.pad(self._tokens, ((0, 0), (0, max(64, position // 2))))
        self._tokens[:, position] = column
        self.length += 1
        accepted = refused = went_past_end = False
        for row, token in enumerate(column.tolist()):
            matcher = self.matchers[row]
            if self._followed_to[row] < position:
                continue
            if matcher is None or matcher.accept(token):
                self._followed_to[row] += 1
                accepted = accepted or matcher is not None
            elif not matcher.is_terminated:
                refused = True
            else:
                went_past_end = True
        # Padding follows a row's end only while another row goes on. On some devices transformers
        # shows a processor the last tokens too, so the next call's prompt may be one token longer.
        return accepted or not (refused or (went_past_end and self._have_all_ended(position)))

    def _have_all_ended(self, length: int) -> bool:
        """Whether each row's output has an EOS before column `length`."""
        grammars = {id(one): one for one in self.grammars if one is not None}.values()
        eos = [token for grammar in grammars for token in grammar.vocabulary.eos]
        return bool(np.isin(self._tokens[:, self.start : length], eos).any(axis=1).all())

    def restart(self) -> None:
        """Read everything so far as a prompt. A branch from before this point undoes that."""
        self._earlier = (*self._earlier, (self.start, self.matchers, self._followed_to))
        self._begin()
