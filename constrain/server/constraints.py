"""From the API's fields to a `Request`. Free text gets a grammar too, to keep characters whole."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from constrain.errors import ConstrainError
from constrain.grammar.constraints import ANY_TEXT, Tools
from constrain.grammar.grammar import Grammar
from constrain.grammar.thoughts import names_thought
from constrain.integrations.requests import Kind, Request
from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.tools import read_choice
from constrain.replies.layout import After, Turn
from constrain.schema.warning import Collected
from constrain.server.errors import ApiError
from constrain.server.protocol import (
    ApiRequest,
    ChatRequest,
    CompletionRequest,
    ResponseFormat,
    StructuredOutputs,
)
from constrain.server.settings import Settings
from constrain.vocabulary import Vocabulary

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True, kw_only=True)
class CompiledRequest:
    request: Request
    grammar: Grammar
    is_prose: bool
    """Whether its content is free text, which stop strings may end."""
    custom: frozenset[str] = frozenset()
    """The names of its custom tools."""


@dataclass(frozen=True)
class _Demand:
    field: str
    kind: Kind
    value: Any


def compile_request(
    body: ApiRequest,
    vocabulary: Vocabulary,
    settings: Settings,
    *,
    call_format: CallFormat | None = None,
    after: After = None,
) -> CompiledRequest:
    """Without a `call_format` the output is not a whole reply, and so has no channels or calls."""
    tools = body.offered_tools if isinstance(body, ChatRequest) else []
    demand = _only_demand(body, has_tools=bool(tools))
    try:
        # The warnings are for the client, who gets them from the grammar, and not for the log.
        with Collected(pass_on=False):
            request = _translate(body, demand, settings, call_format, after)
            grammar = request.compile(vocabulary)
    except ConstrainError as error:
        names = ["tools"] * bool(tools) + ([demand.field] if demand else [])
        raise ApiError(
            f"{' with '.join(names)} cannot be enforced: {error}",
            param=names[0] if len(names) == 1 else None,
            code="invalid_constraint",
        ) from error
    custom = frozenset(tool["custom"]["name"] for tool in tools if "custom" in tool)
    return CompiledRequest(request=request, grammar=grammar, is_prose=demand is None, custom=custom)


def _demands(body: ApiRequest) -> Iterator[_Demand]:
    if (chosen := body.response_format) and chosen.type != "text":
        yield _of_response_format(chosen)
    yield _Demand("guided_json", "schema", body.guided_json)
    yield _Demand("guided_regex", "regex", body.guided_regex)
    yield _Demand("guided_choice", "choice", body.guided_choice)
    yield _Demand("guided_grammar", "grammar", body.guided_grammar)
    yield _Demand("json_schema", "schema", body.json_schema)
    yield _Demand("grammar", "grammar", body.grammar)
    yield _Demand("ebnf", "grammar", body.ebnf)
    yield _Demand("regex", "regex", body.regex)
    if outputs := body.structured_outputs:
        yield _Demand("structured_outputs.json", "schema", outputs.document)
        yield _Demand("structured_outputs.regex", "regex", outputs.regex)
        yield _Demand("structured_outputs.choice", "choice", outputs.choice)
        yield _Demand("structured_outputs.grammar", "grammar", outputs.grammar)
        yield _Demand("structured_outputs.structural_tag", "structural_tag", outputs.structural_tag)
        if outputs.json_object:
            yield _Demand("structured_outputs.json_object", "schema", _ANY_OBJECT)


def _of_response_format(chosen: ResponseFormat) -> _Demand:
    if chosen.type == "structural_tag":
        return _Demand("response_format", "structural_tag", chosen.model_dump(exclude_unset=True))
    schema = chosen.json_schema.document if chosen.json_schema else chosen.document
    return _Demand("response_format", "schema", _ANY_OBJECT if schema is None else schema)


def _only_demand(body: ApiRequest, *, has_tools: bool) -> _Demand | None:
    demands = [demand for demand in _demands(body) if demand.value is not None]
    # Clients ask for JSON in one field, and give its schema in another.
    schemas = [one for one in demands if one.value is not _ANY_OBJECT]
    if schemas and all(one.kind == "schema" for one in demands):
        demands = schemas
    if len(demands) > 1:
        first, second, *_ = (demand.field for demand in demands)
        raise ApiError(f"{first} and {second} conflict; give one constraint", param=second)
    demand = demands[0] if demands else None
    is_chat = isinstance(body, ChatRequest)
    if is_chat and not has_tools and read_choice(body.tool_choice)[0] in ("required", "named"):  # type: ignore[attr-defined]
        raise ApiError("tool_choice asks for a call, but there are no tools", param="tool_choice")
    if has_tools and demand and demand.kind != "schema":
        raise ApiError(f"{demand.field} cannot be combined with tools", param=demand.field)
    if body.structured_outputs and not (demand or has_tools):
        kinds = "json, regex, choice, grammar, structural_tag and json_object"
        raise ApiError(f"structured_outputs needs one of {kinds}", param="structured_outputs")
    return demand


def _translate(
    body: ApiRequest,
    demand: _Demand | None,
    settings: Settings,
    call_format: CallFormat | None,
    after: After,
) -> Request:
    # A setting or a field of the API with the name of a field of `Request` needs no line here.
    given = vars(settings) | {name: getattr(body, name) for name in body.model_fields_set}
    options = {one.name: given[one.name] for one in fields(Request) if one.name in given}
    is_bare = demand is not None and demand.kind != "schema" and not settings.reasoning_marker
    if demand and is_bare and isinstance(after, Turn) and names_thought(demand.value, after):
        after = None
    options |= {"after": after, "stop_strings": () if demand else tuple(body.stop)}
    options["source"] = _source(body)
    outputs = body.structured_outputs or StructuredOutputs.model_construct()
    if outputs.disable_any_whitespace:
        options["whitespace"] = "compact"
    if outputs.disable_additional_properties:
        options["extra_keys"] = False
    return Request(*_constraint(body, demand, call_format), **options)


def _source(body: ApiRequest) -> str | None:
    if body.source is not None:
        return body.source
    if isinstance(body, ChatRequest):
        return next((one.content for one in body.messages[::-1] if one.role == "user"), None)
    # The prompts of a request share one grammar, so only a lone one can be its source.
    prompts = body.prompt if isinstance(body, CompletionRequest) else []
    return prompts[0] if len(prompts) == 1 and isinstance(prompts[0], str) else None


def _constraint(
    body: ApiRequest, demand: _Demand | None, call_format: CallFormat | None
) -> tuple[Kind, Any]:
    if demand and demand.kind != "schema":
        return demand.kind, demand.value
    # In a format with channels, even a plain answer has to name its own.
    if call_format and isinstance(body, ChatRequest) and (body.offered_tools or call_format.asides):
        return "tools", Tools(
            body.offered_tools,
            body.tool_choice,
            format=call_format,
            parallel_tool_calls=body.parallel_tool_calls,
            response_schema=demand and demand.value,
        )
    return ("schema", demand.value) if demand else ("regex", ANY_TEXT.pattern)
