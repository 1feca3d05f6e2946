"""Finds the branches of a large `oneOf` that may overlap, without trying every pair.

Branches are indexed by their constants, or by those of a key that tells objects apart. As in
`disjointness`, nothing here looks at an expansion.
"""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    AllOf,
    Constant,
    Deferred,
    Formula,
    Local,
    Not,
    NumberShape,
    ObjectShape,
    Shape,
    StringShape,
)

Shapes = tuple[Shape, ...]
Constants = frozenset[Hashable] | None
"""At least all the values that something can have, or None if they are not listed."""
Spot = tuple[str | None, str | None]
"""The kind of value to look at, or None for all, and for an object the key."""

# How many references and combinators may hide a constant.
_DEPTH = 12
# An index costs as much as comparing one shape with every part, so it takes this many to pay.
_USES_OF_AN_INDEX = 9
_LARGEST = sys.float_info.max


class Rivals:
    def __init__(self, context: Context, parts: Sequence[Formula], branches: list[Shapes]) -> None:
        """`branches` has the shapes of each part."""
        self._context = context
        self._parts = parts
        self._known: dict[tuple[Formula, Spot], Constants] = {}
        self._indexes: dict[Spot, dict[Hashable, list[int]]] = {}
        self._marks = {shape: dict(self._mark(shape)) for one in branches for shape in one}
        self._uses = Counter(spot for marks in self._marks.values() for spot in marks)

    def groups(self, shapes: Shapes) -> list[tuple[Shapes, Sequence[int]]]:
        """A branch's shapes, in groups with the numbers of the parts that they may overlap."""
        found = {shape: self._holders(shape) for shape in shapes}
        marked = tuple(shape for shape in shapes if found[shape] is not None)
        plain = tuple(shape for shape in shapes if found[shape] is None)
        lists = [numbers for holders in found.values() for numbers in holders or ()]
        self._context.work.charge(len(shapes), members=sum(map(len, lists)))
        return [(marked, sorted(set().union(*lists))), (plain, range(len(self._parts)))]

    def _holders(self, shape: Shape) -> list[list[int]] | None:
        """Lists of the parts that may have the shape's constants, where those say the most."""
        choices = [
            [self._index(spot).get(value, []) for value in (None, *values)]
            for spot, values in self._marks[shape].items()
            if self._uses[spot] >= _USES_OF_AN_INDEX
        ]
        return min(choices, key=lambda lists: sum(map(len, lists)), default=None)

    def _mark(self, shape: Shape) -> Iterator[tuple[Spot, frozenset[Hashable]]]:
        if isinstance(shape, ObjectShape):
            self._context.handle(shape)
            required = set(shape.required)
            for name, value in shape.properties:
                if name in required and (values := self._constants(value, (None, None))):
                    yield ("object", name), values
        elif values := self._of_shape(shape, None, _DEPTH):
            yield (shape.kind, None), values

    def _index(self, spot: Spot) -> dict[Hashable, list[int]]:
        """The parts that may have each constant. Those under None may have any."""
        if spot not in self._indexes:
            index = self._indexes[spot] = {}
            for number, part in enumerate(self._parts):
                values = self._constants(part, spot)
                self._context.work.charge(members=len(values or ()))
                for value in (None,) if values is None else values:
                    index.setdefault(value, []).append(number)
        return self._indexes[spot]

    def _constants(self, formula: Formula, spot: Spot, depth: int = _DEPTH) -> Constants:
        if depth == 0 or isinstance(formula, Not):
            return None
        if (formula, spot) not in self._known:
            kind, name = spot
            if isinstance(formula, Local):
                shapes = (shape for shape in formula.shapes if kind in (None, shape.kind))
                found = [self._of_shape(shape, name, depth) for shape in shapes]
            else:
                parts = (formula.target,) if isinstance(formula, Deferred) else formula.parts
                found = [self._constants(part, spot, depth - 1) for part in parts]
            listed = [values for values in found if values is not None]
            self._context.work.charge(members=len(found) + sum(map(len, listed)))
            if isinstance(formula, AllOf):
                result = min(listed, key=len, default=None)
            else:
                result = frozenset().union(*listed) if len(listed) == len(found) else None
            self._known[formula, spot] = result
        return self._known[formula, spot]

    def _of_shape(self, shape: Shape, name: str | None, depth: int) -> Constants:
        if isinstance(shape, ObjectShape) and name is not None:
            self._context.handle(shape)
            value = dict(shape.properties).get(name, ANYTHING)
            return self._constants(value, (None, None), depth - 1)
        if isinstance(shape, NumberShape) and shape.values is not None:
            # Numbers that are equal, exactly or once parsed, round to the same double.
            return frozenset(float(max(-_LARGEST, min(one, _LARGEST))) for one in shape.values)
        if isinstance(shape, StringShape):
            return shape.values
        return frozenset([shape]) if isinstance(shape, Constant) else None
