"""The normal form.

A *shape* is a conjunction of positive constraints on one JSON type. A *formula* is a Boolean
combination of schemas, which `algebra` expands into a union of shapes. The members of a container
shape are formulas again, expanded only when they are needed, which is what allows recursion.

Formulas are exact. Negation is pushed down through them to single keywords, so wherever something
has to be approximated, in either polarity, the approximation is a subset.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from constrain.core._native import UNBOUNDED
from constrain.regex.languages import Language
from constrain.schema.places import Place
from constrain.support.work import Work


class Formula:
    """Formulas are compared by identity. `Formulas` makes equal ones identical."""

    __slots__ = ("parts", "place")

    def __init__(self, parts: tuple["Formula", ...], place: Place) -> None:
        self.parts = parts
        self.place = place


class AllOf(Formula):
    __slots__ = ()


class AnyOf(Formula):
    __slots__ = ()


class OneOf(Formula):
    __slots__ = ()


class Not(Formula):
    __slots__ = ()


class Local(Formula):
    """The keywords of one schema that are no combinators. It has at most one shape of each kind."""

    __slots__ = ("shapes",)

    def __init__(self, shapes: tuple["Shape", ...], place: Place) -> None:
        self.parts = ()
        self.place = place
        self.shapes = shapes


class Deferred(Formula):
    """A formula that is read later than its parent, such as the target of a reference."""

    __slots__ = ("_read", "_target")

    def __init__(self, read: Callable[[], Formula], place: Place) -> None:
        super().__init__((), place)
        self._read = read
        self._target: Formula | None = None

    @property
    def target(self) -> Formula:
        return self._target or self.read()

    def read(self) -> Formula:
        self._target = self._read()
        return self._target

    def last_target(self) -> Formula:
        """The first formula on the way that is not deferred. The way is then cut short."""
        way = [self]
        while isinstance(target := way[-1].target, Deferred):
            way.append(target)
        for formula in way:
            formula._target = target
        return target


NOTHING = Local((), None)
ANYTHING = Local((), None)

Number = int | float


class Constant(NamedTuple):
    kind: str
    """One of "null", "true" and "false"."""


class NumberShape(NamedTuple):
    kind: str = "number"
    integer: bool = False
    bounds: frozenset[tuple[str, Number]] = frozenset()
    """Pairs such as `(">=", 0)`."""
    values: frozenset[Number] | None = None
    excluded: frozenset[Number] = frozenset()
    multiples: frozenset[str] = frozenset()
    """Each as it was written, since `2.0` and `2` are not checked alike by every validator."""
    non_multiples: frozenset[str] = frozenset()


class StringShape(NamedTuple):
    kind: str = "string"
    language: Language = ()
    minimum: int = 0
    maximum: int = UNBOUNDED
    values: frozenset[str] | None = None
    """If given, these are the strings, and the other fields are at their defaults."""
    quote: str | None = None
    """If the strings have to stand in the source, the pointer of the keyword that says so."""


class Quota(NamedTuple):
    """How many of the items from index `start` on satisfy the formula."""

    formula: Formula
    minimum: int
    maximum: int = UNBOUNDED
    start: int = 0


class ArrayShape(NamedTuple):
    kind: str = "array"
    prefix: tuple[Formula, ...] = ()
    rest: Formula = ANYTHING
    minimum: int = 0
    maximum: int = UNBOUNDED
    unique: bool = False
    quotas: tuple[Quota, ...] = ()

    def item(self, index: int) -> Formula:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """A formula for the values of the keys in `language` and `names` but not `excepted`."""

    value: Formula
    language: Language = ()
    excepted: frozenset[str] = frozenset()
    names: Formula = ANYTHING


class ObjectShape(NamedTuple):
    kind: str = "object"
    properties: tuple[tuple[str, Formula], ...] = ()
    required: tuple[str, ...] = ()
    rules: tuple[KeyRule, ...] = ()
    """Each holds for every key that it covers, declared or not."""
    demands: tuple[KeyRule, ...] = ()
    """Each holds for some key that it covers."""
    names: Formula = ANYTHING
    minimum: int = 0
    maximum: int = UNBOUNDED
    # The last two fields steer generation, and have no part in what is valid.
    mentions_others: bool = False
    listed: tuple[tuple[tuple[int, ...], tuple[str, ...]], ...] = ()
    """The names of each `properties` keyword, after a path that sorts them from left to right."""

    def key_order(self) -> tuple[str, ...]:
        if len(self.listed) == 1:
            return self.listed[0][1]
        return tuple(dict.fromkeys(name for _, names in sorted(self.listed) for name in names))


Shape = Constant | NumberShape | StringShape | ArrayShape | ObjectShape

WHOLE_KINDS: dict[str, Shape] = {
    "string": StringShape(),
    "number": NumberShape(),
    "object": ObjectShape(),
    "array": ArrayShape(),
    "true": Constant("true"),
    "false": Constant("false"),
    "null": Constant("null"),
}
ANYTHING.shapes = tuple(WHOLE_KINDS.values())


_MEMBERS_PER_RECORD = 4  # A rule, a quota, a pattern or a number takes as long as this many names.
_TERMS_PER_MODULUS = 12  # It takes rational arithmetic, and more for each word of its digits.
_DIGITS_PER_TERM = 16  # About one machine word.


def terms(shape: NumberShape) -> int:
    """How many numbers the shape names. A modulus counts for several."""
    count = len(shape.bounds) + len(shape.values or ()) + len(shape.excluded)
    for written in (*shape.multiples, *shape.non_multiples):
        count += _TERMS_PER_MODULUS + len(written) // _DIGITS_PER_TERM
    return count


def bulk(shape: Shape) -> int:
    """About how many members it takes to hash, copy or compare the shape."""
    if type(shape) is ObjectShape:
        count = 2 * len(shape.properties) + len(shape.required)
        for rule in shape.rules + shape.demands:
            count += _MEMBERS_PER_RECORD * (1 + len(rule.language)) + len(rule.excepted)
        for path, names in shape.listed:
            count += 2 + len(path) + len(names)
        return count
    if type(shape) is StringShape:
        return _MEMBERS_PER_RECORD * len(shape.language) + len(shape.values or ())
    if type(shape) is ArrayShape:
        return len(shape.prefix) + _MEMBERS_PER_RECORD * len(shape.quotas)
    return _MEMBERS_PER_RECORD * terms(shape) if type(shape) is NumberShape else 0


class Formulas:
    """Makes formulas, simplifying what is trivial, and each distinct one only once."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._locals: dict[tuple[Shape, ...], Local] = {(): NOTHING, ANYTHING.shapes: ANYTHING}
        self._combined: dict[tuple[type[Formula], tuple[Formula, ...]], Formula] = {}

    def local(self, shapes: tuple[Shape, ...], place: Place) -> Local:
        self._work.charge(len(shapes))
        return self._locals.setdefault(shapes, Local(shapes, place))

    def _combine(self, kind: type[Formula], parts: tuple[Formula, ...], place: Place) -> Formula:
        self._work.charge(members=len(parts))
        return self._combined.setdefault((kind, parts), kind(parts, place))

    def all_of(self, formulas: Iterable[Formula], place: Place = None) -> Formula:
        self._work.charge()
        parts: dict[Formula, None] = {}
        for formula in formulas:
            if type(formula) is AllOf:
                self._work.charge(members=len(formula.parts))
                parts.update(dict.fromkeys(formula.parts))
            elif formula is NOTHING:
                return NOTHING
            elif formula is not ANYTHING:
                parts[formula] = None
            place = place or formula.place
        if len(parts) <= 1:
            return next(iter(parts), ANYTHING)
        if any(type(part) is Not and part.parts[0] in parts for part in parts):
            return NOTHING
        return self._combine(AllOf, tuple(parts), place)

    def any_of(self, formulas: Iterable[Formula], place: Place) -> Formula:
        parts = dict.fromkeys(formula for formula in formulas if formula is not NOTHING)
        if ANYTHING in parts:
            return ANYTHING
        if len(parts) <= 1:
            return next(iter(parts), NOTHING)
        return self._combine(AnyOf, tuple(parts), place)

    def one_of(self, formulas: Iterable[Formula], place: Place) -> Formula:
        parts = tuple(formula for formula in formulas if formula is not NOTHING)
        return self._combine(OneOf, parts, place) if len(parts) > 1 else self.any_of(parts, place)

    def negation(self, formula: Formula) -> Formula:
        if formula is ANYTHING or formula is NOTHING:
            return ANYTHING if formula is NOTHING else NOTHING
        if type(formula) is Not:
            return formula.parts[0]
        return self._combine(Not, (formula,), formula.place)
