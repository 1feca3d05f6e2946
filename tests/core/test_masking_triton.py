"""The real kernel without a GPU. Triton fixes its mode at import, so each check is a process."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.support import masking_cases as cases

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


def interpret():
    from constrain.core.masking.kernel import mask_rows

    for dtype in cases.DTYPES:
        cases.check_layouts(cases.through(mask_rows), dtype)
    cases.check_distant_offsets(cases.through(mask_rows))
    fail_in_a_later_variant()


def fail_in_a_later_variant():
    from constrain.core.masking import devices, kernel

    def only_float32(logits, masks):
        launched.append(logits.dtype)
        if logits.dtype != torch.float32:
            raise RuntimeError("this variant does not compile")
        working(logits, masks)

    launched, working, kernel.mask_rows = [], kernel.mask_rows, only_float32
    chosen = devices._cuda_kernel(torch.device("cpu"))
    mask = cases.random_mask(2, 3)
    with pytest.warns(UserWarning, match="this variant does not compile") as warnings:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            logits = torch.zeros(2, 96, dtype=dtype)
            expected = logits.clone()
            cases.reference(expected, mask)
            cases.through(chosen)(logits, mask, None)
            assert torch.equal(logits, expected)
    assert (launched, len(warnings)) == ([torch.float32, torch.bfloat16], 1)


def compile_ahead():
    import triton
    from triton.backends.compiler import GPUTarget

    from constrain.core.masking.kernel import BLOCK, mask_kernel

    signature = {"masks": "*i32", "row_stride": "i32", "WIDTH": "constexpr", "BLOCK": "constexpr"}
    for capability, width in [(80, 77), (90, 128_256)]:
        for dtype in ("fp32", "bf16", "fp16", "fp64"):
            types, constants = {"logits": f"*{dtype}"} | signature, {"WIDTH": width, "BLOCK": BLOCK}
            source = triton.compiler.ASTSource(mask_kernel, types, constants)
            compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
            assert f".target sm_{capability}" in compiled.asm["ptx"]
            assert compiled.asm["cubin"]


@pytest.mark.parametrize(("check", "interpreted"), [("interpret", "1"), ("compile_ahead", "0")])
def test_kernel(check, interpreted, tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", f"from {__name__} import {check}; {check}()"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": interpreted, "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
