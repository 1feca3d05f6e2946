"""One request's way of picking a token from masked logits."""

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from constrain.integrations.transformers.choosing import Chooser
from constrain.matcher import Matcher
from constrain.server.protocol import ChatRequest

_GREEDY_BELOW = 1e-5


class Sampler:
    """It has its own generator, so that a seed means the same whatever shares the batch."""

    def __init__(
        self, request: ChatRequest, choice: int, prompt: Sequence[int], device: torch.device
    ) -> None:
        self._request = request
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt)
        seed = secrets.randbits(64) if request.seed is None else request.seed + choice
        self._generator = torch.Generator(device).manual_seed(seed % 2**64)
        self._cutoffs: list[Any] = []
        if request.top_k > 0:
            self._cutoffs.append(TopKLogitsWarper(request.top_k))
        if request.top_p < 1:
            self._cutoffs.append(TopPLogitsWarper(request.top_p))
        if request.min_p > 0:
            self._cutoffs.append(MinPLogitsWarper(request.min_p))

    def chooser(self, matcher: Matcher) -> Chooser:
        if self._request.temperature < _GREEDY_BELOW:
            return Chooser(matcher=matcher, adjust=self._adjust)
        return Chooser(
            matcher=matcher, adjust=self._adjust, warp=self._warp, generator=self._generator
        )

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

    def _warp(self, scores: torch.Tensor) -> torch.Tensor:
        scores = scores / self._request.temperature
        for cutoff in self._cutoffs:
            scores = cutoff(None, scores)
        return scores
