"""Mask and sample all rows of a continuous batch at once, each by its own request's rules."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
)
from transformers.generation.continuous_batching.requests import FutureRequestState

from constrain.answers.transcript import Step
from constrain.integrations.transformers.choosing import choose
from constrain.integrations.transformers.scores import Mask
from constrain.masking import allocate_mask
from constrain.matcher import Matcher
from constrain.server.errors import ApiError
from constrain.server.pacing import REST_FOR_EACH_SECOND
from constrain.server.sampling import Sampler
from constrain.vocabulary import Vocabulary

_logger = logging.getLogger(__name__)

# A mask is slow if it takes more than this share of a step, and more than this time.
_SLOW_SHARE, _SLOW_SECONDS = 0.1, 0.002


@dataclass(kw_only=True)
class Generation:
    """One choice of one request. `deliver` is called on the engine's threads."""

    prompt: list[int]
    limit: int
    matcher: Matcher
    sampler: Sampler
    deliver: Callable[[Step | ApiError], None]
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex)
    gives_way: bool = False
    """Whether its request has so many choices that it gets a place only where one is free."""
    rests_until: float = 0
    """After a slow mask, it sits out the steps of others until this time."""


class BatchProcessor(ContinuousBatchingLogitsProcessor):
    """Picks each row's token itself, and leaves transformers' greedy search no other.

    It sees each position once, even of a request that is evicted from the cache and resumed.
    """

    supported_kwargs: dict[str, type] = {}
    ignored_kwargs = ()

    def __init__(
        self,
        generations: Mapping[str, Generation],
        vocabulary: Vocabulary,
        on_batch: Callable[[int], None],
    ) -> None:
        self._generations = generations
        self._vocabulary = vocabulary
        self._on_batch = on_batch
        self._identifiers: list[str] = []
        self.last_step_began = self._rests_end = 0.0
        self.last_step_ended = time.monotonic()

    # A processor is given one integer for each row. This one has no use for it.
    def fill_defaults(self, int32_tensor: torch.Tensor) -> None:
        int32_tensor.zero_()

    def prepare_tensor_args(
        self, requests_with_new_token: list[FutureRequestState]
    ) -> torch.Tensor:
        self.last_step_began = time.monotonic()
        self._identifiers = [request.state.request_id for request in requests_with_new_token]
        return torch.zeros(len(self._identifiers), dtype=torch.int32)

    def __call__(self, scores: torch.Tensor, tensor_arg: torch.Tensor) -> torch.Tensor:
        # Any further rows of `scores` are those of prompts that are still being read.
        found = map(self._generations.get, self._identifiers)
        running = {row: generation for row, generation in enumerate(found) if generation}
        # EOS ends a row that was cancelled or has failed.
        tokens = [self._vocabulary.eos[0]] * len(scores)
        if running:
            self._on_batch(len(running))
            news = self._steps(list(running.values()), scores[list(running)])
            for (row, generation), step in zip(running.items(), news, strict=True):
                if isinstance(step, Step):
                    tokens[row] = step.token
                    generation.sampler.count(step.token)
                generation.deliver(step)
        self.last_step_ended = time.monotonic()
        chosen = torch.tensor(tokens, device=scores.device, dtype=torch.long)[:, None]
        return scores.fill_(-torch.inf).scatter_(1, chosen, 0)

    def _steps(
        self, generations: Sequence[Generation], logits: torch.Tensor
    ) -> list[Step | ApiError]:
        failure = "a token could not be sampled"
        try:
            choosers = [one.sampler.chooser(one.matcher) for one in generations]
            steps = choose(choosers, logits, self._masks(generations))
        except Exception:  # anything that escapes would stop the model for good
            _logger.exception("A step could not be sampled")
            return [ApiError(failure, status=500) for _ in generations]
        return [
            ApiError(f"{failure}: the logits hold NaN", status=500) if step.had_nan else step
            for step in steps
        ]

    def _masks(self, generations: Sequence[Generation]) -> Mask:
        mask = allocate_mask(len(generations), self._vocabulary)
        slow = max(_SLOW_SECONDS, _SLOW_SHARE * (time.monotonic() - self.last_step_began))
        for row, generation in enumerate(generations):
            began = time.thread_time()
            generation.matcher.fill_mask(mask, row)
            if (seconds := time.thread_time() - began) > slow:
                # One rest follows another, so that many slow rows take no more time than one.
                self._rests_end = (
                    max(self._rests_end, time.monotonic()) + REST_FOR_EACH_SECOND * seconds
                )
                generation.rests_until = self._rests_end
        return mask
