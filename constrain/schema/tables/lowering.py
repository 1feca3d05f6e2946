"""Numbers the formulas and shapes that a document can reach, and adds each to the core's tables."""

import operator
from collections.abc import Collection, Iterable

from constrain.core._native import UNBOUNDED, Tables, TextRule
from constrain.errors import LimitExceeded, SchemaError, UnsupportedSchema
from constrain.regex.languages import Atom, writable
from constrain.schema.normal_form.algebra import Algebra, resolved
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    WHOLE_KINDS,
    ArrayShape,
    Formula,
    NumberShape,
    ObjectShape,
    Shape,
    StringShape,
)
from constrain.schema.normal_form.numbers import number_rule
from constrain.schema.places import Place, pointer
from constrain.schema.tables.keys import Keys, Slot
from constrain.schema.tables.options import Reached, Writable

Member = int | list[tuple[int, int]]
"""A node, or options: pairs of a node and the quotas, as bits, that it counts towards."""

ITEM_SEARCH = "unique items that are containers, in a tuple or counted take a bounded search"
DEMAND_SEARCH = "several demands that compete for the members of one value take a bounded search"
_UNWRITABLE = "{!r:.60} cannot be written here: it holds a marker or an excluded text"
_ALL_STRINGS = Writable()
_MOST_QUOTAS = 30  # The core keeps a bit for each quota in a 32-bit word.
# Each quota doubles the ways for a member to count, so this covers six quotas in full.
_MOST_OPTIONS = 64
# The core lists as many scalars as a unique array needs, and counts the tokens of each.
_WORK_PER_LISTED_ITEM = 8
# Each byte of a new key may be compared with all the keys before it, and a key has about this many.
_BYTES_PER_KEY = 8


class Lowering:
    """With `close`, objects get no keys that the schema does not mention, unless `kept_open`.

    Empty `properties` close only a root, where they mean "no parameters". Within a document they
    are how generators write a free-form map.
    """

    def __init__(
        self,
        algebra: Algebra,
        context: Context,
        *,
        close: bool,
        all_keys: bool = False,
        kept_open: Collection[Shape] = (),
        allowed: Writable = _ALL_STRINGS,
    ) -> None:
        self._algebra = algebra
        self._context = context
        self._keys = Keys(algebra, context)
        self._close = close
        self._all_keys = all_keys
        self._kept_open = kept_open
        self._allowed = allowed
        self._node_numbers: dict[Formula, int] = {}
        self._shape_numbers: dict[tuple[Shape, bool, bool], int] = {}
        self._place: Place = None
        self._is_root = False
        self._first_nested = 0
        self._any_string = context.languages.text_rule((), 0, UNBOUNDED)
        self.formulas: list[Formula] = []
        self.nodes: list[list[int]] = []
        self.tables = Tables()
        self.doubtful: dict[Shape, int] = {}
        """The objects that `close` may leave without any value, and their numbers."""
        self.members: dict[int, dict[str, Formula]] = {}
        """The declared keys of each object shape, by its number."""
        self.demanding: dict[int, Place] = {}
        """The places of the shapes that have quotas, by their numbers."""
        self.quotes: dict[int, StringShape] = {}
        """By their numbers. Until there is a source, each stands for any string of its lengths."""

    def lower(self, root: Formula) -> int:
        """Adds all that the root can reach, and returns its node."""
        if self._close or self._allowed.top_keys:
            # It has a node of its own, since an equal schema within a document may differ from it.
            self.formulas.append(root)
            self._node_numbers[root] = 0
        number = self.node(root)
        # The list grows as shapes name further formulas.
        for formula in self.formulas:
            self._is_root = not self.nodes
            self._place = (resolved(formula) if self._is_root else formula).place
            try:
                self.nodes.append(list(map(self._shape, self._algebra.expand(formula))))
            except SchemaError as error:
                raise type(error)(error.reason, error.pointer or pointer(self._place)) from None
            except LimitExceeded as error:
                raise LimitExceeded(f"{error} (at #{pointer(self._place)})") from None
            self.tables.add_node(self.nodes[-1])
            if self._is_root:
                self._first_nested = len(self.formulas)
        return number

    def reached(self) -> list[Reached]:
        """The values of the document that was lowered, with the root first."""
        return [
            Reached(
                self._algebra.expand(formula),
                (node > 0) + (node >= self._first_nested),
                resolved(formula).place or self.formulas[0].place,
            )
            for node, formula in enumerate(self.formulas)
        ]

    def node(self, formula: Formula) -> int:
        numbers = self._node_numbers
        number = numbers.get(formula)
        if number is None:
            target = resolved(formula)
            number = numbers[formula] = numbers.setdefault(target, len(self.formulas))
            if number == len(self.formulas):
                self.formulas.append(target)
        return number

    def known_node(self, formula: Formula) -> int | None:
        return self._node_numbers.get(formula)

    def _shape(self, shape: Shape) -> int:
        closed = False
        if self._close and isinstance(shape, ObjectShape) and not shape.mentions_others:
            closed = bool(shape.listed) and (self._is_root or bool(shape.key_order()))
        key = shape, closed, self._is_root and self._allowed.top_keys is not None
        number = self._shape_numbers.get(key)
        if number is None:
            number = self._shape_numbers[key] = len(self._shape_numbers)
            self._add(shape, closed, number)
        return number

    def _add(self, shape: Shape, closed: bool, number: int) -> None:
        self._context.handle(shape)
        if isinstance(shape, ObjectShape):
            self._add_object(shape, closed, number)
        elif isinstance(shape, StringShape) and shape.quote:
            self._add_quote(shape, number)
        elif isinstance(shape, StringShape):
            self._add_string(shape)
        elif isinstance(shape, ArrayShape):
            self._add_array(shape, number)
        elif isinstance(shape, NumberShape):
            self.tables.add_number(number_rule(shape, self._context))
        else:
            self.tables.add_keyword(shape.kind)

    def _add_nothing(self) -> None:
        self.tables.add_words([])

    def _unwritable(self, strings: Iterable[str], allowed: StringShape) -> set[str]:
        has_string = self._algebra.intersection.has_string
        lost = {one for one in strings if not has_string(allowed, one)}
        if lost:
            self._context.narrow(self._place, _UNWRITABLE.format(min(lost)))
        return lost

    def _add_string(self, shape: StringShape) -> None:
        is_free = shape.values is None and not shape.language
        if allowed := self._allowed.free_strings if is_free else self._allowed.strings:
            self._unwritable(shape.values or (), allowed)
            shape = self._algebra.intersection.strings(shape, allowed) or StringShape(
                values=frozenset()
            )
        if shape.values is None:
            return self.tables.add_text(self._text(shape))
        return self.tables.add_words(
            list(
                shape.values if self._are_writable(shape.values) else filter(writable, shape.values)
            )
        )

    def _add_quote(self, shape: StringShape, number: int) -> None:
        if shape.language:
            reason = "a quote cannot also have a pattern, a format or values that it must not be"
            raise UnsupportedSchema(reason, shape.quote or "")
        self.quotes[number] = shape
        self._add_string(shape._replace(quote=None))

    def _are_writable(self, texts: Collection[str]) -> bool:
        joined = "".join(texts)
        self._context.work.charge(len(texts), steps=len(joined))
        return writable(joined)

    def _text(self, shape: StringShape) -> TextRule:
        if shape is WHOLE_KINDS["string"]:
            return self._any_string
        if shape.quote:
            raise UnsupportedSchema("the key of an object cannot be a quote", shape.quote)
        language = shape.language
        if shape.values is not None:
            language = ((Atom("strings", shape.values), True),)
        return self._context.languages.text_rule(language, shape.minimum, shape.maximum)

    def _member(self, value: Formula, counted: list[tuple[int, Formula, bool]]) -> Member:
        """`counted` has a quota's index, its formula, and whether it has a maximum."""
        if not counted:
            return self.node(value)
        formulas = self._context.formulas
        options = [(value, 0)]
        for index, formula, has_maximum in counted:
            # Without a maximum, it does no harm to leave out an item that could have counted.
            other = formulas.negation(formula) if has_maximum or formula is ANYTHING else ANYTHING
            options = [
                (both, quotas | bit)
                for value, quotas in options
                for part, bit in ((formula, 1 << index), (other, 0))
                if (both := formulas.all_of((value, part))) is not NOTHING
                and self._algebra.expand(both)
            ]
            if len(options) > _MOST_OPTIONS:
                self._context.narrow(self._place, "one member meets only a few demands at once")
                options = sorted(options, key=lambda option: option[1].bit_count())[:_MOST_OPTIONS]
        return [(self.node(value), quotas) for value, quotas in options]

    def _pay_for_search(self, members: int) -> None:
        """The core searches for the members that are owed, and again as each one is written."""
        self._context.work.charge(members=members * members)

    def _note_quotas(self, count: int, number: int) -> None:
        if count:
            self.demanding[number] = self._place
        if count > _MOST_QUOTAS:
            raise LimitExceeded(f"one value has to meet more than {_MOST_QUOTAS} separate demands")

    def _add_array(self, shape: ArrayShape, number: int) -> None:
        quotas = shape.quotas
        if not (quotas or shape.prefix or shape.unique):
            rest = self.node(shape.rest)
            return self.tables.add_array(shape.minimum, shape.maximum, [rest], [], False)
        self._note_quotas(len(quotas), number)
        # A maximum that the array is too short to pass need not be counted up to.
        counts = [
            (quota.minimum, UNBOUNDED if quota.maximum >= shape.maximum else quota.maximum)
            for quota in quotas
        ]
        if any(least > most or least > shape.maximum for least, most in counts):
            return self._add_nothing()
        length = max([len(shape.prefix), *(quota.start for quota in quotas)])
        items = [
            self._member(
                shape.item(position),
                [
                    (index, quota.formula, counts[index][1] < UNBOUNDED)
                    for index, quota in enumerate(quotas)
                    if quota.start <= position
                ],
            )
            for position in range(length + 1)
        ]
        unique = shape.unique and shape.maximum > 1
        searches = unique and bool(length or quotas or self._has_containers(shape.rest))
        if searches or quotas:
            self._pay_for_search(max([shape.minimum, *(least for least, _ in counts)]))
        elif unique:
            self._context.work.charge(_WORK_PER_LISTED_ITEM * shape.minimum)
        if searches:
            self._context.narrow(self._place, ITEM_SEARCH)
        return self.tables.add_array(shape.minimum, shape.maximum, items, counts, unique)

    def _has_containers(self, formula: Formula) -> bool:
        return any(shape.kind in ("array", "object") for shape in self._algebra.expand(formula))

    def _may_be_null(self, formula: Formula) -> bool:
        return any(shape.kind == "null" for shape in self._algebra.expand(formula))

    def _add_object(self, shape: ObjectShape, closed: bool, number: int) -> None:
        if closed and (shape.demands or shape.minimum > len(shape.required)):
            self.doubtful[shape] = number
            closed = shape not in self._kept_open
        values = self.members[number] = self._keys.declared(shape, closed=closed)
        allowed = self._allowed.top_keys if self._is_root else self._allowed.nested_keys
        if allowed and (lost := self._unwritable(values, allowed)):
            values = values | dict.fromkeys(lost, NOTHING)
        if not self._are_writable(values):
            if not all(map(writable, shape.required)):
                return self._add_nothing()
            values = {name: value for name, value in values.items() if writable(name)}

        members: list[Member]
        if shape.demands:
            self._note_quotas(len(shape.demands), number)
            slots = (
                Slot(value, self._keys.demands_met(shape, name)) for name, value in values.items()
            )
            members = [self._slot(shape, slot) for slot in slots]
        else:
            members = list(map(self.node, values.values()))

        classes: list[tuple[TextRule, Member]] = []
        is_open = not closed and shape.maximum > len(shape.required)
        if is_open and (allowed or shape.rules or shape.demands or shape.names is not ANYTHING):
            undeclared = self._keys.undeclared(shape)
            if shape.demands or any(keys != WHOLE_KINDS["string"] for keys, _ in undeclared):
                self._pay_for_search(_BYTES_PER_KEY * max(shape.minimum - len(shape.required), 0))
            classes = [
                (self._text(kept), self._slot(shape, slot))
                for keys, slot in undeclared
                if (kept := self._writable_keys(keys, allowed) if allowed else keys)
            ]
        elif is_open:
            classes = [(self._any_string, self.node(ANYTHING))]

        required = list(map(set(shape.required).__contains__, values))
        if self._all_keys and shape.maximum == UNBOUNDED:
            # Where null is not allowed, the model would have to make a value up.
            may_be_null = map(self._may_be_null, values.values())
            required = list(map(operator.or_, required, may_be_null))
        counts = [(1, UNBOUNDED)] * len(shape.demands)
        return self.tables.add_object(
            shape.minimum, shape.maximum, list(values), members, required, classes, counts
        )

    def _writable_keys(self, keys: StringShape, allowed: StringShape) -> StringShape | None:
        strings = self._algebra.intersection.strings
        made_up = (
            self._allowed.made_up_top_keys if self._is_root else self._allowed.made_up_nested_keys
        )
        if made_up and keys == WHOLE_KINDS["string"]:
            keys = made_up
        return strings(keys, allowed)

    def _slot(self, shape: ObjectShape, slot: Slot) -> Member:
        counted = [(index, shape.demands[index].value, False) for index in slot.demands]
        return self._member(slot.value, counted)
