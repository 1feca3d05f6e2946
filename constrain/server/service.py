"""Admit, prepare and run requests. Whatever may be slow is kept off the event loop."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from constrain.errors import InvalidOutput
from constrain.generation.engine import Engine, loop_of
from constrain.generation.inputs.facts import context_size, decoder_context
from constrain.generation.inputs.prompts import Encoded
from constrain.generation.loop.loop import Closed
from constrain.generation.loop.rows import Caller, News, Row, drafter_for
from constrain.generation.models.pages import numbers
from constrain.generation.revision.reviser import Revisions
from constrain.server.choices import Delta, DeltaWriter
from constrain.server.errors import ApiError
from constrain.server.jobs import Order, Preparer
from constrain.server.metrics import Metrics
from constrain.server.pacing import Pacer, Value
from constrain.server.protocol import ApiRequest
from constrain.server.sampling import seed_of
from constrain.server.settings import Settings
from constrain.vocabulary import Vocabulary, contents

_Inbox = asyncio.Queue[News | None]
"""None says that the server is stopping."""

_logger = logging.getLogger(__name__)


class Service:
    """The model runs until `close`."""

    def __init__(
        self, model: Any, tokenizer: Any, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self._eos = vocabulary.eos
        sizes = [settings.cache_tokens, decoder_context(model)]
        if model.config.is_encoder_decoder:
            sizes.append(context_size(getattr(model.config, "encoder", model.config)))
        self.context: int = min(filter(None, sizes))
        """It bounds a prompt and its reply together."""
        self._preparer = Preparer(model, tokenizer, vocabulary, settings)
        self._engine = Engine(
            model, tokenizer, slots=settings.batch_size, cache_tokens=settings.cache_tokens
        )
        self._loop = loop_of(self._engine)
        self._loop.on_pass = self.metrics.batch_rows.observe
        self._inboxes: set[_Inbox] = set()
        self._capacity = settings.batch_size + settings.queue_size
        self._admitted = 0
        self.metrics.admitted.set_function(lambda: self._admitted)
        self.metrics.mask_cache_bytes.set_function(
            lambda: contents(vocabulary).lexicon.cached_bytes
        )
        # Threads are made on demand, and suffice for nobody to queue behind a slow compile.
        self._threads = ThreadPoolExecutor(2 * self._capacity, "constrain-worker")
        self._pacer = Pacer(lambda: self._loop.pass_began is not None)

    def close(self) -> None:
        self._engine.close()
        self._threads.shutdown(cancel_futures=True)

    async def work(self, slow: Callable[[], Value]) -> Value:
        return await asyncio.wrap_future(self._threads.submit(self._pacer.run, slow))

    def check_health(self) -> None:
        if self._loop.is_stopped:
            raise _unavailable()
        if self._loop.has_failed:
            raise ApiError("the model failed in its last step", status=503, code="unavailable")
        began = self._loop.pass_began
        if began and (seconds := time.monotonic() - began) > self.settings.stall_seconds:
            raise ApiError(
                f"no step has ended for {seconds:.0f} seconds", status=503, code="stalled"
            )

    def refuse_all(self) -> None:
        """Fail every request, now and from now on, even if the model is stuck in a step."""
        self._loop.stop()
        for inbox in self._inboxes:
            inbox.put_nowait(None)

    def check_model(self, name: str | None) -> None:
        if name is not None and name != self.settings.model_name:
            raise ApiError(
                f"this server has the model {self.settings.model_name!r}, not {name!r}",
                status=404,
                param="model",
                code="model_not_found",
            )

    @asynccontextmanager
    async def admit(self, request: ApiRequest) -> AsyncIterator[Order]:
        """Hold a place for each choice. A compile cannot be interrupted, so it keeps its place."""
        self.check_model(request.model)
        if (count := request.choice_count) > self._capacity:
            raise ApiError(f"n is at most {self._capacity} on this server", param="n")
        if self._admitted + count > self._capacity:
            raise ApiError("the queue is full; try again soon", status=429, code="queue_full")
        self._admitted += count
        try:
            with self.metrics.preparation_seconds.time():
                job = await self.work(partial(self._preparer.prepare, request, self.context))
            self.metrics.prompt_tokens.inc(sum(map(len, job.prompts)))
            yield job
        finally:
            self._admitted -= count

    @asynccontextmanager
    async def generate(self, job: Order) -> AsyncIterator[AsyncIterator[Delta]]:
        """Run the job's choices. Leaving the context cancels those that have not ended."""
        request, inbox = job.request, _Inbox()
        soon = asyncio.get_running_loop().call_soon_threadsafe
        caller = Caller(
            eos=self._eos,
            deliver=lambda news: soon(inbox.put_nowait, news),
            is_watching=request.stream or bool(job.compiled.request.stop_strings),
            sampling=job.sampling,
        )
        if bias := request.logit_bias:
            caller.bias = numbers(list(bias)), list(bias.values())
        self._inboxes.add(inbox)
        try:
            revisions = Revisions(self._add, has_encoder=self._loop.has_encoder)
            rows = await self.work(partial(_rows, job, caller, revisions))
            self._add(rows)
            yield self._deltas(job, rows, revisions, inbox)
        finally:
            caller.is_cancelled = True
            self._inboxes.remove(inbox)

    def _add(self, rows: Sequence[Row]) -> None:
        try:
            self._loop.add(rows)
        except Closed as error:
            raise _unavailable() from error

    async def _deltas(
        self, job: Order, rows: list[Row], revisions: Revisions, inbox: _Inbox
    ) -> AsyncIterator[Delta]:
        running = {
            row: DeltaWriter(index, job.request, job.compiled, job.limit, self.settings)
            for index, row in enumerate(rows)
        }
        while running:
            news = await inbox.get()
            if news is None or isinstance(news.error, Closed):
                raise _unavailable()
            if news.error is not None:
                _logger.error("A step of the model failed", exc_info=news.error)
                raise ApiError(f"the model failed: {news.error}", status=500)
            if news.row in revisions:
                news = await self.work(partial(revisions.take, news))
            for step in news.steps:
                if (choice := running.get(news.row)) is None:  # the model ran past a stop string
                    break
                if step.had_nan:
                    raise ApiError("a token could not be sampled: the logits hold NaN", status=500)
                self.metrics.completion_tokens.inc()
                yield choice.advance(step)
                if choice.has_ended:
                    news.row.is_cancelled = True
                    yield await self._finish(running.pop(news.row))

    async def _finish(self, choice: DeltaWriter) -> Delta:
        try:
            last = await self.work(choice.finish)
        except InvalidOutput as error:
            self.metrics.invalid_replies.inc()
            _logger.error("A reply failed final validation: %s", error)
            message = f"the reply failed final validation: {error}"
            raise ApiError(message, status=500, code="invalid_output") from error
        self.metrics.replies.labels(last.finish_reason).inc()
        return last


def _rows(job: Order, caller: Caller, revisions: Revisions) -> list[Row]:
    """One for each choice, in the order of their indices."""
    rows = [
        Row(
            caller=caller,
            prompt=Encoded(prompt),
            limit=job.limit,
            seed=seed_of(job.request, choice),
            matcher=None,
            drafter=drafter_for(job.compiled.grammar, prompt, caller),
        )
        for prompt in job.prompts
        for choice in range(job.request.n)
    ]
    for row in rows:
        revisions.begin(row, job.compiled.grammar, job.compiled.request.room)
    return rows


def _unavailable() -> ApiError:
    return ApiError("the model has stopped", status=503, code="unavailable")
