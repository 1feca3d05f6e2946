"""Final validation: a plain Earley parser over the form, which shares nothing with the machine but
the automata of single terminals.

An item is what is left to read in some rule, and the call of that rule. A row is all that follows
from some items without reading. Rows hold no position, so one is worked out only once.
"""

import heapq
import json
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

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
    line_and_column,
)
from constrain.core._native import Dfa
from constrain.errors import InvalidOutput
from constrain.support.pausing import may_pause

_MOST_EXPECTED = 12  # As many as a message can list in a line or two.
_LONGEST_TOKEN = 512  # The core allows no longer one.
# Real grammars take under a tenth of this, so only a hostile one meets it.
_SECONDS, _SECONDS_A_CHARACTER = 30, 0.01


class Leaves(NamedTuple):
    """What the parser has to be told of a form's leaves."""

    automaton: Callable[[Expression], Dfa]
    has_text: Callable[[Expression], bool]
    is_inlined: Callable[[str], bool]
    """Whether a rule is read in place. That saves time, and must not hold of one that nests."""
    document_ends: Callable[[Document, str, int], Iterable[int | InvalidOutput]]
    """Where a document that begins at an offset may end, or why it is not valid there."""
    may_be_empty: Callable[[Document], bool]
    token_texts: Callable[[Token, bool], frozenset[str]]
    """The second argument says whether the token is the first."""
    is_eos: Callable[[Token], bool]
    has_tokens: bool


class LeftGrammar(InvalidOutput):
    """`offset` is the first character that no valid text has there."""

    offset = 0


@dataclass(eq=False, slots=True)
class _Frame:
    """An expression with the progress through it, and what comes after."""

    expression: Expression
    progress: int
    rest: "_Frame | None"


@dataclass(eq=False, slots=True)
class _Call:
    callers: set["_Item"] = field(default_factory=set)


_Item = tuple[_Frame | None, _Call]
_Kernel = tuple[frozenset[_Item], bool]
"""The items that a row follows from, and whether ignored text may come next."""


@dataclass(slots=True)
class _Row:
    characters: list[tuple[_Frame, _Call]] = field(default_factory=list)
    leaves: dict[Terminal | Token | Document, set[_Item]] = field(default_factory=dict)
    """Each with the items after it."""
    is_complete: bool = False
    steps: dict[str, frozenset[_Item]] = field(default_factory=dict)


def check_text(form: Form, parts: Leaves, text: str, *, is_whole_output: bool = True) -> None:
    _Parser(form, parts, text, is_whole_output).run()


class _Parser:
    def __init__(self, form: Form, parts: Leaves, text: str, is_whole_output: bool) -> None:
        self._form, self._parts, self._text = form, parts, text
        self._first = 0 if is_whole_output else -1
        self._top = _Call()
        self._frames: dict[tuple[Expression, int, _Frame | None], _Frame] = {}
        self._rows: dict[frozenset[_Item], _Row] = {}
        self._agenda: dict[int, set[_Kernel]] = {}
        self._offsets: list[int] = []
        self._farthest = 0
        self._expected: list[Callable[[], Iterable[str]]] = []
        self._is_greedy = False
        self._deadline = time.thread_time() + _SECONDS + _SECONDS_A_CHARACTER * len(text)

    def run(self) -> None:
        start = self._frame(self._form.rules[self._form.start].body, 0, None)
        self._schedule(0, {(start, self._top)}, self._form.may_begin_ignored)
        while self._offsets:
            offset = heapq.heappop(self._offsets)
            may_pause()
            for items, may_ignore in self._kernels_at(offset):
                row = self._row(items)
                if offset == len(self._text) and row.is_complete:
                    return
                self._note(offset, lambda row=row: self._describe(row))  # type: ignore[misc]
                self._read_character(row, offset)
                self._read_terminals(row, offset, items, may_ignore)
                self._read_tokens(row, offset)
                self._read_documents(row, offset)
        raise self._fault()

    def _kernels_at(self, offset: int) -> Iterable[_Kernel]:
        kernels = self._agenda.pop(offset)
        if len(kernels) == 1:
            return kernels
        # The terminals of one row read on for one another, so only rows with the same ones unite.
        united: dict[Hashable, _Kernel] = {}
        for items, may_ignore in kernels:
            key = None
            if self._is_greedy:
                leaves = self._row(items).leaves
                terminals = frozenset(one for one in leaves if isinstance(one, Terminal))
                key = terminals, frozenset(one.ignoring for one in leaves), may_ignore
            others, may_others = united.get(key, (frozenset(), False))
            united[key] = items | others, may_ignore or may_others
        return united.values()

    def _schedule(self, offset: int, items: Iterable[_Item], may_ignore: bool = True) -> None:
        if offset not in self._agenda:
            self._agenda[offset] = set()
            heapq.heappush(self._offsets, offset)
        self._agenda[offset].add((frozenset(items), may_ignore))

    def _frame(self, expression: Expression, progress: int, rest: _Frame | None) -> _Frame:
        key = expression, progress, rest
        return self._frames.get(key) or self._frames.setdefault(key, _Frame(*key))

    def _row(self, kernel: frozenset[_Item]) -> _Row:
        if kernel in self._rows:
            return self._rows[kernel]
        may_pause()
        if time.thread_time() > self._deadline:
            raise InvalidOutput("the grammar is too ambiguous for this text to be checked in time")
        row = self._rows[kernel] = _Row()
        calls: dict[str, _Call] = {}
        ended: set[_Call] = set()
        seen: set[_Item] = set()
        waiting = list(kernel)
        while waiting:
            if (item := waiting.pop()) in seen:
                continue
            seen.add(item)
            frame, call = item
            if frame is None:
                ended.add(call)
                waiting += call.callers
            elif not self._is_call(frame):
                waiting += ((one, call) for one in self._expand(frame, call, row))
            else:
                name = frame.expression.name  # type: ignore[union-attr]
                if name not in calls:
                    calls[name] = _Call()
                    waiting.append((self._frame(self._form.rules[name].body, 0, None), calls[name]))
                calls[name].callers.add((frame.rest, call))
                if calls[name] in ended:
                    waiting.append((frame.rest, call))
        row.is_complete = self._top in ended
        return row

    def _is_call(self, frame: _Frame) -> bool:
        """A rule at the very end of another is read in place, so right recursion takes no stack."""
        expression = frame.expression
        return (
            isinstance(expression, Reference)
            and frame.rest is not None
            and not self._parts.is_inlined(expression.name)
        )

    def _expand(self, frame: _Frame, call: _Call, row: _Row) -> Iterator[_Frame | None]:
        """Notes in the row what the frame reads next, and gives those that it leads to at once."""
        expression, progress, rest = frame.expression, frame.progress, frame.rest
        if progress == 0 and not self._parts.has_text(expression):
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
            # Repeats beyond the length of the text are empty, and one of those is as good as many.
            least, most = min(expression.minimum, len(self._text) + 1), expression.maximum
            if progress >= least:
                yield rest
            if most is None or most > len(self._text) + 1:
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
            if is_automaton and self._parts.automaton(expression).accepts(progress):
                yield rest

    def _may_be_empty(self, leaf: Terminal | Token | Document) -> bool:
        if isinstance(leaf, Terminal):
            self._is_greedy = True
            return self._parts.automaton(leaf).accepts(0)
        return (
            self._parts.is_eos(leaf) if isinstance(leaf, Token) else self._parts.may_be_empty(leaf)
        )

    def _read_character(self, row: _Row, offset: int) -> None:
        character = self._text[offset : offset + 1]
        if not row.characters or not character:
            return
        if character not in row.steps:
            row.steps[character] = frozenset(self._step(row, character))
        if row.steps[character]:
            self._schedule(offset + 1, row.steps[character])

    def _step(self, row: _Row, character: str) -> Iterator[_Item]:
        code = ord(character)
        for frame, call in () if 0xD800 <= code < 0xE000 else row.characters:
            expression = frame.expression
            if isinstance(expression, Literal):
                if expression.text[frame.progress] == character:
                    yield self._frame(expression, frame.progress + 1, frame.rest), call
            elif isinstance(expression, Characters):
                if any(first <= code <= last for first, last in expression.ranges):
                    yield frame.rest, call
            elif (state := self._parts.automaton(expression).after(frame.progress, code)) >= 0:
                yield self._frame(expression, state, frame.rest), call

    def _read_terminals(
        self, row: _Row, start: int, kernel: frozenset[_Item], may_ignore: bool
    ) -> None:
        ignorings = {leaf.ignoring for leaf in row.leaves if may_ignore}
        ignored = {one: each.once for each in ignorings if each for one in each.terminals}
        terminals = [*ignored, *(leaf for leaf in row.leaves if isinstance(leaf, Terminal))]
        automata = ((one, self._parts.automaton(one), 0) for one in terminals)
        live = [entry for entry in automata if entry[1].size > 0]
        matched: list[Terminal] = []

        def after(ended: Iterable[Terminal]) -> frozenset[_Item]:
            return frozenset().union(
                *(kernel if one in ignored else row.leaves[one] for one in ended)
            )

        offset = start
        while offset < len(self._text) and not any(one.lazy for one in matched):
            if matched and self._parts.has_tokens:  # A whole token ends even a greedy terminal.
                self._read_tokens(self._row(after(matched)), offset)
            code = ord(self._text[offset])
            moved = [(one, dfa, dfa.after(state, code)) for one, dfa, state in live]
            if not (moved := [entry for entry in moved if entry[2] >= 0]):
                break
            live, offset = moved, offset + 1
            matched = [one for one, dfa, state in live if dfa.accepts(state)]
        matched = [one for one in matched if one.lazy] or matched
        if not matched and offset > start:
            self._note(offset, lambda: (f"the rest of {one.name}" for one, _, _ in live))
        elif matched:
            is_tight = all(ignored.get(one) for one in matched)
            self._schedule(offset, after(matched), not is_tight)

    def _read_tokens(self, row: _Row, start: int) -> None:
        for leaf, items in row.leaves.items():
            if isinstance(leaf, Token):
                texts = self._parts.token_texts(leaf, start == self._first)
                ahead = self._text[start : start + _LONGEST_TOKEN]
                # Whichever of the two is the shorter list.
                tries = (
                    texts
                    if len(texts) < len(ahead)
                    else (ahead[: end + 1] for end in range(len(ahead)))
                )
                for text in tries:
                    if text and text in texts and ahead.startswith(text):
                        self._schedule(start + len(text), items)

    def _read_documents(self, row: _Row, start: int) -> None:
        for leaf, items in row.leaves.items():
            if isinstance(leaf, Document):
                for found in self._parts.document_ends(leaf, self._text, start):
                    if isinstance(found, InvalidOutput):
                        self._note(start, lambda fault=found: [f"other JSON ({fault})"])  # type: ignore[misc]
                    elif found > start:
                        self._schedule(found, items)

    def _note(self, offset: int, expected: Callable[[], Iterable[str]]) -> None:
        if offset > self._farthest:
            self._farthest, self._expected = offset, []
        if offset == self._farthest:
            self._expected.append(expected)

    def _describe(self, row: _Row) -> Iterator[str]:
        for frame, _ in row.characters:
            expression = frame.expression
            if isinstance(expression, Literal):
                yield json.dumps(expression.text[frame.progress :][:40], ensure_ascii=False)
            elif isinstance(expression, Characters):
                yield _written_class(expression)
            else:
                yield f"more of the pattern at {expression.place}"  # type: ignore[union-attr]
        for leaf in row.leaves:
            if isinstance(leaf, Token):
                yield leaf.names[0] if leaf.names and not leaf.negated else "a whole token"
            else:
                yield leaf.name[:40] if isinstance(leaf, Terminal) else "JSON"
        if row.is_complete:
            yield "the end"

    def _fault(self) -> LeftGrammar:
        offset = self._farthest
        expected = sorted({one for describe in self._expected for one in describe()})
        if len(expected) > _MOST_EXPECTED + 1:
            expected[_MOST_EXPECTED:] = [f"{len(expected) - _MOST_EXPECTED} others"]
        listed = " or ".join(filter(None, (", ".join(expected[:-1]), *expected[-1:])))
        found = repr(self._text[offset : offset + 20]) if offset < len(self._text) else "the end"
        fault = LeftGrammar(
            f"at {line_and_column(self._text, offset)}, expected {listed}, but found {found}"
        )
        fault.offset = offset
        return fault


def _written_class(characters: Characters) -> str:
    def shown(code: int) -> str:
        return repr(chr(code))[1:-1]

    ranges = (shown(low) + f"-{shown(high)}" * (high > low) for low, high in characters.ranges[:8])
    return f"[{''.join(ranges)}{'...' * (len(characters.ranges) > 8)}]"
