"""Put masks onto the scores of a logits processor. Nothing here waits for the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.core.masking import allocate_mask, apply_mask
from constrain.generation.loop.leftovers import end_numbers_at_points, favour_whole_labels
from constrain.grammar.matcher import Matcher, fill_masks, keep_canonical, vocabulary_of

Mask = NDArray[np.int32]
Matchers = Sequence[Matcher | None]
"""One for each row, or None for free text."""

_LOWEST_FLOAT32 = torch.finfo(torch.float32).min


def masks_of(matchers: Matchers) -> Mask:
    vocabularies = [vocabulary_of(matcher) for matcher in matchers if matcher is not None]
    if not vocabularies:
        return np.full((len(matchers), 1), -1, dtype=np.int32)
    mask = allocate_mask(len(matchers), max(vocabularies, key=len))
    fill_masks(matchers, mask)
    return mask


def masked_scores(
    scores: torch.Tensor, mask: Mask, matchers: Matchers, *, canonical_tokens: bool
) -> torch.Tensor:
    """A copy, because prompt lookup and `output_logits` still need the original."""
    # NumPy asks for huge pages, which spares the copy of a large batch most of its page faults.
    masked = torch.from_numpy(scores.numpy().copy()) if _is_plain(scores) else scores.clone()
    if canonical_tokens:
        favour_whole_labels(masked, keep_canonical(matchers, mask))
    end_numbers_at_points(masked, mask, matchers)
    _apply(masked.numpy() if _is_plain(masked) else masked, mask, matchers)
    return _revive_empty_rows(masked, mask, matchers)


def _revive_empty_rows(masked: torch.Tensor, mask: Mask, matchers: Matchers) -> torch.Tensor:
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
