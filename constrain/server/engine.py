"""Run generations on transformers' continuous batching, which owns the cache and the schedule."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from transformers import ContinuousBatchingConfig, GenerationConfig, LogitsProcessorList
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessorList,
)
from transformers.generation.continuous_batching.requests import RequestState
from transformers.generation.continuous_batching.scheduler import SCHEDULER_MAPPING, FIFOScheduler

from constrain.integrations.transformers.models import context_size
from constrain.server.errors import ApiError
from constrain.server.settings import Settings
from constrain.server.stepping import BatchProcessor, Generation
from constrain.vocabulary import Vocabulary

_PAGE_TOKENS = 16  # prompts share their beginnings in whole pages
# A long prompt is read in pieces, and everyone else waits for one piece at each step.
_STEP_TOKENS_ON_CPU = 256
_STEP_TOKENS = 2048


class _Scheduler(FIFOScheduler):
    generations: Mapping[str, Generation] = {}

    def _process_candidates(self, candidates: list[RequestState], *others: Any) -> Any:
        """A row that rests takes part only in a step that nobody else has a use for."""
        if len(candidates) > self.max_requests_per_batch:
            candidates = sorted(candidates, key=self._gives_way)
        now = time.monotonic()
        found = (self.generations.get(state.request_id) for state in candidates)
        awake = [
            state
            for state, one in zip(candidates, found, strict=True)
            if not one or one.rests_until <= now
        ]
        batch = super()._process_candidates(awake, *others)
        return (
            batch
            if batch[0] or len(awake) == len(candidates)
            else super()._process_candidates(candidates, *others)
        )

    def _gives_way(self, state: RequestState) -> bool:
        generation = self.generations.get(state.request_id)
        return generation is not None and generation.gives_way

    def clear_cancelled_requests(self) -> list[RequestState]:
        """After an eviction, transformers admits nothing until some request finishes.

        A cancellation has to count as well, or the queue stalls for good when all who run hang up.
        """
        cancelled = super().clear_cancelled_requests()
        if cancelled:
            self.block_new_requests = False
        return cancelled


SCHEDULER_MAPPING["constrain"] = _Scheduler
# Without psutil, transformers warns that it cannot bound a swap space, though that is empty here.
logging.getLogger("ContinuousBatchingLogger").addFilter(
    lambda record: "cpu_offload_space_safety_threshold" not in str(record.msg)
)


class Engine:
    """`context` bounds a prompt and its reply together. `on_batch` is told each step's rows."""

    def __init__(
        self,
        model: Any,
        vocabulary: Vocabulary,
        settings: Settings,
        on_batch: Callable[[int], None],
    ) -> None:
        self._generations: dict[str, Generation] = {}
        self._lock = threading.Lock()
        self._stopped = False
        self._busy_since = 0.0
        self._processor = BatchProcessor(self._generations, vocabulary, on_batch)
        try:
            self._manager = _make_manager(model, vocabulary, settings, self._processor)
        except Exception as error:  # each architecture fails in its own way
            raise ValueError(
                f"transformers cannot run {type(model).__name__} with continuous batching: {error}"
            ) from error
        self._manager.batch_processor.scheduler.generations = self._generations
        cached = self._manager.batch_processor.cache.max_single_request_tokens
        positions = context_size(model.config.get_text_config(decoder=True))
        self.context: int = min(cached, positions or cached)
        self._watcher = threading.Thread(
            target=self._watch, name="constrain-engine-watcher", daemon=True
        )

    @property
    def is_running(self) -> bool:
        return not self._stopped and self._manager.is_running()

    @property
    def is_busy(self) -> bool:
        return bool(self._generations)

    @property
    def seconds_in_step(self) -> float:
        """How long the current step has taken, or requests have waited for the next."""
        ended, began = self._processor.last_step_ended, self._processor.last_step_began
        if began > ended:  # whoever it was for may have hung up
            return time.monotonic() - began
        return time.monotonic() - max(ended, self._busy_since) if self.is_busy else 0

    def start(self) -> None:
        self._manager.start()
        self._watcher.start()

    def stop(self) -> None:
        """Fail whatever is under way, and wait for the current step."""
        self.refuse_all()
        if self._manager.is_running():
            self._manager.stop(hard_stop=True)
        self._watcher.join()

    def submit(self, generation: Generation) -> None:
        """Every submitted generation must be released, however it ends."""
        with self._lock:
            if self._stopped:
                raise _unavailable()
            if not self._generations:
                self._busy_since = time.monotonic()
            self._generations[generation.identifier] = generation
        self._manager.add_request(generation.prompt, generation.identifier, generation.limit)

    def release(self, generation: Generation) -> None:
        with self._lock:
            was_known = self._generations.pop(generation.identifier, None) is not None
        if was_known:
            self._manager.cancel_request(generation.identifier)

    def _watch(self) -> None:
        # Tokens come straight from the processor, so only failures are news here.
        while self._manager.is_running():
            output = self._manager.get_result(timeout=0.1)
            if output and output.error and (failed := self._generations.get(output.request_id)):
                failed.deliver(ApiError(f"the model failed: {output.error}", status=500))
        self.refuse_all()

    def refuse_all(self) -> None:
        """Fail every generation, now and from now on."""
        with self._lock:
            self._stopped = True
            unfinished = list(self._generations.values())
            self._generations.clear()
        for generation in unfinished:
            generation.deliver(_unavailable())


def _unavailable() -> ApiError:
    return ApiError("the model has stopped", status=503, code="unavailable")


def _make_manager(model: Any, vocabulary: Vocabulary, settings: Settings, processor: Any) -> Any:
    if model.config.is_encoder_decoder:
        raise ValueError("it has an encoder")
    step_tokens = _STEP_TOKENS_ON_CPU if model.device.type == "cpu" else _STEP_TOKENS
    manager = model.init_continuous_batching(
        GenerationConfig(do_sample=False, eos_token_id=list(vocabulary.eos)),  # type: ignore[no-untyped-call]
        ContinuousBatchingConfig(
            page_size=_PAGE_TOKENS,
            num_blocks=-(-settings.cache_tokens // _PAGE_TOKENS),
            max_batch_tokens=max(step_tokens, 2 * settings.batch_size),
            max_requests_per_batch=settings.batch_size,
            scheduler_type="constrain",
            # A mask depends on the token before it, and Python has to run at every step.
            use_async_batching=False,
            use_cuda_graph=False,
            auto_switch_to_flash=False,  # it may fetch a kernel from the network
        ),
    )
    # No argument takes a processor, but the list is not read until the cache is built.
    processors = ContinuousBatchingLogitsProcessorList(LogitsProcessorList([processor]))
    processors.tensors_required = 1
    manager.logit_processor = processors
    manager.warmup()
    return manager
