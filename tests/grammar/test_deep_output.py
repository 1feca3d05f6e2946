"""However deep the masks let a document nest, final validation reads it."""

import json
import sys

import pydantic
import pytest

import constrain
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS
from tests.support.schemas import closed
from tests.support.walks import accepts, byte_vocabulary

DEEPEST = 1000
LIMITS = constrain.Limits(output_depth=DEEPEST)
STYLES = {format.style: name for name, format in FORMATS.items()}
ARRAYS = {"type": "array", "items": {"$ref": "#/$defs/arrays"}}


class Node(pydantic.BaseModel):
    a: "Node | None" = None


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    usual = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(usual)


def arrays(depth):
    return "[" * depth + "]" * depth


def objects(depth):
    return '{"a":' * (depth - 1) + "{}" + "}" * (depth - 1)


@pytest.mark.parametrize("schema", [{}, {"not": {"enum": [1, 2]}}])
def test_json(schema):
    grammar = constrain.compile(schema, byte_vocabulary(), limits=LIMITS)
    for nested in arrays, objects:
        assert accepts(grammar, nested(DEEPEST)) and not accepts(grammar, nested(DEEPEST + 1))
        assert grammar.validate(nested(DEEPEST)) == json.loads(nested(DEEPEST))


@pytest.mark.parametrize("format", STYLES.values())
def test_arguments_in_each_style(format):
    parameters = closed(a=ARRAYS) | {"$defs": {"arrays": ARRAYS}}
    tools = [{"name": "plan", "parameters": parameters}]
    options = {"format": format, "tool_choice": "required", "limits": LIMITS}
    grammar = constrain.compile_tools(tools, byte_vocabulary(), **options)
    arguments = {"a": json.loads(arrays(300))}
    text = write_calls([{"name": "plan", "arguments": arguments}], FORMATS[format])
    assert accepts(grammar, text)
    assert grammar.validate(text).calls[0].arguments == arguments


def test_a_python_type_nests_only_as_deep_as_pydantic_loads():
    tools = [{"name": "plan", "parameters": Node}]
    options = {"format": "hermes", "response_schema": Node, "limits": LIMITS}
    alone = constrain.compile(Node, byte_vocabulary(), limits=LIMITS)
    both = constrain.compile_tools(tools, byte_vocabulary(), **options)
    call = '<tool_call>\n{"name": "plan", "arguments": %s}\n</tool_call>'
    for grammar, frame in (alone, "%s"), (both, "%s"), (both, call):
        assert accepts(grammar, frame % objects(200)) and not accepts(grammar, frame % objects(201))
        assert grammar.validate(frame % objects(200))


def test_the_default_depth_leaves_the_recursion_limit_alone():
    sys.setrecursionlimit(900)
    constrain.compile({"items": {"title": "a schema of this test alone"}}, byte_vocabulary())
    assert sys.getrecursionlimit() == 900
