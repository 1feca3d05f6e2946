"""The time that the decoding loop takes on the host, which is what a GPU would wait for.

A first run records what the device answers in each pass. A second is given those answers, and
computes on a few logits only. So no large tensor pushes the host's own data out of its caches, as
none would beside a GPU. Masks are filled for the whole vocabulary both times.
"""

from collections import Counter, deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import Annotated, Any
from unittest.mock import patch

import torch
import typer
from rich.console import Console
from torch.overrides import TorchFunctionMode

from benchmarks import scripted
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.tables import figure, table
from constrain.core import _native
from constrain.generation.call import Call
from constrain.generation.loop import loop, survey
from constrain.generation.models import pace
from constrain.generation.models.attention import CachedModel
from constrain.generation.revision.reviser import Revisions

_ROWS = 64
_FEW_LOGITS = 128


class _Clock(TorchFunctionMode):
    """Adds up the time of torch's operations, and of any function that it has wrapped."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()
        self._is_timing = False

    def wrapped(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        return lambda *arguments, **options: self._timed(name, function, arguments, options)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._timed("tensors", function, args, kwargs or {})

    def _timed(self, name: str, function: Any, arguments: Any, options: Any) -> Any:
        if self._is_timing:
            return function(*arguments, **options)
        self._is_timing, began = True, perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            self.seconds[name] += perf_counter() - began
            self._is_timing = False


def _passes(model: Any, call: Call, clock: _Clock) -> list[Counter[str]]:
    """The seconds of each pass that had all the rows, by what they went on."""
    decoder = loop.Loop(model, slots=_ROWS, cache_tokens=2**15, may_shrink=False)
    passes, counts = [], []
    decoder.on_pass = counts.append
    revisions = Revisions(decoder.add, has_encoder=False)
    rows = [row for _, row in call.rows(call.caller(lambda news: None), revisions)]
    decoder.add(rows)
    while not all(row.has_ended for row in rows):
        clock.seconds, written = Counter(), sum(len(row.steps) for row in rows)
        began = perf_counter()
        decoder.advance()
        clock.seconds["the rest"] = perf_counter() - began - clock.seconds.total()
        if counts[-1:] == [_ROWS]:
            clock.seconds["tokens"] = sum(len(row.steps) for row in rows) - written
            passes.append(clock.seconds)
    return passes


def _measure(model: Any, tokenizer: Any, scripts: Any, **options: Any) -> list[Counter[str]]:
    prompts, schemas, _ = map(list, zip(*scripts * 2, strict=True))
    call = Call(
        model, tokenizer, prompts, schemas, max_new_tokens=scripted.LIMIT, seed=0, **options
    )
    clock, answers, make_table = _Clock(), deque(), survey.Table

    def record(numbers: torch.Tensor, *others: Any) -> Any:
        answers.append(numbers)
        return make_table(numbers, *others)

    def few_logits(self: Any, packed: torch.Tensor, shape: Any) -> torch.Tensor:
        return torch.zeros(shape.wanted, _FEW_LOGITS)

    with patch.object(survey, "Table", record):
        _passes(model, call, clock)
    with (
        patch.object(survey, "Table", lambda _, *others: make_table(answers.popleft(), *others)),
        patch.object(CachedModel, "forward", few_logits),
        patch.object(loop, "choose_drafts", clock.wrapped(loop.choose_drafts, "drafting")),
        patch.object(_native, "mask_logits", clock.wrapped(_native.mask_logits, "tensors")),
        clock,
    ):
        return _passes(model, call, clock)


def main(
    calls: Annotated[Path, typer.Argument(help="JSON Lines of calls with their right answers.")],
    documents: Annotated[Path, typer.Argument(help="MaskBench.")],
) -> None:
    """Run 64 rows on the CPU, with the Llama 3 vocabulary and the drafts that a GPU would get."""
    torch.set_num_threads(1)
    tokenizer = llama3_tokenizer()
    sampling = {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.1}
    lines = []
    for name, source in [
        ("Calls", scripted.calls(calls)),
        ("Documents", scripted.documents(documents, tokenizer)),
    ]:
        chosen = islice((one for one in source if scripted.is_writable(one, tokenizer)), _ROWS)
        model, scripts = scripted.scripted_model(list(chosen), tokenizer, "tiny", "cpu")
        for label, options in [
            ("greedy", {}),
            ("sampled", sampling),
            ("no drafts", {"draft": False}),
        ]:
            with patch.object(pace, "_CPU", pace._ACCELERATOR):
                passes = _measure(model, tokenizer, scripts, **options)
            rest = [one["the rest"] * 1e3 for one in passes]
            drafting = median(one["drafting"] * 1e3 for one in passes)
            figures = mean(one["tokens"] for one in passes), drafting, median(rest), mean(rest)
            lines.append([f"{name}, {label}", *map(figure, figures)])
    headers = ["", "tokens", "drafting", "the rest: median", "mean"]
    Console(width=100).print(table("Milliseconds for a pass of 64 rows", headers, lines))


if __name__ == "__main__":
    typer.run(main)
