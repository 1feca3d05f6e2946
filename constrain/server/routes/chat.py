"""`/v1/chat/completions`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from constrain.server.choices import CallDelta, Delta
from constrain.server.jobs import Order
from constrain.server.protocol import ChatRequest
from constrain.server.routes.base import Fields, RouteWithChoices, listed_logprobs


class ChatCompletions(RouteWithChoices):
    def __init__(self, fields: Fields, model_name: str) -> None:
        self.request = ChatRequest.from_fields(fields)
        self._begin("chatcmpl", model_name, "chat.completion", "chat.completion.chunk")

    def first_events(self, job: Order) -> Iterator[bytes]:
        for index in range(job.request.n):
            yield self._chunk(
                job, [self._finish_fields(Delta(index=index)) | {"delta": {"role": "assistant"}}]
            )

    def _choice(self, job: Order, deltas: Sequence[Delta]) -> Fields:
        content = "".join(delta.content for delta in deltas)
        message: Fields = {"role": "assistant", "content": content, "refusal": None}
        message |= _reasoning("".join(delta.reasoning for delta in deltas))
        pieces = (call for delta in deltas for call in delta.calls)
        if calls := [list(own) for _, own in groupby(pieces, lambda call: call.index)]:
            whole = [_call(own[0], "".join(call.text for call in own)) for own in calls]
            message |= {"content": content or None, "tool_calls": whole}
        return {"message": message, **self._logprobs(deltas)}

    def _news(self, delta: Delta) -> Fields | None:
        news = _reasoning(delta.reasoning) | ({"content": delta.content} if delta.content else {})
        if delta.calls:
            news["tool_calls"] = [
                {"index": call.index, **_call(call, call.text)} for call in delta.calls
            ]
        return {"delta": news, **self._logprobs([delta])} if news or delta.tokens else None

    def _no_news(self) -> Fields:
        return {"delta": {}}

    def _logprobs(self, deltas: Sequence[Delta]) -> Fields:
        if self.request.alternatives is None:
            return {}
        tokens = [token for delta in deltas for token in delta.tokens]
        return {"logprobs": {"content": listed_logprobs(tokens), "refusal": None}}


def _reasoning(text: str) -> Fields:
    """Clients differ in which of the two they read."""
    return {"reasoning": text, "reasoning_content": text} if text else {}


def _call(call: CallDelta, text: str) -> Fields:
    kind, key = ("custom", "input") if call.is_custom else ("function", "arguments")
    if not call.is_new:
        return {kind: {key: text}}
    return {"id": call.identifier, "type": kind, kind: {"name": call.name, key: text}}
