"""Admit, prepare and run requests. Whatever may be slow is kept off the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from constrain.answers.transcript import Step
from constrain.errors import InvalidOutput
from constrain.server.choices import Choice, Delta
from constrain.server.engine import Engine
from constrain.server.errors import ApiError
from constrain.server.jobs import Job, Preparer
from constrain.server.metrics import Metrics
from constrain.server.pacing import Pacer, Value
from constrain.server.protocol import Request
from constrain.server.sampling import Sampler
from constrain.server.settings import Settings
from constrain.server.stepping import Generation
from constrain.vocabulary import Vocabulary, contents

_Inbox = asyncio.Queue[tuple[int, Step | ApiError]]

# However many choices one request asks for, about this many requests fit a step.
_REQUESTS_IN_A_FULL_BATCH = 4

_logger = logging.getLogger(__name__)


class Service:
    """A context manager: the model runs within it."""

    def __init__(
        self, model: Any, tokenizer: Any, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self._device = model.device
        self._preparer = Preparer(model, tokenizer, vocabulary, settings)
        self.engine = Engine(model, vocabulary, settings, self.metrics.batch_rows.observe)
        self._capacity = settings.batch_size + settings.queue_size
        self._admitted = 0
        self.metrics.admitted.set_function(lambda: self._admitted)
        self.metrics.mask_cache_bytes.set_function(
            lambda: contents(vocabulary).lexicon.cached_bytes
        )
        # Threads are made on demand, and suffice for nobody to queue behind a slow compile.
        self._workers = ThreadPoolExecutor(2 * self._capacity, "constrain-worker")
        self._pacer = Pacer(lambda: self.engine.is_busy)

    def __enter__(self) -> None:
        self.engine.start()

    def __exit__(self, *raised: object) -> None:
        self.engine.stop()
        self._workers.shutdown(cancel_futures=True)

    async def work(self, slow: Callable[[], Value]) -> Value:
        return await asyncio.wrap_future(self._workers.submit(self._pacer.run, slow))

    def check_health(self) -> None:
        if not self.engine.is_running:
            raise ApiError("the model has stopped", status=503, code="unavailable")
        if (seconds := self.engine.seconds_in_step) > self.settings.stall_seconds:
            raise ApiError(
                f"no step has ended for {seconds:.0f} seconds", status=503, code="stalled"
            )

    def check_model(self, name: str | None) -> None:
        if name is not None and name != self.settings.model_name:
            raise ApiError(
                f"this server has the model {self.settings.model_name!r}, not {name!r}",
                status=404,
                param="model",
                code="model_not_found",
            )

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Job]:
        """Hold a place for each choice. A compile cannot be interrupted, so it keeps its place."""
        self.check_model(request.model)
        if (count := request.choice_count) > self._capacity:
            raise ApiError(f"n is at most {self._capacity} on this server", param="n")
        if self._admitted + count > self._capacity:
            raise ApiError("the queue is full; try again soon", status=429, code="queue_full")
        self._admitted += count
        try:
            with self.metrics.preparation_seconds.time():
                job = await self.work(partial(self._preparer.prepare, request, self.engine.context))
            self.metrics.prompt_tokens.inc(sum(map(len, job.prompts)))
            yield job
        finally:
            self._admitted -= count

    @contextmanager
    def generate(self, job: Job) -> Iterator[AsyncIterator[Delta]]:
        """Run the job's choices. Leaving the context cancels those that have not ended."""
        loop, inbox = asyncio.get_running_loop(), _Inbox()

        def deliver(index: int, news: Step | ApiError) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, (index, news))

        generations = [
            Generation(
                prompt=prompt,
                limit=job.limit,
                matcher=job.matcher.fork(),
                sampler=Sampler(job.request, index % job.request.n, prompt, self._device),
                deliver=partial(deliver, index),
                gives_way=index > self.settings.batch_size // _REQUESTS_IN_A_FULL_BATCH,
            )
            for index, prompt in enumerate(one for one in job.prompts for _ in range(job.request.n))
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
            index: Choice(index, job.request, job.constraint, job.limit, self.settings)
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
            last = await self.work(choice.finish)
        except InvalidOutput as error:
            self.metrics.invalid_replies.inc()
            _logger.error("A reply failed final validation: %s", error)
            message = f"the reply failed final validation: {error}"
            raise ApiError(message, status=500, code="invalid_output") from error
        self.metrics.replies.labels(last.finish_reason).inc()
        return last
