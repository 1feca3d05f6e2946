"""The rows of an Earley parser over the form.

An item is what is left to read in some rule, and the call of that rule. A row is all that follows
from some items without reading. Rows hold no position, so one is worked out only once.

Two things keep the rows of an ambiguous grammar small:

- In `(word " "?){1,500}`, "abc" may be one word, two or three. The parse with the most repeats left
  takes every text that the others take, so it alone is kept.
- In `sum: sum "+" sum`, each "+" calls `sum` anew, and the new call may return to all earlier ones.
  It returns to the same places as the last one did, so that one is used again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import le

from constrain.context_free.form import (
    Alternatives,
    Characters,
    Document,
    Expression,
    Form,
    Literal,
    Reference,
    Repeat,
    Sequence,
    Stretch,
    Terminal,
    Token,
)
from constrain.context_free.validation.leaves import Leaves
from constrain.support.pausing import may_pause


class TooAmbiguous(Exception):
    """The work has grown faster than the text."""


@dataclass(eq=False, slots=True)
class Frame:
    """An expression with the progress through it, and what comes after."""

    expression: Expression
    progress: int
    rest: "Frame | None"
    place: int
    """It is the same for frames that differ only in their counts of repeats."""
    demands: tuple[int, ...]
    """For each such count, the repeats that are still needed, and minus those that are allowed."""


@dataclass(eq=False, slots=True)
class Call:
    rule: str
    number: int
    callers: set["Item"] = field(default_factory=set)


Item = tuple[Frame | None, Call]


@dataclass(slots=True)
class Row:
    characters: list[tuple[Frame, Call]] = field(default_factory=list)
    leaves: dict[Terminal | Token | Document, set[Item]] = field(default_factory=dict)
    """Each with the items after it."""
    is_complete: bool = False
    steps: dict[str, frozenset[Item]] = field(default_factory=dict)


class Rows:
    """For a text of so many characters."""

    def __init__(self, form: Form, leaves: Leaves, length: int) -> None:
        self.work_left = 0
        """Only ambiguity uses it up. Reaching a place of the grammar once in a row is free."""
        self.has_terminals = False
        """Whether any row so far has had a greedy one."""
        self._form, self._leaves, self._length = form, leaves, length
        self._numbers = count()
        self._top = Call("", next(self._numbers))
        self._frames: dict[tuple[Expression, int, Frame | None], Frame] = {}
        self._places: dict[tuple[Expression, int, int], int] = {}
        self._rows: dict[frozenset[Item], Row] = {}

    def start(self) -> Item:
        return self._frame(self._form.rules[self._form.start].body, 0, None), self._top

    def spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise TooAmbiguous

    def row(self, kernel: frozenset[Item]) -> Row:
        return self._rows.get(kernel) or self._rows.setdefault(kernel, self._close(kernel))

    def after(self, row: Row, character: str) -> frozenset[Item]:
        if character not in row.steps:
            row.steps[character] = frozenset(self._step(row, character))
        return row.steps[character]

    def _frame(self, expression: Expression, progress: int, rest: Frame | None) -> Frame:
        if known := self._frames.get((expression, progress, rest)):
            return known
        demands, stage = rest.demands if rest else (), progress
        if isinstance(expression, Repeat) and max(expression.minimum, expression.maximum or 0) > 1:
            least, most = self._counts(expression)
            demands += max(least - progress, 0), 0 if most is None else progress - most
            stage = 0
        key = expression, stage, rest.place if rest else -1
        place = self._places.setdefault(key, len(self._places))
        frame = Frame(expression, progress, rest, place, demands)
        return self._frames.setdefault((expression, progress, rest), frame)

    def _counts(self, repeat: Repeat) -> tuple[int, int | None]:
        """Repeats beyond the length of the text are empty, and one of those is as good as many."""
        if repeat.minimum > self._length:
            return self._length + 1, None
        return repeat.minimum, repeat.maximum

    def _close(self, kernel: frozenset[Item]) -> Row:
        may_pause()
        row = Row()
        calls: dict[str, Call] = {}
        ended: set[Call] = set()
        seen: dict[int, dict[Call, list[tuple[int, ...]]]] = {}
        waiting = sorted(kernel, key=lambda item: item[0].demands if item[0] else (), reverse=True)
        while waiting:
            frame, call = waiting.pop()
            if frame is None:
                if call not in ended:
                    ended.add(call)
                    waiting += call.callers
            elif not self._is_new(frame, call, seen):
                continue
            elif not self._is_call(frame):
                waiting += ((one, call) for one in self._expand(frame, call, row))
            else:
                name = frame.expression.name  # type: ignore[union-attr]
                if name not in calls:
                    calls[name] = Call(name, next(self._numbers))
                    waiting.append((self._frame(self._form.rules[name].body, 0, None), calls[name]))
                calls[name].callers.add((frame.rest, call))
                if calls[name] in ended:
                    waiting.append((frame.rest, call))
        row.is_complete = self._top in ended
        _use_earlier_calls(row, calls)
        return row

    def _is_new(
        self, frame: Frame, call: Call, seen: dict[int, dict[Call, list[tuple[int, ...]]]]
    ) -> bool:
        """Whether no item of the row so far takes every text that this one takes. It is noted."""
        if frame.place not in seen:
            seen[frame.place] = {call: [frame.demands]}
            return True
        others = seen[frame.place].setdefault(call, [])
        self.spend(len(others) or 1)
        if any(all(map(le, other, frame.demands)) for other in others):
            return False
        others.append(frame.demands)
        return True

    def _is_call(self, frame: Frame) -> bool:
        """A rule at the very end of another is read in place, so right recursion takes no stack."""
        expression = frame.expression
        return (
            isinstance(expression, Reference)
            and frame.rest is not None
            and not self._leaves.is_inlined(expression.name)
        )

    def _expand(self, frame: Frame, call: Call, row: Row) -> Iterator[Frame | None]:
        """Notes in the row what the frame reads next, and gives those that it leads to at once."""
        expression, progress, rest = frame.expression, frame.progress, frame.rest
        if progress == 0 and not self._leaves.has_text(expression):
            return
        if isinstance(expression, Reference):
            yield self._frame(self._form.rules[expression.name].body, 0, rest)
        elif isinstance(expression, Alternatives):
            yield from (self._frame(part, 0, rest) for part in expression.parts)
        elif isinstance(expression, Sequence):
            if progress + 1 < len(expression.parts):
                rest = self._frame(expression, progress + 1, rest)
            yield self._frame(expression.parts[progress], 0, rest) if expression.parts else rest
        elif isinstance(expression, Stretch):
            yield rest
            pieces = expression.pieces
            for index in range(
                progress, min(progress + 1, len(pieces)) if progress else len(pieces)
            ):
                yield self._frame(pieces[index], 0, self._frame(expression, index + 1, rest))
        elif isinstance(expression, Repeat):
            least, most = self._counts(expression)
            if progress >= least:
                yield rest
            if most is None:
                rest = self._frame(expression, min(progress + 1, least), rest)
            elif progress + 1 < most:
                rest = self._frame(expression, progress + 1, rest)
            if most != 0:
                yield self._frame(expression.part, 0, rest)
        elif isinstance(expression, Terminal | Token | Document):
            row.leaves.setdefault(expression, set()).add((rest, call))
            if self._may_be_empty(expression):
                yield rest
        elif isinstance(expression, Literal) and progress == len(expression.text):
            yield rest
        else:
            row.characters.append((frame, call))
            is_automaton = not isinstance(expression, Literal | Characters)
            if is_automaton and self._leaves.automaton(expression).accepts(progress):
                yield rest

    def _may_be_empty(self, leaf: Terminal | Token | Document) -> bool:
        leaves = self._leaves
        if isinstance(leaf, Terminal):
            self.has_terminals = True
            return leaves.automaton(leaf).accepts(0)
        return leaves.is_eos(leaf) if isinstance(leaf, Token) else leaves.may_be_empty(leaf)

    def _step(self, row: Row, character: str) -> Iterator[Item]:
        code = ord(character)
        for frame, call in () if 0xD800 <= code < 0xE000 else row.characters:
            expression = frame.expression
            if isinstance(expression, Literal):
                if expression.text[frame.progress] == character:
                    yield self._frame(expression, frame.progress + 1, frame.rest), call
            elif isinstance(expression, Characters):
                if any(first <= code <= last for first, last in expression.ranges):
                    yield frame.rest, call
            elif (state := self._leaves.automaton(expression).after(frame.progress, code)) >= 0:
                yield self._frame(expression, state, frame.rest), call


def _use_earlier_calls(row: Row, calls: dict[str, Call]) -> None:
    """Replaces each of the row's new calls that has the same callers as an earlier one."""
    new = set(calls.values())
    earlier = {caller for call in new for _, caller in call.callers} - new
    by_age = sorted(earlier, key=lambda call: call.number)
    # New calls may be one another's callers. So all are first supposed to equal the latest call of
    # their rule, and then those that do not are taken out, until the rest bear each other out.
    same = {calls[call.rule]: call for call in by_age if call.rule in calls}

    def renamed(items: set[Item]) -> set[Item]:
        return {(frame, same.get(call, call)) for frame, call in items}

    while differing := [call for call in same if renamed(call.callers) != same[call].callers]:
        for call in differing:
            del same[call]
    if same:
        row.characters = [(frame, same.get(call, call)) for frame, call in row.characters]
        row.leaves = {leaf: renamed(items) for leaf, items in row.leaves.items()}
        for call in new:
            call.callers = renamed(call.callers)
