"""What the server makes of tokens, of a reply's text and of a conversation, without a model."""

import copy
import itertools
import json
import random
from types import SimpleNamespace

import pytest

from constrain.server import Settings
from constrain.server.calls import guess_call_format
from constrain.server.choices import Choice
from constrain.server.constraints import compile_constraint
from constrain.server.errors import ApiError
from constrain.server.prompts import Prompter
from constrain.server.protocol import parse_request
from constrain.server.text import Decoder, Parts, Splitter
from constrain.stress.random_model import awkward_vocabulary
from constrain.vocabulary import byte_vocabulary
from tests.vocabularies import tokenizer, vocabulary


@pytest.mark.parametrize("family", [None, "sentencepiece", "character-wordpiece"])
def test_the_decoder_gives_a_prefix_of_the_whole_text(family):
    known = vocabulary(family) if family else awkward_vocabulary()
    generator = random.Random(0)
    for _ in range(200):
        decoder, tokens = Decoder(known), generator.choices(range(min(known.size, 400)), k=12)
        whole = known.decode(tokens)
        for token in tokens:
            decoder.add(token)
            assert whole.startswith(decoder.text)
        assert decoder.text == whole or whole.endswith("\ufffd")


@pytest.mark.parametrize(
    "splitter",
    [
        Splitter(stops=("aab", "<a")),
        Splitter(reasoning_marker="</a"),
        Splitter(reasoning_marker="b", trims=True, opener="<a", leading_openers=("<a", "/")),
        Splitter(trims=True, leading_openers=("<a",)),
    ],
)
def test_nothing_that_was_sent_is_taken_back(splitter):
    for letters in itertools.product("ab</ ", repeat=5):
        sent = Parts()
        for length in range(1, 7):
            parts = splitter.split("".join(letters[:length]), is_whole=length == 6)
            assert parts.reasoning.startswith(sent.reasoning), letters
            assert parts.content.startswith(sent.content), letters
            sent = parts
            if parts.hit_stop:
                break


def test_reasoning_loses_its_tags_and_content_its_calls():
    splitter = Splitter(reasoning_marker="</think>", trims=True, opener="<tool_call>")
    parts = splitter.split("<think>\nHm.\n</think>\n\nOne moment.\n<tool_call>{")
    assert parts == Parts(reasoning="Hm.", content="One moment.")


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
    request = parse_request(json.dumps({"messages": [{"role": "user", "content": ""}], **fields}))
    settings = Settings(model_name="any", reasoning_marker="</think>")
    choice = Choice(
        0, compile_constraint(request, byte_vocabulary(), settings, "hermes"), 99, "hermes"
    )
    steps = (SimpleNamespace(token=byte, shaped=False) for byte in b"Hm.</think>\n\nyes")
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
    prompter = Prompter(source, Settings(model_name="any", chat_template=template))
    request = parse_request(json.dumps(CONVERSATION | changes))
    return source.decode(prompter.encode(request, context=200))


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


def test_the_call_format_is_guessed_from_the_template_and_then_the_tokens():
    source = copy.deepcopy(tokenizer("metaspace-bpe"))
    assert guess_call_format(source, "") == "hermes"
    source.add_tokens(["<|python_tag|>"], special_tokens=True)
    assert guess_call_format(source, "") == "llama3"
    assert guess_call_format(source, "[TOOL_CALLS]") == "mistral"
