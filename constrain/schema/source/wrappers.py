"""Takes a schema out of the request, `response_format` or tool definition that it was copied in.

A wrapper has a `type` that no schema may have, or no keyword that asserts anything. Read as a
schema, it would allow every document.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from constrain.errors import InvalidSchema
from constrain.schema.drafts import ASSERTING_KEYWORDS
from constrain.schema.places import Place, pointer
from constrain.schema.typos import word_meant
from constrain.schema.warning import warn

PARAMETER_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parameters_json_schema", "parametersJsonSchema", "schema"),
)
"""Where the tool definitions of OpenAI, Anthropic, MCP and Gemini keep their schema."""
NO_PARAMETERS = {"type": "object", "additionalProperties": False}
PAYLOADS = ("response_format", "guided_json", "json_schema", "function", *PARAMETER_KEYS)

_WRAPPER_TYPES = ("json_schema", "json_object", "function")
# These are everyday words, so they count only where they lead to a wrapper's `type`.
_FORMAT_PATHS = (("format",), ("text", "format"), ("output_format",), ("output_config", "format"))
_SCHEMA_KEYS = ASSERTING_KEYWORDS - {"format"}
_HEADINGS = ("$schema", "$id", "$defs", "definitions")
_LIKE_PARAMETERS = frozenset({*PARAMETER_KEYS, "arguments", "args", "params", "inputs"})
_OF_OTHER_THINGS = ("output", "response", "result", "return", "meta")
_MOST_KEYS_OF_A_TOOL = 50  # Real definitions have fewer than ten.


def unwrapped(document: dict[str, Any] | bool) -> dict[str, Any] | bool:
    around = ""
    while isinstance(document, dict) and _may_be_wrapper(document, around):
        kind = document.get("type")
        if payload := next((key for key in PAYLOADS if _holds_schema(document.get(key))), ""):
            if isinstance(document[payload], str):
                raise InvalidSchema(f"{payload!r} holds JSON text, where an object belongs")
            warn_of_strays(document, payload)
            document, around = _with_headings(document[payload], document), payload
        elif inner := _output_format(document):
            document = inner
        elif kind == "json_object" and document.get("schema") is None:
            return {"type": "object"}
        elif "function" in (kind, around):
            check_no_parameters(document, None)
            return dict(NO_PARAMETERS)
        elif kind or (around == "json_schema" and "name" in document):
            raise InvalidSchema(f"the {kind or around} wrapper holds no schema")
        elif any(_lists_tools(document.get(key)) for key in ("tools", "functions")):
            raise InvalidSchema("this is a list of tools; give one of them, or use compile_tools")
        else:
            break
    return document


def looks_like_schema(value: Any) -> bool:
    return isinstance(value, Mapping) and any(keyword in value for keyword in _SCHEMA_KEYS)


def check_no_parameters(tool: Mapping[str, Any], place: Place) -> None:
    """Refuses a tool that seems to have its parameters under another name."""
    for key, value in islice(tool.items(), _MOST_KEYS_OF_A_TOOL):
        name = str(key)[:60].lower()
        if not value or any(word in name for word in _OF_OTHER_THINGS):
            continue
        of_objects = isinstance(value, Mapping) and (
            value.get("type") == "object" or "properties" in value or "$ref" in value
        )
        if of_objects or name == "properties" or word_meant(name, _LIKE_PARAMETERS):
            raise InvalidSchema(
                f"a tool's schema belongs under 'parameters', but this tool has {key!r:.60}",
                pointer(place),
            )


def warn_of_strays(wrapper: Mapping[str, Any], payload: str) -> None:
    for keyword in sorted(_SCHEMA_KEYS.intersection(wrapper) - {"type"}):
        warn(f"{keyword!r} is ignored beside {payload!r}; move it into the schema")


def _may_be_wrapper(document: dict[str, Any], around: str) -> bool:
    if document.get("type") in _WRAPPER_TYPES:
        return True
    asserts = not _SCHEMA_KEYS.isdisjoint(document) or isinstance(document.get("format"), str)
    if asserts and not around:
        return False
    named = isinstance(document.get("name"), str) and "properties" not in document
    wraps = named and any(looks_like_schema(document.get(key)) for key in PAYLOADS)
    if around in ("json_schema", "function"):
        return not asserts or wraps or (named and around == "function")
    # A heading is the mark of a schema too, so it takes all those of a wrapper to outweigh it.
    return not asserts and (wraps or document.keys().isdisjoint(_HEADINGS))


def _with_headings(inner: Any, wrapper: dict[str, Any]) -> Any:
    """A draft or definitions beside a schema can only be meant for it."""
    headings = {key: wrapper[key] for key in _HEADINGS if key in wrapper}
    return headings | inner if isinstance(inner, dict) else inner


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
