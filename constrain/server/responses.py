"""Put a request's events into the shapes of OpenAI's completions and chunks."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any

from constrain.server.choices import Call, Delta
from constrain.server.protocol import ChatRequest


def encode(body: Any) -> bytes:
    # All ASCII: some clients split events at U+2028, and an error may quote a lone surrogate.
    return json.dumps(body, separators=(",", ":")).encode()


def event(body: Any) -> bytes:
    return b"data: " + encode(body) + b"\n\n"


class Responder:
    def __init__(
        self, request: ChatRequest, model_name: str, prompt_tokens: int, warnings: Sequence[str]
    ) -> None:
        self._request = request
        self._warnings = {"warnings": list(warnings)} if warnings else {}
        self._prompt_tokens = prompt_tokens
        self._completion_tokens = 0
        self._header = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model_name,
        }

    async def completion(self, deltas: AsyncIterator[Delta]) -> bytes:
        by_choice: list[list[Delta]] = [[] for _ in range(self._request.n)]
        async for delta in deltas:
            by_choice[delta.index].append(delta)
            self._completion_tokens += delta.token_count
        choices = [_choice(own[-1], message=_message(own)) for own in by_choice]
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return encode(self._header | body | self._warnings)

    async def chunks(self, deltas: AsyncIterator[Delta]) -> AsyncIterator[bytes]:
        for index in range(self._request.n):
            yield self._chunk([_choice(Delta(index=index), delta={"role": "assistant"})])
        async for delta in deltas:
            self._completion_tokens += delta.token_count
            calls = [{"index": index, **_call(call)} for index, call in enumerate(delta.calls)]
            fields = {
                "reasoning_content": delta.reasoning,
                "content": delta.content,
                "tool_calls": calls,
            }
            if news := {name: value for name, value in fields.items() if value}:
                yield self._chunk([_choice(Delta(index=delta.index), delta=news)])
            if delta.finish_reason:
                yield self._chunk([_choice(delta, delta={})])
        if self._request.stream_options.include_usage:
            yield self._chunk([], self._usage())
        yield b"data: [DONE]\n\n"

    def _chunk(self, choices: list[dict[str, Any]], usage: dict[str, int] | None = None) -> bytes:
        chunk = self._header | {"object": "chat.completion.chunk", "choices": choices}
        if self._request.stream_options.include_usage:
            chunk["usage"] = usage
        # Only the first chunk has them.
        warnings, self._warnings = self._warnings, {}
        return event(chunk | warnings)

    def _usage(self) -> dict[str, int]:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
        }


def _choice(last: Delta, **fields: Any) -> dict[str, Any]:
    return {"index": last.index, **fields, "logprobs": None, "finish_reason": last.finish_reason}


def _message(deltas: list[Delta]) -> dict[str, Any]:
    content = "".join(delta.content for delta in deltas)
    message: dict[str, Any] = {"role": "assistant", "content": content, "refusal": None}
    if reasoning := "".join(delta.reasoning for delta in deltas):
        message["reasoning_content"] = reasoning
    if calls := deltas[-1].calls:
        message |= {"content": content or None, "tool_calls": list(map(_call, calls))}
    return message


def _call(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.identifier, "type": "function", "function": function}
