"""A target that runs a transformers model in this process."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from constrain.cli.stress.requests import Response, StressRequest
from constrain.generation.engine import Engine
from constrain.generation.inputs.prompts import Prompt
from constrain.grammar.grammar import Grammar

# The whole of the model's distribution, whatever its generation config says.
_SAMPLING = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "num_beams": 1}


class LocalModel:
    """All threads share one engine. `grammars` holds the schemas by name."""

    is_repeatable = False  # logits differ in their last bits with the shape of a pass

    def __init__(self, model: Any, tokenizer: Any, grammars: Mapping[str, Grammar]) -> None:
        self._engine = Engine(model, tokenizer)
        self._has_template = bool(getattr(tokenizer, "chat_template", None))
        self._grammars = grammars

    def close(self) -> None:
        self._engine.close()

    def answer(self, requests: Sequence[StressRequest]) -> list[Response]:
        async def answer_all() -> list[Response]:
            return await asyncio.gather(*map(self._reply, requests))

        return asyncio.run(answer_all())

    async def _reply(self, request: StressRequest) -> Response:
        [result] = await self._engine.agenerate(
            self._prompt(request),
            self._grammars[request.schema_name],
            max_new_tokens=request.max_tokens,
            on_limit="accept",
            on_conflict="accept",
            seed=request.seed,
            **_SAMPLING,
        )
        # `result.error` is left out on purpose: the harness reaches its own verdict.
        return Response(text=result.text, hit_limit=len(result.token_ids) == request.max_tokens)

    def _prompt(self, request: StressRequest) -> Prompt:
        if self._has_template:
            return [{"role": "user", "content": request.prompt}]
        return request.prompt
