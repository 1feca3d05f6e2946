"""The command line: `python -m benchmarks.hard_schemas`."""

from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any

import typer
from rich.console import Console

import constrain
from benchmarks.hard_schemas.examples import Example, Row, build_rows
from benchmarks.hard_schemas.memory import matcher_megabytes
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.maskbench.corpus import Case, tokenize
from benchmarks.maskbench.replay import Outcome, Result
from benchmarks.maskbench.worker import Worker
from benchmarks.tables import figure, table

_HEADERS = [
    "",
    "tokens",
    "limit",
    "allowed",
    "first mask",
    "mean",
    "worst",
    "llguidance",
    "ratio",
    "matcher, MB",
    "at ten times",
]


class _Bench:
    """Measures rows. Why a replay failed goes to `status`."""

    def __init__(self, tokenizer: Any, peer: Worker, timeout: float, status: Console) -> None:
        self._tokenizer = tokenizer
        self._peer = peer
        self._timeout = timeout
        self._status = status

    def cells(self, name: str, row: Row) -> list[str]:
        case = self._case(name, row.example)
        length = len(case.documents[0].token_ids) - 1  # EOS does not count towards a limit
        ours = self._replay(case, row.example)
        plain = replace(case, id=f"{name}, llguidance", schema=row.example.schema_for_llguidance())
        mean, peer_mean = _mean(ours), _mean(self._noted(self._peer.run(plain)))
        memory = self._megabytes(case, row.example) if mean and row.measures_memory else None
        return [
            name,
            f"{length:,}",
            f"{row.example.max_tokens(length):,}",
            "all" if mean else ours.outcome,
            figure(ours.first_mask_ns and ours.first_mask_ns / 1000),
            figure(mean),
            figure(mean and max(ours.token_ns[0]) / 1000),
            figure(peer_mean),
            figure(mean and peer_mean and mean / peer_mean),
            figure(memory),
            self._growth(name, row, mean) if mean and row.larger else "-",
        ]

    def _growth(self, name: str, row: Row, mean: float) -> str:
        parts = []
        for what, example in row.larger.items():
            result = self._replay(self._case(f"{name}, ten times {what}", example), example)
            larger = _mean(result)
            parts.append(f"{what} ×{larger / mean:.1f}" if larger else f"{what} {result.outcome}")
        return ", ".join(parts)

    def _case(self, name: str, example: Example) -> Case:
        tests = [{"valid": True, "data": example.document}]
        return tokenize({"id": name, "schema": example.schema, "tests": tests}, self._tokenizer)

    def _replay(self, case: Case, example: Example) -> Result:
        """Run constrain in a new process, so that nothing is cached."""
        with_eos = len(case.documents[0].token_ids)
        spare = example.max_tokens(with_eos - 1) - with_eos
        options = {"key_order": example.key_order, "spare_tokens": spare}
        with Worker("constrain", self._tokenizer, timeout=self._timeout, **options) as worker:
            return self._noted(worker.run(case))

    def _megabytes(self, case: Case, example: Example) -> float | None:
        vocabulary = constrain.Vocabulary.from_tokenizer(self._tokenizer)
        token_ids = case.documents[0].token_ids[:-1]
        return matcher_megabytes(vocabulary, example, token_ids)

    def _noted(self, result: Result) -> Result:
        for reason in result.reasons:
            self._status.print(f"{result.id}: {result.outcome}: {reason}", markup=False)
        return result


def _mean(result: Result) -> float | None:
    """Microseconds a token, if the whole document was replayed."""
    return fmean(result.token_ns[0]) / 1000 if result.outcome is Outcome.PASSED else None


def main(
    only: Annotated[list[str] | None, typer.Option(help="A row's name. May be repeated.")] = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one document.")] = 60,
) -> None:
    """Replay each schema's document from cold, on one thread, with Llama 3's vocabulary."""
    tokenizer = llama3_tokenizer()
    rows = build_rows(tokenizer)
    if not set(only or ()) <= set(rows):
        raise typer.BadParameter(f"choose from {', '.join(rows)}", param_hint="--only")
    status = Console(stderr=True)
    lines = []
    # llguidance shares nothing between schemas, so one process is as cold as many.
    with Worker("llguidance", tokenizer, timeout=timeout) as peer:
        bench = _Bench(tokenizer, peer, timeout, status)
        for name in only or rows:
            with status.status(name):
                lines.append(bench.cells(name, rows[name]))
    Console(width=160).print(table("Times are in microseconds", _HEADERS, lines))


if __name__ == "__main__":
    typer.run(main)
