"""A progress bar on standard error, which shows only on a terminal."""

import sys
import threading
import time
from typing import Any


class Progress:
    """It appears with the first advance after `delay` seconds. Any thread may use it."""

    def __init__(self, title: str, total: int, delay: float = 0, *, is_shown: bool = True) -> None:
        self._title = title
        self._total = total
        self._done = 0
        self._due = time.monotonic() + delay
        self._is_shown = is_shown
        self._bar: Any = None
        self._lock = threading.Lock()
        self.advance(0)

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            if self._bar is None and self._is_shown and time.monotonic() >= self._due:
                self._open()
            if self._bar is not None:
                self._bar.update(self._task, completed=self._done)

    def close(self) -> None:
        with self._lock:
            self._is_shown = False
            if self._bar is not None:
                self._bar.stop()

    def _open(self) -> None:
        from rich import console, progress  # It takes a while to load.

        errors = console.Console(stderr=True, markup=False, emoji=False, highlight=False)
        if not errors.is_terminal:
            self._is_shown = False
            return
        self._bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            progress.MofNCompleteColumn(),
            console=errors,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # or piped results would go to standard error
        )
        self._task = self._bar.add_task(self._title, total=self._total, completed=self._done)
        self._bar.start()
