"""What the server makes of tokens, of a reply's text and of a conversation, without a model."""

import copy

import pytest

from constrain.generation.outputs.transcript import Step
from constrain.server import Settings
from constrain.server.choices import DeltaWriter
from constrain.server.constraints import compile_request
from constrain.server.errors import ApiError
from constrain.server.prompts import Prompter
from constrain.server.protocol import ChatRequest
from constrain.vocabulary import byte_vocabulary
from tests.support.vocabularies import tokenizer


@pytest.mark.parametrize(
    ("fields", "content", "is_streamed"),
    [
        ({"guided_choice": ["yes", "no"]}, "yes", True),
        ({"guided_regex": "^[a-z]+$"}, "yes", True),
        ({"guided_regex": "[^.]+"}, "yes", False),
        ({"guided_choice": ["\nyes"]}, "\nyes", False),
    ],
)
def test_the_blank_line_after_reasoning_is_not_content(fields, content, is_streamed):
    request = ChatRequest.from_fields(CONVERSATION | {"tools": [], "stream": True} | fields)
    settings = Settings(model_name="any")
    compiled = compile_request(request, byte_vocabulary(), settings, after="</think>")
    choice = DeltaWriter(0, request, compiled, 99, settings)
    steps = (Step(token=byte, log_probability=0) for byte in b"Hm.</think>\n\nyes")
    streamed = "".join(choice.advance(step).content for step in steps)
    assert (streamed + choice.finish().content, bool(streamed)) == (content, is_streamed)


CONVERSATION = {
    "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": '{"at": "sky"}'}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Sunny"},
        {"role": "user", "content": "And now?"},
    ],
    "tools": [{"type": "function", "function": {"name": "look", "description": "Looks out."}}],
}
KNOWS_TOOLS = (
    "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
    "{% for m in messages %}({{ m.role }} {{ m.content }}{% for call in m.tool_calls %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}){% endfor %}"
)
ALTERNATES = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{{ m.content }}|{% endfor %}"
)


def prompt(template, **changes):
    source = tokenizer("smollm2")
    prompter = Prompter(
        source, Settings(model_name="any", chat_template=template, call_format="hermes")
    )
    request = ChatRequest.from_fields(CONVERSATION | changes)
    return source.decode(prompter.encode(prompter.text(request), context=200))


def test_a_template_that_knows_tools_renders_them_itself():
    assert prompt(KNOWS_TOOLS) == (
        '[look](system Be brief.)(user Weather?)(assistant look{"at": "sky"})(tool Sunny)'
        "(user And now?)"
    )


@pytest.mark.parametrize("template", [None, ALTERNATES])
def test_what_a_template_would_drop_becomes_text(template):
    text = prompt(template)
    call = '<tool_call>\n{"name": "look", "arguments": {"at": "sky"}}\n</tool_call>'
    assert all(part in text for part in ("Be brief.", "Looks out.", call, "Sunny", "And now?"))
    assert "Looks out." not in prompt(template, tool_choice="none")


def test_a_template_s_complaint_reaches_the_client():
    with pytest.raises(ApiError, match="roles must alternate"):
        prompt(ALTERNATES, messages=[{"role": "assistant", "content": "Hi"}], tools=[])


def test_a_prompt_is_judged_by_its_tokens_and_not_its_characters():
    assert prompt(None, messages=[{"role": "user", "content": " internationally" * 150}])
    with pytest.raises(ApiError, match="much longer than the context"):
        prompt(None, messages=[{"role": "user", "content": "1" * 5000}])


def test_a_tokenizer_without_a_template_is_refused():
    with pytest.raises(ValueError, match="--chat-template"):
        Prompter(tokenizer("metaspace-bpe"), Settings(model_name="any"))


def test_a_template_without_calls_gets_the_format_of_its_markers_or_tokens():
    def format_of(template):
        return Prompter(source, Settings(model_name="any", chat_template=template)).call_format.name

    source = copy.deepcopy(tokenizer("metaspace-bpe"))
    assert format_of(ALTERNATES) == "hermes"
    source.add_tokens(["<|python_tag|>"], special_tokens=True)
    assert format_of(ALTERNATES) == "llama3"
    assert format_of(ALTERNATES + "[TOOL_CALLS]") == "mistral"


def test_tools_are_refused_where_the_calls_of_the_template_cannot_be_read():
    prompter = Prompter(tokenizer("smollm2"), Settings(model_name="any", chat_template=KNOWS_TOOLS))
    assert prompter.text(ChatRequest.from_fields(CONVERSATION | {"tools": []}))
    with pytest.raises(ApiError, match="cannot be read back.*--call-format"):
        prompter.text(ChatRequest.from_fields(CONVERSATION))


@pytest.mark.parametrize("template", [KNOWS_TOOLS, ALTERNATES])
@pytest.mark.parametrize(("arguments", "shown"), [('{"at": "sk', "sk"), ("null", "{}"), ("", "{}")])
def test_past_calls_that_are_cut_off_or_null(template, arguments, shown):
    messages = copy.deepcopy(CONVERSATION["messages"])
    messages[2]["tool_calls"][0]["function"]["arguments"] = arguments
    assert shown in prompt(template, messages=messages)


def test_options_of_the_template():
    template = ALTERNATES + "[{{ enable_thinking }} {{ reasoning_effort }} {{ mood }}]"
    options = {"reasoning_effort": "none", "chat_template_kwargs": {"mood": "calm"}}
    assert prompt(template, **options).endswith("[False none calm]")
    with pytest.raises(ApiError, match="cannot hold 'chat_template'"):
        prompt(template, chat_template_kwargs={"chat_template": "{{ 1 }}"})
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]
    assert prompt(None, messages=begun, tools=[], continue_final_message=True).endswith("\nWell")
