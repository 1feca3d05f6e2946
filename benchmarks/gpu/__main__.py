"""Masks and whole generations on a GPU, beside xgrammar."""

import json
import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
import xgrammar
from rich.console import Console

from benchmarks import scripted
from benchmarks.gpu.generations import SLOTS, measure_generations
from benchmarks.gpu.masks import measure_masks
from benchmarks.llama3 import llama3_tokenizer


def _for_both(scripts: Iterable[scripted.Script], tokenizer: Any, compiler: Any) -> list[Any]:
    """The first of them whose texts both engines allow."""

    def suits_xgrammar(script: scripted.Script) -> bool:
        try:
            matcher = xgrammar.GrammarMatcher(
                compiler.compile_json_schema(json.dumps(script.schema))
            )
        except RuntimeError:
            return False
        tokens = [*tokenizer.encode(script.text), tokenizer.eos_token_id]
        return all(map(matcher.accept_token, tokens))

    ours = (script for script in scripts if scripted.is_writable(script, tokenizer))
    return list(islice(filter(suits_xgrammar, ours), SLOTS))


def main(
    calls: Annotated[Path, typer.Argument(help="JSON Lines of calls with their right answers.")],
    documents: Annotated[Path, typer.Argument(help="MaskBench.")],
    device: Annotated[str, typer.Option(help="With cpu, it only shows that it runs.")] = "cuda",
    shape: Annotated[Literal["8B", "tiny"], typer.Option(help="The model's size.")] = "8B",
) -> None:
    """Nothing is downloaded: the model has random weights. The 8B shape needs 40 GB."""
    warnings.simplefilter("ignore", UserWarning)  # about the schemas
    # cuDNN's attention is slow at each new shape, which would hurt the peer most.
    torch.backends.cuda.enable_cudnn_sdp(False)
    tokenizer, console = llama3_tokenizer(), Console(width=140)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    scripts = _for_both(scripted.calls(calls), tokenizer, compiler)
    scripts += _for_both(scripted.documents(documents, tokenizer), tokenizer, compiler)
    console.print(torch.cuda.get_device_name(device) if device.startswith("cuda") else device)
    console.print(measure_masks(scripts[SLOTS:], tokenizer, compiler, device))

    model, scripts = scripted.scripted_model(scripts, tokenizer, shape, device)
    runs = {}
    for name, own, singles in [("Calls", scripts[:SLOTS], 6), ("Documents", scripts[SLOTS:], 2)]:
        runs[f"{name}, batch 1"] = [[script] for script in own[:singles]]
        runs |= {f"{name}, batch {size}": [own[:size]] for size in (8, SLOTS)}
    console.print(measure_generations(model, tokenizer, compiler, runs))


typer.run(main)
