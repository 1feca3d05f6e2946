"""Reads the content of OpenAI chat messages."""

from typing import Any


def joined_parts(content: Any) -> Any:
    """A list of text parts as one string, which is all that most chat templates can render."""
    return "\n".join(map(_text, content)) if isinstance(content, list) else content


def _text(part: Any) -> str:
    match part:
        case {"text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
    raise ValueError("only text parts are supported")
