"""Takes a schema out of the request, `response_format` or tool definition that it was copied in.

A wrapper has a `type` that no schema may have, or no keyword that asserts anything. Read as a
schema, it would allow every document.
"""

from typing import Any

from constrain.errors import InvalidSchema
from constrain.schema.drafts import ASSERTING_KEYWORDS

PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")
"""Where the tool definitions of OpenAI, Anthropic and MCP keep their schema."""
NO_PARAMETERS = {"type": "object", "additionalProperties": False}

_PAYLOADS = ("response_format", "guided_json", "json_schema", "function", "schema", *PARAMETER_KEYS)
# These are everyday words, so they count only where they lead to a wrapper's `type`.
_FORMAT_PATHS = (("format",), ("text", "format"), ("output_format",), ("output_config", "format"))
_SCHEMA_KEYS = (ASSERTING_KEYWORDS - {"format"}) | {"$schema", "$id", "$defs", "definitions"}


def unwrapped(document: dict[str, Any] | bool) -> dict[str, Any] | bool:
    around = ""
    while isinstance(document, dict) and _may_be_wrapper(document):
        kind = document.get("type")
        if payload := next((key for key in _PAYLOADS if _holds_schema(document.get(key))), ""):
            if isinstance(document[payload], str):
                raise InvalidSchema(f"{payload!r} holds JSON text, where an object belongs")
            document, around = document[payload], payload
        elif inner := _output_format(document):
            document = inner
        elif kind == "json_object" and document.get("schema") is None:
            return {"type": "object"}
        elif "function" in (kind, around):
            return dict(NO_PARAMETERS)
        elif kind or (around == "json_schema" and "name" in document):
            raise InvalidSchema(f"the {kind or around} wrapper holds no schema")
        elif any(_lists_tools(document.get(key)) for key in ("tools", "functions")):
            raise InvalidSchema("this is a list of tools; give one of them, or use compile_tools")
        else:
            break
    return document


def _may_be_wrapper(document: dict[str, Any]) -> bool:
    return document.get("type") in ("json_schema", "json_object", "function") or (
        _SCHEMA_KEYS.isdisjoint(document) and not isinstance(document.get("format"), str)
    )


def _holds_schema(value: Any) -> bool:
    return isinstance(value, dict | bool) or (isinstance(value, str) and value.startswith("{"))


def _output_format(document: dict[str, Any]) -> dict[str, Any] | None:
    for path in _FORMAT_PATHS:
        inner: Any = document
        for key in path:
            inner = inner.get(key) if isinstance(inner, dict) else None
        if isinstance(inner, dict) and inner.get("type") in ("json_schema", "json_object"):
            return inner
    return None


def _lists_tools(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(tool, dict) and not tool.keys().isdisjoint(("function", *PARAMETER_KEYS))
        for tool in value
    )
