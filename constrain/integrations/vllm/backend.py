# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's engine core: from a request to the object that fills its masks."""

import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.request import StructuredOutputRequest

from constrain.errors import ConstrainError
from constrain.integrations.requests import Follower, Kind, Request
from constrain.integrations.vllm.grammar import ScheduledGrammar
from constrain.integrations.vllm.reasoning import ParsedReasoning
from constrain.integrations.vllm.seam import STOP_STRINGS, require, wrap
from constrain.integrations.vllm.shared import logger, served_tokenizer


def install() -> None:
    require(StructuredOutputManager, "_get_reasoner")
    require(StructuredOutputRequest, "reasoning_ended", "structured_output_key")
    wrap(StructuredOutputManager, "__init__", _start, "self vllm_config")
    wrap(StructuredOutputManager, "grammar_init", _grammar_init, "self request")


def _start(original: Callable[..., None], manager: Any, vllm_config: Any) -> None:
    original(manager, vllm_config)
    require(manager, "backends", "enable_in_reasoning", "_use_async_grammar_compilation")
    model = vllm_config.model_config
    if model.runner_type == "generate" and not model.skip_tokenizer_init:
        manager.backends["constrain"] = _Backend(manager)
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
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._settings = manager.vllm_config.structured_outputs_config
        if self._settings.backend not in ("auto", "xgrammar"):
            raise ValueError(
                f"CONSTRAIN_VLLM=1 cannot be combined with the backend {self._settings.backend!r}"
            )
        model = manager.vllm_config.model_config
        self._context_length: int = model.max_model_len
        self._tokenizer = served_tokenizer(manager.tokenizer, model, model.get_vocab_size())

    def begin(self, vllm_request: Any) -> ScheduledGrammar:
        request = self._translate(vllm_request)
        try:
            grammar = request.compile(self._tokenizer.vocabulary_for(request))
            return ScheduledGrammar(vllm_request, Follower(request, grammar))
        except ConstrainError as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def destroy(self) -> None:
        """vLLM calls this as it shuts down. Nothing here needs more than to be dropped."""

    def _translate(self, vllm_request: Any) -> Request:
        parameters = vllm_request.sampling_params
        is_compact = (
            self._settings.disable_any_whitespace
            or parameters.structured_outputs.disable_any_whitespace
            or parameters.structured_outputs.whitespace_pattern == ""
        )
        return Request(
            *_constraint(*vllm_request.structured_output_request.structured_output_key),
            whitespace="compact" if is_compact else "flexible",
            reasoning=self._reasoning(vllm_request),
            stop_ids=frozenset(parameters.all_stop_token_ids),
            stop_strings=tuple((parameters.extra_args or {}).get(STOP_STRINGS, ())),
            max_tokens=self._max_tokens(vllm_request),
        )

    def _max_tokens(self, vllm_request: Any) -> int:
        room: int = self._context_length - vllm_request.num_prompt_tokens
        is_prefill = (vllm_request.kv_transfer_params or {}).get("do_remote_decode")
        # A prefill server's limit is 1 whatever the client said.
        if is_prefill and vllm_request.max_tokens == 1:
            return room
        return min(int(vllm_request.max_tokens), room)

    def _reasoning(self, vllm_request: Any) -> ParsedReasoning | None:
        """Take reasoning over from vLLM, which would let it use up the limit or end the reply."""
        manager, state = self._manager, vllm_request.structured_output_request
        has_ended, state.reasoning_ended = state.reasoning_ended, True
        if has_ended or manager.enable_in_reasoning:
            return None
        parser, prompt = manager._get_reasoner(vllm_request), vllm_request.prompt_token_ids
        prompt = [] if prompt is None else list(prompt)
        if parser is None or (has_ended is None and parser.is_reasoning_end(prompt)):
            return None
        text = parser.reasoning_end_str or ""
        marker = manager.tokenizer.encode(text, add_special_tokens=False) if text else []
        return ParsedReasoning(parser, prompt, marker, self._tokenizer.spellings(text))


def _constraint(kind: Any, text: str) -> tuple[Kind, Any]:
    match kind.name:
        case "JSON" | "JSON_OBJECT":
            return "schema", text or {"type": "object"}
        case "REGEX":
            return "regex", text
        case "CHOICE":
            return "choice", json.loads(text)
        case "GRAMMAR":
            return "grammar", text
        case "STRUCTURAL_TAG":
            return "structural_tag", text
    raise ValueError(f"constrain does not know the kind of constraint {kind.name}")
