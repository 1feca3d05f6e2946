"""Replay real grammars or tags through each engine: `python -m benchmarks.grammars PATH`."""

import json
import lzma
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from jsonschema import Draft202012Validator
from rich.console import Console
from rich.table import Table

from benchmarks.llama3 import llama3_tokenizer
from benchmarks.maskbench import report
from benchmarks.maskbench.corpus import TAG, Case, Document, GrammarText
from benchmarks.maskbench.replay import Outcome, Result, fastest
from benchmarks.maskbench.worker import Worker
from benchmarks.tables import figure, table

_SPARE_TOKENS = 200
_MANY_TOOLS = 500
_BUNDLED = Path(__file__).parents[1] / "grammars"
_AMBIGUOUS = 'start: sum\nsum: sum "+" sum | "(" sum ")" | /[0-9]+/'
_RIGHT_RECURSIVE = 'root ::= item ("," root)?\nitem ::= [a-z]+ | "[" root "]"'


def _case(name: str, grammar: GrammarText, texts: Mapping[str, bool], tokenizer: Any) -> Case:
    documents = []
    for text, valid in texts.items():
        ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        documents.append(Document(valid, [*ids, tokenizer.eos_token_id]))
    return Case(name, grammar, documents)


def _corpus(path: Path, timed: bool, tags: bool, only: str, tokenizer: Any) -> Iterator[Case]:
    with lzma.open(path) as lines:
        for record in map(json.loads, lines):
            is_chosen = only in record["id"] and (record.get("timed") or not timed)
            if is_chosen and (record["syntax"] == TAG) == tags:
                text = record["grammar"]
                text = text if isinstance(text, str) else json.dumps(text)
                grammar = GrammarText(text, record["syntax"])
                texts = dict.fromkeys(record["accept"], True) | dict.fromkeys(
                    record["reject"], False
                )
                yield _case(record["id"], grammar, texts, tokenizer)


def _with_replies(case: Case, count: int) -> Case:
    valid = cycle(one for one in case.documents if one.valid)
    return replace(case, documents=list(islice(valid, count)))


def _growing(size: int) -> Iterator[tuple[str, GrammarText, str]]:
    sql = GrammarText((_BUNDLED / "sqlite_select.lark").read_text("utf-8"), "lark")
    terms = " OR ".join(f"price > {number}" for number in range(size))
    yield "SQL, long", sql, f"SELECT name FROM items WHERE {terms}"
    yield "SQL, deep", sql, f"SELECT {'(1 + ' * size}2{') * 3' * size} FROM items"
    yield "ambiguous sums, long", GrammarText(_AMBIGUOUS, "lark"), "+".join(["12"] * 3 * size)
    lists = GrammarText(_RIGHT_RECURSIVE, "gbnf")
    yield "right recursion, long", lists, ",".join(["word"] * 3 * size)
    yield "right recursion, deep", lists, f"{'[word,' * size}word{'],word' * size}"


def _mean(result: Result) -> float | None:
    passed = result.outcome == Outcome.PASSED
    return float(np.concatenate(result.token_ns).mean()) / 1000 if passed else None


def _growth(tokenizer: Any, timeout: float) -> Table:
    sizes = (100, 1000)
    rows: dict[str, list[str]] = {}
    with Worker("constrain", tokenizer, timeout=timeout, spare_tokens=_SPARE_TOKENS) as worker:
        for size in sizes:
            for name, grammar, text in _growing(size):
                # The comment makes it another grammar, so that it starts from cold.
                cold = replace(grammar, text=f"{grammar.text}\n# {name} {size}")
                result = worker.run(_case(name, cold, {text: True}, tokenizer))
                rows.setdefault(name, []).append(figure(_mean(result)))
    headers = ["", *(f"{size:,} repeats" for size in sizes)]
    return table("Microseconds a token", headers, ([name, *row] for name, row in rows.items()))


def _many_tools(path: Path, tokenizer: Any, timeout: float) -> Table:
    """One tag for all the tools, and a reply with some prose and a call for every tenth."""
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    tools = [
        (f'<tool_call>\n{{"name": "{one["name"]}_{index}", "arguments": ', one)
        for index, one in zip(range(_MANY_TOOLS), cycle(records))
    ]
    structures = [
        {"begin": begin, "schema": one["schema"], "end": "}\n</tool_call>"} for begin, one in tools
    ]
    tag = GrammarText(json.dumps({"structures": structures, "triggers": ["<tool_call>"]}), TAG)
    texts = {}
    for begin, one in tools[::10]:
        first = {key: one["answers"].get(key, [""])[0] for key in one["schema"]["properties"]}
        arguments = {key: value for key, value in first.items() if value != ""}
        is_flat = not any(isinstance(value, dict | list) for value in arguments.values())
        if is_flat and Draft202012Validator(one["schema"]).is_valid(arguments):
            call = f"{begin}{json.dumps(arguments, ensure_ascii=False)}}}\n</tool_call>"
            texts[f"I will look that up for you.\n{call}"] = True
    case = _case(f"{_MANY_TOOLS} tools, {len(texts)} replies", tag, texts, tokenizer)
    runs = {name: _run(name, [case], tokenizer, timeout) for name in ("constrain", "llguidance")}
    return _by_grammar(runs)


def _run(
    name: str, cases: Sequence[Case], tokenizer: Any, timeout: float, rounds: int = 1
) -> report.Run:
    each = []
    for _ in range(rounds):
        with Worker(name, tokenizer, timeout=timeout, spare_tokens=_SPARE_TOKENS) as worker:
            each.append([worker.run(case) for case in cases])
    results = list(map(fastest, zip(*each, strict=True)))
    return report.Run(name, worker.vocabulary_seconds, worker.peak_bytes, results)


def _on_common_ground(runs: Mapping[str, report.Run], peer: str) -> dict[str, report.Run]:
    """Our run and the peer's, cut down to the grammars that both pass."""
    pairs = zip(runs["constrain"].results, runs[peer].results, strict=True)
    common = [pair for pair in pairs if all(one.outcome == Outcome.PASSED for one in pair)]
    return {
        name: replace(runs[name], results=[pair[index] for pair in common])
        for index, name in enumerate(("constrain", peer))
    }


def _by_grammar(runs: Mapping[str, report.Run]) -> Table:
    def cell(result: Result) -> str:
        if result.outcome != Outcome.PASSED or result.first_mask_ns is None:
            return result.outcome
        return f"{figure(result.first_mask_ns / 1e6)} / {figure(_mean(result))}"

    results: Iterator[Sequence[Result]] = zip(*(run.results for run in runs.values()), strict=True)
    rows = ([row[0].id, *map(cell, row)] for row in results)
    return table("First mask in ms / mean token in µs", ["", *runs], rows)


def main(
    path: Annotated[Path, typer.Argument(exists=True, help="The corpus, as .jsonl.xz.")],
    engines: Annotated[
        str, typer.Option(help="The peers, separated by commas.")
    ] = "llguidance,glrmask,xgrammar",
    timed: Annotated[bool, typer.Option("--timed/--all", help="Only the large grammars.")] = True,
    tags: Annotated[bool, typer.Option(help="Structural tags, in place of grammars.")] = False,
    tools: Annotated[
        Path | None, typer.Option(exists=True, help="Function calls, for a tag of 500 tools.")
    ] = None,
    replies: Annotated[
        int | None, typer.Option(min=1, help="Replay only valid texts, in turn, so many in all.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Take each time's least of so many.")] = 1,
    only: Annotated[str, typer.Option(help="Take the grammars whose id contains this.")] = "",
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one grammar.")] = 20,
) -> None:
    """Each grammar starts from cold, on one thread, with Llama 3's vocabulary."""
    console = Console(width=140)
    tokenizer = llama3_tokenizer()
    cases = list(_corpus(path, timed, tags, only, tokenizer))
    cases = [_with_replies(case, replies) for case in cases] if replies else cases
    peers = list(filter(None, engines.split(",")))
    runs = {name: _run(name, cases, tokenizer, timeout, rounds) for name in ("constrain", *peers)}

    if timed:
        console.print(_by_grammar(runs))
    for peer in peers:
        console.print(next(report.tables(report.summarize(_on_common_ground(runs, peer)))))
    console.print([*report.tables(report.summarize(runs))][-1])
    for result in runs["constrain"].results:
        if result.outcome != Outcome.PASSED:
            console.print(f"{result.id}: {result.outcome}: {result.reasons[0]}", markup=False)
    if tools:
        console.print(_many_tools(tools, tokenizer, timeout))
    if timed and not (only or tags):
        console.print(_growth(tokenizer, timeout))


if __name__ == "__main__":
    typer.run(main)
