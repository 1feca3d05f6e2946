"""The times of whole generations, as a table and as a chart."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from rich.table import Table

from benchmarks.tables import figure, table

Seconds = Mapping[str, Mapping[str, float]]
"""For each way of generating, the seconds of each run."""

_OURS = ("generate", "server", "Engine")
_COLORS = ("0.8", "0.6", "0.4", "#b3d3ee", "#64a5dc", "#0b5cad")  # Ours come last.


def generations_table(seconds: Seconds) -> Table:
    lines = []
    for run, ours in seconds["Engine"].items():
        best_peer = min(own[run] for way, own in seconds.items() if way not in _OURS)
        figures = [own[run] for own in seconds.values()] + [best_peer / ours]
        lines.append([run, *map(figure, figures)])
    return table("Seconds", ["", *seconds, "Engine: times faster"], lines)


def plot(seconds: Seconds, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    runs, height = list(seconds["Engine"]), 1 / (len(seconds) + 1)
    colors = _COLORS[-len(seconds) :]
    canvas = Figure(figsize=(10, 4.5), layout="constrained")
    canvas.suptitle(title)
    for axes, kind in zip(canvas.subplots(1, 2), ["Calls", "Documents"], strict=True):
        own_runs = [run for run in runs if run.startswith(kind)]
        places = np.arange(len(own_runs))
        for index, own in enumerate(seconds.values()):
            lengths = [own[run] for run in own_runs]
            bars = axes.barh(places + index * height, lengths, height, color=colors[index])
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set_yticks(places + 0.5 - height, [run.split(", ")[1] for run in own_runs])
        axes.set(title=kind, xlabel="seconds (less is better)", xmargin=0.1)
        axes.invert_yaxis()
    labels = [f"constrain: {way}" if way in _OURS else way for way in seconds]
    canvas.legend(axes.containers, labels, loc="outside lower center", ncols=2)
    canvas.savefig(path, dpi=120)
