"""Stands between the loop and whoever waits for a row, and sends the row back where it went wrong.

A row first runs without a reserve, so an answer that fits its limit is never changed. Once it has
ended, there are two reasons to go back, with a new row that begins with the steps to keep:

- The limit overruled the model. The row goes on with a reserve, from where one first binds.
- The schema overruled the model in a value. A short free continuation shows what it wanted, and
  the row goes on after a better value, if there is one.

What has been passed on is never taken back, so steps that might be are held until that is known.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from constrain.core._native import Ban
from constrain.core.masking import allocate_mask
from constrain.generation.loop.rows import News, Row, Sampling, drafter_for
from constrain.generation.outputs.conflicts import Conflict, Wish, find_conflicts, wish_of
from constrain.generation.outputs.forced import Cause, forced_values
from constrain.generation.outputs.transcript import Step, Transcript, transcript_of
from constrain.generation.revision.repairs import Repair, repairs
from constrain.grammar.constraints import Choice
from constrain.grammar.grammar import Grammar, description_of
from constrain.grammar.matcher import Matcher
from constrain.vocabulary import Vocabulary, contents, token_bytes

_FREE_TOKENS = 16  # Enough for a date in single digits, or a short name.
# A value may be replaced from its start while it is one word of at most so many tokens.
_LONGEST_WORD = 6
_BEFORE_A_VALUE = re.compile(rb"[\s:,\[>=]")

Narrowing = tuple[int, NDArray[np.int32]]


class Revisions:
    """The revisers of one caller's rows. `add` gives more rows to the loop."""

    def __init__(self, add: Callable[[Sequence[Row]], None], *, has_encoder: bool) -> None:
        self._add = add
        self._has_encoder = has_encoder
        self._revisers: dict[Row, _Reviser] = {}

    def __contains__(self, row: Row) -> bool:
        return row in self._revisers

    def begin(self, row: Row, grammar: Grammar, *, reserve: bool) -> None:
        """Gives the row its matcher. One that cannot begin again keeps a reserve all the way."""
        caller = row.caller
        has_state = row.prompt.features or caller.model_options or caller.callbacks_for
        # A bare pattern or grammar is one text, with nothing that could stand in its place.
        has_values = isinstance(description_of(grammar).text, Choice | None)
        can_go_back = has_values and not (self._has_encoder or has_state)
        row.matcher = grammar.matcher(max_tokens=row.limit, reserve=reserve and not can_go_back)
        if can_go_back:
            self._revisers[row] = _Reviser(row, grammar, reserve)

    def take(self, news: News) -> News:
        """The news that can be passed on, as that of the row that was begun. It may be slow."""
        if (reviser := self._revisers.pop(news.row, None)) is None:
            return news
        if news.error is not None:
            return news._replace(row=reviser.first)
        row = reviser.take(news) if news.has_ended else reviser.note(news)
        if row is not None:
            self._revisers[row] = reviser
            if row is not news.row:
                self._add([row])
        return News(reviser.first, reviser.release(has_ended=row is None), row is None, None)


class _Reviser:
    """It has one row in the loop at a time: an attempt at the output, or a free continuation."""

    def __init__(self, row: Row, grammar: Grammar, reserve: bool) -> None:
        self.first = row
        self._grammar = grammar
        self._steps: list[Step] = []
        self._released = 0
        self._reserving = grammar.matcher(max_tokens=row.limit, reserve=True) if reserve else None
        """It follows the steps for as long as a reserve would have allowed them."""
        self._followed = 0
        self._has_reserve = False
        self._settled = 0
        """The conflicts before this step have been dealt with."""
        self._last_asked = -1
        """Where the last such value begins. It only rises, so going back comes to an end."""
        self._narrowing: Narrowing | None = None
        self._asked: Conflict | None = None
        self._transcript: Transcript | None = None

    def note(self, news: News) -> Row:
        if self._asked is None:
            for step in news.steps:
                is_settled = step.ban is Ban.VALUE and len(self._steps) < self._settled
                self._steps.append(step._replace(ban=Ban.GRAMMAR) if is_settled else step)
        return news.row

    def take(self, news: News) -> Row | None:
        """Takes the last news of a row. Returns the next row, unless the output is final."""
        self.note(news)
        if conflict := self._asked:
            self._asked = None
            return self._settle(conflict, news.row.steps[conflict.position :]) or self._ask()
        self._transcript = None
        return self._go_back_for_reserve() or self._ask()

    def release(self, *, has_ended: bool) -> list[Step]:
        steps, start = self._steps, self._released
        end = len(steps)
        if not has_ended:
            later = range(max(start, self._settled), end)
            end = next((at for at in later if steps[at].ban is Ban.VALUE), end)
            end = min(self._word_start(end), self._first_bound())
        self._released = max(start, end)
        return steps[start:end]

    def _word_start(self, position: int) -> int:
        """The earliest step that a conflict at this one may replace."""
        for earlier in reversed(range(max(position - _LONGEST_WORD, 0), position)):
            if _BEFORE_A_VALUE.search(self._bytes(self._steps[earlier].token)):
                return earlier
        return max(position - _LONGEST_WORD, 0)

    def _first_bound(self) -> int:
        """The first step that a reserve would have banned, or else the number of steps."""
        if self._reserving is None:
            return len(self._steps)
        for step in self._steps[self._followed :]:
            if not self._reserving.accept(step.token):
                break
            self._followed += 1
        return self._followed

    def _go_back_for_reserve(self) -> Row | None:
        steps = self._steps
        is_at_limit = steps[-1].token not in self.first.caller.eos
        if not (is_at_limit or any(step.overruled for step in steps)):
            return None
        if (position := self._first_bound()) == len(steps) or not (transcript := self._read()):
            return None
        causes = forced_values(transcript, is_at_limit=is_at_limit).values()
        if not any(Cause.TOKENS in each for each in causes):
            return None
        matcher, self._reserving, self._has_reserve = self._reserving, None, True
        self._steps, self._settled = steps[:position], min(self._settled, position + 1)
        self._last_asked = min(self._last_asked, transcript.offsets[position] - 1)
        if self._narrowing and self._narrowing[0] != position:
            self._narrowing = None
        return self._attempt(matcher)

    def _ask(self) -> Row | None:
        """A free continuation from the next conflict."""
        if not any(step.ban is Ban.VALUE for step in self._steps[self._settled :]):
            return None
        transcript = self._read()
        for conflict in find_conflicts(transcript) if transcript else ():
            position, step = conflict.position, self._steps[conflict.position]
            is_new = position >= self._settled and conflict.span.start > self._last_asked
            if not is_new or position + 1 == self.first.limit:
                continue
            self._last_asked = conflict.span.start
            assert step.banned_favourite is not None
            wanted = Step(step.banned_favourite, math.log(step.favourite_probability or 1))
            if wanted.token in self.first.caller.eos:
                return self._settle(conflict, [wanted]) or self._ask()
            self._asked, steps = conflict, [*self._steps[:position], wanted]
            caller = replace(self.first.caller, sampling=Sampling(), is_watching=False)
            limit = min(self.first.limit, len(steps) + _FREE_TOKENS)
            return self.first.after(steps, caller=caller, limit=limit, matcher=None, drafter=None)
        return None

    def _settle(self, conflict: Conflict, free: Sequence[Step]) -> Row | None:
        """Notes what the model wanted. Returns a new attempt if there is a better value."""
        transcript, position = self._read(), conflict.position
        assert transcript is not None
        has_ended = free[-1].token in self.first.caller.eos
        text = b"".join(self._bytes(step.token) for step in free) + b"\n" * has_ended
        wish = wish_of(transcript, conflict, text)
        for repair in repairs(transcript, conflict, wish) if wish else ():
            assert wish is not None
            if row := self._repaired(transcript, conflict, wish, repair, free):
                return row
        self._settled = max(position, transcript.position_at(conflict.span.end - 1)) + 1
        if wish and not wish.is_preamble:
            self._steps[position] = self._steps[position]._replace(wanted=wish.text)
        else:
            for at in range(position, self._settled):
                if self._steps[at].ban is Ban.VALUE:
                    self._steps[at] = self._steps[at]._replace(ban=Ban.GRAMMAR)
        self._transcript = transcript_of(self._grammar, self._steps, transcript.value)
        return None

    def _repaired(
        self,
        transcript: Transcript,
        conflict: Conflict,
        wish: Wish,
        repair: Repair,
        free: Sequence[Step],
    ) -> Row | None:
        """An attempt that goes on after that value, if it is whole and there is room for it."""
        span, old = conflict.span, self._steps[conflict.position]
        data = transcript.data[: span.start] + repair.value.encode()
        start = min(conflict.position, transcript.position_at(span.start))
        start = max(start, self._word_start(conflict.position), self._settled - 1)
        while start < conflict.position and data.startswith(
            transcript.data[: transcript.offsets[start + 1]]
        ):
            start += 1
        if not data.startswith(transcript.data[: transcript.offsets[start]]):
            return None
        rest = data[transcript.offsets[start] :]
        if (tokens := _tokens_of(self._grammar.vocabulary, rest)) is None:
            return None
        matcher = self._grammar.matcher(max_tokens=self.first.limit, reserve=self._has_reserve)
        all_tokens = [step.token for step in self._steps[:start]] + tokens
        if len(all_tokens) >= self.first.limit or not all(map(matcher.accept, all_tokens)):
            return None
        is_open = span.kind == "text" or repair.value[-1] not in "\"'"
        narrowing = (len(all_tokens), _enders(self._grammar.vocabulary)) if is_open else None
        if narrowing and not _can_end(
            matcher, self._grammar, narrowing[1], is_root=not span.pointer
        ):
            return None

        steps = self._steps[:start] + [Step(token, 0.0) for token in tokens]
        at = min(conflict.position, len(steps) - 1)
        if not repair.is_wish:
            steps[at] = steps[at]._replace(
                ban=Ban.VALUE, favourite_probability=old.favourite_probability, wanted=wish.text
            )
        elif tokens:  # It is as likely as the spelling that the model had in mind.
            length = len(data) - transcript.offsets[conflict.position]
            starts = accumulate((len(self._bytes(step.token)) for step in free), initial=0)
            within = (step for step, offset in zip(free, starts, strict=False) if offset < length)
            steps[at] = Step(steps[at].token, sum(step.log_probability for step in within))
        if self._reserving and self._followed > start:
            self._reserving.rollback(self._followed - start)
            self._followed = start
        self._steps, self._narrowing, self._settled = steps, narrowing, len(steps) + is_open
        return self._attempt(matcher)

    def _attempt(self, matcher: Matcher | None) -> Row:
        first = self.first
        drafter = first.drafter and drafter_for(self._grammar, first.prompt.tokens)
        return first.after(self._steps, matcher=matcher, drafter=drafter, narrowing=self._narrowing)

    def _read(self) -> Transcript | None:
        """None if the output is not valid, which whoever waits for it will find out too."""
        if self._transcript is None:
            grammar, tokens = self._grammar, [step.token for step in self._steps]
            try:
                value = grammar.validate(grammar.vocabulary.decode(tokens))
            except Exception:  # A caller's Pydantic validator may raise anything.
                return None
            self._transcript = transcript_of(grammar, self._steps, value)
        return self._transcript

    def _bytes(self, token: int) -> bytes:
        return token_bytes(self._grammar.vocabulary, token, 1)


def _tokens_of(vocabulary: Vocabulary, data: bytes) -> list[int] | None:
    encode = contents(vocabulary).encode
    tokens = list(encode(data.decode(errors="replace"))) if data and encode else []
    return tokens if b"".join(token_bytes(vocabulary, one, 1) for one in tokens) == data else None


_known_enders: WeakKeyDictionary[Vocabulary, NDArray[np.int32]] = WeakKeyDictionary()


def _enders(vocabulary: Vocabulary) -> NDArray[np.int32]:
    """A mask of the tokens that may follow a number or a word without making it longer."""
    if vocabulary not in _known_enders:
        ends = np.zeros(32 * allocate_mask(1, vocabulary).shape[1], bool)
        pieces = contents(vocabulary).spelling.tokens
        ends[: len(pieces)] = [not piece or piece[0] in b" \t\n,]})<" for piece in pieces]
        ends[list(vocabulary.eos)] = True
        _known_enders[vocabulary] = np.packbits(ends, bitorder="little").view(np.int32)
    return _known_enders[vocabulary]


def _can_end(matcher: Matcher, grammar: Grammar, enders: NDArray[np.int32], is_root: bool) -> bool:
    mask = allocate_mask(1, grammar.vocabulary)
    matcher.fill_mask(mask)
    return matcher.is_complete if is_root else bool((mask[0] & enders).any())
