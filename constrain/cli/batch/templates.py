"""Text with the columns of a row in it, as in "Review: {text}"."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from constrain.cli.batch.rows import InputFile, as_cell
from constrain.cli.terminal import CommandError

# Not `str.format`, which gives a meaning to the dots, colons and brackets that a name may have.
_PLACE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Template:
    def __init__(self, option: str, text: str) -> None:
        self.option = option
        self.text = text
        self.names = [place[1] for place in _PLACE.finditer(text) if place[1] is not None]

    def check(self, columns: Collection[str], file: InputFile) -> None:
        plain = {column.strip().lower(): column for column in columns}
        for name in self.names:
            if name in columns:
                continue
            hint = ""
            if close := get_close_matches(name.strip().lower(), plain, n=1):
                hint = f"; did you mean {{{plain[close[0]]}}}?"
            elif re.search("[\"':]", name):
                hint = "; write {{ and }} for a brace"
            listed = "its first row, the header, has" if file.delimiter else "its rows have"
            raise CommandError(
                f"{self.option} has {{{name}}}, but {file.name} has no such column{hint} "
                f"({listed} {', '.join(map(repr, columns))})"
            )

    def filled(self, fields: Mapping[str, Any]) -> str:
        if missing := [name for name in self.names if name not in fields]:
            raise CommandError(f"the row has no {missing[0]!r}, which {self.option} needs")
        cells = {name: as_cell(fields[name]) for name in self.names}
        if cells and not any(map(str.strip, cells.values())):
            raise CommandError(f"{self.names[0]!r} is empty, so there is nothing to answer")
        return _PLACE.sub(lambda place: cells.get(place[1], place[0][0]), self.text)
