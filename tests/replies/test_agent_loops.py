"""A reply goes back into the conversation, and a history reaches any template as it needs it."""

import copy
import json

import pytest

import constrain
from constrain.generation.inputs.prompts import Offer, encode_prompts, list_prompts
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS
from tests.replies.test_chat_templates import PAIRS, QUESTION, TOOLS, template
from tests.support import vocabularies
from tests.support.models import tiny_model
from tests.support.walks import byte_vocabulary

ARGUMENTS = {"place": "Tromsø", "days": 3}
NINE = "{% if each.id | length != 9 %}{{ raise_exception('nine') }}{% endif %}"


def history(arguments, **fields):
    function = {"name": "get_weather", "arguments": arguments}
    call = {"id": "call_0123456789", "type": "function", "function": function}
    return [
        QUESTION,
        {"role": "assistant", "tool_calls": [call], **fields},
        {"role": "tool", "tool_call_id": call["id"], "name": "get_weather", "content": "Rain"},
    ]


AS_OPENAI = history(json.dumps(ARGUMENTS), content=None, refusal=None, function_call=None)
AS_TRANSFORMERS = history(ARGUMENTS, content="")


def prompt_of(text, messages):
    source = copy.copy(vocabularies.tokenizer("smollm2"))
    source.chat_template = text
    [prompt] = encode_prompts(source, list_prompts(messages), {}, [Offer(TOOLS)])
    return source.decode(prompt.tokens)


@pytest.mark.parametrize("messages", [AS_OPENAI, AS_TRANSFORMERS])
@pytest.mark.parametrize(
    "arguments",
    [
        "{{ c.arguments | tojson }}",
        "{{ c.arguments }}",
        "{{ '' + c.arguments }}",
        NINE + "{{ c.arguments | tojson }}",
        "{{ m.reasoning_content + '' }}{{ c.arguments | tojson }}",
        "{ {#- #}"
        + PAIRS.replace("BODY", '{{ ", " * loop.index0 }}"{{ k }}": {{ v | tojson }}')
        + "}",
    ],
)
def test_past_arguments_reach_the_template_as_it_takes_them(messages, arguments):
    text = template("<run>{{ c.name }}" + arguments + "</run>")
    given = copy.deepcopy(messages)
    call = json.dumps(ARGUMENTS, ensure_ascii=False)
    assert f"<|assistant|><run>get_weather{call}</run>" in prompt_of(text, given)
    assert given == messages


def test_no_real_template_garbles_a_history(downloaded):
    for path in sorted((downloaded / "templates").glob("*.jinja")):
        text = path.read_text("utf-8")
        try:
            shown = prompt_of(text, AS_TRANSFORMERS)
        except Exception:  # It needs variables of its own, whatever the history is.
            with pytest.raises(Exception):  # noqa: B017
                prompt_of(text, [QUESTION])
            continue
        assert prompt_of(text, AS_OPENAI) == shown, path.stem
        reply = shown.rpartition(QUESTION["content"])[2]
        assert "Tromsø" in reply or "Troms\\u00f8" in reply, path.stem
        assert not any(one in reply for one in ('place\\"', "'place'", "None")), path.stem


@pytest.mark.parametrize("format", ["hermes", "mistral", "glm"])
def test_a_reply_gives_its_message_and_each_call_has_an_id(format):
    grammar = constrain.compile_tools(TOOLS, byte_vocabulary(), format=format, after="</think>")
    function = {"name": "get_weather", "arguments": ARGUMENTS}
    reply = grammar.validate("Hm.</think>Wait." + write_calls([function] * 2, FORMATS[format]))
    first, second = (call.id for call in reply.calls)
    assert first != second and (len(first) == 9) == (format == "mistral")
    assert reply.message == {
        "role": "assistant",
        "content": "Wait.",
        "reasoning_content": "Hm.",
        "tool_calls": [
            {"id": one, "type": "function", "function": function} for one in (first, second)
        ],
    }
    assert grammar.validate("</think>Rain.").message == {"role": "assistant", "content": "Rain."}


def test_kimi_s_ids_count_on():
    grammar = constrain.compile_tools([{"name": "f"}], byte_vocabulary(), format="kimi")
    text = write_calls([{"name": "f"}] * 2, FORMATS["kimi"]).replace(":0", ":7")
    assert [call.id for call in grammar.validate(text).calls] == ["functions.f:7", "functions.f:8"]

    model, source = tiny_model("smollm2", context=1024), vocabularies.tokenizer("smollm2")
    tools = constrain.Tools([{"name": "f"}], "required", format="kimi", parallel_tool_calls=False)
    messages = [QUESTION]
    for turn in range(3):
        [result] = constrain.generate(
            model,
            source,
            messages,
            tools,
            max_new_tokens=90,
            on_limit="accept",
            on_conflict="accept",
        )
        [call] = result.value.calls
        assert call.id == f"functions.f:{turn}"
        messages += [
            result.value.message,
            {"role": "tool", "tool_call_id": call.id, "content": "1"},
        ]
