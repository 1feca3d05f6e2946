"""From a request of the Responses API to the fields of a chat request."""

from typing import Any

from constrain.server.errors import ApiError
from constrain.server.routes.base import Fields

CHAT_NAMES = {
    "messages": "input",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
}
_NEED_STATE = ("previous_response_id", "conversation", "background", "prompt")
# A prompt that is too long is refused whatever `truncation` says, and no tool is built in.
_HARMLESS = ("truncation", "max_tool_calls")


def chat_fields(given: Fields) -> Fields:
    """Fields that are not translated here pass through, to be honoured or refused."""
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
    fields["messages"] = messages + _messages(fields.pop("input", []))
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
    fields["tools"] = list(map(_nested, _taken(fields, "tools", list)))
    return fields


def _taken(fields: Fields, name: str, kind: type) -> Any:
    value = fields.pop(name, kind())
    if not isinstance(value, kind):
        raise ApiError(f"{name} is {'a list' if kind is list else 'an object'}", param=name)
    return value


def _nested(flat: Any) -> Any:
    """Chat completions have an object's other fields under the name of its type."""
    if not isinstance(flat, dict) or flat.get("type") not in ("function", "custom", "json_schema"):
        return flat
    others = {name: value for name, value in flat.items() if name not in ("type", "cache_control")}
    return {"type": flat["type"], flat["type"]: others}


def _messages(items: Any) -> list[Fields]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Fields] = []

    def reply() -> Fields:
        """The reasoning, the text and the calls of one turn are items of their own."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
        return messages[-1]

    for index, item in enumerate(items if isinstance(items, list) else [None]):
        match item:
            case {"role": "assistant", "content": content} if (
                not {"content", "tool_calls"} & reply().keys()
            ):
                reply()["content"] = content
            case {"role": role, "content": content}:
                messages.append({"role": role, "content": content})
            case {"type": "function_call" | "custom_tool_call" as kind, "call_id": identifier}:
                key = "function" if kind == "function_call" else "custom"
                reply().setdefault("tool_calls", []).append(
                    {"id": identifier, "type": key, key: item}
                )
            case {
                "type": "function_call_output" | "custom_tool_call_output",
                "call_id": identifier,
                "output": output,
            }:
                messages.append({"role": "tool", "tool_call_id": identifier, "content": output})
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
