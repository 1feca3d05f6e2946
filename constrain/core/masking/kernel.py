"""Masking in one Triton kernel. It only writes, so allowed logits cost no memory traffic.

It has as few arguments as it can, since each costs time at every launch.
"""

import torch
import triton  # type: ignore[import-untyped, import-not-found, unused-ignore]
import triton.language as tl  # type: ignore[import-untyped, import-not-found, unused-ignore]

BLOCK = 4096  # 128 words of a mask: one for each thread of Triton's default four warps.


@triton.jit  # type: ignore[untyped-decorator]
def mask_kernel(
    logits: tl.tensor,
    masks: tl.tensor,
    row_stride: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    WORDS: tl.constexpr = (WIDTH + 31) // 32
    row = tl.program_id(0).to(tl.int64)  # A large batch has more than 2**31 logits.
    words = tl.program_id(1) * (BLOCK // 32) + tl.arange(0, BLOCK // 32)
    word = tl.load(masks + row * WORDS + words, words < WORDS, other=0)
    clear = tl.reshape(((word[:, None] >> tl.arange(0, 32)[None, :]) & 1) == 0, (BLOCK,))
    tokens = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    banned = tl.full((BLOCK,), float("-inf"), tl.float32).to(logits.dtype.element_ty)
    tl.store(logits + row * row_stride + tokens, banned, clear & (tokens < WIDTH))


def mask_rows(logits: torch.Tensor, masks: torch.Tensor) -> None:
    """Each row of `logits` is contiguous. So is `masks`, which has exactly the words for them."""
    rows, width = logits.shape
    mask_kernel[rows, -(-width // BLOCK)](
        logits,
        masks,
        logits.stride(0),
        width,
        BLOCK,
        enable_fp_fusion=False,  # There is no arithmetic to fuse, but Triton warns unless told.
    )
