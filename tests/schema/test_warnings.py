"""Warnings reach the caller, and a schema without a value says which keywords conflict."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import constrain
from tests.schema.test_rewriting import having
from tests.support.schemas import INTEGER, STRING, closed
from tests.support.walks import accepts_value, byte_vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUOTED = {"type": "integer", "enum": ["1", "2"]}


def warnings_of(schema, **options):
    return constrain.compile(schema, byte_vocabulary(), **options).warnings


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "maxlength": 1},
        {"type": "str"},
        {"type": "string", "extends": {"maxLength": 1}},
        having(a=QUOTED),
        {"json_schema": {"name": "a", "schema": STRING, "required": []}},
    ],
)
def test_every_call_gives_the_warnings(schema):
    for _ in range(3):
        with warnings.catch_warnings(record=True, action="always") as caught:
            [message] = warnings_of(schema)
        assert [(str(one.message), one.filename) for one in caught] == [(message, __file__)]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array", "items": having(a=STRING), "required": ["a"]}, "no effect on arrays"),
        ({"type": "array", "minLength": 1}, "'minLength' has no effect on arrays (at #/minLength)"),
        (having(a=STRING | {"required": 1}, b=STRING | {"required": 1}), "no effect on strings"),
        (STRING | {"x-nullable": True}, "'x-nullable' is ignored; to allow null"),
        (STRING | {"nullable": "true"}, "'nullable' is ignored; to allow null"),
        ({"type": ["string", "null"], "enum": ["a"], "nullable": True}, "null is never written"),
        (STRING | {"enum": ["a", None]}, "null is never written"),
        ({"type": "object", "name": STRING, "age": INTEGER}, "under 'properties' (at #/name)"),
        (having(a=STRING, additionalProperties=False), "move it up"),
        ({"type_": "STRING", "minLength": 1}, "did you mean 'type'?"),
    ],
)
def test_a_slip_that_leaves_a_valid_schema_gets_one_warning(schema, message):
    [warning] = warnings_of(schema)
    assert message in warning


def test_threads_keep_their_warnings_apart():
    names = ["int", "str", "string", "bool"] * 8
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: warnings_of({"type": name, "title": "Threads"}), names))
    for name, messages in zip(names, found, strict=True):
        assert [repr(name) in message for message in messages] == [True] * (name != "string")


def test_text_grammars_have_no_warnings():
    assert constrain.compile_regex("a+", byte_vocabulary()).warnings == ()
    assert constrain.compile_choice(["a"], byte_vocabulary()).warnings == ()


@pytest.mark.parametrize("extra_keys", [True, False])
@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            having(a=QUOTED),
            "the key 'a' is never written, because 'type' and 'enum' conflict (at #/properties/a)",
        ),
        (having(a=STRING | {"pattern": "/^[a-z]+$/"}), "the key 'a' is never written"),
        (having(a=STRING | {"pattern": "/^[a-z]+$/i"}), "without slashes around it"),
        (having(a=INTEGER | {"minimum": 2, "maximum": 1}), "'minimum' and 'maximum' conflict"),
        (having(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": QUOTED}}, "'type' and 'enum' conflict"),
        (having(a=closed(b=QUOTED)), "(at #/properties/a/properties/b)"),
        (having(a={"anyOf": [QUOTED, QUOTED | {"minimum": 1}]}), "the key 'a' is never written"),
        ({"anyOf": [having(a=QUOTED), STRING]}, "(at #/anyOf/0/properties/a)"),
        (having(a={"anyOf": [QUOTED, {"type": "null"}]}), "than null (at #/properties/a/anyOf/0)"),
        (having(a={"type": ["integer", "null"], "enum": ["1", None]}), "every value of 'enum'"),
        ({"type": "object", "additionalProperties": QUOTED}, "(at #/additionalProperties)"),
        ({"type": "array", "prefixItems": [STRING | {"const": 1}]}, "every value of 'const'"),
        ({"type": "array", "items": QUOTED}, "no item is ever written"),
        ({"allOf": [having(a=STRING), having(a=INTEGER)]}, "the uses of 'type' conflict"),
        ({"allOf": [closed(a=STRING), having(b=STRING)]}, "the key 'b' is never written"),
    ],
)
def test_a_member_without_a_value_gets_a_warning(schema, message, extra_keys):
    assert message in "\n".join(warnings_of(schema, extra_keys=extra_keys))


@pytest.mark.parametrize(
    "schema",
    [
        having(a=False, b={"not": {}}),
        INTEGER | {"format": "int32", "additionalProperties": False, "properties": {}},
        {"type": ["string", "null"], "enum": ["a", None], "minLength": 1},
        having(a={"$ref": "#/$defs/Never"}) | {"$defs": {"Never": False}},
        having(a=STRING, b=STRING) | {"not": {"required": ["a", "b"]}},
        having(a=STRING, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        having(a=STRING, b=STRING) | {"dependentRequired": {"a": ["b"]}},
        having(a=STRING | {"pattern": "^/[a-z]+/$"}, b=STRING | {"pattern": "/api/"}),
        {"type": "array", "prefixItems": [STRING], "items": False},
    ],
)
def test_what_is_ruled_out_on_purpose_gets_none(schema):
    assert warnings_of(schema) == ()


@pytest.mark.parametrize(
    ("schema", "cause", "pointer"),
    [
        (QUOTED | {"title": "A", "minimum": 0}, "'type' and 'enum' conflict", ""),
        (
            closed(a=closed(b=STRING | {"minLength": 3, "maxLength": 2, "pattern": "a"})),
            "required key 'b', because 'type', 'minLength' and 'maxLength' conflict",
            "/properties/a/properties/b",
        ),
        (closed(a=STRING) | {"required": ["b"]}, "'required' and 'additionalProperties'", ""),
        (INTEGER | {"minimum": 1, "maximum": 4, "multipleOf": 5}, "and 'multipleOf' conflict", ""),
        ({"allOf": [STRING, INTEGER]}, "the uses of 'type' conflict", ""),
        ({"enum": []}, "'enum' allows no value", ""),
        (False, "the schema is false", ""),
        (closed(a={"$ref": "#"}), "nest without end", ""),
        (INTEGER | {"minimum": 10**400}, "'minimum' is beyond the limit for numbers", ""),
        (closed(a={"type": "number", "maximum": -(10**400)}), "1.8e308", "/properties/a"),
    ],
)
def test_an_unsatisfiable_schema_names_its_conflict(schema, cause, pointer):
    with pytest.raises(constrain.UnsatisfiableSchema) as raised:
        constrain.compile(schema, byte_vocabulary())
    assert cause in raised.value.reason
    assert raised.value.pointer == pointer


def test_a_tool_names_its_conflict():
    tools = [{"name": "f", "parameters": closed(a=QUOTED)}]
    with pytest.raises(constrain.UnsatisfiableSchema, match="'type' and 'enum'") as raised:
        constrain.compile_tools(tools, byte_vocabulary())
    assert raised.value.pointer == "/tools/0/parameters/properties/a"


def test_a_warning_takes_no_value_away():
    grammar = constrain.compile(having(a=QUOTED, b=INTEGER), byte_vocabulary())
    assert accepts_value(grammar, {"b": 1})
    assert not accepts_value(grammar, {"a": 1})
