"""The intersection of two shapes of one kind."""

from collections.abc import Callable
from typing import TypeVar

from constrain.errors import UnsupportedSchema
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    ArrayShape,
    Formula,
    KeyRule,
    NumberShape,
    ObjectShape,
    Shape,
    StringShape,
)
from constrain.schema.normal_form.numbers import EXACT_INTEGERS, exactly, number_rule

Path = tuple[int, ...]
Member = TypeVar("Member")


def _joined(left: tuple[Member, ...], right: tuple[Member, ...]) -> tuple[Member, ...]:
    return tuple(dict.fromkeys(left + right)) if left and right else left or right


class Intersector:
    """`is_empty` may say False for a formula that is empty; that only costs some pruning."""

    def __init__(self, context: Context, is_empty: Callable[[Formula], bool]) -> None:
        self._context = context
        self._all_of = context.formulas.all_of
        self._languages = context.languages
        self._is_empty = is_empty

    def of(self, left: Shape, right: Shape, path: Path = ()) -> Shape | None:
        """None if it is plainly empty. `path` places the right one's keys in the key order."""
        self._context.handle(left, right)
        if isinstance(left, ObjectShape) and isinstance(right, ObjectShape):
            return self._objects(left, right, path)
        if isinstance(left, StringShape) and isinstance(right, StringShape):
            return self._strings(left, right)
        if isinstance(left, NumberShape) and isinstance(right, NumberShape):
            return self._numbers(left, right)
        if isinstance(left, ArrayShape) and isinstance(right, ArrayShape):
            return self._arrays(left, right)
        return left

    def has_string(self, shape: StringShape, text: str) -> bool:
        if shape.values is not None:
            return text in shape.values
        if shape.quote:
            reason = "a quote cannot also be an enum, a const or the key of an object"
            raise UnsupportedSchema(reason, shape.quote)
        fits = shape.minimum <= len(text) <= shape.maximum
        return fits and self._languages.surely_in(shape.language, text)

    def value_of(self, shape: ObjectShape, name: str, declared: Formula) -> Formula:
        """What a key's value must be, given its formula in `properties`."""
        self._context.work.charge(1 + len(shape.rules))
        values = [
            rule.value
            for rule in shape.rules
            if name not in rule.excepted and self._languages.may_be_in(rule.language, name)
        ]
        return self._all_of([declared, *values]) if values else declared

    def strings(self, left: StringShape, right: StringShape) -> StringShape | None:
        self._context.handle(left, right)
        return self._strings(left, right)

    def _strings(self, left: StringShape, right: StringShape) -> StringShape | None:
        if left.values is None:
            left, right = (left, right) if right.values is None else (right, left)
        if left.values is not None:
            if right.values is not None:
                values = left.values & right.values
            elif right == StringShape():
                return left
            else:
                values = frozenset(text for text in left.values if self.has_string(right, text))
            return StringShape(values=values) if values else None
        language = _joined(left.language, right.language)
        lengths = max(left.minimum, right.minimum), min(left.maximum, right.maximum)
        if self._languages.text_rule(language, *lengths).empty:
            return None
        return StringShape("string", language, *lengths, None, left.quote or right.quote)

    def _numbers(self, left: NumberShape, right: NumberShape) -> NumberShape | None:
        values = right.values if left.values is None else left.values
        if left.values is not None and right.values is not None:
            # A large float and an integer that compare equal may be different decimals.
            large = {exactly(one) for one in right.values if abs(one) >= EXACT_INTEGERS}
            values = frozenset(
                one
                for one in left.values
                if one in right.values and (abs(one) < EXACT_INTEGERS or exactly(one) in large)
            )
        shape = NumberShape(
            "number",
            left.integer or right.integer,
            left.bounds | right.bounds,
            values,
            left.excluded | right.excluded,
            left.multiples | right.multiples,
            left.non_multiples | right.non_multiples,
        )
        return None if number_rule(shape, self._context).empty else shape

    def _arrays(self, left: ArrayShape, right: ArrayShape) -> ArrayShape | None:
        minimum, maximum = max(left.minimum, right.minimum), min(left.maximum, right.maximum)
        length = max(len(left.prefix), len(right.prefix))
        items = [self._all_of((left.item(index), right.item(index))) for index in range(length + 1)]
        quotas = _joined(left.quotas, right.quotas)
        if minimum > maximum or any(map(self._is_empty, items[:minimum])):
            return None
        for quota in quotas:
            counted = (
                self._all_of((item, quota.formula)) for item in items[min(quota.start, length) :]
            )
            if quota.minimum > 0 and all(map(self._is_empty, counted)):
                return None
        unique = left.unique or right.unique
        return ArrayShape("array", tuple(items[:-1]), items[-1], minimum, maximum, unique, quotas)

    def _objects(self, left: ObjectShape, right: ObjectShape, path: Path) -> ObjectShape | None:
        required = _joined(left.required, right.required)
        minimum, maximum = max(left.minimum, right.minimum), min(left.maximum, right.maximum)
        if max(minimum, len(required)) > maximum:
            return None
        properties = dict(left.properties)
        for name, value in right.properties:
            known = properties.get(name, ANYTHING)
            if known is not value:
                properties[name] = value if known is ANYTHING else self._all_of((known, value))
        shape = ObjectShape(
            "object",
            tuple(properties.items()) if right.properties else left.properties,
            required,
            _joined(left.rules, right.rules),
            _joined(left.demands, right.demands),
            self._all_of((left.names, right.names)),
            minimum,
            maximum,
            left.mentions_others or right.mentions_others,
            (*left.listed, (path, right.key_order())) if right.listed else left.listed,
        )

        # The keys that the right shape leaves alone have been checked before.
        touched = {*right.required, *(name for name, _ in right.properties)}
        for name in required if right.rules else filter(touched.__contains__, required):
            if self._is_empty(self.value_of(shape, name, properties.get(name, ANYTHING))):
                return None
        return self._settle_demands(shape, properties) if shape.demands else shape

    def covers(self, demand: KeyRule, name: str) -> bool:
        """Whether a key counts for the demand, apart from its `names`."""
        return name not in demand.excepted and self._languages.surely_in(demand.language, name)

    def _settle_demands(
        self, shape: ObjectShape, properties: dict[str, Formula]
    ) -> ObjectShape | None:
        """Drops the demands that a required key meets, and fails on one that no key can."""
        closed = [
            rule.excepted for rule in shape.rules if rule.value is NOTHING and not rule.language
        ]
        open_demands = []
        for demand in shape.demands:
            self._context.handle(shape)
            simple = demand.value is ANYTHING and demand.names is ANYTHING
            if simple and any(self.covers(demand, name) for name in shape.required):
                continue
            if closed and all(
                self._is_empty(
                    self._all_of(
                        (self.value_of(shape, name, properties.get(name, ANYTHING)), demand.value)
                    )
                )
                for name in sorted(closed[0])
                if self.covers(demand, name)
            ):
                return None
            if any(_forbids(rule, demand, self._all_of) for rule in shape.rules):
                return None
            open_demands.append(demand)
        return shape._replace(demands=tuple(open_demands))


def _forbids(
    rule: KeyRule, demand: KeyRule, all_of: Callable[[tuple[Formula, Formula]], Formula]
) -> bool:
    covered = rule.excepted <= demand.excepted and set(rule.language) <= set(demand.language)
    return covered and all_of((rule.value, demand.value)) is NOTHING
