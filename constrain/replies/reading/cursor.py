"""Reads JSON as it is written. It checks nothing: that is the grammar's job."""

import json
import re
from typing import Literal, NamedTuple, Self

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

    __slots__ = ("gaps", "is_done", "last", "offset", "path", "pending")

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        self.pending = b""
        self.last: Kind = ""
        self.path: Path = ()
        self.gaps: tuple[bytes, ...] = ()
        """The whitespace after the bracket of each open container."""
        self.is_done = False

    def copy(self) -> Self:
        copy = object.__new__(type(self))
        for name in self.__slots__:
            setattr(copy, name, getattr(self, name))
        return copy

    @property
    def is_in_object(self) -> bool:
        return bool(self.path) and not isinstance(self.path[-1], int)

    @property
    def expects_key(self) -> bool:
        return self.is_in_object and self.last in ("{", ",")

    @property
    def expects_value(self) -> bool:
        return self.last in ("", "[", ":", ",") and not self.expects_key

    def feed(self, data: bytes) -> list[Lexeme]:
        """The lexemes that end in `data`. A number ends only with the byte after it."""
        text, position, lexemes = self.pending + data, 0, []
        while not self.is_done and (match := _LEXEME.match(text, position)):
            group = match.lastgroup or ""
            start, end = match.span(group)
            if self.last in ("{", "["):
                self.gaps = (*self.gaps[:-1], text[position:start])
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
            self.path, self.gaps = (*path, None if kind == "{" else 0), (*self.gaps, b"")
        elif kind in ("}", "]"):
            path = self.path = path[:-1]
            self.gaps = self.gaps[:-1]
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
