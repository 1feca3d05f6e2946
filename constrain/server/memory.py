"""Hand freed memory back to the system."""

import ctypes
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed, so a server would grow to the sum of their peaks."""
    if _trim is not None:
        _trim(ctypes.c_size_t(0))
