"""What the layers for vLLM and SGLang share."""

from collections.abc import Iterable
from typing import Any

from constrain.errors import TokenLimitTooSmall, UnsupportedTokenizer
from constrain.grammar.grammar import Grammar
from constrain.vocabulary import Vocabulary
from constrain.vocabulary.readers import read

# Reasoning leaves the document half of the spare tokens, but no more than this.
_MOST_ROOM_AFTER_REASONING = 256


class ServedTokenizer:
    """A server's tokenizer, read once, from which to make a vocabulary for any stop ids."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        if tokenizer is None:
            raise UnsupportedTokenizer("the server was started without a tokenizer")
        self._reading = read(tokenizer)
        self._size = size
        self.tokens = self._reading.spelling.tokens[:size]
        """The bytes of each token, or None for a special one."""

    def vocabulary(self, stop_ids: Iterable[int | None]) -> Vocabulary:
        eos = sorted({token for token in stop_ids if token is not None and 0 <= token < self._size})
        if not eos:
            raise UnsupportedTokenizer("neither the model nor its tokenizer names an EOS token")
        # A server decodes the reply as the prompt's continuation, so the first token keeps its
        # leading space: there are no `first_tokens`.
        return Vocabulary(
            self._reading.spelling.tokens, eos=eos, special=self._reading.special, size=self._size
        )

    def text_of(self, token: int) -> bytes:
        return (self.tokens[token] if token < len(self.tokens) else None) or b""

    def check_stop_strings(self, tag: Grammar, stops: Iterable[str]) -> None:
        """Raise if setting stop strings aside would let a structural tag's free text run past one.

        A server matches them on the text, where they could cut a document or a call, so they are
        set aside. Nothing is lost by that if one names a special token, which free text lacks.
        """
        plain = [stop for stop in stops if not any(name in stop for name in self._reading.special)]
        if plain and tag.matcher().is_complete:
            raise ValueError(
                f"the stop string {plain[0]!r:.40} could cut a call short; leave it out where a "
                "reply may have both free text and calls"
            )


def reasoning_budget(limit: int, *, needed: int, marker_length: int) -> int:
    """How many tokens may go to reasoning before its end marker is forced."""
    spare = limit - marker_length - needed
    if spare < 1:  # One token may go to the marker that opens reasoning.
        raise TokenLimitTooSmall(limit, needed + marker_length + 1)
    return spare - min(spare // 2, _MOST_ROOM_AFTER_REASONING)
