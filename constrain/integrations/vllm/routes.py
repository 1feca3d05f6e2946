# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's HTTP routes, where a constraint could be dropped or its refusal hidden."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from vllm.entrypoints.anthropic import serving as messages
from vllm.entrypoints.openai.chat_completion.protocol import (
    BatchChatCompletionRequest,
    ChatCompletionRequest,
)
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
from vllm.entrypoints.serve.engine.protocol import ErrorInfo, ErrorResponse
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from constrain.integrations.requests.calls import only_counting
from constrain.integrations.requests.fields import refuse_dropped
from constrain.integrations.vllm.arguments import PREFIX
from constrain.integrations.vllm.seam import LIMIT_REASON, wrap

_GUIDED_KINDS = ("json", "json_object", "regex", "choice", "grammar", "whitespace_pattern")
_REMOVED_FIELDS = {f"guided_{kind}": kind for kind in _GUIDED_KINDS} | {
    "structural_tag": "structural_tag"
}
_EVENTS_BEFORE_ANSWER = ("response.created", "response.in_progress")
_ERROR_EVENT = 'data: {"error"'
_MESSAGES_ERROR_EVENT = "event: error\ndata: "


def install() -> None:
    wrap(OpenAIServingChat, "create_chat_completion", _create, "self request raw_request")
    wrap(OpenAIServingCompletion, "create_completion", _create, "self request raw_request")
    wrap(OpenAIServingResponses, "create_responses", _create, "self request raw_request")
    for request_type in (ChatCompletionRequest, CompletionRequest):
        wrap(request_type, "to_beam_search_params", _to_beam_search, "self max_tokens")
    wrap(BatchChatCompletionRequest, "to_chat_completion_request", _from_batch, "self messages")
    wrap(messages, "_to_anthropic_stop_reason", _messages_stop_reason, "finish_reason stop_reason")
    wrap(messages.AnthropicServingMessages, "create_messages", _create_messages, "self request")
    wrap(messages.AnthropicServingMessages, "count_tokens", only_counting, "self request")


async def _create_messages(
    original: Callable[..., Any], serving: Any, request: Any, raw_request: Any = None
) -> Any:
    if raw_request is not None:  # Its model keeps no unknown fields.
        try:
            refuse_dropped(await raw_request.json(), (), "output_config.format")
        except ValueError as error:
            return serving.create_error_response(error)
    form = request.output_config and request.output_config.format
    if form and not form.json_schema:  # vLLM would take an empty schema for none.
        form.json_schema = {"description": "Any JSON"}
    return await original(serving, request, raw_request)


def _from_batch(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    request = original(*arguments, **options)
    _read_guided_fields(request)
    return request


def _messages_stop_reason(
    original: Callable[..., Any], finish_reason: Any, stop_reason: Any, **options: Any
) -> Any:
    """`/v1/messages` would report our reason as a stop sequence that the reply had matched."""
    return original(finish_reason, None if stop_reason == LIMIT_REASON else stop_reason, **options)


def _to_beam_search(
    original: Callable[..., Any], request: Any, *arguments: Any, **options: Any
) -> Any:
    has_arguments = any(name.startswith(PREFIX) for name in request.vllm_xargs or ())
    if has_arguments or request.extract_structured_outputs() is not None:
        raise VLLMValidationError(
            "beam search would drop the constraint", parameter="use_beam_search"
        )
    return original(request, *arguments, **options)


async def _create(
    original: Callable[..., Any], serving: Any, request: Any, raw_request: Any = None
) -> Any:
    try:
        _read_guided_fields(request)
    except (ValueError, VLLMValidationError) as error:
        return serving.create_error_response(error)
    response = await original(serving, request, raw_request)
    if not isinstance(response, AsyncGenerator) or request.extract_structured_outputs() is None:
        return response
    settings = getattr(raw_request.app.state, "args", None) if raw_request else None
    return await _started(response, getattr(settings, "sse_keep_alive_interval", 0))


def _read_guided_fields(request: Any) -> None:
    """vLLM has removed these fields, and answers a request that has one without a constraint."""
    extras = request.model_extra or {}
    is_responses = hasattr(request, "text")
    remedy = f"{'text.format' if is_responses else 'response_format'} or structured_outputs"
    refuse_dropped(extras, _REMOVED_FIELDS, remedy)
    given = {
        kind: extras[name]
        for name, kind in _REMOVED_FIELDS.items()
        if extras.get(name) not in (None, False)
    }
    if isinstance(given.get("structural_tag"), dict):
        given["structural_tag"] = json.dumps(given["structural_tag"])
    if not given:
        return
    if request.extract_structured_outputs() is not None:
        raise ValueError("guided_* and structural_tag cannot be combined with another constraint")
    request.structured_outputs = StructuredOutputsParams(**given)


async def _started(events: AsyncGenerator[Any], keep_alive: float) -> Any:
    """The stream, or the error that it begins with.

    The engine refuses a request only once the stream is read, and by then its status is 200. So its
    answer is awaited here, though no longer than the client is to go without a sign of life.
    """

    async def read_to_answer() -> list[Any]:
        read = []
        async for event in events:
            read.append(event)
            if getattr(event, "type", None) not in _EVENTS_BEFORE_ANSWER:
                break
        return read

    opening = asyncio.ensure_future(read_to_answer())
    try:
        await asyncio.wait([opening], timeout=keep_alive if keep_alive > 0 else None)
    except asyncio.CancelledError:
        opening.cancel()
        raise
    # A stream of responses raises its error, and the others send theirs as an event.
    for event in opening.result() if opening.done() else ():
        if isinstance(event, str) and (error := _error_in(event)) is not None:
            await events.aclose()
            return error

    async def resumed() -> AsyncGenerator[Any]:
        async with aclosing(events):
            for event in await opening:
                yield event
            async for event in events:
                yield event

    return resumed()


def _error_in(event: str) -> Any:
    if event.startswith(_ERROR_EVENT):
        return ErrorResponse.model_validate(json.loads(event.removeprefix("data: ")))
    if event.startswith(_MESSAGES_ERROR_EVENT):
        error = json.loads(event.removeprefix(_MESSAGES_ERROR_EVENT))["error"]
        if error["type"] == "invalid_request_error":
            return ErrorResponse(error=ErrorInfo(**error, code=400))
    return None
