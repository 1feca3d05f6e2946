"""Tools, calls and results as text, for chat templates that know nothing of them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from constrain.framing.calls import FORMATS, FormatName

_EXAMPLE = {"name": "the tool's name", "arguments": {"parameter": "value"}}


def describe_tools(tools: Sequence[Mapping[str, Any]], call_format: FormatName) -> str:
    definitions = "\n".join(_json(tool["function"]) for tool in tools)
    example = write_calls([_EXAMPLE], call_format)
    return f"You can call these tools:\n{definitions}\n\nTo call one, write:\n{example}"


def write_calls(calls: Sequence[Mapping[str, Any]], call_format: FormatName) -> str:
    """Each call has a `name` and `arguments`."""
    form = FORMATS[call_format]
    objects = [{"name": call.get("name"), form.arguments: _arguments(call)} for call in calls]
    if form.listed:
        return form.opener + _json(objects)
    if form.separator:
        return f"{form.separator} ".join(map(_json, objects))
    return "\n".join(f"{form.opener}\n{_json(each)}\n{form.closer}" for each in objects)


def write_result(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


def _arguments(call: Mapping[str, Any]) -> Any:
    """OpenAI gives them as JSON text, and transformers as a value."""
    arguments = call.get("arguments") or {}
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
