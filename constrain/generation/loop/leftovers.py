"""Keeps tokens from winning only because the one that the model wanted is banned.

Where it wants 19.99 and may not write the point, its next choice is mostly the 9 after that. Where
it wants to begin a sentence and may write only a label, the best is often a letter that begins many
words. Each would decide the value by chance. The scores here are not yet masked.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from constrain.core.masking import StagedMask
from constrain.core.masking.devices import upload
from constrain.grammar.matcher import Doubts, Matcher, lacks_point, vocabulary_of
from constrain.vocabulary import Vocabulary, contents, token_mask


class NumberTokens(NamedTuple):
    point: int
    others: NDArray[np.int32]
    """A mask of those that do not begin with a digit."""
    enders: NDArray[np.int32]
    """A mask of those that may follow a number or a word without making it longer."""


_known: WeakKeyDictionary[Vocabulary, NumberTokens] = WeakKeyDictionary()


def end_numbers_at_points(
    scores: Tensor, words: NDArray[np.int32], matchers: Sequence[Matcher | None]
) -> None:
    """Bans digits where a banned point is the best of the scores."""
    found = {}
    for row, matcher in enumerate(matchers):
        if matcher is not None and lacks_point(matcher):
            point, others, _ = number_tokens(vocabulary_of(matcher))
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


def favour_whole_labels(scores: Tensor, doubts: Doubts) -> None:
    """A piece of a label stays only if it is the best token. "Billing" speaks for `billing`."""
    width, device = scores.shape[1], scores.device
    if pieces := [piece for piece in doubts.pieces if piece[1] < width]:
        listed = np.array(pieces).T
        distinct, places = np.unique(listed[0], return_inverse=True)
        rows, tokens, own_places = upload(np.vstack([listed, places]), device)
        best = scores.index_select(0, upload(distinct, device)).argmax(dim=1)
        is_best = best[own_places] == tokens
        scores.index_put_((rows, tokens), scores[rows, tokens].where(is_best, -np.inf))
    if cases := [one for one in doubts.cases if max(one[1:]) < width]:
        # A token may have two other cases, so each comes with both, or with one of them twice.
        others: dict[tuple[int, int], list[int]] = {}
        for row, token, other in cases:
            others.setdefault((row, token), []).append(other)
        columns = upload(
            np.array([(*own, both[0], both[-1]) for own, both in others.items()]), device
        )
        rows, tokens = columns[:, 0], columns[:, 1]
        alike = scores[rows[:, None], columns[:, 1:]]
        # What a penalty has banned stays banned.
        is_open = alike[:, 0] > torch.finfo(scores.dtype).min
        scores.index_put_((rows, tokens), alike.amax(dim=1).where(is_open, alike[:, 0]))


def number_tokens(vocabulary: Vocabulary) -> NumberTokens:
    if vocabulary not in _known:
        pieces = contents(vocabulary).spelling.tokens
        _known[vocabulary] = NumberTokens(
            # A byte fallback token comes before the one that a model writes.
            max((token for token, piece in enumerate(pieces) if piece == b"."), default=-1),
            token_mask(vocabulary, lambda one: not one[:1].isdigit()),
            token_mask(vocabulary, lambda one: one[:1] in b" \t\n,]})<"),
        )
    return _known[vocabulary]
