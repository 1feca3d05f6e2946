# mypy: disable-error-code="import-not-found"
"""The hooks in SGLang's tool parsers, many of which would leave a call's arguments free."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import RootModel
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.function_call.function_call_parser import FunctionCallParser

from constrain.integrations.requests.calls import SAMPLE_TOOL, Offer, Parsing, parsing_of

_REMEDY = "A server with SGLANG_TOOL_STRICT_LEVEL=0 leaves them free."


def _is_enforcing() -> bool:
    level = envs.SGLANG_TOOL_STRICT_LEVEL
    return not level.is_set() or bool(level.get() >= ToolStrictLevel.PARAMETER)


def _describe_calls(
    original: Callable[..., Any], parser: Any, tool_choice: Any, *arguments: Any, **options: Any
) -> Any:
    parser = copy.copy(parser)
    # In the older formats, SGLang would allow any tool where the request names one.
    if named := getattr(tool_choice, "function", None):
        parser.tools = [tool for tool in parser.tools if tool.function.name == named.name]
    # By SGLang's default, a tool's arguments are free unless it says `strict`.
    if _is_enforcing():
        parser.tool_strict_level = ToolStrictLevel.PARAMETER
    return original(parser, tool_choice, *arguments, **options)


def _process_messages(
    original: Callable[..., Any], serving: Any, request: Any, *arguments: Any, **options: Any
) -> Any:
    result = original(serving, request, *arguments, **options)
    # Where the prompt shows the schema, SGLang would drop one that says `"strict": false`.
    if form := getattr(request.response_format, "json_schema", None):
        form.strict = True
    if serving.tool_call_parser and _is_enforcing():
        # Such a template has a grammar for the whole turn, which no format can stand in for.
        tokenizer = None if result.uses_response_template else serving.tokenizer_manager.tokenizer
        has_format = request.response_format is not None and request.response_format.type != "text"
        has_own = has_format or request.regex or request.ebnf or options.get("output_constrained")
        # With "auto", SGLang lets the client's own constraint hold for the whole reply.
        if request.tool_choice != "none" and not (has_own and request.tool_choice == "auto"):
            result.tool_call_constraint = _enforcing(
                result.tool_call_constraint, serving, request, tokenizer
            )
    return result


def _enforcing(given: Any, serving: Any, request: Any, tokenizer: Any) -> Any:
    """SGLang's constraint for the calls, which is a kind and a value, or a better one."""
    choice, tools = request.tool_choice, serving._effective_tools(request)
    name = getattr(getattr(choice, "function", None), "name", None)
    functions = [tool.function for tool in tools or () if name in (None, tool.function.name)]
    if not functions:
        return given
    constraint: tuple[str | None, Any] = given or (None, None)
    kind, value = constraint
    if kind == "json_schema":  # The calls are plain JSON, which has their schemas.
        if name and isinstance(value.get("items"), dict):  # SGLang would also take `[0]`.
            value = value | {"items": {"type": "object"} | value["items"]}
        return kind, value
    offer = Offer(
        parameters={one.name: one.parameters for one in functions},
        choice="named" if name else choice,
        is_parallel=request.parallel_tool_calls is not False,
        is_spelled_out=serving.tool_call_parser == "qwen4",
    )
    tag = value.model_dump(by_alias=True) if kind == "structural_tag" else None
    parsing = Parsing() if tokenizer is None else _parsing_of(serving.tool_call_parser, tokenizer)
    better = offer.better_tag(tag, parsing, _REMEDY)
    return given if better is None else ("structural_tag", RootModel[Any](better))


@cache
def _parsing_of(parser_name: str, tokenizer: Any) -> Parsing:
    def parse(text: str) -> list[tuple[str, str]]:
        parser = FunctionCallParser([Tool(**SAMPLE_TOOL)], parser_name, tokenizer=tokenizer)
        return [(call.name, call.parameters) for call in parser.parse_non_stream(text)[1]]

    return parsing_of(parse, tokenizer)


HOOKS: dict[str, tuple[Callable[..., Any], str]] = {
    "function_call.function_call_parser.FunctionCallParser.get_structure_constraint": (
        _describe_calls,
        "self tool_choice",
    ),
    "entrypoints.openai.serving_chat.OpenAIServingChat._process_messages": (
        _process_messages,
        "self request",
    ),
}
