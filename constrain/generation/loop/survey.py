"""Masks the scores, and notes what the model wanted. Only `Table.read` waits for the device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from constrain.answers.canonical import canonical_masks
from constrain.answers.transcript import Step
from constrain.generation.loop.scores import Ranking
from constrain.masking import StagedMask
from constrain.masking.devices import upload
from constrain.matcher import Matcher

_LIKELIEST = 20  # As many as OpenAI's `top_logprobs` may ask for.
_MOST_OVERRULED = 8  # Enough to see past the spellings of one banned text.
_CERTAIN = -1e-6  # A log-probability beside which no other token counts.
_LOWEST = torch.finfo(torch.float32).min
_HEAD = 4  # The columns of a table before its lists.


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
        self._is_partial = [one is not None and one.mask_is_partial for one in matchers]
        wanted = Ranking(scores := mask.logits)
        # A token that a penalty has banned still beats one that the mask bans. So where penalties
        # ban every legal token, all of those become equally likely.
        scores[:, :width].nan_to_num_(nan=_LOWEST, neginf=_LOWEST)
        unlimited = _best_without_limit(scores, mask, matchers)
        mask.apply()
        self.ranking = Ranking(scores)
        """That of the masked scores."""
        best = self.ranking.best
        self._notes = [wanted.best.isnan(), wanted.best_token.where(wanted.best > best, -1)]
        self._overruled = []
        if unlimited is not None:
            rows, values, tokens = unlimited
            tokens = tokens.where(values > best.index_select(0, rows), -1)
            everywhere = tokens.new_full((len(scores), tokens.shape[1]), -1)
            self._overruled = [everywhere.index_copy_(0, rows, tokens)]
        if any(canonical):  # only now, since another cut of the same text overrules nothing
            narrower = StagedMask(scores, mask.words.shape[1])
            narrower.words[:] = canonical_masks(mask.words, canonical)
            narrower.apply()
            self.ranking = Ranking(scores)

    def table(self, chosen: Tensor) -> "Table":
        """What is to be known of each row, if `chosen` has its token."""
        scores, tokens = self.ranking.top(_LIKELIEST)
        tokens = tokens.where(scores > -torch.inf, -1)
        log_probabilities = self.ranking.scores.log_softmax(dim=1)
        columns = [chosen, log_probabilities.gather(1, chosen), *self._notes]
        columns += [tokens, log_probabilities.gather(1, tokens.clamp(min=0)), *self._overruled]
        # One tensor makes one copy to the host, and float32 holds any token id below 2**24.
        return Table(torch.cat([column.float() for column in columns], dim=1), self._is_partial)


class Table:
    """A few numbers for each row of a survey. They stay on the device until `read`."""

    def __init__(self, numbers: Tensor, is_partial: list[bool]) -> None:
        self._on_device = numbers
        self._is_partial = is_partial
        self.tokens: list[int] = []

    def read(self) -> None:
        if self.tokens:
            return
        numbers = self._on_device.numpy(force=True)
        tokens, self._log_probabilities, had_nan, favourites = numbers[:, :_HEAD].T.tolist()
        self.tokens, self._had_nan = list(map(int, tokens)), list(map(bool, had_nan))
        self._favourites = [None if token < 0 else int(token) for token in favourites]
        likeliest, self._likeliest_scores, overruled = np.split(
            numbers[:, _HEAD:], [_LIKELIEST, 2 * _LIKELIEST], axis=1
        )
        self._likeliest, self._overruled = likeliest.astype(np.int32), overruled.astype(np.int32)
        self._likeliest_counts = _counts(self._likeliest, self._likeliest_scores > _LOWEST / 2)
        self._overruled_counts = _counts(self._overruled, True)

    def step(self, row: int, wants_likeliest: bool) -> Step:
        log_probability = self._log_probabilities[row]
        likeliest = scores = overruled = ()
        if wants_likeliest or log_probability < _CERTAIN:
            count = self._likeliest_counts[row]
            likeliest = self._likeliest[row, :count].tolist()
            scores = self._likeliest_scores[row, :count].tolist()
        if count := self._overruled_counts[row]:
            overruled = self._overruled[row, :count].tolist()
        return Step(
            self.tokens[row],
            log_probability,
            likeliest,
            scores,
            overruled,
            self._favourites[row],
            self._is_partial[row],
            self._had_nan[row],
        )


def _counts(tokens: NDArray[np.int32], is_possible: NDArray[np.bool_] | bool) -> list[int]:
    counts: list[int] = ((tokens >= 0) & is_possible).sum(axis=1).tolist()
    return counts


def _best_without_limit(
    scores: Tensor, mask: StagedMask, matchers: Sequence[Matcher | None]
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The rows in which the limit bans a token, and their best scores and tokens without it."""
    bound = {row: one for row, one in enumerate(matchers) if one is not None and one.limit_binds}
    if not bound:
        return None
    rows = upload(np.array(list(bound)), scores.device)
    unlimited = StagedMask(scores.index_select(0, rows), mask.words.shape[1])
    for row, matcher in enumerate(bound.values()):
        matcher.fill_mask(unlimited.words, row, ignore_limit=True)
    unlimited.apply()
    return rows, *Ranking(unlimited.logits).top(_MOST_OVERRULED)
