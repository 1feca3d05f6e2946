"""The form that every grammar is read into, whatever its syntax.

Expressions are compared by identity, and may be shared.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from constrain.core import _native
from constrain.regex.characters import LAST, Ranges
from constrain.replies.styles.fitting import Writing
from constrain.schema.references import Resources
from constrain.schema.tables.options import Options


class Place(NamedTuple):
    """Where something is written. The line is worked out only for a message."""

    source: str
    offset: int
    rule: str = ""
    pointer: str | None = None
    """It takes the place of all that where the grammar is given as JSON."""

    def __str__(self) -> str:
        if self.pointer is not None:
            return f"#{self.pointer}"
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
class Alternatives:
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
class FirstMatch:
    """The part as one pattern, which ends where a backtracking engine's match would.

    That is what gives a lazy quantifier its meaning. The part holds no other computed expression.
    """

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
    """A JSON value. `schema` is JSON text, or has been read already.

    It may also be the automaton of another grammar, which validation then has to read by itself.
    """

    schema: str | Resources | _native.Grammar
    place: Place
    ignoring: Ignoring | None = None
    writing: Writing = Writing()
    options: Options | None = None
    """Where they differ from the grammar's."""
    label: str = ""
    """The name of its translator, or for another grammar the names of that one's markers."""
    is_dispensable: bool = False
    """Then one of which no value can be written is left out, unless all such documents are."""


Computed = Pattern | Stretch | Intersection | Complement | Shortest | FirstMatch
"""These are always made into an automaton, so no rule may recur within them."""

Expression = (
    Literal
    | Characters
    | Sequence
    | Alternatives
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
    is_quoted: bool = False
    """Whether the text is written as a JSON string, of which the closing quote is left to come."""
    takes_any_marker: bool = False
    """Whether special tokens that it does not name may stand wherever their names could."""


EMPTY = Literal("")
ANY_CHARACTER = Characters(((0, LAST),))
WIDE_CHARACTER = Characters(((0x80, LAST),))
ANYTHING = Repeat(ANY_CHARACTER, 0, None)


def sequence(parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Sequence(tuple(parts))


def choice(parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Alternatives(tuple(parts))


def without(part: Expression, place: Place) -> Expression:
    """Any text in which the part does not occur."""
    return Complement(Sequence((ANYTHING, part, ANYTHING)), place)


def until(part: Expression, place: Place) -> Expression:
    """Any text up to the first occurrence of the part, and that."""
    return Shortest(Sequence((ANYTHING, part)), place)


def one_of(texts: Iterable[str]) -> Expression:
    return Alternatives(tuple(map(Literal, texts)))


def optional(part: Expression) -> Expression:
    return Repeat(part, 0, 1)


def triggered(
    pairs: Iterable[tuple[str, Expression]], excluded: Iterable[str], place: Place
) -> tuple[list[Expression], Expression]:
    """Free text up to each trigger, with what that leads to, and free text with no trigger."""
    pairs, excluded = list(pairs), list(excluded)
    stop = one_of([*(trigger for trigger, _ in pairs), *excluded])
    texts = [until(stop, place), *([without(one_of(excluded), place)] if excluded else [])]

    def text_up_to(trigger: str) -> Expression:
        if len(pairs) == 1 and not excluded:
            return texts[0]
        return Intersection((*texts, Sequence((ANYTHING, Literal(trigger)))), place)

    calls: list[Expression] = [Sequence((text_up_to(trigger), then)) for trigger, then in pairs]
    return calls, without(stop, place)


def dispatch(calls: list[Expression], free: Expression, loops: bool) -> Expression:
    """Any number of the calls and then free text, or without `loops` one or the other."""
    if loops:
        return Sequence((Repeat(Alternatives(tuple(calls)), 0, None), free))
    return Alternatives((*calls, free))


def any_token_but(token: Token) -> Expression:
    """A character that is cut into several tokens counts as one, so that all text stays whole."""
    other = Token(token.names, token.ids, True, token.place, token.ignoring)
    return Alternatives((other, WIDE_CHARACTER))


def embedded(inner: Form, rules: dict[str, Rule]) -> Reference:
    """Moves a grammar's rules in among others, under new names. Returns its start."""
    prefix = f"{len(rules)}/"
    waiting, seen = [rule.body for rule in inner.rules.values()], set()
    while waiting:
        if (expression := waiting.pop()) not in seen:
            seen.add(expression)
            waiting += parts_of(expression)
            if isinstance(expression, Reference):
                expression.name = prefix + expression.name
    rules.update((prefix + name, rule) for name, rule in inner.rules.items())
    return Reference(prefix + inner.start, inner.rules[inner.start].place)


def parts_of(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Sequence | Alternatives | Intersection):
        yield from expression.parts
    elif isinstance(expression, Repeat | Complement | Shortest | FirstMatch | Terminal):
        yield expression.part
