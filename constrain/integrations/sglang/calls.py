# mypy: disable-error-code="import-not-found"
"""The hooks in SGLang's tool parsers, many of which would leave a call's arguments free."""

import copy
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

from pydantic import RootModel
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.function_call.core_types import ToolCallItem
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.function_call.utils import get_json_schema_constraint
from sglang.srt.parser.response_template import (
    ResponseTemplateReasoningDetector,
    ResponseTemplateToolDetector,
)
from sglang.srt.sampling.sampling_params import set_request_reasoning_in_grammar

from constrain.integrations.requests.calls import (
    IS_COUNTING,
    SAMPLE_TOOL,
    Offer,
    Parsing,
    harmony_parsing,
    parsing_of,
)
from constrain.integrations.requests.formats import PLAIN_HARMONY
from constrain.integrations.requests.parameters import (
    taking_objects,
    with_own_references,
    with_plain_types,
)
from constrain.integrations.requests.rereading import CallReader, StreamedCalls
from constrain.integrations.sglang.reasoning import let_thought_be_skipped

_REMEDY = "A server with SGLANG_TOOL_STRICT_LEVEL=0 leaves them free."
_HARMONY_REQUEST: ContextVar[Any] = ContextVar("harmony_request", default=None)


def _is_enforcing() -> bool:
    level = envs.SGLANG_TOOL_STRICT_LEVEL
    is_wanted = not level.is_set() or bool(level.get() >= ToolStrictLevel.PARAMETER)
    return is_wanted and not IS_COUNTING.get()


def _describe_calls(
    original: Callable[..., Any], parser: Any, tool_choice: Any, *arguments: Any, **options: Any
) -> Any:
    parser = copy.copy(parser)
    # In the older formats, SGLang would allow any tool where the request names one.
    if named := getattr(tool_choice, "function", None):
        parser.tools = [tool for tool in parser.tools if tool.function.name == named.name]
    if not _is_enforcing():
        return original(parser, tool_choice, *arguments, **options)
    if isinstance(parser.detector, ResponseTemplateToolDetector):
        # It would refuse "auto", and its own tags know few keywords.
        if tool_choice == "auto":
            return None
    else:  # By SGLang's default, a tool's arguments are free unless it says `strict`.
        parser.tool_strict_level = ToolStrictLevel.PARAMETER
    with taking_objects(tool.function for tool in parser.tools):
        constraint = original(parser, tool_choice, *arguments, **options)
    if constraint is None and tool_choice == "required" and not parser.owns_tool_format():
        # SGLang gives up where two tools have `$defs` of one name, but still expects a JSON list.
        # `_enforce` puts the parameters in.
        names = [Tool(function={"name": tool.function.name}) for tool in parser.tools]
        is_parallel = options.get("parallel_tool_calls", True)
        return "json_schema", get_json_schema_constraint(names, tool_choice, is_parallel)
    return constraint


def _process_messages(
    original: Callable[..., Any], serving: Any, request: Any, *arguments: Any, **options: Any
) -> Any:
    result = original(serving, request, *arguments, **options)
    # Where the prompt shows the schema, SGLang would drop one that says `"strict": false`.
    if form := getattr(request.response_format, "json_schema", None):
        form.strict = True
    has_format = request.response_format is not None and request.response_format.type != "text"
    has_own = has_format or request.regex or request.ebnf or options.get("output_constrained")
    # With "auto", SGLang lets the client's own constraint hold for the whole reply.
    may_call = request.tool_choice != "none" and not (has_own and request.tool_choice == "auto")
    if serving.tool_call_parser and may_call and _is_enforcing():
        functions = [tool.function for tool in serving._effective_tools(request) or ()]
        with taking_objects(functions):
            _enforce(result, serving, request, functions)
    if serving._reasoning_detector and (has_own or result.tool_call_constraint):
        let_thought_be_skipped(serving, request, result)
    return result


def _enforce(result: Any, serving: Any, request: Any, functions: Sequence[Any]) -> None:
    """Put a better constraint for the calls in the place of SGLang's, if that is loose."""
    name = getattr(getattr(request.tool_choice, "function", None), "name", None)
    parameters = {one.name: one.parameters for one in functions if name in (None, one.name)}
    if not parameters:
        return
    given: tuple[str | None, Any] = result.tool_call_constraint or (None, None)
    kind, value = given
    if kind == "json_schema":  # The calls are plain JSON, which has their schemas.
        result.tool_call_constraint = kind, with_own_references(value, parameters)
        return
    offer = Offer(
        parameters=parameters,
        choice="named" if name else request.tool_choice,
        is_parallel=request.parallel_tool_calls is not False,
        is_spelled_out=serving.tool_call_parser == "qwen4",
    )
    parsing = _parsing_of(serving.tool_call_parser, serving.tokenizer_manager.tokenizer)
    detector = serving._reasoning_detector
    reads_template = isinstance(detector, ResponseTemplateReasoningDetector)
    if reads_template:  # It lets the model skip its thought, so the grammar has to cover both.
        parsing = parsing._replace(thought=(detector.think_start_token, detector.think_end_token))
    tag = value.model_dump(by_alias=True) if kind == "structural_tag" else None
    if serving.is_gpt_oss and not request.continue_final_message:
        # SGLang's tag would begin after the thought's `<|end|>`, and then ban `<|start|>`.
        tag, parsing = None, Parsing(PLAIN_HARMONY, PLAIN_HARMONY.name)
        sampling = {"custom_params": request.custom_params}
        set_request_reasoning_in_grammar(sampling, True)
        request.custom_params = sampling["custom_params"]
    if (better := offer.better_tag(tag, parsing, _REMEDY)) is None:
        return
    result.tool_call_constraint = constraint = "structural_tag", RootModel[Any](better)
    if reads_template:
        result.template_tool_call_grammar = True
        result.message_start_tool_call_constraint = lambda: constraint


@cache
def _parsing_of(parser_name: str, tokenizer: Any) -> Parsing:
    def parse(text: str) -> list[tuple[str, str]]:
        parser = FunctionCallParser([Tool(**SAMPLE_TOOL)], parser_name, tokenizer=tokenizer)
        parser.constrain_reader = None  # The question is what the parser reads by itself.
        return [(call.name, call.parameters) for call in parser.parse_non_stream(text)[1]]

    return parsing_of(parse, tokenizer)


def _frame_answer(
    original: Callable[..., Any],
    serving: Any,
    request: Any,
    detector: Any,
    json_schema: Any,
    prefix: str,
    tools: Any,
) -> Any:
    """Beside a response format, Beam's tag would allow calls with free arguments."""
    offered = [] if _is_enforcing() else tools
    return original(serving, request, detector, json_schema, prefix, offered)


def _render_harmony(original: Callable[..., Any], serving: Any, request: Any, *others: Any) -> Any:
    """For gpt-oss, `/v1/responses` goes past the tool parser."""
    _HARMONY_REQUEST.set(request)
    return original(serving, request, *others)


def _sampling_of_response(
    original: Callable[..., Any], request: Any, *arguments: Any, **options: Any
) -> Any:
    sampling = original(request, *arguments, **options)
    if _HARMONY_REQUEST.get() is not request or not _is_enforcing():
        return sampling
    functions = [tool for tool in request.tools or () if tool.type == "function"]
    with taking_objects(functions):
        parameters = {one.name: one.parameters for one in functions}
    if parameters:
        offer = Offer(parameters=parameters, choice="auto", is_parallel=False)
        tag = offer.better_tag(None, harmony_parsing(request.tools), _REMEDY)
        sampling["structural_tag"] = json.dumps(tag)
        set_request_reasoning_in_grammar(sampling, True)
    return sampling


def _reader(parser: Any) -> CallReader | None:
    if not (parser.tools and getattr(parser, "constrain_reader", None) and _is_enforcing()):
        return None
    parameters = {tool.function.name: tool.function.parameters for tool in parser.tools}
    return CallReader.of(_parsing_of(*parser.constrain_reader), parameters)


def _parse_reply(original: Callable[..., Any], parser: Any, full_text: str, **options: Any) -> Any:
    reader, parser.constrain_stream = _reader(parser), None  # It may read the text as a stream.
    parser.tools = list(map(with_plain_types, parser.tools or ()))
    content, calls = original(parser, full_text, **options)
    names = [call.name for call in calls]
    if not (reader and (read := reader.whole(full_text, names))):
        return content, calls
    if [name for name, _ in read] != names:
        content = reader.start.split(full_text)[0]
        calls = [
            ToolCallItem(tool_index=index, name=name, parameters="")
            for index, (name, _) in enumerate(read)
        ]
    for call, (_, text) in zip(calls, read, strict=True):
        call.parameters = text or call.parameters
    return content, calls


def _parse_stream(
    original: Callable[..., Any], parser: Any, chunk_text: str, **options: Any
) -> Any:
    if not hasattr(parser, "constrain_stream"):
        parser.constrain_stream = (reader := _reader(parser)) and StreamedCalls(reader)
        parser.tools = list(map(with_plain_types, parser.tools or ()))
    segments, stream = original(parser, chunk_text, **options), parser.constrain_stream
    if stream is None:
        return segments

    def items(pieces: list[tuple[int, str]]) -> list[Any]:
        return [ToolCallItem(tool_index=index, parameters=text) for index, text in pieces]

    stream.answer += chunk_text
    corrected = []
    for text, calls in segments:
        # A call has to end before the text after it.
        corrected.append(("", items(stream.more(is_last=False))))
        pieces = []
        for call in calls:
            earlier, call.parameters = stream.take(
                call.tool_index, call.name, call.parameters or ""
            )
            is_empty = not (call.name or call.parameters or call.source_text)
            pieces += items(earlier) + ([] if is_empty else [call])
        corrected.append((text, pieces))
    is_finished = options.get("finished", False)
    if is_finished and stream.is_rereading:  # The server would add what the parser has not sent.
        parser.detector.prev_tool_call_arr = []
    corrected.append(("", items(stream.more(is_last=is_finished))))
    for index, name, text in stream.missed() if is_finished else ():
        corrected.append(("", [ToolCallItem(tool_index=index, name=name, parameters=text)]))
    return [one for one in corrected if any(one)]


def _make_parser(
    original: Callable[..., None],
    parser: Any,
    tools: Any,
    tool_call_parser: str,
    tokenizer: Any = None,
    *arguments: Any,
    **options: Any,
) -> None:
    original(parser, tools, tool_call_parser, tokenizer, *arguments, **options)
    parser.constrain_reader = None if tokenizer is None else (tool_call_parser, tokenizer)


def _has_call(original: Callable[..., bool], parser: Any, text: str) -> bool:
    """Without one, the server does not ask for the calls. `pythonic` sees none in `[get-x()]`."""
    return original(parser, text) or bool((reader := _reader(parser)) and reader.whole(text, []))


def _read_mimo_call(original: Callable[..., Any], detector: Any, body: str, tools: Any) -> Any:
    """This parser raises where `type` is a list, and then it loses the call."""
    try:
        return original(detector, body, tools)
    except AttributeError:
        return original(detector, body, [])


_PARSER = "function_call.function_call_parser.FunctionCallParser"
_CHAT = "entrypoints.openai.serving_chat.OpenAIServingChat"
HOOKS: dict[str, tuple[Callable[..., Any], str]] = {
    f"{_PARSER}.__init__": (_make_parser, "self tools tool_call_parser tokenizer"),
    f"{_PARSER}.get_structure_constraint": (_describe_calls, "self tool_choice"),
    f"{_PARSER}.parse_non_stream": (_parse_reply, "self full_text"),
    f"{_PARSER}.parse_stream_segments": (_parse_stream, "self chunk_text"),
    f"{_PARSER}.has_tool_call": (_has_call, "self text"),
    "function_call.mimo_detector.MiMoDetector._parse_tool_call": (
        _read_mimo_call,
        "self tool_call_body tools",
    ),
    f"{_CHAT}._process_messages": (_process_messages, "self request"),
    f"{_CHAT}._json_answer_structural_tag": (
        _frame_answer,
        "self request detector json_schema prefix tools",
    ),
    "entrypoints.openai.serving_responses.OpenAIServingResponses._make_request_with_harmony": (
        _render_harmony,
        "self request",
    ),
    "entrypoints.openai.protocol.ResponsesRequest.to_sampling_params": (
        _sampling_of_response,
        "self",
    ),
}
