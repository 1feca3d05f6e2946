"""Stands between the loop and whoever waits for a row, and sends the row back where it went wrong.

There are two reasons to go back, each with a new row that begins with the steps to keep:

- The schema overruled the model in a value. The row pauses soon after. A short free continuation
  shows what the model wanted, and the row goes on, after a better value if there is one.
- The limit overruled the model. A row first runs without a reserve, so that an answer which fits is
  never changed. Now it goes on with one, from where that first binds.

What has been passed on is never taken back, so steps that might be are held until that is known.
On their way out, they lose the members that `inventions.py` finds.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from constrain.core._native import Ban
from constrain.core.masking import allocate_mask
from constrain.generation.loop.leftovers import number_tokens
from constrain.generation.loop.rows import AFTER_A_CONFLICT, News, Row, Sampling, prompt_text
from constrain.generation.outputs.conflicts import Conflict, Wish, find_conflicts, wish_of
from constrain.generation.outputs.forced import Cause, forced_values
from constrain.generation.outputs.transcript import Step, Transcript, transcript_of
from constrain.generation.revision.inventions import Inventions, can_lose_members
from constrain.generation.revision.repairs import Repair, repairs
from constrain.grammar.constraints import Choice
from constrain.grammar.drafts import Drafter
from constrain.grammar.grammar import Grammar, description_of
from constrain.grammar.matcher import Matcher, ending_of
from constrain.grammar.room import Room
from constrain.vocabulary import token_bytes, tokens_of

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

    def begin(self, row: Row, grammar: Grammar, room: Room) -> None:
        """Gives the row its matcher. One that cannot begin again keeps a reserve all the way."""
        caller = row.caller
        has_state = caller.model_options or caller.keeps_state
        # A bare pattern or grammar is one text, with nothing that could stand in its place.
        has_values = isinstance(description_of(grammar).text, Choice | None)
        can_go_back = has_values and not (self._has_encoder or has_state)
        start = partial(grammar.matcher, **room._replace(max_tokens=row.limit)._asdict())
        row.matcher = start(reserve=room.reserve and not can_go_back)
        if can_go_back:
            row.pause_at = row.limit
            self._revisers[row] = _Reviser(row, grammar, start, room.reserve)

    def take(self, news: News) -> News:
        """The news that can be passed on, as that of the row that was begun. It may be slow."""
        if (reviser := self._revisers.pop(news.row, None)) is None:
            return news
        if news.error is not None:
            return news._replace(row=reviser.first)
        row = reviser.take(news) if news.has_ended else reviser.note(news)
        steps = reviser.release(has_ended=row is None)
        if (row := row or reviser.write_rest_again()) is not None:
            self._revisers[row] = reviser
            if row is not news.row:
                self._add([row])
        return News(reviser.first, steps, row is None, None)


class _Reviser:
    """It has one row in the loop at a time: an attempt at the output, or a free continuation."""

    def __init__(
        self, row: Row, grammar: Grammar, start: Callable[..., Matcher], reserve: bool
    ) -> None:
        self._start = start
        self.first = row
        self._grammar = grammar
        self._steps: list[Step] = []
        self._released = 0
        self._reserving = start() if reserve else None
        """It follows the steps for as long as a reserve would have allowed them."""
        self._followed = 0
        self._has_reserve = False
        self._settled = 0
        """The conflicts before this step have been dealt with."""
        self._last_asked = -1
        """Where the last such value begins. It only rises, so going back comes to an end."""
        self._narrowing: Narrowing | None = None
        self._asked: tuple[Transcript, Conflict] | None = None
        self._paused: Matcher | None = None
        """That of the steps, unless they are a whole output."""
        self._prompt = cache(partial(prompt_text, grammar, row.prompt.tokens))
        # The text of a prompt does not tell what its images or sounds hold.
        may_invent = can_lose_members(grammar) and not row.prompt.features
        self._inventions = (
            Inventions(grammar, start(reserve=False), self._prompt) if may_invent else None
        )
        self._left_out = self._inventions.left_out if self._inventions else []

    def note(self, news: News) -> Row:
        if self._asked is None:
            for step in news.steps:
                is_settled = step.ban is Ban.VALUE and len(self._steps) < self._settled
                self._steps.append(step._replace(ban=Ban.GRAMMAR) if is_settled else step)
        return news.row

    def take(self, news: News) -> Row | None:
        """Takes the last news of a row. Returns the next row, unless the output is final."""
        self.note(news)
        row, steps = news.row, self._steps
        if self._asked:
            (transcript, conflict), self._asked = self._asked, None
            free = row.steps[conflict.position :]
            return self._settle(transcript, conflict, free) or self._go_on()
        if row.pause_at and steps[-1].token not in row.caller.eos and len(steps) < row.limit:
            self._paused = row.matcher
            return self._go_on()
        self._paused = None
        return self._go_back_for_reserve() or self._go_on()

    def release(self, *, has_ended: bool) -> list[Step]:
        steps, start = self._steps, self._released
        end = len(steps)
        if not has_ended:
            end = min(self._word_start(self._next_conflict(start)), self._first_bound())
        self._released = max(start, end)
        kept, inventions = steps[start:end], self._inventions
        if inventions:
            kept = inventions.take(kept, has_ended=has_ended)
        if has_ended and self._left_out and not (inventions and inventions.is_stuck):
            if inventions and self._is_at_limit:
                kept.append(Step(self.first.caller.eos[0], 0.0))  # The limit no longer ends it.
            kept[-1:] = [step._replace(left_out=self._left_out) for step in kept[-1:]]
        return kept

    def write_rest_again(self) -> Row | None:
        """After the last row, if its steps turned out to need a member that was left out."""
        if (inventions := self._inventions) is None or not inventions.is_stuck:
            return None
        self._inventions = self._reserving = self._narrowing = None
        self._steps, self._has_reserve = inventions.output, False
        self._released = self._settled = len(self._steps)
        self._last_asked = len(self._text(self._steps))
        return self._attempt(inventions.matcher)

    @property
    def _is_at_limit(self) -> bool:
        steps, first = self._steps, self.first
        return len(steps) == first.limit and steps[-1].token not in first.caller.eos

    def _next_conflict(self, start: int = 0) -> int:
        """The first step with one that has not been dealt with, or else the number of steps."""
        later = range(max(start, self._settled), end := len(self._steps))
        return next((at for at in later if self._steps[at].ban is Ban.VALUE), end)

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
        steps, is_at_limit = self._steps, self._is_at_limit
        if not (is_at_limit or any(step.overruled for step in steps)):
            return None
        if (position := self._first_bound()) == len(steps):
            return None
        if transcript := self._read(steps):  # Otherwise a validator has refused what was forced.
            causes = forced_values(transcript, is_at_limit=is_at_limit).values()
            if not any(Cause.TOKENS in each for each in causes):
                return None
        matcher, self._reserving, self._has_reserve = self._reserving, None, True
        self._steps, self._settled = steps[:position], min(self._settled, position + 1)
        kept_bytes = len(self._text(self._steps))
        self._last_asked = min(self._last_asked, kept_bytes - 1)
        if self._narrowing and self._narrowing[0] != position:
            self._narrowing = None
        return self._attempt(matcher)

    def _go_on(self) -> Row | None:
        """A free continuation from the next conflict, or else the rest of the output."""
        while (position := self._next_conflict()) < len(self._steps):
            end = position + AFTER_A_CONFLICT
            if self._paused and len(self._steps) < end:
                return self._attempt(self._paused, pause_at=end)
            if row := self._ask(position, self._steps[:end]):
                return row
            self._settled = max(self._settled, position + 1)
        return self._attempt(self._paused) if self._paused else None

    def _ask(self, position: int, steps: Sequence[Step]) -> Row | None:
        transcript, first = self._read(steps), self.first
        found = find_conflicts(transcript) if transcript else ()
        conflict = next((one for one in found if one.position == position), None)
        if not (transcript and conflict and conflict.span.start > self._last_asked):
            return None
        self._last_asked, step = conflict.span.start, steps[position]
        assert step.banned_favourite is not None
        wanted = Step(step.banned_favourite, math.log(step.favourite_probability or 1))
        if wanted.token in first.caller.eos or position + 1 == first.limit:
            return self._settle(transcript, conflict, [wanted])
        self._asked = transcript, conflict

        def has_whole_wish(free: Sequence[Step]) -> bool:
            # The token after its seeming end may still go on with it, as in 1,299.
            texts = (self._text(free[position:end]) for end in (-1, None))
            wishes = (wish_of(transcript, conflict, text) for text in texts)
            return all(wish and wish.is_whole for wish in wishes)

        return first.after(
            [*steps[:position], wanted],
            caller=replace(first.caller, sampling=Sampling(), is_watching=False),
            limit=min(first.limit, position + 1 + AFTER_A_CONFLICT),
            matcher=None,
            drafter=None,
            pause_at=None,
            is_enough=has_whole_wish,
        )

    def _settle(
        self, transcript: Transcript, conflict: Conflict, free: Sequence[Step]
    ) -> Row | None:
        """Notes what the model wanted. Returns a new attempt if there is a better value."""
        position = conflict.position
        has_ended = free[-1].token in self.first.caller.eos
        text = self._text(free) + b"\n" * has_ended
        wish = wish_of(transcript, conflict, text, self._prompt())
        for repair in repairs(transcript, conflict, wish) if wish and not wish.is_met else ():
            assert wish is not None
            if row := self._repaired(transcript, conflict, wish, repair, free):
                return row
        last = max(position, transcript.position_at(conflict.span.end - 1))
        self._settled = min(last + 1, position + AFTER_A_CONFLICT, len(self._steps))
        if wish and wish.is_overruled:
            self._steps[position] = self._steps[position]._replace(wanted=wish.text)
        else:
            for at in range(position, self._settled):
                if self._steps[at].ban is Ban.VALUE:
                    self._steps[at] = self._steps[at]._replace(ban=Ban.GRAMMAR)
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
        if not (tokens := tokens_of(self._grammar.vocabulary, rest)) and rest:
            return None
        matcher = self._start(reserve=self._has_reserve)
        all_tokens = [step.token for step in self._steps[:start]] + tokens
        if len(all_tokens) >= self.first.limit or not all(map(matcher.accept, all_tokens)):
            return None
        is_open = span.kind == "text" or repair.value[-1] not in "\"'"
        enders = number_tokens(self._grammar.vocabulary).enders
        narrowing = (len(all_tokens), enders) if is_open else None
        if narrowing and not _can_end(matcher, self._grammar, enders, is_root=not span.pointer):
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

    def _attempt(self, matcher: Matcher | None, *, pause_at: int | None = None) -> Row:
        first = self.first
        return first.after(
            self._steps,
            matcher=matcher,
            drafter=first.drafter and Drafter(self._grammar, self._prompt(), first.caller.habits),
            narrowing=self._narrowing,
            pause_at=min(pause_at or first.limit, first.limit),
        )

    def _read(self, steps: Sequence[Step]) -> Transcript | None:
        """The steps with a short ending, since only a whole output can be taken apart."""
        grammar, matcher = self._grammar, self._grammar.matcher()
        tokens = [step.token for step in steps]
        ending = ending_of(matcher) if all(map(matcher.accept, tokens)) else None
        if matcher.is_complete:
            ending = []
        if ending is None:
            return None
        try:
            # A document is read without its value, so a caller's validators see no draft of it.
            is_document = description_of(grammar).layout.is_document
            text = grammar.vocabulary.decode(tokens + ending)
            value = None if is_document else grammar.validate(text)
        except Exception:  # The Pydantic validators of a tool may raise anything.
            return None
        return transcript_of(grammar, [*steps, *(Step(token, 0.0) for token in ending)], value)

    def _text(self, steps: Sequence[Step]) -> bytes:
        return b"".join(self._bytes(step.token) for step in steps)

    def _bytes(self, token: int) -> bytes:
        return token_bytes(self._grammar.vocabulary, token, 1)


def _can_end(matcher: Matcher, grammar: Grammar, enders: NDArray[np.int32], is_root: bool) -> bool:
    mask = allocate_mask(1, grammar.vocabulary)
    matcher.fill_mask(mask)
    return matcher.is_complete if is_root else bool((mask[0] & enders).any())
