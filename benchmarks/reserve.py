"""How many valid documents a matcher with a reserve blocks, although they fit its limit."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import constrain
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.maskbench.corpus import read_records
from constrain.schema.warning import Collected

_SPARE_TOKENS = (10, 30)


def main(
    path: Annotated[Path, typer.Argument(help="MaskBench.")],
    every: Annotated[int, typer.Option(min=1, help="Take one schema in this many.")] = 1,
) -> None:
    """Only documents that are accepted without a limit count."""
    tokenizer = llama3_tokenizer()
    vocabulary = constrain.Vocabulary.from_tokenizer(tokenizer)
    documents, blocked = 0, Counter[int]()
    for record in read_records(path, every=every):
        try:
            with Collected(pass_on=False):
                grammar = constrain.compile(record["schema"], vocabulary)
        except constrain.ConstrainError:
            continue
        for value in (test["data"] for test in record["tests"] if test["valid"]):
            tokens = tokenizer.encode(json.dumps(value, ensure_ascii=False))
            if grammar.matcher().count_valid(tokens) < len(tokens):
                continue
            documents += 1
            for spare in _SPARE_TOKENS:
                matcher = grammar.matcher(max_tokens=len(tokens) + spare, reserve=True)
                blocked[spare] += matcher.count_valid(tokens) < len(tokens)
    for spare, count in blocked.items():
        print(f"With {spare} tokens to spare: {count} of {documents:,} ({count / documents:.2%})")


if __name__ == "__main__":
    typer.run(main)
