"""Masking through torch: the choice of kernel, table and stream."""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.masking import portable
from constrain.masking.table import Kernel, MaskTable, upload

_TABLE_BYTES = 16 << 20  # A thousand masks of 128,000 tokens, which is little beside a model.
_TABLE_ROWS = 4096  # More than any batch, where a small vocabulary would allow far more.
_TABLES = 8  # A process seldom has more devices, streams and vocabularies in use.


def mask_on_device(
    logits: torch.Tensor, mask: NDArray[np.int32] | torch.Tensor, rows: Sequence[int]
) -> None:
    """The mask is an array in host memory, or a tensor on the device of the logits."""
    if not logits.is_cuda or logits.requires_grad:
        _apply_directly(portable.mask_rows, logits, mask, rows)
        return
    # Triton launches on the current device, which need not be that of the logits.
    with torch.cuda.device(logits.device):
        kernel = _cuda_kernel(logits.device)
        if isinstance(mask, np.ndarray) and mask.size:
            stream = torch.cuda.current_stream().cuda_stream
            _table(logits.device, stream, mask.shape[1]).apply(kernel, logits, mask, rows)
        else:
            _apply_directly(kernel, logits, mask, rows)


def _apply_directly(
    kernel: Kernel,
    logits: torch.Tensor,
    mask: NDArray[np.int32] | torch.Tensor,
    rows: Sequence[int],
) -> None:
    if isinstance(mask, np.ndarray):
        mask = upload(mask[: len(logits)].copy(), logits.device)
    kernel(logits, mask, upload(np.array([rows, rows], np.int64), logits.device))


@lru_cache(maxsize=_TABLES)
def _table(device: torch.device, stream: int, words: int) -> MaskTable:
    """Dropping a table is safe: torch reuses its memory only for later work on the same stream."""
    return MaskTable(device, words, max(1, min(_TABLE_ROWS, _TABLE_BYTES // (4 * words))))


class _KernelWithFallback:
    """Triton's kernel until it fails, and from then on plain torch.

    Triton compiles again for each new type, stride and alignment, so any call can be the one that
    fails, and no probe can tell beforehand. Masking twice does no harm.
    """

    def __init__(self) -> None:
        self.uses_triton = find_spec("triton") is not None

    def __call__(self, logits: torch.Tensor, masks: torch.Tensor, pairs: torch.Tensor) -> None:
        if self.uses_triton:
            try:
                from constrain.masking import kernel

                kernel.mask_rows(logits, masks, pairs)
                return
            except Exception as error:  # Triton needs a C compiler and a GPU that it knows.
                self.uses_triton = False
                message = f"masking with plain torch, because Triton failed: {error}"
                warnings.warn(message, stacklevel=2)
        portable.mask_rows(logits, masks, pairs)


@cache
def _cuda_kernel(device: torch.device) -> _KernelWithFallback:
    return _KernelWithFallback()
