"""What each row asks of the model, and a survey of all rows."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from constrain.cli.batch.rows import InputFile, Row, as_json
from constrain.cli.batch.templates import Template
from constrain.cli.schemas import NamedSchema, find_schema, naming
from constrain.cli.terminal import CommandError, complain, describe
from constrain.replies.chats.messages import joined_parts, refuse_media
from constrain.schema.source import load_schema

_MOST_COLUMNS = 16_384  # As in a spreadsheet. Keys that differ from row to row would fill memory.


class Job(NamedTuple):
    """`error` says why it cannot be run. No schema means free text, and no source the prompt."""

    line: int = 1
    columns: dict[str, Any] = {}
    """Those that pass through."""
    prompt: str | list[dict[str, Any]] = ""
    schema: NamedSchema | None = None
    source: str | None = None
    error: str | None = None


@dataclass(kw_only=True)
class Survey:
    rows: int = 0
    columns: list[str]
    """Those that pass through, from any row."""
    has_own_schemas: bool = False
    digest: str = ""
    earlier_digest: str = ""
    """That of as many rows as an earlier run had."""


class Jobs:
    def __init__(
        self,
        file: InputFile,
        default: NamedSchema | None,
        template: Template | None,
        source: Template | None,
    ) -> None:
        self.file = file
        self.default = default
        self._template = template
        self._source = source
        self._templates = list(filter(None, (template, source)))
        self._find = lru_cache(self._found)
        # In a table, or where a template uses it, a column of that name is data like any other.
        is_data = bool(file.delimiter) or any("schema" in one.names for one in self._templates)
        self._reads_schemas = default is None or not is_data
        self._consumed = {"schema"} if self._reads_schemas and not is_data else set()
        if template is None and not file.delimiter:
            self._consumed |= {"prompt", "messages"}

    def surveyed(self, survey: Survey) -> Iterator[Job]:
        """The jobs that the survey has seen. Raises at their end if the file has other rows now."""
        digest = hashlib.blake2b(digest_size=16)
        for row in islice(self.file.rows(), survey.rows):
            job = self._job(row)
            digest.update(self._identity(row, job))
            yield job
        if digest.hexdigest() != survey.digest:
            raise CommandError(
                f"{self.file.name} was changed during the run, so the output may lack rows or "
                "answer either version; begin again with --overwrite"
            )

    def options(self) -> dict[str, str | None]:
        """What the prompts are made with."""
        given = {one.option: one.text for one in self._templates}
        return dict.fromkeys(("--template", "--source")) | given

    def survey(self, earlier_rows: int) -> Survey:
        """Raises if no row could be run."""
        survey, digest = Survey(columns=[]), hashlib.blake2b(digest_size=16)
        columns: dict[str, Any] = {}
        first_fault, has_sound_row = None, False
        for row in self.file.rows():
            job = self._job(row)
            survey.rows += 1
            columns |= dict.fromkeys(self.file.header if survey.rows == 1 else ()) | row.fields
            if len(columns) > _MOST_COLUMNS:
                raise CommandError(f"{self.file.name} has over {_MOST_COLUMNS:,} columns")
            survey.has_own_schemas |= self._has_own_schema(job)
            digest.update(self._identity(row, job))
            if survey.rows == earlier_rows:
                survey.earlier_digest = digest.hexdigest()
            has_sound_row |= job.error is None
            first_fault = first_fault or (job.error and f"line {job.line}: {job.error}")
        if not survey.rows:
            raise CommandError(f"{self.file.name} holds no prompts")
        for template in self._templates if columns else ():
            template.check(columns, self.file)
        if not has_sound_row:
            raise CommandError(f"{self.file.name}, {first_fault}")
        survey.columns = [name for name in columns if name not in self._consumed]
        survey.digest = digest.hexdigest()
        for name in get_close_matches("schema", survey.columns, cutoff=0.8):
            if "schema" in self._consumed:
                complain(f"{name!r} passes through; did you mean 'schema'?", level="warning")
        return survey

    def _has_own_schema(self, job: Job) -> bool:
        return not job.error and job.schema is not self.default

    def _identity(self, row: Row, job: Job) -> bytes:
        schema = job.schema.identity if job.schema and self._has_own_schema(job) else ""
        return f"{row.line}{row.fields!a}{schema}".encode()

    def _job(self, row: Row) -> Job:
        fields = row.fields
        columns = {name: value for name, value in fields.items() if name not in self._consumed}
        if row.error:
            return Job(row.line, columns, error=row.error)
        try:
            prompt = self._template.filled(fields) if self._template else _prompt(fields)
            source = self._source.filled(fields) if self._source else None
            return Job(row.line, columns, prompt, self._schema(fields), source)
        except Exception as error:  # whatever the fault, it is this row's alone
            return Job(row.line, columns, error=describe(error))

    def _schema(self, fields: dict[str, Any]) -> NamedSchema | None:
        if not (self._reads_schemas and "schema" in fields):
            if self.default is None:
                raise CommandError('the line has no "schema", and there is no --schema')
            return self.default
        schema = fields["schema"]
        if schema is None:
            return None
        is_name = isinstance(schema, str)
        return self._find(schema if is_name else as_json(schema), is_name)

    def _found(self, text: str, is_name: bool) -> NamedSchema:
        if is_name:
            return find_schema(text, folder=Path(self.file.name).parent)
        with naming("the schema"):
            return NamedSchema("the schema", load_schema(json.loads(text)).document)


def _prompt(fields: dict[str, Any]) -> str | list[dict[str, Any]]:
    match fields.get("prompt"), fields.get("messages"):
        case str(prompt), None:
            return prompt
        case None, [_, *_] as messages if all(map(_is_message, messages)):
            return [_with_text(message, number) for number, message in enumerate(messages, 1)]
    raise CommandError(
        'expected either "prompt", a string, or "messages", a list of objects with role and '
        "content; to make the prompt from other columns, give --template"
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
