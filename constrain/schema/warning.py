"""Warnings, which are kept for the grammar and also given to Python's `warnings`."""

import sys
import warnings
from contextvars import ContextVar
from types import FrameType

_collecting: ContextVar[dict[str, None] | None] = ContextVar("warnings", default=None)


class Collected:
    """Gathers the distinct warnings of a `with` block, and at its end passes them on.

    Unlike `warnings.catch_warnings`, it hears only its own thread, whatever the filters are.
    """

    def __init__(self, *, pass_on: bool = True) -> None:
        self._pass_on = pass_on
        self._messages: dict[str, None] = {}

    def __enter__(self) -> dict[str, None]:
        self._token = _collecting.set(self._messages)
        return self._messages

    def __exit__(self, *raised: object) -> None:
        _collecting.reset(self._token)
        for message in self._messages if self._pass_on else ():
            warn(message)


def warn(message: str) -> None:
    if (messages := _collecting.get()) is not None:
        messages[message] = None
        return
    # The warning points at the caller's own line.
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("constrain."):
        frame = frame.f_back
    # `warnings.warn` would remember each message for ever, and a server hears of endless ones.
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
