"""Draws a token for every position of a pass at once, each by its own row's options.

A draw is decided by the row's seed and the position in its output. So neither drafts nor the other
rows of the pass change it.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from constrain.core.masking.devices import upload
from constrain.generation.loop.positions import Positions
from constrain.generation.loop.scores import BLOCK, Ranking, blocks_at, in_blocks
from constrain.generation.models.layout import Indices

_COLDEST, _HOTTEST = 1e-30, 1e30  # Past these temperatures, dividing could overflow.


def sample(ranking: Ranking, positions: Positions) -> Tensor:
    """A token for each position."""
    if not any(caller.sampling.temperature for caller in positions.callers):
        return ranking.best_token
    width = ranking.scores.shape[1]
    temperature, top_k, top_p, min_p, *_ = positions.sampling
    is_sampled = temperature > 0
    top_k = np.where((top_k > 0) & (top_k < width), top_k, width)
    is_cut = is_sampled & ((top_k < width) | (top_p < 1))
    ranked = int(top_k[is_cut].max(initial=0))
    seeds = np.array([row.seed for row in positions.rows], np.uint64)[positions.owners]
    divisors = np.minimum(np.maximum(temperature, _COLDEST), _HOTTEST)
    floors = np.log(min_p, out=np.full(len(min_p), -np.inf), where=min_p > 0)
    columns = [is_sampled, divisors, floors, is_cut, np.minimum(top_k, ranked) - 1, top_p]
    columns.extend(uniforms(seeds, positions.written))
    options = upload(np.array(columns, np.float32), ranking.scores.device)[:, :, None]
    samples, divisor, floor, cuts, last, share, first_draw, second_draw = options

    logits = (ranking.scores - ranking.best).div_(divisor)
    if ranked:
        top = (_best_scores(ranking, ranked) - ranking.best).div_(divisor)
        floor = floor.maximum(_lowest_kept(top, last.long(), share)).where(cuts > 0, floor)
    weights = logits.masked_fill_(logits < floor, -torch.inf).exp_()
    # First a block and then a token in it. One long running sum would be slower, and less exact.
    block = _draw(in_blocks(weights).sum(dim=2), first_draw)
    tokens = block * BLOCK + _draw(blocks_at(weights, block), second_draw)
    return tokens.where((samples > 0) & (weights.gather(1, tokens) > 0), ranking.best_token)


def uniforms(seeds: NDArray[np.uint64], positions: Indices) -> NDArray[np.float64]:
    """Two numbers above 0 and up to 1 for each position: the halves of that output of SplitMix64.

    NumPy's generators would need a call for each row.
    """
    bits = seeds + (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits.view(np.uint32).reshape(-1, 2).T + 1.0) / 2**32


def _best_scores(ranking: Ranking, count: int) -> Tensor:
    scores = ranking.scores
    if count < scores.shape[1]:
        return ranking.top(count)[0]
    if scores.is_cpu:  # NumPy sorts with vector instructions, many times faster than torch.
        return torch.from_numpy(np.sort(scores.numpy(), axis=1)).flip(1)
    return scores.sort(dim=1, descending=True).values


def _lowest_kept(top: Tensor, last: Tensor, share: Tensor) -> Tensor:
    """Top-k keeps the logits up to `last`, and top-p as few of those as hold `share` of them."""
    sums = top.exp().cumsum(dim=1)
    needed = (sums < share * sums.gather(1, last)).sum(dim=1, keepdim=True)
    return top.gather(1, needed.minimum(last).where(share < 1, last))


def _draw(weights: Tensor, uniform: Tensor) -> Tensor:
    sums = weights.cumsum(dim=1)
    # A GPU's running sum may rise by rounding alone, also where the weight is zero.
    return ((sums >= uniform * sums[:, -1:]) & (weights > 0)).byte().argmax(dim=1, keepdim=True)
