"""From a request of the Responses API to the fields of a chat request."""

import json
import re
from typing import Any

from constrain.server.errors import ApiError
from constrain.server.routes.base import Fields
from constrain.server.routes.response_tools import OfferedTools, full_name

CHAT_NAMES = {
    "messages": "input",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
}
_NEED_STATE = ("previous_response_id", "conversation", "background", "prompt")
# A prompt that is too long is refused whatever `truncation` says, and no built-in tool is run.
_HARMLESS = ("truncation", "max_tool_calls")
_BUILT_IN_CALL = re.compile(r"(?!function_|custom_)\w+_call")
_BUILT_IN_OUTPUT = re.compile(_BUILT_IN_CALL.pattern + "_output")


def chat_fields(given: Fields, tools: OfferedTools) -> Fields:
    """Fields that are not translated here pass through, to be honoured or refused.

    `tools` gets those of the request.
    """
    fields = {
        name: value for name, value in given.items() if value is not None and name not in _HARMLESS
    }
    for name in _NEED_STATE:
        if fields.pop(name, None):
            message = (
                f"this server keeps no state, so {name} is not supported; send the whole input"
            )
            raise ApiError(message, param=name, code="unsupported_parameter")
    for name in ("messages", "n"):
        if name in fields:
            raise ApiError(
                f"{name} is not a field of this API", param=name, code="unsupported_parameter"
            )
    instructions = fields.pop("instructions", None)
    messages = [{"role": "system", "content": instructions}] if instructions else []
    tools.add(_taken(fields, "tools", list))
    fields["messages"] = messages + _messages(fields.pop("input", []), tools)
    fields.setdefault("max_completion_tokens", fields.pop("max_output_tokens", None))
    fields["logprobs"] = "message.output_text.logprobs" in _taken(fields, "include", list)
    text, reasoning = _taken(fields, "text", dict), _taken(fields, "reasoning", dict)
    if unknown := sorted(text.keys() - {"format", "verbosity"}):
        raise ApiError(
            f"text.{unknown[0]} is not supported by this server",
            param="text",
            code="unsupported_parameter",
        )
    if (format := text.get("format")) is not None:
        is_schema = isinstance(format, dict) and format.get("type") == "json_schema"
        fields["response_format"] = _nested(format) if is_schema else format
    fields.setdefault("reasoning_effort", reasoning.get("effort"))
    fields["tools"], fields["tool_choice"] = (
        tools.definitions,
        tools.choice(fields.get("tool_choice")),
    )
    return fields


def _taken(fields: Fields, name: str, kind: type) -> Any:
    value = fields.pop(name, kind())
    if not isinstance(value, kind):
        raise ApiError(f"{name} is {'a list' if kind is list else 'an object'}", param=name)
    return value


def _nested(format: Fields) -> Fields:
    """Chat completions have its other fields under the name of its type."""
    others = {name: value for name, value in format.items() if name != "type"}
    return {"type": "json_schema", "json_schema": others}


def _said_in(call: Fields) -> Fields:
    """The arguments of a built-in tool. The `result` of one that draws is a whole image."""
    unsaid = ("type", "id", "call_id", "status", "result")
    return {name: value for name, value in call.items() if name not in unsaid}


def _messages(items: Any, tools: OfferedTools) -> list[Fields]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Fields] = []

    def reply() -> Fields:
        """The reasoning, the text and the calls of one turn are items of their own."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
        return messages[-1]

    listed: list[Any] = items if isinstance(items, list) else [None]
    for index, item in enumerate(listed):
        match item:
            case {"type": "additional_tools" | "tool_search_output", "tools": list(more)}:
                tools.add(more, may_repeat=True)
            case {"role": "assistant", "content": content} if (
                not {"content", "tool_calls"} & reply().keys()
            ):
                reply()["content"] = content
            case {"role": role, "content": content}:
                messages.append({"role": role, "content": content})
            case {"type": "function_call" | "custom_tool_call" as kind, "call_id": identifier}:
                key = "function" if kind == "function_call" else "custom"
                call = {"id": identifier, "type": key, key: item | {"name": full_name(item)}}
                reply().setdefault("tool_calls", []).append(call)
            case {
                "type": "function_call_output" | "custom_tool_call_output",
                "call_id": identifier,
                "output": output,
            }:
                messages.append({"role": "tool", "tool_call_id": identifier, "content": output})
            case {"type": "tool_search_call"}:  # The tools that it found are offered in any case.
                pass
            # What built-in tools did, where the conversation began on another server.
            case {"type": str(kind)} if _BUILT_IN_CALL.fullmatch(kind):
                function = {"name": kind.removesuffix("_call"), "arguments": _said_in(item)}
                identifier = item.get("call_id") or item.get("id") or kind
                reply().setdefault("tool_calls", []).append(
                    {"id": identifier, "function": function}
                )
                if not item.get("call_id"):  # That server ran it, and no output follows.
                    status = item.get("status") or ""
                    messages.append({"role": "tool", "tool_call_id": identifier, "content": status})
            case {"type": str(kind), "output": output} if _BUILT_IN_OUTPUT.fullmatch(kind):
                identifier = item.get("call_id") or item.get("id")
                text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
                messages.append({"role": "tool", "tool_call_id": identifier, "content": text})
            case {"type": "reasoning", "content": [{"text": str(text)}]}:
                reply()["reasoning_content"] = text
            case {"type": "reasoning"}:  # a summary, or encrypted, and so of no use to this model
                pass
            case _:
                kinds = "messages, reasoning, calls and their outputs"
                raise ApiError(
                    f"the input is a string, or a list of {kinds}", param=f"input.{index}"
                )
    return messages
