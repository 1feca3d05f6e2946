"""The places in a pass at which a token is picked: after each row's last, and within its draft."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from constrain.generation.loop.rows import Caller, Row
from constrain.generation.models.layout import Indices, runs


class Positions:
    """They stand row after row. Each array but `counts` and `firsts` has an entry a position."""

    def __init__(self, rows: Sequence[Row], drafts: Sequence[list[int]]) -> None:
        self.rows = rows
        self.drafts = drafts
        self.counts = np.array(list(map(len, drafts))) + 1
        self.firsts = self.counts.cumsum() - self.counts
        self.owners, self.offsets = runs(self.counts)
        """The number of each one's row, and how many tokens of the draft come before it."""
        numbers: dict[Caller, int] = {}
        self._numbers = [numbers.setdefault(row.caller, len(numbers)) for row in rows]
        self.callers = list(numbers)

    @cached_property
    def caller_numbers(self) -> Indices:
        """Where the caller of each stands among `callers`."""
        return np.array(self._numbers)[self.owners]

    @cached_property
    def sampling(self) -> NDArray[np.float64]:
        """A row for each field of `Sampling`."""
        return np.array([caller.sampling for caller in self.callers], float).T[
            :, self.caller_numbers
        ]

    @cached_property
    def written(self) -> Indices:
        """How many tokens of the output come before each."""
        counts: Indices = np.array([len(row.steps) for row in self.rows])
        return counts[self.owners] + self.offsets
