"""Admit, prepare and run requests. Whatever may be slow is kept off the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from constrain.errors import ConstrainError, InvalidOutput, TokenLimitTooSmall
from constrain.matcher import Matcher
from constrain.server.choices import Choice, Delta
from constrain.server.constraints import Constraint, compile_constraint
from constrain.server.engine import Engine
from constrain.server.errors import ApiError
from constrain.server.metrics import Metrics
from constrain.server.prompts import Prompter
from constrain.server.protocol import ChatRequest
from constrain.server.sampling import Sampler
from constrain.server.settings import Settings
from constrain.server.stepping import Generation, Step
from constrain.vocabulary import Vocabulary

_Inbox = asyncio.Queue[tuple[int, Step | ApiError]]

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A request that is known to be possible. Each choice gets a fork of `matcher`."""

    request: ChatRequest
    prompt: list[int]
    limit: int
    constraint: Constraint
    matcher: Matcher


class Service:
    """A context manager: the model runs within it."""

    def __init__(
        self, model: Any, tokenizer: Any, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self._vocabulary = vocabulary
        self._device = model.device
        self._embeddings = model.get_input_embeddings().num_embeddings
        self._prompter = Prompter(tokenizer, settings)
        # A marker that the vocabulary cannot spell is the operator's fault, so it fails now.
        self._compile(ChatRequest.model_construct(messages=[]))
        self.engine = Engine(model, vocabulary, settings, self.metrics.batch_rows.observe)
        self._capacity = settings.batch_size + settings.queue_size
        self._admitted = 0
        self.metrics.admitted.set_function(lambda: self._admitted)
        self.metrics.mask_cache_bytes.set_function(lambda: vocabulary._lexicon.cached_bytes)
        # A thread for each place, made on demand, so that nobody queues behind a slow compile.
        self._workers = ThreadPoolExecutor(self._capacity, "constrain-worker")

    def __enter__(self) -> None:
        self.engine.start()

    def __exit__(self, *raised: object) -> None:
        self.engine.stop()
        self._workers.shutdown(cancel_futures=True)

    def check_model(self, name: str | None) -> None:
        if name is not None and name != self.settings.model_name:
            raise ApiError(
                f"this server has the model {self.settings.model_name!r}, not {name!r}",
                status=404,
                param="model",
                code="model_not_found",
            )

    @asynccontextmanager
    async def admit(self, request: ChatRequest) -> AsyncIterator[Job]:
        """Hold a place for each choice. A compile cannot be interrupted, so it keeps its place."""
        self.check_model(request.model)
        if request.n > self._capacity:
            raise ApiError(f"n is at most {self._capacity} on this server", param="n")
        if self._admitted + request.n > self._capacity:
            raise ApiError("the queue is full; try again soon", status=429, code="queue_full")
        self._admitted += request.n
        try:
            with self.metrics.preparation_seconds.time():
                job = await asyncio.wrap_future(self._workers.submit(self._prepare, request))
            self.metrics.prompt_tokens.inc(len(job.prompt))
            yield job
        finally:
            self._admitted -= request.n

    @contextmanager
    def generate(self, job: Job) -> Iterator[AsyncIterator[Delta]]:
        """Run the job's choices. Leaving the context cancels those that have not ended."""
        loop, inbox = asyncio.get_running_loop(), _Inbox()

        def deliver(index: int, news: Step | ApiError) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, (index, news))

        generations = [
            Generation(
                prompt=job.prompt,
                limit=job.limit,
                matcher=job.matcher.fork(),
                sampler=Sampler(job.request, index, job.prompt, self._device),
                deliver=partial(deliver, index),
            )
            for index in range(job.request.n)
        ]
        try:
            for generation in generations:
                self.engine.submit(generation)
            yield self._deltas(job, generations, inbox)
        finally:
            for generation in generations:
                self.engine.release(generation)

    async def _deltas(
        self, job: Job, generations: list[Generation], inbox: _Inbox
    ) -> AsyncIterator[Delta]:
        running = {
            index: Choice(index, job.constraint, job.limit, self._prompter.call_format)
            for index in range(len(generations))
        }
        while running:
            index, news = await inbox.get()
            if index not in running:  # the model ran on past a stop string
                continue
            if isinstance(news, ApiError):
                raise news
            self.metrics.completion_tokens.inc()
            yield running[index].advance(news)
            if running[index].has_ended:
                self.engine.release(generations[index])
                yield await self._finish(running.pop(index))

    async def _finish(self, choice: Choice) -> Delta:
        try:
            last = await asyncio.wrap_future(self._workers.submit(choice.finish))
        except InvalidOutput as error:
            self.metrics.invalid_replies.inc()
            _logger.error("A reply failed final validation: %s", error)
            message = f"the reply failed final validation: {error}"
            raise ApiError(message, status=500, code="invalid_output") from error
        self.metrics.replies.labels(last.finish_reason).inc()
        return last

    def _prepare(self, request: ChatRequest) -> Job:
        prompt = self._prompter.encode(request, self.engine.context)
        limit = self._limit(request, len(prompt))
        # One request with such a token would stop the model for everyone.
        if not prompt or max(prompt) >= self._embeddings:
            raise ApiError("the prompt is empty, or has a token the model lacks", param="messages")
        if max(request.logit_bias, default=0) >= self._vocabulary.size:
            message = f"logit_bias takes token ids below {self._vocabulary.size}"
            raise ApiError(message, param="logit_bias")
        constraint = self._compile(request)
        try:
            matcher = constraint.grammar.matcher(max_tokens=limit)
        except TokenLimitTooSmall as error:
            raise ApiError(
                str(error), param=_limit_field(request), code="limit_too_small"
            ) from error
        except ConstrainError as error:
            raise ApiError(str(error), code="invalid_constraint") from error
        return Job(
            request=request, prompt=prompt, limit=limit, constraint=constraint, matcher=matcher
        )

    def _compile(self, request: ChatRequest) -> Constraint:
        call_format = self._prompter.call_format
        return compile_constraint(request, self._vocabulary, self.settings, call_format)

    def _limit(self, request: ChatRequest, prompt_length: int) -> int:
        limits = {request.max_completion_tokens, request.max_tokens} - {None}
        if len(limits) > 1:
            raise ApiError("max_tokens and max_completion_tokens differ", param="max_tokens")
        wanted = limits.pop() if limits else None
        room = self.engine.context - prompt_length
        if room < (wanted or 1):
            raise ApiError(
                f"the prompt has {prompt_length} tokens, which leaves no room for "
                f"{wanted or 'any'} more in the context of {self.engine.context}",
                param="messages" if room < 1 else _limit_field(request),
                code="context_length_exceeded",
            )
        return wanted or min(room, self.settings.default_max_tokens)


def _limit_field(request: ChatRequest) -> str:
    return "max_tokens" if request.max_tokens else "max_completion_tokens"
