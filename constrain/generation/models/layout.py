"""Where each token of a pass stands.

Rows bring different numbers of tokens: a piece of a prompt, or one token and a draft. The model
gets them end to end as one sequence, so that its large matrices see no padding. Only attention has
to tell them apart. For that they are spread over *lanes* of one width, each of which attends to the
pages of one row. With a width of 4, a row with six tokens and a row with one give:

    sequence   a0 a1 a2 a3 a4 a5 b0          lanes   a0 a1 a2 a3
                                                     a4 a5 a5 a5
                                                     b0 b0 b0 b0

All lanes of a *block* fetch equally many keys, its *reach*. So that short rows do not pay for a
long one, rows of very different lengths go to different blocks.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from constrain.generation.models.pages import PAGE_TOKENS, Numbers, pages_for

Indices = NDArray[np.int64]
Array = TypeVar("Array")

_LEAST_BLOCK_BITS = 9  # Rows of up to 512 tokens share a block, then those of up to 2,048, ...


class Piece(NamedTuple):
    """The tokens that one row gives to a pass."""

    tokens: Numbers
    start: int
    """The position of the first."""
    pages: Numbers
    wanted: int
    """Of how many of the last ones the logits are wanted."""


class Block(NamedTuple):
    lanes: int
    width: int
    reach: int


class Shape(NamedTuple):
    """The sizes of a pass. Any of them may be larger than its pieces need."""

    tokens: int
    wanted: int
    blocks: tuple[Block, ...]
    """By rising reach."""

    @property
    def sizes(self) -> list[int]:
        """Those of the parts of its `Packing`, which travel to the device as one array."""
        sizes = [self.tokens] * 4 + [self.wanted]
        for lanes, width, reach in self.blocks:
            sizes += [lanes * width, lanes * reach // PAGE_TOKENS]
        return sizes


class Packing(NamedTuple, Generic[Array]):
    tokens: Array
    positions: Array
    places: Array
    """Where in the cache each token's key goes."""
    in_lanes: Array
    """Where each token stands, with all lanes of all blocks end to end."""
    wanted: Array
    blocks: list[tuple[Array, Array]]
    """For each block: the token that stands at each place of its lanes, and each lane's pages."""

    @staticmethod
    def of(parts: Sequence[Array]) -> "Packing[Array]":
        tokens, positions, places, in_lanes, wanted, *others = parts
        blocks = list(zip(others[::2], others[1::2], strict=True))
        return Packing(tokens, positions, places, in_lanes, wanted, blocks)


def rounded(number: int) -> int:
    """Up to a power of two."""
    return 1 << (number - 1).bit_length()


def smallest_shape(pieces: Sequence[Piece], lane_cost: int, *, is_rounded: bool) -> Shape:
    """cuDNN's attention is slow at each shape that it has not seen, so a GPU wants few shapes."""
    groups = defaultdict(list)
    for piece in pieces:
        end = piece.start + len(piece.tokens)
        level = max(0, (end - 1).bit_length() - _LEAST_BLOCK_BITS + 1) // 2
        groups[level].append((len(piece.tokens), end))
    blocks = []
    for _, group in sorted(groups.items()):
        counts, ends = np.array(group).T
        widths = 1 << np.arange(int(counts.max() - 1).bit_length() + 1)
        widths = widths if is_rounded else np.minimum(widths, counts.max())
        lanes = (-(-counts // widths[:, None])).sum(axis=1)
        best = (lanes * (lane_cost + widths)).argmin()
        block = Block(int(lanes[best]), int(widths[best]), pages_for(int(ends.max())) * PAGE_TOKENS)
        if is_rounded:
            block = Block(rounded(block.lanes), block.width, max(256, rounded(block.reach)))
        blocks.append(block)
    tokens = sum([len(piece.tokens) for piece in pieces])
    return Shape(tokens, max(1, sum([piece.wanted for piece in pieces])), tuple(blocks))


def lay_out(pieces: Sequence[Piece], shape: Shape) -> Indices:
    """The parts of the `Packing`, end to end. What the pieces leave of the shape is all zeros."""
    bounds = [0, *accumulate(shape.sizes)]
    whole = np.zeros(bounds[-1], np.int64)
    layout = Packing.of([whole[start:end] for start, end in pairwise(bounds)])
    tokens, row_starts, pages, row_wanted = zip(*pieces, strict=True)
    counts, page_counts = np.array(list(map(len, tokens))), np.array(list(map(len, pages)))
    firsts, first_pages = counts.cumsum() - counts, page_counts.cumsum() - page_counts
    starts, wanted = np.array(row_starts), np.array(row_wanted)
    all_pages, ends, total = joined(pages), counts + starts, counts.sum()

    owners, offsets = runs(counts)
    positions = starts[owners] + offsets
    own_pages = all_pages[first_pages[owners] + positions // PAGE_TOKENS]
    layout.tokens[:total] = joined(tokens)
    layout.positions[:total] = positions
    layout.places[:total] = own_pages * PAGE_TOKENS + positions % PAGE_TOKENS
    owners, offsets = runs(wanted)
    layout.wanted[: len(owners)] = (firsts + counts - wanted)[owners] + offsets

    passed = least_reach = 0
    for block, (spread, table) in zip(shape.blocks, layout.blocks, strict=True):
        is_here = (least_reach < ends) & (ends <= block.reach)
        owners, offsets = runs(-(-counts // block.width) * is_here)
        owners, offsets = owners[:, None], offsets[:, None]
        columns = np.minimum(offsets * block.width + np.arange(block.width), counts[owners] - 1)
        standing = (firsts[owners] + columns).ravel()
        spread[: len(standing)] = standing
        layout.in_lanes[standing] = passed + np.arange(len(standing))
        columns = np.minimum(np.arange(block.reach // PAGE_TOKENS), page_counts[owners] - 1)
        table[: columns.size] = all_pages[first_pages[owners] + columns].ravel()
        passed, least_reach = passed + len(spread), block.reach
    return whole


def joined(parts: Sequence[Numbers]) -> Indices:
    return np.frombuffer(bytearray().join(parts), np.int64)


def runs(counts: Indices) -> tuple[Indices, Indices]:
    """Each element's run and its place in that. Counts of 2 and 3 give 0 0 1 1 1 and 0 1 0 1 2."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
