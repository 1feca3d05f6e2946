"""Requests that a sound server refuses, and that must cost other clients nothing."""

import json
from collections.abc import Callable
from typing import Any

_BAD_SCHEMAS: dict[str, Any] = {
    "a malformed schema": {"type": "object", "properties": {"name": {"type": "text"}}},
    "a malformed pattern": {"type": "string", "pattern": "(["},
    "a reference to nothing": {"$ref": "#/$defs/absent"},
}
_LONG_PROMPT_WORDS = 300_000  # More than most models' context, in a body that servers still read.


def bad_bodies(
    sound: dict[str, Any], with_schema: Callable[[Any], dict[str, Any]]
) -> dict[str, bytes]:
    """Spoilt copies of a request, by name. `with_schema` gives the fields that carry a schema."""
    long_prompt = [{"role": "user", "content": "1 2 " * (_LONG_PROMPT_WORDS // 2)}]
    changes = {
        **{name: with_schema(schema) for name, schema in _BAD_SCHEMAS.items()},
        "no messages": {"messages": []},
        "a negative token limit": {"max_tokens": -1},
        "a temperature that is no number": {"temperature": "warm"},
        "a very long prompt": {"messages": long_prompt},
    }
    bodies = {name: json.dumps(sound | change).encode() for name, change in changes.items()}
    return bodies | {"a body that is not JSON": json.dumps(sound).encode()[:-1]}
