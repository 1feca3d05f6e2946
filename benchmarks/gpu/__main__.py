"""Masks and whole generations on a GPU, beside xgrammar and llguidance."""

import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from rich.console import Console

from benchmarks import scripted
from benchmarks.gpu.generations import SLOTS, measure_generations, numbered
from benchmarks.gpu.masks import measure_masks
from benchmarks.gpu.peers import Peers
from benchmarks.gpu.report import generations_table, plot
from benchmarks.llama3 import llama3_tokenizer


def main(
    calls: Annotated[Path, typer.Argument(help="JSON Lines of calls with their right answers.")],
    documents: Annotated[Path, typer.Argument(help="MaskBench.")],
    device: Annotated[str, typer.Option(help="Or cpu, with a smaller shape.")] = "cuda",
    shape: Annotated[Literal["8B", "160M", "tiny"], typer.Option(help="The model's size.")] = "8B",
    batch: Annotated[int, typer.Option(min=8, max=SLOTS, help="The largest one.")] = SLOTS,
    chart: Annotated[Path | None, typer.Option(help="Where to save a chart.")] = None,
    caption: Annotated[str, typer.Option(help="The chart's hardware and commit.")] = "",
) -> None:
    """Nothing is downloaded: the model has random weights. The 8B shape needs 40 GB."""
    warnings.simplefilter("ignore", UserWarning)  # about the schemas
    # cuDNN's attention is slow at each new shape, which would hurt the peers most.
    torch.backends.cuda.enable_cudnn_sdp(False)
    tokenizer, console = llama3_tokenizer(), Console(width=140)
    peers = Peers(tokenizer)

    def for_all(scripts: Iterable[scripted.Script]) -> list[scripted.Script]:
        ours = (script for script in scripts if scripted.is_writable(script, tokenizer))
        return list(map(numbered, islice(filter(peers.allow, ours), SLOTS)))

    scripts = for_all(scripted.calls(calls)) + for_all(scripted.documents(documents, tokenizer))
    hardware = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    console.print(hardware)
    console.print(measure_masks(scripts[SLOTS:], tokenizer, peers.compiler, device))

    model, scripts = scripted.scripted_model(scripts, tokenizer, shape, device)
    runs = {}
    for name, own, singles in [("Calls", scripts[:SLOTS], 6), ("Documents", scripts[SLOTS:], 2)]:
        runs[f"{name}, batch 1"] = [[script] for script in own[:singles]]
        runs |= {f"{name}, batch {size}": [own[:size]] for size in (8, batch)}
    seconds = measure_generations(model, tokenizer, peers, runs)
    console.print(generations_table(seconds))
    if chart:
        plot(seconds, f"Whole generations, {shape} parameters: {caption or hardware}", chart)


typer.run(main)
