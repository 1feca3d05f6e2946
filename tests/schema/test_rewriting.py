"""Schemas as other tools write them: masks and validation read the same meaning, and warn."""

import copy
import itertools
import json
import pickle
import re

import pydantic
import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT202012

import constrain
from constrain.schema.drafts import ASSERTING_KEYWORDS
from constrain.schema.references import Resources
from constrain.schema.rewriting.rules import PLAIN_TYPES, Edit
from constrain.schema.rewriting.survey import Inventory
from constrain.support.work import Work
from tests.support.schemas import BOOLEAN, INTEGER, STRING
from tests.support.walks import (
    accepts,
    accepts_value,
    byte_vocabulary,
    check_walks,
    stock_validator,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DRAFT4, DRAFT7 = (
    {"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7)
)
DRAFT2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
NEEDED, NULLABLE = {"required": True}, {"nullable": True}


def having(**properties):
    return {"type": "object", "properties": properties}


def pasted(target, keyword="$defs"):
    return {"$ref": f"#/{keyword}/Item", keyword: {"Item": target}}


def escaped(letter):
    return f"\\u{ord(letter[0]):04x}"


def assert_reads(grammar, valid, invalid):
    for value in valid:
        assert accepts_value(grammar, value), value
        grammar.validate(json.dumps(value))
    for value in invalid:
        assert not accepts_value(grammar, value), value
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate(json.dumps(value))


# Each has a schema, valid values and invalid values.
REWRITTEN = {
    "flag on a scalar": (having(a=STRING | NEEDED, b=STRING), [{"a": ""}], [{}, {"b": ""}]),
    "flag on an object": (
        having(a=having(b=INTEGER | NEEDED, c=INTEGER) | NEEDED),
        [{"a": {"b": 1}}],
        [{}, {"a": {"c": 1}}],
    ),
    "flag that is false": (having(a=having(b=INTEGER) | {"required": False}), [{}], [{"a": 1}]),
    "flag beside a list": (
        having(a=STRING | NEEDED, b=STRING) | {"required": ["b"]},
        [{"a": "", "b": ""}],
        [{"a": ""}, {"b": ""}],
    ),
    "flag in quotes": (having(a=STRING | {"required": "true"}), [{"a": ""}], [{}]),
    "flag as Python prints it": (having(a=STRING | {"required": "True"}), [{"a": ""}], [{}]),
    "flag in a wrapper": (having(a={"allOf": [STRING | NEEDED]}), [{"a": ""}], [{}]),
    "flag on the root too": (having(a=STRING | NEEDED) | NEEDED, [{"a": ""}], [{}]),
    "flag on items": ({"type": "array", "items": STRING | NEEDED}, [[], [""]], [[1]]),
    "flag beside a reference": (
        DRAFT4 | having(a={"$ref": "#/definitions/A"} | NEEDED) | {"definitions": {"A": STRING}},
        [{"a": ""}],
        [{}, {"a": 1}],
    ),
    "flag in a definition": (
        having(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": STRING | NEEDED}},
        [{"a": ""}],
        [{}],
    ),
    "flag in a branch": (
        {"oneOf": [having(a=STRING | NEEDED), having(b=STRING | NEEDED)]},
        [{"a": ""}, {"b": ""}],
        [{}, {"a": "", "b": ""}],
    ),
    "empty properties": ({"type": "object", "properties": []}, [{}], [[]]),
    "empty schemas": (
        having(a=[], b={"anyOf": [[]]}) | {"additionalProperties": [], "$defs": []},
        [{"a": 1, "b": None, "c": ""}],
        [1],
    ),
    "empty required": (having(a=STRING) | {"required": {}}, [{}], [{"a": 1}]),
    "null keywords": (
        having(a=STRING | dict.fromkeys(("enum", "pattern", "$ref", "anyOf", "maxLength", "not")))
        | dict.fromkeys(("required", "additionalProperties", "$defs", "$schema", "items")),
        [{}, {"a": "x", "b": 1}],
        [{"a": None}],
    ),
    "null type": ({"type": None, "anyOf": [STRING, INTEGER]}, ["", 1], [None]),
    "null as a value": ({"const": None, "default": None, "title": None}, [None], [1]),
    "Gemini's types": (
        {"type": "ARRAY", "items": {"type": "OBJECT", "properties": {"a": {"type": "NUMBER"}}}},
        [[{"a": 1.5}]],
        [[{"a": ""}], [1]],
    ),
    "Gemini's counts": ({"type": "array", "minItems": "1", "maxItems": "1"}, [[1]], [[], [1, 1]]),
    "Python's types": (
        {"type": "dict", "additionalProperties": {"type": ["int", "bool", "None", "list"]}},
        [{"a": 1, "b": True, "c": None, "d": []}],
        [{"a": 1.5}, {"a": ""}, []],
    ),
    "any type": (having(a={"type": "any"}, b={"type": ""}), [{"a": 1, "b": None}], [1]),
    "null among types": ({"type": ["float", None]}, [1.5, None], [""]),
    "boolean bounds": (
        DRAFT7 | {"minimum": 0, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False},
        [1, 2],
        [0, 3],
    ),
    "numeric bounds": (
        DRAFT4 | {"exclusiveMinimum": 0, "maximum": 2, "exclusiveMaximum": 5},
        [1, 2],
        [0, 3],
    ),
    "old tuple": (
        DRAFT2020 | {"items": [STRING, {"$ref": "#/items/0"}], "additionalItems": False},
        [["", ""]],
        [["", 1], ["", "", ""]],
    ),
    "old dependencies": (
        DRAFT2020 | {"dependencies": {"a": ["b"], "b": {"required": ["c"]}}},
        [{}, {"b": 1, "c": 1}],
        [{"a": 1}, {"b": 1}],
    ),
    "old and new dependencies": (
        DRAFT2020 | {"dependencies": {"a": ["b"]}, "dependentRequired": {"c": ["d"]}},
        [{"a": 1, "b": 1}],
        [{"a": 1}, {"c": 1}],
    ),
    "half an old tuple": ({"prefixItems": [STRING], "additionalItems": False}, [[""]], [["", 1]]),
    "sized numbers": (having(a={"type": "i64"}, b={"type": "f32"}), [{"b": 0.5}], [{"a": 0.5}]),
    "old identifier": (
        DRAFT2020 | {"items": {"$ref": "#item"}, "definitions": {"a": {"id": "#item"} | STRING}},
        [[""]],
        [[1]],
    ),
    "old identifier of the root": (
        DRAFT2020
        | {"id": "urn:a", "items": {"$ref": "urn:a#/definitions/a"}, "definitions": {"a": STRING}},
        [[""]],
        [[1]],
    ),
    "divisibleBy": ({"type": "integer", "divisibleBy": 3}, [6], [7]),
    "pasted definitions": (
        having(a=pasted(STRING), b=pasted(INTEGER), c=pasted(BOOLEAN, "definitions")),
        [{"a": "", "b": 1, "c": True}],
        [{"a": 1}, {"b": ""}, {"c": 1}],
    ),
    "pasted recursion": (
        DRAFT7 | having(a=pasted({"type": "array", "items": {"$ref": "#/$defs/Item"}})),
        [{"a": [[], [[]]]}],
        [{"a": [[1]]}],
    ),
    "pasted pointer": (
        having(a=having(b=STRING, c={"$ref": "#/properties/b"})),
        [{"a": {"c": ""}}],
        [{"a": {"c": 1}}],
    ),
    "components as definitions": (
        having(a={"$ref": "#/components/schemas/A"}) | {"$defs": {"A": STRING}},
        [{"a": ""}],
        [{"a": 1}],
    ),
    "pasted and then rewritten": (
        having(a=pasted({"type": "INTEGER"} | NULLABLE)),
        [{"a": 1}, {"a": None}],
        [{"a": ""}],
    ),
    "the other keyword for definitions": (
        {"items": {"$ref": "#/definitions/A"}, "$defs": {"A": STRING}},
        [[""]],
        [[1]],
    ),
    "nullable type": (STRING | {"minLength": 1} | NULLABLE, [None, "a"], ["", 1]),
    "nullable enum": (STRING | {"enum": ["a"]} | NULLABLE, [None, "a"], ["b"]),
    "nullable union": ({"oneOf": [STRING, INTEGER]} | NULLABLE, [None, "", 1], [True]),
    "nullable reference": (
        having(
            a={"allOf": [{"$ref": "#/$defs/A"}]} | NULLABLE, b={"$ref": "#/properties/a/allOf/0"}
        )
        | {"$defs": {"A": STRING}},
        [{"a": None}, {"a": "", "b": ""}],
        [{"a": 1}, {"b": None}],
    ),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_rewritten_schema_means_what_its_author_meant(name):
    schema, valid, invalid = REWRITTEN[name]
    before = copy.deepcopy(schema)
    first, cached = (constrain.compile(schema, byte_vocabulary(), key_order="any") for _ in "12")
    for grammar in first, cached, pickle.loads(pickle.dumps(first)):
        assert grammar.warnings
        assert grammar.warnings == first.warnings
        assert_reads(grammar, valid, invalid)
    check_walks(cached, [0], slack=(20,))
    assert schema == before


@pytest.mark.parametrize("name", REWRITTEN)
def test_any_spelling_of_the_text_is_rewritten(name):
    schema, valid, invalid = REWRITTEN[name]
    spaced = json.dumps(schema, indent="\t", separators=(" ,", "\r\n: ")).replace("[]", "[ ]")
    for text in spaced, re.sub('[eipy](?=[a-z]*")', escaped, json.dumps(schema)):
        assert_reads(constrain.compile(text, byte_vocabulary(), key_order="any"), valid, invalid)


def test_the_survey_clears_no_schema_that_a_rule_would_change():
    keywords = sorted(PLAIN_TYPES.keys() | ASSERTING_KEYWORDS | {"default"})
    values = [None, True, 1, "1", "true", "int", "any", [], [[]], [{}, []], [None], {}, {"a": []}]
    for keyword, value, draft, beside in itertools.product(
        keywords, values, ({}, DRAFT4, DRAFT2020), ({"minimum": 0}, {"prefixItems": [{}]})
    ):
        schema = draft | beside | {keyword: value}
        resources = Resources(schema, None, None, dynamic=False)
        survey = Inventory(Work(constrain.Limits().work, "schema", "read"))
        survey.walk(resources)
        if not survey.unusual:
            assert not Edit(schema, resources.draft, may_add_null=True).notes, schema


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (having(required=BOOLEAN, nullable=BOOLEAN, type=STRING), {"required": True}, {"type": 1}),
        ({"const": {"type": "int", "required": None}}, {"type": "int", "required": None}, {}),
        ({"enum": [{"properties": []}]}, {"properties": []}, {"properties": {}}),
        (STRING | {"nullable": False, "default": {"type": "OBJECT"}}, "", None),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
    ],
)
def test_names_and_values_are_not_keywords(schema, valid, invalid):
    grammar = constrain.compile(schema, byte_vocabulary())
    assert grammar.warnings == ()
    assert_reads(grammar, [valid], [invalid])


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (having(a=STRING) | NEEDED, "/required"),
        (having(a=STRING, required=[]), "/properties/required"),
        (having(a=None), "/properties/a"),
        (having(a={"type": None}), "/properties/a/type"),
        ({"type": "date"}, "/type"),
        (
            having(a=having(b=STRING, c=having(b=INTEGER, d={"$ref": "#/properties/b"}))),
            "/properties/a/properties/c/properties/d/$ref",
        ),
        ({"type": "object", "properties": [STRING]}, "/properties"),
        ({"type": "array", "minItems": "few"}, "/minItems"),
        (
            having(a=pasted(STRING), b=pasted(INTEGER), c={"$ref": "#/$defs/Item"}),
            "/properties/c/$ref",
        ),
    ],
)
def test_what_has_no_single_meaning_is_refused(schema, pointer):
    with pytest.raises(constrain.InvalidSchema) as raised:
        constrain.compile(schema, byte_vocabulary())
    assert raised.value.pointer == pointer


def test_a_reference_to_another_document_is_not_read_as_a_local_one():
    with pytest.raises(constrain.UnsupportedSchema, match="never fetched"):
        constrain.compile({"$ref": "a.json#/$defs/A", "$defs": {"A": STRING}}, byte_vocabulary())


@pytest.mark.parametrize("declared", [DRAFT7, {"$schema": "http://json-schema.org/schema#"}])
def test_nullable_allows_no_null_under_a_declared_draft(declared):
    grammar = constrain.compile(declared | having(a=STRING | NULLABLE), byte_vocabulary())
    assert_reads(grammar, [{"a": ""}], [{"a": None}])
    assert 'write "type": ["string", "null"]' in grammar.warnings[0]


def test_nullable_allows_no_null_that_pydantic_would_refuse():
    class Model(pydantic.BaseModel):
        name: str = pydantic.Field(json_schema_extra=NULLABLE)

    assert_reads(constrain.compile(Model, byte_vocabulary()), [{"name": ""}], [{"name": None}])


def test_a_valid_reference_keeps_its_target_and_warns_of_a_nearer_one():
    schema = having(a=pasted(STRING)) | {"$defs": {"Item": INTEGER}}
    grammar = constrain.compile(schema, byte_vocabulary())
    assert_reads(grammar, [{"a": 1}], [{"a": ""}])
    assert "rename one of them (at #/properties/a/$ref)" in grammar.warnings[0]


def test_one_warning_stands_for_all_places_of_its_kind():
    schema = having(**dict.fromkeys("abc", {"type": "int"}))
    assert constrain.compile(schema, byte_vocabulary()).warnings == (
        "the type 'int' is read as 'integer' (at #/properties/a/type and 2 more places)",
    )


@pytest.mark.parametrize("kind", ["mapping", "resources", "retrieve"])
def test_a_registry_is_rewritten_in_a_copy(kind):
    document = having(a={"type": "int"} | NEEDED)
    before = copy.deepcopy(document)
    resource = DRAFT202012.create_resource(document)
    registry = {
        "mapping": {"urn:a": document},
        "resources": Registry().with_resource("urn:a", resource),
        "retrieve": Registry(retrieve=lambda uri: resource),
    }[kind]
    grammar = constrain.compile({"$ref": "urn:a"}, byte_vocabulary(), registry=registry)
    assert_reads(grammar, [{"a": 1}], [{}, {"a": ""}])
    assert document == before


@pytest.mark.parametrize(
    ("parameters", "valid", "invalid"),
    [
        ({"type": "OBJECT", "properties": {"a": INTEGER | NEEDED}}, '{"a": 1}', "{}"),
        ({"type": "object", "properties": []}, "{}", '{"a": 1}'),
        ({"type": "object", "properties": None, "required": None}, "{}", '{"a": 1}'),
        ([], "{}", '{"a": 1}'),
    ],
)
def test_tools_are_rewritten_too(parameters, valid, invalid):
    def call(arguments):
        return f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>'

    for _ in range(2):
        grammar = constrain.compile_tools(
            [{"name": "f", "parameters": parameters}], byte_vocabulary()
        )
        assert "(at #/tools/0/parameters" in grammar.warnings[0]
        assert accepts(grammar, call(valid))
        assert not accepts(grammar, call(invalid))
        grammar.validate(call(valid))


@pytest.mark.parametrize(
    ("schema", "value", "is_valid"),
    [
        (STRING | NULLABLE, None, True),
        (DRAFT7 | {"minimum": 0, "exclusiveMinimum": True}, 1, True),
        (DRAFT4 | {"minimum": 3, "exclusiveMinimum": 1}, 3, True),
        (DRAFT2020 | {"dependencies": {"a": ["b"]}}, {"a": 1}, False),
        (DRAFT2020 | {"prefixItems": [True], "additionalItems": False}, [1, 2], False),
        ({"divisibleBy": 2}, 1, False),
        (having(a=STRING | NEEDED), {}, False),
    ],
)
def test_stock_jsonschema_differs_as_the_manual_says(schema, value, is_valid):
    assert accepts_value(constrain.compile(schema, byte_vocabulary()), value) == is_valid
    assert stock_validator(schema).is_valid(value) != is_valid
