"""Narrows masks to the tokenizer's own way of cutting the text, where that is known beforehand.

A model that did not expect a key spells it in pieces, such as `t`, `yp` and `e`, since those also
begin the words that it did expect. One that expected a number writes the space before it alone, and
then has to open a string without its space. It has never read either, and writes nonsense next.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from constrain.core.masking import allocate_mask
from constrain.grammar.matcher import Matcher, vocabulary_of
from constrain.vocabulary import Vocabulary, contents

Words = NDArray[np.uint32]


class _Space(NamedTuple):
    tokens: list[int]
    """Those that are one space."""
    followers: Words
    """A mask of the tokens that no token joins to a space, such as digits in most vocabularies."""


_spaces: WeakKeyDictionary[Vocabulary, _Space] = WeakKeyDictionary()


def canonical_masks(
    mask: NDArray[np.int32], matchers: Sequence[Matcher | None]
) -> NDArray[np.int32]:
    """A copy without the other spellings. No row becomes empty."""
    rows = mask.view(np.uint32).copy()
    for words, matcher in zip(rows, matchers, strict=True):
        if matcher is None:
            continue
        narrowed = words.copy()
        if forced := matcher.forced_tokens():
            narrowed &= _mask_of(forced[:1], len(words))
        elif spaces := _needless_spaces(matcher):
            narrowed &= ~_mask_of(spaces, len(words))
        if narrowed.any():
            words[:] = narrowed
    return rows.view(np.int32)


def _needless_spaces(matcher: Matcher) -> list[int]:
    """The tokens of a lone space, if whatever may follow it has a token with the space in it."""
    vocabulary = vocabulary_of(matcher)
    space, ahead = _space_of(vocabulary), matcher.fork()
    if not (space.tokens and ahead.accept(space.tokens[0])):
        return []
    after = allocate_mask(1, vocabulary)
    ahead.fill_mask(after, ignore_limit=True)
    return [] if (after[0].view(np.uint32) & space.followers).any() else space.tokens


def _space_of(vocabulary: Vocabulary) -> _Space:
    if vocabulary not in _spaces:
        pieces = contents(vocabulary).spelling.tokens
        # Tokenizers cut a run of whitespace in ways of their own, so whitespace may always follow.
        joined = {one[1:] for one in pieces if one and one[:1] == b" " and not one.isspace()}
        followers = [token for token, one in enumerate(pieces) if not one or one[:1] not in joined]
        _spaces[vocabulary] = _Space(
            [token for token, one in enumerate(pieces) if one == b" "],
            _mask_of([*followers, *vocabulary.eos], allocate_mask(1, vocabulary).shape[1]),
        )
    return _spaces[vocabulary]


def _mask_of(tokens: Sequence[int], width: int) -> Words:
    words, ids = np.zeros(width, np.uint32), np.array(tokens, np.uint32)
    np.bitwise_or.at(words, ids // 32, np.uint32(1) << ids % 32)
    return words
