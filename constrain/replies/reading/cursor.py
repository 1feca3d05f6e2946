"""Reads JSON as it is written. It checks nothing: that is the grammar's job."""

import json
import re
from typing import Literal, NamedTuple

Kind = Literal["", "{", "}", "[", "]", ",", ":", "key", "string", "number", "literal"]
Path = tuple[str | int | None, ...]
"""An index for each open array, and a key for each open object, or None before its first."""

BLANKS = b" \t\r\n"
NUMBER_BYTES = b"0123456789.eE+-"
_LEXEME = re.compile(
    rb'[ \t\r\n]*+(?:(?P<string>"(?:[^"\\]++|\\.)*+")|(?P<mark>[][{},:])'
    rb"|(?P<literal>true|false|null)|(?P<number>[-0-9][0-9.eE+-]*+(?=.)))",
    re.DOTALL,
)


class Lexeme(NamedTuple):
    """`path` leads to the value that it is or that it opens or closes."""

    kind: Kind
    start: int
    end: int
    path: Path


class Cursor:
    """A place in one document. `pending` is what has been fed since the last whole lexeme."""

    __slots__ = ("is_done", "last", "offset", "path", "pending")

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        self.pending = b""
        self.last: Kind = ""
        self.path: Path = ()
        self.is_done = False

    @property
    def is_in_object(self) -> bool:
        return bool(self.path) and not isinstance(self.path[-1], int)

    @property
    def expects_key(self) -> bool:
        return self.is_in_object and self.last in ("{", ",")

    def feed(self, data: bytes) -> list[Lexeme]:
        """The lexemes that end in `data`. A number ends only with the byte after it."""
        text, position, lexemes = self.pending + data, 0, []
        while not self.is_done and (match := _LEXEME.match(text, position)):
            group = match.lastgroup or ""
            start, end = match.span(group)
            path = self._step(group, text[start:end])
            lexemes.append(Lexeme(self.last, self.offset + start, self.offset + end, path))
            position = end
        self.pending = text[position:]
        self.offset += position
        return lexemes

    def _step(self, group: str, text: bytes) -> Path:
        kind = text.decode() if group == "mark" else group
        path = self.path
        if kind == "string" and self.expects_key:
            kind, self.path = "key", (*path[:-1], _key(text))
        elif kind in ("{", "["):
            self.path = (*path, None if kind == "{" else 0)
        elif kind in ("}", "]"):
            path = self.path = path[:-1]
        elif kind == "," and path and isinstance(path[-1], int):
            self.path = (*path[:-1], path[-1] + 1)
        self.last = kind  # type: ignore[assignment]
        self.is_done = not self.path
        return path


def _key(text: bytes) -> str:
    try:
        return str(json.loads(text))
    except ValueError:  # it was only guessed that this text is JSON
        return ""
