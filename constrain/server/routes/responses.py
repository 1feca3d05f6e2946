"""`/v1/responses`, without stored state. A whole response is what its events have built."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from constrain.server.bodies import event
from constrain.server.choices import CallDelta, Delta
from constrain.server.errors import ApiError
from constrain.server.jobs import Order
from constrain.server.protocol import ChatRequest
from constrain.server.routes.base import Fields, Route, listed_logprobs, warnings_of
from constrain.server.routes.response_inputs import CHAT_NAMES, chat_fields
from constrain.server.routes.response_tools import OfferedTools

_ECHOED: Fields = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "reasoning")),
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
# For each type of item: the name of the events of its text, and the key of that text.
_TEXTS = {
    "reasoning": ("reasoning_text", "text"),
    "message": ("output_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


class Responses(Route):
    def __init__(self, fields: Fields, model_name: str) -> None:
        self._tools = OfferedTools()
        self.request = ChatRequest.from_fields(chat_fields(fields, self._tools))
        self._output: list[Fields] = []
        self._response: Fields = {
            "id": _identifier("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model_name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "store": False,
            **{
                name: default if fields.get(name) is None else fields[name]
                for name, default in _ECHOED.items()
            },
        }
        self._events = 0
        self._logprobs: list[Fields] = []  # of tokens whose text has not been sent

    @classmethod
    def in_own_terms(cls, error: ApiError) -> ApiError:
        name = (error.param or "").partition(".")[0]
        if name not in CHAT_NAMES or error.code == "unsupported_parameter" and name == error.param:
            return error
        message = str(error).replace(name, CHAT_NAMES[name], 1)
        return ApiError(message, status=error.status, param=CHAT_NAMES[name], code=error.code)

    def whole(self, job: Order, deltas: Sequence[Delta]) -> Fields:
        for delta in deltas:
            list(self.events(job, delta))
        return self._response | self._known_of(job)

    def first_events(self, job: Order) -> Iterator[bytes]:
        self._response |= self._known_of(job)
        yield self._event("created", response=self._response)
        yield self._event("in_progress", response=self._response)

    def events(self, job: Order, delta: Delta) -> Iterator[bytes]:
        self._logprobs += listed_logprobs(delta.tokens)
        if delta.reasoning:
            self._logprobs.clear()
            yield from self._add("reasoning", delta.reasoning)
        if delta.content or (delta.finish_reason and not delta.calls and not self._has_answer()):
            yield from self._add("message", delta.content)
        for call in delta.calls:
            yield from self._add(
                "custom_tool_call" if call.is_custom else "function_call", call.text, call
            )
        if delta.finish_reason:
            yield from self._close(is_short=delta.finish_reason == "length")
            self._finish(job, delta)

    def last_events(self, job: Order) -> Iterator[bytes]:
        yield self._event(self._response["status"], response=self._response)

    def error_events(self, error: ApiError) -> Iterator[bytes]:
        failure = {"code": "server_error", "message": error.body()["error"]["message"]}
        yield self._event(
            "failed", response=self._response | {"status": "failed", "error": failure}
        )

    def _has_answer(self) -> bool:
        return any(item["type"] != "reasoning" for item in self._output)

    def _finish(self, job: Order, last: Delta) -> None:
        prompt_tokens, is_short = len(job.prompts[0]), last.finish_reason == "length"
        self._response["status"] = "incomplete" if is_short else "completed"
        self._response["incomplete_details"] = {"reason": "max_output_tokens"} if is_short else None
        self._response["usage"] = {
            "input_tokens": prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": last.token_count,
            "output_tokens_details": {"reasoning_tokens": last.reasoning_token_count},
            "total_tokens": prompt_tokens + last.token_count,
        }
        self._response |= last.reports

    def _add(self, kind: str, text: str, call: CallDelta | None = None) -> Iterator[bytes]:
        if not self._output or self._output[-1]["type"] != kind or (call and call.is_new):
            yield from self._close()
            yield from self._open(kind, call)
        name, key = _TEXTS[kind]
        holder = self._holder()
        holder[key] += text
        extras = {}
        if kind == "message":
            extras, self._logprobs = {"logprobs": self._logprobs}, []
            holder["logprobs"] += extras["logprobs"]
        if text:
            yield self._event(f"{name}.delta", **self._place(), delta=text, **extras)

    def _open(self, kind: str, call: CallDelta | None) -> Iterator[bytes]:
        item: Fields = {"id": _identifier(kind), "type": kind, "status": "in_progress"}
        if call:
            item |= {
                "call_id": call.identifier,
                **self._tools.names_of(call.name),
                _TEXTS[kind][1]: "",
            }
        elif kind == "message":
            item.update(role="assistant", content=[])
        else:
            item.update(summary=[], content=[])
        self._output.append(item)
        yield self._event("output_item.added", output_index=len(self._output) - 1, item=item)
        if not call:
            part: Fields = {"type": _TEXTS[kind][0], "text": ""}
            item["content"].append(
                part | {"annotations": [], "logprobs": []} if kind == "message" else part
            )
            yield self._event("content_part.added", **self._place(), part=self._holder())

    def _close(self, *, is_short: bool = False) -> Iterator[bytes]:
        if not self._output:
            return
        item, holder = self._output[-1], self._holder()
        name, key = _TEXTS[item["type"]]
        shown = {one: holder[one] for one in (key, "name", "logprobs") if one in holder}
        yield self._event(f"{name}.done", **self._place(), **shown)
        if holder is not item:
            yield self._event("content_part.done", **self._place(), part=holder)
        item["status"] = "incomplete" if is_short else "completed"
        yield self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _holder(self) -> Any:
        """The object that has the text of the last item."""
        item = self._output[-1]
        return item["content"][0] if "content" in item else item

    def _place(self) -> Fields:
        item = self._output[-1]
        place = {"item_id": item["id"], "output_index": len(self._output) - 1}
        return place | {"content_index": 0} if "content" in item else place

    def _event(self, name: str, /, **fields: Any) -> bytes:
        kind, self._events = f"response.{name}", self._events + 1
        body = {"type": kind, "sequence_number": self._events - 1, **fields}
        return event(body, kind) if self.request.stream else b""

    def _known_of(self, job: Order) -> Fields:
        """The fields of a response that the request alone does not settle."""
        warned = replace(job, warnings=(*job.warnings, *self._tools.warnings))
        return {
            "temperature": job.sampling.temperature,
            "top_p": job.sampling.top_p,
            **warnings_of(warned),
        }


def _identifier(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
