"""One decoding loop that all of a program's calls share."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, nullcontext
from numbers import Integral
from typing import Any, Self

import torch

from constrain.generation.call import Call
from constrain.generation.classification import classify
from constrain.generation.inputs.facts import decoder_context
from constrain.generation.job import Job
from constrain.generation.loop.loop import Loop
from constrain.generation.models.graphs import cuda_capture
from constrain.generation.outputs.results import Result
from constrain.generation.stream import Stream
from constrain.generation.worker import Worker
from constrain.grammar.constraints import Choice

_TOKENS_FOR_EACH_SLOT = 1024
_LONGEST_USUAL_ROW = 2**15


class Engine:
    """Runs a model for callers on any thread or event loop, who then share its passes.

    On a GPU, the constructor captures CUDA graphs. That takes some seconds, during which no other
    thread may use the GPU. Use the engine in a `with` block, or call `close`.

    Args:
        tokenizer: The model's tokenizer, or for images and audio its processor.
        slots: The most sequences in one pass. Others wait for a place.
        cache_tokens: The size of the key-value cache. By default it has 1,024 tokens for each
            slot, or enough for one long context, but takes at most half of a GPU's free memory.
    """

    def __init__(
        self, model: Any, tokenizer: Any, *, slots: int = 32, cache_tokens: int | None = None
    ) -> None:
        _check_count("slots", slots)
        if cache_tokens is not None:
            _check_count("cache_tokens", cache_tokens)
        self._model = model
        self._tokenizer = tokenizer
        longest = min(decoder_context(model) or _LONGEST_USUAL_ROW, _LONGEST_USUAL_ROW)
        loop = Loop(
            model,
            slots=int(slots),
            cache_tokens=int(cache_tokens or max(slots * _TOKENS_FOR_EACH_SLOT, longest)),
            may_shrink=cache_tokens is None,
        )
        is_cuda = model.device.type == "cuda"
        with torch.cuda.device(model.device) if is_cuda else nullcontext():
            loop.prepare(cuda_capture(model.device) if is_cuda else None)
            if is_cuda:  # The loop's thread may have another stream than this one.
                torch.cuda.current_stream().synchronize()
        self._worker = Worker(loop)
        self._close = weakref.finalize(self, self._worker.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the model and free the cache. Calls that are under way raise `RuntimeError`."""
        self._close()

    def generate(self, prompts: Any, schema: Any, **options: Any) -> list[Result]:
        """As `constrain.generate`, for any number of prompts."""
        job = self._job(self._call(prompts, schema, options))
        if job.call.search:
            return job.run_here()
        for _ in job.follow():
            pass
        return job.results()

    async def agenerate(self, prompts: Any, schema: Any, **options: Any) -> list[Result]:
        """As `generate`, for a coroutine. Cancelling it frees its places."""
        job = self._job(await asyncio.to_thread(self._call, prompts, schema, options))
        async with aclosing(job.follow_async()) as events:
            async for _ in events:
                pass
        return job.results()

    def stream(self, prompt: Any, schema: Any, **options: Any) -> Iterator[Any]:
        """As `constrain.stream`. Closing the iterator frees its place."""
        growing = Stream(self._model, self._tokenizer, prompt, schema, **options)

        def values() -> Iterator[Any]:  # It keeps the engine alive, even if nothing else does.
            yield from growing.values(self._job(growing.call))

        return values()

    async def astream(self, prompt: Any, schema: Any, **options: Any) -> AsyncIterator[Any]:
        """As `stream`, for `async for`."""
        arguments = self._model, self._tokenizer, prompt, schema
        growing = await asyncio.to_thread(Stream, *arguments, **options)
        async with aclosing(growing.values_async(self._job(growing.call))) as values:
            async for value in values:
                yield value

    def classify(
        self, prompts: Any, labels: Iterable[str] | Choice, **options: Any
    ) -> list[dict[str, float]]:
        """As `constrain.classify`. Its passes are its own, and run on the calling thread."""
        self._worker.check()
        return classify(self._model, self._tokenizer, prompts, labels, **options)

    def _call(self, prompts: Any, schema: Any, options: dict[str, Any]) -> Call:
        return Call(self._model, self._tokenizer, prompts, schema, **options)

    def _job(self, call: Call) -> Job:
        self._worker.check()
        return Job(call, self._worker.loop)


def loop_of(engine: Engine) -> Loop:
    """For the server, which makes its rows itself."""
    return engine._worker.loop


def _check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number above 0, not {value!r:.60}")
