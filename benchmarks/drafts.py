"""How many tokens a pass gives, and how long drafting takes, for a model that wants given texts."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from time import thread_time
from typing import Annotated, Any

import typer
from rich.console import Console

import constrain
from benchmarks import scripted
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.tables import figure, table
from constrain.core._native import Habits
from constrain.grammar.drafts import Drafter, draft_all
from constrain.schema.warning import Collected
from constrain.vocabulary import shared_vocabulary

_ROWS = 64
_LONGEST_DRAFT = 15


def _replay(scripts: Sequence[scripted.Script], tokenizer: Any) -> tuple[int, int, float]:
    """The tokens, the passes of single rows, and the seconds of drafting. All masks begin cold."""
    vocabulary, habits = shared_vocabulary(tokenizer), Habits()
    rows = []
    for prompt, schema, text in scripts:
        grammar = constrain.compile(schema, vocabulary, extra_keys=False)
        matcher = grammar.matcher(max_tokens=4 * scripted.LIMIT)
        rows.append((Drafter(grammar, prompt, habits), matcher, tokenizer.encode(text), []))
    tokens, passes, seconds = sum(len(wanted) for _, _, wanted, _ in rows), 0, 0.0
    while going := [row for row in rows if len(row[3]) < len(row[2])]:
        began = thread_time()
        for drafter, _, _, written in going:
            drafter.catch_up(written)
        drafters, matchers = [row[0] for row in going], [row[1] for row in going]
        drafts = draft_all(drafters, matchers, most=[_LONGEST_DRAFT] * len(going), least_chance=0.1)
        seconds += thread_time() - began
        passes += len(going)
        for (_, matcher, wanted, written), (draft, _, _) in zip(going, drafts, strict=True):
            for guess, token in zip([*draft, None], wanted[len(written) :], strict=False):
                matcher.accept(token)
                written.append(token)
                if guess != token:
                    break
    return tokens, passes, seconds


def main(
    calls: Annotated[Path, typer.Argument(help="JSON Lines of calls with their right answers.")],
    documents: Annotated[Path, typer.Argument(help="MaskBench.")],
    count: Annotated[int, typer.Option(min=1, help="The most texts of each kind.")] = 256,
) -> None:
    """Replay texts in batches of 64, with the Llama 3 vocabulary. A pass checks a whole draft."""
    tokenizer, lines = llama3_tokenizer(), []
    kinds = {"Calls": scripted.calls(calls), "Documents": scripted.documents(documents, tokenizer)}
    for name, source in kinds.items():
        scripts = list(
            islice((one for one in source if scripted.is_writable(one, tokenizer)), count)
        )
        indented = [
            one._replace(text=json.dumps(json.loads(one.text), indent=2, ensure_ascii=False))
            for one in scripts
        ]
        for label, chosen in [(name, scripts), (f"{name}, indented", indented)]:
            with Collected(pass_on=False):
                batches = [
                    _replay(chosen[at : at + _ROWS], tokenizer)
                    for at in range(0, len(chosen), _ROWS)
                ]
            tokens, passes, seconds = map(sum, zip(*batches, strict=True))
            lines.append(
                [label, str(len(chosen)), f"{tokens / passes:.2f}", figure(1e6 * seconds / passes)]
            )
    headers = ["", "texts", "tokens a pass", "µs for a row and pass"]
    Console().print(table("Drafts", headers, lines))


if __name__ == "__main__":
    typer.run(main)
