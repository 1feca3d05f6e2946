"""Warnings for unknown keywords that were probably meant as known ones, and so assert nothing."""

import sys
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from types import FrameType
from typing import Any

from constrain.schema.context import Context
from constrain.schema.drafts import (
    ARRAY_KEYWORDS,
    ASSERTING_KEYWORDS,
    NUMBER_KEYWORDS,
    OBJECT_KEYWORDS,
    STRING_KEYWORDS,
)
from constrain.schema.form import Place, pointer
from constrain.schema.keywords import TYPES

FAMILIAR_KEYWORDS = ASSERTING_KEYWORDS | {
    *("$schema", "$id", "id", "$defs", "definitions", "$anchor", "$comment", "then", "else"),
    *("title", "description", "default", "examples", "example", "readOnly", "deprecated"),
}
"""A schema that has only these needs no look."""

_MOST_WARNINGS = 10
_LONGEST_NAME = 30
# A shorter keyword is one slip away from too many words, so only its letters may be out of order.
_SHORTEST_FOR_ANY_SLIP = 5
_LIKELY_TYPES: dict[str, tuple[type, ...]] = {
    keyword: kinds
    for kinds, keywords in {
        (list,): "required enum allOf anyOf oneOf prefixItems",
        (dict,): "properties patternProperties propertyNames contains not if dependencies"
        " dependentRequired dependentSchemas",
        (dict, bool): "additionalProperties additionalItems unevaluatedProperties unevaluatedItems",
        (dict, list): "items",
        (str,): "pattern format $ref $dynamicRef $recursiveRef",
        (str, list): "type",
        (bool,): "uniqueItems",
        (bool, int, float): "exclusiveMinimum exclusiveMaximum",
        (bool, int, float, str): "const",
    }.items()
    for keyword in keywords.split()
}
_APPLIES_TO = (
    (NUMBER_KEYWORDS, ("number", "integer")),
    (STRING_KEYWORDS, ("string",)),
    (ARRAY_KEYWORDS, ("array",)),
    (OBJECT_KEYWORDS, ("object",)),
)


class Typos:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reported: set[tuple[int, str]] = set()

    def check(self, schema: dict[str, Any], place: Place) -> None:
        self._context.spend(4 * len(schema))
        for name in schema:
            if name not in FAMILIAR_KEYWORDS and len(name) <= _LONGEST_NAME:
                keyword = _keyword_like(name)
                if keyword and _would_fit(schema, schema[name], keyword):
                    self._report(schema, name, keyword, place)
        if place is None and not self._reported and FAMILIAR_KEYWORDS.isdisjoint(schema):
            _warn("the schema has no keyword of JSON Schema, so every document is valid")

    def _report(self, schema: dict[str, Any], name: str, keyword: str, place: Place) -> None:
        if (id(schema), name) in self._reported or len(self._reported) == _MOST_WARNINGS:
            return
        self._reported.add((id(schema), name))
        where = pointer((place, name))
        _warn(f"{name!r} is no keyword and is ignored; did you mean {keyword!r}? (at #{where})")


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


def _slips(plain: str) -> Iterator[str]:
    """The word, with a letter dropped, and with two swapped. A "?" is any wrong or extra letter."""
    yield plain
    for index in range(len(plain) + 1):
        head, tail = plain[:index], plain[index:]
        if len(plain) > 3:
            yield head + tail[1:2] + tail[:1] + tail[2:]
        if len(plain) >= _SHORTEST_FOR_ANY_SLIP:
            yield from (head + tail[1:], f"{head}?{tail[1:]}", f"{head}?{tail}")


@cache
def _keywords_by_slip() -> dict[str, str]:
    keywords = sorted(ASSERTING_KEYWORDS)
    slips = {slip: keyword for keyword in keywords for slip in _slips(_plain(keyword))}
    return slips | {_plain(keyword): keyword for keyword in keywords} | {"ref": "$ref"}


@lru_cache(maxsize=4096)
def _keyword_like(name: str) -> str | None:
    # These prefixes mark a vendor's own keywords.
    if name.startswith(("x-", "X-", "x_", "_", "@", "#", "-")):
        return None
    plain, known = _plain(name), _keywords_by_slip()
    spellings = (plain, *(f"{plain[:at]}?{plain[at + 1 :]}" for at in range(len(plain))))
    return next(filter(None, map(known.get, spellings)), None)


def _would_fit(schema: dict[str, Any], value: Any, keyword: str) -> bool:
    """Whether the keyword is missing from the schema, and would make sense there with the value."""
    if keyword in schema or type(value) not in _LIKELY_TYPES.get(keyword, (int, float)):
        return False
    if keyword == "type":
        names = value if type(value) is list else [value]
        return all(type(name) is str and name in TYPES for name in names)
    if keyword == "$ref":
        return "#" in value or value.endswith((".json", ".yaml", ".yml"))
    declared = schema.get("type")
    return type(declared) is not str or all(
        declared in types for keywords, types in _APPLIES_TO if keyword in keywords
    )


def _warn(message: str) -> None:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("constrain."):
        frame = frame.f_back
    # `warnings.warn` would remember each message for ever, and a server hears of endless ones.
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
