# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's tool parsers, many of which would leave a call's arguments free."""

import copy
import json
from collections.abc import Callable
from functools import cache
from typing import Any

from vllm import envs
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.abstract_parser import Parser
from vllm.parser.parser_manager import ParserManager
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from vllm.tool_parsers.utils import get_function_tools

from constrain.integrations.requests.calls import SAMPLE_TOOL, Offer, Parsing, parsing_of
from constrain.integrations.vllm.seam import require, wrap
from constrain.integrations.vllm.shared import unwrapped

_REMEDY = "A server with --tool-strict-level auto leaves them free."


def install() -> None:
    require(Parser, "adjust_request", "parse", "tool_parser_cls", "tool_strict_level")
    require(envs, "VLLM_ENFORCE_STRICT_TOOL_CALLING")
    wrap(ParserManager, "get_parser", _get_parser, "tool_parser_name")


def _get_parser(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    base = original(*arguments, **options)
    if base is None or base.tool_parser_cls is None or not envs.VLLM_ENFORCE_STRICT_TOOL_CALLING:
        return base
    if base.tool_strict_level not in (None, ToolStrictLevel.PARAMETER):
        return base

    @cache
    def parsing(tokenizer: Any) -> Parsing:
        return _parsing_of(base, tokenizer)

    def adjust_request(parser: Any, request: Any) -> Any:
        offer = _offer(request)
        if offer is not None and offer.choice != "auto":
            # The reply is only calls. What the parser asks for must not pass for the client's.
            _set_constraint(request, None)
        own = request.extract_structured_outputs()
        request = base.adjust_request(parser, request)
        if offer is not None:
            _enforce(request, offer, own, parsing(parser.model_tokenizer))
        return request

    # By vLLM's default, a tool's arguments are free unless it says `strict`.
    members = {"tool_strict_level": ToolStrictLevel.PARAMETER, "adjust_request": adjust_request}
    return type(base.__name__, (base,), members)


def _parsing_of(parser_class: Any, tokenizer: Any) -> Parsing:
    # A reasoning parser might take the sample for a thought.
    plain = type(parser_class.__name__, (parser_class,), {"reasoning_parser_cls": None})

    def parse(text: str) -> list[tuple[str, str]]:
        request = ChatCompletionRequest(messages=[], tools=[copy.deepcopy(SAMPLE_TOOL)])
        tokens = tokenizer.encode(text, add_special_tokens=False)
        *_, calls = plain(tokenizer, request.tools).parse(text, request, True, tokens)
        return [(call.name, call.arguments) for call in calls or ()]

    return parsing_of(parse, unwrapped(tokenizer))


def _offer(request: Any) -> Offer | None:
    """None where the reply is not searched for calls."""
    choice: Any = request.tool_choice or "auto"
    name = getattr(getattr(choice, "function", choice), "name", None)
    functions = [getattr(one, "function", one) for one in get_function_tools(request.tools or ())]
    if getattr(choice, "type", None) == "allowed_tools":
        allowed = [one.get("name") for one in choice.tools]
        choice, functions = choice.mode, [one for one in functions if one.name in allowed]
    # vLLM takes `$defs` out of some schemas.
    parameters = {
        one.name: copy.copy(one.parameters) for one in functions if name in (None, one.name)
    }
    if not parameters or not (name or choice in ("auto", "required")):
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
            return  # The calls are plain JSON, which has their schemas and is read as such.
    elif own is not None and (parsing.format is None or offer.response_schema is None):
        if given == own:
            return  # The client's constraint holds for the whole reply.
        parsing = parsing._replace(format=None)
    has_tag = given is not None and given != own and given.structural_tag is not None
    try:
        tag = offer.better_tag(
            json.loads(given.structural_tag) if has_tag else None, parsing, _REMEDY
        )
    except ValueError as error:
        raise VLLMValidationError(str(error), parameter="tool_choice") from None
    if tag is not None:
        _set_constraint(request, StructuredOutputsParams(structural_tag=json.dumps(tag)))
        request._grammar_from_parser = False  # Mistral's would have covered the thought too.


def _set_constraint(request: Any, constraint: Any) -> None:
    if request.extract_structured_outputs() is not None:
        setattr(request, "text" if hasattr(request, "text") else "response_format", None)
    request.structured_outputs = constraint
