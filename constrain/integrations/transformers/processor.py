"""The logits processor that plugs into `model.generate`."""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import transformers

from constrain.generation.inputs.facts import logits_width
from constrain.generation.inputs.schemas import (
    COMPILE_OPTIONS,
    check_token_limits,
    compile_schemas,
    with_call_formats,
)
from constrain.generation.searches.following import InferredCalls, KnownCall
from constrain.generation.searches.scores import masked_scores
from constrain.grammar.grammar import Grammar
from constrain.grammar.room import Room, checked_reasoning_tokens
from constrain.vocabulary import token_list

# Calls are kept apart by the width of their scores, because an assistant with its own tokenizer
# shows the same processor other token ids.
_CallsByWidth = dict[int, InferredCalls | KnownCall]
_OVERRULED = (
    "a limit overruled the model, so some values are not its own answer: raise max_new_tokens, "
    "or use constrain.generate, which names them"
)


class _ThreadCalls(threading.local):
    def __init__(self) -> None:
        self.by_width: _CallsByWidth = {}

    def __reduce__(self) -> tuple[type[_ThreadCalls], tuple[()]]:
        return _ThreadCalls, ()


class LogitsProcessor(transformers.LogitsProcessor):
    """Masks the tokens that would break a schema. Reusable, and shareable between threads.

    `schema` is a schema, a `Grammar`, or a list with one of either for each prompt (None for free
    text). With `max_new_tokens`, the document is complete within that many tokens, and `reserve`
    keeps room for the values still to come. `canonical_tokens` and `reasoning_tokens` are as in
    `generate`. `model` or `eos` adds the model's EOS ids to the tokenizer's. Other options are
    those of `compile`, with `extra_keys=False` by default. Quotes need `source`, or a list with
    one for each prompt.
    """

    supports_continuous_batching = False

    def __init__(
        self,
        schema: Any,
        tokenizer: Any = None,
        *,
        max_new_tokens: int | None = None,
        reserve: bool = False,
        canonical_tokens: bool = True,
        reasoning_tokens: int | None = None,
        model: Any = None,
        eos: int | Iterable[int] | None = None,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - set(COMPILE_OPTIONS)):
            raise TypeError(
                f"unknown option {unknown[0]!r}; compile takes {', '.join(COMPILE_OPTIONS)}"
            )
        sources = options.get("source")
        count = len(sources) if isinstance(sources, list | tuple) else 1
        self._schemas = with_call_formats(
            schema if isinstance(schema, list | tuple) else [schema] * (count or 1), tokenizer
        )
        if not self._schemas:
            raise ValueError("the list of schemas is empty; give one for each prompt")
        self._tokenizer = tokenizer
        self._options = options
        self._max_new_tokens = max_new_tokens
        self._room = Room(max_new_tokens, reserve, checked_reasoning_tokens(reasoning_tokens))
        self._canonical_tokens = canonical_tokens
        self._eos = token_list(eos)
        self._width = None if model is None else logits_width(model)
        if model is not None:
            self._eos += token_list(model.generation_config.eos_token_id)
        self._grammars = self._compile(self._width)
        self._thread_calls = _ThreadCalls()
        self._single_call: _CallsByWidth | None = None
        self._prompt_length: int | None = None

    def for_call(self, prompt_length: int | None = None) -> LogitsProcessor:
        """A cheap processor for exactly one `generate` call, which need not infer where it begins.

        The document starts at column `prompt_length`, by default right after the first rows seen.
        """
        if prompt_length is not None and prompt_length < 0:
            raise ValueError(f"prompt_length cannot be negative, but is {prompt_length}")
        processor = copy.copy(self)
        processor._single_call = {}
        processor._prompt_length = prompt_length
        return processor

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.ndim != 2 or scores.ndim != 2 or input_ids.shape[0] != scores.shape[0]:
            raise ValueError(
                "expected input_ids of shape (rows, length) and scores of shape (rows, tokens), "
                f"not {tuple(input_ids.shape)} and {tuple(scores.shape)}"
            )
        if not any(self._grammars):
            return scores
        # The step's one wait for the device, until the token limit binds.
        tokens = input_ids.numpy(force=True).astype(np.int64, copy=False)
        batch = self._calls(scores.shape[1]).follow(tokens)
        mask = batch.mask()
        if self._max_new_tokens is not None and batch.limit_overrules(scores, mask):
            warnings.warn(_OVERRULED, stacklevel=2)
        return masked_scores(scores, mask, batch.matchers, canonical_tokens=self._canonical_tokens)

    def _calls(self, width: int) -> InferredCalls | KnownCall:
        shared = self._single_call is None
        calls = self._thread_calls.by_width if self._single_call is None else self._single_call
        if width not in calls:
            grammars = self._grammars
            if self._width is None and any(
                grammar.vocabulary.size > width for grammar in grammars if grammar is not None
            ):
                # An ending must not count on tokens for which the model has no logits.
                grammars = self._compile(width)
            calls[width] = (
                InferredCalls(grammars, self._room)
                if shared
                else KnownCall(grammars, self._room, self._prompt_length)
            )
        return calls[width]

    def _compile(self, width: int | None) -> list[Grammar | None]:
        grammars = compile_schemas(
            self._schemas, self._tokenizer, width=width, eos=self._eos, options=self._options
        )
        check_token_limits(grammars, [self._max_new_tokens] * len(grammars))
        return grammars
