"""What a route has to do, and what the two routes with `choices` share."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from constrain.server.bodies import event
from constrain.server.choices import Delta, Scored
from constrain.server.errors import ApiError
from constrain.server.jobs import Order
from constrain.server.protocol import ApiRequest

Fields = dict[str, Any]


class Route(ABC):
    """One exchange. A reply is `whole`, or else a stream of server-sent events."""

    request: ApiRequest

    @abstractmethod
    def __init__(self, fields: Fields, model_name: str) -> None: ...

    @abstractmethod
    def whole(self, job: Order, deltas: Sequence[Delta]) -> Fields: ...

    @abstractmethod
    def first_events(self, job: Order) -> Iterator[bytes]: ...

    @abstractmethod
    def events(self, job: Order, delta: Delta) -> Iterator[bytes]: ...

    @abstractmethod
    def last_events(self, job: Order) -> Iterator[bytes]: ...

    def error_events(self, error: ApiError) -> Iterator[bytes]:
        yield event(error.body())

    @classmethod
    def in_own_terms(cls, error: ApiError) -> ApiError:
        """The error, with this API's name for the field at fault."""
        return error


class RouteWithChoices(Route):
    def _begin(self, prefix: str, model_name: str, kind: str, chunk_kind: str) -> None:
        self._header = {
            "id": f"{prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model_name,
        }
        self._kinds = {"object": kind}, {"object": chunk_kind}
        self._completion_tokens = 0
        self._has_sent = False

    @abstractmethod
    def _choice(self, job: Order, deltas: Sequence[Delta]) -> Fields:
        """The fields of a whole choice, other than those of `_finish_fields`."""

    @abstractmethod
    def _news(self, delta: Delta) -> Fields | None:
        """The same for a chunk, unless there is nothing to send."""

    def whole(self, job: Order, deltas: Sequence[Delta]) -> Fields:
        by_choice: list[list[Delta]] = [[] for _ in range(job.request.choice_count)]
        for delta in deltas:
            by_choice[delta.index].append(delta)
            self._completion_tokens += delta.token_count
        choices = [self._finish_fields(own[-1]) | self._choice(job, own) for own in by_choice]
        body = {"choices": choices, "usage": self._usage(job)}
        return self._header | self._kinds[0] | body | warnings_of(job)

    def events(self, job: Order, delta: Delta) -> Iterator[bytes]:
        self._completion_tokens += delta.token_count
        if news := self._news(delta):
            yield self._chunk(job, [self._finish_fields(Delta(index=delta.index)) | news])
        if delta.finish_reason:
            yield self._chunk(job, [self._finish_fields(delta) | self._no_news()])

    def last_events(self, job: Order) -> Iterator[bytes]:
        if job.request.stream_options.include_usage:
            yield self._chunk(job, [], self._usage(job))
        yield b"data: [DONE]\n\n"

    @abstractmethod
    def _no_news(self) -> Fields: ...

    def _finish_fields(self, last: Delta) -> Fields:
        return {
            "index": last.index,
            "logprobs": None,
            "finish_reason": last.finish_reason,
            **last.reports,
        }

    def _chunk(self, job: Order, choices: list[Fields], usage: Fields | None = None) -> bytes:
        chunk = self._header | self._kinds[1] | {"choices": choices}
        if job.request.stream_options.include_usage:
            chunk["usage"] = usage
        had_sent, self._has_sent = self._has_sent, True
        return event(chunk if had_sent else chunk | warnings_of(job))

    def _usage(self, job: Order) -> Fields:
        prompt_tokens = sum(map(len, job.prompts))
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": prompt_tokens + self._completion_tokens,
        }


def warnings_of(job: Order) -> Fields:
    return {"warnings": list(job.warnings)} if job.warnings else {}


def listed_logprobs(tokens: Sequence[Scored]) -> list[Fields]:
    def entry(token: Scored) -> Fields:
        return {"token": token.text, "logprob": token.log_probability, "bytes": list(token.data)}

    return [entry(token) | {"top_logprobs": list(map(entry, token.likeliest))} for token in tokens]
