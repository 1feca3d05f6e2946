"""A call of one prompt, whose value is shown as it grows."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing
from typing import Any

from constrain.generation.call import Call
from constrain.generation.job import Job
from constrain.generation.outputs.streaming import PartialValues, Tap


class Stream:
    """It takes the arguments of `stream`."""

    def __init__(self, model: Any, tokenizer: Any, prompt: Any, schema: Any, **options: Any):
        if "streamer" in options:
            raise TypeError("stream takes no streamer; pass that to generate")
        self._tap = tap = Tap()
        self.call = call = Call(model, tokenizer, prompt, schema, streamer=tap, **options)
        if len(call.requests) != 1 or call.copies != 1:
            raise ValueError("stream follows one sequence of one prompt; use generate for more")
        if call.settings.uses_beams:
            raise ValueError("beam search has no text until it ends; use generate")
        self._values = PartialValues(tap, call.requests[0].grammar, call.tokenizer)

    def values(self, job: Job) -> Iterator[Any]:
        """`job` is that of its call."""
        self._listen(job)
        with closing(job.follow()) as events:
            for _ in events:
                yield from self._values.new()
        yield from job.results()

    async def values_async(self, job: Job) -> AsyncGenerator[Any, None]:
        self._listen(job)
        async with aclosing(job.follow_async()) as events:
            async for _ in events:
                for value in await asyncio.to_thread(self._values.new):
                    yield value
        yield job.results()[0]

    def _listen(self, job: Job) -> None:
        if self.call.search:  # It sends its tokens from its own thread, and not within an event.
            self._tap.wake = lambda: job.post(lambda: None)
