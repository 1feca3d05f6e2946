"""Mask and sample every row of a continuous batch, each by its own request's rules."""

import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
)
from transformers.generation.continuous_batching.requests import FutureRequestState

from constrain.integrations.transformers.choosing import choose
from constrain.matcher import Matcher
from constrain.server.errors import ApiError
from constrain.server.sampling import Sampler
from constrain.vocabulary import Vocabulary

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Step:
    """A token, which may be EOS. `shaped` says that the limit had a say in choosing it."""

    token: int
    shaped: bool


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One choice of one request. `deliver` is called on the engine's threads."""

    prompt: list[int]
    limit: int
    matcher: Matcher
    sampler: Sampler
    deliver: Callable[[Step | ApiError], None]
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex)


class Stepper(ContinuousBatchingLogitsProcessor):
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

    # A processor is given one integer for each row. This one has no use for it.
    def fill_defaults(self, int32_tensor: torch.Tensor) -> None:
        int32_tensor.zero_()

    def prepare_tensor_args(
        self, requests_with_new_token: list[FutureRequestState]
    ) -> torch.Tensor:
        self._identifiers = [request.state.request_id for request in requests_with_new_token]
        return torch.zeros(len(self._identifiers), dtype=torch.int32)

    def __call__(self, scores: torch.Tensor, tensor_arg: torch.Tensor) -> torch.Tensor:
        # Any further rows of `scores` are those of prompts that are still being read.
        generations = list(map(self._generations.get, self._identifiers))
        if generations:
            self._on_batch(len(generations))
        for row, generation in enumerate(generations):
            token = self._vocabulary.eos[0]  # ends a row that was cancelled or has failed
            if generation is not None:
                try:
                    step = self._step(generation, scores[row])
                except Exception:  # anything that escapes would stop the whole batch
                    _logger.exception("A token could not be sampled")
                    generation.deliver(ApiError("a token could not be sampled", status=500))
                else:
                    token = step.token
                    generation.deliver(step)
            scores[row] = -torch.inf
            scores[row, token] = 0
        return scores

    def _step(self, generation: Generation, logits: torch.Tensor) -> Step:
        [step] = choose([generation.sampler.chooser(generation.matcher)], logits[None])
        if step.had_nan:
            raise RuntimeError("the logits are not finite")
        generation.sampler.count(step.token)
        return Step(token=step.token, shaped=bool(step.overruled))
