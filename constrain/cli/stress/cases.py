"""Save each failure as a file from which it can be run again."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from constrain.cli.stress.harness import Outcome, Run
from constrain.cli.stress.requests import StressRequest
from constrain.grammar.constraints import ContextFree


@dataclass(frozen=True, kw_only=True)
class Case:
    """A failed request with those that ran beside it, since they may be the cause."""

    requests: list[StressRequest]
    concurrency: int
    batch_size: int


class _SavedRequest(BaseModel):
    index: int
    seed: int = Field(ge=0)
    schema_name: str
    prompt: str
    max_tokens: PositiveInt


class _SavedCase(BaseModel):
    concurrency: PositiveInt
    batch_size: PositiveInt
    schemas: dict[str, Any]
    grammars: dict[str, ContextFree] = {}
    requests: list[_SavedRequest] = Field(min_length=1)


def save_failures(run: Run, folder: Path, *, target: str) -> list[Path]:
    """Write a file for each request that failed in either pass. `target` is only a reminder."""
    paths = []
    window = run.concurrency * run.batch_size
    for position, outcome in enumerate(run.concurrent):
        alone = run.sequential[position] if run.sequential else None
        if not outcome.failed and not (alone and alone.failed):
            continue
        start = position - position % window
        requests = [neighbour.request for neighbour in run.concurrent[start : start + window]]
        schemas = {request.schema_name: request.schema for request in requests}
        grammars = {name: one for name, one in schemas.items() if isinstance(one, ContextFree)}
        case = {
            "target": target,
            "failed_request": outcome.request.index,
            "schema_name": outcome.request.schema_name,
            "concurrent": _finding(outcome),
            "sequential": _finding(alone) if alone else None,
            "concurrency": run.concurrency,
            "batch_size": run.batch_size,
            "schemas": {name: one for name, one in schemas.items() if name not in grammars},
            "grammars": {name: asdict(one) for name, one in grammars.items()},
            "requests": [_SavedRequest(**vars(request)).model_dump() for request in requests],
        }
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"request-{outcome.request.index}-{outcome.request.seed}.json"
        # A broken reply may hold a lone surrogate, whose Python escape is also its JSON one.
        text = json.dumps(case, ensure_ascii=False, indent=1)
        path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        paths.append(path)
    return paths


def _finding(outcome: Outcome) -> dict[str, Any]:
    return {"verdict": outcome.verdict.value, "reason": outcome.reason, **asdict(outcome.reply)}


def load_case(path: Path) -> Case:
    try:
        saved = _SavedCase.model_validate(json.loads(path.read_bytes()))
        schemas = saved.schemas | saved.grammars
        requests = [
            StressRequest(schema=schemas[request.schema_name], **request.model_dump())
            for request in saved.requests
        ]
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"]))
        raise ValueError(f"{path} is not a saved failure: {first['msg']} (at /{place})") from error
    except KeyError as error:
        raise ValueError(f"{path} is not a saved failure: it lacks the schema {error}") from error
    except ValueError as error:
        raise ValueError(f"{path} is not a saved failure: {error}") from error
    return Case(requests=requests, concurrency=saved.concurrency, batch_size=saved.batch_size)
