# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's engine core: from a request to the object that fills its masks."""

import functools
import json
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.request import StructuredOutputRequest

from constrain.errors import ConstrainError
from constrain.grammar.compiling import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
)
from constrain.grammar.grammar import Grammar
from constrain.integrations.serving import ServedTokenizer
from constrain.integrations.spellings import Spellings
from constrain.integrations.vllm.reasoning import Reasoning
from constrain.integrations.vllm.reply import Reply
from constrain.integrations.vllm.seam import STOP_STRINGS, require, wrap
from constrain.schema.tables.options import Whitespace
from constrain.vocabulary import token_list

# vLLM configures only the loggers under its own name.
_logger = logging.getLogger("vllm.constrain")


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
        _logger.info("constrain is the backend for structured output")


def _grammar_init(original: Callable[..., None], manager: Any, request: Any) -> None:
    if request.structured_output_request is None:
        return
    begin = manager.backends["constrain"].begin
    # vLLM answers an exception in this future with a 400 for the request.
    future: Future[Reply] = manager.executor.submit(begin, request)
    if not manager._use_async_grammar_compilation:
        future.exception()  # Each rank has a scheduler, and they must all see it ready together.
    request.structured_output_request.grammar = future


class _Backend:
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._settings = manager.vllm_config.structured_outputs_config
        if self._settings.backend not in ("auto", "xgrammar"):
            raise ValueError(
                f"CONSTRAIN_VLLM=1 cannot be combined with the backend {self._settings.backend!r}"
            )
        model, tokenizer = manager.vllm_config.model_config, manager.tokenizer
        self._context_length: int = model.max_model_len
        self._tokenizer = ServedTokenizer(
            getattr(tokenizer, "transformers_tokenizer", tokenizer), model.get_vocab_size()
        )
        ends = token_list(model.try_get_generation_config().get("eos_token_id"))
        self._vocabulary = self._tokenizer.vocabulary([tokenizer.eos_token_id, *ends])
        self._vocabulary_with = functools.lru_cache(maxsize=4)(self._tokenizer.vocabulary)
        self._spellings = functools.lru_cache(maxsize=4)(
            functools.partial(Spellings, self._tokenizer)
        )

    def begin(self, request: Any) -> Reply:
        try:
            grammar = self._compile(request)
            return Reply(request, grammar, self._limit(request), self._reasoning(request))
        except ConstrainError as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def destroy(self) -> None:
        self._vocabulary_with.cache_clear()

    def _compile(self, request: Any) -> Grammar:
        parameters, vocabulary = request.sampling_params, self._vocabulary
        # A stop id is EOS to the grammar, so it is kept out of the document.
        stop_ids = frozenset(parameters.all_stop_token_ids).union(vocabulary.eos)
        if len(stop_ids) > len(vocabulary.eos):
            vocabulary = self._vocabulary_with(stop_ids)
        options = parameters.structured_outputs
        is_compact = (
            self._settings.disable_any_whitespace
            or options.disable_any_whitespace
            or options.whitespace_pattern == ""
        )
        whitespace: Whitespace = "compact" if is_compact else "flexible"
        kind, text = request.structured_output_request.structured_output_key
        match kind.name:
            case "JSON" | "JSON_OBJECT":
                schema = text or {"type": "object"}
                return compile(schema, vocabulary, whitespace=whitespace, extra_keys=False)
            case "REGEX":
                return compile_regex(text, vocabulary)
            case "CHOICE":
                return compile_choice(json.loads(text), vocabulary)
            case "GRAMMAR":
                return compile_grammar(text, vocabulary)
            case "STRUCTURAL_TAG":
                tag = compile_structural_tag(text, vocabulary, whitespace=whitespace)
                stops = (parameters.extra_args or {}).get(STOP_STRINGS, ())
                self._tokenizer.check_stop_strings(tag, stops)
                return tag
        raise ValueError(f"constrain does not know the kind of constraint {kind.name}")

    def _limit(self, request: Any) -> int:
        room: int = self._context_length - request.num_prompt_tokens
        # A prefill server's limit is 1 whatever the client said.
        if request.max_tokens == 1 and (request.kv_transfer_params or {}).get("do_remote_decode"):
            return room
        return min(int(request.max_tokens), room)

    def _reasoning(self, request: Any) -> Reasoning | None:
        """Take reasoning over from vLLM, which would let it use up the limit or end the reply."""
        manager, state = self._manager, request.structured_output_request
        has_ended, state.reasoning_ended = state.reasoning_ended, True
        if has_ended or manager.enable_in_reasoning:
            return None
        parser, prompt = manager._get_reasoner(request), request.prompt_token_ids
        prompt = [] if prompt is None else list(prompt)
        if parser is None or (has_ended is None and parser.is_reasoning_end(prompt)):
            return None
        text = parser.reasoning_end_str or ""
        marker = manager.tokenizer.encode(text, add_special_tokens=False) if text else []
        return Reasoning(parser, prompt, marker, self._spellings(text))
