"""Partial values while a document is being written."""

import codecs
import contextvars
import queue
import threading
from collections.abc import Iterator
from typing import Any

import torch

from constrain.answers.partial import NOTHING, partial_value
from constrain.answers.transcript import token_bytes
from constrain.grammar import Grammar
from constrain.integrations.transformers.generation import Call, check_on_limit
from constrain.integrations.transformers.media import tokenizer_of
from constrain.integrations.transformers.results import OnLimit, Result, report_limits


def stream(
    model: Any,
    tokenizer: Any,
    prompt: Any,
    schema: Any,
    *,
    on_limit: OnLimit = "warn",
    **options: Any,
) -> Iterator[Any]:
    """Yield the value each time that it grows, and last the `Result`.

    It takes one prompt and the options of `generate`. Partial values are plain dicts, lists and
    strings, and are not validated. Closing the iterator stops the model.
    """
    check_on_limit(on_limit)
    if "streamer" in options:
        raise TypeError("stream takes no streamer; pass that to generate")
    tap = _Tap()
    call = Call(model, tokenizer, prompt, schema, streamer=tap, **options)
    if len(call.requests) != 1 or (call.settings["num_return_sequences"] or 1) != 1:
        raise ValueError("stream follows one sequence of one prompt; use generate for more")
    if call.settings.uses_beams:
        raise ValueError("beam search has no text until it ends; use generate")
    return _values(call, tap, tokenizer_of(tokenizer), on_limit)


class _Abandoned(Exception):
    """Ends the model's thread."""


class _Tap:
    """A streamer that hands tokens, and then the result or the error, to another thread."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[int | Result | BaseException] = queue.SimpleQueue()
        self.is_abandoned = False
        self._has_seen_prompt = False

    def put(self, tokens: torch.Tensor) -> None:
        if self.is_abandoned:
            raise _Abandoned
        for token in tokens.flatten().tolist() if self._has_seen_prompt else ():
            self.events.put(token)
        self._has_seen_prompt = True

    def end(self) -> None:
        pass

    def run(self, call: Call) -> None:
        try:
            self.events.put(call.run()[0])
        except BaseException as error:  # it is raised again for the reader
            self.events.put(error)


def _values(call: Call, tap: _Tap, tokenizer: Any, on_limit: OnLimit) -> Iterator[Any]:
    # `model.generate` can only push its tokens, so it gets a thread of its own.
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(tap.run, call), daemon=True)
    thread.start()
    text, last = _Text(call.requests[0].grammar, tokenizer), NOTHING
    try:
        while isinstance(event := tap.events.get(), int):
            value = text.value_after(event)
            # The reader may change the value that it was given, so only its spelling is kept.
            if value is not NOTHING and (spelling := repr(value)) != last:
                last = spelling
                yield value
    finally:
        tap.is_abandoned = True
        thread.join()
    if isinstance(event, BaseException):
        raise event
    report_limits([event], on_limit)
    yield event


class _Text:
    def __init__(self, grammar: Grammar | None, tokenizer: Any) -> None:
        self._grammar = grammar
        self._tokenizer = tokenizer
        self._tokens: list[int] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = ""

    def value_after(self, token: int) -> Any:
        self._tokens.append(token)
        if self._grammar is None:
            text = self._tokenizer.decode(
                self._tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            return text.rstrip("\ufffd") or NOTHING
        vocabulary = self._grammar.vocabulary
        self._text += self._decoder.decode(token_bytes(vocabulary, token, len(self._tokens) - 1))
        return partial_value(self._grammar, self._text, is_whole=token in vocabulary.eos)
