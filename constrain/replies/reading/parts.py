"""Finds the reasoning, the content and the calls of an output, also while it is being written."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from constrain.replies.calls.formats import ARGUMENTS, BLANKS, JSON_BLANKS, NAME, CallFormat
from constrain.replies.calls.tools import INPUT, NAME_PATTERN
from constrain.replies.layout import Layout, Turn
from constrain.replies.styles.reading import Value, read_object

_NO_TURN = Turn()
_LEADING_BLANKS = re.compile(r"[ \n]*")
# Only the extent of a value matters here, so numbers of any size stay text.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
_FIRST_WINDOW = 1024
# A word, an escape or a number that is cut off fails or ends within this of the cut.
_NEAR_THE_CUT = 16


class WrittenCall(NamedTuple):
    """Where the arguments of a call lie. `end` is None if they may not be over."""

    name: str
    start: int
    end: int | None
    value: Value | None = None
    """What they read as, if they have a style."""
    raw_ends: Callable[[int], Iterator[int]] | None = None
    """Where the raw input of a custom tool may end, from an offset on. Then `start` is that of the
    input. Every later call has such a place, so listing them all would take quadratic time."""


@dataclass
class Parts:
    """Of an unfinished reply, each is a prefix of what any longer text gives."""

    reasoning: str | None = None
    content: str = ""
    calls: list[WrittenCall] = field(default_factory=list)
    fault: str | None = None
    """Why the text is not a whole reply."""
    answer_start: int | None = None
    """Where the text goes on after the reasoning and its marker, if it gets there."""
    passages: list[tuple[str, int, int]] = field(default_factory=list)
    """Where each piece of the "reasoning" or the "content" starts and ends."""

    def add(self, name: str, start: int, text: str) -> None:
        self.passages.append((name, start, start + len(text)))
        earlier = getattr(self, name)
        setattr(self, name, f"{earlier}\n{text}" if earlier and text else earlier or text)


def find_parts(text: str, layout: Layout, *, is_whole: bool, may_call: bool = True) -> Parts:
    """Without `may_call`, a reply that starts as calls do is taken for the response."""
    form, parts = layout.format, Parts()
    turn = layout.turn or _NO_TURN
    offset = _read_thought(text, turn, parts, is_whole)
    if form is None and offset is not None:
        offset = _after_any(text, offset, turn.begins, is_whole)
    parts.answer_start = offset
    if form is None and offset is not None:
        answer = text[offset:].removesuffix(next(filter(text[offset:].endswith, turn.ends)))
        if not is_whole:
            answer = answer[: len(without_beginning_of(turn.ends, text[offset:]))]
        parts.add("content", offset, answer)
    while form and offset is not None:
        offset = _after_blanks(text, offset)
        aside = next((one for one in form.asides if text.startswith(one[1], offset)), None)
        may_be_aside = not is_whole and any(one[1].startswith(text[offset:]) for one in form.asides)
        parts.answer_start = None if aside or may_be_aside else offset
        if aside is None:
            _read_body(text, offset, layout, parts, is_whole, may_call and bool(layout.names))
            break
        offset = _read_message(text, offset + len(aside[1]), aside[2], aside[0], parts)
    return parts


def opening_tag(marker: str) -> str:
    """The tag that a marker such as `</think>` closes."""
    return marker.replace("/", "", 1)


def without_beginning_of(markers: Iterable[str], text: str) -> str:
    """`text` without the longest ending that may yet grow into one of the markers."""
    end = len(text)
    for marker in filter(None, markers):
        place = text.find(marker[0], max(0, len(text) - len(marker) + 1))
        while 0 <= place < end and not marker.startswith(text[place:]):
            place = text.find(marker[0], place + 1)
        if place >= 0:
            end = min(end, place)
    return text[:end]


def _after_blanks(text: str, offset: int) -> int:
    match = _LEADING_BLANKS.match(text, offset)
    return match.end() if match else offset


def _after_any(text: str, offset: int, markers: Iterable[str], is_whole: bool) -> int | None:
    """Past blanks and a marker, or else the offset itself. None while that cannot be told."""
    if not (markers := list(filter(None, markers))):
        return offset
    start = _after_blanks(text, offset)
    if found := _longest_at(text, start, markers):
        return start + len(found)
    may_come = not is_whole and any(one.startswith(text[start:]) for one in markers)
    return None if may_come else offset


def _read_thought(text: str, turn: Turn, parts: Parts, is_whole: bool) -> int | None:
    """Returns where the text goes on after the thought, if it gets there."""
    start = _after_any(text, 0, [turn.opener], is_whole)
    if turn.closer is None or start is None or (turn.opener and not start):
        return start
    return _read_message(text, start, turn.closer, "reasoning", parts)


def _read_message(text: str, start: int, marker: str, name: str, parts: Parts) -> int | None:
    """Returns where the text goes on after the marker, if it gets there."""
    end = text.find(marker, start)
    message = without_beginning_of([marker], text[start:]) if end < 0 else text[start:end]
    parts.add(name, start, message)
    if end < 0:
        parts.fault = f"the text does not reach the marker {marker!r}"
    return None if end < 0 else end + len(marker)


def _longest_at(text: str, offset: int, texts: Sequence[str]) -> str | None:
    return max((one for one in texts if text.startswith(one, offset)), key=len, default=None)


def _read_body(
    text: str, offset: int, layout: Layout, parts: Parts, is_whole: bool, may_call: bool
) -> None:
    form = layout.format
    assert form
    bare = form.bare if may_call else ()
    starts = (*bare, form.opener, *form.answer_begins, *(begin for _, begin, _ in form.asides))
    rest = text[offset:]
    if not is_whole and any(one.startswith(rest) and one != rest for one in starts):
        return
    if rest.startswith(bare):
        # Until it is whole, a response cannot be told from a call that starts like it.
        if is_whole or not layout.response:
            _read_calls(text, offset, layout, parts)
        return
    begin = _longest_at(text, offset, form.answer_begins)
    if begin is None:
        parts.fault = f"expected {form.answer_begins[0]!r} or a call, but found {rest!r:.60}"
        return
    start = offset + len(begin)
    stops = [one for one in (form.opener, *form.answer_ends) if one]
    # A document may quote any marker.
    searched = end_of_json(text, _after_blanks(text, start)) if layout.response else start
    if searched is None:
        is_empty = any(one.startswith(text[start : start + len(one)]) for one in stops)
        searched = start if is_empty else len(text)
    found = [place for one in stops if (place := text.find(one, searched)) >= 0]
    end = min(found, default=len(text))
    content = text[start:end]
    if not (found or is_whole):
        content = content[: searched - start] + without_beginning_of(
            stops, content[searched - start :]
        )
    offset = end + len(_longest_at(text, end, form.answer_ends) or "")
    has_calls = bool(form.opener) and text.startswith(form.opener, offset)
    parts.add("content", start, content.rstrip() if has_calls or not is_whole else content)
    if has_calls:
        _read_calls(text, offset + len(form.opener), layout, parts)
    elif text[offset:].strip():
        parts.fault = f"{text[offset:]!r:.80} follows the answer"


def end_of_json(text: str, start: int) -> int | None:
    """The decoder gets a growing window, since each of its errors counts all lines before it."""
    size = _FIRST_WINDOW
    while True:
        window = text[start : start + size]
        try:
            end = reached = _JSON.raw_decode(window)[1]
        except json.JSONDecodeError as error:
            end, reached = None, size if error.msg.startswith("Unterminated") else error.pos
        except RecursionError:
            return None
        if len(window) < size or reached < size - _NEAR_THE_CUT:
            return None if end is None else start + end
        size *= 4


class _Patterns(NamedTuple):
    """For each way to write a call: what comes before its arguments, and what comes after."""

    first: list[tuple[re.Pattern[str], re.Pattern[str]]]
    later: list[tuple[re.Pattern[str], re.Pattern[str]]]
    end: re.Pattern[str]


def _compiled(pattern: str) -> re.Pattern[str]:
    for bounded in (JSON_BLANKS, BLANKS):
        pattern = pattern.replace(bounded, r"[ \t\r\n]*+")
    pattern = pattern.replace(NAME, f"(?P<name>{NAME_PATTERN})", 1).replace(NAME, "(?P=name)")
    return re.compile(pattern)


@lru_cache(maxsize=64)
def _patterns(form: CallFormat) -> _Patterns:
    def after(lead: str) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
        halves = (call.split(ARGUMENTS) for call in form.calls + form.reordered)
        return [(_compiled(f"(?:{lead}){before}"), _compiled(rest)) for before, rest in halves]

    later = [] if form.separator is None else after(form.separator)
    return _Patterns(after(form.begin), later, _compiled(form.end))


def _read_raw_call(
    text: str, name: str, start: int, rest: re.Pattern[str], form: CallFormat, parts: Parts
) -> None:
    """Nothing in the input is escaped, so it may end where the text goes on as after a call."""
    patterns, (before, after) = _patterns(form), form.around_string(INPUT)

    def ends_call(place: int) -> bool:
        if not (tail := rest.match(text, place + len(after))):
            return False
        is_last = patterns.end.fullmatch(text, tail.end())
        return bool(is_last) or any(later.match(text, tail.end()) for later, _ in patterns.later)

    def ends(offset: int) -> Iterator[int]:
        while (offset := text.find(after, offset)) >= 0:
            if ends_call(offset):
                yield offset
            offset += 1

    inner = start + len(before)
    if text.startswith(before, start) and next(ends(inner), None) is not None:
        parts.calls.append(WrittenCall(name, inner, None, raw_ends=ends))
    else:
        parts.fault = f"the call of {name} is malformed"


def calls_after_raw(text: str, end: int, layout: Layout) -> Parts:
    """The calls after a raw input, once it is known at which of its `raw_ends` that stops."""
    form, parts = layout.format, Parts()
    assert form
    offset = end + len(form.around_string(INPUT)[1])
    tail = next(filter(None, (rest.match(text, offset) for _, rest in _patterns(form).first)))
    _read_calls(text, tail.end(), layout, parts, is_first=False)
    return parts


def _read_calls(
    text: str, offset: int, layout: Layout, parts: Parts, *, is_first: bool = True
) -> None:
    """It stops at a call with raw input, whose end only its grammar can tell."""
    form = layout.format
    assert form
    patterns = _patterns(form)
    ways = patterns.first if is_first else patterns.later
    while found := next(
        ((m, rest) for head, rest in ways if (m := head.match(text, offset))), None
    ):
        head, rest = found
        name, start = head.groupdict().get("name"), head.end()
        if name and name in layout.raw:
            return _read_raw_call(text, name, start, rest, form, parts)
        value = read_object(form.style, text, start) if form.style else None
        end = (value.end if value else None) if form.style else end_of_json(text, start)
        tail = None if end is None else rest.match(text, end)
        if tail is None:
            # At the very end of the text, a name may still grow.
            if name and start < len(text):
                parts.calls.append(WrittenCall(name, start, None if form.style else end))
            place = start if end is None else end
            parts.fault = f"the call of {name or 'a tool'} is malformed at {text[place:]!r:.60}"
            return
        if name and head.end("name") == len(text):
            break
        parts.calls.append(WrittenCall(name or tail["name"], start, end, value))
        offset, ways = tail.end(), patterns.later
    if is_first and not parts.calls:
        example = form.written([("name", "...")])
        parts.fault = f"expected a call such as {example!r}, but found {text[offset:]!r:.60}"
    elif not patterns.end.fullmatch(text, offset):
        found_text = f"{text[offset:]!r:.80}" if offset < len(text) else "the end of the text"
        parts.fault = f"{found_text} follows the last call"
