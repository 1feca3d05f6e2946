"""The values that one schema's own keywords reject, as a union of shapes."""

from collections.abc import Iterable, Iterator

from constrain.core._native import UNBOUNDED
from constrain.errors import UnsupportedSchema
from constrain.regex.formats import FORMATS
from constrain.regex.languages import Atom
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    WHOLE_KINDS,
    ArrayShape,
    KeyRule,
    Local,
    NumberShape,
    ObjectShape,
    Quota,
    Shape,
    StringShape,
)
from constrain.schema.places import Place

_OPPOSITES = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


def complement(local: Local, kind: str, context: Context) -> Iterable[Shape]:
    """The part of the complement that is of one kind: a shape for each way to fail."""
    shape = next((shape for shape in local.shapes if shape.kind == kind), None)
    if shape is None:
        return [WHOLE_KINDS[kind]]
    if isinstance(shape, NumberShape):
        return _numbers(shape)
    if isinstance(shape, StringShape):
        return _strings(shape, local.place, context)
    if isinstance(shape, ArrayShape):
        return _arrays(shape, local.place, context)
    return _objects(shape, context) if isinstance(shape, ObjectShape) else []


def _counts(shape: StringShape | ArrayShape | ObjectShape) -> Iterator[Shape]:
    if shape.minimum > 0:
        yield type(shape)(maximum=shape.minimum - 1)
    if shape.maximum < UNBOUNDED:
        yield type(shape)(minimum=min(shape.maximum + 1, UNBOUNDED // 2))


def _numbers(shape: NumberShape) -> Iterator[Shape]:
    for sign, bound in sorted(shape.bounds):
        yield NumberShape(bounds=frozenset([(_OPPOSITES[sign], bound)]))
    for written in sorted(shape.multiples | ({"1"} if shape.integer else set())):
        yield NumberShape(non_multiples=frozenset([written]))
    if shape.values is not None:
        yield NumberShape(excluded=shape.values)


def _strings(shape: StringShape, place: Place, context: Context) -> Iterator[Shape]:
    if shape.quote:
        raise UnsupportedSchema(
            "a string cannot be kept from being a quote, which `not`, `if`, `maxContains` and a "
            "`oneOf` of overlapping alternatives ask for; for alternatives, write `anyOf`",
            shape.quote,
        )
    yield from _counts(shape)
    for atom, inside in shape.language:
        if atom.kind == "format" and (known := FORMATS[str(atom.source)]).inner != known.outer:
            reason = (
                f"a string that must not be {atom.source} is one that no validator takes for it"
            )
            context.narrow((place, "format"), reason)
        yield StringShape(language=((atom, not inside),))
    if shape.values is not None:
        yield StringShape(language=((Atom("strings", shape.values), False),))


def _arrays(shape: ArrayShape, place: Place, context: Context) -> Iterator[Shape]:
    negation = context.formulas.negation
    yield from _counts(shape)
    for index, item in enumerate(shape.prefix):
        if item is not ANYTHING:
            yield ArrayShape(prefix=(*[ANYTHING] * index, negation(item)), minimum=index + 1)
    if shape.rest is NOTHING:
        yield ArrayShape(minimum=len(shape.prefix) + 1)
    elif shape.rest is not ANYTHING:
        yield ArrayShape(quotas=(Quota(negation(shape.rest), 1, start=len(shape.prefix)),))
    for quota in shape.quotas:
        if quota.minimum == 1:
            yield ArrayShape(rest=negation(quota.formula))
        elif quota.minimum > 1:
            yield ArrayShape(quotas=(Quota(quota.formula, 0, quota.minimum - 1),))
        if quota.maximum < UNBOUNDED:
            yield ArrayShape(quotas=(Quota(quota.formula, quota.maximum + 1),))
    if shape.unique:
        reason = "an array that must have equal items repeats null, a boolean, 0 or an empty string"
        context.narrow((place, "uniqueItems"), reason)
        constants = (WHOLE_KINDS[kind] for kind in ("null", "true", "false"))
        zero, empty = NumberShape(values=frozenset([0])), StringShape(values=frozenset([""]))
        for value in (zero, empty, *constants):
            yield ArrayShape(quotas=(Quota(context.formulas.local((value,), place), 2),))


def _objects(shape: ObjectShape, context: Context) -> Iterator[Shape]:
    negation = context.formulas.negation
    values = dict(shape.properties)
    # A required key that is absent and one that is wrong are one shape, which keeps products small.
    for name in shape.required:
        yield ObjectShape(properties=((name, negation(values.pop(name, ANYTHING))),))
    yield from _counts(shape)
    for name, value in values.items():
        if value is not ANYTHING:
            yield ObjectShape(properties=((name, negation(value)),), required=(name,))
    for rule in shape.rules:
        yield ObjectShape(demands=(rule._replace(value=negation(rule.value)),))
    if shape.names is not ANYTHING:
        yield ObjectShape(demands=(KeyRule(ANYTHING, names=negation(shape.names)),))
