"""How the output spells a row: the input's columns, and the finding beside them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from constrain.cli.batch.fields import Fields
from constrain.cli.batch.jobs import Job
from constrain.cli.batch.rows import Unnamed, as_cell, as_json

Finding = dict[str, Any]
"""What is known of one row's answer, under some of `_KEYS`."""

_KEYS = (
    "value",
    "closed_early",
    "forced",
    "conflicts",
    "left_out",
    "spans",
    "confidence",
    "scores",
)
_KEYS_OF_A_FAILURE = ("error", "text")
_FORMULA = re.compile(r"\s*[=+@-].", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*")
# What lets a formula do harm: a function, another program as in `cmd|...!A0`, or another file.
_ACTION = re.compile(r"^\s*=|[^\W\d]\d*+\s*+\(|\||!\S")


class Outcome(NamedTuple):
    line: int
    has_failed: bool
    needs_a_look: bool


def outcome_of(line: int, finding: Finding) -> Outcome:
    is_overruled = bool(finding.get("forced") or finding.get("conflicts"))
    return Outcome(line, bool(finding.get("error")), is_overruled)


class Format(Protocol):
    header: bytes
    names: dict[str, str]
    """The name in the output of each thing that we add."""

    def fitted(self, finding: Finding) -> Finding:
        """With an error, if the value has no place in this format."""

    def written(self, job: Job, finding: Finding) -> bytes: ...

    def whole_rows(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """It leaves out a last one that was cut off."""

    def may_begin_a_row(self, rest: bytes) -> bool:
        """Whether what `whole_rows` has left out can be one row that was cut off."""

    def outcome(self, row: bytes) -> Outcome:
        """For a row that is not ours, it raises ValueError, TypeError or LookupError."""


def _free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The input's columns keep their names, so ours give way."""
    names, used = [], set(taken)
    for name in wanted:
        while name in used:
            name = f"result_{name}"
        names.append(name)
        used.add(name)
    return names


class JsonLines:
    header = b""

    def __init__(self, columns: Sequence[str]) -> None:
        keys = ("line", *_KEYS, *_KEYS_OF_A_FAILURE)
        self.names = dict(zip(keys, _free_names(keys, columns), strict=True))

    def fitted(self, finding: Finding) -> Finding:
        return finding

    def written(self, job: Job, finding: Finding) -> bytes:
        ours = {self.names[key]: value for key, value in finding.items()}
        members = (
            as_json({self.names["line"]: job.line, **job.columns}),
            json.dumps(ours, ensure_ascii=False),
        )
        return _encoded(f"{members[0][:-1]}, {members[1][1:]}\n")

    def whole_rows(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return (line for line in lines if line.endswith(b"\n"))

    def may_begin_a_row(self, rest: bytes) -> bool:
        opening = f'{{"{self.names["line"]}": '.encode()
        return opening.startswith(rest[: len(opening)]) and b"\r" not in rest

    def outcome(self, row: bytes) -> Outcome:
        record = json.loads(row)
        line = record[self.names["line"]]
        return outcome_of(line, {key: record.get(name) for key, name in self.names.items()})


class Table:
    """Each field has a column, and `value` takes whatever has none."""

    def __init__(
        self,
        columns: Sequence[str],
        delimiter: str,
        fields: Fields,
        *,
        has_spans: bool,
        has_confidence: bool,
        labels: Sequence[str],
    ) -> None:
        self._columns, self._delimiter, self._fields = columns, delimiter, fields
        self._has_confidence, self._labels = has_confidence, labels
        self._notes = ["line", "forced", "conflicts", "left_out", *["spans"] * has_spans, "error"]
        ours = [*fields.names, *["value"] * fields.may_be_more]
        if has_confidence:
            ours += [f"confidence_{name}" for name in fields.names]
            ours += ["confidence"] * fields.may_be_more
        ours += [*(f"score_{label}" for label in labels), *self._notes]
        names = _free_names(ours, columns)
        self.names = dict(zip(ours, names, strict=True))
        shown = ("" if isinstance(name, Unnamed) else name for name in columns)
        self.header = self._row(shown, names)

    def fitted(self, finding: Finding) -> Finding:
        _, rest = self._split(finding.get("value"))
        if rest is None or self._fields.may_be_more:
            return finding
        return finding | {"error": f"there is no column for {as_json(rest)}; use JSON Lines"}

    def written(self, job: Job, finding: Finding) -> bytes:
        names, may_be_more = self._fields
        members, rest = self._split(finding.get("value"))
        error = finding.get("error")
        if "text" in finding:
            error = f"{error}; the text was {as_json(finding['text'])}"
        cells = [*map(members.get, names), *[rest] * may_be_more]
        if self._has_confidence:
            cells += self._confidences(finding.get("confidence", {}))
        cells += map(finding.get("scores", {}).get, self._labels)
        notes = {**finding, "line": job.line, "error": error}
        cells += (notes.get(key) or None for key in self._notes)
        return self._row(map(job.columns.get, self._columns), cells)

    def whole_rows(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        row, quotes = [], 0
        for line in lines:
            row.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):  # Otherwise the break is within a cell.
                yield b"".join(row)
                row.clear()

    def may_begin_a_row(self, rest: bytes) -> bool:
        between = re.escape(self._delimiter)
        quoted, plain = '"(?:[^"]|"")*+', f'[^"\r\n{between}]*+'
        cut = f'(?:(?:{quoted}"|{plain}){between})*+(?:{quoted}"?|{plain})\r?'
        return bool(re.fullmatch(cut, rest.decode(errors="ignore")))

    def outcome(self, row: bytes) -> Outcome:
        csv.field_size_limit(max(len(row), csv.field_size_limit()))
        try:
            [cells] = csv.reader([row.decode()], delimiter=self._delimiter)
        except csv.Error as error:
            raise ValueError from error
        notes = dict(zip(self._notes, cells[-len(self._notes) :], strict=True))
        return outcome_of(int(notes["line"]), notes)

    def _split(self, value: Any) -> tuple[dict[str, Any], Any]:
        """Its members, and whatever has no column of its own."""
        names = self._fields.names
        if not (names and isinstance(value, dict)):
            return {}, value
        return value, {key: one for key, one in value.items() if key not in names} or None

    def _confidences(self, by_pointer: dict[str, float]) -> list[float | None]:
        """For each column of values, the least of those in it."""
        names, may_be_more = self._fields
        least: dict[str | None, float] = {}
        for pointer, probability in by_pointer.items():
            key = pointer.split("/")[1].replace("~1", "/").replace("~0", "~") if pointer else None
            column = key if key in names else None
            least[column] = min(probability, least.get(column, 1.0))
        return list(map(least.get, [*names, *[None] * may_be_more]))

    def _row(self, passed: Iterable[Any], ours: Iterable[Any]) -> bytes:
        text = io.StringIO()
        cells = *map(_as_passed_cell, passed), *map(_as_text_cell, ours)
        csv.writer(text, delimiter=self._delimiter).writerow(cells)
        return _encoded(text.getvalue())


def _as_text_cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    cell = as_cell(value)
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def _as_passed_cell(value: Any) -> str:
    """A cell such as `@anna` or `+47 22 33` may be a key to other data, and can run nothing."""
    cell = as_cell(value)
    return _as_text_cell(cell) if _ACTION.search(cell) else cell


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
