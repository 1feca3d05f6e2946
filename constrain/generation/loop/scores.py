"""Scores in blocks, which makes the best few tokens cheap to find.

One quick pass gives the peak of each block. The best `n` tokens lie in the `n` blocks with the
highest peaks, so only those are searched.
"""

import torch
from torch import Tensor

BLOCK = 128


def padded(logits: Tensor) -> Tensor:
    """A copy in float32, with banned tokens added up to a whole block."""
    rows, width = logits.shape
    scores = logits.new_empty((rows, -(-width // BLOCK) * BLOCK), dtype=torch.float32)
    scores[:, :width] = logits
    scores[:, width:].fill_(-torch.inf)
    return scores


def in_blocks(scores: Tensor) -> Tensor:
    return scores.view(len(scores), -1, BLOCK)


def blocks_at(scores: Tensor, blocks: Tensor) -> Tensor:
    """For each row, the scores of the blocks that it names, end to end."""
    return in_blocks(scores).gather(1, blocks[:, :, None].expand(-1, -1, BLOCK)).flatten(1)


class Ranking:
    """Every tensor that it gives has a row for each row of the scores."""

    def __init__(self, scores: Tensor) -> None:
        self.scores = scores
        self._peaks = in_blocks(scores).amax(dim=2)
        self.best, block = self._peaks.max(dim=1, keepdim=True)
        self.best_token = block * BLOCK + blocks_at(scores, block).argmax(dim=1, keepdim=True)
        """The first of several that tie, as with `argmax`."""

    def top(self, count: int) -> tuple[Tensor, Tensor]:
        """The best scores and their tokens, best first."""
        if 2 * count > self._peaks.shape[1]:
            scores, tokens = self.scores.topk(min(count, self.scores.shape[1]))
            return scores, tokens
        blocks = self._peaks.topk(count, sorted=False).indices
        scores, places = blocks_at(self.scores, blocks).topk(count)
        return scores, blocks.gather(1, places // BLOCK) * BLOCK + places % BLOCK
