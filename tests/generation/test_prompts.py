"""All that a conversation says reaches the model, or is refused."""

import copy
import json
import re
from functools import cache

import pytest

import constrain
from constrain.generation.inputs.prompts import encode_prompts, list_prompts
from constrain.server import Settings
from constrain.server.bodies import parse_body
from constrain.server.errors import ApiError
from constrain.server.prompts import Prompter
from constrain.server.protocol import ChatRequest
from tests.support import vocabularies

EACH = "{% for m in messages %}BODY{% endfor %}"
# Each has one habit of real templates.
TEMPLATES = {
    "plain": EACH.replace("BODY", "({{ m.role }} {{ m.content }})"),
    "first system only": EACH.replace(
        "BODY",
        "{% if m.role in ('user', 'assistant') or (loop.first and m.role == 'system') %}"
        "({{ m.role }} {{ m.content }}){% endif %}",
    ),
    "no system": EACH.replace(
        "BODY",
        "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
        "{{ raise_exception('roles must alternate') }}{% endif %}({{ m.role }} {{ m.content }})",
    ),
    "parts only": EACH.replace(
        "BODY", "({{ m.role }} {% for part in m.content %}{{ part.text }}{% endfor %})"
    ),
    "strings only": EACH.replace(
        "BODY", "({{ m.role }} {{ m.content if m.content is string else '' }})"
    ),
    "text or one call": EACH.replace(
        "BODY", "({{ m.role }} {{ m.tool_calls[0].function if m.tool_calls else m.content }})"
    ),
}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(number):
    function = {"name": f"word{number}", "arguments": json.dumps({"at": f"word{number + 1}"})}
    return {"id": f"abcdefgh{number}", "type": "function", "function": function}


QUESTION = said("user", "word0")
RESULTS = [said("tool", f"word{number + 5}", tool_call_id=call(number)["id"]) for number in (2, 4)]
CHATS = {
    "two": [said("system", "word1"), said("system", "word2"), QUESTION],
    "developer": [said("system", "word1"), said("developer", "word2"), QUESTION],
    "late": [QUESTION, said("assistant", "word1"), said("system", "word2"), said("user", "word3")],
    "parts": [said("system", parts("word1", "word2")), said("user", parts("word3", "word4"))],
    "call": [QUESTION, said("assistant", "word1", tool_calls=[call(2)]), RESULTS[0]],
    "calls": [QUESTION, said("assistant", None, tool_calls=[call(2), call(4)]), *RESULTS],
}


@cache
def tokenizer_with(template):
    tokenizer = copy.copy(vocabularies.tokenizer("smollm2"))
    tokenizer.chat_template = TEMPLATES.get(template, tokenizer.chat_template)
    return tokenizer


@cache
def prompter_with(template):
    return Prompter(tokenizer_with(template), Settings(model_name="any", call_format="hermes"))


def generated(template, messages):
    tokenizer = tokenizer_with(template)
    return tokenizer.decode(encode_prompts(tokenizer, list_prompts(messages))[0].tokens)


def served(template, messages):
    request = ChatRequest.from_fields({"messages": messages})
    return prompter_with(template).text(request)


def words(text):
    return sorted(re.findall(r"word\d", text))


@pytest.mark.parametrize("prompt", [generated, served])
@pytest.mark.parametrize("template", ["its own", *TEMPLATES])
def test_every_word_shows_once(prompt, template):
    for messages in CHATS.values():
        given = copy.deepcopy(messages)
        text = prompt(template, given)
        assert words(text) == words(json.dumps(messages)), text
        assert "'text'" not in text and given == messages


@pytest.mark.parametrize("prompt", [generated, served])
def test_a_conversation_changes_no_more_than_it_has_to(prompt):
    assert prompt("plain", CHATS["two"]) == "(system word1)(system word2)(user word0)"
    assert prompt("first system only", CHATS["developer"]) == "(system word1\n\nword2)(user word0)"
    assert prompt("no system", CHATS["two"]) == "(user word1\n\nword2\n\nword0)"
    assert "<tool_call>" not in prompt("text or one call", CHATS["call"])


def test_mistral_s_own_tokenizer_shows_every_word():
    from transformers import MistralCommonBackend

    tokenizer = MistralCommonBackend(vocabularies.SENTENCEPIECE_FILE)
    for messages in CHATS.values():
        [prompt] = encode_prompts(tokenizer, [messages])
        assert words(tokenizer.decode(prompt.tokens)) == words(json.dumps(messages))


@pytest.mark.parametrize("result", [{"type": "context", "at": "word7"}, [{"image": "word7"}]])
def test_a_tool_s_result_may_be_a_value(result):
    for template in TEMPLATES:
        assert "word7" in generated(template, [*CHATS["call"][:2], said("tool", result)])


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (said("critic", "word1"), r"prompt 0: .* leaves out message 1 \(role 'critic'\)"),
        (said("assistant", "word1", function_call={"name": "look"}), "the function_call of"),
        ({"role": "user", "text": "word1"}, "message 1: it has no content"),
        (said("assistant", "", tool_calls=["look"]), "message 1: tool_calls must be a list"),
    ],
)
def test_what_cannot_be_shown_is_refused(message, complaint):
    with pytest.raises(ValueError, match=complaint):
        generated("first system only", [QUESTION, message])


@pytest.mark.parametrize(
    "message",
    [
        said("user", [{"type": "image"}, *parts("What is it?")]),
        said("user", [{"type": "image_url", "image_url": {"url": "data:,"}, "text": "A cat"}]),
        said("user", [{"image": "cat.png"}]),
        said("user", [{"text": "What is it?", "video": "cat.mp4"}]),
        said("user", [{"type": "input_audio", "input_audio": {"data": ""}}]),
        said("user", [{"type": "file", "file": {"file_id": "1"}}]),
        said("user", {"type": "image", "url": "cat.png"}),
        said("user", "What is it?", images=["cat.png"]),
        said("tool", [{"type": "image", "data": "AAAA"}]),
    ],
)
def test_only_text_is_taken(message):
    with pytest.raises(ValueError, match=r"prompt 1, message 1: .*text"):
        constrain.generate(None, tokenizer_with("plain"), ["Hello", [QUESTION, message]], True)
    with pytest.raises(ApiError, match=r"messages\W+1"):
        served("plain", [QUESTION, message])


REPEATING = '{"properties": {"a": {"type": "string", "type": "integer"}}}'


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("guided_json", REPEATING),
        ("structured_outputs", f'{{"json": {REPEATING}}}'),
        ("response_format", f'{{"type": "json_schema", "json_schema": {{"schema": {REPEATING}}}}}'),
        ("tools", f'[{{"type": "function", "function": {{"parameters": {REPEATING}}}}}]'),
    ],
)
def test_an_inline_schema_with_a_repeated_key_is_refused(field, value):
    body = f'{{"messages": [{json.dumps(QUESTION)}], "{field}": {value}}}'
    with pytest.raises(ApiError, match=rf"{field}.*properties\.a: .*'type'") as refusal:
        parse_body(body)
    assert (refusal.value.param, refusal.value.code) == (field, "invalid_constraint")


def test_a_message_with_two_contents_is_refused():
    with pytest.raises(ApiError, match=r"messages\.0: .*'content'"):
        parse_body('{"messages": [{"role": "user", "content": "a", "content": "b"}]}')
