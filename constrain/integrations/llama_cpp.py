# mypy: disable-error-code="import-not-found"
"""Constrained decoding with llama-cpp-python."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from constrain.core.masking import allocate_mask, apply_mask
from constrain.errors import InvalidOutput, UnsupportedTokenizer
from constrain.grammar.compiling import compile
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import keep_canonical
from constrain.vocabulary import Vocabulary, contents
from constrain.vocabulary.encoders import LEAD

__all__ = ["LogitsProcessor", "model_vocabulary"]

_Callback = Callable[[NDArray[np.intc], NDArray[np.float32]], NDArray[np.float32]]

# `Llama.detokenize` garbles a longer token, so the reply would not be what the masks saw.
_LONGEST_TOKEN = 32

_vocabularies: weakref.WeakKeyDictionary[Any, Vocabulary] = weakref.WeakKeyDictionary()


def model_vocabulary(model: Any) -> Vocabulary:
    """The vocabulary of a `llama_cpp.Llama`, read from its GGUF file once."""
    if model not in _vocabularies:
        _vocabularies[model] = _read_vocabulary(model)
    return _vocabularies[model]


def _read_vocabulary(model: Any) -> Vocabulary:
    if not model._model.model:
        raise ValueError("the model is closed")
    source = model._model.vocab
    buffer = ctypes.create_string_buffer(_LONGEST_TOKEN)
    tokens: list[bytes | None] = []
    eos, special = [], {}
    for token in range(model.n_vocab()):
        attributes = llama_cpp.llama_vocab_get_attr(source, token)
        if llama_cpp.llama_vocab_is_eog(source, token):
            eos.append(token)
        if attributes & llama_cpp.LLAMA_TOKEN_ATTR_CONTROL:
            special[llama_cpp.llama_vocab_get_text(source, token).decode(errors="replace")] = token
        # The length is 0 for a token that is not text, and negative for one that does not fit.
        length = llama_cpp.llama_token_to_piece(source, token, buffer, len(buffer), 0, False)
        is_text = length > 0 and not attributes & llama_cpp.LLAMA_TOKEN_ATTR_UNUSED
        tokens.append(buffer.raw[:length] if is_text else None)
    if not eos:
        raise UnsupportedTokenizer("the model names no token that ends generation")
    return Vocabulary(tokens, eos=eos, special=special, encode=_encoder(weakref.ref(model)))


def _encoder(reference: Callable[[], Any]) -> Callable[[str], list[int]]:
    def encode(text: str) -> list[int]:
        if (model := reference()) is None or not model._model.model:
            return []
        lead, whole = (model.tokenize((LEAD + one).encode(), add_bos=False) for one in ("", text))
        return list(whole[len(lead) :])

    return encode


class LogitsProcessor:
    """Pass as `logits_processor=` to the model's calls, one at a time, then `validate` the reply.

    It runs in a ctypes callback, where an exception would be printed and sampling would go on
    unmasked. So a failure ends the reply with EOS and is kept in `error`.

    Args:
        schema: Whatever `constrain.compile` takes, or a `Grammar` for `model_vocabulary(model)`.
        model: The `llama_cpp.Llama` that will call the processor.
        max_tokens: The call's `max_tokens`. The end of the context is a limit in any case.
        options: Those of `constrain.compile`, with `extra_keys` off by default.
    """

    def __init__(
        self, schema: Any, model: Any, *, max_tokens: int | None = None, **options: Any
    ) -> None:
        vocabulary = model_vocabulary(model)
        if not isinstance(schema, Grammar):
            schema = compile(schema, vocabulary, **{"extra_keys": False, **options})
        elif options:
            raise TypeError(f"a compiled Grammar takes no {', '.join(options)}")
        elif contents(schema.vocabulary).lexicon is not contents(vocabulary).lexicon:
            raise ValueError("the grammar was not compiled for model_vocabulary(model)")
        self.error: BaseException | None = None
        self._grammar: Grammar = schema
        self._model = model
        # As in llama-cpp-python, 0 or less means no limit.
        self._max_tokens = max_tokens if max_tokens is not None and max_tokens > 0 else None
        self._matcher = self._grammar.matcher(max_tokens=self._max_tokens)
        self._mask = allocate_mask(1, vocabulary)
        self._eos = vocabulary.eos[0]
        self._seen: NDArray[np.intc] = np.empty(0, np.intc)
        self._prompt_length = 0
        self._sampler: Callable[[], Any] = lambda: None

    def validate(self, text: str) -> Any:
        """The value of the last reply. Raises what ended it early, or else `InvalidOutput`."""
        if self.error is not None:
            raise self.error
        # The reply omits a marker that is a control token, so put it back from the tokens.
        tokens, spelling = (
            self._seen[self._prompt_length :],
            contents(self._grammar.vocabulary).spelling,
        )
        shown = b"".join(spelling.tokens[token] or b"" for token in tokens)
        data = text.encode()
        if data.startswith(shown):
            text = (spelling.join(tokens.tolist()) + data[len(shown) :]).decode()
        return self._grammar.validate(text)

    def __call__(
        self, input_ids: NDArray[np.intc], scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        try:
            self._follow(input_ids)
            if self.error is None:
                self._matcher.fill_mask(self._mask, 0)
                keep_canonical([self._matcher], self._mask)
                # An earlier processor's bans give way where they would leave nothing to sample.
                np.nan_to_num(scores, copy=False, nan=-1e4, neginf=-1e4)
                apply_mask(scores, self._mask)
                return scores
        except BaseException as error:  # Ctrl-C would be swallowed too.
            self.error = error
        scores[:] = -np.inf
        scores[self._eos] = 0
        return scores

    def _follow(self, input_ids: NDArray[np.intc]) -> None:
        # Nothing announces a call, but each has a new sampler, as has each bare `Llama.sample`.
        sampler, seen = self._model._sampler, self._seen
        continues = sampler is not None and sampler is self._sampler()
        if not continues:
            continues = len(seen) > 0 and np.array_equal(input_ids[:-1], seen)
            self._sampler = weakref.ref(sampler) if sampler is not None else lambda: None
        if not continues:
            self.error, self._seen, self._prompt_length = None, input_ids.copy(), len(input_ids)
            room = self._model.n_ctx() - len(input_ids)
            self._matcher = self._grammar.matcher(max_tokens=min(self._max_tokens or room, room))
            return
        # A draft lies at the end of `input_ids`, and each step verifies one token of it.
        end = len(input_ids) if self._model.draft_model is None else len(seen) + 1
        self._seen = input_ids[:end].copy()
        for token in input_ids[len(seen) : end]:
            if self.error is None and not self._matcher.accept(token):
                raise InvalidOutput(f"token {token} was sampled in spite of the mask")

    def __iter__(self) -> Iterator[_Callback]:
        """Stand in for a `LogitsProcessorList` of one."""
        yield self


class _Processors(llama_cpp.LogitsProcessorList):  # type: ignore[misc]
    def extend(self, others: Iterable[_Callback]) -> "_Processors":
        return _Processors([*self, *others])


def _keeping_processors(original: Callable[..., Any]) -> Callable[..., Any]:
    """With `logit_bias`, llama-cpp-python goes on with what `extend` returns: None, for a list."""

    @functools.wraps(original)
    def create(*arguments: Any, **options: Any) -> Any:
        processors = options.get("logits_processor") or ()
        if options.get("logit_bias") is not None and any(
            isinstance(one, LogitsProcessor) for one in processors
        ):
            options["logits_processor"] = _Processors(processors)
        return original(*arguments, **options)

    return create


llama_cpp.Llama._create_completion = _keeping_processors(llama_cpp.Llama._create_completion)
