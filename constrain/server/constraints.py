"""From the fields of a request to one grammar. Free text gets one too, to keep characters whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from constrain.compiler import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_tools,
)
from constrain.errors import ConstrainError
from constrain.framing.calls import FORMATS, FormatName
from constrain.grammar import Grammar
from constrain.schema.warning import Collected
from constrain.server.errors import ApiError
from constrain.server.protocol import ChatRequest, StructuredOutputs
from constrain.server.settings import Settings
from constrain.server.text import Splitter
from constrain.vocabulary import Vocabulary, byte_vocabulary

_ANY_TEXT = r"[\s\S]*"
_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True, kw_only=True)
class Constraint:
    grammar: Grammar
    splitter: Splitter


@dataclass(frozen=True)
class _Demand:
    field: str
    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any


def compile_constraint(
    request: ChatRequest, vocabulary: Vocabulary, settings: Settings, call_format: FormatName
) -> Constraint:
    demand = _only_demand(request)
    try:
        # The warnings are for the client, who gets them from the grammar, and not for the log.
        with Collected(pass_on=False):
            grammar = _compile(request, demand, vocabulary, settings, call_format)
    except ConstrainError as error:
        fields = ["tools"] * bool(request.offered_tools) + ([demand.field] if demand else [])
        raise ApiError(
            f"{' with '.join(fields)} cannot be enforced: {error}",
            param=fields[0] if len(fields) == 1 else None,
            code="invalid_constraint",
        ) from error
    return Constraint(grammar=grammar, splitter=_splitter(request, demand, settings, call_format))


def _demands(request: ChatRequest) -> Iterator[_Demand]:
    if (chosen := request.response_format) and chosen.type != "text":
        schema = chosen.json_schema.document if chosen.json_schema else _ANY_OBJECT
        yield _Demand("response_format", "json", schema)
    yield _Demand("guided_json", "json", request.guided_json)
    yield _Demand("guided_regex", "regex", request.guided_regex)
    yield _Demand("guided_choice", "choice", request.guided_choice)
    yield _Demand("guided_grammar", "grammar", request.guided_grammar)
    if outputs := request.structured_outputs:
        yield _Demand("structured_outputs.json", "json", outputs.document)
        yield _Demand("structured_outputs.regex", "regex", outputs.regex)
        yield _Demand("structured_outputs.choice", "choice", outputs.choice)
        yield _Demand("structured_outputs.grammar", "grammar", outputs.grammar)
        if outputs.json_object:
            yield _Demand("structured_outputs.json_object", "json", _ANY_OBJECT)


def _only_demand(request: ChatRequest) -> _Demand | None:
    demands = [demand for demand in _demands(request) if demand.value is not None]
    if len(demands) > 1:
        first, second, *_ = (demand.field for demand in demands)
        raise ApiError(f"{first} and {second} conflict; give one constraint", param=second)
    demand = demands[0] if demands else None
    if request.tool_choice not in ("auto", "none") and not request.tools:
        raise ApiError("tool_choice asks for a call, but there are no tools", param="tool_choice")
    if request.offered_tools and demand and demand.kind != "json":
        raise ApiError(f"{demand.field} cannot be combined with tools", param=demand.field)
    if demand or request.offered_tools:
        if request.stop:
            message = "stop could cut a constrained reply short, which would make it invalid"
            raise ApiError(message, param="stop")
    elif request.structured_outputs:
        message = "structured_outputs needs one of json, regex, choice, grammar and json_object"
        raise ApiError(message, param="structured_outputs")
    return demand


def _compile(
    request: ChatRequest,
    demand: _Demand | None,
    vocabulary: Vocabulary,
    settings: Settings,
    call_format: FormatName,
) -> Grammar:
    after = settings.reasoning_marker
    outputs = request.structured_outputs or StructuredOutputs.model_construct()
    options: dict[str, Any] = {
        "after": after,
        "whitespace": "compact" if outputs.disable_any_whitespace else settings.whitespace,
        "key_order": settings.key_order,
        "extra_keys": settings.extra_keys and not outputs.disable_additional_properties,
        "exact": settings.exact,
    }
    if tools := request.offered_tools:
        return compile_tools(
            tools,
            vocabulary,
            format=call_format,
            tool_choice=request.tool_choice,
            parallel_tool_calls=request.parallel_tool_calls,
            response_schema=demand and demand.value,
            **options,
        )
    if demand is None:
        return compile_regex(_ANY_TEXT, vocabulary, after=after)
    if demand.kind == "regex":
        return compile_regex(demand.value, vocabulary, after=after)
    if demand.kind == "choice":
        return compile_choice(demand.value, vocabulary, after=after)
    if demand.kind == "grammar":
        return compile_grammar(demand.value, vocabulary, after=after)
    return compile(demand.value, vocabulary, **options)


def _splitter(
    request: ChatRequest, demand: _Demand | None, settings: Settings, call_format: FormatName
) -> Splitter:
    marker = settings.reasoning_marker
    if marker is not None and demand and demand.kind != "json":
        ambiguous = _may_begin_with_newline(demand)
        return Splitter(reasoning_marker=marker, bare=True, may_begin_with_newline=ambiguous)
    if not request.offered_tools:
        return Splitter(
            reasoning_marker=marker, trims=marker is not None, stops=tuple(request.stop)
        )
    opener = FORMATS[call_format].opener
    return Splitter(
        reasoning_marker=marker,
        trims=True,
        opener=None if demand else opener,  # a document may quote it
        leading_openers=(opener, "{") if call_format == "llama3" else (opener,),
    )


def _may_begin_with_newline(demand: _Demand) -> bool:
    if demand.kind == "choice":
        return any(text.startswith("\n") for text in demand.value)
    compile_text = compile_grammar if demand.kind == "grammar" else compile_regex
    try:
        with Collected(pass_on=False):
            return compile_text(demand.value, byte_vocabulary()).matcher().accept(ord("\n"))
    except ConstrainError:  # its limits are tighter without the marker, or it names a token
        return True
