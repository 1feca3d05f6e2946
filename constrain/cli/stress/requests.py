"""What the harness asks, and what a target gives back."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from constrain.grammar.constraints import ContextFree

# Several scripts, quotes and backslashes, to draw out partial characters and escapes.
_SUBJECTS = (
    'The parcel came two days late, but the "deluxe" kettle works well.',
    "Отличный магазин, доставили быстро, всё работает.",
    "東京の天気は晴れで、明日は大阪へ行きます。",
    "서울에서 산 노트북이 아주 마음에 듭니다.",
    "Back up C:\\Users\\shared on 29 February at 09:30 🎉",
    "Crème brûlée, 4,50 € la pièce, livrée à Besançon.",
)
_LONGEST_QUOTED_SCHEMA = 1000  # Characters. A longer one could fill a small model's context.


@dataclass(frozen=True, kw_only=True)
class StressRequest:
    index: int
    seed: int
    schema_name: str
    schema: Any
    prompt: str
    max_tokens: int


@dataclass(frozen=True, kw_only=True)
class Response:
    """`hit_limit` says that the target stopped at the token limit, and `error` that it failed."""

    text: str = ""
    hit_limit: bool = False
    error: str | None = None


class Target(Protocol):
    """Something that answers requests. It is called from many threads."""

    @property
    def is_repeatable(self) -> bool:
        """Whether a request must get the same reply whatever runs beside it."""

    def answer(self, requests: Sequence[StressRequest]) -> list[Response]:
        """One reply for each request of a batch."""


def make_requests(
    schemas: Mapping[str, Any], *, count: int, seed: int, max_tokens: int
) -> list[StressRequest]:
    """`count` requests that take turns among the named schemas."""
    if not schemas:
        raise ValueError("a stress run needs at least one schema")
    generator = random.Random(seed)
    prompts = {name: _prompts(schema) for name, schema in schemas.items()}
    names = list(schemas)
    requests = []
    for index in range(count):
        name = names[index % len(names)]
        requests.append(
            StressRequest(
                index=index,
                seed=generator.getrandbits(31),
                schema_name=name,
                schema=schemas[name],
                prompt=generator.choice(prompts[name]),
                max_tokens=max_tokens,
            )
        )
    return requests


def _prompts(schema: Any) -> list[str]:
    if isinstance(schema, ContextFree):
        hint = f" Follow this grammar:\n{schema.text}" * (
            len(schema.text) <= _LONGEST_QUOTED_SCHEMA
        )
        return [f"{subject}\n\nDescribe that.{hint}" for subject in _SUBJECTS]
    quoted = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    hint = f" Follow this schema: {quoted}" if len(quoted) <= _LONGEST_QUOTED_SCHEMA else ""
    return [f"{subject}\n\nDescribe that in JSON.{hint}" for subject in _SUBJECTS]
