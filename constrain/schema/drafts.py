"""The drafts of JSON Schema: which keywords each has, and how it finds its resources."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import referencing.jsonschema
from referencing import Specification

NUMBER_KEYWORDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format", "x-quote"})
ARRAY_KEYWORDS = frozenset(
    {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"}
    | {"contains", "minContains", "maxContains"}
)
OBJECT_KEYWORDS = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties"}
)
LOCAL_KEYWORDS = NUMBER_KEYWORDS | STRING_KEYWORDS | ARRAY_KEYWORDS | OBJECT_KEYWORDS | {"type"}
_OF_A_TYPE = {
    **dict.fromkeys(("number", "integer"), NUMBER_KEYWORDS),
    **dict.fromkeys(("boolean", "null"), frozenset[str]()),
    "string": STRING_KEYWORDS,
    "array": ARRAY_KEYWORDS,
    "object": OBJECT_KEYWORDS,
}
OF_OTHER_TYPES = {name: LOCAL_KEYWORDS - {"type"} - own for name, own in _OF_A_TYPE.items()}
"""For each type, the keywords that say nothing about it."""
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})

_COUNTS = {"minContains", "maxContains"}
_DRAFT4 = (LOCAL_KEYWORDS - _COUNTS - {"prefixItems", "contains", "propertyNames"}) | {
    *("$ref", "enum", "allOf", "anyOf", "oneOf", "not", "dependencies"),
}
_DRAFT6 = _DRAFT4 | {"const", "contains", "propertyNames"}
_DRAFT7 = _DRAFT6 | {"if"}
_MODERN = (_DRAFT7 - {"dependencies"}) | {
    *_COUNTS,
    *("dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
}
_DRAFT2020 = (_MODERN - {"additionalItems"}) | {"prefixItems", "$dynamicRef"}
ASSERTING_KEYWORDS = _DRAFT7 | _DRAFT2020 | {"$recursiveRef"}
_USUAL_ANNOTATIONS = frozenset(
    {"$schema", "$id", "id", "$defs", "definitions", "$anchor", "$comment", "then", "else"}
    | {"title", "description", "default", "examples", "example", "readOnly", "deprecated"}
)

HOLD_A_SCHEMA = frozenset(
    {"additionalItems", "additionalProperties", "contains", "contentSchema", "propertyNames"}
    | {"if", "then", "else", "not", "items", "unevaluatedItems", "unevaluatedProperties"}
)
HOLD_A_LIST = frozenset({"allOf", "anyOf", "oneOf", "items", "prefixItems"})
HOLD_A_MAP = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)


def _subschemas(schema: Any) -> Iterator[Any]:
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if isinstance(value, list) and keyword in HOLD_A_LIST:
            found = value
        elif isinstance(value, dict) and keyword in HOLD_A_MAP:
            found = list(value.values())
        else:
            found = [value] if keyword in HOLD_A_SCHEMA else []
        yield from (one for one in found if isinstance(one, dict))


@dataclass(frozen=True, eq=False)
class Standard:
    keywords: frozenset[str]
    """Those that assert something. All others are annotations."""
    familiar: frozenset[str]
    """Those, and the usual annotations. A schema that has only these has nothing amiss."""
    identifier: str
    specification: Specification[Any]
    ref_stands_alone: bool
    boolean_bounds: bool


def _draft(keywords: frozenset[str], stock: Specification[Any], *, mixed: bool = False) -> Standard:
    identifier = "id" if stock is referencing.jsonschema.DRAFT4 else "$id"

    # The stock functions assume a valid schema, but a fault in a part that nothing uses should not
    # keep references from the rest.
    def is_sound(schema: Any) -> bool:
        return isinstance(schema, dict) and isinstance(schema.get(identifier, ""), str)

    specification: Specification[Any] = Specification(  # type: ignore[call-arg]
        name=stock.name,
        id_of=lambda schema: stock.id_of(schema) if is_sound(schema) else None,
        subresources_of=_subschemas,
        anchors_in=lambda _, schema: stock.anchors_in(schema) if is_sound(schema) else (),
        maybe_in_subresource=stock.maybe_in_subresource,
    )
    old = "dependentRequired" not in keywords
    familiar = keywords | _USUAL_ANNOTATIONS
    return Standard(keywords, familiar, identifier, specification, old, mixed or identifier == "id")


UNDECLARED = _draft(
    _DRAFT2020 | {"additionalItems", "dependencies"}, referencing.jsonschema.DRAFT202012, mixed=True
)
DRAFTS = {
    "draft-04": _draft(_DRAFT4, referencing.jsonschema.DRAFT4),
    "draft-06": _draft(_DRAFT6, referencing.jsonschema.DRAFT6),
    "draft-07": _draft(_DRAFT7, referencing.jsonschema.DRAFT7),
    "draft/2019-09": _draft(_MODERN | {"$recursiveRef"}, referencing.jsonschema.DRAFT201909),
    "draft/2020-12": _draft(_DRAFT2020, referencing.jsonschema.DRAFT202012),
}
_BY_URI = {
    f"{scheme}://json-schema.org/{name}/schema{fragment}": draft
    for name, draft in DRAFTS.items()
    for scheme in ("http", "https")
    for fragment in ("", "#")
}


def draft_of(schema: Any, inherited: Standard) -> Standard:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return _BY_URI.get(uri, UNDECLARED) if isinstance(uri, str) else inherited
