"""Put 64 masks onto logits on the CPU: constrain, xgrammar, and a plain `fill_` as the floor."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from time import perf_counter
from typing import Annotated

import numpy as np
import torch
import typer
import xgrammar
from numpy.typing import NDArray
from rich.console import Console

import constrain
from benchmarks.tables import figure, table

_WIDTH = 128_256  # Llama 3
# JSON's masks allow almost nothing (between values) or almost everything (inside a string).
_ALLOWED_SHARES = {"structure": [0.002], "string": [0.97], "mixed": [0.002, 0.97]}


def _masks(rows: int) -> Iterator[tuple[str, NDArray[np.int32]]]:
    generator = np.random.default_rng(0)
    for name, shares in _ALLOWED_SHARES.items():
        allowed = generator.random((rows, _WIDTH)) < np.resize(shares, (rows, 1))
        yield name, np.packbits(allowed, axis=1, bitorder="little").view(np.int32)


def _microseconds(work: Callable[[], object], logits: torch.Tensor, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        logits.fill_(1)
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return median(times) * 1e6


def main(
    rows: Annotated[int, typer.Option(min=1)] = 64,
    repeats: Annotated[int, typer.Option(min=1)] = 21,
) -> None:
    """Print the median time of one call, on one thread."""
    torch.set_num_threads(1)
    lines = []
    for dtype in (torch.float32, torch.bfloat16):
        logits = torch.empty(rows, _WIDTH, dtype=dtype)
        for name, mask in _masks(rows):
            calls = (
                partial(constrain.apply_mask, logits, mask),
                partial(xgrammar.apply_token_bitmask_inplace, logits, torch.from_numpy(mask)),
                partial(logits.fill_, -math.inf),
            )
            ours, peer, floor = (_microseconds(call, logits, repeats) for call in calls)
            label = f"{str(dtype).removeprefix('torch.')}, {name}"
            lines.append([label, *map(figure, (ours, peer, floor, peer / ours, ours / floor))])
    headers = ["", "constrain", "xgrammar", "fill_", "times faster", "over fill_"]
    Console(width=100).print(table(f"Microseconds for {rows} rows", headers, lines))


if __name__ == "__main__":
    typer.run(main)
