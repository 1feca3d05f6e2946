"""The command line: `python -m benchmarks.maskbench PATH`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from benchmarks.llama3 import llama3_tokenizer
from benchmarks.maskbench import report
from benchmarks.maskbench.corpus import CorpusError, read_records, tokenize
from benchmarks.maskbench.engines import NAMES
from benchmarks.maskbench.replay import fastest
from benchmarks.maskbench.worker import EngineUnavailable, Worker


class KeyOrder(StrEnum):
    REQUIRED = "required"
    SCHEMA = "schema"
    ANY = "any"


def main(
    path: Annotated[Path, typer.Argument(help="A .jsonl or .jsonl.xz file, or a folder of .json.")],
    engines: Annotated[str, typer.Option(help="Names, separated by commas.")] = ",".join(NAMES),
    every: Annotated[int, typer.Option(min=1, help="Take every Nth schema.")] = 1,
    only: Annotated[str, typer.Option(help="Take the schemas whose id contains this.")] = "",
    key_order: Annotated[KeyOrder, typer.Option(help="For constrain.")] = KeyOrder.REQUIRED,
    spare_tokens: Annotated[
        str,
        typer.Option(
            help="Limit constrain to each document's length plus this. "
            "Numbers or 'none', separated by commas, give one run each."
        ),
    ] = "4000,200,30,none",
    rounds: Annotated[int, typer.Option(min=1, help="Take each time's least of so many.")] = 1,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one schema.")] = 10,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures and each case's outcome.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw latency by percentile.")] = None,
) -> None:
    """Replay MaskBench through each engine in turn, on one thread, with Llama 3's vocabulary."""
    names = list(dict.fromkeys(engines.split(",")))
    if not set(names) <= set(NAMES):
        raise typer.BadParameter(f"choose from {', '.join(NAMES)}", param_hint="--engines")
    limits = _read_limits(spare_tokens)
    for output in (json_path, plot):
        if output and not output.parent.is_dir():
            raise typer.BadParameter(f"there is no folder for {output}")
    try:
        records = read_records(path, every=every, only=only)
    except CorpusError as error:
        raise typer.BadParameter(str(error), param_hint="PATH") from error

    status = Console(stderr=True)
    tokenizer = llama3_tokenizer()
    cases = [tokenize(record, tokenizer) for record in track(records, "tokenize", console=status)]
    plans = [
        (name, spare) for name in names for spare in (limits if name == "constrain" else [None])
    ]
    runs = {}
    for name, spare in plans:
        label = name if spare is None else f"{name} +{spare}"
        options = {"key_order": key_order.value, "spare_tokens": spare}
        try:
            each = []
            for _ in range(rounds):
                with Worker(name, tokenizer, timeout=timeout, **options) as worker:
                    progress = track(cases, label, console=status, refresh_per_second=1)
                    each.append([worker.run(case) for case in progress])
            results = list(map(fastest, zip(*each, strict=True)))
            runs[label] = report.Run(name, worker.vocabulary_seconds, worker.peak_bytes, results)
        except EngineUnavailable as error:
            status.print(str(error), markup=False)

    if runs:
        _write(runs, json_path, plot)
    if len(runs) < len(plans):
        raise typer.Exit(1)


def _read_limits(text: str) -> list[int | None]:
    parts = [part.strip() for part in text.split(",")]
    for part in parts:
        if part != "none" and not part.isdecimal():
            raise typer.BadParameter(
                f"{part!r} is neither a whole number nor 'none'", param_hint="--spare-tokens"
            )
    return list(dict.fromkeys(None if part == "none" else int(part) for part in parts))


def _write(runs: dict[str, report.Run], json_path: Path | None, plot: Path | None) -> None:
    summary = report.summarize(runs)
    Console(width=140).print(*report.tables(summary))
    if json_path:
        cases = {name: [*map(report.describe, run.results)] for name, run in runs.items()}
        json_path.write_text(json.dumps({**summary, "cases": cases}, indent=1))
    if plot:
        report.plot(runs, plot)


if __name__ == "__main__":
    typer.run(main)
