"""Points at which long work can pause for other threads. Only a server's workers ever do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


def may_pause() -> None:
    """Call it about every millisecond, in any loop that a request can make long."""
    if pause := _pause.get():
        pause()


@contextmanager
def pausing_with(pause: Callable[[], None]) -> Iterator[None]:
    """Within the block, each `may_pause` of this thread calls `pause`."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)
