"""Masks that are already on a device, so that a step uploads row numbers instead of masks."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

# From logits, masks and pairs of (row of logits, row of masks), as in `portable.mask_rows`.
Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]


def upload(array: NDArray[np.integer], device: torch.device) -> torch.Tensor:
    """Copy to the device on the current stream. The array is free again on return."""
    staged = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if device.type != "cuda":
        return staged.to(device)
    # torch's pinned allocator does not hand out a block again until its copies have finished.
    pinned = torch.empty(staged.shape, dtype=staged.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(staged).to(device, non_blocking=True)


class _Row(bytes):
    """A mask as a dictionary key. Python's own hash of one would cost more than uploading it."""

    fingerprint: int

    def __hash__(self) -> int:
        return self.fingerprint


class MaskTable:
    """The most recently used masks of one width, for one stream.

    A slot is rewritten in stream order, after every kernel that reads its old mask. The lock keeps
    each thread's uploads and kernel together in that order.
    """

    def __init__(self, device: torch.device, words: int, capacity: int) -> None:
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            self._masks = torch.empty((capacity, words), dtype=torch.int32, device=device)
        self._weights = np.random.default_rng(0).integers(2**31, size=words, dtype=np.int32) | 1
        self._slots: OrderedDict[_Row, int] = OrderedDict()
        self._lock = threading.Lock()
        self.uploads = 0

    def apply(
        self, kernel: Kernel, logits: torch.Tensor, mask: NDArray[np.int32], rows: Sequence[int]
    ) -> None:
        chosen = mask[: len(rows)] if rows == range(len(rows)) else mask[rows]
        keys = [_Row(row.data) for row in chosen]
        fingerprints = np.einsum("ij,j->i", chosen, self._weights).tolist()
        for key, fingerprint in zip(keys, fingerprints, strict=True):
            key.fingerprint = fingerprint
        # A part no larger than the table cannot evict its own masks.
        capacity = len(self._masks)
        with self._lock:
            for start in range(0, len(keys), capacity):
                slots = self._place(keys[start : start + capacity])
                pairs = np.array([rows[start : start + capacity], slots], np.int64)
                kernel(logits, self._masks, upload(pairs, logits.device))

    def _place(self, keys: list[_Row]) -> list[int]:
        slots = []
        fresh: dict[int, _Row] = {}
        try:
            for key in keys:
                slot = self._slots.pop(key, None)
                if slot is None:
                    is_full = len(self._slots) == len(self._masks)
                    slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
                    fresh[slot] = key
                self._slots[key] = slot
                slots.append(slot)
            if fresh:
                self._store(fresh)
        except BaseException:
            self._slots.clear()  # It may name masks that never reached the device.
            raise
        return slots

    def _store(self, fresh: dict[int, _Row]) -> None:
        device = self._masks.device
        masks = np.frombuffer(bytearray().join(fresh.values()), np.int32).reshape(len(fresh), -1)
        slots = np.array(list(fresh), np.int64)
        self._masks.index_copy_(0, upload(slots, device), upload(masks, device))
        self.uploads += len(fresh)
