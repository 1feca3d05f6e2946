"""Single tokens in one row of a mask."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def set_tokens(
    row: NDArray[np.int32], tokens: Iterable[int], *, allowed: bool, only: bool = False
) -> None:
    """Allow the tokens, or ban them. With `only`, do the opposite to all others."""
    if only:
        row[:] = 0 if allowed else -1
    words = row.view(np.uint32)
    for token in tokens:
        bit = np.uint32(1 << token % 32)
        if allowed:
            words[token // 32] |= bit
        else:
            words[token // 32] &= ~bit
