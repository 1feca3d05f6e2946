"""Reads the content of chat messages, and refuses what is not text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Message = Mapping[str, Any]

RESULT_ROLES = ("tool", "ipython")
# Clients name these in a part's type, in a key of a part, or in a key beside the content.
_MEDIA = ("image", "audio", "video", "file", "document", "attachment")
_PART_TYPE = re.compile(r"(input_|output_)?(text|image|audio|video)(_url)?|input_file")


def check_message(message: Message) -> None:
    """Raise ValueError unless all that the message says is text or a tool's result."""
    refuse_media(message)
    calls = message.get("tool_calls") or []
    for call in calls if isinstance(calls, list | tuple) else [None]:
        called_function(call)
    content = message.get("content")
    if isinstance(content, str) or is_data(message):
        return
    if isinstance(content, list | tuple):
        for part in content:
            text_key(part)
    elif content is not None:
        raise ValueError(f"its content is {content!r:.60}, not text")
    elif not calls and not message.get("function_call"):
        raise ValueError("it has no content")


def called_function(call: Any) -> Mapping[str, Any]:
    """The name and the arguments, which a call has under `function` or else itself."""
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping):
        raise ValueError("tool_calls must be a list of dicts")
    return function


def count_calls(messages: Any) -> int:
    """Of any prompt, which need not have been checked."""
    listed = messages if isinstance(messages, Sequence) and not isinstance(messages, str) else ()
    calls = (one.get("tool_calls") for one in listed if isinstance(one, Mapping))
    return sum(len(one) for one in calls if isinstance(one, list | tuple))


def refuse_media(fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        is_empty = value is None or (isinstance(value, str | list | tuple) and not value)
        if not is_empty and str(key).removesuffix("s").removesuffix("_url") in _MEDIA:
            raise ValueError(f"only text is supported, not {key!r}")


def is_data(message: Message) -> bool:
    """Whether it is a tool's result that is given as a value, and not as text or parts."""
    content = message.get("content")
    if message["role"] not in RESULT_ROLES or isinstance(content, str | None):
        return False
    return not any(map(_is_part, content if isinstance(content, list | tuple) else [content]))


def media_kind(part: Any) -> str | None:
    """Which of image, audio and video the type of a part names, if any."""
    match = isinstance(part, Mapping) and _PART_TYPE.fullmatch(str(part.get("type")))
    return match[2] if match and match[2] != "text" else None


def _is_part(value: Any) -> bool:
    if not isinstance(value, Mapping) or not _PART_TYPE.fullmatch(kind := str(value.get("type"))):
        return False
    return "text" in value or not kind.endswith("text")


def text_key(part: Any) -> str:
    """The key under which a part has its text. Raises ValueError if it has anything else."""
    if not isinstance(part, Mapping):
        raise ValueError(f"only text parts are supported, not {part!r:.60}")
    kind = str(part.get("type", "text"))
    key = kind if kind in ("refusal", "thinking") and kind in part else "text"
    if not isinstance(part.get(key), str) or any(name in kind for name in _MEDIA):
        found = f"one of type {kind!r:.60}" if kind != "text" else f"{part!r:.60}"
        raise ValueError(f"only text parts are supported, not {found}")
    refuse_media(part)
    return key


def joined_parts(content: Any) -> Any:
    """A list of text parts as one string, which is all that most chat templates can render."""
    if not isinstance(content, list | tuple):
        return content
    keys = list(map(text_key, content))
    if "thinking" in keys:  # as plain text, it would read as something that was said
        raise ValueError("only text parts are supported, not one of type 'thinking'")
    return "\n".join(part[key] for part, key in zip(content, keys, strict=True))
