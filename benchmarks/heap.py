"""How much memory is in use. Unlike the resident size, this falls when memory is freed."""

import ctypes
import gc


class _HeapStatistics(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counters", ctypes.c_size_t * 10)]


def heap_bytes() -> int | None:
    """The bytes that `malloc` has handed out, or None without glibc."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo2 is None:
        return None
    gc.collect()
    mallinfo2.restype = _HeapStatistics
    counters = mallinfo2().counters
    mapped, in_use = counters[4], counters[7]
    return int(mapped + in_use)
