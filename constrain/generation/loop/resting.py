"""Keeps a caller whose grammar is slow from slowing down those who share its passes."""

import math
import time
from collections.abc import Sequence

from constrain.generation.loop.rows import Row

REST_FOR_EACH_SECOND = 4
"""So slow work gets a fifth of the time, or a quarter if it is for several callers."""
# A row may take this share of a pass, or else this time, which a new schema's first masks do.
_ALLOWED_SHARE, _ALLOWED_SECONDS = 0.1, 0.005


class Rests:
    def __init__(self) -> None:
        self.allowance = math.inf
        """The seconds that one row may take for its draft, and again for its masks."""
        self._pass_seconds = self._last_rest_ends = 0.0
        self._work_began = 0.0

    def begin_pass(self, *, is_shared: bool) -> None:
        allowance = max(_ALLOWED_SECONDS, _ALLOWED_SHARE * self._pass_seconds)
        self.allowance = allowance if is_shared else math.inf
        self._pass_began = time.monotonic()

    def end_pass(self) -> None:
        self._pass_seconds = time.monotonic() - self._pass_began

    def begin_work(self) -> float:
        """Call it before a loop over the rows. Returns the time for the first `charge`."""
        self._work_began = time.thread_time()
        return time.perf_counter()

    def charge(self, row: Row, since: float) -> float:
        """Note that the time since then went on that row. Returns the time for the next."""
        now = time.perf_counter()
        if now - since > self.allowance:
            # The thread may only have waited for Python's lock. Its own clock is slow to read.
            before, self._work_began = self._work_began, time.thread_time()
            excess = min(now - since, self._work_began - before) - self.allowance
            if excess > 0:
                # One rest follows another, so that many slow rows take no more time than one.
                start = max(self._last_rest_ends, time.monotonic())
                self._last_rest_ends = start + REST_FOR_EACH_SECOND * excess
                row.caller.rests_until = self._last_rest_ends
        return now


def awake(rows: Sequence[Row]) -> list[Row]:
    """A row that rests takes part only in a pass that nobody else has a use for."""
    now = time.monotonic()
    return [row for row in rows if row.caller.rests_until <= now] or list(rows)
