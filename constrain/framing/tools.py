"""Reads OpenAI tool definitions and `tool_choice`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from constrain.errors import InvalidSchema, LimitExceeded, SchemaError
from constrain.schema.form import Place, pointer
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.wrappers import (
    NO_PARAMETERS,
    PARAMETER_KEYS,
    check_no_parameters,
    warn_of_strays,
)
from constrain.schema.warning import warn

_MOST_TOOLS = 1024
# Some formats write the name bare, between markers.
_NAME = re.compile(r"[\w.:/-]{1,128}")


class Tool(NamedTuple):
    name: str
    parameters: Source
    place: Place


def definition_at(place: Any, name: str, parameters: Any) -> dict[str, Any]:
    """A tool's definition, in the form that has its schema at that place."""
    parent, key = place
    definition = {"name": name, key: parameters}
    return {"function": definition} if parent[-1] == "function" else definition


def read_tools(tools: Iterable[Mapping[str, Any]], budget: Budget) -> dict[str, Tool]:
    if isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable):
        raise InvalidSchema(f"tools is a list of definitions, not {type(tools).__name__}", "/tools")
    by_name: dict[str, Tool] = {}
    for index, definition in enumerate(tools):
        place = None, "tools", index
        tool = _read_tool(definition, place, budget)
        if by_name.setdefault(tool.name, tool) is not tool:
            raise InvalidSchema(f"two tools are named {tool.name!r}", pointer(place))
        if len(by_name) > _MOST_TOOLS:
            raise LimitExceeded(f"there are more than {_MOST_TOOLS:,} tools")
    return by_name


def _read_tool(definition: Any, place: Place, budget: Budget) -> Tool:
    if isinstance(definition, Mapping):
        if (kind := definition.get("type", "function")) != "function":
            raise InvalidSchema(f"a tool's type is 'function', not {kind!r:.60}", pointer(place))
        if "function" in definition:
            definition, place = definition["function"], (place, "function")
    if not isinstance(definition, Mapping):
        raise InvalidSchema(f"a tool is an object, not {type(definition).__name__}", pointer(place))

    name = definition.get("name")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidSchema(
            f"a tool's name is 1 to 128 letters, digits or any of _-.:/, not {name!r:.60}",
            pointer((place, "name")),
        )
    key = next((key for key in PARAMETER_KEYS if definition.get(key) is not None), None)
    if key:
        warn_of_strays(definition, key)
    else:
        check_no_parameters(definition, place)
    place = place, key or "parameters"
    schema = definition[key] if key else NO_PARAMETERS
    if type(schema) is list and not schema:  # how PHP writes an empty object
        warn(f"[] is read as no parameters (at #{pointer(place)})")
        schema = NO_PARAMETERS
    return Tool(name, load_at(schema, place, budget), place)


def load_at(schema: Any, place: Place, budget: Budget) -> Source:
    try:
        return load_within(schema, budget)
    except SchemaError as error:
        raise type(error)(error.reason, pointer(place) + error.pointer) from None


def chosen_tools(tools: Mapping[str, Tool], choice: Any) -> list[Tool]:
    """The tools that `tool_choice` lets the model call."""
    if isinstance(choice, Mapping) and choice.get("type", "function") == "function":
        function = choice.get("function", choice)
        name = function.get("name") if isinstance(function, Mapping) else None
        if not isinstance(name, str) or name not in tools:
            raise InvalidSchema(f"no tool is named {name!r:.200}", "/tool_choice")
        return [tools[name]]
    if choice not in ("auto", "required", "none"):
        raise InvalidSchema(
            "tool_choice is 'auto', 'required', 'none' or "
            f"{{'type': 'function', 'function': {{'name': ...}}}}, not {choice!r:.200}",
            "/tool_choice",
        )
    if choice == "required" and not tools:
        raise InvalidSchema("a call is required, but there are no tools", "/tools")
    return [] if choice == "none" else list(tools.values())
