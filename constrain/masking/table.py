"""Masks that are already on a device, so that a step uploads row numbers instead of masks."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.core import _native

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


class MaskTable:
    """The most recently used masks of one width, for one stream.

    A slot is rewritten in stream order, after every kernel that reads its old mask. The lock keeps
    each thread's uploads and kernel together in that order.
    """

    def __init__(self, device: torch.device, words: int, capacity: int) -> None:
        # A tensor made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            self._masks = torch.empty((capacity, words), dtype=torch.int32, device=device)
        self._known = np.empty((capacity, words), np.int32)
        self._slots = _native.MaskSlots(self._known)
        self._lock = threading.Lock()
        self.uploads = 0

    def apply(
        self, kernel: Kernel, logits: torch.Tensor, mask: NDArray[np.int32], rows: Sequence[int]
    ) -> None:
        mask = np.require(mask, requirements=["C", "A"])
        capacity = len(self._known)
        with self._lock:
            for start in range(0, len(rows), capacity):
                part = list(rows[start : start + capacity])
                pairs = np.array([part, self._place(mask, part)], np.int64)
                kernel(logits, self._masks, upload(pairs, logits.device))

    def _place(self, mask: NDArray[np.int32], rows: list[int]) -> list[int]:
        try:
            slots, rewritten = self._slots.place(mask, rows)
            if rewritten:
                device, fresh = self._masks.device, np.array(rewritten, np.int64)
                self._masks.index_copy_(
                    0, upload(fresh, device), upload(self._known[fresh], device)
                )
                self.uploads += len(fresh)
        except BaseException:
            self._slots.clear()  # It may name masks that never reached the device.
            raise
        return slots
