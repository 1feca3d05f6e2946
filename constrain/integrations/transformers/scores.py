"""Put masks onto scores, and note what they did. Only `Survey.steps` waits for the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.answers.canonical import canonical_masks
from constrain.answers.transcript import Step
from constrain.masking import allocate_mask, apply_mask
from constrain.matcher import Matcher, fill_masks, vocabulary_of

Mask = NDArray[np.int32]
Matchers = Sequence[Matcher | None]
"""One for each row, or None for free text."""

LIKELIEST = 20  # As many as OpenAI's `top_logprobs` may ask for.
_MOST_OVERRULED = 8  # Enough to see past the spellings of one banned text.
_LOWEST_FLOAT32 = torch.finfo(torch.float32).min


def masks_of(matchers: Matchers) -> Mask:
    vocabularies = [vocabulary_of(matcher) for matcher in matchers if matcher is not None]
    if not vocabularies:
        return np.full((len(matchers), 1), -1, dtype=np.int32)
    mask = allocate_mask(len(matchers), max(vocabularies, key=len))
    fill_masks(matchers, mask)
    return mask


def mask_scores(
    scores: torch.Tensor, mask: Mask, matchers: Matchers, *, in_place: bool = False
) -> torch.Tensor:
    """Copies by default, because prompt lookup and `output_logits` still need the original."""
    if _is_plain(scores):
        # NumPy asks for huge pages, which spares the copy of a large batch most of its page faults.
        array = scores.numpy() if in_place else scores.numpy().copy()
        _apply(array, mask, matchers)
        return scores if in_place else torch.from_numpy(array)
    masked = scores if in_place else scores.clone()
    _apply(masked, mask, matchers)
    return masked


def revive_empty_rows(masked: torch.Tensor, mask: Mask, matchers: Matchers) -> torch.Tensor:
    """Where earlier processors banned every legal token, make all of them equally likely."""
    if _is_plain(masked) and _first_tokens_alive(masked.numpy(), mask):
        return masked
    # `remove_invalid_values` spells a ban as the lowest finite number. NaN counts as one too.
    alive = masked.amax(dim=1, keepdim=True) > torch.finfo(masked.dtype).min
    if masked.is_cpu and alive.all():
        return masked
    # Beam search adds scores up as log-probabilities, so zero would reward the banned path.
    uniform = torch.full_like(masked, -math.log(masked.shape[1]))
    _apply(uniform, mask, matchers)
    return torch.where(alive, masked, uniform)


class Survey:
    """What the model wanted of each row at one step, in a few numbers that stay on the device."""

    def __init__(self, table: torch.Tensor, width: int, is_partial: list[bool]) -> None:
        self._table = table
        self._width = width
        self._is_partial = is_partial

    @classmethod
    def while_masking(
        cls,
        scores: torch.Tensor,
        mask: Mask,
        matchers: Matchers,
        *,
        in_place: bool,
        canonical_tokens: bool,
    ) -> tuple[torch.Tensor, "Survey"]:
        """The scores under the mask, with no row left empty, and the survey of them."""
        highest, favourites = scores.max(dim=1, keepdim=True)
        unlimited = _best_without_limit(scores, mask, matchers)
        masked = mask_scores(scores, mask, matchers, in_place=in_place)
        best = masked.amax(dim=1, keepdim=True)
        if canonical_tokens:  # only now, since another cut of the same text overrules nothing
            mask = canonical_masks(mask, matchers)
            masked = mask_scores(masked, mask, matchers, in_place=True)
        masked = revive_empty_rows(masked, mask, matchers)
        top = masked.topk(min(LIKELIEST, masked.shape[1]))
        columns = [
            masked.logsumexp(dim=1, keepdim=True),
            highest.isnan(),
            favourites.masked_fill(~(highest > best), -1),
            top.indices,
            top.values,
        ]
        if unlimited is not None:
            values, tokens = unlimited
            columns.append(tokens.masked_fill(~(values > best), -1))
        # One tensor makes one copy to the host, and float32 holds any token id below 2**24.
        table = torch.cat([column.float() for column in columns], dim=1)
        is_partial = [matcher is not None and matcher.mask_is_partial for matcher in matchers]
        return masked, cls(table, top.indices.shape[1], is_partial)

    def steps(self, tokens: torch.Tensor, masked: torch.Tensor) -> list[Step]:
        """The step of each row, if `tokens` are chosen from the scores `masked`."""
        chosen = [tokens[:, None].float(), masked.gather(1, tokens[:, None]).float()]
        rows = torch.cat([*chosen, self._table], dim=1).tolist()
        return [
            self._step(row, int(token), score, numbers)
            for row, (token, score, *numbers) in enumerate(rows)
        ]

    def step(self, row: int, token: int) -> Step:
        """Without the scores, a token outside the likeliest counts as much as the last of them."""
        self._table = self._table.cpu()
        return self._step(row, token, None, self._table[row].tolist())

    def _step(self, row: int, token: int, score: float | None, numbers: list[float]) -> Step:
        total, had_nan, favourite, *numbers = numbers
        width = self._width
        scores = [each for each in numbers[width : 2 * width] if each > -math.inf]
        likeliest = list(map(int, numbers[: len(scores)]))
        if score is None:
            score = scores[likeliest.index(token) if token in likeliest else -1]

        def normal(score: float) -> float:
            return 0.0 if score >= total else score - total  # both may be infinite

        return Step(
            token=token,
            log_probability=normal(score),
            likeliest=likeliest,
            likeliest_log_probabilities=list(map(normal, scores)),
            overruled=[int(each) for each in numbers[2 * width :] if each >= 0],
            banned_favourite=None if favourite < 0 else int(favourite),
            mask_is_partial=self._is_partial[row],
            had_nan=bool(had_nan),
        )


def _best_without_limit(
    scores: torch.Tensor, mask: Mask, matchers: Matchers
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The best scores and tokens if there were no token limit, unless it bans nothing."""
    bound = [(row, each) for row, each in enumerate(matchers) if each and each.limit_binds]
    if not bound:
        return None
    unlimited = mask.copy()
    for row, matcher in bound:
        matcher.fill_mask(unlimited, row, ignore_limit=True)
    top = mask_scores(scores, unlimited, matchers).topk(min(_MOST_OVERRULED, scores.shape[1]))
    return top.values, top.indices


def _is_plain(scores: torch.Tensor) -> bool:
    return scores.is_cpu and scores.dtype is torch.float32 and not scores.requires_grad


def _first_tokens_alive(masked: NDArray[np.float32], mask: Mask) -> bool:
    """Look at one legal token a row, which nearly always spares a pass over all the scores."""
    for row, word in enumerate(mask.astype(bool).argmax(axis=1).tolist()):
        bits = mask.item(row, word)
        token = 32 * word + (bits & -bits).bit_length() - 1
        if token >= masked.shape[1] or not masked.item(row, token) > _LOWEST_FLOAT32:
            return False
    return True


def _apply(scores: torch.Tensor | NDArray[np.float32], mask: Mask, matchers: Matchers) -> None:
    rows = [row for row, matcher in enumerate(matchers) if matcher is not None]
    if rows:
        apply_mask(scores, mask, rows=None if len(rows) == len(mask) else rows)
