import json
import lzma
import pickle

import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT7

import constrain
from constrain.errors import InvalidOutput, InvalidSchema
from constrain.schema.validation import Validator, explain_invalid_schema, values
from tests.support.walks import byte_vocabulary

DRAFTS = {
    "draft4": "http://json-schema.org/draft-04/schema#",
    "draft6": "https://json-schema.org/draft-06/schema",
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema#",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}


def accepts(schema, text, registry=None):
    try:
        Validator(schema, registry).validate(text)
    except InvalidOutput:
        return False
    return True


def under(draft, schema):
    return {"$schema": DRAFTS[draft], **schema} if isinstance(schema, dict) else schema


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("NaN", "NaN is not a number"),
        ("[-Infinity]", "Infinity is not a number"),
        ("1e999", "too large"),
        ('{"a": 1, "\\u0061": 2}', "'a' appears twice"),
        ('{"\\udc00": 1}', "lone surrogate"),
        ('"\ud800"', "lone surrogate"),
        ('{"a":\n 1,}', "line 2 column 4"),
        ('"\n"', "control character"),
        ("", "Expecting value"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_only_strict_json_passes(text, cause):
    with pytest.raises(InvalidOutput, match=cause):
        Validator(True).validate(text)


def test_returns_the_value():
    assert Validator({}).validate('["\\ud83d\\ude00", "\\\\ud800", 1.5]') == ["😀", "\\ud800", 1.5]


def test_a_failure_names_its_cause_and_place():
    row = {"anyOf": [{"type": "null"}, {"properties": {"a/b": {"minimum": 3}}}]}
    with pytest.raises(InvalidOutput, match=r"2 is less than the minimum of 3 \(at #/1/a~1b\)"):
        Validator({"items": row}).validate('[null, {"a/b": 2}]')


LETTERS = r"^\p{L}+$"


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, "19.99", "0.10000000000000000001"),
        ({"multipleOf": 0.03}, "12345678901234567890.12", "12345678901234567890.13"),
        ({"multipleOf": 1e-300}, "1e300", "1e-999999999999"),
        ({"multipleOf": 3}, "0e999999999999", "1e22"),
        ({"const": [{"a": 1}]}, '[{"a": 1.0}]', '[{"a": true}]'),
        ({"enum": [0, [False]]}, "[false]", "false"),
        ({"uniqueItems": True}, "[[1], [true]]", "[[1], [true], [1.0]]"),
        ({"pattern": r"^\d$"}, '"1"', '"٣"'),
        ({"pattern": "^a$"}, '"a"', '"a\\n"'),
        ({"pattern": r"^\_\:$"}, '"_:"', '"_"'),
        (
            {"patternProperties": {LETTERS: {}}, "additionalProperties": False},
            '{"é": 1}',
            '{"1": 1}',
        ),
        (
            {"allOf": [{"patternProperties": {LETTERS: {}}}], "unevaluatedProperties": False},
            '{"é": 1}',
            '{"1": 1}',
        ),
        ({"items": [{"type": "null"}], "additionalItems": False}, "[null]", "[null, null]"),
        ({"dependencies": {"a": ["b"], "c": False}}, '{"a": 1, "b": 1}', '{"a": 1}'),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"maximum": 1, "exclusiveMaximum": False}, "1", "2"),
        ({"$schema": "urn:unknown", "prefixItems": [False]}, "[]", "[1]"),
        ({"items": [{"$anchor": "a", "type": "array"}], "$ref": "#a"}, "[]", "1"),
        (under("draft4", {"format": "uuid", "const": 1}), "2", '"a"'),
        (under("draft7", {"$defs": {"a": {"$id": "#a", "const": 1}}, "$ref": "#a"}), "1", "2"),
        (under("draft4", {"type": "integer"}), "1", "1.0"),
        (under("draft6", {"if": True, "then": False, "const": 1}), "1", "2"),
        (under("draft7", {"contains": {"const": 1}, "minContains": 0}), "[1]", "[]"),
        (under("draft2019-09", {"contains": True, "unevaluatedItems": {"const": 1}}), "[1]", "[2]"),
        (
            under("draft2019-09", {"items": {"$recursiveRef": "#"}, "$recursiveAnchor": True})
            | {"type": "array"},
            "[[]]",
            "[[1]]",
        ),
        ({"not": {"$id": "urn:a", "$ref": "#/$defs/b", "$defs": {"b": {"const": 1}}}}, "2", "1"),
        ({"$ref": DRAFTS["draft7"]}, '{"type": "null"}', '{"type": "nil"}'),
    ],
)
def test_semantics(schema, valid, invalid):
    assert accepts(schema, valid)
    assert not accepts(schema, invalid)


@pytest.mark.parametrize("draft", DRAFTS)
def test_siblings_of_a_reference_count_from_2019(draft):
    schema = {"definitions": {"a": {}}, "$ref": "#/definitions/a", "type": "null"}
    assert accepts(under(draft, schema), "1") == (draft in ("draft4", "draft6", "draft7"))


def test_a_referenced_resource_keeps_its_draft_and_our_extensions():
    inner = {"prefixItems": [False], "multipleOf": 0.01, "pattern": LETTERS, "format": "hostname"}
    resource = DRAFT7.create_resource(under("draft7", {"definitions": {"a": inner}}))
    registry = Registry().with_resource("urn:old", resource)
    texts = ["[1]", "19.99", '"a"', '"1"', '"é"']
    verdicts = [accepts({"$ref": "urn:old#/definitions/a"}, text, registry) for text in texts]
    assert verdicts == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "urn:absent"}, "cannot be resolved"),
        ({"allOf": [{"$ref": "#"}]}, "leads back to itself"),
        ({"minLength": "3"}, "#/minLength"),
        ({"pattern": "("}, "not an ECMA-262 pattern"),
    ],
)
def test_a_fault_in_the_schema_is_not_blamed_on_the_output(schema, cause):
    with pytest.raises(InvalidSchema, match=cause):
        Validator(schema).validate('"a"')


def test_deep_documents_take_neither_the_stack_nor_exponential_time():
    links = {str(index): {"allOf": [{"$ref": f"#/$defs/{index + 1}"}]} for index in range(30)}
    branches = [{"items": {"$ref": "#"}, "minItems": count} for count in (0, 1)]
    links["30"] = {"type": "array", "anyOf": branches, "unevaluatedItems": False}
    schema = {"$defs": links, "$ref": "#/$defs/0"}
    assert accepts(schema, "[" * 200 + "]" * 200)
    assert not accepts(schema, "[" * 200 + "1" + "]" * 200)


def test_explains_an_invalid_schema():
    error = explain_invalid_schema({"properties": {"a/b": {"required": "c"}}})
    assert error.pointer == "/properties/a~1b/required"
    assert "array" in error.reason
    older = {"items": [{}], "minimum": 0, "exclusiveMinimum": True, "pattern": LETTERS}
    assert explain_invalid_schema(older) is None
    assert explain_invalid_schema(under("draft2020-12", older)) is not None


def test_pickles_after_use():
    validator = Validator({"type": "integer"})
    assert validator.validate("1") == pickle.loads(pickle.dumps(validator)).validate("1")


@pytest.mark.parametrize("draft", ["draft4", "draft7", "draft2020-12"])
def test_the_official_suite(shared_data, draft):
    # These expect unchecked formats, custom vocabularies or optional keywords.
    left_out = {"format", "content", "dependencies-compatibility", "vocabulary"}
    folder = shared_data / "json-schema-test-suite" / draft
    checked = 0
    for path in [*folder.glob("*.json"), *folder.glob("optional/*.json")]:
        for group in [] if path.stem in left_out else json.loads(path.read_text(encoding="utf-8")):
            for case in group["tests"]:
                try:
                    verdict = accepts(under(draft, group["schema"]), json.dumps(case["data"]))
                except InvalidSchema:  # The suite's remote documents are not at hand.
                    assert "localhost:1234" in json.dumps(group["schema"])
                    continue
                assert verdict == case["valid"], (group["description"], case["description"])
                checked += 1
    assert checked > 600


def test_agrees_with_the_labels_of_maskbench(shared_data):
    with lzma.open(shared_data / "maskbench.jsonl.xz", "rt", encoding="utf-8") as lines:
        cases = [json.loads(line) for index, line in enumerate(lines) if index % 10 == 0]
    for case in cases:
        for test in case["tests"]:
            assert accepts(case["schema"], json.dumps(test["data"])) == test["valid"], case["id"]


@pytest.mark.parametrize(
    ("items", "value"),
    [
        ({"enum": list(range(100_000))}, 99_999),
        ({"anyOf": [{"const": f"c{n}"} for n in range(2000)]}, "c1999"),
        ({"oneOf": [{"$ref": f"#/$defs/{n}"} for n in range(500)]}, {"version": 1, "kind": 499}),
    ],
    ids=["enum", "constants", "discriminator"],
)
def test_long_lists_are_not_searched_for_each_value(items, value):
    tagged = {
        str(n): {"properties": {"version": {"const": 1}, "kind": {"const": n}}} for n in range(500)
    }
    assert accepts({"items": items, "$defs": tagged}, json.dumps([value] * 1000))


@pytest.mark.parametrize(
    ("draft", "branch", "valid", "invalid"),
    [
        ("draft2020-12", {"const": 1.0}, [2, 2.0], [1, True, 20]),
        ("draft2020-12", {"enum": [True, [1]]}, [1, True, [1.0]], [False, [True]]),
        ("draft2020-12", {"properties": {"a": {"const": 1}}}, ["b", {}, {"a": 1}], [1, {"a": 2}]),
        ("draft2020-12", {"$ref": "#/definitions/text", "const": "a"}, ["a"], ["b"]),
        ("draft7", {"$ref": "#/definitions/text", "const": "a"}, ["a", "b"], [None]),
        ("draft4", {"const": "a"}, ["a", "b"], [1]),
    ],
)
def test_the_index_of_a_union_keeps_its_meaning(draft, branch, valid, invalid):
    branches = [{"enum": [n]} for n in range(20)] + [branch]
    schema = under(draft, {"oneOf": branches, "definitions": {"text": {"type": "string"}}})
    assert [each for each in valid + invalid if accepts(schema, json.dumps(each))] == valid


def test_every_match_in_a_long_union_evaluates_its_keys():
    branches = [{"properties": {"kind": {"const": n // 2}, f"k{n}": True}} for n in range(20)]
    schema = {"anyOf": branches, "unevaluatedProperties": False}
    assert accepts(schema, '{"kind": 1, "k2": 0, "k3": 0}')
    assert not accepts(schema, '{"kind": 1, "k2": 0, "k4": 0}')


@pytest.mark.parametrize("unread", [5, {"a": {"$ref": "#/nowhere"}}, {"a": {"enum": 1}}])
def test_a_long_union_passes_over_a_fault_that_no_value_reaches(unread):
    branches = [{"type": "string", "properties": unread}, *({"const": each} for each in range(9))]
    assert Validator({"anyOf": branches}).validate('"a"') == "a"


def test_where_time_runs_out_the_masks_can_still_say_yes(monkeypatch):
    monkeypatch.setattr(values, "_SECONDS", -1)
    schema = {"type": "array", "items": {"type": "integer"}}
    grammar = constrain.compile(schema, byte_vocabulary())
    assert grammar.validate(json.dumps([1] * 50)) == [1] * 50
    with pytest.raises(constrain.LimitExceeded, match="too long"):
        grammar.validate(json.dumps([1] * 50 + [None]))


def test_a_pointer_within_a_resource_does_not_lead_to_the_root():
    inner = {"$id": "urn:inner", "$defs": {"a": {"type": "null"}, "b": {"$ref": "#/$defs/a"}}}
    schema = {"$defs": {"a": {"type": "string"}, "inner": inner}, "$ref": "#/$defs/inner/$defs/b"}
    assert accepts(schema, "null") and not accepts(schema, '""')
