"""Turn results into figures, tables and a plot. Times are in microseconds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.table import Table

from benchmarks.maskbench.replay import Outcome, Result
from benchmarks.tables import figure, table

_FIRST_MASK = "first mask"
_FIRST_DOCUMENT = "token, first document"
_ALL_DOCUMENTS = "token, all documents"


@dataclass(frozen=True)
class Run:
    """One engine's pass over the corpus."""

    vocabulary_seconds: float
    peak_bytes: int
    results: list[Result]


def summarize(runs: Mapping[str, Run]) -> dict[str, Any]:
    """Each engine's own figures, and how each peer compares with constrain."""
    engines = {
        name: {
            "outcomes": _count(run.results),
            "vocabulary_seconds": run.vocabulary_seconds,
            "peak_bytes": run.peak_bytes,
            "times": _statistics(run.results),
        }
        for name, run in runs.items()
    }
    peers = [name for name in runs if name != "constrain"] if "constrain" in runs else []
    comparisons = {name: _compare(runs["constrain"], runs[name]) for name in peers}
    return {"engines": engines, "comparisons": comparisons}


def describe(result: Result) -> dict[str, Any]:
    """One case, with the place of its slowest token."""
    description: dict[str, Any] = {
        "id": result.id,
        "outcome": result.outcome,
        "reasons": result.reasons,
        "first_mask": None if result.first_mask_ns is None else result.first_mask_ns / 1000,
    }
    if result.token_ns:
        times = _microseconds(result.token_ns)
        document = max(range(len(result.token_ns)), key=lambda index: max(result.token_ns[index]))
        position = int(np.argmax(result.token_ns[document]))
        description["tokens"] = len(times)
        description["mean"] = float(times.mean())
        description["slowest"] = {"time": times.max(), "document": document, "token": position}
    return description


def tables(summary: Mapping[str, Any]) -> Iterator[Table]:
    engines = summary["engines"].values()
    rows = [[key, *(f"{each['outcomes'][key]:,}" for each in engines)] for key in Outcome]
    shares = (each["outcomes"]["passed"] / sum(each["outcomes"].values()) for each in engines)
    rows.insert(1, ["passed, share", *(f"{share:.1%}" for share in shares)])
    rows.append(["vocabulary, ms", *(figure(each["vocabulary_seconds"] * 1e3) for each in engines)])
    rows.append(["peak memory, MB", *(figure(each["peak_bytes"] / 1e6) for each in engines)])
    yield table("Schemas", ["", *summary["engines"]], rows)

    keys = dict.fromkeys(key for each in engines for key in each["times"])
    rows = [[key, *(figure(each["times"].get(key)) for each in engines)] for key in keys]
    yield table("Microseconds, where each engine compiles", ["", *summary["engines"]], rows)

    for peer, comparison in summary["comparisons"].items():
        columns = [comparison[name] for name in ("constrain", "peer", "ratio")]
        rows = [[key, *(figure(column[key]) for column in columns)] for key in comparison["ratio"]]
        title = f"Microseconds, on the {comparison['schemas']:,} schemas that both compile"
        yield table(title, ["", "constrain", peer, "times faster"], rows)


def plot(runs: Mapping[str, Run], path: Path) -> None:
    """Latency by percentile, on the schemas that every engine compiles."""
    from matplotlib.figure import Figure

    common = _common(runs.values())
    percentiles = 100 - np.logspace(np.log10(99), -2, 200)
    canvas = Figure(figsize=(11, 4), layout="constrained")
    canvas.suptitle(f"MaskBench: the {len(common[0]):,} schemas that every engine compiles")
    panels = {_ALL_DOCUMENTS: "Time per token", _FIRST_MASK: "Time to first mask"}
    for index, (measure, title) in enumerate(panels.items(), start=1):
        axes = canvas.add_subplot(1, len(panels), index)
        for name, results in zip(runs, common, strict=True):
            if len(times := _samples(results)[measure]):
                axes.loglog(
                    100 / (100 - percentiles), np.percentile(times, percentiles), label=name
                )
        axes.set_xticks([2, 10, 100, 1000, 10_000], ["50", "90", "99", "99.9", "99.99"])
        axes.set(title=title, xlabel="percentile", ylabel="microseconds")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    canvas.savefig(path, dpi=120)


def _count(results: Iterable[Result]) -> dict[str, int]:
    counts = Counter(result.outcome for result in results)
    return {outcome: counts[outcome] for outcome in Outcome}


def _common(runs: Iterable[Run]) -> list[list[Result]]:
    """Each run's results, for the schemas that all of them compiled."""
    columns = [run.results for run in runs]
    rows = [
        row
        for row in zip(*columns, strict=True)
        if all(result.first_mask_ns is not None for result in row)
    ]
    return [[row[index] for row in rows] for index in range(len(columns))]


def _compare(ours: Run, peer: Run) -> dict[str, Any]:
    common = _common([ours, peer])
    our_times, peer_times = map(_statistics, common)
    return {
        "schemas": len(common[0]),
        "constrain": our_times,
        "peer": peer_times,
        "ratio": {key: peer_times[key] / time for key, time in our_times.items()},
    }


def _microseconds(groups: Iterable[Sequence[int]]) -> NDArray[np.float64]:
    return np.fromiter(chain.from_iterable(groups), np.float64) / 1000


def _samples(results: Sequence[Result]) -> dict[str, NDArray[np.float64]]:
    first_masks = [each.first_mask_ns for each in results if each.first_mask_ns is not None]
    return {
        _FIRST_MASK: _microseconds([first_masks]),
        _FIRST_DOCUMENT: _microseconds(times for each in results for times in each.token_ns[:1]),
        _ALL_DOCUMENTS: _microseconds(times for each in results for times in each.token_ns),
    }


def _statistics(results: Sequence[Result]) -> dict[str, float]:
    statistics = {}
    for measure, times in _samples(results).items():
        if len(times):
            statistics[f"{measure}: mean"] = float(times.mean())
            for percentile in (50, 99) if measure == _FIRST_MASK else (50, 99, 99.9):
                statistics[f"{measure}: p{percentile}"] = float(np.percentile(times, percentile))
    return statistics
