"""Masking with torch operations alone, for any device. Nothing here waits for the device."""

import torch


def mask_rows(logits: torch.Tensor, masks: torch.Tensor, pairs: torch.Tensor) -> None:
    """Apply `masks[pairs[1, i]]` to `logits[pairs[0, i]]` for each i."""
    height, width = logits.shape
    words = min(masks.shape[1], -(-width // 32))
    bits = 1 << torch.arange(32, dtype=torch.int32, device=logits.device)
    clear = (masks[pairs[1], :words, None] & bits) == 0
    chosen = torch.ones((pairs.shape[1], width), dtype=torch.bool, device=logits.device)
    chosen[:, : words * 32] = clear.flatten(1)[:, :width]
    banned = chosen.new_zeros((height, width)).index_copy_(0, pairs[0], chosen)
    logits.masked_fill_(banned, -torch.inf)
