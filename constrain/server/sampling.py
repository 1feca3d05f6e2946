"""One request's way of picking a token from masked logits."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from constrain.integrations.transformers.choosing import Chooser
from constrain.matcher import Matcher
from constrain.server.protocol import Request

_GREEDY_BELOW = 1e-5  # Sampling is greedy in effect by then, and dividing risks an overflow.


@dataclass(frozen=True)
class _Warp:
    """Rows with equal ones are warped together."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float

    def __call__(self, scores: torch.Tensor) -> torch.Tensor:
        cutoffs: list[Any] = [TopKLogitsWarper(self.top_k)] if self.top_k > 0 else []
        cutoffs += [TopPLogitsWarper(self.top_p)] if self.top_p < 1 else []
        cutoffs += [MinPLogitsWarper(self.min_p)] if self.min_p > 0 else []
        scores = scores / self.temperature
        for cutoff in cutoffs:
            scores = cutoff(None, scores)
        return scores


class Sampler:
    """It has its own generator, so that a seed means the same whatever shares the batch."""

    def __init__(
        self, request: Request, choice: int, prompt: Sequence[int], device: torch.device
    ) -> None:
        self._request = request
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt)
        seed = secrets.randbits(64) if request.seed is None else request.seed + choice
        self._generator = torch.Generator(device).manual_seed(seed % 2**64)
        self._warp = _Warp(request.temperature, request.top_k, request.top_p, request.min_p)

    def chooser(self, matcher: Matcher) -> Chooser:
        request = self._request
        penalties = (
            request.presence_penalty,
            request.frequency_penalty,
            request.repetition_penalty - 1,
        )
        adjust = self._adjust if any(penalties) or request.logit_bias else None
        if request.temperature < _GREEDY_BELOW:
            return Chooser(matcher=matcher, adjust=adjust)
        return Chooser(matcher=matcher, adjust=adjust, warp=self._warp, generator=self._generator)

    def count(self, token: int) -> None:
        self._counts[token] += 1
        self._seen.add(token)

    def _adjust(self, scores: torch.Tensor) -> torch.Tensor:
        """Apply penalties and biases in place. They are finite, so they never empty a mask."""
        request, logits = self._request, scores[0]
        if request.repetition_penalty != 1:
            seen, penalty = list(self._seen), request.repetition_penalty
            before = logits[seen]
            logits[seen] = torch.where(before < 0, before * penalty, before / penalty)
        if request.presence_penalty or request.frequency_penalty:
            counts = logits.new_tensor(list(self._counts.values()))
            logits[list(self._counts)] -= (
                request.presence_penalty + request.frequency_penalty * counts
            )
        if request.logit_bias:
            logits[list(request.logit_bias)] += logits.new_tensor(list(request.logit_bias.values()))
        return scores
