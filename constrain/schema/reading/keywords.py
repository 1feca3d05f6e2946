"""The keywords of one schema that constrain one type of value, read into shapes."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from constrain.core._native import UNBOUNDED
from constrain.errors import InvalidSchema, SchemaError
from constrain.limits import Limits
from constrain.regex.formats import FORMATS
from constrain.regex.languages import Atom, Language
from constrain.schema.drafts import (
    ARRAY_KEYWORDS,
    NUMBER_KEYWORDS,
    OBJECT_KEYWORDS,
    STRING_KEYWORDS,
)
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import (
    ANYTHING,
    WHOLE_KINDS,
    ArrayShape,
    Formula,
    KeyRule,
    NumberShape,
    ObjectShape,
    Quota,
    Shape,
    StringShape,
)
from constrain.schema.places import Place, pointer
from constrain.schema.references import Scope

TYPES: dict[str, tuple[Shape, ...]] = {
    **{kind: (WHOLE_KINDS[kind],) for kind in ("string", "number", "object", "array", "null")},
    "boolean": (WHOLE_KINDS["true"], WHOLE_KINDS["false"]),
    "integer": (NumberShape(integer=True),),
}

_WORK_PER_SCHEMA = 6  # Sorting its keywords, and making its shapes.
_ON_OTHER_KEYS = OBJECT_KEYWORDS - {"properties", "required"}
_TYPES_OF_VALUES: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((int, float), ("number", "integer")),
    str: ("string",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
}

Read = Callable[[Any, Scope, Place, int], Formula]


class Written(NamedTuple):
    """A schema in its document."""

    schema: Any
    scope: Scope
    place: Place
    read: Read
    formula: Formula


class ReadingContext(Context):
    """Also the way back from formulas to what was written, for explaining why one has no value."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.documents: dict[Formula, Written] = {}
        self.containers: list[Keywords] = []
        self.mistyped: list[tuple[Keywords, str]] = []
        self.first_quote: str | None = None


class Keywords:
    """One schema object. `present` holds the keywords that it has and that its draft knows."""

    __slots__ = (
        "context",
        "declared",
        "depth",
        "items",
        "place",
        "present",
        "read",
        "schema",
        "scope",
    )

    def __init__(
        self,
        schema: dict[str, Any],
        present: frozenset[str],
        scope: Scope,
        place: Place,
        depth: int,
        context: ReadingContext,
        read: Read,
    ) -> None:
        members = 0
        for keyword in present:
            if type(value := schema[keyword]) in (list, dict):
                members += len(value)
        context.work.charge(_WORK_PER_SCHEMA, members=members)
        self.schema = schema
        self.present = present
        self.scope = scope
        self.place = place
        self.depth = depth
        self.context = context
        self.read = read
        self.declared: tuple[tuple[str, Formula], ...] | None = None
        self.items: Formula | None = None
        """These two are the members, once the schema has been read as an object or an array."""

    def fail(self, keyword: str, expected: str) -> NoReturn:
        found = repr(self.schema[keyword])
        found = found if len(found) <= 60 else f"{found[:60]}..."
        raise InvalidSchema(
            f"{keyword} must be {expected}, not {found}", pointer((self.place, keyword))
        )

    def subschema(self, keyword: str) -> Formula:
        if keyword not in self.schema:
            return ANYTHING
        return self.read(self.schema[keyword], self.scope, (self.place, keyword), self.depth + 1)

    def subschema_list(self, keyword: str) -> list[Formula]:
        schemas = self.schema[keyword]
        if type(schemas) is not list:
            self.fail(keyword, "a list of schemas")
        return [
            self.read(schema, self.scope, (self.place, keyword, index), self.depth + 1)
            for index, schema in enumerate(schemas)
        ]

    def mapping(self, keyword: str) -> dict[str, Any]:
        members = self.schema[keyword]
        if type(members) is not dict:
            self.fail(keyword, "an object")
        return members

    def subschema_map(self, keyword: str) -> list[tuple[str, Formula]]:
        read, scope, place, depth = self.read, self.scope, self.place, self.depth + 1
        return [
            (name, read(schema, scope, (place, keyword, name), depth))
            for name, schema in self.mapping(keyword).items()
        ]

    def names(self, keyword: str, names: Any) -> tuple[str, ...]:
        if type(names) is not list or not {str}.issuperset(map(type, names)):
            self.fail(keyword, "a list of strings" if keyword == "required" else "lists of strings")
        self.context.work.charge(0, members=len(names))
        return tuple(dict.fromkeys(names))

    def count(self, keyword: str, default: int) -> int:
        if keyword not in self.present:
            return default
        value = self.schema[keyword]
        if type(value) not in (int, float) or value < 0 or value != int(value):
            self.fail(keyword, "a non-negative integer")
        # A minimum must stay finite. Any count this large is out of reach either way.
        return min(int(value), UNBOUNDED if default == UNBOUNDED else UNBOUNDED // 2)

    def pattern(self, source: Any, *keys: str) -> Atom:
        if type(source) is not str:
            self.fail(keys[0], "a string")
        try:
            doubts = self.context.languages.check_pattern(source)
        except SchemaError as error:
            raise type(error)(error.reason, pointer((self.place, *keys))) from None
        for doubt in doubts:
            self.context.warn_once(doubt, (self.place, *keys))
        return Atom("pattern", source)

    def note_mistyped(self, keyword: str, values: list[Any]) -> None:
        """Where null or another branch is left, nothing else would show that these are lost."""
        written = self.schema.get("type")
        names = [written] if type(written) is str else written
        if type(names) is not list or len(names) > len(TYPES):
            return
        is_lost = False
        for value in values:
            if any(map(names.__contains__, _TYPES_OF_VALUES.get(type(value), ()))):
                return
            is_lost |= value is not None
        if is_lost:
            self.context.mistyped.append((self, keyword))

    def check_null(self, members: list[Any]) -> None:
        """Whoever adds null to one of `type` and `enum` means it to be valid."""
        names: Any = self.schema.get("type")
        if type(names) in (str, list) and ("null" in names) != (None in members):
            message = "null is never written, because only one of 'type' and 'enum' allows it"
            self.context.warn_once(message, self.place)

    def shapes(self) -> tuple[Shape, ...]:
        present = self.present
        shapes: list[Shape] = []
        for shape in self.types() if "type" in present else ANYTHING.shapes:
            kind = shape.kind
            if kind == "object" and not present.isdisjoint(OBJECT_KEYWORDS):
                shape = self.object()
            elif kind == "string" and not present.isdisjoint(STRING_KEYWORDS):
                shape = self.string()
            elif kind == "array" and not present.isdisjoint(ARRAY_KEYWORDS):
                shape = self.array()
            elif isinstance(shape, NumberShape) and not present.isdisjoint(NUMBER_KEYWORDS):
                shape = self.number(shape.integer)
            shapes.append(shape)
        return tuple(shapes)

    def types(self) -> tuple[Shape, ...]:
        names = self.schema["type"]
        if type(names) is str and names in TYPES:
            return TYPES[names]
        if type(names) is not list or not all(type(one) is str and one in TYPES for one in names):
            quotes = " (as a string)" if names is None else ""
            self.fail("type", f"one or a list of {', '.join(TYPES)}{quotes}")
        distinct = (
            one for one in dict.fromkeys(names) if one != "integer" or "number" not in names
        )
        return tuple(shape for one in distinct for shape in TYPES[one])

    def number(self, integer: bool) -> NumberShape:
        schema = self.schema
        draft = self.scope.draft
        for keyword in self.present & NUMBER_KEYWORDS:
            kind = type(schema[keyword])
            flag = keyword.startswith("exclusive") and draft.boolean_bounds
            if flag and kind is not bool and draft.identifier == "id":
                self.fail(keyword, "a boolean in draft 4")
            if kind not in (int, float) and not (flag and kind is bool):
                self.fail(keyword, "a number")
        bounds = []
        for keyword, exclusive, sign in (
            ("minimum", schema.get("exclusiveMinimum"), ">"),
            ("maximum", schema.get("exclusiveMaximum"), "<"),
        ):
            if keyword in schema:
                bounds.append((sign if exclusive is True else f"{sign}=", schema[keyword]))
            if type(exclusive) is int or type(exclusive) is float:
                bounds.append((sign, exclusive))
        if "multipleOf" not in schema:
            return NumberShape("number", integer, frozenset(bounds))
        if schema["multipleOf"] <= 0:
            self.fail("multipleOf", "greater than 0")
        multiples = frozenset([repr(schema["multipleOf"])])
        return NumberShape("number", integer, frozenset(bounds), multiples=multiples)

    def string(self) -> StringShape:
        language: Language = ()
        if "format" in self.present:
            name = self.schema["format"]
            if type(name) is not str:
                self.fail("format", "a string")
            if known := FORMATS.get(name):
                language = ((Atom("format", name), True),)
                if known.narrowing:
                    self.context.narrow((self.place, "format"), f"{name}: {known.narrowing}")
        if "pattern" in self.present:
            language += ((self.pattern(self.schema["pattern"], "pattern"), True),)
        lengths = self.count("minLength", 0), self.count("maxLength", UNBOUNDED)
        return StringShape("string", language, *lengths, None, self.quote())

    def quote(self) -> str | None:
        is_quote = self.schema.get("x-quote", False)
        if type(is_quote) is not bool:
            self.fail("x-quote", "a boolean")
        if not is_quote:
            return None
        where = pointer((self.place, "x-quote"))
        self.context.work.charge(1 + where.count("/"), steps=len(where))
        self.context.first_quote = self.context.first_quote or where
        return where

    def tuple_keywords(self) -> tuple[str | None, str | None]:
        """The keywords that hold the schemas of the first items and of the rest."""
        present = self.present
        if type(self.schema.get("items")) is list:
            if "additionalItems" not in self.scope.draft.keywords or "prefixItems" in present:
                self.fail("items", "a schema where the tuple is called prefixItems")
            return "items", "additionalItems" if "additionalItems" in present else None
        first = "prefixItems" if "prefixItems" in present else None
        return first, "items" if "items" in present else None

    def array(self) -> ArrayShape:
        first, rest = self.tuple_keywords()
        quotas: tuple[Quota, ...] = ()
        if "contains" in self.present:
            counts = self.count("minContains", 1), self.count("maxContains", UNBOUNDED)
            quota = Quota(self.subschema("contains"), *counts)
            quotas = () if counts == (0, UNBOUNDED) else (quota,)
        unique = self.schema.get("uniqueItems", False)
        if type(unique) is not bool:
            self.fail("uniqueItems", "a boolean")
        prefix = tuple(self.subschema_list(first)) if first else ()
        self.items = self.subschema(rest) if rest else ANYTHING
        self.context.containers.append(self)
        return ArrayShape(
            "array",
            prefix,
            self.items,
            self.count("minItems", 0),
            self.count("maxItems", UNBOUNDED),
            unique,
            quotas,
        )

    def object(self) -> ObjectShape:
        schema, present = self.schema, self.present
        declares = "properties" in present
        properties = tuple(self.subschema_map("properties")) if declares else ()
        self.declared = properties
        if declares and schema["properties"].get("additionalProperties") is False:
            message = "'additionalProperties' is the name of a key here; move it up beside 'type'"
            self.context.warn_once(message, (self.place, "properties", "additionalProperties"))
        self.context.containers.append(self)
        required = self.names("required", schema["required"]) if "required" in present else ()
        listed = (((), tuple(schema["properties"])),) if declares else ()
        if present.isdisjoint(_ON_OTHER_KEYS):
            return ObjectShape(
                "object", properties, required, (), (), ANYTHING, 0, UNBOUNDED, False, listed
            )
        rules = []
        unmatched = []
        if "patternProperties" in present:
            for source, value in self.subschema_map("patternProperties"):
                atom = self.pattern(source, "patternProperties", source)
                unmatched.append((atom, False))
                if value is not ANYTHING:
                    rules.append(KeyRule(value, ((atom, True),)))
        others = self.subschema("additionalProperties")
        if others is not ANYTHING:
            rules.append(KeyRule(others, tuple(unmatched), frozenset(schema.get("properties", ()))))
        return ObjectShape(
            "object",
            properties,
            required,
            tuple(rules),
            (),
            self.subschema("propertyNames") if "propertyNames" in present else ANYTHING,
            self.count("minProperties", 0),
            self.count("maxProperties", UNBOUNDED),
            "additionalProperties" in present or "propertyNames" in present or bool(unmatched),
            listed,
        )
