"""Keeps the decimals that a schema has no room for from becoming more digits of a whole number.

Where the model wants 19.99 and the point is banned, its next choice is mostly the 9 after it.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from constrain.core.masking import StagedMask
from constrain.core.masking.devices import upload
from constrain.grammar.matcher import Matcher, lacks_point, vocabulary_of
from constrain.vocabulary import Vocabulary, contents, token_mask


class _Tokens(NamedTuple):
    point: int
    others: NDArray[np.int32]
    """A mask of those that do not begin with a digit."""


_known: WeakKeyDictionary[Vocabulary, _Tokens] = WeakKeyDictionary()


def end_numbers_at_points(
    scores: Tensor, words: NDArray[np.int32], matchers: Sequence[Matcher | None]
) -> None:
    """Bans digits where a banned point is the best of the scores, which are not yet masked."""
    found = {}
    for row, matcher in enumerate(matchers):
        if matcher is not None and lacks_point(matcher):
            point, others = _tokens(vocabulary_of(matcher))
            if point >= 0 and (words[row, : len(others)] & others).any():
                found[row] = point, others
    if not found:
        return
    rows, points = upload(np.array([[*found], [one[0] for one in found.values()]]), scores.device)
    before = scores.index_select(0, rows)
    ended = StagedMask(before.clone(), words.shape[1])
    for place, (_, others) in enumerate(found.values()):
        ended.words[place, : len(others)], ended.words[place, len(others) :] = others, 0
    ended.apply()
    wants_point = before.argmax(dim=1, keepdim=True) == points[:, None]
    scores.index_copy_(0, rows, ended.logits.where(wants_point, before))


def _tokens(vocabulary: Vocabulary) -> _Tokens:
    if vocabulary not in _known:
        pieces = contents(vocabulary).spelling.tokens
        # A byte fallback token comes before the one that a model writes.
        point = max((token for token, piece in enumerate(pieces) if piece == b"."), default=-1)
        _known[vocabulary] = _Tokens(
            point, token_mask(vocabulary, lambda one: not one[:1].isdigit())
        )
    return _known[vocabulary]
