"""Tool calls as text, for chat templates that know nothing of them."""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from constrain.framing.calls import FORMATS, FormatName

_EXAMPLE = {"name": "the tool's name", "arguments": {"parameter": "value"}}


def guess_call_format(tokenizer: Any, template: str) -> FormatName:
    """By the marker in the template, or else among the tokens. Hermes needs no token of its own."""
    names: tuple[FormatName, ...] = ("hermes", "mistral", "llama3")
    for place in (template, tokenizer.get_vocab()):
        for name in names:
            if FORMATS[name].opener in place:
                return name
    return "hermes"


def new_call_identifier(call_format: FormatName) -> str:
    letters = secrets.token_hex(12)
    # Mistral's templates refuse any other length when the call comes back as history.
    return letters[:9] if call_format == "mistral" else f"call_{letters}"


def describe_tools(tools: Sequence[dict[str, Any]], call_format: FormatName) -> str:
    definitions = "\n".join(_json(tool["function"]) for tool in tools)
    example = write_calls([_EXAMPLE], call_format)
    return f"You can call these tools:\n{definitions}\n\nTo call one, write:\n{example}"


def write_calls(calls: Sequence[dict[str, Any]], call_format: FormatName) -> str:
    """Each call has a `name` and `arguments`."""
    form = FORMATS[call_format]
    objects = [{"name": call["name"], form.arguments: call["arguments"]} for call in calls]
    if form.listed:
        return form.opener + _json(objects)
    if form.separator:
        return f"{form.separator} ".join(map(_json, objects))
    return "\n".join(f"{form.opener}\n{_json(each)}\n{form.closer}" for each in objects)


def write_result(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
