"""The rows of a JSON Lines, CSV or TSV file. A fault in one is that row's alone."""

import codecs
import csv
import json
import re
import shutil
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterator, ValuesView
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, TextIO

from constrain.cli.terminal import CommandError
from constrain.errors import InvalidSchema
from constrain.schema.source.json_text import without_conflicts
from constrain.support.text import as_text

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip", ".xz", ".bz2", ".zst")
_LONGEST_CELL = 2**22  # So that a quote which is never closed does not take in the whole file.
# No decoder gives this character, so it can mark the bytes that are not text.
_UNDECODED = "\udcff"
codecs.register_error("constrain.mark", lambda error: (_UNDECODED, error.end))


class Row(NamedTuple):
    line: int
    """The line on which it begins."""
    fields: dict[str, Any]
    error: str | None = None


class Number(float):
    """It keeps its spelling, so that 19.90 passes through as 19.90."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


class Unnamed(str):
    """Stands for a column that has no name in the header."""


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{as_json(key)}: {as_json(member)}" for key, member in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    return value.text if isinstance(value, Number) else _ENCODER.encode(value)


def as_cell(value: Any) -> str:
    """A value as it stands in a prompt or a table."""
    return value if isinstance(value, str) else "" if value is None else as_json(value)


def delimiter_of(path: Path, given: str | None) -> str | None:
    """None for JSON Lines. `given` takes the place of a comma."""
    ending = path.suffix.lower()
    if ending in _OTHER_FORMATS:
        raise CommandError(f"{path}: a {ending} file is not supported; use CSV, TSV or JSON Lines")
    return given if given and ending == ".csv" else _DELIMITERS.get(ending)


@contextmanager
def opened_input(path: Path, encoding: str | None, delimiter: str | None) -> Iterator["InputFile"]:
    """A pipe can be read only once, so it is copied to a temporary file."""
    delimiter = delimiter_of(path, delimiter)
    if str(path) != "-" and path.is_file():
        yield InputFile(str(path), path, encoding, delimiter)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        pipe = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
        with pipe as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield InputFile(str(path), copy, encoding, delimiter)


@dataclass
class InputFile:
    name: str
    path: Path
    encoding: str | None
    delimiter: str | None
    header: list[str] = field(default_factory=list)
    """That of a table, once its rows have been begun."""

    def rows(self) -> Iterator[Row]:
        if self.encoding is None:
            with self.path.open("rb") as file:  # UTF-16 says so itself, as in every other file.
                self.encoding = json.detect_encoding(file.read(4)).removesuffix("-sig")
        newline = "" if self.delimiter else None
        try:
            with self.path.open(
                encoding=self.encoding, errors="constrain.mark", newline=newline
            ) as file:
                yield from self._table(file) if self.delimiter else self._json_lines(file)
        except (LookupError, UnicodeError) as error:
            raise CommandError(f"{self.name} cannot be read as {self.encoding}: {error}") from error

    def _undecoded(self) -> str:
        return f"the text is not {self.encoding}; name its encoding, as in --encoding cp1252"

    def _json_lines(self, file: TextIO) -> Iterator[Row]:
        first = last = ""
        for number, saved in enumerate(file, start=1):
            line = as_text(saved)  # Files that were joined keep their byte-order marks.
            if not line.strip():
                continue
            last = line.strip()
            first = first or last
            try:
                row = Row(number, _fields(line.replace(_UNDECODED, "\ufffd")))
            except CommandError as error:
                row = Row(number, {}, str(error))
            yield row._replace(error=self._undecoded()) if _UNDECODED in line else row
        if first.startswith("[") and last.endswith("]"):
            raise CommandError(f"{self.name} is a JSON array; put each row on a line of its own")
        if first == "{":
            raise CommandError(f"{self.name} has an object over several lines; put each on one")

    def _table(self, file: TextIO) -> Iterator[Row]:
        assert self.delimiter
        records = _records(file, self.delimiter)
        if (first := next(records, None)) is None:
            return
        self.header = header = self._checked_header(*first)
        for line, cells, error in records:
            if len(cells) > 1 and cells == first[1]:
                continue  # Files that were joined keep their headers.
            if any(_UNDECODED in cell for cell in cells):
                error = self._undecoded()
                cells = [cell.replace(_UNDECODED, "\ufffd") for cell in cells]
            elif not error and (len(cells) < len(header) or any(cells[len(header) :])):
                error = (
                    f"the row has {len(cells)} cell{'s' * (len(cells) != 1)}, "
                    f"but the header has {len(header)}; "
                    f"a cell with {self.delimiter!r} or a line break needs quotes"
                )
            yield Row(line, dict(zip(header, cells, strict=False)), error)

    def _checked_header(self, line: int, names: list[str], error: str | None) -> list[str]:
        if any(_UNDECODED in name for name in names):
            error = self._undecoded()
        elif len(names) == 1 and (others := re.findall(r"[;\t|]|,(?! )", names[0])):
            shown = "tab" if others[0] == "\t" else repr(others[0])
            renamed = "" if self.name.lower().endswith(".csv") else "a .csv file and "
            error = (
                f"the header has no {self.delimiter!r}; "
                f"if {others[0]!r} is between the cells, give {renamed}--delimiter {shown}"
            )
            if names[0].startswith("sep="):
                error = f"{names[0]!r} is not a header; remove it, and give --delimiter {shown}"
        elif twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
            error = f"the header has the column {twice[0]!r} twice"
        if error:
            raise CommandError(f"{self.name}, line {line}: {error}")
        return [name or Unnamed(f"column {place}") for place, name in enumerate(names, start=1)]


def _records(file: TextIO, delimiter: str) -> Iterator[tuple[int, list[str], str | None]]:
    """The line and the cells of each row that is not blank, or else its fault.

    A stray quote makes the reader run on into later rows. Their lines are then read again.
    """
    csv.field_size_limit(_LONGEST_CELL)
    taken: list[str] = []
    returned: deque[str] = deque()

    def next_line() -> str:
        taken.append(returned.popleft() if returned else file.readline())
        return taken[-1] if len(taken) > 1 else as_text(taken[-1])

    line, columns = 1, 0
    while True:
        taken.clear()
        try:
            cells = next(csv.reader(iter(next_line, ""), delimiter=delimiter, strict=True))
            if delimiter == "\t" and _are_rows(taken, columns):
                raise csv.Error
        except StopIteration:
            return
        except csv.Error as error:
            returned.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = as_text(taken[0]).rstrip("\r\n").split(delimiter)
            # Many programs write TSV with no quoting at all, so that a quote is just text.
            fault = f'a cell that begins with " has to end with one, and double any other ({error})'
            yield line, cells, None if delimiter == "\t" else fault
        else:
            if any(map(str.strip, cells)):
                columns = columns or len(cells)
                yield line, cells, None
        line += len(taken)


def _are_rows(lines: list[str], columns: int) -> bool:
    """Whether a quote in one row of unquoted TSV has paired up with one in a later row."""
    tabs = {line.count("\t") for line in lines if line.strip()}
    return len(lines) > 1 and tabs == {columns - 1} != {0}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON; write null")


_ENCODER = json.JSONEncoder(ensure_ascii=False)
_DECODER = json.JSONDecoder(
    object_pairs_hook=without_conflicts, parse_float=Number, parse_constant=_refuse
)
_DEEPEST = 200  # Whatever passes through has to be written again.


def _fields(line: str) -> dict[str, Any]:
    try:
        value = _DECODER.decode(line)
        if line.count("[") + line.count("{") > _DEEPEST:
            _check_depth(value)
    except json.JSONDecodeError as error:
        raise CommandError(
            f"not JSON at column {error.colno} ({error.msg}); each line must be a JSON string in "
            'quotes or an object such as {"prompt": "..."}, unless the file is a .csv or a .tsv'
        ) from error
    except InvalidSchema as error:
        raise CommandError(error.reason) from error
    except (RecursionError, ValueError) as error:
        raise CommandError(f"cannot be read: {error}") from error
    if not isinstance(value, str | dict):
        raise CommandError(f"expected a string or an object, not {type(value).__name__}")
    return {"prompt": value} if isinstance(value, str) else value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(_DEEPEST):
        containers = (one.values() if isinstance(one, dict) else one for one in level)
        level = [
            member for one in containers if isinstance(one, list | ValuesView) for member in one
        ]
    if level:
        raise ValueError(f"it nests over {_DEEPEST} deep")
