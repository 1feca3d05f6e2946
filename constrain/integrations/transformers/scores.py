"""Put a batch's masks onto its scores. Nothing here waits for the device."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.integrations.transformers.batch import Batch
from constrain.masking import allocate_mask, apply_mask
from constrain.matcher import fill_masks

Mask = NDArray[np.int32]

_LOWEST_FLOAT32 = torch.finfo(torch.float32).min


def batch_mask(batch: Batch) -> Mask:
    """The mask of each row. At least one row must have a grammar."""
    vocabularies = [grammar.vocabulary for grammar in batch.grammars if grammar is not None]
    widest = max(vocabularies, key=lambda vocabulary: vocabulary.size)
    mask = allocate_mask(len(batch.matchers), widest)
    fill_masks(batch.matchers, mask)
    # Finished rows and dead beams are still sampled, and a row with no token would crash that.
    for row in batch.stopped_rows():
        grammar = batch.grammars[row]
        assert grammar is not None
        words = mask[row].view(np.uint32)
        words[:] = 0
        for token in grammar.vocabulary.eos:
            words[token // 32] |= 1 << token % 32
    return mask


def mask_scores(
    scores: torch.Tensor, mask: Mask, batch: Batch, *, in_place: bool = False
) -> torch.Tensor:
    """Copies by default, because prompt lookup and `output_logits` still need the original."""
    if _is_plain(scores):
        # NumPy asks for huge pages, which spares the copy of a large batch most of its page faults.
        array = scores.numpy() if in_place else scores.numpy().copy()
        _apply(array, mask, batch)
        return scores if in_place else torch.from_numpy(array)
    masked = scores if in_place else scores.clone()
    _apply(masked, mask, batch)
    return masked


def revive_empty_rows(masked: torch.Tensor, mask: Mask, batch: Batch) -> torch.Tensor:
    """Where earlier processors banned every legal token, make all of them equally likely."""
    if _is_plain(masked) and _first_tokens_alive(masked.numpy(), mask):
        return masked
    # `remove_invalid_values` spells a ban as the lowest finite number. NaN counts as one too.
    alive = masked.amax(dim=1, keepdim=True) > torch.finfo(masked.dtype).min
    if masked.is_cpu and alive.all():
        return masked
    # Beam search adds scores up as log-probabilities, so zero would reward the banned path.
    uniform = torch.full_like(masked, -math.log(masked.shape[1]))
    _apply(uniform, mask, batch)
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


def _apply(scores: torch.Tensor | NDArray[np.float32], mask: Mask, batch: Batch) -> None:
    rows = [row for row, grammar in enumerate(batch.grammars) if grammar is not None]
    apply_mask(scores, mask, rows=None if len(rows) == len(mask) else rows)
