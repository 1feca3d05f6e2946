"""The tokenizer of vLLM or SGLang, and what requests need made from it."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from constrain.errors import UnsupportedTokenizer
from constrain.integrations.requests.request import Request
from constrain.integrations.requests.spellings import Spellings
from constrain.vocabulary import Vocabulary
from constrain.vocabulary.encoders import ExactEncoder
from constrain.vocabulary.readers import read

_MOST_KEPT = 4  # Each takes a pass over all tokens to make, and clients vary little.


class ServedTokenizer:
    """It is read once. `size` is the width of the logits, and `eos` ends every request."""

    def __init__(self, tokenizer: Any, size: int, eos: Iterable[int | None]) -> None:
        if tokenizer is None:
            raise UnsupportedTokenizer("the server was started without a tokenizer")
        ends = sorted({token for token in eos if token is not None and 0 <= token < size})
        if not ends:
            raise UnsupportedTokenizer("neither the model nor its tokenizer names an EOS token")
        reading = read(tokenizer)
        tokens = reading.spelling.tokens
        # A server decodes the reply as the prompt's continuation, so the first token keeps its
        # leading space: there are no `first_tokens`.
        encode = ExactEncoder(tokens, reading.encode)
        make = partial(Vocabulary, tokens, special=reading.special, encode=encode, size=size)
        self.vocabulary = make(eos=ends)
        self._vocabulary_with = lru_cache(_MOST_KEPT)(make)
        self.spellings = lru_cache(_MOST_KEPT)(partial(Spellings, tokens[:size]))
        """Takes the text of a marker."""

    def vocabulary_for(self, request: Request) -> Vocabulary:
        """One in which its stop ids are EOS, so that even those that are text cut no document."""
        ends = request.ending_tokens(self.vocabulary)
        if len(ends) == len(self.vocabulary.eos):
            return self.vocabulary
        return self._vocabulary_with(eos=tuple(sorted(ends)))
