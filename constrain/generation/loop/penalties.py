"""Penalties and biases for every position of a pass at once.

A drafted position counts the draft before it, as if the model had chosen that already.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from constrain.generation.loop.rows import Row
from constrain.generation.models.layout import Indices, joined, runs
from constrain.generation.models.pages import numbers
from constrain.masking.devices import upload

_NO_PENALTIES = (1, 0, 0)


def penalize(
    scores: Tensor, rows: Sequence[Row], drafts: Sequence[list[int]], counts: Indices
) -> None:
    """Changes the scores in place. Each row has `counts` of their rows in turn."""
    if any(row.caller.sampling[4:] != _NO_PENALTIES for row in rows):
        _penalize_repeats(scores, rows, drafts, counts)
    if any(row.caller.bias for row in rows):
        _add_biases(scores, rows, counts)


def _penalize_repeats(
    scores: Tensor, rows: Sequence[Row], drafts: Sequence[list[int]], counts: Indices
) -> None:
    owners, offsets = runs(counts)
    penalties = np.array([row.caller.sampling[4:] for row in rows], np.float32)[owners].T
    texts = joined([row.tokens + numbers(draft) for row, draft in zip(rows, drafts, strict=True)])
    lengths, written = np.array([(len(row.tokens), len(row.steps)) for row in rows]).T
    firsts = (lengths + counts - 1).cumsum() - (lengths + counts - 1)
    lengths, written = lengths[owners] + offsets, written[owners] + offsets
    # The places of an image may have ids past the logits.
    whole = np.concatenate([firsts[owners] + lengths - 1, lengths, written, texts])
    whole[3 * len(owners) :].clip(0, scores.shape[1] - 1, out=whole[3 * len(owners) :])
    on_device = upload(whole, scores.device)
    last, seen, output = on_device[: 3 * len(owners)].view(3, -1, 1)
    repetition, presence, frequency = upload(penalties.copy(), scores.device)[:, :, None]

    def latest(count: Tensor, most: int) -> Tensor:
        """So many of each position's last tokens, latest first. The earliest fills up the row."""
        back = torch.arange(most, device=scores.device).minimum(count - 1).clamp(min=0)
        return on_device[3 * len(owners) :].take(last - back)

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


def _add_biases(scores: Tensor, rows: Sequence[Row], counts: Indices) -> None:
    tokens, amounts = zip(*[row.caller.bias or (numbers(), ()) for row in rows], strict=True)
    sizes, owners = np.array(list(map(len, tokens))), runs(counts)[0]
    positions, offsets = runs(sizes[owners])
    entries = (sizes.cumsum() - sizes)[owners[positions]] + offsets
    places = upload(positions * scores.shape[1] + joined(tokens)[entries], scores.device)
    added = upload(np.concatenate(amounts).astype(np.float32)[entries], scores.device)
    scores.view(-1).scatter_add_(0, places, added)
