"""How many tokens the parts of an output may take."""

import operator
from typing import NamedTuple

from constrain.core._native import UNBOUNDED

_MOST_KEPT_FROM_THOUGHT = 256  # tokens, which is enough for most answers


class Room(NamedTuple):
    """The options of `Grammar.matcher`."""

    max_tokens: int | None
    reserve: bool
    reasoning_tokens: int | None = None


def checked_reasoning_tokens(count: int | None) -> int:
    most = UNBOUNDED if count is None else operator.index(count)
    if most < 0:
        raise ValueError(f"reasoning_tokens cannot be negative, but is {most}")
    return min(most, UNBOUNDED)


def kept_from_thought(spare: int) -> int:
    """How many of the spare tokens a thought has to leave for the answer."""
    return min(spare // 2, _MOST_KEPT_FROM_THOUGHT)
