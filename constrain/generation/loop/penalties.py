"""Penalties and biases for every position of a pass at once.

A drafted position counts the draft before it, as if the model had chosen that already.
"""

import numpy as np
import torch
from torch import Tensor

from constrain.core.masking.devices import upload
from constrain.generation.loop.positions import Positions
from constrain.generation.models.layout import joined, runs
from constrain.generation.models.pages import numbers

_NO_PENALTIES = (1, 0, 0)


def penalize(scores: Tensor, positions: Positions) -> None:
    """Changes the scores in place."""
    if any(caller.sampling[4:] != _NO_PENALTIES for caller in positions.callers):
        _penalize_repeats(scores, positions)
    if any(caller.bias for caller in positions.callers):
        _add_biases(scores, positions)


def _penalize_repeats(scores: Tensor, positions: Positions) -> None:
    rows, owners, written = positions.rows, positions.owners, positions.written
    texts = joined(
        [row.tokens + numbers(draft) for row, draft in zip(rows, positions.drafts, strict=True)]
    )
    lengths = np.array([len(row.tokens) for row in rows])
    sizes = lengths + positions.counts - 1
    lengths = lengths[owners] + positions.offsets
    lasts = (sizes.cumsum() - sizes)[owners] + lengths - 1
    last, seen, output = upload(np.array([lasts, lengths, written]), scores.device)[:, :, None]
    # The places of an image may have ids past the logits.
    all_tokens = upload(texts, scores.device).clamp(0, scores.shape[1] - 1)
    penalties = positions.sampling[4:].astype(np.float32)
    repetition, presence, frequency = upload(penalties, scores.device)[:, :, None]

    def latest(count: Tensor, most: int) -> Tensor:
        """So many of each position's last tokens, latest first. The earliest fills up the row."""
        back = torch.arange(most, device=scores.device).minimum(count - 1).clamp(min=0)
        return all_tokens.take(last - back)

    if (penalties[0] != 1).any():
        tokens = latest(seen, int(lengths.max()))
        before = scores.gather(1, tokens)
        scores.scatter_(
            1, tokens, torch.where(before < 0, before * repetition, before / repetition)
        )
    if penalties[1:].any() and (most := int(written.max())):
        tokens = latest(output, most)
        scores.scatter_(1, tokens, scores.gather(1, tokens) - presence * (output > 0))
        is_written = torch.arange(most, device=scores.device) < output
        scores.scatter_add_(1, tokens, -frequency * is_written)


def _add_biases(scores: Tensor, positions: Positions) -> None:
    biases = [caller.bias or (numbers(), ()) for caller in positions.callers]
    tokens, amounts = zip(*biases, strict=True)
    sizes, callers = np.array(list(map(len, tokens))), positions.caller_numbers
    rows, offsets = runs(sizes[callers])
    entries = (sizes.cumsum() - sizes)[callers[rows]] + offsets
    places = upload(rows * scores.shape[1] + joined(tokens)[entries], scores.device)
    added = upload(np.concatenate(amounts).astype(np.float32)[entries], scores.device)
    scores.view(-1).scatter_add_(0, places, added)
