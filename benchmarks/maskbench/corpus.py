"""Read MaskBench cases and cut their documents into tokens."""

import json
import lzma
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

TAG = "structural_tag"


class CorpusError(Exception):
    """The path does not hold MaskBench cases."""


@dataclass(frozen=True)
class Document:
    valid: bool
    token_ids: list[int]  # ends with EOS


@dataclass(frozen=True)
class GrammarText:
    """It stands in a case where a schema would."""

    text: str
    syntax: str


@dataclass(frozen=True)
class Case:
    id: str
    schema: Any
    documents: list[Document]


def read_records(path: Path, *, every: int = 1, only: str = "") -> list[dict[str, Any]]:
    """Every `every`th `{id, schema, tests}` record, of those whose id contains `only`."""
    records = (record for record in _records(path) if only in record["id"])
    chosen = list(islice(records, 0, None, every))
    if not chosen:
        raise CorpusError(f"no case found in {path}")
    return chosen


def tokenize(record: dict[str, Any], tokenizer: Any) -> Case:
    documents = []
    for test in record["tests"]:
        # A lone surrogate has no UTF-8 form, and `backslashreplace` writes its JSON escape.
        text = json.dumps(test["data"], ensure_ascii=False).encode(errors="backslashreplace")
        ids = tokenizer.encode(text.decode(), add_special_tokens=False, split_special_tokens=True)
        documents.append(Document(test["valid"], [*ids, tokenizer.eos_token_id]))
    return Case(record["id"], record["schema"], documents)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    try:
        if path.is_dir():
            for file in sorted(path.glob("*.json")):
                yield _parse(file.read_bytes(), place=str(file), name=file.stem)
            return
        with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    yield _parse(line, place=f"{path}, line {number}", name=str(number))
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise CorpusError(f"cannot read {path}: {error}") from error


def _parse(text: bytes, *, place: str, name: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
        tests = [{"valid": test["valid"], "data": test["data"]} for test in record.get("tests", [])]
        return {"id": str(record.get("id", name)), "schema": record["schema"], "tests": tests}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorpusError(
            f"{place} is not of the form {{schema, tests: [{{valid, data}}]}}: {error!r}"
        ) from error
