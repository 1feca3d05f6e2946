"""Keywords that look at one value and have no subschemas.

They are `jsonschema`'s own, except where its reading is Python's and not JSON's.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from constrain.schema.validation.dialects import DRAFT4, UNDECLARED, Dialect
from constrain.schema.validation.formats import CHECKERS
from constrain.schema.validation.indexes import Indexes
from constrain.schema.validation.patterns import search
from constrain.schema.validation.values import Parsed, comparable

# From the keyword's argument, the value and its document, to a complaint or None.
Assertion = Callable[[Any, Any, Parsed], str | None]


def complaint(
    dialect: Dialect,
    schema: dict[str, Any],
    keyword: str,
    value: Any,
    document: Parsed,
    indexes: Indexes,
) -> str | None:
    """Why the value fails this keyword of the schema, or None if it passes."""
    argument = schema[keyword]
    if keyword == "enum":
        return _enum(argument, value, indexes)
    if keyword in _ASSERTIONS:
        return _ASSERTIONS[keyword](argument, value, document)
    if dialect is UNDECLARED and keyword in _EXCLUSIVE:
        if isinstance(argument, bool):
            return None
        if isinstance(schema.get(_EXCLUSIVE[keyword]), bool):
            dialect = DRAFT4
    check = dialect.stock.VALIDATORS.get(keyword)
    for error in check(_stock_validator(dialect), argument, value, schema) if check else ():
        return str(error.message)
    return None


def is_plainly_of_type(schema: dict[str, Any], value: Any) -> bool:
    """A quick answer for the commonest keyword. False leaves it to `complaint`."""
    return schema.get("type", _ANY) in _TYPE_NAMES[type(value)]


@cache
def _stock_validator(dialect: Dialect) -> Any:
    return dialect.stock({})


def _const(expected: Any, value: Any, _: Parsed) -> str | None:
    return None if comparable(value) == comparable(expected) else f"{value!r} is not {expected!r}"


def _enum(members: Any, value: Any, indexes: Indexes) -> str | None:
    if comparable(value) in indexes.members(members):
        return None
    more = " and more" if len(members) > 10 else ""
    return f"{value!r} is not one of {members[:10]!r}{more}"


def _unique_items(unique: Any, value: Any, _: Parsed) -> str | None:
    if unique and isinstance(value, list) and len(set(map(comparable, value))) < len(value):
        return f"{value!r} repeats an item"
    return None


def _multiple_of(divisor: Any, value: Any, document: Parsed) -> str | None:
    if type(value) in (int, float) and not document.is_multiple(value, divisor):
        return f"{value!r} is not a multiple of {divisor!r}"
    return None


def _pattern(pattern: Any, value: Any, _: Parsed) -> str | None:
    if isinstance(value, str) and not search(pattern, value):
        return f"{value!r} does not match {pattern!r}"
    return None


def _format(name: Any, value: Any, _: Parsed) -> str | None:
    check = CHECKERS.get(name) if isinstance(name, str) else None
    if check and isinstance(value, str) and not check(value):
        return f"{value!r} does not have the format {name!r}"
    return None


_ANY = object()
_TYPE_NAMES = {
    str: ("string", _ANY),
    dict: ("object", _ANY),
    list: ("array", _ANY),
    int: ("integer", "number", _ANY),
    float: ("number", _ANY),
    bool: ("boolean", _ANY),
    type(None): ("null", _ANY),
}
_EXCLUSIVE = {
    "minimum": "exclusiveMinimum",
    "maximum": "exclusiveMaximum",
    "exclusiveMinimum": "exclusiveMinimum",
    "exclusiveMaximum": "exclusiveMaximum",
}
_ASSERTIONS: dict[str, Assertion] = {
    "const": _const,
    "format": _format,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "uniqueItems": _unique_items,
}
