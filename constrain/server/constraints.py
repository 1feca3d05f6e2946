"""From the fields of a request to one grammar. Free text gets one too, to keep characters whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from constrain.errors import ConstrainError
from constrain.grammar.compiling import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
    compile_tools,
)
from constrain.grammar.grammar import Grammar
from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.tools import read_choice
from constrain.schema.warning import Collected
from constrain.server.errors import ApiError
from constrain.server.protocol import ApiRequest, ChatRequest, ResponseFormat, StructuredOutputs
from constrain.server.settings import Settings
from constrain.vocabulary import Vocabulary

_ANY_TEXT = r"[\s\S]*"
_ANY_OBJECT = {"type": "object"}
_TEXT_COMPILERS: dict[str, Callable[..., Grammar]] = {
    "regex": compile_regex,
    "choice": compile_choice,
    "grammar": compile_grammar,
    "tag": compile_structural_tag,
}


@dataclass(frozen=True, kw_only=True)
class Constraint:
    grammar: Grammar
    is_prose: bool
    """Whether its content is free text, which stop strings may end."""
    custom: frozenset[str] = frozenset()
    """The names of its custom tools."""


@dataclass(frozen=True)
class _Demand:
    field: str
    kind: Literal["json", "regex", "choice", "grammar", "tag"]
    value: Any


def compile_constraint(
    request: ApiRequest,
    vocabulary: Vocabulary,
    settings: Settings,
    *,
    call_format: CallFormat | None = None,
    after: str | None = None,
) -> Constraint:
    """Without a `call_format` the output is not a whole reply, and so has no channels or calls."""
    tools = request.offered_tools if isinstance(request, ChatRequest) else []
    demand = _only_demand(request, has_tools=bool(tools))
    try:
        # The warnings are for the client, who gets them from the grammar, and not for the log.
        with Collected(pass_on=False):
            grammar = _compile(request, demand, vocabulary, settings, call_format, after)
    except ConstrainError as error:
        fields = ["tools"] * bool(tools) + ([demand.field] if demand else [])
        raise ApiError(
            f"{' with '.join(fields)} cannot be enforced: {error}",
            param=fields[0] if len(fields) == 1 else None,
            code="invalid_constraint",
        ) from error
    custom = frozenset(tool["custom"]["name"] for tool in tools if "custom" in tool)
    return Constraint(grammar=grammar, is_prose=demand is None, custom=custom)


def _demands(request: ApiRequest) -> Iterator[_Demand]:
    if (chosen := request.response_format) and chosen.type != "text":
        yield _of_response_format(chosen)
    yield _Demand("guided_json", "json", request.guided_json)
    yield _Demand("guided_regex", "regex", request.guided_regex)
    yield _Demand("guided_choice", "choice", request.guided_choice)
    yield _Demand("guided_grammar", "grammar", request.guided_grammar)
    if outputs := request.structured_outputs:
        yield _Demand("structured_outputs.json", "json", outputs.document)
        yield _Demand("structured_outputs.regex", "regex", outputs.regex)
        yield _Demand("structured_outputs.choice", "choice", outputs.choice)
        yield _Demand("structured_outputs.grammar", "grammar", outputs.grammar)
        yield _Demand("structured_outputs.structural_tag", "tag", outputs.structural_tag)
        if outputs.json_object:
            yield _Demand("structured_outputs.json_object", "json", _ANY_OBJECT)


def _of_response_format(chosen: ResponseFormat) -> _Demand:
    if chosen.type == "structural_tag":
        return _Demand("response_format", "tag", chosen.model_dump(exclude_unset=True))
    schema = chosen.json_schema.document if chosen.json_schema else chosen.document
    return _Demand("response_format", "json", _ANY_OBJECT if schema is None else schema)


def _only_demand(request: ApiRequest, *, has_tools: bool) -> _Demand | None:
    demands = [demand for demand in _demands(request) if demand.value is not None]
    # Clients ask for JSON in one field, and give its schema in another.
    schemas = [one for one in demands if one.value is not _ANY_OBJECT]
    if schemas and all(one.kind == "json" for one in demands):
        demands = schemas
    if len(demands) > 1:
        first, second, *_ = (demand.field for demand in demands)
        raise ApiError(f"{first} and {second} conflict; give one constraint", param=second)
    demand = demands[0] if demands else None
    is_chat = isinstance(request, ChatRequest)
    if is_chat and not has_tools and read_choice(request.tool_choice)[0] in ("required", "named"):  # type: ignore[attr-defined]
        raise ApiError("tool_choice asks for a call, but there are no tools", param="tool_choice")
    if has_tools and demand and demand.kind != "json":
        raise ApiError(f"{demand.field} cannot be combined with tools", param=demand.field)
    if request.structured_outputs and not (demand or has_tools):
        kinds = "json, regex, choice, grammar, structural_tag and json_object"
        raise ApiError(f"structured_outputs needs one of {kinds}", param="structured_outputs")
    return demand


def _compile(
    request: ApiRequest,
    demand: _Demand | None,
    vocabulary: Vocabulary,
    settings: Settings,
    call_format: CallFormat | None,
    after: str | None,
) -> Grammar:
    if demand and demand.kind != "json":
        return _TEXT_COMPILERS[demand.kind](demand.value, vocabulary, after=after)
    outputs = request.structured_outputs or StructuredOutputs.model_construct()
    options: dict[str, Any] = {
        "after": after,
        "whitespace": "compact" if outputs.disable_any_whitespace else settings.whitespace,
        "key_order": settings.key_order,
        "extra_keys": settings.extra_keys and not outputs.disable_additional_properties,
        "exact": settings.exact,
    }
    # In a format with channels, even a plain answer has to name its own.
    if (
        call_format
        and isinstance(request, ChatRequest)
        and (request.offered_tools or call_format.asides)
    ):
        return compile_tools(
            request.offered_tools,
            vocabulary,
            format=call_format,
            tool_choice=request.tool_choice,
            parallel_tool_calls=request.parallel_tool_calls,
            response_schema=demand and demand.value,
            **options,
        )
    if demand is None:
        return compile_regex(_ANY_TEXT, vocabulary, after=after)
    return compile(demand.value, vocabulary, **options)
