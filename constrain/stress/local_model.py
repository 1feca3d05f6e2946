"""A target that runs a transformers model in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from constrain.grammar import Grammar
from constrain.integrations.transformers import generate
from constrain.integrations.transformers.prompts import Prompt
from constrain.stress.requests import Reply, Request


class LocalModel:
    """Answers each batch with one `generate` call. `grammars` holds the schemas by name."""

    is_repeatable = False  # logits differ in their last bits with the shape of the batch

    def __init__(self, model: Any, tokenizer: Any, grammars: Mapping[str, Grammar]) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._grammars = grammars

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        limit = min(request.max_tokens for request in requests)
        results = generate(
            self._model,
            self._tokenizer,
            [self._prompt(request) for request in requests],
            [self._grammars[request.schema_name] for request in requests],
            max_new_tokens=limit,
            do_sample=False,
            num_beams=1,
            on_limit="accept",
            logits_processor=[_SeededNoise([request.seed for request in requests])],
        )
        # `result.error` is left out on purpose: the harness reaches its own verdict.
        return [
            Reply(text=result.text, hit_limit=len(result.token_ids) == limit) for result in results
        ]

    def _prompt(self, request: Request) -> Prompt:
        if getattr(self._tokenizer, "chat_template", None):
            return [{"role": "user", "content": request.prompt}]
        return request.prompt


class _SeededNoise:
    """Turns greedy search into sampling with a generator for each row, by adding Gumbel noise.

    `do_sample` would draw from torch's one global generator, in whatever order the threads run.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        noise = np.stack([generator.gumbel(size=scores.shape[1]) for generator in self._generators])
        return scores + torch.from_numpy(noise).to(scores)
