# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's engine core: from a request to the object that fills its masks."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.request import StructuredOutputRequest

from constrain.errors import ConstrainError
from constrain.integrations.vllm.grammar import ScheduledGrammar
from constrain.integrations.vllm.seam import REASONING, require, wrap
from constrain.integrations.vllm.shared import logger
from constrain.integrations.vllm.translation import translator_for


def install() -> None:
    require(StructuredOutputRequest, "reasoning_ended", "reasoning_parser_kwargs")
    wrap(StructuredOutputManager, "__init__", _start, "self vllm_config")
    wrap(StructuredOutputManager, "grammar_init", _grammar_init, "self request")


def _start(original: Callable[..., None], manager: Any, vllm_config: Any) -> None:
    original(manager, vllm_config)
    require(manager, "backends", "_use_async_grammar_compilation")
    model = vllm_config.model_config
    if model.runner_type == "generate" and not model.skip_tokenizer_init:
        manager.backends["constrain"] = _Backend(vllm_config)
        logger.info("constrain is the backend for structured output")


def _grammar_init(original: Callable[..., None], manager: Any, vllm_request: Any) -> None:
    if vllm_request.structured_output_request is None:
        return
    begin = manager.backends["constrain"].begin
    # vLLM answers an exception in this future with a 400 for the request.
    future: Future[ScheduledGrammar] = manager.executor.submit(begin, vllm_request)
    if not manager._use_async_grammar_compilation:
        future.exception()  # Each rank has a scheduler, and they must all see it ready together.
    vllm_request.structured_output_request.grammar = future


class _Backend:
    def __init__(self, vllm_config: Any) -> None:
        name = vllm_config.structured_outputs_config.backend
        if name not in ("auto", "xgrammar"):
            raise ValueError(f"CONSTRAIN_VLLM=1 cannot be combined with the backend {name!r}")
        self._translator = translator_for(vllm_config)

    def begin(self, vllm_request: Any) -> ScheduledGrammar:
        parameters, state = vllm_request.sampling_params, vllm_request.structured_output_request
        reasoning = state.reasoning_ended, state.reasoning_parser_kwargs
        parameters.extra_args = {**(parameters.extra_args or {}), REASONING: reasoning}
        # Reasoning is taken over from vLLM, which would let it use up the limit or end the reply.
        state.reasoning_ended = True
        prompt, length = vllm_request.prompt_token_ids, vllm_request.num_prompt_tokens
        try:
            follower = self._translator.follower(parameters, prompt, length)
        except ConstrainError as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error
        return ScheduledGrammar(vllm_request, follower)

    def destroy(self) -> None:
        """vLLM calls this as it shuts down. Nothing here needs more than to be dropped."""
