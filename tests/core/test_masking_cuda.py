from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import constrain
from constrain.core.masking import allocate_mask, apply_mask, devices
from constrain.generation.models.graphs import why_no_capture
from constrain.vocabulary import byte_vocabulary
from tests.support import masking_cases as cases

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]

PATHS = {
    "host mask": lambda logits, mask, rows: apply_mask(logits, mask, rows=rows),
    "device mask": lambda logits, mask, rows: apply_mask(
        logits, torch.tensor(mask).cuda(), rows=rows
    ),
    "torch": cases.through(devices.mask_with_torch),
}


@pytest.mark.parametrize("dtype", cases.DTYPES, ids=str)
@pytest.mark.parametrize("path", PATHS)
def test_layouts(path, dtype):
    cases.check_layouts(PATHS[path], dtype, "cuda")


@pytest.mark.parametrize("path", PATHS)
def test_distant_offsets(path):
    cases.check_distant_offsets(PATHS[path], "cuda")


def test_the_triton_kernel_is_in_use():
    pytest.importorskip("triton")
    for dtype in cases.DTYPES:
        cases.check_layouts(PATHS["host mask"], dtype, "cuda")
    assert devices._cuda_kernel(torch.device("cuda", 0)).uses_triton


def test_a_step_never_waits_for_the_device():
    logits = torch.zeros(4, 320, device="cuda")
    apply_mask(logits, allocate_mask(4, SimpleNamespace(size=320)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        apply_mask(logits, np.zeros((4, 10), np.int32))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isneginf().all()


@pytest.mark.parametrize("separate_streams", [True, False])
def test_threads_refill_their_masks_while_the_device_lags(separate_streams):
    masks = cases.random_mask(20, 40)
    expected = torch.zeros(20, 1280)
    cases.reference(expected, masks)

    def run(seed):
        steps = np.random.default_rng(seed).integers(len(masks), size=(100, 4))
        buffer = np.empty((4, 40), np.int32)
        with torch.cuda.stream(torch.cuda.Stream() if separate_streams else None):
            logits = torch.zeros(100, 4, 1280, device="cuda")
            for step, chosen in enumerate(steps):
                torch.cuda._sleep(2_000_000)
                buffer[:] = masks[chosen]
                apply_mask(logits[step], buffer)
            return torch.equal(logits.cpu(), expected[torch.from_numpy(steps)])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(4)))


@pytest.mark.parametrize("width", [200, 257, 5000])
def test_mask_logits_never_waits_and_gives_what_the_cpu_does(width):
    matchers = [constrain.compile_regex("[a-c]+", byte_vocabulary()).matcher(), None]
    expected, logits = torch.zeros(2, width), torch.zeros(2, width, device="cuda")
    constrain.mask_logits(expected, matchers)
    constrain.mask_logits(logits.clone(), matchers)  # compiles the kernel
    assert why_no_capture(lambda: constrain.mask_logits(logits, matchers), logits.device) is None
    assert torch.equal(logits.cpu(), expected)
