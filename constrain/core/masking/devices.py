"""Masking through torch: send the masks, and launch a kernel. Nothing here waits for a device."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def staging(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    """Host memory for masks, from which a copy to `device` does not make the host wait.

    torch hands out pinned memory again only when the copies from it have ended.
    """
    return torch.empty(shape, dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda")


def send(staged: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy what `staging` gave to the device, on the current stream. It must not change after."""
    return staged.to(device, non_blocking=device.type == "cuda")


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """On the CPU, the tensor shares the array's memory."""
    tensor = torch.from_numpy(array)
    return send(tensor.pin_memory() if device.type == "cuda" else tensor, device)


def mask_on_device(
    logits: torch.Tensor,
    mask: NDArray[np.int32] | torch.Tensor,
    rows: Sequence[int] | None,
) -> None:
    """The mask is an array in host memory, or a tensor on the device of the logits."""
    shape, device = (len(logits), -(-logits.shape[1] // 32)), logits.device
    if isinstance(mask, np.ndarray):
        staged = staging(shape, device)
        _fit(mask, staged.numpy(), rows)
        mask = send(staged, device)
    elif rows is not None or mask.shape != shape or not mask.is_contiguous():
        fitted = mask.new_empty(shape)
        _fit(mask, fitted, None if rows is None else upload(np.array(rows), device))
        mask = fitted
    launch(logits, mask)


def _fit(mask: Any, fitted: Any, rows: Any) -> None:
    """Write the mask in the form that a kernel takes. Rows that are left out allow everything."""
    words = min(mask.shape[1], fitted.shape[1])
    if rows is None:
        rows = slice(len(fitted))
    else:
        fitted[:] = -1
    fitted[rows, :words] = mask[rows, :words]
    if words < fitted.shape[1]:
        fitted[rows, words:] &= 0  # Storing a number at an index would make the host wait.


def launch(logits: torch.Tensor, masks: torch.Tensor) -> None:
    """The masks are contiguous and on the device, with a row for each row and no spare word."""
    if not logits.is_cuda or logits.requires_grad or logits.stride(1) != 1:
        mask_with_torch(logits, masks)
        return
    # Triton launches on the current device, which need not be that of the logits.
    with torch.cuda.device(logits.device):
        _cuda_kernel(logits.device)(logits, masks)


def mask_with_torch(logits: torch.Tensor, masks: torch.Tensor) -> None:
    bits = 1 << torch.arange(32, dtype=torch.int32, device=logits.device)
    clear = (masks[:, :, None] & bits) == 0
    logits.masked_fill_(clear.flatten(1)[:, : logits.shape[1]], -torch.inf)


class _KernelWithFallback:
    """Triton's kernel until it fails, and from then on plain torch.

    Triton compiles again for each new type, width and alignment, so any call can be the one that
    fails, and no probe can tell beforehand. Masking twice does no harm.
    """

    def __init__(self) -> None:
        self.uses_triton = find_spec("triton") is not None

    def __call__(self, logits: torch.Tensor, masks: torch.Tensor) -> None:
        if self.uses_triton:
            try:
                from constrain.core.masking import kernel

                kernel.mask_rows(logits, masks)
                return
            except Exception as error:  # Triton needs a C compiler and a GPU that it knows.
                self.uses_triton = False
                message = f"masking with plain torch, because Triton failed: {error}"
                warnings.warn(message, stacklevel=2)
        mask_with_torch(logits, masks)


@cache
def _cuda_kernel(device: torch.device) -> _KernelWithFallback:
    return _KernelWithFallback()
