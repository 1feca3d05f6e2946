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
    """One engine's pass over the corpus. constrain makes one for each token limit."""

    engine: str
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
    ours = {name: run for name, run in runs.items() if run.engine == "constrain"}
    peers = [name for name in runs if name not in ours] if ours else []
    comparisons = {name: _compare(ours, runs[name]) for name in peers}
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
    """The comparisons, or each engine's own times where there is none, and then the outcomes."""
    engines = summary["engines"].values()
    for peer, comparison in summary["comparisons"].items():
        yield _comparison_table(peer, comparison)
    if not summary["comparisons"]:
        keys = dict.fromkeys(key for each in engines for key in each["times"])
        rows = [[key, *(figure(each["times"].get(key)) for each in engines)] for key in keys]
        yield table("Microseconds, where each engine compiles", ["", *summary["engines"]], rows)

    rows = [[key, *(f"{each['outcomes'][key]:,}" for each in engines)] for key in Outcome]
    shares = (each["outcomes"]["passed"] / sum(each["outcomes"].values()) for each in engines)
    rows.insert(1, ["passed, share", *(f"{share:.1%}" for share in shares)])
    rows.append(["vocabulary, ms", *(figure(each["vocabulary_seconds"] * 1e3) for each in engines)])
    rows.append(["peak memory, MB", *(figure(each["peak_bytes"] / 1e6) for each in engines)])
    yield table("Schemas", ["", *summary["engines"]], rows)


def _comparison_table(peer: str, comparison: Mapping[str, Any]) -> Table:
    ours = comparison["constrain"]
    rows = []
    for key, time in comparison["peer"].items():
        cells = [
            f"{figure(times[key])} ({figure(comparison['ratio'][name][key])}×)"
            for name, times in ours.items()
        ]
        rows.append([key, *cells, figure(time)])
    title = f"Microseconds (times faster than {peer}), on {comparison['schemas']:,} schemas"
    return table(title, ["", *ours, peer], rows)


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


def _compare(ours: Mapping[str, Run], peer: Run) -> dict[str, Any]:
    common = _common([peer, *ours.values()])
    peer_times, *our_times = map(_statistics, common)
    by_name = dict(zip(ours, our_times, strict=True))
    return {
        "schemas": len(common[0]),
        "constrain": by_name,
        "peer": peer_times,
        "ratio": {
            name: {key: peer_times[key] / time for key, time in times.items()}
            for name, times in by_name.items()
        },
    }


def _microseconds(groups: Iterable[Sequence[int]]) -> NDArray[np.float64]:
    return np.fromiter(chain.from_iterable(groups), np.float64) / 1000


def _samples(results: Sequence[Result]) -> dict[str, NDArray[np.float64]]:
    first_masks = [each.first_mask_ns for each in results if each.first_mask_ns is not None]
    return {
        _ALL_DOCUMENTS: _microseconds(times for each in results for times in each.token_ns),
        _FIRST_DOCUMENT: _microseconds(times for each in results for times in each.token_ns[:1]),
        _FIRST_MASK: _microseconds([first_masks]),
    }


def _statistics(results: Sequence[Result]) -> dict[str, float]:
    statistics = {}
    for measure, times in _samples(results).items():
        if len(times):
            statistics[f"{measure}: mean"] = float(times.mean())
            for percentile in (50, 99) if measure == _FIRST_MASK else (50, 99, 99.9):
                statistics[f"{measure}: p{percentile}"] = float(np.percentile(times, percentile))
    return statistics
