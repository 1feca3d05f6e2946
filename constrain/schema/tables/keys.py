"""Sorts an object's keys, declared or not, by what their values must be."""

from typing import NamedTuple

from constrain.regex.languages import Atom
from constrain.schema.normal_form.algebra import Algebra
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    Formula,
    KeyRule,
    ObjectShape,
    StringShape,
)


class Slot(NamedTuple):
    """What the value of some keys must be, and the indices of the demands that they may meet."""

    value: Formula
    demands: tuple[int, ...] = ()


class Keys:
    def __init__(self, algebra: Algebra, context: Context) -> None:
        self._algebra = algebra
        self._intersection = algebra.intersection
        self._context = context

    def _strings(self, names: Formula) -> list[StringShape]:
        shapes = self._algebra.expand(names)
        self._context.work.charge(members=len(shapes))
        return [shape for shape in shapes if isinstance(shape, StringShape)]

    def _admits(self, names: Formula, name: str) -> bool:
        has_string = self._intersection.has_string
        return names is ANYTHING or any(has_string(shape, name) for shape in self._strings(names))

    def declared(self, shape: ObjectShape, *, closed: bool) -> dict[str, Formula]:
        """The keys that the shape names, in the order of generation."""
        order = shape.key_order()
        values = dict(shape.properties)
        if tuple(values) != order or not all(map(values.__contains__, shape.required)):
            names = (*order, *shape.required, *(() if closed else values))
            values = {name: values.get(name, ANYTHING) for name in names}
        for rule in () if closed else shape.rules + shape.demands:
            if not values.keys() >= rule.excepted:
                values.update(dict.fromkeys(sorted(rule.excepted - values.keys()), ANYTHING))

        if any(not values.keys() <= rule.excepted for rule in shape.rules):
            value_of = self._intersection.value_of
            values = {name: value_of(shape, name, value) for name, value in values.items()}
        if shape.names is not ANYTHING:
            values.update(
                (name, NOTHING) for name in list(values) if not self._admits(shape.names, name)
            )
        return values

    def demands_met(self, shape: ObjectShape, name: str) -> tuple[int, ...]:
        self._context.work.charge(len(shape.demands))
        return tuple(
            index
            for index, demand in enumerate(shape.demands)
            if self._intersection.covers(demand, name) and self._admits(demand.names, name)
        )

    def undeclared(self, shape: ObjectShape) -> list[tuple[StringShape, Slot]]:
        """Sets of keys, each within or outside every pattern. The core leaves out declared ones."""
        if any(rule.value is NOTHING and not rule.language for rule in shape.rules):
            return []
        rules = shape.rules + shape.demands
        cells: list[tuple[StringShape, dict[Atom, bool]]]
        cells = [(keys, {}) for keys in self._strings(shape.names)]
        for atom in dict.fromkeys(atom for rule in rules for atom, _ in rule.language):
            self._context.work.charge(members=sum(len(sides) for _, sides in cells))
            cells = [
                (part, {**sides, atom: inside})
                for keys, sides in cells
                for inside in (True, False)
                if (part := self._side(keys, atom, inside))
            ]

        classes = []
        for keys, sides in cells:
            self._context.handle(shape)
            values = (rule.value for rule in shape.rules if _covers(rule, sides))
            value = self._context.formulas.all_of(values)
            if value is not NOTHING:
                classes += self._by_demands(shape, keys, sides, value)
        return classes

    def _side(self, keys: StringShape, atom: Atom, inside: bool) -> StringShape | None:
        # Many patterns, such as ".*", match every key. Then the keys stay as they are.
        if self._context.languages.automaton(((atom, not inside),), outer=True).size == 0:
            return keys
        return self._intersection.strings(keys, StringShape(language=((atom, inside),)))

    def _by_demands(
        self, shape: ObjectShape, keys: StringShape, sides: dict[Atom, bool], value: Formula
    ) -> list[tuple[StringShape, Slot]]:
        classes = [(keys, Slot(value))]
        for index, demand in enumerate(shape.demands):
            if not _covers(demand, sides):
                continue
            meeting = [
                (part, Slot(value, (*slot.demands, index)))
                for keys, slot in classes
                for names in self._strings(demand.names)
                if (part := self._intersection.strings(keys, names))
            ]
            classes = meeting if demand.names is ANYTHING else classes + meeting
        return classes


def _covers(rule: KeyRule, sides: dict[Atom, bool]) -> bool:
    return all(sides[atom] == inside for atom, inside in rule.language)
