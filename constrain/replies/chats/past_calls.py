"""Spells the calls of a conversation as its chat template takes them.

OpenAI's clients keep arguments as JSON text, and transformers as a dict. Given the other, a
template raises, quotes the text once more, or prints the dict as Python does. So one small call is
rendered in each spelling, until one shows well.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from constrain.replies.calls.tools import INPUT
from constrain.replies.chats.messages import Message, called_function

_SHORT_IDENTIFIER = re.compile("[0-9A-Za-z]{9}")
_KEY, _VALUE, _THOUGHT = "qzkey", "qzvalue", "qzthought"
THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_GARBLED = re.compile(rf"'{_KEY}': '|{_KEY}\\")
_SAMPLE: Sequence[Message] = (
    {"role": "user", "content": "Hello"},
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "call_of_any_length", "function": {"name": "f", "arguments": {_KEY: _VALUE}}}
        ],
    },
    {"role": "tool", "tool_call_id": "call_of_any_length", "name": "f", "content": "Done"},
)


class _Spelling(NamedTuple):
    has_short_identifiers: bool
    """Mistral's templates take only nine letters or digits."""
    has_reasoning: bool
    """Some templates take no reply without it, though it may be empty."""
    has_text_arguments: bool


def with_fitting_calls(
    messages: Sequence[Message], render: Callable[[Sequence[Message]], str]
) -> list[Message]:
    # A client's reply comes with null for each field that it lacks, and templates test for the key.
    messages = [
        {key: value for key, value in one.items() if key == "content" or value not in (None, [])}
        if one["role"] == "assistant"
        else one
        for one in messages
    ]
    if not any(one.get("tool_calls") for one in messages):
        return messages
    spellings = [_Spelling(*one) for one in product((False, True), repeat=3)]
    spelling = next((one for one in spellings if _shows_well(one, render)), spellings[0])
    messages = [_respelled(message, spelling) for message in messages]
    # A model that goes on after a call needs the thought that led to it.
    shown_key = cache(partial(_key_for_thoughts, spelling, render))
    for index, message in enumerate(messages):
        thought = next(filter(None, map(message.get, THOUGHT_KEYS)), None)
        if thought and message.get("tool_calls") and (key := shown_key()):
            messages[index] = {**message, key: thought}
    return messages


def _key_for_thoughts(
    spelling: _Spelling, render: Callable[[Sequence[Message]], str]
) -> str | None:
    question, reply, result = _SAMPLE
    for key in THOUGHT_KEYS:
        sample = question, {**reply, key: _THOUGHT}, result
        with suppress(Exception):  # templates raise whatever they like
            if _THOUGHT in render([_respelled(message, spelling) for message in sample]):
                return key
    return None


def _shows_well(spelling: _Spelling, render: Callable[[Sequence[Message]], str]) -> bool:
    try:
        text = render([_respelled(message, spelling) for message in _SAMPLE])
    except Exception:  # templates raise whatever they like
        return False
    return _VALUE in text and not _GARBLED.search(text)


def _respelled(message: Message, spelling: _Spelling) -> Message:
    fields = dict(message)
    if calls := message.get("tool_calls"):
        fields["tool_calls"] = [_call(one, spelling) for one in calls]
        fields["content"] = message.get("content") or ""
    if spelling.has_reasoning and message["role"] == "assistant":
        fields.setdefault("reasoning_content", message.get("reasoning", ""))
    if spelling.has_short_identifiers and "tool_call_id" in message:
        fields["tool_call_id"] = _shortened(message["tool_call_id"])
    return fields


def _call(call: Mapping[str, Any], spelling: _Spelling) -> Mapping[str, Any]:
    if isinstance(custom := call.get("custom"), Mapping):
        function = {"name": custom.get("name"), "arguments": {INPUT: custom.get(INPUT)}}
        call = {"id": call.get("id"), "function": function}
    function = dict(called_function(call))
    arguments = function["arguments"] = _parsed(function.get("arguments"))
    if spelling.has_text_arguments and not isinstance(arguments, str):
        function["arguments"] = json.dumps(arguments, ensure_ascii=False, default=str)
    fields = {"type": "function", **call, "function": function} if "function" in call else function
    return fields | {"id": _shortened(call.get("id"))} if spelling.has_short_identifiers else fields


def _parsed(arguments: Any) -> Any:
    """Text that is not an object, such as a call that was cut off, stays as it is."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(arguments.strip() or "null")
            arguments = value if isinstance(value, dict | None) else arguments
    return {} if arguments is None else arguments


def _shortened(identifier: Any) -> str:
    text = str(identifier)
    if _SHORT_IDENTIFIER.fullmatch(text):
        return text
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
