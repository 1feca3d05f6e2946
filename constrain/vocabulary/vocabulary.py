"""The `Vocabulary`: the bytes of each token, and the native index that masks are cut from."""

import operator
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from constrain.core._native import Lexicon
from constrain.errors import UnsupportedTokenizer
from constrain.stored import Recipe, load, makes
from constrain.vocabulary.encoders import ExactEncoder
from constrain.vocabulary.markers import is_conventional_marker
from constrain.vocabulary.readers import read
from constrain.vocabulary.spelling import Spelling
from constrain.vocabulary.templates import Template, template_of

DEFAULT_CACHE_BYTES = 256_000_000  # Small beside a model, and enough for thousands of schemas.


class Vocabulary:
    """What each token of a model means, as bytes. Build one per model and share it freely.

    Args:
        tokens: The bytes of each token, or None for one that is never text.
        eos: The ids that end a document. They are never text.
        first_tokens: The bytes of each token at position 0, where they differ.
        special: The ids of special tokens, by name. They are allowed only as markers.
        encode: Cuts text from the middle of a document into ids, for `forced_tokens` and
            canonical tokens.
        size: The width of the model's logits, if that is not `len(tokens)`.
        cache_bytes: The budget for masks cached with this vocabulary.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        *,
        eos: int | Iterable[int],
        first_tokens: Sequence[bytes | None] | None = None,
        special: Mapping[str, int] | None = None,
        encode: Callable[[str], list[int]] | None = None,
        size: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        later = _checked_tokens(tokens, "tokens")
        first = later if first_tokens is None else _checked_tokens(first_tokens, "first_tokens")
        if len(first) != len(later):
            raise ValueError(f"first_tokens has {len(first)} entries, but tokens has {len(later)}")
        size = _integer(len(later) if size is None else size, "size", minimum=1)
        if encode is not None and not callable(encode):
            raise TypeError(f"encode must be a function, not {type(encode).__name__}")

        self._eos = eos_ids(eos)
        if max(self._eos) >= size:
            raise ValueError(f"eos holds {max(self._eos)}, but there are only {size} tokens")
        self._special = {
            name: _integer(token, f"special[{name!r}]") for name, token in (special or {}).items()
        }
        self._usable_special = {
            name: token
            for name, token in self._special.items()
            if token < size and token not in self._eos
        }
        self._cache_bytes = _integer(cache_bytes, "cache_bytes")
        self._encode = encode
        self._template: Template | None = None

        padding = [None] * (size - len(later))
        # An empty token makes no progress, so it could be repeated for ever.
        progressing = [data or None for data in later[:size]] + padding
        self._spelling = Spelling(
            progressing, progressing[:] if first_tokens is None else first[:size] + padding
        )
        self._spelling.ban([*self._eos, *self._special.values()])
        self._spelling.markers.update(
            (token, name.encode())
            for name, token in self._usable_special.items()
            if is_conventional_marker(name)
        )
        self._lexicon = Lexicon(
            self._spelling.tokens,
            self._spelling.distinct_first_tokens(),
            list(self._eos),
            self._cache_bytes,
        )

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        *,
        size: int | None = None,
        eos: int | Iterable[int] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> Self:
        """Read a tokenizer object, or the path of a `tokenizer.json` or of its folder.

        The object may come from transformers, tokenizers, tiktoken, sentencepiece or
        mistral-common. `size` is the width of the model's logits, and `eos` replaces the
        tokenizer's own ids.

        Raises:
            UnsupportedTokenizer: A token's text depends on its neighbours, or no EOS is known.
        """
        reading = read(tokenizer, needs_eos=eos is None)
        if eos is None and not reading.eos:
            raise UnsupportedTokenizer(
                "the tokenizer has neither an EOS nor a SEP token; name one with eos=[id]"
            )
        vocabulary = cls(
            reading.spelling.tokens,
            eos=reading.eos if eos is None else eos,
            first_tokens=reading.spelling.first_tokens,
            special=reading.special,
            size=size,
            cache_bytes=cache_bytes,
        )
        vocabulary._encode = ExactEncoder(vocabulary._spelling.tokens, reading.encode)
        vocabulary._template = template_of(tokenizer)
        return vocabulary

    @property
    def size(self) -> int:
        """The number of token ids, which is the width of the logits."""
        return len(self._spelling.tokens)

    @property
    def eos(self) -> tuple[int, ...]:
        """The ids that end a document."""
        return self._eos

    def decode(self, token_ids: Iterable[int]) -> str:
        """The text that the masks saw, for tokens generated from the start of a document.

        A special token gives its name if that is a conventional marker of reasoning or of a tool
        call, such as `</think>`, and otherwise nothing. `Grammar.vocabulary` also spells any other
        marker of its grammar. A character that is cut off becomes U+FFFD.
        """
        ids = token_ids.tolist() if hasattr(token_ids, "tolist") else list(token_ids)
        size = self.size
        for position, token in enumerate(ids):
            if not 0 <= token < size:
                raise ValueError(f"token_ids[{position}] is {token}, but there are {size} tokens")
        return self._spelling.join(ids).decode(errors="replace")

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size} tokens, eos={list(self._eos)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe(
            "Vocabulary",
            tokens=self._spelling.tokens,
            eos=self._eos,
            first_tokens=self._spelling.distinct_first_tokens(),
            special=self._special,
            encode=self._encode if _can_be_pickled(self._encode) else None,
            cache_bytes=self._cache_bytes,
            markers=[name.decode() for name in self._spelling.markers.values()],
            chat_template=self._template,
            subclass=None if type(self) is Vocabulary else type(self),
            attributes={name: value for name, value in vars(self).items() if name not in _OWN},
        ).__reduce__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only a pickle of version 1 holds a state."""
        vars(self).update(vars(load(1, "Vocabulary", {"state": state})))


class Contents(NamedTuple):
    """What the rest of the package may know of a vocabulary. It is no part of the interface."""

    lexicon: Lexicon
    spelling: Spelling
    special: dict[str, int]
    usable_special: dict[str, int]
    """Those that the model has logits for, and that are not EOS."""
    encode: Callable[[str], list[int]] | None
    template: Template | None


def token_bytes(vocabulary: Vocabulary, token: int, position: int) -> bytes:
    """Nothing for EOS, and for any other token that is not text."""
    spelling = vocabulary._spelling
    table = spelling.tokens if position else spelling.first_tokens
    return spelling.markers.get(token, table[token] if token < len(table) else None) or b""


def tokens_of(vocabulary: Vocabulary, data: bytes) -> list[int]:
    """The tokenizer's tokens for bytes within a text. Empty unless they spell just those."""
    encode = vocabulary._encode
    tokens = list(encode(data.decode(errors="replace"))) if data and encode else []
    return tokens if b"".join([token_bytes(vocabulary, one, 1) for one in tokens]) == data else []


def token_mask(vocabulary: Vocabulary, test: Callable[[bytes], bool]) -> NDArray[np.int32]:
    """A row of a mask, with the tokens whose bytes pass. One that is not text has no bytes."""
    passes = [test(piece or b"") for piece in vocabulary._spelling.tokens]
    return np.packbits(passes + [False] * (-len(passes) % 32), bitorder="little").view(np.int32)


def marker_names(vocabulary: Vocabulary) -> list[tuple[int, str]]:
    """The special tokens that it spells."""
    return [(token, name.decode()) for token, name in vocabulary._spelling.markers.items()]


def contents(vocabulary: Vocabulary) -> Contents:
    return Contents(
        vocabulary._lexicon,
        vocabulary._spelling,
        vocabulary._special,
        vocabulary._usable_special,
        vocabulary._encode,
        vocabulary._template,
    )


def with_markers(vocabulary: Vocabulary, names: Iterable[str]) -> Vocabulary:
    """The vocabulary if it spells those special tokens, or else a copy that does."""
    known = vocabulary._spelling.markers
    markers = known | {vocabulary._special[name]: name.encode() for name in names}
    if markers == known:
        return vocabulary
    # The copy shares the native index, and with it the cached masks.
    copy = object.__new__(type(vocabulary))
    vars(copy).update(vars(vocabulary), _spelling=replace(vocabulary._spelling, markers=markers))
    return copy


# Any other attribute was set by a caller or a subclass, and is stored as it is.
_OWN = (
    *("_eos", "_special", "_usable_special", "_cache_bytes"),
    *("_encode", "_spelling", "_lexicon", "_template"),
)


@makes("Vocabulary")
def _restored(
    markers: Iterable[str],
    subclass: type[Vocabulary] | None,
    attributes: Mapping[str, Any],
    chat_template: Template | None = None,
    **arguments: Any,
) -> Vocabulary:
    vocabulary = object.__new__(subclass or Vocabulary)
    Vocabulary.__init__(vocabulary, **arguments)
    vars(vocabulary).update(attributes, _template=chat_template)
    return with_markers(vocabulary, markers)


def _can_be_pickled(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def token_list(tokens: int | Iterable[int] | None) -> list[int]:
    """Token ids in any of the forms that a generation config allows."""
    if tokens is None:
        return []
    given = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    return list(given) if isinstance(given, Iterable) else [given]


def eos_ids(eos: int | Iterable[int]) -> tuple[int, ...]:
    """The distinct ids in an `eos=` option, which is one id or several."""
    ids = [None] if eos is None else token_list(eos)
    distinct = tuple(dict.fromkeys(_integer(token, "an id in eos") for token in ids))
    if not distinct:
        raise ValueError("eos must hold at least one token id")
    return distinct


def _integer(value: Any, name: str, *, minimum: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def _checked_tokens(tokens: Iterable[bytes | None], name: str) -> list[bytes | None]:
    checked = list(tokens)
    if not set(map(type, checked)) <= {bytes, type(None)}:
        for token, data in enumerate(checked):
            if not isinstance(data, bytes | None):
                raise TypeError(f"{name}[{token}] must be bytes or None, not {type(data).__name__}")
    return checked
