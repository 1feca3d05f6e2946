"""Expands a formula into a union of shapes.

The shapes so far are narrowed by one part of the formula after another, the parts without
alternatives first. So when an alternative is tried, all that could rule it out is known.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from constrain.errors import SchemaError
from constrain.schema.normal_form.complement import complement
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.disjointness import Disjointness
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    AllOf,
    AnyOf,
    Deferred,
    Formula,
    Local,
    Not,
    Number,
    NumberShape,
    ObjectShape,
    OneOf,
    Shape,
    StringShape,
)
from constrain.schema.normal_form.intersection import Intersector, Path
from constrain.schema.normal_form.rivals import Rivals, Shapes
from constrain.schema.places import pointer

# How many containers deep an intersection looks for a contradiction.
_PROBE_DEPTH = 4
# With up to this many alternatives, looking at each costs less than merging or indexing them.
_FEW = 16
# An operation on a set of constraints, as an integer, takes two steps and one for so many bits.
_BITS_PER_STEP = 1024


def resolved(formula: Formula) -> Formula:
    """The formula, past any references. The reader has made sure that they do not loop."""
    return formula.last_target() if type(formula) is Deferred else formula


def _meaning(shape: Shape) -> tuple[object, ...]:
    return shape[:-2] if isinstance(shape, ObjectShape) else shape


class Algebra:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._negation = context.formulas.negation
        self._excludes = Disjointness(context).excludes
        self.intersection = Intersector(context, self._is_empty)
        self._expansions: dict[Formula, Shapes] = {}
        self._complements: dict[tuple[Local, str], list[Shape]] = {}
        self._expanding: set[Formula] = set()

    def expand(self, formula: Formula) -> Shapes:
        formula = resolved(formula)
        if isinstance(formula, Local):
            return formula.shapes
        if formula not in self._expansions:
            self._expanding.add(formula)
            try:
                shapes = self._narrow(ANYTHING.shapes, formula, ())
            except SchemaError as error:
                raise type(error)(error.reason, error.pointer or pointer(formula.place)) from None
            self._context.handle(*shapes)
            if len(shapes) > _FEW:
                shapes = _merge_numbers(shapes)
            self._expansions[formula] = _merge_words(shapes)
            self._expanding.remove(formula)
        return self._expansions[formula]

    def _is_empty(self, formula: Formula) -> bool:
        # What was written as one schema is seldom empty, and the core finds out in the end.
        if not isinstance(formula, AllOf | Not):
            return formula is NOTHING
        busy = formula in self._expanding or len(self._expanding) > _PROBE_DEPTH
        return (formula in self._expansions or not busy) and not self.expand(formula)

    def _narrow(self, shapes: Shapes, formula: Formula, path: Path) -> Shapes:
        """The values of the shapes that satisfy the formula."""
        if not shapes or formula is ANYTHING:
            return shapes
        self._context.work.charge()
        if isinstance(formula, Local):
            if shapes is ANYTHING.shapes:
                return tuple(_placed(shape, path) for shape in formula.shapes)
            return self._product(shapes, formula.shapes, path)
        if isinstance(formula, Deferred | AllOf):
            parts = list(self._conjuncts(formula, path, set()))
            for part, part_path in sorted(parts, key=lambda one: _effort(one[0])):
                shapes = self._narrow(shapes, part, part_path)
            return shapes
        if isinstance(formula, Not):
            return self._without(shapes, formula.parts[0])

        branches = [self._narrow(shapes, part, path) for part in formula.parts]
        if isinstance(formula, OneOf):
            branches = self._exclusive(branches, formula.parts)
        return self._union(shapes, branches, formula)

    def _exclusive(self, branches: list[Shapes], parts: Sequence[Formula]) -> list[Shapes]:
        """The values of each part's branch that satisfy no other part."""
        rivals = Rivals(self._context, parts, branches) if len(parts) > _FEW else None
        exclusive = []
        for index, branch in enumerate(branches):
            kept: Shapes = ()
            for shapes, others in (
                rivals.groups(branch) if rivals else [(branch, range(len(parts)))]
            ):
                for other in others:
                    if not shapes:
                        break
                    if other != index:
                        shapes = self._without(shapes, parts[other])
                kept += shapes
            exclusive.append(kept)
        return exclusive

    def _conjuncts(
        self, formula: Formula, path: Path, seen: set[Formula]
    ) -> Iterator[tuple[Formula, Path]]:
        if formula in seen:
            return
        seen.add(formula)
        self._context.work.charge(members=len(path))
        if type(formula) is Deferred:
            yield from self._conjuncts(resolved(formula), path, seen)
        elif isinstance(formula, AllOf):
            for index, part in enumerate(formula.parts):
                yield from self._conjuncts(part, (*path, index), seen)
        else:
            yield formula, path

    def _without(self, shapes: Shapes, formula: Formula) -> Shapes:
        """The values of the shapes that do not satisfy the formula."""
        apart = [self._excludes(shape, formula) for shape in shapes]
        if all(apart):
            return shapes
        kept = tuple(shape for shape, flag in zip(shapes, apart, strict=True) if flag)
        shapes = tuple(shape for shape, flag in zip(shapes, apart, strict=True) if not flag)
        parts = formula.parts

        if isinstance(formula, Local):
            kinds = dict.fromkeys(shape.kind for shape in shapes)
            failures = [shape for kind in kinds for shape in self._complement(formula, kind)]
            branches = [self._product(shapes, failures, (), absorb=True)]
        elif type(formula) is Deferred:
            branches = [self._without(shapes, resolved(formula))]
        elif isinstance(formula, Not):
            branches = [self._narrow(shapes, parts[0], ())]
        elif isinstance(formula, AllOf):
            branches = [self._without(shapes, part) for part in parts]
        else:
            neither = shapes
            for part in parts:
                neither = self._without(neither, part)
            branches = [neither]
            for index, part in enumerate(() if isinstance(formula, AnyOf) else parts):
                first = self._narrow(shapes, part, ())
                if first:
                    branches += [self._narrow(first, other, ()) for other in parts[:index]]
        return self._union(shapes, [kept, *branches], formula, len(kept))

    def _complement(self, local: Local, kind: str) -> list[Shape]:
        if (local, kind) not in self._complements:
            failures = []
            for failure in complement(local, kind, self._context):
                self._context.handle(failure)
                failures.append(failure)
            self._complements[local, kind] = failures
        return self._complements[local, kind]

    def _product(
        self, shapes: Shapes, others: Sequence[Shape], path: Path, *, absorb: bool = False
    ) -> Shapes:
        """With `absorb`, a shape that lies within one of the others needs none of the rest."""
        product: list[Shape] = []
        self._context.work.charge(members=len(shapes) * len(others))
        for shape in shapes:
            start = len(product)
            for other in others:
                if other.kind == shape.kind and (both := self.intersection.of(shape, other, path)):
                    if absorb and _meaning(both) == _meaning(shape):
                        product[start:] = [both]
                        break
                    product.append(both)
        return tuple(product)

    def _union(
        self, before: Shapes, branches: list[Shapes], formula: Formula, spare: int = 0
    ) -> Shapes:
        found = [shape for branch in branches for shape in branch]
        self._context.handle(*found)
        shapes = tuple(dict.fromkeys(found))
        # Alternatives that were written out are never too many. Their products are.
        limit = max(self._context.limits.alternatives, len(before) + spare)
        if len(shapes) <= len(before) + spare or before is ANYTHING.shapes:
            return shapes
        written = sum(1 for branch in branches if branch)
        if limit < len(shapes) <= written:
            return shapes
        if len(before) == 1:
            limit += written
        needed = self._prune(shapes)
        if len(needed) <= limit:
            return needed
        reason = f"only {limit} of the combinations of alternatives are kept"
        self._context.narrow(formula.place, f"{reason} (Limits.alternatives)")
        # Each branch keeps its simplest shapes, so that none is lost as a whole.
        is_needed = set(needed).__contains__
        queues = (sorted(filter(is_needed, one), key=_size) for one in branches)
        in_turn = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*queues))))
        return tuple(in_turn)[:limit]

    def _prune(self, shapes: Shapes) -> Shapes:
        """Drops each object shape that only adds constraints to another of the same key order."""
        bits: dict[object, int] = {}
        described = []
        for shape in shapes:
            self._context.handle(shape)
            numbers = {bits.setdefault(one, len(bits)) for one in _constraints(shape)}
            self._charge_for_bit_sets(len(numbers), len(bits))
            described.append((sum(1 << number for number in numbers), shape))

        kept: list[Shape] = []
        seen: dict[object, list[int]] = {}
        for constraints, shape in sorted(described, key=lambda pair: pair[0].bit_count()):
            if isinstance(shape, ObjectShape):
                wider = seen.setdefault((shape.key_order(), shape.mentions_others), [])
                self._charge_for_bit_sets(len(wider), len(bits))
                if 0 in map((~constraints).__and__, wider):
                    continue
                wider.append(constraints)
            kept.append(shape)
        return tuple(kept)

    def _charge_for_bit_sets(self, operations: int, width: int) -> None:
        # Each operation makes an integer and uses it, which takes two steps however narrow it is.
        self._context.work.charge(0, steps=operations * (2 + width // _BITS_PER_STEP))


def _effort(formula: Formula) -> int:
    return 0 if isinstance(formula, Local) else 2 if isinstance(formula, Not) else 1


def _placed(shape: Shape, path: Path) -> Shape:
    if isinstance(shape, ObjectShape) and shape.listed and path:
        return shape._replace(listed=((path, shape.key_order()),))
    return shape


def _constraints(shape: Shape) -> tuple[object, ...]:
    if not isinstance(shape, ObjectShape):
        return ()
    values = (
        (name, part)
        for name, value in shape.properties
        for part in (value.parts if type(value) is AllOf else (value,))
    )
    demands = ((demand,) for demand in shape.demands)
    counts = shape.minimum, shape.maximum, shape.names
    return (*values, *shape.required, *shape.rules, *demands, counts)


def _size(shape: Shape) -> int:
    return len(shape.required) + len(shape.demands) if isinstance(shape, ObjectShape) else 0


def _merge_numbers(shapes: Shapes) -> Shapes:
    """Makes one shape of the finite sets of numbers whose other constraints are the same."""
    merged: dict[NumberShape, set[Number]] = {}
    others = []
    for shape in shapes:
        if isinstance(shape, NumberShape) and shape.values is not None:
            merged.setdefault(shape._replace(values=None), set()).update(shape.values)
        else:
            others.append(shape)
    return (*(one._replace(values=frozenset(values)) for one, values in merged.items()), *others)


def _merge_words(shapes: Shapes) -> Shapes:
    """Makes one shape of all finite sets of strings, which the core then reads as one."""
    words = [one for one in shapes if isinstance(one, StringShape) and one.values is not None]
    if len(words) <= 1:
        return shapes
    merged = StringShape(values=frozenset().union(*(one.values or () for one in words)))
    others = (one for one in shapes if not isinstance(one, StringShape) or one.values is None)
    return (merged, *others)
