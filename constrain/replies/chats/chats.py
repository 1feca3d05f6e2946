"""Fits a conversation to a chat template, so that the template leaves nothing out.

Templates skip what they do not know without a word: a second system message, a role, content in
parts or content that is not. No list of their habits would stay true, so each conversation is tried
out. A copy gets a unique tag in every text, call and tool, and is rendered. If a tag is missing,
the conversation is rewritten, as little as possible, until all of them show.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from constrain.replies.calls.call_text import describe_tools, write_calls, write_result
from constrain.replies.calls.formats import FORMATS, CallFormat
from constrain.replies.chats.messages import (
    RESULT_ROLES,
    Message,
    called_function,
    is_data,
    joined_parts,
    media_kind,
    text_key,
)
from constrain.replies.chats.past_calls import THOUGHT_KEYS, with_fitting_calls


class Chat(NamedTuple):
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()


Rewrite = Callable[[Chat], Chat]

_INSTRUCTING = ("system", "developer")
# Digits and a rare stem survive the changes of case and the escaping that templates apply.
_TAG = "qz5f0c{}x"
_TAGS = re.compile(_TAG.format(r"\d+"), re.IGNORECASE)
# It is put where no text is, so it shows only if a template prints parts as a Python list.
_STRAY_TAG = _TAG.format(0)


class LeftOut(ValueError):
    """However the conversation is rewritten, the template leaves some of it out."""


def fit_chat(
    chat: Chat, render: Callable[[Chat], str], call_format: CallFormat = FORMATS["hermes"]
) -> Chat:
    """The conversation in the closest form that `render` shows whole.

    Raises `LeftOut`, or else the template's own error if it takes no form at all.
    """
    tools = chat.tools[:1]
    messages = with_fitting_calls(chat.messages, lambda sample: render(Chat(sample, tools)))
    chat = chat._replace(messages=messages)
    # At most one rewrite of each stage applies. The later stages change least, and are tried first.
    stages: list[list[Rewrite]] = [
        [_text_before_calls, partial(_calls_as_text, call_format)],
        [partial(_tools_as_text, call_format)],
        [_developer_as_system, _one_system_message, _instructions_as_user],
        [_content_as_strings, _content_as_parts],
    ]
    tagger = _Tagger()
    complaints: list[Exception] = []
    losses: list[list[str]] = []
    for tagged, rewrites in _forms(tagger.chat(chat), stages):
        try:
            shown = {tag.lower() for tag in _TAGS.findall(render(_with_stray_tags(tagged)))}
        except Exception as error:  # templates raise for roles out of turn, and whatever they like
            complaints.append(error)
            continue
        if _STRAY_TAG in shown:
            continue
        if missing := [place for tag, place in tagger.places.items() if tag not in shown]:
            losses.append(missing)
            continue
        for rewrite in rewrites:
            chat = rewrite(chat)
        return chat
    if complaints and not losses:
        raise complaints[0]
    place = min(losses, key=len)[0] if losses else "the parts of the content"
    raise LeftOut(f"the chat template leaves out {place}")


def _forms(chat: Chat, stages: Sequence[Sequence[Rewrite]]) -> Iterator[tuple[Chat, list[Rewrite]]]:
    """Each different form of the conversation, with the rewrites that lead to it."""
    if not stages:
        yield chat, []
        return
    yield from _forms(chat, stages[1:])
    seen = [chat]
    for rewrite in stages[0]:
        try:
            rewritten = rewrite(chat)
        except ValueError:  # it has a part that cannot become a string
            continue
        if rewritten not in seen:
            seen.append(rewritten)
            for form, later in _forms(rewritten, stages[1:]):
                yield form, [rewrite, *later]


class _Tagger:
    """Makes the tagged copy. `places` says what each tag stands for."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}

    def chat(self, chat: Chat) -> Chat:
        messages = [self._message(each, index) for index, each in enumerate(chat.messages)]
        tools = [self._named(each, f"tool {index}") for index, each in enumerate(chat.tools)]
        return Chat(messages, tools)

    def _message(self, message: Message, index: int) -> Message:
        place = f"message {index} (role {message['role']!r:.40})"
        tagged, content = dict(message), message.get("content")
        if is_data(message):
            value = {"result": self._tag(place)}
            tagged["content"] = [value] if isinstance(content, list | tuple) else value
        elif isinstance(content, str):
            tagged["content"] = self._text(content, place)
        elif content:
            tagged["content"] = [self._part(part, place) for part in content]
        if calls := message.get("tool_calls"):
            tagged["tool_calls"] = [self._named(call, f"a tool call of {place}") for call in calls]
        if call := message.get("function_call"):
            tagged["function_call"] = self._named(call, f"the function_call of {place}")
        return tagged

    def _part(self, part: Mapping[str, Any], place: str) -> Mapping[str, Any]:
        if media_kind(part):
            return part
        key = text_key(part)
        return {**part, key: self._text(part[key], place)}

    def _text(self, text: str, place: str) -> str:
        # At the end, because templates cut the reasoning off the start of past replies on purpose.
        return text + self._tag(place) if text.strip() else text

    def _named(self, item: Any, place: str) -> Any:
        """A tool or a call, with a tag for its name."""
        if not isinstance(item, Mapping):
            return item
        if "function" in item:
            return {**item, "function": self._named(item["function"], place)}
        return {**item, "name": self._tag(place)}

    def _tag(self, place: str) -> str:
        tag = _TAG.format(len(self.places) + 1)
        self.places[tag] = place
        return tag


def _with_stray_tags(chat: Chat) -> Chat:
    messages = [
        {**message, "content": [{**part, "stray": _STRAY_TAG} for part in message["content"]]}
        if isinstance(message.get("content"), list) and not is_data(message)
        else message
        for message in chat.messages
    ]
    return chat._replace(messages=messages)


def _text_of(message: Message) -> str:
    content = message.get("content")
    if is_data(message):
        return json.dumps(content, ensure_ascii=False, default=str)
    return joined_parts(content) or ""


def _text_before_calls(chat: Chat) -> Chat:
    """Some templates show either the text of a reply or its calls."""
    messages: list[Message] = []
    for message in chat.messages:
        if message.get("tool_calls") and message.get("content"):
            # gpt-oss shows a past thought only beside a call.
            calls = {key: message[key] for key in ("tool_calls", *THOUGHT_KEYS) if key in message}
            messages.append({key: value for key, value in message.items() if key not in calls})
            message = {"role": message["role"], "content": "", **calls}
        messages.append(message)
    return chat._replace(messages=messages)


def _calls_as_text(call_format: CallFormat, chat: Chat) -> Chat:
    messages = [dict(message) for message in chat.messages]
    for message in messages:
        if calls := message.pop("tool_calls", None):
            written = write_calls(list(map(called_function, calls)), call_format)
            message["content"] = _text_of(message) + written
        elif message["role"] in RESULT_ROLES:
            message["content"] = write_result(_text_of(message))
    return _given_to_user(chat._replace(messages=messages), RESULT_ROLES)


def _tools_as_text(call_format: CallFormat, chat: Chat) -> Chat:
    if not chat.tools:
        return chat
    text = describe_tools(chat.tools, call_format)
    first, *rest = chat.messages
    if first["role"] == "system":
        return Chat([{**first, "content": f"{_text_of(first)}\n\n{text}"}, *rest])
    return Chat([{"role": "system", "content": text}, first, *rest])


def _developer_as_system(chat: Chat) -> Chat:
    messages = [
        {**message, "role": "system"} if message["role"] == "developer" else message
        for message in chat.messages
    ]
    return chat._replace(messages=messages)


def _one_system_message(chat: Chat) -> Chat:
    instructions = [message for message in chat.messages if message["role"] in _INSTRUCTING]
    if not instructions:
        return chat
    merged = {key: value for message in reversed(instructions) for key, value in message.items()}
    merged |= {"role": "system", "content": "\n\n".join(map(_text_of, instructions))}
    others = (message for message in chat.messages if message["role"] not in _INSTRUCTING)
    return chat._replace(messages=[merged, *others])


def _instructions_as_user(chat: Chat) -> Chat:
    return _given_to_user(chat, _INSTRUCTING)


def _given_to_user(chat: Chat, roles: Sequence[str]) -> Chat:
    """The user says what those roles said, joined to its neighbours so that turns alternate."""
    turns: list[list[Message]] = []
    for message in chat.messages:
        pair = {turns[-1][-1]["role"], message["role"]} if turns else set()
        if pair - {"user"} and pair <= {"user", *roles}:
            turns[-1].append(message)
        else:
            turns.append([message])
    messages = [
        {"role": "user", "content": "\n\n".join(map(_text_of, turn))}
        if len(turn) > 1 or turn[0]["role"] in roles
        else turn[0]
        for turn in turns
    ]
    return chat._replace(messages=messages)


def _content_as_strings(chat: Chat) -> Chat:
    return chat._replace(messages=[{**each, "content": _text_of(each)} for each in chat.messages])


def _content_as_parts(chat: Chat) -> Chat:
    """The templates of some models that read images take nothing else."""
    messages = [
        message
        if isinstance(message.get("content"), list) and any(map(media_kind, message["content"]))
        else {**message, "content": [{"type": "text", "text": _text_of(message)}]}
        for message in chat.messages
    ]
    return chat._replace(messages=messages)
