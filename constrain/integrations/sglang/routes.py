"""The hooks in SGLang's HTTP routes, where a constraint could be dropped or its refusal hidden."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import HTTPException

from constrain.integrations.requests.calls import only_counting
from constrain.integrations.requests.fields import refuse_dropped
from constrain.integrations.sglang.backend import REFUSAL


def _refuse_before_streaming(
    original: Callable[..., Any], front_end: Any, out: Any, state: Any, is_stream: bool
) -> Any:
    """SGLang would send a stream's refusal as an event, after the status 200."""
    message = out["meta_info"]["finish_reason"].get("message") or ""
    is_refusal = message.startswith((REFUSAL, "Failed to compile"))
    return original(front_end, out, state, is_stream and not is_refusal)


async def _refuse_dropped_fields(
    remedy: str, original: Callable[..., Any], serving: Any, request: Any, raw_request: Any = None
) -> Any:
    # Its models keep no unknown fields. Other callers than the HTTP server have no body.
    is_json = hasattr(raw_request, "json") and "json" in raw_request.headers.get("content-type", "")
    generates = "temperature" in getattr(type(request), "model_fields", ())
    try:
        if generates and is_json and isinstance(body := await raw_request.json(), dict):
            refuse_dropped(body, type(request).model_fields, remedy)
            _restore_schema(request, await raw_request.body())
        if generates and getattr(request, "regex", None) == "":
            raise ValueError("SGLang would ignore an empty `regex`; leave it out, or use `()`")
    except ValueError as error:
        raise HTTPException(400, f"{REFUSAL}: {error}") from None
    return await original(serving, request, raw_request)


def _restore_schema(request: Any, body: bytes) -> None:
    """SGLang takes a property named `strict` out of a `schema` that has no `json_schema` around."""
    form = getattr(getattr(request, "response_format", None), "json_schema", None)
    if form and b'"strict"' in body:
        sent = json.loads(body)["response_format"]
        if not sent.get("json_schema"):
            form.schema_ = sent["schema"]


def _refuse_ollama_format(
    original: Callable[..., Any], serving: Any, request: Any, *arguments: Any, **options: Any
) -> Any:
    """SGLang takes this field and answers without a constraint."""
    if request.format is not None:
        raise HTTPException(
            400, f"{REFUSAL}: SGLang drops `format`; use response_format in /v1/chat/completions"
        )
    return original(serving, request, *arguments, **options)


_REMEDIES = {
    "openai.serving_base.OpenAIServingBase.handle_request": "response_format, regex or ebnf",
    "openai.serving_responses.OpenAIServingResponses.create_responses": "text.format",
    "anthropic.serving.AnthropicServing.handle_messages": "output_config.format",
}
_COUNTERS = (
    "anthropic.serving.AnthropicServing.handle_count_tokens",
    "openai.serving_tokenize.OpenAIServingTokenize._tokenize_chat_request",
)
_OLLAMA = "entrypoints.ollama.serving.OllamaServing"
HOOKS: dict[str, tuple[Callable[..., Any], str]] = {
    "managers.tokenizer_manager.TokenizerManager._handle_abort_finish_reason": (
        _refuse_before_streaming,
        "self out state is_stream",
    ),
    **{f"entrypoints.{target}": (only_counting, "self request") for target in _COUNTERS},
    f"{_OLLAMA}.handle_chat": (_refuse_ollama_format, "self request"),
    f"{_OLLAMA}.handle_generate": (_refuse_ollama_format, "self request"),
    **{
        f"entrypoints.{target}": (
            partial(_refuse_dropped_fields, remedy),
            "self request raw_request",
        )
        for target, remedy in _REMEDIES.items()
    },
}
