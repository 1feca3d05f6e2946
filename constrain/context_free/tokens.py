"""The whole tokens that a grammar names, in one vocabulary."""

from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

from constrain.context_free.form import Token
from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary import Vocabulary, contents
from constrain.vocabulary.markers import is_placeholder

_Names = dict[int, str]
_names: WeakKeyDictionary[Vocabulary, tuple[_Names, _Names]] = WeakKeyDictionary()


def _names_of(vocabulary: Vocabulary) -> tuple[_Names, _Names]:
    """Of the special tokens that may be written, and of those among them that mean something."""
    if vocabulary not in _names:
        names = {token: name for name, token in contents(vocabulary).usable_special.items()}
        real = {token: name for token, name in names.items() if name and not is_placeholder(name)}
        _names[vocabulary] = names, real
    return _names[vocabulary]


class Tokens:
    """It does not hold the vocabulary itself, whose cache it goes into."""

    def __init__(self, vocabulary: Vocabulary, takes_any_marker: bool) -> None:
        self.markers: dict[int, str] = {}
        """The special tokens that are named, which the output has to spell."""
        known = contents(vocabulary)
        self.lexicon = known.lexicon
        self._spelling = known.spelling
        self._special = known.special
        self._special_names, unnamed = _names_of(vocabulary)
        self.unnamed = unnamed if takes_any_marker else {}
        """Those that are allowed whether or not they are named."""
        self._eos = frozenset(vocabulary.eos)
        self._ids: dict[Token, frozenset[int]] = {}

    def is_eos(self, token: Token) -> bool:
        """Whether it may be one that ends the output, which is not part of the text."""
        return not token.negated and not self._eos.isdisjoint(self._listed(token))

    def ids(self, token: Token) -> frozenset[int]:
        """Those that it matches, EOS aside. None holds only a part of a character."""
        if token not in self._ids:
            listed = self._listed(token)
            if token.negated:
                others = self._whole.union(self._spelling.markers, self.unnamed)
                self._ids[token] = others.difference(listed)
            else:
                special = listed & self._special_names.keys()
                self.markers.update((one, self._special_names[one]) for one in special)
                self._ids[token] = frozenset(special | set(filter(self._is_whole, listed)))
        return self._ids[token]

    def texts(self, token: Token, *, first: bool) -> frozenset[str]:
        tokens = self._spelling.first_tokens if first else self._spelling.tokens
        return frozenset(
            self._special_names.get(one) or (tokens[one] or b"").decode(errors="replace")
            for one in self.ids(token)
        )

    def _listed(self, token: Token) -> set[int]:
        size = len(self._spelling.tokens)
        if token.ids and token.ids[-1][1] >= size:
            raise UnsupportedTokenizer(
                f"there is no token {token.ids[-1][1]} among {size} (at {token.place})"
            )
        listed = {one for first, last in token.ids for one in range(first, last + 1)}
        for name in token.names:
            if not (named := set(self._named(name))):
                raise UnsupportedTokenizer(
                    f"{name:.80} is not one token of this vocabulary; for its text, "
                    f"put it in quotes (at {token.place})"
                )
            listed |= named
        return listed

    def _named(self, name: str) -> Iterator[int]:
        if name in self._special:
            yield self._special[name]
        elif (token := self._by_text.get(name.encode())) is not None:
            yield token

    def _is_whole(self, token: int) -> bool:
        data = self._spelling.tokens[token]
        return data is not None and (
            data.isascii() or data.decode(errors="ignore").encode() == data
        )

    @cached_property
    def _whole(self) -> frozenset[int]:
        return frozenset(filter(self._is_whole, range(len(self._spelling.tokens))))

    @cached_property
    def _by_text(self) -> dict[bytes | None, int]:
        return {data: token for token, data in enumerate(self._spelling.tokens)}
