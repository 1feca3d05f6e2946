"""Completions and Responses from a real server."""

import json
import re

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from constrain.server.routes.responses import Responses
from tests.support.models import REVIEW, assert_valid
from tests.support.serving import HELLO, TOOLS, WEATHER, serving, text_of, token

FUNCTION = {"type": "function", "name": "weather", "parameters": WEATHER, "strict": True}
SEEDED = {"model": "tiny", "extra_body": {"seed": 0}}


@pytest.fixture(scope="module")
def client():
    with serving(reasoning_marker="</think>") as client:
        yield client


def test_completions_take_the_prompt_as_it_is(client):
    fields = {
        "model": "tiny",
        "n": 2,
        "seed": 0,
        "max_tokens": 40,
        "extra_body": {"guided_json": REVIEW},
    }
    whole = client.completions.create(prompt=["a", "b c"], **fields)
    texts = [""] * 4
    for chunk in client.completions.create(prompt=["a", "b c"], stream=True, **fields):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in whole.choices]
    for text in texts:
        assert_valid(text, REVIEW)
    by_ids = client.completions.create(
        prompt=[int(token("▁")), int(token("a"))], echo=True, **fields
    )
    assert [choice.text for choice in by_ids.choices] == ["a" + text for text in texts[:2]]


def test_a_completion_keeps_its_leading_space_and_lists_its_tokens(client):
    fields = {"guided_regex": " [a-z]{3}"}
    [choice] = client.completions.create(
        model="tiny", prompt="a", logprobs=2, extra_body=fields
    ).choices
    assert re.fullmatch(" [a-z]{3}", choice.text) and choice.finish_reason == "stop"
    listed = choice.logprobs
    assert [
        choice.text[start:][: len(text)]
        for start, text in zip(listed.text_offset, listed.tokens, strict=True)
    ] == listed.tokens
    assert [
        top[text] for top, text in zip(listed.top_logprobs, listed.tokens, strict=True)
    ] == listed.token_logprobs


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [10**6]},
        {"prompt": [-1]},
        {"prompt": []},
        {"suffix": "a"},
        {"best_of": 2},
        {"echo": True, "logprobs": 1},
    ],
)
def test_completions_that_are_refused(client, fields):
    with pytest.raises(openai.BadRequestError):
        client.completions.create(**{"model": "tiny", "prompt": "a", **fields})


def respond(client, **fields):
    """The response, once it is known that it and its events have the shapes of the API."""
    fields = {"input": "Hello", "max_output_tokens": 120, **SEEDED, **fields}
    whole = Response.model_validate_json(client.responses.with_raw_response.create(**fields).text)
    lines = client.responses.with_raw_response.create(
        stream=True, **fields
    ).http_response.iter_lines()
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    events = [adapter.validate_json(line[6:]) for line in lines if line.startswith("data: ")]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{whole.status}"
    for index, item in enumerate(whole.output):
        text = (
            item.content[0].text
            if hasattr(item, "content")
            else getattr(item, "arguments", None) or item.input
        )
        deltas = (
            event.delta
            for event in events
            if event.type.endswith(".delta") and event.output_index == index
        )
        assert "".join(deltas) == text
    return whole


def test_a_response_with_a_schema_after_reasoning(client):
    format = {"type": "json_schema", "name": "review", "schema": REVIEW, "strict": True}
    response = respond(
        client, text={"format": format, "verbosity": "low"}, instructions="Be brief."
    )
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert_valid(response.output_text, REVIEW)
    assert (response.status, response.forced[0]) == ("incomplete", "/reasoning")
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens


def test_the_helpers_of_the_client_parse_a_stream():
    class Verdict(pydantic.BaseModel):
        good: bool

    with (
        serving() as client,
        client.responses.stream(input=HELLO, text_format=Verdict, **SEEDED) as stream,
    ):
        assert isinstance(stream.get_final_response().output_parsed, Verdict)


def test_a_loop_with_a_function(client):
    response = respond(
        client, tools=[FUNCTION], tool_choice={"type": "function", "name": "weather"}
    )
    call = response.output[-1]
    assert_valid(call.arguments, WEATHER)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    later = respond(client, tools=[FUNCTION], input=[*HELLO, *response.output, result])
    assert later.usage.input_tokens > response.usage.input_tokens + len(call.arguments) // 3


@pytest.mark.parametrize(
    ("format", "pattern"),
    [
        (
            {"type": "grammar", "syntax": "lark", "definition": 'start: "(" start ")" | "\\"}"'},
            r'\(*"\}\)*',
        ),
        ({"type": "grammar", "syntax": "regex", "definition": r'\\"[a-z]{2}'}, r'\\"[a-z]{2}'),
        ({"type": "text"}, "(?s).*"),
    ],
)
def test_custom_tools(client, format, pattern):
    tools = [FUNCTION, {"type": "custom", "name": "run", "format": format}]
    response = respond(client, tools=tools, tool_choice={"type": "custom", "name": "run"})
    call = response.output[-1]
    assert (call.type, call.name) == ("custom_tool_call", "run") and re.fullmatch(
        pattern, call.input
    )
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
    assert respond(client, tools=tools, input=[*HELLO, call, result]).output


SHELL = {"type": "grammar", "syntax": "lark", "definition": r'start: "echo \"" /[a-z]/ "\"\nls"'}
NAMESPACE = {
    "type": "namespace",
    "name": "mcp__sky",
    "description": "All about the sky.",
    "tools": [
        FUNCTION | {"defer_loading": True, "output_schema": {"type": "object"}},
        {"type": "custom", "name": "shell", "format": SHELL, "defer_loading": True},
    ],
}
AS_CODEX = {
    "tools": [
        FUNCTION | {"name": "plan", "defer_loading": False},
        NAMESPACE,
        {"type": "web_search", "external_web_access": False},
        {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
        {"type": "local_shell"},
    ],
    "include": ["reasoning.encrypted_content"],
    "reasoning": {"summary": "auto"},
    "store": False,
    "prompt_cache_key": "a",
    "extra_body": {"seed": 0, "client_metadata": {"x-codex-installation-id": "a"}},
}


def test_what_codex_sends(client):
    history = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    ]
    for kind, name in ("function", "weather"), ("custom", "shell"):
        response = respond(
            client, input=history, tool_choice={"type": kind, "name": name}, **AS_CODEX
        )
        call = response.output[-1]
        assert (call.namespace, call.name) == ("mcp__sky", name)
        assert sum("built-in tool" in one for one in response.warnings) == 3
        history += [call, {"type": f"{call.type}_output", "call_id": call.call_id, "output": "Ok"}]
    assert re.fullmatch('echo "[a-z]"\nls', call.input)
    plain = respond(client, tool_choice={"type": "function", "name": "plan"}, **AS_CODEX)
    assert plain.output[-1].namespace is None


def test_the_model_is_shown_namespaces_and_past_calls_but_no_built_in_tool():
    items = [
        *HELLO,
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "rain"}},
        {"type": "local_shell_call", "call_id": "s", "action": {"command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "s", "output": "a.txt"},
        {"type": "tool_search_call", "call_id": "t", "arguments": {}},
        {"type": "tool_search_output", "tools": [NAMESPACE, FUNCTION | {"name": "found"}]},
        {"type": "function_call", "call_id": "f", "namespace": "mcp__sky", "name": "weather"},
    ]
    request = Responses({"input": items, "tools": AS_CODEX["tools"]}, "tiny").request
    shown = [tool["function"] for tool in request.shown_tools]
    assert [one["name"] for one in shown] == ["plan", "mcp__sky.weather", "mcp__sky.shell", "found"]
    assert str(shown).count("All about the sky.") == 1
    said = [
        (one.content, *(call.function.name for call in one.tool_calls)) for one in request.messages
    ]
    assert said[1:] == [
        ("", "web_search"),
        ("completed",),
        ("", "local_shell"),
        ("a.txt",),
        ("", "mcp__sky.weather"),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": 'root ::= "1" | "2"'},
        {"ebnf": 'root ::= "1" | "2"'},
        {"regex": "[12]", "grammar": ""},
        {
            "json_schema": {"type": "integer", "enum": [1, 2]},
            "response_format": {"type": "json_object"},
        },
        {"json_schema": '{"type": "integer", "enum": [1, 2]}'},
    ],
)
def test_the_constraints_of_other_servers(client, fields):
    assert text_of(client, **fields) in ("1", "2")
    [choice] = client.completions.create(model="tiny", prompt="a", extra_body=fields).choices
    assert choice.text.strip() in ("1", "2")
    with pytest.raises(openai.BadRequestError, match="conflict"):
        text_of(client, guided_choice=["a"], **fields)


def test_kimi_s_ids_count_on_from_the_history():
    messages = list(HELLO)
    choice = {"type": "function", "function": {"name": "clock"}}
    with serving("smollm2", call_format="kimi") as client:
        for turn in range(3):
            reply = client.chat.completions.create(
                messages=messages, tools=TOOLS, tool_choice=choice, max_tokens=80, **SEEDED
            )
            [call] = (message := reply.choices[0].message).tool_calls
            assert call.id == f"functions.clock:{turn}"
            messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "Noon"}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "a"}, "previous_response_id"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input.0"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "a"}]}]},
            "input",
        ),
        ({"tools": [{"type": "funktion", "name": "f"}]}, "tools.0.type"),
        ({"tools": [{"type": "namespace", "name": "n"}]}, "tools"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input.0"),
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": False}}},
            "text.format",
        ),
        ({"text": {"grammar": "a"}}, "text"),
        ({"max_output_tokens": 1}, "max_output_tokens"),
        ({"guided_whitespace_pattern": " "}, "guided_whitespace_pattern"),
    ],
)
def test_responses_that_are_refused(client, fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(
            model="tiny", input="Hello", extra_body=json.loads(json.dumps(fields))
        )
    assert raised.value.param == param
