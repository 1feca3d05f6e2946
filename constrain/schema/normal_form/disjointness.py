"""Quick proofs that two schemas share no value. Most real `oneOf`s then need no complement.

A False only means that no proof was found. Nothing here looks at an expansion, since that may be a
subset, and a subset that misses a schema proves nothing.
"""

import operator

from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    AllOf,
    ArrayShape,
    Deferred,
    Formula,
    Local,
    Not,
    Number,
    NumberShape,
    ObjectShape,
    Shape,
    StringShape,
)
from constrain.schema.normal_form.numbers import EXACT_INTEGERS

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
# How many references and containers a proof may pass through.
_DEPTH = 12


class Disjointness:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._languages = context.languages
        self._known: dict[tuple[Formula, Formula], bool] = {}

    def excludes(self, shape: Shape, formula: Formula, depth: int = _DEPTH) -> bool:
        """Whether no value of the shape satisfies the formula."""
        self._context.work.charge()
        if isinstance(formula, Local):
            for other in formula.shapes:
                if other.kind == shape.kind:
                    return self._shapes(shape, other, depth)
            return True
        if isinstance(formula, Deferred):
            return depth > 0 and self.excludes(shape, formula.target, depth - 1)
        if isinstance(formula, Not):
            return False
        proofs = (self.excludes(shape, part, depth) for part in formula.parts)
        return any(proofs) if isinstance(formula, AllOf) else all(proofs)

    def _formulas(self, left: Formula, right: Formula, depth: int) -> bool:
        self._context.work.charge()
        if left is NOTHING or right is NOTHING:
            return True
        if left is right or left is ANYTHING or right is ANYTHING or depth <= 0:
            return False
        key = left, right
        if key not in self._known:
            self._known[key] = False  # A recursion proves nothing.
            self._known[key] = self._prove(left, right, depth)
        return self._known[key]

    def _prove(self, left: Formula, right: Formula, depth: int) -> bool:
        if isinstance(left, Local):
            return all(self.excludes(shape, right, depth) for shape in left.shapes)
        if isinstance(left, Deferred):
            return self._formulas(left.target, right, depth - 1)
        if isinstance(left, Not):
            return left.parts[0] is right
        proofs = (self._formulas(part, right, depth) for part in left.parts)
        return any(proofs) if isinstance(left, AllOf) else all(proofs)

    def _shapes(self, left: Shape, right: Shape, depth: int) -> bool:
        self._context.handle(left, right)
        if isinstance(left, NumberShape) and isinstance(right, NumberShape):
            return _misses(left, right) or _misses(right, left)
        if isinstance(left, StringShape) and isinstance(right, StringShape):
            return self._strings(left, right)
        if isinstance(left, ArrayShape) and isinstance(right, ArrayShape):
            length = max(left.minimum, right.minimum)
            distinct = min(length, max(len(left.prefix), len(right.prefix)) + 1)
            return length > min(left.maximum, right.maximum) or any(
                self._formulas(left.item(index), right.item(index), depth - 1)
                for index in range(distinct)
            )
        if isinstance(left, ObjectShape) and isinstance(right, ObjectShape):
            return self._objects(left, right, depth)
        return False

    def _strings(self, left: StringShape, right: StringShape) -> bool:
        if left.values is None:
            left, right = right, left
        if left.values is not None and right.values is not None:
            return left.values.isdisjoint(right.values)
        if left.values is not None:
            return not any(
                right.minimum <= len(text) <= right.maximum
                and self._languages.may_be_in(right.language, text)
                for text in left.values
            )
        if max(left.minimum, right.minimum) > min(left.maximum, right.maximum):
            return True
        if not left.language or not right.language:
            return False
        return self._languages.automaton(left.language + right.language, outer=True).size == 0

    def _objects(self, left: ObjectShape, right: ObjectShape, depth: int) -> bool:
        required = dict.fromkeys(left.required + right.required)
        if max(left.minimum, right.minimum, len(required)) > min(left.maximum, right.maximum):
            return True
        declared = dict(left.properties), dict(right.properties)
        for name in required:
            ours = self._values(left, declared[0], name)
            theirs = self._values(right, declared[1], name)
            if any(self._formulas(one, other, depth - 1) for one in ours for other in theirs):
                return True
        return False

    def _values(self, shape: ObjectShape, declared: dict[str, Formula], name: str) -> list[Formula]:
        """Formulas that the key's value surely has to satisfy."""
        self._context.work.charge(len(shape.rules))
        values = [declared.get(name, ANYTHING)]
        for rule in shape.rules:
            if name not in rule.excepted and self._languages.surely_in(rule.language, name):
                values.append(rule.value)
        return values


def _misses(left: NumberShape, right: NumberShape) -> bool:
    """Whether the left's values or lower bounds leave nothing for the right."""

    def fails(value: Number, sign: str, bound: Number) -> bool:
        # A large float may stand for a decimal that compares otherwise.
        return min(abs(value), abs(bound)) < EXACT_INTEGERS and not _COMPARISONS[sign](value, bound)

    if left.values is not None:
        return all(
            (right.integer and value != int(value))
            or (
                right.values is not None
                and abs(value) < EXACT_INTEGERS
                and value not in right.values
            )
            or any(fails(value, sign, bound) for sign, bound in right.bounds)
            for value in left.values
        )
    return any(
        fails(low, "<" if above == ">" else below, high)
        for above, low in left.bounds
        for below, high in right.bounds
        if above[0] == ">" and below[0] == "<"
    )
