# mypy: disable-error-code="import-not-found"
"""From vLLM's parameters to a follower. The engine needs one, and so does a worker that drafts."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.structured_output.request import get_structured_output_key

from constrain.integrations.requests import Follower, Kind, Request
from constrain.integrations.vllm.reasoning import (
    ParsedReasoning,
    optional_thought,
    takes_direct_answers,
    thought_of,
)
from constrain.integrations.vllm.seam import REASONING, STOP_STRINGS
from constrain.integrations.vllm.shared import served_tokenizer

_translators: WeakValueDictionary[int, "Translator"] = WeakValueDictionary()


def translator_for(vllm_config: Any) -> "Translator":
    """A worker in the engine's process gets the engine's, and with it each compiled grammar."""
    key = id(vllm_config)
    return _translators.get(key) or _translators.setdefault(key, Translator(vllm_config))


class Translator:
    def __init__(self, vllm_config: Any) -> None:
        self._vllm_config = vllm_config
        self._settings = settings = vllm_config.structured_outputs_config
        model = vllm_config.model_config
        self._vllm_tokenizer = cached_tokenizer_from_config(model)
        self.tokenizer = served_tokenizer(self._vllm_tokenizer, model, model.get_vocab_size())
        self._parser_class = None
        if settings.reasoning_parser and not settings.enable_in_reasoning:
            if settings.reasoning_parser_plugin:
                ReasoningParserManager.import_reasoning_parser(settings.reasoning_parser_plugin)
            name = settings.reasoning_parser
            self._parser_class = ReasoningParserManager.get_reasoning_parser(name)

    def follower(self, parameters: Any, prompt: Sequence[int] | None, length: int) -> Follower:
        """A prompt of embeddings has a `length`, but no tokens."""
        outputs, extras = parameters.structured_outputs, parameters.extra_args
        is_compact = (
            self._settings.disable_any_whitespace
            or outputs.disable_any_whitespace
            or outputs.whitespace_pattern == ""
        )
        request = Request(
            *self._constraint(*get_structured_output_key(outputs)),
            whitespace="compact" if is_compact else "flexible",
            stop_ids=frozenset(parameters.all_stop_token_ids),
            stop_strings=tuple(extras.get(STOP_STRINGS, ())),
            max_tokens=self._max_tokens(parameters, length),
            **self._thought([] if prompt is None else list(prompt), *extras[REASONING]),
        )
        return Follower(request, request.compile(self.tokenizer.vocabulary_for(request)))

    def _constraint(self, kind: Any, text: str) -> tuple[Kind, Any]:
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
                return self.tokenizer.constraint_of_tag(text)
        raise ValueError(f"constrain does not know the kind of constraint {kind.name}")

    def _max_tokens(self, parameters: Any, prompt_length: int) -> int:
        room: int = self._vllm_config.model_config.max_model_len - prompt_length
        transfer = parameters.extra_args.get("kv_transfer_params") or {}
        # A prefill server's limit is 1 whatever the client said.
        if transfer.get("do_remote_decode") and parameters.max_tokens == 1:
            return room
        return min(int(parameters.max_tokens), room)

    def _thought(
        self, prompt: list[int], has_ended: bool | None, options: dict[str, Any] | None
    ) -> dict[str, Any]:
        """The fields of a `Request` that say what comes before the answer.

        A route that has the parser read its reply gives `has_ended` or the parser's `options`.
        """
        if has_ended or self._parser_class is None:
            return {}
        new_parser = partial(self._parser_class, tokenizer=self._vllm_tokenizer, **options or {})
        parser, is_chat = new_parser(), has_ended is not None or options is not None
        if has_ended is None and parser.is_reasoning_end(prompt):
            return {}
        turn, closer = thought_of(parser, prompt, is_chat=is_chat), parser.reasoning_end_str or ""
        optional = optional_thought(parser, turn) if is_chat else None
        is_open = turn is not None and not turn.opener
        has_markers = closer and parser.reasoning_start_str
        may_be_in_grammar = has_markers and not (is_open or optional)
        if may_be_in_grammar and (not is_chat or takes_direct_answers(new_parser())):
            return {"after": turn}
        marker = [parser.vocab[closer]] if closer in parser.vocab else []
        if closer and not marker:
            marker = self._vllm_tokenizer.encode(closer, add_special_tokens=False)
        spellings = self.tokenizer.spellings(closer)
        return {"reasoning": ParsedReasoning(parser, prompt, marker, spellings, optional)}
