"""The JSON schemas of Python types.

Pydantic's own schemas are looser than its validators: any string passes for a `Decimal`, and any
key for a `dict[int, ...]`. The generator here tightens them, so that a valid output also loads.

Pydantic has no public way to read the settings in force, so this uses `_config` and its stack.
tests/schema/test_pydantic_contract.py fails if that changes, or anything else that is relied on.
"""

import enum
import json
import zoneinfo
from collections.abc import Hashable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticOmit, SchemaValidator, to_json, to_jsonable_python

from constrain.errors import InvalidSchema, UnsupportedSchema
from constrain.schema.source import type_patterns, type_times
from constrain.schema.source.type_checks import (
    BOUNDS,
    LATER_PATTERNS,
    Checks,
    innermost,
    json_number,
)

Schema = dict[str, Any]

# A decimal of up to this many digits survives the double that Pydantic reads it through.
_EXACT_DIGITS = 15
_FIELDS = ("model-field", "dataclass-field", "typed-dict-field")
_CLASSES = ("model", "dataclass", "typed-dict", "enum")
_VALUE_SETTINGS = frozenset(
    {"strict", "regex_engine", "val_json_bytes", "str_min_length", "str_max_length"}
    | {"str_strip_whitespace", "str_to_lower", "str_to_upper"}
)


def refuse_version_1(kind: Any) -> None:
    bases = getattr(getattr(kind, "__pydantic_model__", kind), "__mro__", type(kind).__mro__)
    if any(base.__module__.startswith("pydantic.v1.") for base in bases):
        raise InvalidSchema(
            f"{kind!r} is built on pydantic.v1, which is not supported; move it to Pydantic 2, "
            "or pass its JSON schema, such as the result of a model's schema()"
        )


def _require(schema: Schema, *patterns: str) -> Schema:
    if patterns:
        schema["allOf"] = [*schema.get("allOf", ()), *({"pattern": each} for each in patterns)]
    return schema


def _check_members(core: Any, members: list[Any]) -> None:
    """Refuse an enum or a literal with a member that its own JSON does not load as."""
    validator = None
    for member in members:
        value = member.value if core["type"] == "enum" else member
        if value is None or type(value) in (str, int, float, bool):
            continue
        validator = validator or SchemaValidator(core)
        try:
            validator.validate_json(to_json(value.value if isinstance(value, enum.Enum) else value))
        except (TypeError, ValueError):
            raise UnsupportedSchema(f"Pydantic cannot load {member!r} from JSON") from None


def _key_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _check_keys(core: Any, *, strict: bool) -> None:
    """Refuse an enum or a literal with a member that does not load from the string of a key."""
    validator = SchemaValidator({"type": "dict", "keys_schema": core}, {"strict": strict})
    for member in core.get("members") or core["expected"]:
        if (value := to_jsonable_python(member)) is not None:
            try:
                validator.validate_json(to_json({_key_text(value): None}))
            except ValueError:
                raise UnsupportedSchema(
                    f"Pydantic cannot load the key {member!r} from JSON, where keys are strings"
                ) from None


def _bounded_number(core: Mapping[str, Any]) -> Schema:
    keywords = BOUNDS | {"multiple_of": "multipleOf"}
    present = (name for name in keywords if core.get(name) is not None)
    return {"type": "number"} | {keywords[name]: json_number(core[name]) for name in present}


class TightSchema(GenerateJsonSchema):
    needs_names = False
    """Whether some field is listed under its name, because its alias is a path."""

    def __init__(self) -> None:
        super().__init__()
        self._checks = Checks(self._as_checked)
        self._inlined: set[str] = set()

    @property
    def mode(self) -> JsonSchemaMode:
        return "validation"  # whatever `json_schema_mode_override` says

    def _as_checked(self, pattern: Any, engine: str | None = None) -> str:
        return type_patterns.as_checked(pattern, engine or self._config.regex_engine)

    def _is_strict(self, schema: Any) -> bool:
        return bool(schema.get("strict", self._config.strict))

    def generate_inner(self, schema: Any) -> Schema:
        # A class without settings has those of its model, even where it is a shared definition.
        inherited: Any = schema.get("config")
        try:
            with self._config_wrapper_stack.push(inherited):
                result = super().generate_inner(self._checks.moved_inwards(schema))
        except PydanticOmit:
            is_field = schema["type"] in _FIELDS and schema.get("init", True)
            if is_field and self.field_is_required(schema, total=True):
                raise UnsupportedSchema("a field with SkipJsonSchema needs a default") from None
            raise
        name = result.get("format")
        if isinstance(name, str) and schema["type"] != "str":
            if name in type_patterns.FORMATS:
                del result["format"]
                is_text = name.startswith("base64") and innermost(schema) == "str"
                result |= (
                    type_patterns.base64_text(name) if is_text else type_patterns.FORMATS[name]
                )
            elif name.startswith("uuid"):
                result["format"] = "uuid"
            elif name == "zoneinfo":
                result["enum"] = sorted(zoneinfo.available_timezones())
        alias = schema.get("validation_alias")
        if isinstance(alias, list):
            paths = alias if isinstance(alias[0], list) else [alias]
            self.needs_names |= all(len(path) > 1 for path in paths) or paths is not alias
        return result

    def definitions_schema(self, schema: Any) -> Schema:
        self._checks.definitions |= {each["ref"]: each for each in schema["definitions"]}
        return super().definitions_schema(schema)

    def definition_ref_schema(self, schema: Any) -> Schema:
        """An alias or a named tuple follows the settings of each place where it is used."""
        name = schema["schema_ref"]
        target = self._checks.definitions.get(name)
        has_settings = not _VALUE_SETTINGS.isdisjoint(self._config.config_dict)
        if not (has_settings and target) or target["type"] in _CLASSES or name in self._inlined:
            return super().definition_ref_schema(schema)
        self._inlined.add(name)
        result = self.generate_inner({key: one for key, one in target.items() if key != "ref"})
        self._inlined.remove(name)
        return result

    def encode_default(self, dft: Any) -> Any:
        """JSON has no infinity, and a default asserts nothing."""
        return json.loads(json.dumps(super().encode_default(dft)), parse_constant=str)

    def model_fields_schema(self, schema: Any) -> Schema:
        result = super().model_fields_schema(schema)
        if "extras_keys_schema" in schema:
            others = self._key_schema(self.generate_inner(schema["extras_keys_schema"]))
            result["propertyNames"] = {"anyOf": [{"enum": list(result["properties"])}, others]}
        return result

    def str_schema(self, schema: Any) -> Schema:
        result = super().str_schema(schema)
        if result.get("pattern") == pydantic.ByteSize.byte_string_pattern:
            result["pattern"] = type_patterns.BYTE_SIZE
        elif "pattern" in result:
            result["pattern"] = self._as_checked(schema["pattern"], schema.get("regex_engine"))
        later = [self._as_checked(each) for each in schema.get(LATER_PATTERNS, ())]
        _require(result, *later)
        for name, unchanged in type_patterns.UNCHANGED_BY.items():
            # A later pattern sees the string in its new case.
            if later and schema.get(name, getattr(self._config, f"str_{name}")):
                _require(result, unchanged)
        if schema.get("ascii_only"):
            _require(result, type_patterns.ASCII)
        strips = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        if strips and (result.get("minLength") or "pattern" in result or later):
            _require(result, type_patterns.STRIPPED)
        return result

    def bytes_schema(self, schema: Any) -> Schema:
        encoding = self._config.val_json_bytes
        result: Schema = {"type": "string"}
        least, most = schema.get("min_length"), schema.get("max_length")
        if encoding != "utf8":
            return result | {"pattern": type_patterns.encoded(encoding, least or 0, most)}
        self.update_with_validations(result, schema, self.ValidationsMapping.bytes)
        return result if most is None else result | {"pattern": type_patterns.ASCII}

    def float_schema(self, schema: Any) -> Schema:
        result = super().float_schema(schema)
        if step := schema.get("multiple_of"):
            # Pydantic divides doubles and allows an error of 1e-9, which larger values can exceed.
            denominator = Fraction(str(step)).denominator
            limit = 2**53 // denominator if denominator.bit_count() == 1 else 4_000_000
            lowest, highest = (schema.get(f"{side}e", schema.get(f"{side}t", 0)) for side in "gl")
            if lowest < limit and highest > -limit:
                result["allOf"] = [{"minimum": -limit, "maximum": limit}]
        return result

    def decimal_schema(self, schema: Any) -> Schema:
        number = _bounded_number(schema)
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is None and places is None and len(number) == 1:
            return {"anyOf": [number, {"type": "string", "pattern": type_patterns.DECIMAL}]}

        def sized(whole: int, fraction: int) -> Schema:
            step = json_number(Decimal(10) ** -fraction)
            return {
                "exclusiveMinimum": -(10**whole),
                "exclusiveMaximum": 10**whole,
                "multipleOf": step,
            }

        limits: list[Schema] = []
        if "multipleOf" in number:
            fraction = -min(0, int(Decimal(str(schema["multiple_of"])).as_tuple().exponent))
            limits.append(sized(max(0, _EXACT_DIGITS - fraction), fraction))
        if places is not None and digits is not None:
            limits.append(sized(max(0, digits - places), min(places, digits)))
        elif places is not None:
            limits.append({"multipleOf": sized(0, places)["multipleOf"]})
        elif digits is not None:
            fractions = range(min(digits, _EXACT_DIGITS + 1))
            limits.append({"anyOf": [sized(digits - each, each) for each in fractions]})
        if digits is not None and digits == places:
            limits.append({"not": {"const": 0}})  # Pydantic counts a whole digit in zero.
        return number | {"allOf": limits} if limits else number

    def date_schema(self, schema: Any) -> Schema:
        return _require({"type": "string", "format": "date"}, *type_times.date_limits(schema))

    def time_schema(self, schema: Any) -> Schema:
        return {"type": "string", "pattern": type_times.time(schema)}

    def datetime_schema(self, schema: Any) -> Schema:
        form, *bounds = type_times.date_and_time(schema, strict=self._is_strict(schema))
        limits = type_times.date_limits(schema)
        return _require({"type": "string", "pattern": form}, *bounds, *limits)

    def timedelta_schema(self, schema: Any) -> Schema:
        if schema.get("multiple_of") is not None:
            raise UnsupportedSchema("a multiple_of cannot be enforced on a timedelta")
        return {"type": "string", "pattern": type_times.duration(schema)}

    def uuid_schema(self, schema: Any) -> Schema:
        result = super().uuid_schema(schema)
        version = schema.get("version")
        return result if version is None else _require(result, type_patterns.uuid(version))

    def url_schema(self, schema: Any) -> Schema:
        schemes, strict = schema.get("allowed_schemes"), self._is_strict(schema)
        result: Schema = {"type": "string", "pattern": type_patterns.url(schemes, strict=strict)}
        if schema.get("min_length") is not None:
            result["minLength"] = schema["min_length"]
        if schema.get("max_length") is not None:
            result["maxLength"] = most = schema["max_length"] - 1  # Pydantic may add a slash.
            result["anyOf"] = [
                {"pattern": type_patterns.NEVER_ESCAPED},
                {"maxLength": most // type_patterns.LONGEST_ESCAPE},
            ]
        return result

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return self.url_schema(schema)

    def complex_schema(self, schema: Any) -> Schema:
        return {"type": "string", "pattern": type_patterns.COMPLEX}

    def fraction_schema(self, schema: Any) -> Schema:
        number = _bounded_number(schema)
        text = {"type": "string", **type_patterns.FORMATS["fraction"]}
        # Pydantic compares the bounds with the exact value of a double, so only integers are safe.
        return {"anyOf": [number, text]} if len(number) == 1 else number | {"type": "integer"}

    def json_schema(self, schema: Any) -> Schema:
        raise UnsupportedSchema("pydantic.Json, a document inside a string, cannot be enforced")

    def tagged_union_schema(self, schema: Any) -> Schema:
        result = super().tagged_union_schema(schema)
        if "discriminator" in result:  # Pydantic needs the tag even where it has a default.
            result["required"] = [result["discriminator"]["propertyName"]]
        return result

    def enum_schema(self, schema: Any) -> Schema:
        _check_members(schema, schema["members"])
        return super().enum_schema(schema)

    def literal_schema(self, schema: Any) -> Schema:
        _check_members(schema, schema["expected"])
        return super().literal_schema(schema)

    def call_schema(self, schema: Any) -> Schema:
        if not isinstance(function := schema["function"], type):
            raise UnsupportedSchema(
                f"{function!r} is within another type, so loading would call it; "
                "only a whole schema may be a function"
            )
        return super().call_schema(schema)

    def arguments_schema(self, schema: Any) -> Schema:
        if schema.get("var_kwargs_mode") == "unpacked-typed-dict":
            raise UnsupportedSchema("**kwargs with Unpack cannot be enforced; pass the TypedDict")
        aliases = (each.get("alias") for each in schema["arguments_schema"])
        self.needs_names |= any(isinstance(alias, list) for alias in aliases)
        return super().arguments_schema(schema)

    def function_plain_schema(self, schema: Any) -> Schema:
        refuse_version_1(getattr(schema["function"]["function"], "__self__", None))
        return super().function_plain_schema(schema)

    def chain_schema(self, schema: Any) -> Schema:
        if schema["steps"][-1].get("cls") is Hashable:
            return self.generate_inner(self._checks.hashable(schema["steps"][0]))
        return super().chain_schema(schema)

    def set_schema(self, schema: Any) -> Schema:
        items = self._checks.hashable(schema.get("items_schema", {"type": "any"}))
        return super().set_schema(schema | {"items_schema": items})

    def frozenset_schema(self, schema: Any) -> Schema:
        return self.set_schema(schema)

    def tuple_schema(self, schema: Any) -> Schema:
        # Pydantic lets a length replace the tuple's own, even a looser one.
        bare: Any = {key: value for key, value in schema.items() if not key.endswith("_length")}
        result = super().tuple_schema(bare)
        for name, keyword, tighter in (
            ("min_length", "minItems", max),
            ("max_length", "maxItems", min),
        ):
            if schema.get(name) is not None:
                result[keyword] = tighter(schema[name], result.get(keyword, schema[name]))
        return result

    def dict_schema(self, schema: Any) -> Schema:
        result = super().dict_schema(schema)
        if "keys_schema" in schema:
            for listed in self._checks.listed_types(schema["keys_schema"]):
                _check_keys(listed, strict=self._config.strict)
            names = self._key_schema(self.generate_inner(schema["keys_schema"]))
            if names not in ({}, {"type": "string"}):
                result["propertyNames"] = names
        return result

    ordered_dict_schema = counter_schema = frozendict_schema = dict_schema

    def _key_schema(self, key: Schema) -> Schema:
        """The strings that Pydantic reads as keys with this schema."""
        key = self.resolve_ref_schema(key)
        kind = key.get("type")
        if "anyOf" in key and kind is None:
            branches = [each for each in key["anyOf"] if each.get("type") != "null"]
            return {"anyOf": [self._key_schema(each) for each in branches]}
        if "enum" in key or "const" in key:
            members = key.get("enum", [key.get("const")])
            return {"enum": [_key_text(member) for member in members if member is not None]}
        if kind == "boolean":
            return {"enum": ["true", "false"]}
        if kind in ("integer", "number"):
            return {"type": "string", "pattern": type_patterns.numeric_key(key)}
        if kind in ("array", "object"):
            raise UnsupportedSchema(f"a key of a JSON object cannot be an {kind}")
        return key
