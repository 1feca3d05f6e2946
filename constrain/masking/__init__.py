"""Bitmasks onto logits. Importing this package loads neither torch nor Triton."""

from constrain.masking.apply import allocate_mask, apply_mask

__all__ = ["allocate_mask", "apply_mask"]
