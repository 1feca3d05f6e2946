"""From matchers in the middle of their documents to masked logits."""

import json
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import Any

import torch
import xgrammar
from rich.table import Table

import constrain
from benchmarks.gpu.timing import seconds_of
from benchmarks.scripted import Script
from benchmarks.tables import figure, table
from constrain.vocabulary import shared_vocabulary

_REPEATS = 51


def measure_masks(scripts: Sequence[Script], tokenizer: Any, compiler: Any, device: str) -> Table:
    lines = []
    for rows in (1, 8, 64, 256):
        times = _measure(list(islice(cycle(scripts), rows)), tokenizer, compiler, device)
        lines.append([str(rows), *(figure(seconds * 1e6) for seconds in times)])
    headers = ["Rows", "mask_logits", "xgrammar: fill and apply", "apply_mask", "xgrammar: apply"]
    return table("Microseconds until the logits are masked", headers, lines)


def _measure(scripts: Sequence[Script], tokenizer: Any, compiler: Any, device: str) -> list[float]:
    vocabulary = shared_vocabulary(tokenizer)
    ours, theirs = [], []
    for row, script in enumerate(scripts):
        ours.append(constrain.compile(script.schema, vocabulary, extra_keys=False).matcher())
        theirs.append(
            xgrammar.GrammarMatcher(compiler.compile_json_schema(json.dumps(script.schema)))
        )
        tokens = tokenizer.encode(script.text)
        for token in tokens[: (3 + 5 * row) % len(tokens)]:
            assert ours[-1].accept(token) and theirs[-1].accept_token(token)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    logits = torch.zeros(len(scripts), len(tokenizer), dtype=dtype, device=device)
    our_mask = constrain.allocate_mask(len(scripts), vocabulary)
    constrain.fill_masks(ours, our_mask)
    their_mask = xgrammar.allocate_token_bitmask(*logits.shape)
    their_mask = their_mask if device == "cpu" else their_mask.pin_memory()

    def apply_theirs() -> None:
        xgrammar.apply_token_bitmask_inplace(logits, their_mask.to(device, non_blocking=True))

    def fill_and_apply_theirs() -> None:
        for row, matcher in enumerate(theirs):
            matcher.fill_next_token_bitmask(their_mask, row)
        apply_theirs()

    ways = [
        lambda: constrain.mask_logits(logits, ours),
        fill_and_apply_theirs,
        lambda: constrain.apply_mask(logits, our_mask),
        apply_theirs,
    ]
    return [median(seconds_of(way, device) for _ in range(_REPEATS)) for way in ways]
