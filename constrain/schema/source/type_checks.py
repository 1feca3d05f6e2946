"""Moves the checks that Pydantic makes after reading a value into the types that it reads.

Where a constraint does not fit a core schema, such as a union or a validator, Pydantic wraps that
in a function. The JSON schema then has a keyword that means nothing (`gt`), or none at all.
"""

import datetime
import functools
import math
import numbers
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any

import pydantic

from constrain.errors import UnsupportedSchema
from constrain.schema.drafts import OF_OTHER_TYPES
from constrain.schema.source import type_patterns

Core = dict[str, Any]

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
LATER_PATTERNS = "later_patterns"
"""Our own key in a string's core schema, for the patterns of later checks."""

_LENGTHS = {
    "min_length": ("minLength", "minItems", "minProperties"),
    "max_length": ("maxLength", "maxItems", "maxProperties"),
}
_TEXT_RULES = ("pattern", "strip_whitespace", "to_lower", "to_upper", "ascii_only")
_NUMBERS = ("int", "float", "decimal", "fraction")
_MUTABLE = ("list", "deque", "set", "dict", "ordered-dict", "counter")
_URLS = ("url", "multi-host-url")
# The types that take each constraint.
_TYPES = {
    **dict.fromkeys(BOUNDS, (*_NUMBERS, "date", "datetime", "time", "timedelta")),
    **dict.fromkeys(
        _LENGTHS, (*_MUTABLE, "str", "bytes", "tuple", "frozenset", "frozendict", *_URLS)
    ),
    **dict.fromkeys(_TEXT_RULES, ("str",)),
    **dict.fromkeys(("max_digits", "decimal_places"), ("decimal",)),
    "multiple_of": _NUMBERS,
}
_FUNCTIONS = ("function-before", "function-after", "function-wrap", "function-plain")
_SCALARS = [{"type": name} for name in ("str", "int", "float", "bool", "none")]
_VALUES = [*_SCALARS, {"type": "list"}, {"type": "dict"}]


def json_number(value: Any) -> float:
    return int(value) if value == int(value) else float(value)


def innermost(core: Core) -> str:
    """The type that reads the JSON, inside any wrappers."""
    inner = core.get("schema") or core.get("lax_schema") or core.get("json_schema")
    inner = core["steps"][0] if core["type"] == "chain" else inner
    return innermost(inner) if inner else str(core["type"])


class Checks:
    """Rewrites core schemas into copies that are only for generating JSON schemas."""

    def __init__(self, as_checked: Callable[[Any], str]) -> None:
        self.definitions: dict[str, Core] = {}
        self._as_checked = as_checked

    def moved_inwards(self, core: Core) -> Core:
        """The schema, with any constraint that it checks itself put on the types within."""
        if core["type"] == "chain":
            first, *later = core["steps"]
            for step in later:
                text = step["schema"] if step["type"] == "function-wrap" else step
                for name in (*_TEXT_RULES, *_LENGTHS) if text["type"] == "str" else ():
                    if text.get(name) is not None and text[name] is not False:
                        first = self._constrained(first, name, text[name])
            return core | {"steps": [first, *later]}
        check = core["function"]["function"] if core["type"] == "function-after" else None
        if not (
            isinstance(check, functools.partial)
            and getattr(check.func, "__module__", "").startswith("pydantic.")
            and check.keywords.keys() <= _TYPES.keys()
        ):
            return core
        inner, metadata = core["schema"], core.get("metadata", {})
        updates = dict(metadata.get("pydantic_js_updates", {}))
        for name, value in check.keywords.items():
            inner = self._constrained(inner, name, value)
            for keyword in _LENGTHS.get(name, (name,)):
                updates.pop(keyword, None)
        return core | {"schema": inner, "metadata": metadata | {"pydantic_js_updates": updates}}

    def hashable(self, core: Core) -> Core:
        """The part of a type that can be a member of a set."""
        narrowed = self._hashable(core)
        if narrowed is None:
            raise UnsupportedSchema("the items of a set have to be hashable")
        return narrowed

    def _hashable(self, core: Core) -> Core | None:
        kind = core["type"]
        if kind in _MUTABLE or (kind in ("model", "dataclass") and not core["cls"].__hash__):
            return None
        if kind == "any":
            return {"type": "union", "choices": _SCALARS}
        if kind == "tuple":
            items = [self._hashable(item) for item in core["items_schema"]]
            return None if None in items else _copy(core, items_schema=items)
        if kind == "named-tuple":
            schemas = [self._hashable(field["schema"]) for field in core["fields"]]
            pairs = zip(core["fields"], schemas, strict=True)
            fields = [field | {"schema": schema} for field, schema in pairs]
            if fields == core["fields"]:
                return core
            return None if None in schemas else _copy(core, fields=fields)
        if kind in ("function-after", "function-wrap", "function-plain"):
            return core  # It may return anything.
        if kind == "definition-ref":
            # A recursive type is left as it is where it meets itself.
            target = self.definitions.pop(core["schema_ref"], None)
            if target is None:
                return core
            narrowed = self._hashable(target)
            self.definitions[core["schema_ref"]] = target
            return core if narrowed is target else narrowed
        return self._within(core, self._hashable, otherwise=core)

    def listed_types(self, core: Core) -> list[Core]:
        """The enums and literals that get a type's input before any validator can change it."""
        found = []

        def visit(inner: Core) -> Core | None:
            if inner["type"] in ("enum", "literal"):
                found.append(inner)
            elif inner["type"] not in ("function-before", "function-wrap", "function-plain"):
                self._within(inner, visit)
            return inner

        visit(core)
        return found

    def _constrained(self, core: Core, name: str, value: Any) -> Core:
        narrowed = self._narrowed(core, name, value)
        if narrowed is None:
            raise UnsupportedSchema(f"{name}={value!r} cannot be enforced on the type that has it")
        return narrowed

    def _narrowed(self, core: Core, name: str, value: Any) -> Core | None:
        """The part of a type that meets a constraint. Validators are taken to keep their values."""
        kind = core["type"]
        if kind in _TYPES[name]:
            return _with_constraint(core, name, value)
        if kind in ("literal", "enum"):
            key = "expected" if kind == "literal" else "members"
            members = list(filter(_test(name, value), core[key]))
            return _copy(core, **{key: members}) if members else None
        if kind == "any":
            return self._narrowed({"type": "union", "choices": _VALUES}, name, value)
        inner_value = value
        owner = getattr(core["function"]["function"], "__self__", 0) if kind in _FUNCTIONS else 0
        if isinstance(owner, pydantic.EncodedBytes | pydantic.EncodedStr):
            if name not in _LENGTHS:
                return None
            if name == "min_length" and value:
                inner_value = 4 * math.ceil((value + 2) / 3)  # Base64, with padding.
        narrowed = self._within(core, lambda inner: self._narrowed(inner, name, inner_value))
        written = self._as_checked(value) if name == "pattern" else value
        return narrowed and _with_keywords(narrowed, name, written)

    def _within(
        self, core: Core, rewrite: Callable[[Core], Core | None], otherwise: Core | None = None
    ) -> Core | None:
        """Rewrites what a wrapper or a union reads. None stands for a type without values."""
        kind = core["type"]
        if kind == "definition-ref":
            target = self.definitions.get(core["schema_ref"])
            return rewrite(target) if target else otherwise
        if kind == "tagged-union":
            tagged = {tag: new for tag, old in core["choices"].items() if (new := rewrite(old))}
            return _copy(core, choices=tagged) if tagged else None
        if kind in ("union", "nullable"):
            labelled = core["choices"] if kind == "union" else [core["schema"], {"type": "none"}]
            members = (each[0] if isinstance(each, tuple) else each for each in labelled)
            choices = list(filter(None, map(rewrite, members)))
            return _copy(core, type="union", choices=choices) if choices else None
        if kind == "chain":
            first = rewrite(core["steps"][0])
            return first and _copy(core, steps=[first, *core["steps"][1:]])
        if kind in _FUNCTIONS and core.get("json_schema_input_schema"):
            key = "json_schema_input_schema"
        elif kind in (
            "function-before",
            "function-after",
            "function-wrap",
            "default",
            "custom-error",
        ):
            key = "schema"
        elif kind == "lax-or-strict":
            key = "strict_schema" if core.get("strict") else "lax_schema"
        elif kind == "json-or-python":
            key = "json_schema"
        else:
            return otherwise
        inner = rewrite(core[key])
        return inner and _copy(core, **{key: inner})


def _copy(core: Core, **changes: Any) -> Core:
    """Without the `ref`, under which Pydantic would share it with the original."""
    return {key: value for key, value in core.items() if key != "ref"} | changes


def _test(name: str, value: Any) -> Callable[[Any], bool]:
    field = pydantic.StringConstraints if name in _TEXT_RULES else pydantic.Field
    adapter: Any = pydantic.TypeAdapter(Annotated[Any, field(**{name: value})])

    def passes(member: Any) -> bool:
        try:
            adapter.validate_python(member)
        except (TypeError, ValueError):
            return False
        return True

    return passes


def _with_constraint(core: Core, name: str, value: Any) -> Core | None:
    kind = core["type"]
    if name == "pattern":
        return _copy(core, **{LATER_PATTERNS: [*core.get(LATER_PATTERNS, ()), value]})
    if kind in _NUMBERS and name in (*BOUNDS, "multiple_of"):
        if not isinstance(value, numbers.Real | Decimal):
            return None
        if not math.isfinite(value):
            return core if (value < 0) == name.startswith("g") else None
        # The check is Python's, to which 0.1 is not a tenth and 0.3 is no multiple of it.
        number = json_number(value)
        if (Decimal(str(number)) if kind == "decimal" else number) != value:
            if name == "multiple_of":
                return None
            name = f"{name[0]}t"
        if name == "multiple_of" and kind != "decimal" and Decimal(str(number)) != value:
            return None
        value = number
    elif name in BOUNDS and type(value) is not getattr(datetime, kind):
        return None
    elif kind in ("datetime", "time") and not core.get("tz_constraint"):
        # Python cannot compare a naive time with an aware one.
        core = core | {"tz_constraint": "aware" if value.tzinfo else "naive"}
    known = core.get(name)
    if known is not None and name == "multiple_of":
        if known % 1 or value % 1:
            return None
        value = math.lcm(int(known), int(value))
    elif known is not None:
        value = (max if name in ("ge", "gt", "min_length", *_TEXT_RULES) else min)(known, value)
    return _copy(core, **{name: value})


def _with_keywords(core: Core, name: str, value: Any) -> Core:
    """For a type that writes its own JSON schema, as `SecretStr` does, and may not look inside."""
    metadata: Mapping[str, Any] = core.get("metadata", {})
    functions = metadata.get("pydantic_js_annotation_functions", [])
    if not functions and not metadata.get("pydantic_js_functions"):
        return core
    keywords = dict.fromkeys(_LENGTHS.get(name, ()), value)
    if name == "max_length" and innermost(core) == "bytes":
        keywords["pattern"] = type_patterns.ASCII
    elif name == "pattern":
        keywords = {"pattern": value}
    elif (
        name in (*BOUNDS, "multiple_of") and isinstance(value, int | float) and math.isfinite(value)
    ):
        keywords = {BOUNDS.get(name, "multipleOf"): value}

    def add(schema: Any, handler: Any) -> Any:
        result = handler(schema)
        others = OF_OTHER_TYPES.get(str(result.get("type")), ())
        fitting = {keyword: one for keyword, one in keywords.items() if keyword not in others}
        if result.keys().isdisjoint(fitting):
            return result | fitting
        return result | {"allOf": [*result.get("allOf", ()), fitting]}

    return core | {"metadata": {**metadata, "pydantic_js_annotation_functions": [*functions, add]}}
