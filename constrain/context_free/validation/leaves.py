"""What validation has to be told of a form's leaves."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from constrain.context_free.form import Document, Expression, Token
from constrain.core._native import Dfa, Recognizer
from constrain.errors import InvalidOutput

_LONGEST_TOKEN = 512  # The core allows no longer one.


class Leaves(NamedTuple):
    automaton: Callable[[Expression], Dfa]
    has_text: Callable[[Expression], bool]
    is_inlined: Callable[[str], bool]
    """Whether a rule is read in place. That saves time, and must not hold of one that nests."""
    document_ends: Callable[[Document, str, int], Iterator[tuple[int, InvalidOutput | None]]]
    """Where a document that begins at an offset may end, each with why it is not valid there."""
    may_be_empty: Callable[[Document], bool]
    token_texts: Callable[[Token, bool], frozenset[str]]
    """The second argument says whether the token is the first."""
    is_eos: Callable[[Token], bool]
    tokens: Mapping[int, Token]
    """By the numbers of their terminals in the core."""
    recognizer: Callable[[], Recognizer]
    is_whole_output: bool

    def token_lengths(self, token: Token, text: str, start: int) -> Iterator[int]:
        """Those of the token's texts that stand there."""
        texts = self.token_texts(token, start == 0 and self.is_whole_output)
        ahead = text[start : start + _LONGEST_TOKEN]
        if len(texts) < len(ahead):  # Whichever of the two is the shorter list.
            return (len(one) for one in texts if one and ahead.startswith(one))
        return (end for end in range(1, len(ahead) + 1) if ahead[:end] in texts)
