import collections
import datetime
import json
import subprocess
import sys
import types
import warnings

import pytest

import constrain
from constrain.errors import InvalidSchema, LimitExceeded
from constrain.limits import Limits
from constrain.schema.source import load_schema
from tests.support.walks import EOS, SINGLE_BYTES

SCHEMA = {"type": "object", "properties": {"да": {"enum": ["yes", "no", 1.5, None]}}}
TEXT = json.dumps(SCHEMA, indent=2, ensure_ascii=False).replace("\n", "\r\n")
YAML = "type: object\r\nproperties:\r\n  да:\r\n    enum: [yes, no, 15e-1, ~]\r\n"


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA,
        collections.OrderedDict(SCHEMA),
        types.MappingProxyType(SCHEMA),
        TEXT,
        "\ufeff" + TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": SCHEMA}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"type": "json_schema", "name": "a", "schema": SCHEMA},
        {"type": "json_schema", "json_schema": SCHEMA},
        {"type": "json_object", "schema": SCHEMA},
        {"name": "a", "schema": SCHEMA},
        {"type": "function", "function": {"name": "a", "description": "b", "parameters": SCHEMA}},
        {"type": "function", "name": "a", "parameters": SCHEMA},
        {"name": "a", "input_schema": SCHEMA},
        {"name": "a", "parameters_json_schema": SCHEMA},
        {"type": "function", "function": {"name": "a", "parameters": SCHEMA, "required": []}},
        {"model": "a", "guided_json": SCHEMA},
        {"format": {"type": "json_schema", "schema": SCHEMA}},
        {"model": "a", "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    ],
    ids=lambda _: "",
)
@pytest.mark.filterwarnings("ignore:'required' is ignored beside")
def test_every_spelling_gives_the_same_document(schema):
    source = load_schema(schema)
    assert source.document == SCHEMA
    assert source.convert is None


@pytest.mark.parametrize(("name", "text"), [("a.json", TEXT), ("a", TEXT), ("a.YML", YAML)])
def test_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert load_schema(tmp_path / name).document == SCHEMA


def test_yaml_keeps_dates_as_text_and_merges(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {const: 2024-01-01}\nb: {<<: *a, 200: true}")
    assert load_schema(tmp_path / "a.yaml").document["b"] == {"const": "2024-01-01", "200": True}


def test_yaml_joins_the_escapes_of_a_surrogate_pair(tmp_path):
    (tmp_path / "a.yaml").write_text(json.dumps({"const": {"🎉": "a🎉"}}))
    assert load_schema(tmp_path / "a.yaml").document == {"const": {"🎉": "a🎉"}}


@pytest.mark.parametrize(
    "schema",
    [
        True,
        False,
        {},
        {"title": "a", "description": "b"},
        {"format": "date", "schema": {"type": "null"}},
        {"text": {"type": "string"}, "tools": ["hammer"]},
        {"type": "object", "name": "a", "schema": {"type": "null"}},
        {"$ref": "#/parameters", "parameters": {"type": "null"}},
        {"type": ["string", "null"], "function": {}},
        {"properties": {"type": {"const": "function"}, "function": {}}},
    ],
)
def test_a_real_schema_is_not_unwrapped(schema):
    assert load_schema(schema).document == schema


def test_wrappers_without_a_schema():
    assert load_schema({"type": "json_object"}).document == {"type": "object"}
    tool = load_schema({"type": "function", "function": {"name": "now"}})
    assert tool.document == {"type": "object", "additionalProperties": False}


def test_the_document_is_a_snapshot():
    schema = {"required": ("a",), "properties": {"a": {"enum": [1]}}}
    source = load_schema(schema)
    schema["properties"]["a"]["enum"].append(2)
    assert source.document == {"required": ["a"], "properties": {"a": {"enum": [1]}}}


def test_keys_tell_documents_apart():
    schemas = [{"const": 1}, {"const": True}, {"const": "1"}, {"a": 1, "b": 1}, {"b": 1, "a": 1}]
    assert len({load_schema(schema).key for schema in schemas}) == len(schemas)
    assert load_schema(SCHEMA).key == load_schema(json.loads(TEXT)).key


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ('{"type":\n  oops}', "line 2, column 3"),
        ("schema.json", "pathlib.Path"),
        ('{"const": NaN}', "NaN is not a finite number"),
        ('{"const": 1e999}', "not a finite number"),
        (b'{"\xff": 1}', "not utf-8 at byte 2"),
        ("[]", "not list"),
        (None, "not null or an empty file"),
        ({"enum": [1, float("nan")]}, "at #/enum/1"),
        ({"a/b": {"const": datetime.date.min}}, "date is not a JSON type .at #/a~1b/const"),
        ({"default": lambda: 1}, "function is not a JSON type"),
        ({(1, 2): 3}, "keys must be"),
        ({"type": "json_schema", "json_schema": {"name": "a"}}, "holds no schema"),
        ({"type": "json_object", "schema": 1}, "holds no schema"),
        ({"tools": [{"name": "a", "parameters": SCHEMA}]}, "list of tools"),
        ({"type": "function", "name": "a", "paramaters": SCHEMA}, "this tool has 'paramaters'"),
        ({"function": {"name": "a", "arguments": SCHEMA, "required": []}}, "has 'arguments'"),
        ('{"const": 1, "const": true}', "'const' is given twice"),
        ('{"enum": [[0]], "enum": [[false]]}', "'enum' is given twice"),
        (object(), "cannot be used as a schema"),
    ],
)
def test_invalid_schemas(schema, cause):
    with pytest.raises(InvalidSchema, match=cause):
        load_schema(schema)


def test_invalid_files(tmp_path):
    with pytest.raises(InvalidSchema, match="cannot read"):
        load_schema(tmp_path / "a.yaml")
    (tmp_path / "a.yaml").write_text("a: 1\nb: c: d")
    with pytest.raises(InvalidSchema, match="line 2, column 5"):
        load_schema(tmp_path / "a.yaml")


def test_size_is_limited():
    assert load_schema({"a": "é"}, Limits(schema_bytes=10)).document == {"a": "é"}
    for schema in ({"a": "é"}, '{"a":"é"}', '{"a":"é"}'.encode()):
        with pytest.raises(LimitExceeded, match="schema_bytes"):
            load_schema(schema, Limits(schema_bytes=9))


def test_deep_cyclic_and_doubling_schemas_are_refused(tmp_path):
    deep, doubling, cyclic = {}, {}, {}
    cyclic["not"] = cyclic
    for _ in range(100_000):
        deep = {"not": deep}
    for _ in range(60):
        doubling = {"allOf": [doubling, doubling]}
    aliases = [f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}]" for index in range(60)]
    (tmp_path / "a.yaml").write_text("\n".join(["a0: &a0 []", *aliases]))
    hidden = types.MappingProxyType(doubling), {"default": lambda: 1, object(): 1, "not": doubling}
    for schema in (deep, cyclic, doubling, *hidden, '{"not":' * 100_000, tmp_path / "a.yaml"):
        with pytest.raises(LimitExceeded):
            load_schema(schema, Limits(schema_bytes=1_000_000))


def test_a_dict_loads_neither_pydantic_nor_yaml():
    script = (
        "import sys; from constrain.schema.source import load_schema; load_schema({});"
        "print({'pydantic', 'yaml'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ('{"enum": [1,\n]}', "trailing comma"),
        ("// A note\n{}", "no comments"),
        ("```json\n{}\n```", "Markdown fence"),
        ("{'type': 'null'}", "straight double quotes"),
        ('{"const": True}', "true, false and null"),
    ],
)
def test_a_usual_slip_in_json_is_named(text, cause):
    with pytest.raises(InvalidSchema, match=cause):
        load_schema(text)


def warnings_of(schema):
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None], eos=[EOS])
    with warnings.catch_warnings(record=True, action="always") as caught:
        constrain.compile(schema, vocabulary)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("typo", "value", "keyword"),
    [
        ("requried", ["a"], "required"),
        ("maxlength", 3, "maxLength"),
        ("max_length", 3, "maxLength"),
        ("additonalProperties", False, "additionalProperties"),
        ("minumum", 0, "minimum"),
        ("properties ", {}, "properties"),
        ("tpye", "string", "type"),
        ("ref", "#/$defs/a", "$ref"),
    ],
)
def test_a_likely_typo_names_the_keyword_meant(typo, value, keyword):
    assert warnings_of({"properties": {"a": {typo: value}}}) == [
        f"{typo!r} is no keyword and is ignored; did you mean {keyword!r}? "
        f"(at #/properties/a/{typo})"
    ]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"requried": {}, "maxlength": {}, "item": {}}},
        {"const": {"requried": []}, "default": {"maxlength": 1}, "examples": [{"tpye": "null"}]},
        {
            "type": "object",
            "nullable": False,
            "discriminator": {},
            "x-required": [],
            "enumNames": [],
            "_format": "",
        },
        {
            "type": "object",
            "markdownDescription": "",
            "propertyOrder": 1,
            "readonly": True,
            "formats": [],
        },
        {"type": "string", "item": {}, "content": {}, "ref": "ISO 8601", "note": {}},
        {"required": [], "requires": []},
    ],
)
def test_other_unknown_names_get_no_warning(schema):
    assert warnings_of(schema) == []


DRAFT4, DRAFT7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        (
            {"$schema": DRAFT7, "dependentRequired": {"a": ["b"]}},
            "'dependentRequired' is no keyword of draft-07 and is ignored; change $schema to "
            "enforce it (at #/dependentRequired)",
        ),
        (
            {"$schema": DRAFT4, "items": {"const": 1}},
            "'const' is no keyword of draft-04 and is ignored; change $schema to enforce it "
            "(at #/items/const)",
        ),
        (
            {"$schema": DRAFT7, "items": {"$ref": "#", "type": "array", "maxItems": 1}},
            "'maxItems' is ignored beside $ref in draft-07; put both in an allOf "
            "(at #/items/maxItems)",
        ),
    ],
)
def test_a_keyword_that_the_declared_draft_ignores_gets_a_warning(schema, warning):
    assert warnings_of(schema) == [warning]
    assert warnings_of({key: value for key, value in schema.items() if key != "$schema"}) == []


def test_warnings_are_few():
    assert len(warnings_of({"allOf": [{"requried": []} for _ in range(100)]})) == 10


@pytest.mark.parametrize("extra", [{"annotations": {}}, {"outputSchema": {}}, {"cache_control": 1}])
def test_a_wrapper_may_have_any_other_keys(extra):
    assert load_schema({"name": "a", "inputSchema": SCHEMA, **extra}).document == SCHEMA
    with pytest.raises(InvalidSchema, match="holds JSON text"):
        load_schema({"name": "a", "schema": TEXT, **extra})


def test_a_repeated_key_drops_nothing_in_silence(tmp_path):
    assert load_schema('{"type": "null", "type": "null"}').document == {"type": "null"}
    (tmp_path / "a.yaml").write_text("required: [a]\nrequired: [b]")
    for schema in '{"required": ["a"], "required": ["b"]}', tmp_path / "a.yaml":
        with pytest.raises(InvalidSchema, match="'required' is given twice"):
            load_schema(schema)


def test_a_draft_and_definitions_beside_a_wrapped_schema_belong_to_it():
    reference, definitions = {"$ref": "#/$defs/a"}, {"$defs": {"a": SCHEMA}}
    wrapper = {"name": "a", "schema": reference, **definitions}
    for schema in wrapper, {"type": "json_schema", "json_schema": wrapper}:
        assert load_schema(schema).document == reference | definitions
    declared = {"$schema": DRAFT7, "name": "a", "schema": SCHEMA}
    assert load_schema(declared).document == {"$schema": DRAFT7, **SCHEMA}


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        ({"type": "object", "name": "f", "parameters": SCHEMA}, "itself (at #/parameters)"),
        ({"items": {"name": "a", "schema": SCHEMA}}, "itself (at #/items/schema)"),
        ({"json_schema": {"name": "a", "schema": SCHEMA, "required": []}}, "move it into"),
        ({"title": "Dune", "author": "Herbert"}, "every document is valid"),
        ({"description": "", "content": {"text/json": {"schema": SCHEMA}}}, "every document"),
        ({"$schema": DRAFT7, "definitions": {"a": SCHEMA}}, "every document is valid"),
        ({"$schema": DRAFT7, "type": "string", "nullable": True}, '"null"] (at #/nullable)'),
        ({"$schema": DRAFT7, "anyOf": [{"enum": ["a"], "nullable": True}] * 2}, 'write "anyOf"'),
    ],
)
def test_what_was_meant_to_assert_gets_one_warning(schema, warning):
    (message,) = warnings_of(schema)
    assert warning in message


@pytest.mark.parametrize(
    "schema",
    [
        {},
        True,
        {"items": {"description": "Anything."}},
        {"type": ["string", "null"], "nullable": True},
        {"$ref": "#/parameters", "parameters": {"type": "null"}},
    ],
)
def test_what_is_meant_to_be_open_gets_no_warning(schema):
    assert warnings_of(schema) == []
