"""Every tool parser that SGLang ships, from a request to the calls that the parser reads."""

# ruff: noqa: E402

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.stacks import require, tokenizer_for_parsers
from tests.stacks.stand_ins import sglang_stand_ins

require("sglang", "test-stacks")
sglang_stand_ins.install()

import sglang
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context

from constrain.integrations.requests import Request, ServedTokenizer
from constrain.integrations.sglang.calls import HOOKS
from constrain.integrations.sglang.tags import in_standard_form
from tests.stacks.calls import (
    ARGUMENTS,
    HARD_REPLIES,
    LOOSE,
    ONE_STRING,
    TREE,
    awkward_calls,
    check_list_of_trees,
    deltas_of,
    joined,
    shortest_call,
    shortest_reply,
    tools,
)

# `test_sglang_families.py` has those that need a tokenizer of their own.
PARSERS = sorted(
    FunctionCallParser.ToolCallParserEnum.keys() - {"beam", "ergo", "response_template"}
)
# Without the model's chat template, there is no format that these read.
ALWAYS_REFUSED = {"hunyuan", "muse"}
REFUSED_WITH_AUTO = ALWAYS_REFUSED | {
    *("cohere_command4", "dots", "gigachat3", "gigachat35", "gigachat4", "glm", "iquest_q1"),
    *("k2_horizon", "lfm2", "minicpm5", "step3", "zyphra_xml"),
}


@pytest.fixture(scope="module")
def tokenizer():
    load_plugins()
    with get_context().override_server_args(grammar_backend="constrain"):
        yield tokenizer_for_parsers(Path(sglang.__file__).parent / "srt" / "function_call")


@pytest.fixture(scope="module")
def served(tokenizer):
    return ServedTokenizer(tokenizer, len(tokenizer), [tokenizer.eos_token_id])


def constraint_for(name, tokenizer, request):
    """What the hook around the server's `_process_messages` makes of the parser's own."""

    def original(serving, request):
        parser = FunctionCallParser(request.tools, name, tokenizer=tokenizer)
        constraint = parser.get_structure_constraint(request.tool_choice)
        return SimpleNamespace(tool_call_constraint=constraint)

    serving = SimpleNamespace(
        tool_call_parser=name,
        _reasoning_detector=None,
        is_gpt_oss=False,
        tokenizer_manager=SimpleNamespace(tokenizer=tokenizer),
        _effective_tools=lambda request: request.tools,
    )
    [hook] = [hook for target, (hook, _) in HOOKS.items() if target.endswith("_process_messages")]
    return hook(original, serving, request).tool_call_constraint


@pytest.mark.parametrize("choice", ["auto", "required", "named"])
@pytest.mark.parametrize("name", PARSERS)
def test_a_call_is_held_to_its_schema_and_read_or_else_refused(tokenizer, served, name, choice):
    named = {"type": "function", "function": {"name": "trip"}}
    request = ChatCompletionRequest(
        messages=[], tools=tools(), tool_choice=named if choice == "named" else choice
    )
    if name in (REFUSED_WITH_AUTO if choice == "auto" else ALWAYS_REFUSED):
        with pytest.raises(ValueError, match="cannot be enforced"):
            constraint_for(name, tokenizer, request)
        return
    kind, value = constraint_for(name, tokenizer, request)
    if kind == "json_schema":
        assert json.dumps(ARGUMENTS, separators=",:") in shortest_call(
            tokenizer, served, "schema", value, choice
        )
        return
    tag = in_standard_form(value.model_dump_json(by_alias=True))
    text = shortest_call(tokenizer, served, kind, tag, choice)
    assert calls_in(name, tokenizer, request, text) == [("trip", ARGUMENTS)], text


def calls_in(name, tokenizer, request, text):
    text = f"<|start|>assistant{text}" if name == "gpt-oss" else text  # The server puts this back.
    parser = FunctionCallParser(request.tools, name, tokenizer, request.tool_choice)
    return [(one.name, json.loads(one.parameters)) for one in parser.parse_non_stream(text)[1]]


@pytest.mark.parametrize("parameters", LOOSE)
@pytest.mark.parametrize("name", sorted(set(PARSERS) - ALWAYS_REFUSED))
def test_arguments_are_an_object_whatever_the_schema_leaves_open(
    tokenizer, served, name, parameters
):
    request = ChatCompletionRequest(messages=[], tools=tools(parameters), tool_choice="required")
    kind, value = constraint_for(name, tokenizer, request)
    assert request.tools[0].function.parameters == parameters
    if kind == "json_schema":
        [call] = json.loads(shortest_reply(tokenizer, served, "schema", value, "required")[0])
        assert call["parameters"] == {}
        return
    tag = in_standard_form(value.model_dump_json(by_alias=True))
    text, _ = shortest_reply(tokenizer, served, kind, tag, "required")
    assert calls_in(name, tokenizer, request, text) == [("trip", {})], text


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string", "minLength": 4}, "&lt;", "&lt;"),
        ({"type": "string"}, "null", "null"),
        ({"type": "array"}, '["&quot;"]', ["&quot;"]),
        ({"type": ["integer", "null"]}, "7", 7),
        ({"anyOf": [{"type": "boolean"}, {"type": "array"}]}, "[]", []),
    ],
)
def test_mimo_hands_on_the_value_that_the_masks_passed(tokenizer, schema, text, value):
    request = ChatCompletionRequest(messages=[], tools=tools({"properties": {"a": schema}}))
    reply = (
        f"<tool_call>\n<function=trip>\n<parameter=a>{text}</parameter>\n</function>\n</tool_call>"
    )
    assert calls_in("mimo", tokenizer, request, reply) == [("trip", {"a": value})]


@pytest.mark.parametrize("name", sorted(set(PARSERS) - REFUSED_WITH_AUTO - {"qwen4"}))
def test_the_client_gets_the_values_that_the_masks_passed(tokenizer, served, name):
    def tag_for(parameters):
        request = ChatCompletionRequest(messages=[], tools=tools(parameters))
        kind, tag = constraint_for(name, tokenizer, request)
        return kind, in_standard_form(tag.model_dump_json(by_alias=True))

    for parameters, arguments, text in awkward_calls(tokenizer, served, tag_for):
        request = ChatCompletionRequest(messages=[], tools=tools(parameters))
        assert calls_in(name, tokenizer, request, text) == [("trip", arguments)]
        if name != "gpt-oss":
            assert streamed_calls(name, tokenizer, request, text) == [("trip", arguments)]


def streamed_calls(name, tokenizer, request, text):
    parser, pieces = FunctionCallParser(request.tools, name, tokenizer), []
    for piece, _ in deltas_of(tokenizer, text):
        for _, calls in parser.parse_stream_segments(piece, finished=not piece):
            pieces += [(one.tool_index, one.name, one.parameters) for one in calls]
    return joined(pieces)


@pytest.mark.parametrize(("name", "text", "strings"), HARD_REPLIES)
def test_no_call_is_lost_or_changed(tokenizer, name, text, strings):
    request = ChatCompletionRequest(messages=[], tools=tools(ONE_STRING))
    expected = [("trip", {"a": one}) for one in strings]
    assert FunctionCallParser(request.tools, name, tokenizer).has_tool_call(text)
    assert calls_in(name, tokenizer, request, text) == expected
    assert streamed_calls(name, tokenizer, request, text) == expected


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "trip"}}])
def test_a_reference_stays_within_its_tool(tokenizer, served, choice):
    request = ChatCompletionRequest(messages=[], tools=tools(TREE), tool_choice=choice)
    check_list_of_trees(tokenizer, served, constraint_for("gemma4", tokenizer, request)[1])


def test_two_tools_may_have_definitions_of_one_name(tokenizer, served):
    offered = []
    for name, value in [("trip", 1), ("go", 2)]:
        schema = {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"const": value}}}
        offered.append({"type": "function", "function": {"name": name, "parameters": schema}})
    request = ChatCompletionRequest(messages=[], tools=offered, tool_choice="required")
    kind, schema = constraint_for("gemma4", tokenizer, request)
    assert kind == "json_schema"  # The server reads nothing else here.
    grammar = Request("schema", schema).compile(served.vocabulary)
    for value in (1, 2):
        tokens = tokenizer.encode(json.dumps([{"name": "go", "parameters": {"a": value}}]))
        assert all(map(grammar.matcher().accept, tokens)) == (value == 2)


def test_a_tag_that_spells_the_keys_out_serves_only_for_simple_schemas(tokenizer):
    request = ChatCompletionRequest(messages=[], tools=tools())
    request.tools[0].function.parameters["dependentRequired"] = {"city": ["days"]}
    with pytest.raises(ValueError, match="cannot be enforced"):
        constraint_for("qwen4", tokenizer, request)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("pythonic", 'Well: [trip(city="Oslo", days=999)]'),
        ("qwen3_coder", "<tool_call><function=trip>\n<parameter=days>\n999"),
        ("inkling", '<|content_invoke_tool_json|>{"name":"trip","args":{"days":999'),
        ("inkling2", '<|message_model|><|content_invoke_tool_json|>{"name":"go"'),
        ("inkling", "<|content_invoke_tool_text|>Go."),
    ],
)
def test_a_call_that_begins_in_an_unusual_way_is_no_free_text(tokenizer, served, name, reply):
    _, tag = constraint_for(name, tokenizer, ChatCompletionRequest(messages=[], tools=tools()))
    grammar = Request(*served.constraint_of_tag(tag.model_dump_json())).compile(served.vocabulary)
    assert not all(map(grammar.matcher().accept, tokenizer.encode(reply)))


def test_a_response_format_that_is_not_strict_holds_too(tokenizer):
    schema = {"name": "answer", "schema": {"type": "boolean"}, "strict": False}
    form = {"type": "json_schema", "json_schema": schema}
    request = ChatCompletionRequest(messages=[], tools=tools(), response_format=form)
    constraint_for("qwen", tokenizer, request)
    parameters = request.to_sampling_params([], {}, renderer_handles_response_format=True)
    assert json.loads(parameters["json_schema"]) == {"type": "boolean"}


def test_the_operator_may_leave_arguments_free(tokenizer, monkeypatch):
    monkeypatch.setenv("SGLANG_TOOL_STRICT_LEVEL", "0")
    request = ChatCompletionRequest(messages=[], tools=tools())
    assert constraint_for("step3", tokenizer, request) is None
