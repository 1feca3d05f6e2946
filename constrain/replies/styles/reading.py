"""Reads an object in a style, independently of the masks, and gives it as JSON.

Only the schema tells the number 5 from the string "5", so a value may have several readings.
Validation tries them. The masks say which to try first, which changes no verdict.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, product
from typing import Any, NamedTuple

from constrain.errors import InvalidOutput
from constrain.replies.styles.style import GAP, KEY, Kind, Level, Style, Wrapping

# Each value that may be a string or not doubles them. The likeliest come first.
_MOST_READINGS = 256
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_QUOTED = {quote: re.compile(rf"{quote}((?:[^{quote}\\]|\\.)*+){quote}") for quote in "\"'"}
_NEXT_TAG = re.compile(r"[ \n\t\r]*+<")
_ESCAPE_OR_QUOTE = re.compile(r"\\.|\"")
_IN_JSON = {"\\'": "'", '"': '\\"', "\\x": "\\u00"}
_TYPES = {"[": list, "{": dict, '"': str}

Path = tuple[str | int, ...]


class Value(NamedTuple):
    """One reading. `start` and `end` leave out its wrapping."""

    start: int
    end: int
    json: str
    """Of a scalar, or else the opening bracket."""
    members: tuple["Member", ...] = ()

    def text(self) -> str:
        """As JSON, with the first reading of each member."""
        if self.json not in ("[", "{"):
            return self.json
        members = [one.key + ":" * bool(one.key) + one.readings[0].text() for one in self.members]
        return self.json + ",".join(members) + ("]" if self.json == "[" else "}")

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, "Value"]]:
        yield path, self
        for index, one in enumerate(self.members):
            yield from one.readings[0].walk((*path, json.loads(one.key) if one.key else index))


class Member(NamedTuple):
    key: str
    """As JSON, or empty in an array."""
    readings: tuple[Value, ...]
    end: int


def read_object(style: Style, text: str, start: int) -> Value | None:
    """The longest object that begins there."""
    try:
        opened = _after(style.opening, text, start)
        members = () if opened is None else _Reader(style, text).members(style.top, opened)
    except RecursionError:
        return None
    end = None if opened is None else _after(style.closing, text, _end_of(members, opened))
    return None if end is None else Value(start, end, "{", members)


def beginnings(style: Style, value: Value) -> Iterator[Value]:
    """The object, and where it has no closing text, those of its first few members."""
    yield value
    for count in range(0 if style.closing else len(value.members)):
        members = value.members[:count]
        yield Value(value.start, _end_of(members, value.start), "{", members)


def valid_reading(
    value: Value, hint: bytes | None, validate: Callable[[str], Any]
) -> tuple[Value, Any]:
    """The first reading that is valid, and what `validate` made of it. `hint` is some JSON."""
    hinted = [_like(value, json.loads(hint, parse_int=float))] if hint else []
    faults = []
    for reading in islice(chain(hinted, _readings(value)), _MOST_READINGS):
        try:
            return reading, validate(reading.text())
        except InvalidOutput as fault:
            faults.append(fault)
    raise faults[0]


def _like(value: Value, hint: Any) -> Value:
    """The reading whose values have the same types as those of the hint."""
    members = []
    for index, member in enumerate(value.members):
        try:
            own = hint[json.loads(member.key) if member.key else index]
        except (LookupError, TypeError, ValueError):
            own = None
        wanted = type(own) if type(own) in _TYPES.values() else None
        alike = (one for one in member.readings if _TYPES.get(one.json[0]) is wanted)
        members.append(member._replace(readings=(_like(next(alike, member.readings[0]), own),)))
    return value._replace(members=tuple(members))


def _readings(value: Value) -> Iterator[Value]:
    """This is lazy, since its work may double with each level and the hint nearly always holds."""
    choices = (
        [
            member._replace(readings=(one,))
            for one in islice(chain(*map(_readings, member.readings)), _MOST_READINGS)
        ]
        for member in value.members
    )
    for members in product(*choices):
        yield value._replace(members=members)


def _end_of(members: Sequence[Member], start: int) -> int:
    return members[-1].end if members else start


@lru_cache(maxsize=1024)
def _pattern(piece: str) -> re.Pattern[str]:
    first, *others = piece.split(GAP)
    # A gap has to leave the newline that a closer such as `\n</value>` begins with.
    parts = (f"[ \n\t\r]*{'' if one[:1].isspace() else '+'}{re.escape(one)}" for one in others)
    return re.compile(re.escape(first) + "".join(parts))


def _after(piece: str, text: str, start: int) -> int | None:
    match = _pattern(piece).match(text, start)
    return match.end() if match else None


class _Reader:
    def __init__(self, style: Style, text: str) -> None:
        self._style = style
        self._text = text
        self._raw_key = re.compile(style.raw_key)
        self._closer = re.compile(style.closer_pattern)
        self._guard = re.compile("|".join(map(re.escape, style.guards)))
        has_quotes = any(one.kind == '"' for one in style.array.values)
        self._has_json_containers = has_quotes and bool(style.closer) and not style.guards
        """The masks let no string within those hold the closer."""
        self._known: dict[tuple[int, int], tuple[Member, ...]] = {}

    def members(self, level: Level, start: int) -> tuple[Member, ...]:
        if (id(level), start) not in self._known:
            members: list[Member] = []
            offset: int | None = start
            while offset is not None and (member := self._member(level, offset)):
                members.append(member)
                offset = _after(level.separator, self._text, member.end)
            self._known[id(level), start] = tuple(members)
        return self._known[id(level), start]

    def _member(self, level: Level, start: int) -> Member | None:
        key = name = ""
        if level.keys:
            found = next(
                filter(None, (self._wrapped(one, start, is_key=True) for one in level.keys)), None
            )
            if found is None:
                return None
            (_, _, key, _), start = found
            name = key[1:-1]
        readings = []
        for wrapping in level.values:
            # A string may look like the start of containers that nest too deeply to be read.
            try:
                if one := self._wrapped(wrapping, start, name):
                    readings.append(one)
            except RecursionError:
                continue
        if not readings:
            return None
        # In `5</b> is bold`, what looks like the end of a number is a part of a string.
        end = max(own_end for _, own_end in readings)
        # The strings `["` and `"]`, with the tags between them, look like one array.
        if self._has_json_containers and level is self._style.top:
            strings = (own_end for value, own_end in readings if value.json[0] == '"')
            end = next((one for one in strings if _NEXT_TAG.match(self._text, one)), end)
        return Member(key, tuple(value for value, own_end in readings if own_end == end), end)

    def _wrapped(
        self, wrapping: Wrapping, start: int, name: str = "", *, is_key: bool = False
    ) -> tuple[Value, int] | None:
        opened = _after(wrapping.before, self._text, start)
        if opened is None:
            return None
        if is_key and wrapping.kind == "raw":
            match = self._raw_key.match(self._text, opened)
            value = match and Value(opened, match.end(), json.dumps(match[0], ensure_ascii=False))
        else:
            value = self._value(wrapping.kind, opened)
        end = value and _after(wrapping.after.replace(KEY, name), self._text, value.end)
        if value and wrapping.kind in ("true", "false", "null") and wrapping.before[-1].isalpha():
            value = value._replace(start=opened - len(wrapping.kind))
        return (value, end) if value and end is not None else None

    def _value(self, kind: Kind, start: int) -> Value | None:
        text, style = self._text, self._style
        if kind in ("array", "object"):
            members = self.members(style.array if kind == "array" else style.object, start)
            return Value(start, _end_of(members, start), "[" if kind == "array" else "{", members)
        if kind in ("raw", "padded", "guarded"):
            # The pattern may ask whether it is at the start of the string.
            found = (self._guard if kind == "guarded" else self._closer).search(text[start:])
            if not found:
                return None
            end = start + found.start()
            string = text[start:end]
            if kind == "padded":
                string = string.removeprefix("\n").removesuffix("\n")
            return Value(start, end, json.dumps(string, ensure_ascii=False))
        if kind in ("true", "false", "null"):
            return Value(start, start, kind)
        if not (match := _QUOTED.get(kind, _NUMBER).match(text, start)):
            return None
        if kind == "number":
            return Value(start, match.end(), match[0])
        inner = _ESCAPE_OR_QUOTE.sub(lambda part: _IN_JSON.get(part[0], part[0]), match[1])
        return Value(start, match.end(), f'"{inner}"')
