"""Every tool parser that vLLM ships, from a request to the calls that the parser reads."""

# ruff: noqa: E402

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.stacks import require, tokenizer_for_parsers

require("vllm", "test-stacks")
if not os.environ.get("TRITON_INTERPRET"):
    pytest.skip("needs the environment that `make test-stacks` sets", allow_module_level=True)

import vllm
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.parser_manager import ParserManager
from vllm.tool_parsers import ToolParserManager

from constrain.integrations.requests import Request, ServedTokenizer
from constrain.integrations.requests.calls import only_counting
from constrain.integrations.vllm import plugin
from tests.stacks.calls import (
    ARGUMENTS,
    HARD_REPLIES,
    HERMES_CALL,
    LOOSE,
    ONE_STRING,
    TREE,
    TRIP,
    XML_CALL,
    awkward_calls,
    check_list_of_trees,
    deltas_of,
    joined,
    shortest_call,
    shortest_reply,
    tools,
)
from tests.stacks.families import PARSED_IN_VLLM

# `test_vllm_families.py` has those that need a tokenizer of their own.
PARSERS = sorted(ToolParserManager.list_registered() - PARSED_IN_VLLM.keys())
# Without the model's chat template, there is no format that these read.
ALWAYS_REFUSED = {"dots", "inkling", "k2_horizon", "muse", "muse_glimmer", "musespark"}
REFUSED_WITH_AUTO = ALWAYS_REFUSED | {
    *("apertus", "gigachat3", "granite", "granite-20b-fc", "hunyuan_a13b", "internlm", "lfm2"),
    *("minicpm5", "olmo3", "phi4_mini_json", "seed_oss", "step3", "xlam", "zaya", "zaya_xml"),
}


@pytest.fixture(scope="module")
def tokenizer():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONSTRAIN_VLLM", "1")
        plugin.register()
    root = Path(vllm.__file__).parent
    return tokenizer_for_parsers(root / "parser", root / "tool_parsers")


@pytest.fixture(scope="module")
def served(tokenizer):
    return ServedTokenizer(tokenizer, len(tokenizer), [tokenizer.eos_token_id])


def adjusted(name, tokenizer, request, **settings):
    parser = ParserManager.get_parser(name, enable_auto_tools=True, **settings)
    return parser(tokenizer, request.tools).adjust_request(request), parser


def constraint_of(request):
    outputs = request.extract_structured_outputs()
    return ("schema", outputs.json) if outputs.json else ("structural_tag", outputs.structural_tag)


def grammar_of(request, served):
    return Request(*served.constraint_of_tag(constraint_of(request)[1])).compile(served.vocabulary)


@pytest.mark.parametrize("choice", ["auto", "required", "named"])
@pytest.mark.parametrize("name", PARSERS)
def test_a_call_is_held_to_its_schema_and_read_or_else_refused(tokenizer, served, name, choice):
    named = {"type": "function", "function": {"name": "trip"}}
    request = ChatCompletionRequest(
        messages=[], tools=tools(), tool_choice=named if choice == "named" else choice
    )
    if name in (REFUSED_WITH_AUTO if choice == "auto" else ALWAYS_REFUSED):
        with pytest.raises(VLLMValidationError, match="cannot be enforced"):
            adjusted(name, tokenizer, request)
        return
    request, parser = adjusted(name, tokenizer, request)
    text = shortest_call(tokenizer, served, *constraint_of(request), choice)
    *_, calls = parser(tokenizer, request.tools).parse(text, request, True, tokenizer.encode(text))
    assert [(one.name, json.loads(one.arguments)) for one in calls or ()] == [
        ("trip", ARGUMENTS)
    ], text


@pytest.mark.parametrize(
    ("name", "opener", "is_guided"),
    [
        ("qwen3_coder", "<tool_call>", True),
        ("deepseek_v4", "<｜DSML｜tool_calls>", False),
        ("deepseek_v41", "<｜DSML｜ calls>", False),
        ("mimo", "<tool_call>", False),
        ("minimax_m2", "<minimax:tool_call>", False),
    ],
)
def test_a_call_without_its_opener_is_no_free_text(tokenizer, served, name, opener, is_guided):
    request, _ = adjusted(name, tokenizer, ChatCompletionRequest(messages=[], tools=tools()))
    text = shortest_call(tokenizer, served, *constraint_of(request), "auto")
    grammar = grammar_of(request, served)
    bare = text.removeprefix(opener).lstrip()
    for reply, is_valid in [(bare, is_guided), (bare.replace("77", "999"), False)]:
        assert all(map(grammar.matcher().accept, tokenizer.encode(reply))) == is_valid


@pytest.mark.parametrize("name", ["deepseek_v3", "deepseek_v31"])
def test_a_later_call_without_its_opener_is_no_free_text(tokenizer, served, name):
    request, _ = adjusted(name, tokenizer, ChatCompletionRequest(messages=[], tools=tools()))
    text = shortest_call(tokenizer, served, *constraint_of(request), "auto")
    grammar = grammar_of(request, served)
    later = text.removeprefix("<｜tool▁calls▁begin｜>").replace("77", "999")
    assert not all(map(grammar.matcher().accept, tokenizer.encode(text + later)))


def test_a_parser_that_keeps_padding_gets_none(tokenizer, served):
    request, _ = adjusted("mimo", tokenizer, ChatCompletionRequest(messages=[], tools=tools()))
    text = shortest_call(tokenizer, served, *constraint_of(request), "auto")
    grammar = grammar_of(request, served)
    for padded in ("\nOslo", "Oslo\n"):
        reply = text.replace("Oslo", padded)
        assert not all(map(grammar.matcher().accept, tokenizer.encode(reply)))


@pytest.mark.parametrize("name", ["pythonic", "xlam"])
def test_a_named_tool_may_have_the_schema_of_the_response_format(tokenizer, name):
    request = ChatCompletionRequest(
        messages=[],
        tools=tools(),
        tool_choice={"type": "function", "function": {"name": "trip"}},
        response_format={"type": "json_schema", "json_schema": {"name": "trip", "schema": TRIP}},
    )
    assert constraint_of(adjusted(name, tokenizer, request)[0]) == ("schema", TRIP)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_are_held_to_their_schemas(tokenizer, served, mode):
    offered = [{"type": "function", "name": name, "parameters": TRIP} for name in ("go", "trip")]
    allowed = [{"type": "function", "name": "trip"}]
    choice = {"type": "allowed_tools", "mode": mode, "tools": allowed}
    request = ResponsesRequest(input="", tools=offered, tool_choice=choice)
    request, _ = adjusted("hermes", tokenizer, request)
    assert '"trip"' in shortest_call(tokenizer, served, *constraint_of(request), mode)


@pytest.mark.parametrize("parameters", LOOSE)
@pytest.mark.parametrize("name", sorted(set(PARSERS) - ALWAYS_REFUSED))
def test_arguments_are_an_object_whatever_the_schema_leaves_open(
    tokenizer, served, name, parameters
):
    request = ChatCompletionRequest(messages=[], tools=tools(parameters), tool_choice="required")
    request, parser = adjusted(name, tokenizer, request)
    assert request.tools[0].function.parameters == parameters
    text, _ = shortest_reply(tokenizer, served, *constraint_of(request), "required")
    *_, calls = parser(tokenizer, request.tools).parse(text, request, True, tokenizer.encode(text))
    assert [json.loads(one.arguments) for one in calls or ()] == [{}], text


@pytest.mark.parametrize("name", sorted(set(PARSERS) - REFUSED_WITH_AUTO))
def test_the_client_gets_the_values_that_the_masks_passed(tokenizer, served, name):
    def constraint_for(parameters):
        request = ChatCompletionRequest(messages=[], tools=tools(parameters))
        return constraint_of(adjusted(name, tokenizer, request)[0])

    for parameters, arguments, text in awkward_calls(tokenizer, served, constraint_for):
        request = ChatCompletionRequest(messages=[], tools=tools(parameters))
        _, parser = adjusted(name, tokenizer, request)
        assert calls_in(parser, tokenizer, request, text) == [("trip", arguments)]
        assert joined(pieces_of(parser, tokenizer, request, text)) == [("trip", arguments)]


def calls_in(parser, tokenizer, request, text):
    *_, calls = parser(tokenizer, request.tools).parse(text, request, True, tokenizer.encode(text))
    return [(one.name, json.loads(one.arguments)) for one in calls or ()]


def pieces_of(parser, tokenizer, request, text):
    stream, pieces = parser(tokenizer, request.tools), []
    for piece, tokens in deltas_of(tokenizer, text):
        if delta := stream.parse_delta(piece, tokens, request, [], finished=not piece):
            assert request.include_reasoning or not delta.reasoning
            pieces += [
                (one.index, one.function.name, one.function.arguments) for one in delta.tool_calls
            ]
    return pieces


@pytest.mark.parametrize(("name", "text", "strings"), HARD_REPLIES)
def test_no_call_is_lost_or_changed(tokenizer, name, text, strings):
    request = ChatCompletionRequest(messages=[], tools=tools(ONE_STRING))
    request, parser = adjusted(name, tokenizer, request)
    expected = [("trip", {"a": one}) for one in strings]
    assert calls_in(parser, tokenizer, request, text) == expected
    assert joined(pieces_of(parser, tokenizer, request, text)) == expected


def test_arguments_are_streamed_as_they_come(tokenizer):
    request = ChatCompletionRequest(messages=[], tools=tools(ONE_STRING))
    request, parser = adjusted("qwen3_coder", tokenizer, request)
    pieces = pieces_of(parser, tokenizer, request, XML_CALL % ("word " * 200))
    assert max(len(arguments or "") for *_, arguments in pieces) < 50


@pytest.mark.parametrize("is_shown", [True, False])
def test_a_call_that_a_thought_tries_out_is_not_the_real_one(tokenizer, is_shown):
    request = ChatCompletionRequest(
        messages=[], tools=tools(ONE_STRING), include_reasoning=is_shown
    )
    request, parser = adjusted("hermes", tokenizer, request, reasoning_parser_name="deepseek_r1")
    tried, real = (HERMES_CALL % json.dumps({"a": one}) for one in "12")
    text = f"<think>{tried}</think>{real}"
    assert calls_in(parser, tokenizer, request, text) == [("trip", {"a": "2"})]
    assert joined(pieces_of(parser, tokenizer, request, text)) == [("trip", {"a": "2"})]


@pytest.mark.parametrize(("name", "key"), [("xlam", "parameters"), ("mistral", "arguments")])
def test_a_reference_stays_within_its_tool(tokenizer, served, name, key):
    request = ChatCompletionRequest(messages=[], tools=tools(TREE), tool_choice="required")
    _, schema = constraint_of(adjusted(name, tokenizer, request)[0])
    check_list_of_trees(tokenizer, served, schema, key)


def test_parameters_of_another_type_are_refused(tokenizer):
    request = ChatCompletionRequest(messages=[], tools=tools({"type": "integer"}))
    with pytest.raises(VLLMValidationError, match="'trip' must be an object"):
        adjusted("hermes", tokenizer, request)


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "web_search_preview"},
        {"type": "mcp", "server_label": "wiki", "name": "search"},
        {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "mcp", "server_label": "wiki"}],
        },
    ],
)
def test_functions_are_held_where_the_choice_names_a_hosted_tool(tokenizer, served, choice):
    offered = [{"type": "function", "name": "trip", "parameters": TRIP}]
    offered += [{"type": "web_search_preview"}, {"type": "mcp", "server_label": "wiki"}]
    request = ResponsesRequest(input="", tools=offered, tool_choice=choice)
    request, _ = adjusted("hermes", tokenizer, request)
    assert '"trip"' in shortest_call(tokenizer, served, *constraint_of(request), "auto")


def test_counting_tokens_needs_no_constraint(tokenizer):
    async def count():
        return adjusted("xlam", tokenizer, ChatCompletionRequest(messages=[], tools=tools()))[0]

    assert asyncio.run(only_counting(count)).extract_structured_outputs() is None


def test_the_responses_route_is_held_too(tokenizer, served):
    tool = {"type": "function", "name": "trip", "parameters": TRIP}
    request, _ = adjusted("gemma4", tokenizer, ResponsesRequest(input="", tools=[tool]))
    assert shortest_call(tokenizer, served, *constraint_of(request), "auto").startswith(
        "<|tool_call>"
    )


def test_a_document_may_take_the_place_of_calls(tokenizer, served):
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "boolean"}}}
    request = ChatCompletionRequest(messages=[], tools=tools(), response_format=form)
    _, given = served.constraint_of_tag(constraint_of(adjusted("gemma4", tokenizer, request)[0])[1])
    assert (given.tool_choice, given.response_schema) == ("auto", {"type": "boolean"})


def test_the_operator_may_leave_arguments_free(tokenizer):
    request = ChatCompletionRequest(messages=[], tools=tools())
    request, _ = adjusted("xlam", tokenizer, request, tool_strict_level="auto")
    assert request.extract_structured_outputs() is None


def test_the_chat_templates_format_serves_a_parser_that_reads_no_known_one(tokenizer, monkeypatch):
    template = (
        "{% for message in messages %}{{ message.role }}: {{ message.content or '' }}"
        "{% for call in message.tool_calls or [] %}<longcat_tool_call>{{ call.function | tojson }}"
        "</longcat_tool_call>{% endfor %}<|the end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    monkeypatch.setattr(tokenizer, "chat_template", template)
    monkeypatch.setattr(ToolParserManager.get_tool_parser("longcat"), "structural_tag_model", None)
    served = ServedTokenizer(tokenizer, len(tokenizer), [tokenizer.eos_token_id])
    request, _ = adjusted("longcat", tokenizer, ChatCompletionRequest(messages=[], tools=tools()))
    text = shortest_call(tokenizer, served, *constraint_of(request), "auto")
    assert text.startswith("<longcat_tool_call>")
