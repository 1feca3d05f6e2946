"""Warnings for what was probably meant to assert something, but by the standard does not."""

from typing import Any

from constrain.schema.drafts import ASSERTING_KEYWORDS, OF_OTHER_TYPES, Standard
from constrain.schema.normal_form.context import Context
from constrain.schema.places import Place, pointer
from constrain.schema.reading.keywords import TYPES
from constrain.schema.source.wrappers import PAYLOADS, looks_like_schema
from constrain.schema.typos import word_meant
from constrain.schema.warning import warn

_MOST_WARNINGS = 10  # More would bury the first.
_WORK_PER_NAME = 4  # Each is looked up once for every letter that may be a slip.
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
        (bool,): "uniqueItems x-quote",
        (bool, int, float): "exclusiveMinimum exclusiveMaximum",
        (bool, int, float, str): "const",
    }.items()
    for keyword in keywords.split()
}
# Generators put these on schemas of every type.
_HARMLESS = frozenset({"format", "additionalProperties", "additionalItems"})
MISPLACED = {name: keywords - _HARMLESS for name, keywords in OF_OTHER_TYPES.items()}
# These prefixes mark a vendor's own keywords.
_VENDORS = ("x-", "X-", "x_", "_", "@", "#", "-")
_OF_DRAFT3 = {"extends": "allOf", "disallow": "not"}
# A wrapper may have these by mistake. Any other keyword marks a schema.
_DECISIVE = ASSERTING_KEYWORDS - {"type", "format", "required", "additionalProperties"}


class Ignored:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reported: set[tuple[int, str]] = set()
        self._habits: set[str] = set()
        self._met_nullable = False

    def check_names(self, schema: dict[str, Any], draft: Standard, place: Place) -> None:
        """Looks for typos, wrappers, and the keywords of other drafts and of OpenAPI."""
        self._context.work.charge(_WORK_PER_NAME * len(schema))
        for name, value in schema.items():
            if name in draft.familiar:
                continue
            if name in ASSERTING_KEYWORDS:
                cause = f"is no keyword of {draft.specification.name} and is ignored"
                self._report(schema, name, f"{cause}; change $schema to enforce it", place)
            elif name in ("nullable", "x-nullable"):
                self._check_nullable(schema, name, place)
            elif name in _OF_DRAFT3 and value:
                cause = f"is a keyword of draft 3 and is ignored; write {_OF_DRAFT3[name]!r}"
                self._report(schema, name, cause, place)
            elif name in PAYLOADS and _DECISIVE.isdisjoint(schema) and looks_like_schema(value):
                cause = "is no keyword, so the schema in it is ignored; use that schema itself"
                self._report(schema, name, cause, place)
            elif (keyword := _keyword_like(name)) and _would_fit(schema, value, keyword):
                cause = f"is no keyword and is ignored; did you mean {keyword!r}?"
                self._report(schema, name, cause, place)
            elif _is_stray_property(schema, name, value):
                cause = "is no keyword and is ignored; a key of an object goes under 'properties'"
                self._report_once(schema, name, cause, place)

    def check_misplaced(self, schema: dict[str, Any], draft: Standard, place: Place) -> None:
        """For a schema with one `type`, and keywords of another. Go writes unset ones as empty."""
        for name in sorted(MISPLACED[schema["type"]].intersection(schema) & draft.keywords):
            if schema[name]:
                self._report_once(schema, name, f"has no effect on {schema['type']}s", place)

    def check_document(self, schema: Any, draft: Standard, place: Place) -> None:
        """For a schema that stands alone. It comes last, as any other warning says more."""
        if type(schema) is not dict or not schema or not draft.keywords.isdisjoint(schema):
            return
        if len(self._reported) < _MOST_WARNINGS and all(
            reported != id(schema) for reported, _ in self._reported
        ):
            self._reported.add((id(schema), ""))
            outcome = f"value is valid (at #{pointer(place)})" if place else "document is valid"
            warn(f"the schema has no keyword that asserts anything, so every {outcome}")

    def _check_nullable(self, schema: dict[str, Any], name: str, place: Place) -> None:
        """Once, so that the many uses of it leave room for other warnings."""
        kind = schema.get("type")
        names = kind if type(kind) is list else [kind]
        if schema[name] not in (True, "true") or self._met_nullable or "null" in names:
            return
        self._met_nullable = True
        if type(kind) is str and kind in TYPES and schema.keys().isdisjoint(("enum", "const")):
            instead = f'"type": ["{kind}", "null"]'
        else:
            instead = '"anyOf": [..., {"type": "null"}]'
        is_usual = name == "nullable" and schema[name] is True
        where = " under $schema and in Python types" if is_usual else ""
        self._report(schema, name, f"is ignored{where}; to allow null, write {instead}", place)

    def check_beside_reference(self, schema: dict[str, Any], draft: Standard, place: Place) -> None:
        """For a draft in which `$ref` stands alone. A `type` there only repeats the target's."""
        for name in sorted(draft.keywords.intersection(schema) - {"$ref", "type"}):
            cause = f"is ignored beside $ref in {draft.specification.name}; put both in an allOf"
            self._report(schema, name, cause, place)

    def _report_once(self, schema: dict[str, Any], name: str, cause: str, place: Place) -> None:
        """For a habit that may run through a whole schema."""
        if cause not in self._habits:
            self._habits.add(cause)
            self._report(schema, name, cause, place)

    def _report(self, schema: dict[str, Any], name: str, cause: str, place: Place) -> None:
        if (id(schema), name) not in self._reported and len(self._reported) < _MOST_WARNINGS:
            self._reported.add((id(schema), name))
            warn(f"{name!r} {cause} (at #{pointer((place, name))})")


def _is_stray_property(schema: dict[str, Any], name: str, value: Any) -> bool:
    kind = value.get("type") if type(value) is dict else None
    is_bare_object = schema.get("type") == "object" and "properties" not in schema
    return is_bare_object and type(kind) is str and kind in TYPES and not name.startswith(_VENDORS)


def _keyword_like(name: str) -> str | None:
    if name.startswith(_VENDORS):
        return None
    return "$ref" if name.lower() == "ref" else word_meant(name, ASSERTING_KEYWORDS)


def _would_fit(schema: dict[str, Any], value: Any, keyword: str) -> bool:
    """Whether the keyword is missing from the schema, and would make sense there with the value."""
    if keyword in schema or type(value) not in _LIKELY_TYPES.get(keyword, (int, float)):
        return False
    if keyword == "type":
        names = value if type(value) is list else [value]
        return all(type(name) is str and name.lower() in TYPES for name in names)
    if keyword == "$ref":
        return "#" in value or value.endswith((".json", ".yaml", ".yml"))
    declared = schema.get("type")
    return type(declared) is not str or keyword not in OF_OTHER_TYPES.get(declared, ())
