"""From whatever a caller passes as a schema to a private JSON document."""

import json
import math
import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from constrain.errors import InvalidSchema, LimitExceeded
from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.bulk import check_bulk
from constrain.schema.drafts import ASSERTING_KEYWORDS


@dataclass(frozen=True)
class Source:
    """A schema that no caller can still edit.

    `convert` loads a JSON text into the Python type that the schema came from, if any, or raises
    `InvalidOutput`. Equal keys mean equal documents in the same key order, whatever their types.
    """

    document: dict[str, Any] | bool
    convert: Callable[[str], Any] | None = None
    key: bytes = b""


def load_schema(schema: Any, limits: Limits = DEFAULT_LIMITS, *, unwrap: bool = True) -> Source:
    """Read a dict, a bool, JSON text, a JSON or YAML file, or any type that Pydantic knows."""
    convert = None
    try:
        if isinstance(schema, dict | bool | Mapping):
            text = _serialize(schema, limits)
        elif isinstance(schema, str):
            text = schema
        elif isinstance(schema, bytes | bytearray):
            text = _decode(schema, limits)
        elif isinstance(schema, os.PathLike):
            text = _read(Path(schema), limits)
        elif schema is None or isinstance(schema, int | float | list | tuple | set):
            raise _not_a_schema(schema)
        else:
            from constrain.schema.python_types import TypeLoader

            convert = TypeLoader(schema)
            text = _serialize(convert.schema, limits)
        key = text.encode("utf-8", "surrogatepass")
        _check_size(len(key), limits)
        text = text.removeprefix("\ufeff")
        # Only a text that someone wrote can repeat a key.
        decoder = _DECODER if convert or isinstance(schema, Mapping) else _WARY_DECODER
        check_bulk(key, limits, lambda: _parse(text, _DECODER))
        document = _parse(text, decoder)
        if not isinstance(document, dict | bool):
            raise _not_a_schema(document)
        return Source(_unwrap(document) if unwrap else document, convert, key)
    except RecursionError:
        raise LimitExceeded("the schema is nested too deeply to read, or contains itself") from None


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.schema_bytes:
        raise LimitExceeded(f"the schema is over Limits.schema_bytes ({limits.schema_bytes:,})")


def _not_a_schema(value: Any) -> InvalidSchema:
    found = "null or an empty file" if value is None else type(value).__name__
    return InvalidSchema(f"a schema is an object or a boolean, not {found}")


def _read(path: Path, limits: Limits) -> str:
    try:
        with path.open("rb") as file:
            text = _decode(file.read(limits.schema_bytes + 1), limits)
    except OSError as error:
        raise InvalidSchema(f"cannot read {path}: {error.strerror}") from error
    if path.suffix.lower() not in (".yaml", ".yml"):
        return text
    from constrain.schema.yaml_reader import parse_yaml

    return _serialize(parse_yaml(text), limits)


def _decode(data: bytes | bytearray, limits: Limits) -> str:
    _check_size(len(data), limits)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidSchema(f"the schema is not {error.encoding} at byte {error.start}") from None


def _refuse_number(spelling: str) -> NoReturn:
    raise ValueError(f"{spelling[:40]} is not a finite number")


def _parse_float(spelling: str) -> float:
    number = float(spelling)
    return number if math.isfinite(number) else _refuse_number(spelling)


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if members[key] != value:
            raise InvalidSchema(f"the key {key!r:.80} is given twice, with different values")
    return members


_DECODER = json.JSONDecoder(parse_float=_parse_float, parse_constant=_refuse_number)
_WARY_DECODER = json.JSONDecoder(
    parse_float=_parse_float, parse_constant=_refuse_number, object_pairs_hook=_without_conflicts
)
_ENCODER = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,
    allow_nan=False,
    separators=(",", ":"),
    default=_as_dict,
)


def _parse(text: str, decoder: json.JSONDecoder) -> Any:
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if cause := _likely_cause(text, error.pos):
            reason += f"; {cause}"
    except ValueError as error:
        reason = str(error)
    raise InvalidSchema(f"the schema is not JSON: {reason}")


def _likely_cause(text: str, position: int) -> str | None:
    if not text.strip():
        return "it is empty"
    if text.endswith((".json", ".yaml", ".yml")):
        return "to read a file, pass a pathlib.Path"
    # From version 3.13 on, Python names this one itself.
    if text[:position].rstrip().endswith(",") and text.startswith(("}", "]"), position):
        return "JSON allows no trailing comma"
    return next((cause for mark, cause in _NOT_JSON if text.startswith(mark, position)), None)


_NOT_JSON = (
    ("```", "remove the Markdown fence"),
    (("//", "/*", "#"), "JSON has no comments"),
    (("'", "“", "”"), "JSON strings take straight double quotes"),
    (("True", "False", "None"), "JSON has true, false and null"),
)


class _Meter:
    """A file that only counts what is written to it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = 0

    def write(self, data: Any) -> None:
        self._size += len(data)
        # A pickle of plain values is at most three times as long as their JSON.
        _check_size(self._size // 3, self._limits)


def _serialize(value: Any, limits: Limits) -> str:
    # Shared parts, such as YAML aliases, can double in size at each level. The JSON encoder cannot
    # be stopped, but a pickler without a memo walks the same tree at C speed and can.
    pickler = pickle.Pickler(_Meter(limits), protocol=4)
    pickler.fast = True
    with suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
        pickler.dump(value)
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise _locate(value, "") or InvalidSchema(f"the schema is not JSON: {error}") from None


def _locate(value: Any, pointer: str) -> InvalidSchema | None:
    """Find the value that the encoder refused."""
    if isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            step = str(key).replace("~", "~0").replace("/", "~1")
            if error := _locate(each, f"{pointer}/{step}"):
                return error
    elif isinstance(value, float) and not math.isfinite(value):
        return InvalidSchema(f"{value} is not a finite number", pointer)
    elif not isinstance(value, str | int | float | None):
        return InvalidSchema(f"{type(value).__name__} is not a JSON type", pointer)
    return None


_PAYLOADS = (
    "response_format",
    "json_schema",
    "function",
    "schema",
    "parameters",
    "input_schema",
    "inputSchema",
)
_SCHEMA_KEYS = ASSERTING_KEYWORDS | {"$schema", "$id", "$defs", "definitions"}


def _holds_schema(value: Any) -> bool:
    return isinstance(value, dict | bool) or (isinstance(value, str) and value.startswith("{"))


def _unwrap(document: Any) -> dict[str, Any] | bool:
    """Take a schema out of a `response_format` or a tool definition.

    A wrapper has a `type` that no schema may have, or no keyword that asserts anything.
    """
    around = ""
    while isinstance(document, dict):
        kind = document.get("type")
        if kind == "json_object":
            return _unwrap(document.get("schema", {"type": "object"}))
        if kind not in ("json_schema", "function") and not _SCHEMA_KEYS.isdisjoint(document):
            return document
        payload = next((key for key in _PAYLOADS if _holds_schema(document.get(key))), "")
        if payload:
            document, around = document[payload], payload
            if isinstance(document, str):
                raise InvalidSchema(f"{payload!r} holds JSON text, where an object belongs")
        elif "function" in (kind, around):  # A tool that takes no arguments.
            return {"type": "object", "additionalProperties": False}
        elif kind == "json_schema" or (around == "json_schema" and "name" in document):
            raise InvalidSchema("the json_schema wrapper holds no schema")
        else:
            return document
    if isinstance(document, bool):
        return document
    raise _not_a_schema(document)
