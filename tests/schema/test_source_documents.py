"""Several documents in one grammar: tools and registries."""

import pickle

import pytest
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

import constrain
from constrain import InvalidOutput, InvalidSchema, LimitExceeded, Limits
from tests.support.walks import byte_vocabulary

PARAMETERS = {"properties": {"a": {"type": "null"}}, "required": ["a"]}
ANCHORED = {"$defs": {"a": {"$anchor": "a", "type": "null"}}}


def retrieve(uri):
    return DRAFT7.create_resource({"definitions": {"a": {"$id": "#a", "type": "null"}}})


@pytest.mark.parametrize(
    "registry",
    [
        {"urn:b": ANCHORED},
        Registry().with_resource("urn:b", retrieve("")),
        Registry().with_resources([("urn:b", retrieve("")), ("urn:c", Resource.opaque(1))]).crawl(),
        Registry(retrieve=retrieve),
    ],
)
def test_a_grammar_with_a_registry_can_be_pickled(registry):
    grammar = constrain.compile({"$ref": "urn:b#a"}, byte_vocabulary(), registry=registry)
    copy = pickle.loads(pickle.dumps(grammar))
    assert copy.validate("null") is None
    with pytest.raises(InvalidOutput):
        copy.validate("1")


@pytest.mark.parametrize(
    ("schema", "registry", "cause"),
    [
        (True, {"a": {"$id": 5, "$schema": [1]}}, "in 'a': .schema must be a string"),
        (True, {"a": "{"}, "in 'a': the schema is not JSON"),
        (True, {5: {}}, "a key of the registry is a URI"),
        ({"$ref": "a"}, {"a": {"$id": "http://[host]/a"}}, "not a valid URI"),
        ({"$id": "http://[host]/a", "items": {"$id": "b"}}, None, "valid URI .at #/.id"),
        ({"$id": "a", "items": {"$id": "http://[host]/b"}}, None, "valid URI .at #/items/.id"),
        ({"$id": "a", "$ref": "../b"}, {"b": {}}, "outside the schema's folder"),
    ],
)
def test_a_faulty_identifier_or_registry_is_refused(schema, registry, cause):
    with pytest.raises(InvalidSchema, match=cause):
        constrain.compile(schema, byte_vocabulary(), registry=registry)


@pytest.mark.parametrize("limit", [{"work": 100_000}, {"schema_bytes": 100_000}])
def test_documents_share_the_limits(limit):
    def with_tools(count):
        tools = [{"name": f"t{index}", "parameters": document} for index in range(count)]
        constrain.compile_tools(tools, byte_vocabulary(), limits=Limits(**limit))

    def with_registry(count):
        registry = {f"urn:{index}": document for index in range(count)}
        constrain.compile(True, byte_vocabulary(), registry=registry, limits=Limits(**limit))

    document = {"type": "object", "$defs": {str(index): {} for index in range(1000)}}
    for compile_with in with_tools, with_registry:
        compile_with(3)
        with pytest.raises(LimitExceeded, match=next(iter(limit))):
            compile_with(20)


def test_the_size_of_a_choice_is_limited():
    constrain.compile_choice(["éé", "a"], byte_vocabulary(), limits=Limits(schema_bytes=5))
    with pytest.raises(LimitExceeded, match="schema_bytes"):
        constrain.compile_choice(["éé", "ab"], byte_vocabulary(), limits=Limits(schema_bytes=5))


def arguments_of(tool, text):
    grammar = constrain.compile_tools([{"name": "f", **tool}], byte_vocabulary())
    reply = grammar.validate(f'<tool_call>{{"name": "f", "arguments": {text}}}</tool_call>')
    return reply.calls[0].arguments


@pytest.mark.parametrize("key", ["parameters_json_schema", "schema"])
def test_other_names_for_parameters(key):
    assert arguments_of({key: PARAMETERS}, '{"a": null}') == {"a": None}


@pytest.mark.parametrize(
    "tool",
    [{"paramaters": int}, {"arguments": [{"name": "a"}]}, {"signature": PARAMETERS}, PARAMETERS],
)
def test_misplaced_parameters_are_not_taken_for_none(tool):
    with pytest.raises(InvalidSchema, match="belongs under 'parameters'.*#/tools/0"):
        arguments_of(tool, "{}")


def test_a_tool_may_have_no_parameters():
    tool = {"description": "a", "strict": True, "parameters": None, "outputSchema": PARAMETERS}
    assert arguments_of(tool | {"priorities": [1], "metadata": PARAMETERS}, "{}") == {}
    assert arguments_of(tool | {"cache_control": {"type": "ephemeral"}}, "{}") == {}
