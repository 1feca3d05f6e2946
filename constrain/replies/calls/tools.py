"""Reads tools and `tool_choice`. A tool is a definition, a function or a class."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple, cast

from constrain.errors import InvalidSchema, LimitExceeded, SchemaError
from constrain.schema.places import Place, pointer
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.wrappers import (
    NO_PARAMETERS,
    PARAMETER_KEYS,
    check_no_parameters,
    warn_of_strays,
)
from constrain.schema.warning import warn

_MOST_TOOLS = 1024  # Eight times what OpenAI's API takes.
# Some formats write the name bare, between markers.
NAME_PATTERN = r"[\w.:/-]{1,128}"
INPUT = "input"
_ONE_STRING = {"type": "object", "properties": {INPUT: {"type": "string"}}, "required": [INPUT]}
RESPONSE: Place = None, "response_schema"


Mode = Literal["auto", "required", "none", "named"]


class ToolDefinition(NamedTuple):
    name: str
    parameters: Source
    place: Place
    grammar: "InputGrammar | None" = None


class InputGrammar(NamedTuple):
    """That of a custom tool, whose only argument is a text."""

    syntax: Literal["lark", "gbnf", "regex"]
    definition: str


def stored_definition(tool: ToolDefinition) -> dict[str, Any]:
    """It gives the same tool again, with the same place."""
    parent, key = cast(Any, tool.place)
    definition = {"name": tool.name, key: tool.parameters.argument()}
    if tool.grammar:
        format = {"type": "grammar", **tool.grammar._asdict()}
        definition = {"type": "custom", "name": tool.name, "format": format}
    if not isinstance(parent[-1], str):
        return definition
    return {"custom" if tool.grammar else "function": definition}


def is_custom(definition: Any) -> bool:
    return isinstance(definition, Mapping) and (
        "custom" in definition or (definition.get("type") == "custom" and "name" in definition)
    )


def as_function(custom: Mapping[str, Any]) -> dict[str, Any]:
    """A custom tool as a model sees it: a function of one string."""
    custom = custom.get("custom", custom)
    text: dict[str, Any] = {"type": "string", "description": "The input, as text."}
    if grammar := _input_grammar(custom, None):
        kind = "regular expression" if grammar.syntax == "regex" else "grammar"
        text["description"] = f"Text that follows this {kind}:\n{grammar.definition.strip()}"
    parameters = {**_ONE_STRING, "properties": {INPUT: text}, "additionalProperties": False}
    return {
        "name": custom.get("name"),
        "description": custom.get("description") or "",
        "parameters": parameters,
    }


def _input_grammar(custom: Any, place: Place) -> InputGrammar | None:
    """Chat completions nest what the Responses API has flat."""
    if not isinstance(custom, Mapping):
        raise InvalidSchema(f"a tool is an object, not {type(custom).__name__}", pointer(place))
    match custom.get("format"):
        case None | {"type": "text"}:
            return None
        case {"type": "grammar", "grammar": {"syntax": syntax, "definition": str(text)}} | {
            "type": "grammar",
            "syntax": syntax,
            "definition": str(text),
        } if syntax in ("lark", "gbnf", "regex"):
            return InputGrammar(syntax, text)
    raise InvalidSchema(
        "a custom tool's format is {'type': 'text'}, or has the type 'grammar', a definition, "
        "and the syntax 'lark', 'gbnf' or 'regex'",
        pointer((place, "format")),
    )


def as_definition(tool: Any) -> Any:
    """A function or a class gives its name and its docstring, and stands for its own parameters."""
    if isinstance(tool, Mapping) or not callable(tool):
        return tool
    named = tool.func if isinstance(tool, partial) else tool
    # A model would inherit the docstring of `BaseModel`, and a dataclass gets its signature as one.
    text, name = inspect.cleandoc(named.__doc__ or ""), getattr(named, "__name__", None)
    description = "" if text.startswith(f"{name}(") else text
    return {"name": name, "description": description, "parameters": tool}


def listed_tools(tools: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable):
        raise InvalidSchema(f"tools is a list of definitions, not {type(tools).__name__}", "/tools")
    listed = tuple(islice(tools, _MOST_TOOLS + 1))
    if len(listed) > _MOST_TOOLS:
        raise LimitExceeded(f"there are more than {_MOST_TOOLS:,} tools")
    return listed


def read_tools(tools: Iterable[Any], budget: Budget) -> dict[str, ToolDefinition]:
    by_name: dict[str, ToolDefinition] = {}
    for index, definition in enumerate(tools):
        place = None, "tools", index
        tool = _read_tool(as_definition(definition), place, budget)
        if by_name.setdefault(tool.name, tool) is not tool:
            raise InvalidSchema(f"two tools are named {tool.name!r}", pointer(place))
    return by_name


def _read_tool(definition: Any, place: Place, budget: Budget) -> ToolDefinition:
    if is_custom(definition):
        if "custom" in definition:
            definition, place = definition["custom"], (place, "custom")
        grammar = _input_grammar(definition, place)
        return _read_tool(as_function(definition), place, budget)._replace(grammar=grammar)
    if isinstance(definition, Mapping):
        if (kind := definition.get("type", "function")) != "function":
            fault = f"a tool is a 'function', or 'custom' with a name, not just {kind!r:.60}"
            raise InvalidSchema(fault, pointer(place))
        if "function" in definition:
            definition, place = definition["function"], (place, "function")
    if not isinstance(definition, Mapping):
        raise InvalidSchema(f"a tool is an object, not {type(definition).__name__}", pointer(place))

    name = definition.get("name")
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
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
    return ToolDefinition(name, load_at(schema, place, budget), place)


def load_at(schema: Any, place: Place, budget: Budget) -> Source:
    try:
        return load_within(schema, budget)
    except SchemaError as error:
        raise type(error)(error.reason, pointer(place) + error.pointer) from None


def chosen_tools(
    tools: Mapping[str, ToolDefinition], choice: Any
) -> tuple[list[ToolDefinition], Mode]:
    """The tools that `tool_choice` lets the model call, and whether it has to."""
    mode, names = read_choice(choice)
    for name in names or ():
        if not isinstance(name, str) or name not in tools:
            raise InvalidSchema(f"no tool is named {name!r:.200}", "/tool_choice")
    chosen = [tool for name, tool in tools.items() if names is None or name in names]
    if mode == "required" and not chosen:
        raise InvalidSchema("a call is required, but there are no tools", "/tools")
    return [] if mode == "none" else chosen, mode


def read_choice(choice: Any) -> tuple[Mode, list[Any] | None]:
    """Its mode, and the names that it lists, if it does."""
    kind = choice.get("type", "function") if isinstance(choice, Mapping) else None
    if kind in ("function", "custom"):
        return "named", [_name_in(choice)]
    match choice.get(kind, choice) if kind == "allowed_tools" else choice:
        case "auto" | "required" | "none" as mode:
            return mode, None
        case {"mode": "auto" | "required" as mode, "tools": [*listed]} if kind == "allowed_tools":
            return mode, list(map(_name_in, listed))
    raise InvalidSchema(
        "tool_choice is 'auto', 'required', 'none', {'type': 'function', 'function': {'name': ...}}"
        f" or of the type 'allowed_tools', not {choice!r:.200}",
        "/tool_choice",
    )


def stored_choice(chosen: Sequence[ToolDefinition], mode: Mode, *, is_all: bool) -> Any:
    names = [{"name": tool.name} for tool in chosen]
    if mode == "named":
        return names[0]
    return (
        mode
        if is_all or mode == "none"
        else {"type": "allowed_tools", "mode": mode, "tools": names}
    )


def _name_in(item: Any) -> Any:
    inner = item.get("function", item.get("custom", item)) if isinstance(item, Mapping) else None
    return inner.get("name") if isinstance(inner, Mapping) else None
