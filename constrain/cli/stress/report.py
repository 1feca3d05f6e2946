"""The report of `constrain stress`, as a table for people."""

from typing import Any

from rich.table import Table

from constrain.cli.stress import Run, Verdict
from constrain.cli.stress.summary import PERCENTILES
from constrain.cli.terminal import console, one_line

_FAILURES_SHOWN = 5  # They fit on a screen beside the summary.


def print_report(report: dict[str, Any], finished: Run) -> None:
    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 1))
    table.add_column("schema", overflow="fold")
    for heading in (*Verdict, *(f"p{percentile} ms" for percentile in PERCENTILES)):
        table.add_column(str(heading), justify="right", no_wrap=True)
    passes = [("together", report["concurrent"]), ("alone", report["sequential"])]
    for rows, style in ((report["schemas"].items(), ""), (passes, "bold")):
        for name, figures in rows:
            if figures is not None:
                counts = (str(figures[verdict.name.lower()]) for verdict in Verdict)
                latencies = (f"{latency:.0f}" for latency in figures["latency_ms"].values())
                table.add_row(one_line(name), *counts, *latencies, style=style)
    console().print(table)

    print(f"\n{report['diagnosis']}")
    if report.get("bad_requests") or report.get("disconnects"):
        print("Bad requests: {bad_requests}. Disconnects: {disconnects}.".format_map(report))
    failed = [each for each in finished.concurrent if each.failed]
    failed = failed or [each for each in finished.sequential if each.failed]
    for outcome in failed[:_FAILURES_SHOWN]:
        request = f"request {outcome.request.index} ({outcome.request.schema_name})"
        print("  " + one_line(f"{request}, {outcome.verdict}: {outcome.reason}"))
    if report["saved"]:
        print(f"Saved each failure. To run one again, add: --replay {report['saved'][0]}")
