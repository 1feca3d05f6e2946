"""Read the JSON Lines file of a batch run."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from constrain.cli.files import read_text
from constrain.cli.schemas import NamedSchema, find_schema, naming
from constrain.cli.terminal import CommandError, describe
from constrain.errors import InvalidSchema
from constrain.replies.chats.messages import joined_parts, refuse_media
from constrain.schema.source import load_schema
from constrain.schema.source.json_text import without_conflicts
from constrain.support.text import as_text

_KEYS = ("prompt", "messages", "schema", "id")


@dataclass(frozen=True, kw_only=True)
class InputLine:
    """One line of the file. `error` says why it cannot be run. No schema means free text."""

    line: int = 1
    identifier: Any = None
    prompt: str | list[dict[str, Any]] = ""
    schema: NamedSchema | None = None
    error: str | None = None


def read_jobs(path: Path, default: NamedSchema | None) -> list[InputLine]:
    find = cache(partial(find_schema, folder=path.parent))
    text = read_text(path)
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        raise CommandError(f"{path} is a JSON array; put each prompt on a line of its own instead")
    jobs = []
    # Not `splitlines`, which also splits at characters that JSON strings may hold, such as U+2028.
    # Files that were joined keep their byte-order marks.
    lines = map(as_text, text.split("\n"))
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        job = InputLine(line=number)
        try:
            fields = _fields(line)
            job = replace(job, identifier=fields.get("id"))
            job = replace(job, prompt=_prompt(fields), schema=_schema(fields, default, find))
        except Exception as error:  # whatever the fault, it is this line's alone
            job = replace(job, error=describe(error))
        jobs.append(job)
    if not jobs:
        raise CommandError(f"{path} holds no prompts")
    return jobs


def _fields(line: str) -> dict[str, Any]:
    try:
        value = json.loads(line, object_pairs_hook=without_conflicts)
        json.dumps(value, allow_nan=False)  # An id is written back, and has to stay JSON.
    except json.JSONDecodeError as error:
        raise CommandError(
            f"not JSON at column {error.colno} ({error.msg}); each line must be a whole JSON "
            'string in quotes, or an object such as {"prompt": "..."}'
        ) from error
    except InvalidSchema as error:
        raise CommandError(error.reason) from error
    except (RecursionError, ValueError) as error:
        raise CommandError(f"cannot be read: {error}") from error
    if not isinstance(value, str | dict):
        raise CommandError(f"expected a string or an object, not {type(value).__name__}")
    return {"prompt": value} if isinstance(value, str) else value


def _prompt(fields: dict[str, Any]) -> str | list[dict[str, Any]]:
    # A misspelt "schema" would otherwise fall back on --schema without a word.
    if unknown := [key for key in fields if key not in _KEYS]:
        raise CommandError(f"unknown key {unknown[0]!r}; a line may have {', '.join(_KEYS)}")
    match fields.get("prompt"), fields.get("messages"):
        case str(prompt), None:
            return prompt
        case None, [_, *_] as messages if all(map(_is_message, messages)):
            return [_with_text(message, number) for number, message in enumerate(messages, 1)]
    raise CommandError(
        'expected either "prompt", a string, or "messages", a list of objects with role and content'
    )


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and "role" in message and "content" in message


def _with_text(message: dict[str, Any], number: int) -> dict[str, Any]:
    try:
        refuse_media(message)
        content = joined_parts(message["content"])
    except ValueError as error:
        raise CommandError(f"message {number}: {error}") from error
    if content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str):
        raise CommandError(
            f"the content of message {number} is {json.dumps(content):.60}, not text"
        )
    return message | {"content": content}


def _schema(
    fields: dict[str, Any], default: NamedSchema | None, find: Callable[[str], NamedSchema]
) -> NamedSchema | None:
    if "schema" not in fields:
        if default is None:
            raise CommandError('the line has no "schema", and there is no --schema')
        return default
    schema = fields["schema"]
    if isinstance(schema, str):
        return find(schema)
    with naming("the schema"):
        return None if schema is None else NamedSchema("the schema", load_schema(schema).document)
