"""The table of rewrites that concern one schema object.

A rule edits a shallow copy of the schema, and never a value within it, so trying the rules changes
nothing. What has two possible meanings is left as it is, for the compiler to refuse. A rule
is tried only on schemas that `PLAIN_TYPES` does not clear.
"""

import re
from collections.abc import Callable
from typing import Any

from constrain.schema.drafts import (
    ASSERTING_KEYWORDS,
    HOLD_A_LIST,
    HOLD_A_MAP,
    HOLD_A_SCHEMA,
    REFERENCES,
    UNDECLARED,
    Standard,
)
from constrain.schema.reading.keywords import TYPES

_TYPE_NAMES = {
    **{name: name for name in TYPES},
    "str": "string",
    "bool": "boolean",
    **dict.fromkeys(("int", "short", "long", "smallint", "bigint"), "integer"),
    **{f"{stem}{bits}": "integer" for stem in ("int", "i") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float", "double", "float32", "float64", "f32", "f64"), "number"),
    **dict.fromkeys(("dict", "map", "hashmap"), "object"),
    **dict.fromkeys(("list", "tuple", "arraylist"), "array"),
    **dict.fromkeys(("none", "nonetype"), "null"),
    **dict.fromkeys(("any", "type_unspecified", ""), "any"),
}
# `const`, `default` and `example` are missing, because null is a value like any other there.
_NEVER_NULL = (ASSERTING_KEYWORDS | HOLD_A_MAP | HOLD_A_SCHEMA) - {"const"} | {
    *("$schema", "$id", "$anchor", "$comment", "title", "description", "examples"),
}
_BOUNDS = {"exclusiveMinimum": ("minimum", 1), "exclusiveMaximum": ("maximum", -1)}
_COUNTS = [end + what for end in ("min", "max") for what in ("Items", "Length", "Properties")]
# Null can fail these, and unlike `type`, `enum` and `anyOf` they have no list to add it to.
_MOVED_FOR_NULL = REFERENCES | {"const", "allOf", "oneOf", "not", "if", "then", "else"}

_NOT_NULL = frozenset({str, int, float, bool, list, dict})
PLAIN_TYPES: dict[str, frozenset[type]] = {
    **dict.fromkeys(_NEVER_NULL, _NOT_NULL),
    **dict.fromkeys(HOLD_A_SCHEMA | HOLD_A_MAP, frozenset({dict, bool})),
    **dict.fromkeys(_COUNTS, frozenset({int, float})),
    "type": frozenset({str, list}),
    "required": frozenset({list}),
    **dict.fromkeys(
        (*_BOUNDS, "additionalItems", "dependencies", "divisibleBy", "nullable"), frozenset()
    ),
}
"""No rule applies where each of these keywords has a value of such a type, `type` has standard
names, and no subschema is a list. Most schemas are cleared by that alone."""


class Edit:
    """A schema after the rules. It has changed only if there are `notes`."""

    def __init__(self, schema: dict[str, Any], draft: Standard, *, may_add_null: bool) -> None:
        self.schema = dict(schema)
        self.draft = draft
        self.may_add_null = may_add_null
        self.notes: list[tuple[str, str]] = []
        """Pairs of a keyword and of what was done to it."""
        self.moves: dict[str, tuple[str, ...]] = {}
        """Where the subschemas of a keyword now are, since references may point at them."""
        for rule in _RULES:
            rule(self)

    def note(self, keyword: str, message: str) -> None:
        self.notes.append((keyword, message))

    def rename(self, old: str, new: str) -> None:
        self.schema[new] = self.schema.pop(old)
        self.moves[old] = (new,)


def _null_keywords(edit: Edit) -> None:
    """Go and Pydantic write every field that is unset as null."""
    schema = edit.schema
    nulls = [name for name, value in schema.items() if value is None and name in _NEVER_NULL]
    # On its own, it may as well be YAML's way to write the type "null".
    if nulls == ["type"] and len(ASSERTING_KEYWORDS.intersection(schema)) == 1:
        return
    for keyword in nulls:
        edit.note(keyword, "a keyword that is null is read as absent")
        del schema[keyword]
    if "properties" in nulls:
        # A tool without parameters is known by its empty `properties`.
        schema["properties"] = {}


def _empty_containers(edit: Edit) -> None:
    """PHP writes an empty object as `[]`, and Lua an empty list as `{}`."""
    schema, message = edit.schema, "[] is read as {} where an object belongs"
    for keyword, value in schema.items():
        if value == [] and keyword in HOLD_A_MAP | HOLD_A_SCHEMA and keyword != "items":
            edit.note(keyword, message)
            schema[keyword] = {}
        elif type(value) is list and keyword in HOLD_A_LIST and [] in value:
            edit.note(keyword, message)
            schema[keyword] = [{} if member == [] else member for member in value]
        elif type(value) is dict and keyword in HOLD_A_MAP and keyword != "dependencies":
            # A `required` list that slipped into `properties` is no property.
            empty = [name for name, one in value.items() if one == [] and name != "required"]
            if empty:
                edit.note(keyword, message)
                schema[keyword] = value | {name: {} for name in empty}
    if schema.get("required") == {}:
        edit.note("required", "{} is read as [] where a list belongs")
        schema["required"] = []


def _type_names(edit: Edit) -> None:
    """Gemini writes `OBJECT`, Python programs `dict`, and YAML a bare null in a list of names."""
    written = edit.schema.get("type")
    names = written if type(written) is list else [written]
    standard = [_TYPE_NAMES.get(str(name).lower()) for name in names]
    if written is None or None in standard:
        return
    for name, meant in zip(names, standard, strict=True):
        if name not in TYPES:
            shown = "null" if name is None else repr(name)
            reading = "no constraint" if meant == "any" else repr(meant)
            edit.note("type", f"the type {shown} is read as {reading}")
    if "any" in standard:
        del edit.schema["type"]
    elif standard != names:
        edit.schema["type"] = list(dict.fromkeys(standard)) if names is written else standard[0]


def _quoted_counts(edit: Edit) -> None:
    """Gemini's counts have 64 bits, which Protocol Buffers write as strings."""
    for keyword in _COUNTS:
        if type(value := edit.schema.get(keyword)) is str and re.fullmatch("[0-9]{1,19}", value):
            edit.note(keyword, "a count in quotes is read as a number")
            edit.schema[keyword] = int(value)


def _exclusive_bounds(edit: Edit) -> None:
    """Standard 4 has a flag beside the bound, and later drafts have a number."""
    schema, draft = edit.schema, edit.draft
    for keyword, (inclusive, sign) in _BOUNDS.items():
        value: Any = schema.get(keyword)
        bound = schema.get(inclusive)
        if inclusive in schema and type(bound) not in (int, float):
            continue
        if type(value) is bool and not draft.boolean_bounds:
            edit.note(keyword, "a boolean exclusive bound is read as in draft 4")
            del schema[keyword]
            if value and bound is not None:
                schema[keyword] = schema.pop(inclusive)
        elif type(value) in (int, float) and draft.identifier == "id":
            edit.note(keyword, "a numeric exclusive bound is read as in the drafts after 4")
            schema[keyword] = is_tighter = bound is None or sign * value >= sign * bound
            schema[inclusive] = value if is_tighter else bound


def _tuples(edit: Edit) -> None:
    schema, known = edit.schema, edit.draft.keywords
    if "prefixItems" not in known:
        return
    is_old = type(schema.get("items")) is list and "additionalItems" not in known
    if is_old and "prefixItems" not in schema:
        edit.note("items", "a list under 'items' is read as 'prefixItems'")
        edit.rename("items", "prefixItems")
    if "prefixItems" in schema and "additionalItems" in schema and "items" not in schema:
        edit.note("additionalItems", "'additionalItems' is read as the 'items' after a tuple")
        edit.rename("additionalItems", "items")


def _dependencies(edit: Edit) -> None:
    schema = edit.schema
    if "dependencies" in edit.draft.keywords or type(schema.get("dependencies")) is not dict:
        return
    both = schema["dependencies"]
    required, schemas = schema.get("dependentRequired", {}), schema.get("dependentSchemas", {})
    if all(type(newer) is dict and both.keys().isdisjoint(newer) for newer in (required, schemas)):
        edit.note("dependencies", "'dependencies' is read as in draft 7")
        edit.rename("dependencies", "dependentSchemas")
        lists = {key: one for key, one in both.items() if type(one) is list}
        schema["dependentRequired"] = required | lists
        schema["dependentSchemas"] = schemas | {key: both[key] for key in both if key not in lists}


def _divisible_by(edit: Edit) -> None:
    if type(edit.schema.get("divisibleBy")) in (int, float) and "multipleOf" not in edit.schema:
        edit.note("divisibleBy", "'divisibleBy' is read as 'multipleOf'")
        edit.schema["multipleOf"] = edit.schema.pop("divisibleBy")


def _nullable(edit: Edit) -> None:
    """OpenAPI 3.0 has no `$schema` and no type "null"."""
    before = edit.schema
    if before.get("nullable") is not True or edit.draft is not UNDECLARED or not edit.may_add_null:
        return
    kinds = before.get("type")
    if type(kinds) is list and "null" in kinds:
        return  # It is written for both standards.
    null = {"type": "null"}
    moving = _MOVED_FOR_NULL.intersection(before)
    moving |= {"anyOf"} & before.keys() if moving else set()
    moved: dict[str, Any] = {}
    after: dict[str, Any] = {}
    # Keywords keep their order, because the order of the keys in a document follows it.
    for keyword, value in before.items():
        if keyword in moving:
            after["anyOf"] = [moved, null]
            moved[keyword] = value
            edit.moves[keyword] = "anyOf", "0", keyword
        elif keyword == "type" and type(value) is str and value != "null":
            after["type"] = [value, "null"]
        elif keyword in ("type", "enum", "anyOf") and type(value) is list:
            member = {"type": "null", "enum": None, "anyOf": null}[keyword]
            after[keyword] = value if member in value else [*value, member]
        else:
            after[keyword] = value
    edit.note("nullable", "OpenAPI's 'nullable' is read as allowing null")
    del after["nullable"]
    edit.schema = after


# Each rule sees what those before it have done.
_RULES: tuple[Callable[[Edit], None], ...] = (
    _null_keywords,
    _empty_containers,
    _type_names,
    _quoted_counts,
    _exclusive_bounds,
    _tuples,
    _dependencies,
    _divisible_by,
    _nullable,
)
