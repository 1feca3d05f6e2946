"""What a run says of itself on standard error, whether that is a terminal or a log."""

import time
from collections import Counter
from datetime import timedelta

from constrain.cli.batch.formats import Outcome
from constrain.cli.terminal import complain

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # Seconds between two lines of progress.
_MOST_NAMED = 100  # Rows of each kind. The output has them all.


class Tally:
    def __init__(self, name: str, total: int) -> None:
        self.rows = self.failed = self.doubtful = 0
        self._name = name
        self._total = total
        self._named: Counter[str] = Counter()
        self.start_clock()

    def start_clock(self) -> None:
        """The rate leaves out the rows so far."""
        self._earlier = self.rows
        self._started = self._logged = time.monotonic()
        self._pause = _FIRST_PAUSE

    def count(self, outcome: Outcome) -> None:
        self.rows += 1
        self.failed += outcome.has_failed
        self.doubtful += outcome.needs_a_look

    def name_row(self, line: int, message: str, level: str) -> None:
        self._named[level] += 1
        if self._named[level] <= _MOST_NAMED:
            complain(f"{self._name}, line {line}: {message}", level=level)
        if self._named[level] == _MOST_NAMED:
            complain(f"further {level}s are only in the output", level="note")

    def log_if_due(self) -> None:
        if (now := time.monotonic()) >= self._logged + self._pause:
            self._logged, self._pause = now, min(2 * self._pause, _LONGEST_PAUSE)
            left = timedelta(seconds=round((self._total - self.rows) / self._rate()))
            complain(f"{self._so_far()}, {left} left", level="progress")

    def summary(self) -> str:
        return f"{self._so_far()}; {self.failed:,} failed, {self.doubtful:,} need a look"

    def _so_far(self) -> str:
        count = f"{self.rows:,} of {self._total:,} rows"
        if self.rows == self._earlier:
            return count
        rate = self._rate()
        return f"{count}, {rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 3}f} rows/s"

    def _rate(self) -> float:
        return (self.rows - self._earlier) / max(time.monotonic() - self._started, 1e-6)
