"""The public functions: they check their arguments and choose a path by device."""

import operator
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from constrain.core import _native


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


def allocate_mask(rows: int, vocabulary: _Sized) -> NDArray[np.int32]:
    """A mask that allows every token: token t is bit t % 32 of word t // 32, and 1 allows it."""
    whole_words, spare_bits = divmod(vocabulary.size, 32)
    mask = np.full((rows, whole_words + bool(spare_bits)), -1, np.int32)
    mask[:, whole_words:] = (1 << spare_bits) - 1
    return mask


def apply_mask(logits: Any, mask: Any, *, rows: Iterable[int] | None = None) -> None:
    """Set to minus infinity, in place, each logit of `logits[i]` that `mask[i]` does not allow.

    Both are NumPy arrays or torch tensors, with any strides, and a 1-D one is a single row. Logits
    past the mask's width are banned. `rows` limits the change to those i. On a GPU the work
    joins the current stream, and a mask in host memory may be refilled as soon as this returns.
    """
    logits = _checked_logits(logits)
    mask = _reachable_mask(_as_matrix(mask, "mask"), logits)
    chosen = _check_rows(rows, logits.shape[0], mask.shape[0])
    if 0 in logits.shape or chosen == []:
        return
    if _is_on_host(logits):
        _native.mask_logits(logits, np.require(mask, requirements=["C", "A"]), chosen)
    else:
        from constrain.core.masking.devices import mask_on_device

        mask_on_device(logits, mask, chosen)


class StagedMask:
    """A mask for all rows of some logits, in memory that their device reads without another copy.

    Fill `words`, which has at least `width` of them in a row, and then leave them as they are.
    """

    def __init__(self, logits: Any, width: int) -> None:
        self.logits = logits = _checked_logits(logits)
        shape = len(logits), max(width, -(-logits.shape[1] // 32))
        if _is_on_host(logits):
            self.words: NDArray[np.int32] = np.empty(shape, np.int32)
        else:
            from constrain.core.masking import devices

            self._staged = devices.staging(shape, logits.device)
            self.words = self._staged.numpy()

    def apply(self) -> None:
        logits = self.logits
        if _is_on_host(logits):
            _native.mask_logits(logits, self.words)
        elif logits.numel():
            from constrain.core.masking import devices

            devices.mask_on_device(logits, devices.send(self._staged, logits.device), None)


def _is_on_host(logits: Any) -> bool:
    return isinstance(logits, np.ndarray) or (logits.is_cpu and not logits.requires_grad)


def _as_matrix(array: Any, name: str) -> Any:
    if not isinstance(array, np.ndarray) and not hasattr(array, "is_cpu"):
        raise TypeError(
            f"{name} must be a NumPy array or a torch tensor, not {type(array).__name__}"
        )
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, not {array.ndim}")
    return array if array.ndim == 2 else array[None]


def _reachable_mask(mask: Any, logits: Any) -> Any:
    """An array in host memory, or a tensor on the accelerator that holds the logits."""
    if isinstance(mask, np.ndarray):
        if mask.dtype == np.int32:
            return mask
    elif str(mask.dtype) == "torch.int32":
        is_beside = not mask.is_cpu and mask.device == getattr(logits, "device", None)
        return mask if is_beside else mask.cpu().numpy()
    raise TypeError(f"the mask must be int32, not {mask.dtype}")


def _checked_logits(logits: Any) -> Any:
    logits = _as_matrix(logits, "logits")
    if isinstance(logits, np.ndarray):
        is_float, strides = logits.dtype in (np.float16, np.float32, np.float64), logits.strides
        if not (logits.flags.writeable and logits.flags.aligned):
            raise ValueError("logits must be writable and aligned")
    else:
        is_float, strides = logits.is_floating_point() and logits.itemsize > 1, logits.stride()
    if not is_float:
        raise TypeError(f"logits must be float16, bfloat16, float32 or float64, not {logits.dtype}")
    if 0 in strides and 0 not in logits.shape and logits.shape[strides.index(0)] > 1:
        raise ValueError("logits that were broadcast share their memory; copy them first")
    return logits


def _check_rows(rows: Any, logit_rows: int, mask_rows: int) -> list[int] | None:
    if rows is None:
        if mask_rows < logit_rows:
            raise ValueError(f"the logits have {logit_rows} rows, but the mask has {mask_rows}")
        return None
    chosen = list(rows.tolist() if hasattr(rows, "tolist") else rows)
    for row in chosen:
        if isinstance(row, bool):
            raise TypeError("rows must be row numbers, not booleans")
        if not 0 <= operator.index(row) < min(logit_rows, mask_rows):
            raise IndexError(f"no row {row} in {logit_rows} rows of logits and {mask_rows} of mask")
    return [int(row) for row in chosen]
