"""Takes an output apart and validates each part, independently of the masks."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from constrain.errors import InvalidOutput
from constrain.framing.calls import CallFormat
from constrain.framing.layout import Layout
from constrain.schema.validation import Validator

Validate = Callable[[str], Any]


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """One call, with its validated arguments. `text` is the arguments as they were written."""

    name: str
    arguments: Any
    text: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a model wrote under `compile_tools`.

    `content` is free text, or the text of the response document, whose parsed form is `value`.
    """

    reasoning: str | None = None
    content: str | None = None
    value: Any = None
    calls: tuple[ToolCall, ...] = ()


def split_reasoning(text: str, marker: str | None) -> tuple[str | None, str]:
    if marker is None:
        return None, text
    reasoning, found, rest = text.partition(marker)
    if not found:
        raise InvalidOutput(f"the text does not reach the marker {marker!r}")
    return reasoning, rest


def text_gaps(marker: str | None) -> tuple[str, ...]:
    """What may stand between the marker and bare text, longest first: up to a blank line.

    Spaces may not, because they are often part of a choice or an indented answer.
    """
    most = 0 if marker is None else max(0, 2 - (len(marker) - len(marker.rstrip("\n"))))
    return tuple("\n" * count for count in range(most, -1, -1))


def read_text(
    text: str, marker: str | None, gaps: Sequence[str], check: Callable[[str], None]
) -> str:
    """The bare text after the reasoning, without the longest gap that leaves it valid."""
    rest = split_reasoning(text, marker)[1]
    faults = []
    for gap in filter(rest.startswith, gaps):
        try:
            check(value := rest.removeprefix(gap))
        except InvalidOutput as fault:
            faults.append(fault)
        else:
            return value
    raise faults[0]


def read_reply(
    text: str,
    layout: Layout,
    form: CallFormat,
    tools: Mapping[str, Validate],
    response: Validate | None,
) -> Reply:
    reasoning, text = split_reasoning(text, layout.after)
    text = text.lstrip(" \n")

    def with_calls(content: str, rest: str) -> Reply:
        calls = tuple(_validated(name, raw, tools) for name, raw in _Cursor(rest).calls(form))
        if len(calls) > 1 and not layout.parallel:
            raise InvalidOutput(f"there are {len(calls)} calls, but only one is allowed")
        return Reply(reasoning=reasoning, content=content.rstrip() or None, calls=calls)

    content, opener, rest = text.partition(form.opener)
    if tools and form.separator and text.startswith("{"):
        try:
            return with_calls("", text)
        except InvalidOutput:
            if not response:
                raise
    elif opener and (layout.free_text or not content):
        return with_calls(content, rest)
    if response:
        return Reply(reasoning=reasoning, content=text, value=response(text))
    if not layout.free_text:
        raise InvalidOutput(f"a tool call is required, but the reply is {text!r:.80}")
    return Reply(reasoning=reasoning, content=text)


def _validated(name: Any, text: str, tools: Mapping[str, Validate]) -> ToolCall:
    if not isinstance(name, str) or name not in tools:
        raise InvalidOutput(f"{name!r:.200} is not a tool that may be called")
    if not text.startswith("{"):
        raise InvalidOutput(f"the arguments of {name} are not an object")
    try:
        return ToolCall(name=name, arguments=tools[name](text), text=text)
    except InvalidOutput as error:
        raise InvalidOutput(f"in the arguments of {name}: {error}") from error


class _Cursor:
    """Finds where each part of the calls begins and ends."""

    _BLANK = re.compile(r"[ \t\r\n]*")
    # Only the extent of a value matters here, so numbers of any size stay text.
    _DECODER = json.JSONDecoder(parse_int=str, parse_float=str)

    def __init__(self, text: str) -> None:
        self._text = text
        self._offset = 0

    def calls(self, form: CallFormat) -> Iterator[tuple[Any, str]]:
        """The name and the arguments' text of each call, from just after the first opener."""
        if form.listed:
            self._expect("[")
        yield self._call(form)
        while self._take("," if form.listed else form.separator or form.opener):
            yield self._call(form)
        if form.listed:
            self._expect("]")
        if rest := self._text[self._offset :].strip():
            raise InvalidOutput(f"{rest!r:.80} follows the last call")

    def _call(self, form: CallFormat) -> tuple[Any, str]:
        if form.infix:
            name = self._text[self._offset :].partition(form.infix)[0]
            self._offset += len(name)
            self._expect(form.infix)
            return name, self._value()
        members = self._members()
        self._expect(form.closer)
        needed, optional = {"name", form.arguments}, dict(form.before + form.after)
        for key in members.keys() & optional.keys():
            Validator(json.loads(optional[key])).validate(members[key])
        if not needed <= members.keys() <= needed | optional.keys():
            raise InvalidOutput(
                f"a call has the keys 'name' and {form.arguments!r}, not {list(members)!r:.200}"
            )
        return json.loads(members["name"], parse_int=float), members[form.arguments]

    def _members(self) -> dict[str, str]:
        members: dict[str, str] = {}
        self._expect("{")
        while not members or self._take(","):
            written = self._value()
            if not written.startswith('"') or (key := json.loads(written)) in members:
                raise InvalidOutput(f"{written:.80} is no key, or is given twice in a call")
            self._expect(":")
            members[key] = self._value()
        self._expect("}")
        return members

    def _value(self) -> str:
        self._take("")
        start = self._offset
        try:
            _, self._offset = self._DECODER.raw_decode(self._text, start)
        except (ValueError, RecursionError) as error:
            raise InvalidOutput(f"a call is not JSON: {error}") from None
        return self._text[start : self._offset]

    def _take(self, text: str) -> bool:
        blank = self._BLANK.match(self._text, self._offset)
        start = blank.end() if blank else self._offset
        if not self._text.startswith(text, start):
            return False
        self._offset = start + len(text)
        return True

    def _expect(self, text: str) -> None:
        if not self._take(text):
            found = self._text[self._offset : self._offset + 40]
            raise InvalidOutput(f"expected {text!r} in a call, but found {found!r}")
