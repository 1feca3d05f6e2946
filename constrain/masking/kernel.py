"""Masking in one Triton kernel. It only writes, so allowed logits cost no memory traffic."""

import torch
import triton  # type: ignore[import-untyped, import-not-found, unused-ignore]
import triton.language as tl  # type: ignore[import-untyped, import-not-found, unused-ignore]

BLOCK = 4096  # 128 words of a mask: one for each thread of Triton's default four warps.


# The batch size changes from step to step, and must not cause a new compile.
@triton.jit(do_not_specialize=["count"])  # type: ignore[untyped-decorator]
def mask_kernel(
    logits: tl.tensor,
    masks: tl.tensor,
    pairs: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    words: tl.tensor,
    row_stride: tl.tensor,
    token_stride: tl.tensor,
    mask_stride: tl.tensor,
    word_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    # Every offset is 64-bit: a large batch has more than 2**31 logits.
    row = tl.load(pairs + tl.program_id(0))
    slot = tl.load(pairs + count + tl.program_id(0))
    word_ids = tl.program_id(1).to(tl.int64) * (BLOCK // 32) + tl.arange(0, BLOCK // 32)
    word = tl.load(masks + slot * mask_stride + word_ids * word_stride, word_ids < words, other=0)
    clear = tl.reshape(((word[:, None] >> tl.arange(0, 32)[None, :]) & 1) == 0, (BLOCK,))
    tokens = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    banned = tl.full((BLOCK,), float("-inf"), tl.float32).to(logits.dtype.element_ty)
    tl.store(logits + row * row_stride + tokens * token_stride, banned, clear & (tokens < width))


def mask_rows(logits: torch.Tensor, masks: torch.Tensor, pairs: torch.Tensor) -> None:
    """Apply `masks[pairs[1, i]]` to `logits[pairs[0, i]]`. `pairs` is contiguous int64."""
    count, width = pairs.shape[1], logits.shape[1]
    mask_kernel[count, -(-width // BLOCK)](
        logits,
        masks,
        pairs,
        count,
        width,
        masks.shape[1],
        *logits.stride(),
        *masks.stride(),
        BLOCK,
        enable_fp_fusion=False,  # There is no arithmetic to fuse, but Triton warns unless told.
    )
