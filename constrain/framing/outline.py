"""Builds the automaton over bytes that reads what lies between documents."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from constrain.core import _native

NONE = -1
LONGEST_GAP = 8
BLANKS = " \n"
# An edge reads a byte, or from this number on, one of the grammar's special tokens.
_FIRST_MARKER = 256

# The bytes that may follow each lead byte of well-formed UTF-8, as ranges.
_TAIL = (0x80, 0xBF)
_UTF8_TAILS = {
    **dict.fromkeys(range(0x80), ()),
    **dict.fromkeys(range(0xC2, 0xE0), (_TAIL,)),
    **dict.fromkeys(range(0xE1, 0xF0), (_TAIL, _TAIL)),
    **dict.fromkeys(range(0xF1, 0xF4), (_TAIL, _TAIL, _TAIL)),
    0xE0: ((0xA0, 0xBF), _TAIL),
    0xED: ((0x80, 0x9F), _TAIL),
    0xF0: ((0x90, 0xBF), _TAIL, _TAIL),
    0xF4: ((0x80, 0x8F), _TAIL, _TAIL),
}
_Tails = tuple[tuple[int, int], ...]


@dataclass(eq=False)
class State:
    """A byte without an edge begins `document`, and `resume` goes on after it."""

    edges: dict[int, "State"] = field(default_factory=dict)
    accepting: bool = False
    document: int = NONE
    resume: "State | None" = None
    opening: bytes = b""
    """Bytes of the document that were read as the start of a marker."""

    def become(self, other: "State") -> None:
        """Close a loop, through a state that was used before it was known."""
        vars(self).update(vars(other))


class Builder:
    """Each method returns the first state of a piece, given what follows it.

    `special` has the names of the special tokens that may stand for their own text in a marker.
    """

    def __init__(self, special: Sequence[str]) -> None:
        self._special = dict(enumerate(map(str.encode, special), start=_FIRST_MARKER))

    def literal(self, text: str, then: State) -> State:
        data = text.encode()
        states = [*(State() for _ in data), then]
        for offset, byte in enumerate(data):
            states[offset].edges[byte] = states[offset + 1]
            for token, name in self._special.items():
                if data.startswith(name, offset):
                    states[offset].edges[token] = states[offset + len(name)]
        return states[0]

    def prose(self, marker: str, then: State | None, *, accepting: bool) -> State:
        """Any text up to the first `marker`. If nothing follows, the marker may not occur."""
        data = marker.encode()
        # A state is how much of the marker the text ends in, and what its last character lacks.
        states: dict[tuple[int, _Tails], State] = {}
        waiting: list[tuple[int, _Tails]] = []

        def link(source: State, byte: int, matched: int, tails: _Tails) -> None:
            if matched < len(data):
                if (matched, tails) not in states:
                    states[matched, tails] = State(accepting=accepting and not tails)
                    waiting.append((matched, tails))
                source.edges[byte] = states[matched, tails]
            elif then is not None:
                source.edges[byte] = then

        progress = _progress_table(data)
        link(State(), 0, 0, ())
        for matched, tails in waiting:
            state = states[matched, tails]
            following = (
                dict.fromkeys(range(tails[0][0], tails[0][1] + 1), tails[1:])
                if tails
                else _UTF8_TAILS
            )
            for byte, rest in following.items():
                link(state, byte, progress[matched].get(byte, 0), rest)
            for token, name in () if tails else self._special.items():
                reached = _advance(progress, matched, name)
                if reached is not None and data[:reached].endswith(name):
                    link(state, token, reached, ())
        return states[0, ()]


def _progress_table(marker: bytes) -> list[dict[int, int]]:
    """For each length matched, the length matched after one more byte, where that is not 0."""
    table = [{marker[0]: 1}]
    fallback = 0
    for matched, byte in enumerate(marker[1:], start=1):
        table.append(table[fallback] | {byte: matched + 1})
        fallback = table[fallback].get(byte, 0)
    return table


def _advance(progress: list[dict[int, int]], matched: int, text: bytes) -> int | None:
    """The length matched after `text`, or None if the marker ends within it."""
    for byte in text:
        if matched == len(progress):
            return None
        matched = progress[matched].get(byte, 0)
    return matched


def either(first: State, second: State) -> State:
    """The union of two pieces that share no more than the start of a literal.

    Only `second` may begin with a document.
    """
    edges = first.edges | second.edges
    for byte in first.edges.keys() & second.edges.keys():
        edges[byte] = either(first.edges[byte], second.edges[byte])
    # The one byte that can begin both a marker and a document. The next one tells them apart.
    if second.document != NONE and ord("[") in first.edges:
        array = replace(second, edges={}, opening=b"[")
        edges[ord("[")] = either(first.edges[ord("[")], array)
    return replace(second, edges=edges, accepting=first.accepting or second.accepting)


def gap(then: State) -> State:
    """A few spaces and newlines. What follows may not begin with another."""
    blanks = list(BLANKS.encode())
    edges = {byte: target for byte, target in then.edges.items() if byte not in blanks}
    state = replace(then, edges=edges)
    for _ in range(LONGEST_GAP):
        state = replace(then, edges=edges | dict.fromkeys(blanks, state))
    return state


def finish(start: State) -> _native.Outline:
    states, numbers = [start], {start: 0}

    def number(state: State | None) -> int:
        if state is not None and numbers.setdefault(state, len(states)) == len(states):
            states.append(state)
        return NONE if state is None else numbers[state]

    outline = _native.Outline()
    for state in states:  # The list grows as edges name further states.
        targets = [(symbol, number(target)) for symbol, target in state.edges.items()]
        outline.add_state(
            edges={symbol: target for symbol, target in targets if symbol < _FIRST_MARKER},
            markers={
                symbol - _FIRST_MARKER: target
                for symbol, target in targets
                if symbol >= _FIRST_MARKER
            },
            accepting=state.accepting,
            document=state.document,
            resume=number(state.resume),
            opening=state.opening,
        )
    return outline
