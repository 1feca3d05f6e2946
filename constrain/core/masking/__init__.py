"""Bitmasks onto logits. Importing this package loads neither torch nor Triton."""

from constrain.core.masking.apply import StagedMask, allocate_mask, apply_mask

__all__ = ["StagedMask", "allocate_mask", "apply_mask"]
