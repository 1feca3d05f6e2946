"""Says where a text leaves a grammar, and what could have come there."""

import json
from collections.abc import Callable, Iterable, Iterator

from constrain.context_free.form import Characters, Literal, Terminal, Token, line_and_column
from constrain.context_free.validation.rows import Row
from constrain.errors import InvalidOutput

_MOST_EXPECTED = 12  # As many as a message can list in a line or two.


class LeftGrammar(InvalidOutput):
    """`offset` is the first character that no valid text has there."""

    offset = 0


class Farthest:
    """The farthest that any parse has come. What it expected is worked out only for a message."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.offset = 0
        self._expected: list[Callable[[], Iterable[str]]] = []

    def note(self, offset: int, expected: Callable[[], Iterable[str]]) -> None:
        if offset > self.offset:
            self.offset, self._expected = offset, []
        if offset == self.offset:
            self._expected.append(expected)

    def fault(self) -> LeftGrammar:
        text, offset = self._text, self.offset
        expected = sorted({one for describe in self._expected for one in describe()})
        if len(expected) > _MOST_EXPECTED + 1:
            expected[_MOST_EXPECTED:] = [f"{len(expected) - _MOST_EXPECTED} others"]
        listed = " or ".join(filter(None, (", ".join(expected[:-1]), *expected[-1:])))
        found = repr(text[offset : offset + 20]) if offset < len(text) else "the end"
        fault = LeftGrammar(
            f"at {line_and_column(text, offset)}, expected {listed or 'something else'}, "
            f"but found {found}"
        )
        fault.offset = offset
        return fault


def expected_in(row: Row) -> Iterator[str]:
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


def _written_class(characters: Characters) -> str:
    def shown(code: int) -> str:
        return repr(chr(code))[1:-1]

    ranges = (shown(low) + f"-{shown(high)}" * (high > low) for low, high in characters.ranges[:8])
    return f"[{''.join(ranges)}{'...' * (len(characters.ranges) > 8)}]"
