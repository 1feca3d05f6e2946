"""What `schema/source/type_*.py` relies on in Pydantic, beyond its stable interface.

A failure here means that Pydantic has changed. Decide what the change means for the schemas of
types, and only then update the expectation.
"""

import datetime as dt
import functools
import json
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import pydantic
import pytest
from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from constrain.schema.source.type_schemas import TightSchema

KNOWN_FIELDS = json.loads(Path(__file__).with_name("pydantic-core-fields.json").read_text())
UNCHANGED = pydantic.AfterValidator(lambda value: value)


def core_of(*annotated):
    return TypeAdapter(Annotated[annotated]).core_schema


def test_core_schemas_have_the_known_kinds_and_fields():
    """A new field may be a check that outputs would fail, and a new kind may need tightening."""
    members = [
        core_schema.ModelField,
        core_schema.DataclassField,
        core_schema.TypedDictField,
        core_schema.NamedTupleField,
        core_schema.ComputedField,
    ]
    kinds = {"argument": core_schema.ArgumentsParameter, "settings": core_schema.CoreConfig}
    for kind in *get_args(core_schema.CoreSchema), *members:
        kinds[get_args(get_type_hints(kind)["type"])[0]] = kind
    common = {"type", "ref", "metadata", "serialization"}
    found = {name: kind.__annotations__.keys() - common for name, kind in kinds.items()}
    assert found == {name: set(fields.split()) for name, fields in KNOWN_FIELDS.items()}
    assert found.keys() >= set(get_args(core_schema.CoreSchemaFieldType))


def test_each_method_of_the_generator_overrides_one():
    """Pydantic would never call one that it has renamed, and so give its own looser schema."""
    ours = {name for name in vars(TightSchema) if not name.startswith("_")} - {"needs_names"}
    assert ours <= set(dir(GenerateJsonSchema))


def test_an_adapter_keeps_its_type_and_its_settings():
    adapter = TypeAdapter(int, config=ConfigDict(strict=True))
    assert (adapter._type, adapter._config) == (int, {"strict": True})


def test_an_adapter_is_rebuilt_with_the_names_that_it_is_given():
    adapter = TypeAdapter(list["Later"], config=ConfigDict(defer_build=True))  # noqa: F821
    adapter.rebuild(_types_namespace={"Later": int})
    assert adapter.core_schema["items_schema"] == {"type": "int"}


def test_an_adapter_takes_a_function_for_the_generator_and_gives_it_the_settings():
    class Reporting(GenerateJsonSchema):
        def int_schema(self, schema):
            return {"strict": self._config.strict}

    adapter = TypeAdapter(int, config=ConfigDict(strict=True))
    assert adapter.json_schema(schema_generator=lambda **_: Reporting()) == {"strict": True}


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [
        ("strict", False, True),
        ("regex_engine", "rust-regex", "python-re"),
        ("val_json_bytes", "utf8", "hex"),
        ("str_strip_whitespace", False, True),
        ("str_to_lower", False, True),
        ("str_to_upper", False, True),
    ],
)
def test_the_generator_has_a_stack_of_settings(name, default, other):
    generator = GenerateJsonSchema()
    stack = generator._config_wrapper_stack
    with stack.push({name: other}), stack.push(None):
        assert getattr(generator._config, name) == other
        assert generator._config.config_dict == {name: other}
    assert getattr(generator._config, name) == default


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        *((name, name) for name in ("ge", "gt", "le", "lt", "max_digits", "decimal_places")),
        ("multiple_of", "multiple_of"),
        ("min_length", "minLength"),
        ("max_length", "maxLength"),
    ],
)
def test_a_check_after_a_validator_is_a_partial_with_the_constraint(name, keyword):
    core = core_of(Any, UNCHANGED, Field(**{name: 2}))
    check = core["function"]["function"]
    assert core["type"] == "function-after" and isinstance(check, functools.partial)
    assert check.func.__module__.startswith("pydantic.") and check.keywords == {name: 2}
    assert core["metadata"]["pydantic_js_updates"] == {keyword: 2}


def test_a_pattern_after_a_validator_is_a_step_of_a_chain():
    core = core_of(str, UNCHANGED, Field(pattern="a"))
    assert core["type"] == "chain"
    last = core["steps"][-1]
    assert last.get("schema", last) == {"type": "str", "pattern": "a"}


def test_hashable_is_the_last_step_of_a_chain():
    chain = TypeAdapter(Hashable).core_schema["schema"]["json_schema"]
    assert chain["type"] == "chain" and chain["steps"][-1]["cls"] is Hashable


def test_an_encoded_string_is_decoded_by_a_method_of_its_annotation():
    decode = TypeAdapter(pydantic.Base64Str).core_schema["function"]["function"]
    assert isinstance(decode.__self__, pydantic.EncodedStr)


def test_a_function_is_a_call_around_its_arguments():
    def function(first: dt.date, /, *others: int): ...

    arguments = TypeAdapter(function).core_schema["arguments_schema"]
    assert arguments["arguments_schema"][0]["mode"] == "positional_only"
    assert arguments["var_args_schema"] == {"type": "int"}


def test_types_write_their_own_json_schemas_through_the_metadata():
    assert TypeAdapter(pydantic.SecretStr).core_schema["metadata"]["pydantic_js_functions"]
    metadata = {"pydantic_js_annotation_functions": [lambda core, handler: {"const": 1}]}
    assert GenerateJsonSchema().generate({"type": "int", "metadata": metadata}) == {"const": 1}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (pydantic.Base64Bytes, "base64"),
        (pydantic.Base64UrlBytes, "base64url"),
        (pydantic.IPvAnyAddress, "ipvanyaddress"),
        (pydantic.IPvAnyInterface, "ipvanyinterface"),
        (pydantic.IPvAnyNetwork, "ipvanynetwork"),
        (pydantic.UUID4, "uuid4"),
    ],
)
def test_formats_of_its_own_keep_their_names(kind, name):
    assert TypeAdapter(kind).json_schema()["format"] == name
