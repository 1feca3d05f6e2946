"""Tells the kinds of schema apart, and takes each through JSON text to a document."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from constrain.errors import InvalidSchema, LimitExceeded
from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.source.bulk import Budget, check_size
from constrain.schema.source.json_text import parse_json, write_json
from constrain.schema.source.wrappers import unwrapped
from constrain.support.text import as_text


@dataclass(frozen=True)
class Source:
    """A schema that no caller can still edit.

    `convert` loads a JSON text into the Python type that the schema came from, if any, or raises
    `InvalidOutput`. Equal keys mean equal documents in the same key order, whatever their types.
    """

    document: dict[str, Any] | bool
    convert: Callable[[str], Any] | None = None
    key: bytes = b""
    python_type: Any = None

    def argument(self) -> Any:
        """What to pass as a schema to get this source again."""
        if self.convert:
            return self.python_type
        return parse_json(self.key.decode("utf-8", "surrogatepass"))


def json_schema(schema: Any) -> dict[str, Any] | bool:
    """The JSON Schema that a Python type is compiled as, for sending to a server.

    Pydantic's own is looser than its validators: it allows any string for a `Decimal`.
    """
    return load_schema(schema).document


def load_schema(schema: Any, limits: Limits = DEFAULT_LIMITS) -> Source:
    """Read a dict, a bool, JSON text, a JSON or YAML file, or any type that Pydantic knows."""
    return load_within(schema, Budget(limits))


def load_within(schema: Any, budget: Budget, *, unwrap: bool = True) -> Source:
    convert = None
    try:
        if is_parsed := type(schema) is dict or isinstance(schema, bool | Mapping):
            text = write_json(schema, budget)
        elif isinstance(schema, str):
            text = as_text(schema)
        elif isinstance(schema, bytes | bytearray):
            text = _decode(schema, budget.limits)
        elif isinstance(schema, os.PathLike):
            text = _read(Path(schema), budget)
        elif schema is None or isinstance(schema, int | float | list | tuple | set):
            raise _not_a_schema(schema)
        else:
            from constrain.schema.source.python_types import TypeLoader

            convert = TypeLoader(schema)
            text = write_json(convert.schema, budget)
        key = text.encode("utf-8", "surrogatepass")
        budget.admit_text(key)
        document = parse_json(text, may_repeat_keys=not (convert or is_parsed))
        if type(document) not in (dict, bool):
            raise _not_a_schema(document)
        budget.admit_document(document)
        document = unwrapped(document) if unwrap else document
        return Source(document, convert, key, schema if convert else None)
    except RecursionError:
        raise LimitExceeded("the schema is nested too deeply to read, or contains itself") from None


def _not_a_schema(value: Any) -> InvalidSchema:
    found = "null or an empty file" if value is None else type(value).__name__
    if isinstance(value, list | tuple | set) and value and all(type(one) is str for one in value):
        found += "; for one of several labels, pass constrain.Choice(labels)"
    return InvalidSchema(f"a schema is an object or a boolean, not {found}")


def _read(path: Path, budget: Budget) -> str:
    limits = budget.limits
    try:
        with path.open("rb") as file:
            text = _decode(file.read(limits.schema_bytes + 1), limits)
    except OSError as error:
        raise InvalidSchema(f"cannot read {path}: {error.strerror}") from error
    if path.suffix.lower() not in (".yaml", ".yml"):
        return text
    from constrain.schema.source.yaml_text import parse_yaml

    return write_json(parse_yaml(text, budget), budget)


def _decode(data: bytes | bytearray, limits: Limits) -> str:
    check_size(len(data), limits)
    try:
        return as_text(data)
    except UnicodeDecodeError as error:
        raise InvalidSchema(f"the schema is not {error.encoding} at byte {error.start}") from None
