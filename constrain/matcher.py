"""One request's way through a grammar."""

from collections.abc import Iterable
from typing import Any, Self

from constrain.core import _native
from constrain.vocabulary import Vocabulary, contents


class Matcher(_native.Matcher):
    """Follows one document, token by token. Get one from `Grammar.matcher`.

    The methods that run at every step are inherited from the core.
    A matcher belongs to one thread at a time.
    """

    __slots__ = ("_vocabulary",)
    _vocabulary: Vocabulary

    def fork(self) -> Self:
        """An independent matcher in the same state. It takes the same time at any length."""
        copy = type(self)(self)
        copy._vocabulary = self._vocabulary
        return copy

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def forced_tokens(self) -> list[int]:
        """The tokens of the text that must come next, cut as the tokenizer would cut it.

        Tokens at the end that might merge with what follows are left for the model to choose.
        The state does not change. Without an `encode` function, the vocabulary forces nothing.
        """
        vocabulary = contents(self._vocabulary)
        forced = self._forced_bytes()
        # The bytes may begin or end within a character, and a tokenizer takes only whole ones.
        text = forced.decode(errors="ignore")
        if not text or vocabulary.encode is None or not forced.startswith(text.encode()):
            return []
        tokens = list(vocabulary.encode(text))
        del tokens[self.count_valid(tokens) :]

        pieces = [vocabulary.spelling.tokens[token] or b"" for token in tokens]
        if not forced.startswith(b"".join(pieces)):
            return []
        ahead, offset = self.fork(), 0
        for count, (token, piece) in enumerate(zip(tokens, pieces, strict=True)):
            if ahead._allows_longer_than(forced[offset:]):
                return tokens[:count]
            ahead.accept(token)
            offset += len(piece)
        return tokens


def start_matcher(
    automaton: _native.Grammar, vocabulary: Vocabulary, limit: int, reserve: bool
) -> Matcher:
    matcher = Matcher(automaton, limit, reserve)
    matcher._vocabulary = vocabulary
    return matcher


def vocabulary_of(matcher: Matcher) -> Vocabulary:
    return matcher._vocabulary


def forced_bytes(matcher: Matcher) -> bytes:
    """The bytes that every ending begins with."""
    return matcher._forced_bytes()


def fill_masks(matchers: Iterable[Matcher | None], mask: Any) -> None:
    """Fill row i of the mask from `matchers[i]`, without the GIL. None allows every token."""
    _native.fill_masks(matchers, mask)
