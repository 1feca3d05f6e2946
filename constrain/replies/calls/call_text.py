"""Tools, calls and results as text, for chat templates that know nothing of them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from constrain.replies.calls.formats import CallFormat
from constrain.replies.styles.writing import write_object

_EXAMPLE = {"name": "the tool's name", "arguments": {"parameter": "value"}}


def describe_tools(tools: Sequence[Mapping[str, Any]], call_format: CallFormat) -> str:
    definitions = "\n".join(_json(tool["function"]) for tool in tools)
    example = write_calls([_EXAMPLE], call_format)
    return f"You can call these tools:\n{definitions}\n\nTo call one, write:\n{example}"


def write_calls(calls: Sequence[Mapping[str, Any]], call_format: CallFormat) -> str:
    """Each call has a `name` and `arguments`."""

    def written(arguments: Any) -> str:
        if call_format.style and isinstance(arguments, Mapping):
            return write_object(call_format.style, json.loads(_json(arguments)))
        return _json(arguments)

    return call_format.written([(str(one.get("name")), written(_arguments(one))) for one in calls])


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
