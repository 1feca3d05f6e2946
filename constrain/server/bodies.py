"""From the bytes of a request to its fields, and from a reply to bytes."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from constrain.errors import InvalidSchema
from constrain.schema.source.json_text import without_conflicts
from constrain.server.errors import ApiError
from constrain.support.pausing import may_pause

_SCHEMA_FIELDS = ("guided_json", "response_format", "structured_outputs", "text", "tools")


def encode(body: Any) -> bytes:
    # All ASCII: some clients split events at U+2028, and an error may quote a lone surrogate.
    return json.dumps(body, separators=(",", ":")).encode()


def event(body: Any, name: str | None = None) -> bytes:
    return (f"event: {name}\n" if name else "").encode() + b"data: " + encode(body) + b"\n\n"


@dataclass(eq=False)
class _RepeatedKey(ValueError):
    """An object that gives one key two values, of which a parser would keep only the last."""

    reason: str
    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'.'.join(self.path):.200}: {self.reason}" if self.path else self.reason


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for anything but standard JSON that has one meaning."""
    is_ambiguous = False

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _RepeatedKey:
        nonlocal is_ambiguous
        may_pause()
        try:
            return without_conflicts(pairs)
        except InvalidSchema as error:
            # The parser does not say where it is, so the fault stands in for the object.
            is_ambiguous = True
            return _RepeatedKey(error.reason)

    try:
        value = json.loads(text, parse_constant=refuse, object_pairs_hook=members)
        if is_ambiguous and (fault := _find_repeated_key(value)):
            raise fault
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _find_repeated_key(value: Any) -> _RepeatedKey | None:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if fault := _find_repeated_key(member):
                return _RepeatedKey(fault.reason, (str(key), *fault.path))
    return value if isinstance(value, _RepeatedKey) else None


def parse_body(body: bytes | str) -> dict[str, Any]:
    try:
        fields = parse_json(body)
    except _RepeatedKey as error:
        field = error.path[0] if error.path else None
        code = "invalid_constraint" if field in _SCHEMA_FIELDS else None
        raise ApiError(str(error), param=field, code=code) from error
    except ValueError as error:
        raise ApiError(f"the body is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ApiError("the body must be a JSON object")
    return fields
