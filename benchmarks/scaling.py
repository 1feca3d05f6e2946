"""What ten times the size does to compile time, memory and time per token."""

import json
import multiprocessing
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

import constrain
from benchmarks.heap import heap_bytes
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.tables import figure, table

Example = tuple[Any, Any]  # a schema, and a document that is valid under it


def _properties(size: int) -> Example:
    names = [f"field_{index}" for index in range(size)]
    properties = {name: {"type": "integer", "minimum": -index} for index, name in enumerate(names)}
    return {"type": "object", "properties": properties}, dict.fromkeys(names, 1)


def _enum_members(size: int) -> Example:
    members = [f"member {index}" for index in range(size)]
    return {"type": "array", "items": {"enum": members}}, members[:: size // 100]


def _max_length(size: int) -> Example:
    return {"type": "string", "maxLength": size}, "word " * (size // 5)


def _max_items(size: int) -> Example:
    return {"type": "array", "items": {"type": "integer"}, "maxItems": size}, [*range(size)]


def _nesting(size: int) -> Example:
    schema: Any = {"type": "integer"}
    document: Any = 1
    for _ in range(size):
        schema = {"type": "object", "properties": {"child": schema}, "required": ["child"]}
        document = {"child": document}
    return schema, document


def _output_length(size: int) -> Example:
    item = {"type": "object", "properties": {"id": {"type": "integer"}, "tag": {"type": "string"}}}
    return {"type": "array", "items": item}, [{"id": id, "tag": "a word"} for id in range(size)]


_DIMENSIONS: dict[str, tuple[Callable[[int], Example], int]] = {
    "properties": (_properties, 100),
    "enum members": (_enum_members, 1000),
    "maxLength": (_max_length, 1000),
    "maxItems": (_max_items, 500),
    "nesting": (_nesting, 6),
    "output length": (_output_length, 200),
}


def _time(
    vocabulary: constrain.Vocabulary, schema: Any, token_ids: list[int], limit: int
) -> list[float]:
    """Microseconds to compile and make a matcher, and for one token."""
    mask = constrain.allocate_mask(1, vocabulary)
    start = perf_counter()
    matcher = constrain.compile(schema, vocabulary).matcher(max_tokens=limit)
    compiled = perf_counter()
    for token in token_ids:
        matcher.fill_mask(mask, 0)
        if not matcher.accept(token):
            raise RuntimeError(f"token {token} of a valid document was rejected")
    return [(compiled - start) * 1e6, (perf_counter() - compiled) * 1e6 / len(token_ids)]


def _kilobytes(
    vocabulary: constrain.Vocabulary, schema: Any, token_ids: list[int], limit: int
) -> float | None:
    """What the grammar, the matcher and their masks hold after one document."""
    constrain.compile({"type": "null"}, vocabulary)  # finishes lazy imports
    mask = constrain.allocate_mask(1, vocabulary)
    before = heap_bytes()
    grammar = constrain.compile(schema, vocabulary)
    matcher = grammar.matcher(max_tokens=limit)
    for token in token_ids:
        matcher.fill_mask(mask, 0)
        matcher.accept(token)
    after = heap_bytes()
    return None if before is None or after is None else (after - before) / 1000


def main(
    repeats: Annotated[int, typer.Option(min=1)] = 3,
    spare_tokens: Annotated[
        int, typer.Option(min=0, help="The token limit is each document's length plus this.")
    ] = 200,
) -> None:
    """Print the best of a few runs, each with a Llama 3 vocabulary that has cached nothing."""
    tokenizer = llama3_tokenizer()
    vocabulary = constrain.Vocabulary.from_tokenizer(tokenizer)
    pickled = pickle.dumps(vocabulary)
    # In the process that measures memory, Python's own objects must come from `malloc`, too.
    os.environ["PYTHONMALLOC"] = "malloc"
    lines = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name, (build, base) in track(_DIMENSIONS.items(), console=Console(stderr=True)):
            figures = []
            for size in (base, 10 * base):
                schema, document = build(size)
                token_ids = tokenizer.encode(json.dumps(document), add_special_tokens=False)
                request = schema, token_ids, len(token_ids) + spare_tokens
                runs = [_time(pickle.loads(pickled), *request) for _ in range(repeats)]
                memory = pool.submit(_kilobytes, vocabulary, *request).result()
                figures.append([*map(min, zip(*runs, strict=True)), memory])
            cells = [_growth(small, large) for small, large in zip(*figures, strict=True)]
            lines.append([f"{name}, {base} to {10 * base}", *cells])
    headers = ["", "compile, µs", "token, µs", "memory, kB"]
    Console(width=120).print(table("At ten times the size", headers, lines))


def _growth(small: float | None, large: float | None) -> str:
    return f"{figure(small)} to {figure(large)} (×{large / small:.1f})" if small and large else "-"


if __name__ == "__main__":
    typer.run(main)
