"""Put masks from host memory onto CUDA logits: constrain against xgrammar, or plain torch."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median
from time import perf_counter
from typing import Annotated

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from rich.console import Console

from benchmarks.tables import figure, table
from constrain.masking import apply_mask

_WIDTH = 128_256  # Llama 3
_WARM_UP = 5

Apply = Callable[[torch.Tensor, torch.Tensor], None]


def _xgrammar(logits: torch.Tensor, mask: torch.Tensor) -> None:
    import xgrammar

    xgrammar.apply_token_bitmask_inplace(logits, mask.to(logits.device, non_blocking=True))


def _plain_torch(logits: torch.Tensor, mask: torch.Tensor) -> None:
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    bits = mask.to(logits.device, non_blocking=True)[:, :, None] >> shifts
    logits.masked_fill_((bits & 1).flatten(1) == 0, -math.inf)


def _masks(rows: int) -> NDArray[np.int32]:
    """JSON's masks allow almost nothing (between values) or almost everything (in a string)."""
    allowed = np.random.default_rng(0).random((rows, _WIDTH)) < np.resize([0.002, 0.97], (rows, 1))
    return np.packbits(allowed, axis=1, bitorder="little").view(np.int32)


def _measure(
    apply: Apply, dtype: torch.dtype, rows: int, is_new: bool, repeats: int
) -> tuple[float, torch.Tensor]:
    """Median microseconds until the logits are masked, upload included, and the last logits."""
    logits = torch.empty(rows, _WIDTH, dtype=dtype, device="cuda")
    mask = torch.from_numpy(_masks(rows)).pin_memory()
    times = []
    for step in range(_WARM_UP + repeats):
        if is_new:
            mask[:, :3] = torch.tensor([step, rows, dtype.itemsize])
        logits.fill_(1)
        torch.cuda.synchronize()
        start = perf_counter()
        apply(logits, mask)
        torch.cuda.synchronize()
        times.append(perf_counter() - start)
    return median(times[_WARM_UP:]) * 1e6, logits


def main(repeats: Annotated[int, typer.Option(min=1)] = 101) -> None:
    """Print the time of one step, with masks that the device has seen and with new ones."""
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU.")
    name, peer = ("xgrammar", _xgrammar) if find_spec("xgrammar") else ("torch", _plain_torch)
    lines = []
    for dtype in (torch.float32, torch.bfloat16):
        for rows in (1, 8, 64, 256):
            seen, _ = _measure(apply_mask, dtype, rows, False, repeats)
            new, ours = _measure(apply_mask, dtype, rows, True, repeats)
            baseline, theirs = _measure(peer, dtype, rows, True, repeats)
            if not torch.equal(ours, theirs):
                raise SystemExit(f"constrain and {name} disagree on {rows} rows of {dtype}")
            label = f"{str(dtype).removeprefix('torch.')}, {rows} rows"
            lines.append([label, *map(figure, (seen, new, baseline))])
    headers = ["", "constrain, seen masks", "constrain, new masks", name]
    Console(width=100).print(
        table(f"Microseconds on {torch.cuda.get_device_name()}", headers, lines)
    )


if __name__ == "__main__":
    typer.run(main)
