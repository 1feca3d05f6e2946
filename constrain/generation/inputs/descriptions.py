"""Puts a constraint into words for a prompt. Masks alone never show the model a description."""

from collections.abc import Iterable
from typing import Any

from constrain.generation.inputs.outlines import LONGEST_PATTERN, outline
from constrain.grammar.constraints import Choice, ContextFree, Regex, Sql, Tools
from constrain.grammar.grammar import Grammar, description_of
from constrain.limits import Limits
from constrain.regex.syntax import without_dialect
from constrain.replies.calls.tools import as_definition, as_function, is_custom, read_tools
from constrain.schema.source.bulk import Budget
from constrain.schema.warning import Collected

_VALUES = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "$defs", "definitions", "dependentSchemas")


def describe_grammar(grammar: Grammar) -> str:
    """Raises ValueError for a grammar that has no description."""
    description = description_of(grammar)
    if answer := description.answer:
        opening = "Unless you call a tool, answer" if description.layout.format else "Answer"
        return f"{opening} with JSON. {outline(answer.document, description.registry)}".strip()
    match description.text:
        case Choice(strings=strings):
            return describe_choice(strings)
        case Regex(pattern=pattern):
            pattern = without_dialect(pattern)
            return f"Answer with text that matches this regular expression:\n{pattern}"
        case ContextFree(text=text):
            return f"Answer with text that follows this grammar:\n{text.strip()}"
        case Sql(catalog=catalog):
            return f"Answer with one SQLite query over these tables:\n{catalog.definitions()}"
    maker = "compile_tools" if description.layout.format else "compile_structural_tag"
    raise ValueError(
        f"describe=True has no words for a grammar from {maker}; "
        "to show the model its tools, pass constrain.Tools"
    )


def shown_tools(given: Tools, limits: Limits | None) -> list[dict[str, Any]]:
    """The definitions as chat templates take them, whatever form the tools were given in."""
    with Collected(pass_on=False):  # compiling gives these warnings
        read = read_tools(given.tools, Budget(limits or Limits()))
    shown = []
    for original, tool in zip(given.tools, read.values(), strict=True):
        definition = as_function(original) if is_custom(original) else as_definition(original)
        description = definition.get("function", definition).get("description") or ""
        parameters = _readable(tool.parameters.document, tool.parameters.convert is not None)
        parameters = {
            "type": "object",
            "properties": {},
            **(parameters if isinstance(parameters, dict) else {}),
        }
        if callable(original):
            description = _without_arguments(description, parameters)
        function = {"name": tool.name, "description": description, "parameters": parameters}
        shown.append({"type": "function", "function": function})
    return [] if given.tool_choice == "none" else shown


def _without_arguments(docstring: str, parameters: dict[str, Any]) -> str:
    """Moves what a docstring says under `Args:` to the parameters. Returns its summary."""
    from transformers.utils.chat_template_utils import parse_google_format_docstring

    summary, arguments, _ = parse_google_format_docstring(docstring)
    parameters.pop("description", None)
    for name, schema in parameters["properties"].items():
        if isinstance(schema, dict):  # Some templates fail without a description.
            schema.setdefault("description", (arguments or {}).get(name, ""))
    return summary or ""


def describe_choice(strings: Iterable[str]) -> str:
    return "Answer with exactly one of these:\n" + "\n".join(strings)


def _readable(schema: Any, is_type: bool) -> Any:
    if isinstance(schema, list):
        return [_readable(one, is_type) for one in schema]
    if not isinstance(schema, dict):
        return schema
    readable: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword == "pattern" and isinstance(value, str):
            if not is_type or value != without_dialect(value) or len(value) <= LONGEST_PATTERN:
                readable[keyword] = without_dialect(value)
        elif keyword in _BY_NAME and isinstance(value, dict):
            readable[keyword] = {name: _readable(one, is_type) for name, one in value.items()}
        elif keyword == "patternProperties" and isinstance(value, dict):
            readable[keyword] = {
                without_dialect(name): _readable(one, is_type) for name, one in value.items()
            }
        else:
            readable[keyword] = value if keyword in _VALUES else _readable(value, is_type)
    return readable
