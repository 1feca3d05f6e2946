"""The reference for masking, and the layouts that every path must honour."""

import itertools
from unittest.mock import patch

import numpy as np
import torch

from constrain.core.masking import devices

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
HEIGHT = 3
# Each cuts (HEIGHT, width) logits out of a larger block, whose other elements must not change.
LAYOUTS = {
    "contiguous": lambda block, width: block.flatten()[: HEIGHT * width].view(HEIGHT, width),
    "padded": lambda block, width: block[:HEIGHT, 1 : width + 1],
    "last position": lambda block, width: block.view(HEIGHT, 2, -1)[:, -1, :width],
    "every other column": lambda block, width: block[:HEIGHT, : 2 * width : 2],
    "transposed": lambda block, width: block.flatten()[: HEIGHT * width].view(width, HEIGHT).T,
}
WIDTHS_AND_WORDS = [(1, 1), (64, 2), (77, 3), (200, 4), (70, 9), (4200, 131)]


def random_mask(rows, words, seed=0):
    generator = np.random.default_rng(seed)
    mask = generator.integers(-(2**31), 2**31, (rows, words), dtype=np.int32)
    kinds = generator.integers(4, size=mask.shape)
    mask = np.where(kinds < 2, -kinds, mask).astype(np.int32)
    mask[:, 16:32], mask[:, 48:64] = 0, -1  # Long runs take their own path.
    return mask


def reference(logits, mask, rows=None):
    for row in range(len(logits)) if rows is None else rows:
        words = mask[row].tolist()
        banned = [
            token
            for token in range(logits.shape[1])
            if token // 32 >= len(words) or not words[token // 32] >> token % 32 & 1
        ]
        logits[row, banned] = -torch.inf


def check_layouts(apply, dtype, device="cpu"):
    """`apply(logits, mask, rows)` must change exactly what the reference changes."""
    cases = itertools.product(LAYOUTS.items(), WIDTHS_AND_WORDS, [None, [2, 0, 2]])
    generator = torch.Generator().manual_seed(0)
    for seed, ((name, cut), (width, words), rows) in enumerate(cases):
        expected = torch.randn(2 * HEIGHT, 2 * width + 3, generator=generator).to(dtype)
        expected[:, ::5], expected[:, ::7] = torch.nan, torch.inf
        block, mask = expected.to(device, copy=True), random_mask(HEIGHT + 1, words, seed)
        reference(cut(expected, width), mask, rows)
        apply(cut(block, width), mask, rows)
        torch.testing.assert_close(
            block.cpu(), expected, rtol=0, atol=0, equal_nan=True, msg=f"{name}, {width}, {rows}"
        )


def check_distant_offsets(apply, device="cpu"):
    """Rows, then tokens, whose offsets pass 2**31. In host memory only a few pages are touched."""
    block = torch.empty(2**31 + 2**27, dtype=torch.float16, device=device)
    for strides in [(2**30 + 8, 1), (1, 2**31 // 38)]:
        logits = block.as_strided((HEIGHT, 40), strides).fill_(1)
        expected, mask = torch.ones(HEIGHT, 40, dtype=torch.float16), random_mask(HEIGHT, 2)
        mask[:, 1] = 0b01010101
        reference(expected, mask)
        apply(logits, mask, None)
        assert torch.equal(logits.cpu(), expected), strides


def through(kernel):
    """Adapt a kernel to the checks above. As in a launch, it gets only contiguous rows."""

    def chosen(logits, masks):
        (kernel if logits.stride(1) == 1 else devices.mask_with_torch)(logits, masks)

    def apply(logits, mask, rows):
        with patch.object(devices, "launch", chosen):
            devices.mask_on_device(logits, mask, rows)

    return apply
