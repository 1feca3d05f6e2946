"""The form that every grammar is read into, whatever its syntax.

Expressions are compared by identity, and may be shared.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from constrain.regex.characters import LAST, Ranges


class Place(NamedTuple):
    """Where something is written. The line is worked out only for a message."""

    source: str
    offset: int
    rule: str = ""

    def __str__(self) -> str:
        return line_and_column(self.source, self.offset) + (
            f", in {self.rule:.80}" if self.rule else ""
        )


def line_and_column(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


@dataclass(eq=False, slots=True)
class Literal:
    text: str


@dataclass(eq=False, slots=True)
class Characters:
    """Any one of them."""

    ranges: Ranges


@dataclass(eq=False, slots=True)
class Pattern:
    """A regular expression, which sees nothing outside its own match."""

    source: str
    place: Place


@dataclass(eq=False, slots=True)
class Sequence:
    parts: tuple["Expression", ...]


@dataclass(eq=False, slots=True)
class Choice:
    parts: tuple["Expression", ...]


@dataclass(eq=False, slots=True)
class Repeat:
    part: "Expression"
    minimum: int
    maximum: int | None


@dataclass(eq=False, slots=True)
class Reference:
    name: str
    place: Place


@dataclass(eq=False, slots=True)
class Stretch:
    """Any run of neighbouring pieces, or none."""

    pieces: tuple[Literal, ...]
    place: Place


@dataclass(eq=False, slots=True)
class Intersection:
    parts: tuple["Expression", ...]
    place: Place


@dataclass(eq=False, slots=True)
class Complement:
    part: "Expression"
    place: Place


@dataclass(eq=False, slots=True)
class Shortest:
    """The texts of the part that no other begins. It ends at its first match."""

    part: "Expression"
    place: Place


@dataclass(eq=False, slots=True)
class Ignoring:
    """What may stand before each terminal of one grammar. With `once`, not twice in a row."""

    terminals: tuple["Terminal", ...] = ()
    once: bool = False


@dataclass(eq=False, slots=True)
class Terminal:
    """A regular expression that reads on while it, or any other that began with it, can.

    The match of a `lazy` one ends them all. Text outside any terminal may end at any match.
    """

    part: "Expression"
    name: str
    place: Place
    ignoring: Ignoring | None = None
    lazy: bool = False


@dataclass(eq=False, slots=True)
class Token:
    """One whole token: the one of that name, or any in the ranges of ids. Or any other."""

    names: tuple[str, ...]
    ids: Ranges
    negated: bool
    place: Place
    ignoring: Ignoring | None = None


@dataclass(eq=False, slots=True)
class Document:
    """A JSON value. `schema` is JSON text."""

    schema: str
    place: Place
    ignoring: Ignoring | None = None


Computed = Pattern | Stretch | Intersection | Complement | Shortest
"""These are always made into an automaton, so no rule may recur within them."""

Expression = (
    Literal
    | Characters
    | Sequence
    | Choice
    | Repeat
    | Reference
    | Computed
    | Terminal
    | Token
    | Document
)


class Rule(NamedTuple):
    body: Expression
    place: Place


class Form(NamedTuple):
    rules: dict[str, Rule]
    start: str
    may_begin_ignored: bool = False


EMPTY = Literal("")
ANY_CHARACTER = Characters(((0, LAST),))
WIDE_CHARACTER = Characters(((0x80, LAST),))
ANYTHING = Repeat(ANY_CHARACTER, 0, None)


def sequence(parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Sequence(tuple(parts))


def choice(parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Choice(tuple(parts))


def without(part: Expression, place: Place) -> Expression:
    """Any text in which the part does not occur."""
    return Complement(Sequence((ANYTHING, part, ANYTHING)), place)


def until(part: Expression, place: Place) -> Expression:
    """Any text up to the first occurrence of the part, and that."""
    return Shortest(Sequence((ANYTHING, part)), place)


def any_token_but(token: Token) -> Expression:
    """A character that is cut into several tokens counts as one, so that all text stays whole."""
    other = Token(token.names, token.ids, True, token.place, token.ignoring)
    return Choice((other, WIDE_CHARACTER))


def parts_of(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Sequence | Choice | Intersection):
        yield from expression.parts
    elif isinstance(expression, Repeat | Complement | Shortest | Terminal):
        yield expression.part
