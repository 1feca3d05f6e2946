# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's tool parsers, many of which would leave a call's arguments free."""

import copy
import dataclasses
import json
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from vllm import envs
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.abstract_parser import Parser
from vllm.parser.harmony import HarmonyParser
from vllm.parser.parser_manager import ParserManager
from vllm.parser.response_template import ResponseTemplateParser
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from vllm.tool_parsers.utils import get_function_tools

from constrain.integrations.requests.calls import (
    IS_COUNTING,
    SAMPLE_TOOL,
    Offer,
    Parsing,
    harmony_parsing,
    parsing_of,
)
from constrain.integrations.requests.parameters import (
    taking_objects,
    with_own_references,
    with_plain_types,
)
from constrain.integrations.requests.rereading import CallReader
from constrain.integrations.vllm.rereading import Stream, reread
from constrain.integrations.vllm.seam import require, wrap
from constrain.integrations.vllm.shared import unwrapped

_REMEDY = "A server with --tool-strict-level auto leaves them free."
_UNDECIDED = object()


def install() -> None:
    require(Parser, "adjust_request", "parse", "tool_parser_cls", "tool_strict_level")
    require(envs, "VLLM_ENFORCE_STRICT_TOOL_CALLING")
    wrap(ParserManager, "get_parser", _get_parser, "tool_parser_name")


def _get_parser(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    base = original(*arguments, **options)
    if base is None or not envs.VLLM_ENFORCE_STRICT_TOOL_CALLING:
        return base
    # `/v1/responses` reads the calls of gpt-oss even without a tool parser.
    is_harmony = issubclass(base, HarmonyParser)
    if base.tool_parser_cls is None and not is_harmony:
        return base
    if base.tool_strict_level not in (None, ToolStrictLevel.PARAMETER):
        return base

    @cache
    def parsing_with(tokenizer: Any) -> Parsing:
        return _parsing_of(base, tokenizer)

    class Enforcing(base):  # type: ignore[misc, valid-type]
        # By vLLM's default, a tool's arguments are free unless it says `strict`.
        tool_strict_level = ToolStrictLevel.PARAMETER
        _call_stream: Any = _UNDECIDED

        def __init__(self, tokenizer: Any, tools: Any = None, *others: Any, **named: Any) -> None:
            self._plain_tools = tools and list(map(with_plain_types, tools))
            super().__init__(tokenizer, self._plain_tools, *others, **named)

        def adjust_request(self, request: Any) -> Any:
            tools, adjust = request.tools or (), super().adjust_request
            if IS_COUNTING.get() or not tools or request.tool_choice == "none":
                return _as_sole_answer(request, adjust)
            parsing = harmony_parsing(tools) if is_harmony else parsing_with(self.model_tokenizer)
            members = (one for tool in tools for one in getattr(tool, "tools", [tool]))
            try:
                with taking_objects(getattr(one, "function", one) for one in members):
                    return _adjusted(request, adjust, self, parsing)
            except ValueError as error:
                raise VLLMValidationError(str(error), parameter="tools") from None

        def parse(self, model_output: str, request: Any, *others: Any, **named: Any) -> Any:
            reader = self._reader(request)
            read = super().parse(model_output, self._shown(request, reader), *others, **named)
            if reader is None:
                return read
            reasoning, content, calls = reread(reader, model_output, *read)
            return reasoning if request.include_reasoning else None, content, calls

        def parse_delta(
            self, delta_text: str, delta_token_ids: Any, request: Any, *others: Any, **named: Any
        ) -> Any:
            if self._call_stream is _UNDECIDED:
                self._call_stream = (reader := self._reader(request)) and Stream(reader)
            shown = self._shown(request, self._call_stream)
            delta = super().parse_delta(delta_text, delta_token_ids, shown, *others, **named)
            if self._call_stream is None:
                return delta
            return self._call_stream.corrected(delta, delta_text, request, named["finished"])

        def _reader(self, request: Any) -> CallReader | None:
            if is_harmony or not request.tools or request.tool_choice == "none":
                return None
            parameters = {one.name: one.parameters for one in _functions(request)}
            return CallReader.of(parsing_with(self.model_tokenizer), parameters)

        def _shown(self, request: Any, is_reread: object) -> Any:
            """Some parsers take the tools from here. Rereading has to know the thought."""
            tools, changes = self._plain_tools, dict[str, Any]()
            if tools and not all(map(operator.is_, tools, request.tools or ())):
                changes["tools"] = tools
            if is_reread and not request.include_reasoning:
                changes["include_reasoning"] = True
            return request.model_copy(update=changes) if changes else request

    return Enforcing


def _functions(request: Any) -> list[Any]:
    return [getattr(one, "function", one) for one in get_function_tools(request.tools or ())]


def _parsing_of(parser_class: Any, tokenizer: Any) -> Parsing:
    # A reasoning parser might take the sample for a thought.
    plain = type(parser_class.__name__, (parser_class,), {"reasoning_parser_cls": None})

    def parse(text: str) -> list[tuple[str, str]]:
        request = ChatCompletionRequest(messages=[], tools=[copy.deepcopy(SAMPLE_TOOL)])
        tokens = tokenizer.encode(text, add_special_tokens=False)
        *_, calls = plain(tokenizer, request.tools).parse(text, request, True, tokens)
        return [(call.name, call.arguments) for call in calls or ()]

    return parsing_of(parse, unwrapped(tokenizer))


def _as_sole_answer(request: Any, adjust: Callable[[Any], Any]) -> Any:
    """Cohere's parser puts the client's schema into a tag whose free text could take its place."""
    own = request.extract_structured_outputs()
    request = adjust(request)
    given = request.extract_structured_outputs()
    if own and not own.structural_tag and given and given.structural_tag:
        tag = json.loads(given.structural_tag)
        if tag.get("format", {}).get("type") == "triggered_tags":
            tag["format"] |= {"at_least_one": True, "stop_after_first": True}
            _set_constraint(request, StructuredOutputsParams(structural_tag=json.dumps(tag)))
    return request


def _adjusted(request: Any, adjust: Callable[[Any], Any], parser: Any, parsing: Parsing) -> Any:
    offer = _offer(request)
    if offer is None:
        return _as_sole_answer(request, adjust)
    if offer.choice != "auto":
        # The reply is only calls. What the parser asks for must not pass for the client's.
        _set_constraint(request, None)
    own = request.extract_structured_outputs()
    # A parser of response templates would refuse most choices, and the tag for Harmony lets free
    # text hold a call. So they do not get to see the tools.
    needs_format = isinstance(parser, ResponseTemplateParser | HarmonyParser)
    tools = request.tools
    if needs_format and (own is None or offer.response_schema is not None):
        request.tools = []
    try:
        request = adjust(request)
    finally:
        request.tools = tools
    _enforce(request, offer, own, parsing)
    return request


def _offer(request: Any) -> Offer | None:
    """None where no function can be called."""
    choice: Any = request.tool_choice or "auto"
    kind, name = getattr(choice, "type", None), None
    functions = _functions(request)
    if kind == "allowed_tools":
        names = [one.get("name") for one in choice.tools]
        allowed = [one for one in functions if one.name in names]
        choice, functions = (choice.mode, allowed) if allowed else ("auto", functions)
    elif kind in ("function", "custom"):
        name = getattr(choice, "function", choice).name
    elif kind is not None:  # It names a hosted tool, and vLLM lets the model call any other too.
        choice = "auto"
    # vLLM takes `$defs` out of some schemas.
    parameters = {
        one.name: copy.copy(one.parameters) for one in functions if name in (None, one.name)
    }
    if not parameters:
        return None
    own = request.extract_structured_outputs()
    schema = own and ({"type": "object"} if own.json_object else own.json)
    return Offer(
        parameters=parameters,
        choice="named" if name else choice,
        is_parallel=request.parallel_tool_calls is not False,
        response_schema=schema if choice == "auto" else None,
    )


def _enforce(request: Any, offer: Offer, own: Any, parsing: Parsing) -> None:
    """`own` is the constraint that the client gave, before the parser had its say."""
    given = request.extract_structured_outputs()
    if offer.choice != "auto":
        if given is not None and given.json is not None:
            # The calls are plain JSON, which has their schemas and is read as such.
            if (listing := with_own_references(given.json, offer.parameters)) is not given.json:
                _set_constraint(request, dataclasses.replace(given, json=listing))
            return
    elif own is not None and (parsing.format is None or offer.response_schema is None):
        if given == own:
            return  # The client's constraint holds for the whole reply.
        parsing = parsing._replace(format=None)
    has_tag = given is not None and given != own and given.structural_tag is not None
    tag = offer.better_tag(json.loads(given.structural_tag) if has_tag else None, parsing, _REMEDY)
    if tag is None:
        return
    is_whole_turn = bool(parsing.format and parsing.format.asides)
    if is_whole_turn and getattr(request, "continue_final_message", False):
        raise ValueError(f"tool calls cannot be enforced with continue_final_message. {_REMEDY}")
    _set_constraint(request, StructuredOutputsParams(structural_tag=json.dumps(tag)))
    request._grammar_from_parser = is_whole_turn  # It says whether the tag covers the thought too.


def _set_constraint(request: Any, constraint: Any) -> None:
    if request.extract_structured_outputs() is not None:
        setattr(request, "text" if hasattr(request, "text") else "response_format", None)
    if hasattr(request, "_parser_structured_outputs"):
        request._parser_structured_outputs = None
    request.structured_outputs = constraint
