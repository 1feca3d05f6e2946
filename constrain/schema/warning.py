"""Warnings that point at the caller's own line."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("constrain."):
        frame = frame.f_back
    # `warnings.warn` would remember each message for ever, and a server hears of endless ones.
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
