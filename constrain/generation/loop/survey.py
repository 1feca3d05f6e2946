"""Masks the scores, and notes what the model wanted. Only a `Table` waits for the device."""

from array import array
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from constrain.core._native import Ban
from constrain.core.masking import StagedMask
from constrain.core.masking.devices import upload
from constrain.generation.loop.leftovers import end_numbers_at_points, favour_whole_labels
from constrain.generation.loop.scores import Ranking
from constrain.generation.outputs.transcript import Step
from constrain.grammar.matcher import (
    Matcher,
    forced_bytes,
    keep_canonical,
    leaves_value_open,
    vocabulary_of,
    why_banned,
)
from constrain.vocabulary import token_bytes

_LIKELIEST = 20  # As many as OpenAI's `top_logprobs` may ask for.
_MOST_OVERRULED = 8  # Enough to see past the spellings of one banned text.
_LOWEST = torch.finfo(torch.float32).min
_NO_BAN = Ban.NONE
# The model clearly wants a token that has this share of the probability of its best few.
_CLEAR, _BEST_FEW = 0.5, 16
_HEAD = 6  # The columns of a table before its lists.


class Survey:
    """`mask` holds the masks of `matchers`, for padded scores, which are then overwritten.

    The first `width` of those are tokens. `canonical` has the same matchers where only the
    tokenizer's own tokens are wanted, and None elsewhere.
    """

    def __init__(
        self,
        mask: StagedMask,
        width: int,
        matchers: Sequence[Matcher | None],
        canonical: Sequence[Matcher | None] = (),
    ) -> None:
        self._matchers = matchers
        wanted = Ranking(scores := mask.logits)
        share = wanted.top(_BEST_FEW)[0].softmax(dim=1)[:, :1]
        # A token that a penalty has banned still beats one that the mask bans. So where penalties
        # ban every legal token, all of those become equally likely.
        scores[:, :width].nan_to_num_(nan=_LOWEST, neginf=_LOWEST)
        favour_whole_labels(scores, keep_canonical(canonical, mask.words))
        end_numbers_at_points(scores, mask.words, matchers)
        unlimited = _best_without_limit(scores, mask, matchers, canonical)
        mask.apply()
        self.ranking = Ranking(scores)
        """That of the masked scores."""
        best = self.ranking.best
        self._notes = [wanted.best.isnan(), wanted.best_token.where(wanted.best > best, -1)]
        self._notes += [share, best <= _LOWEST]
        self._overruled = []
        if unlimited is not None:
            rows, values, tokens = unlimited
            tokens = tokens.where(values > best.index_select(0, rows), -1)
            everywhere = tokens.new_full((len(scores), tokens.shape[1]), -1)
            self._overruled = [everywhere.index_copy_(0, rows, tokens)]

    def table(self, chosen: Tensor) -> "Table":
        """What is to be known of each row, if `chosen` has its token."""
        scores, tokens = self.ranking.top(_LIKELIEST)
        tokens = tokens.where(scores > -torch.inf, -1)
        log_probabilities = self.ranking.scores.log_softmax(dim=1)
        columns = [log_probabilities.gather(1, chosen), chosen, *self._notes]
        columns += [tokens, log_probabilities.gather(1, tokens.clamp(min=0)), *self._overruled]
        # One tensor makes one copy to the host, and float32 holds any token id below 2**24.
        return Table(torch.cat([column.float() for column in columns], dim=1), self._matchers)


class Table:
    """A few numbers for each row of a survey. They stay on the device until they are asked for.

    The matchers must not move on before that.
    """

    def __init__(self, numbers: Tensor, matchers: Sequence[Matcher | None]) -> None:
        self._on_device = numbers
        self._matchers = matchers

    @cached_property
    def _numbers(self) -> NDArray[np.float32]:
        return self._on_device.numpy(force=True)

    def tokens(self) -> list[int]:
        tokens: list[int] = self._numbers[:, 1].astype(np.int32).tolist()
        return tokens

    def steps(self, rows: list[int]) -> list[Step]:
        """A pass has hundreds, so they are made a column at a time."""
        numbers = self._numbers[rows]
        tokens, had_nan, favourites = numbers[:, 1:4].T.astype(np.int32).tolist()
        shares = np.nan_to_num(numbers[:, 4]).tolist()
        likeliest = numbers[:, _HEAD : _HEAD + _LIKELIEST]
        log_probabilities = numbers[:, _HEAD + _LIKELIEST : _HEAD + 2 * _LIKELIEST]
        overruled = numbers[:, _HEAD + 2 * _LIKELIEST :]
        is_likely = (likeliest >= 0) & (log_probabilities > _LOWEST / 2)
        columns = zip(
            tokens,
            numbers[:, 0].tolist(),
            *_kept_by_row(is_likely, likeliest.astype(np.intc), log_probabilities),
            *_kept_by_row(overruled >= 0, overruled.astype(np.intc)),
            [None if token < 0 else token for token in favourites],
            shares,
            map(self._ban, rows, favourites, shares),
            map(bool, had_nan),
            [
                is_blind and self._had_choice(row, token)
                for row, token, is_blind in zip(
                    rows, tokens, (numbers[:, 5] > 0).tolist(), strict=True
                )
            ],
            [None] * len(rows),
            [()] * len(rows),
            strict=True,
        )
        return list(map(partial(tuple.__new__, Step), columns))

    def _ban(self, row: int, favourite: int, share: float) -> Ban:
        if favourite < 0 or (matcher := self._matchers[row]) is None:
            return _NO_BAN
        ban = why_banned(matcher, favourite)
        # Only its cut is banned, but the model may have meant it to begin another value.
        if ban is _NO_BAN and leaves_value_open(matcher, favourite):
            ban = Ban.VALUE
        if ban is not Ban.VALUE or share >= _CLEAR:
            return ban
        # Even a narrow wish for a point means that the next digits are decimals.
        is_point = token_bytes(vocabulary_of(matcher), favourite, 1).startswith(b".")
        return ban if is_point else Ban.GRAMMAR

    def _had_choice(self, row: int, token: int) -> bool:
        matcher = self._matchers[row]
        return matcher is not None and not forced_bytes(matcher).startswith(
            token_bytes(vocabulary_of(matcher), token, 1)
        )


def _kept_by_row(is_kept: NDArray[np.bool_], *tables: NDArray[Any]) -> list[Sequence[Any]]:
    """For each table, the kept entries of each of its rows."""
    if not is_kept.any():
        return [[()] * len(is_kept)] * len(tables)
    ends = is_kept.sum(axis=1).cumsum().tolist()
    rows = list(map(slice, [0, *ends], ends))
    entries = (array(table.dtype.char, table[is_kept].tobytes()) for table in tables)
    return [list(map(own.__getitem__, rows)) for own in entries]


def _best_without_limit(
    scores: Tensor,
    mask: StagedMask,
    matchers: Sequence[Matcher | None],
    canonical: Sequence[Matcher | None],
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The rows in which the limit bans a token, and their best scores and tokens without it."""
    bound = {row: one for row, one in enumerate(matchers) if one is not None and one.limit_binds}
    if not bound:
        return None
    rows = upload(np.array(list(bound)), scores.device)
    unlimited = StagedMask(scores.index_select(0, rows), mask.words.shape[1])
    for row, matcher in enumerate(bound.values()):
        matcher.fill_mask(unlimited.words, row, ignore_limit=True)
    keep_canonical([canonical[row] for row in bound if canonical], unlimited.words)
    unlimited.apply()
    return rows, *Ranking(unlimited.logits).top(_MOST_OVERRULED)
