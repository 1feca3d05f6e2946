"""What the layers for vLLM and SGLang share."""

from collections.abc import Iterable
from typing import Any

from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary import Vocabulary
from constrain.vocabulary.readers import read


class ServedTokenizer:
    """A server's tokenizer, read once, from which to make a vocabulary for any stop ids."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        if tokenizer is None:
            raise UnsupportedTokenizer("the server was started without a tokenizer")
        self._reading = read(tokenizer)
        self._size = size

    def vocabulary(self, stop_ids: Iterable[int | None]) -> Vocabulary:
        eos = sorted({token for token in stop_ids if token is not None and 0 <= token < self._size})
        if not eos:
            raise UnsupportedTokenizer("neither the model nor its tokenizer names an EOS token")
        # A server decodes the reply as the prompt's continuation, so the first token keeps its
        # leading space: there are no `first_tokens`.
        return Vocabulary(
            self._reading.spelling.tokens, eos=eos, special=self._reading.special, size=self._size
        )
