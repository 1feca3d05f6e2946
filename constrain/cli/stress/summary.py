"""Reduce a run to counts, latencies and a diagnosis."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from constrain.cli.stress.harness import Outcome, Run
from constrain.cli.stress.verdicts import Verdict

PERCENTILES = (50, 90, 99)


def summarize(run: Run) -> dict[str, Any]:
    """The figures of a run, ready for `json.dumps`."""
    by_schema = defaultdict(list)
    for outcome in run.concurrent:
        by_schema[outcome.request.schema_name].append(outcome)
    return {
        "passed": not run.failed,
        "diagnosis": _diagnosis(run),
        "concurrency": run.concurrency,
        "batch_size": run.batch_size,
        "seconds": round(run.seconds, 3),
        "concurrent": _figures(run.concurrent),
        "sequential": _figures(run.sequential) if run.sequential else None,
        "schemas": {name: _figures(outcomes) for name, outcomes in by_schema.items()},
    }


def _figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    counts = Counter(outcome.verdict for outcome in outcomes)
    latencies = np.percentile([1000 * outcome.seconds for outcome in outcomes], PERCENTILES)
    return {
        "requests": len(outcomes),
        **{verdict.name.lower(): counts[verdict] for verdict in Verdict},
        "latency_ms": {
            f"p{percentile}": round(float(latency), 2)
            for percentile, latency in zip(PERCENTILES, latencies, strict=True)
        },
    }


def _diagnosis(run: Run) -> str:
    total = len(run.concurrent)
    together = sum(outcome.failed for outcome in run.concurrent)
    alone = sum(outcome.failed for outcome in run.sequential)
    if not run.failed:
        return f"All {total} replies are valid."
    if not run.sequential:
        return f"{together} of {total} requests failed. They were not run one at a time."
    if not alone:
        return (
            f"{together} of {total} requests failed together and none alone: "
            "concurrency is the likely cause."
        )
    return (
        f"{together} of {total} requests failed together and {alone} alone: "
        "the target fails without concurrency too."
    )
