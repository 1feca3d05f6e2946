"""Finds the values in which the schema overruled the model.

Once a mask has banned the token that the model clearly wanted within a value, the rest of that
value is no longer its answer: for an integer, 19.99 would come out as 1999.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from constrain.core._native import Ban
from constrain.generation.outputs.transcript import Transcript
from constrain.grammar.constraints import Sql
from constrain.grammar.grammar import description_of
from constrain.replies.reading.cursor import BLANKS
from constrain.replies.reading.spans import Span

# Each matches as much of a value as there is. The group is there only if its end is too.
_QUOTED = re.compile(r"""(["'])(?:(?!\1)[^\\\n]|\\.)*(?P<end>\1)?""")
_CONTAINER = re.compile(r"[\[{][^\]}]*(?P<end>[\]}])?")
_WORD = re.compile(r"(?:[^\s,\]})<]|(?<=\d)[, ](?=\d))*(?P<end>(?=[\s,\]})<]))?")
_LINE = re.compile(r"[^\n<]*(?P<end>(?=[\n<]))?")
_SCALAR = re.compile(r"""["'\d-]|(?i:true|false|null|none)\b""")
_MOST_WORDS_OF_A_LABEL = 3
_WORDS_OF_A_QUERY = 3  # Enough to find the place.


class Conflict(NamedTuple):
    position: int
    """That of the first step of the value whose favourite was banned."""
    span: Span


class Wish(NamedTuple):
    """What the model wanted to write for a value, as it would have stood in the text."""

    text: str
    is_whole: bool
    is_preamble: bool
    """Whether it is rather a sentence or a list of one that was to hold the answer."""


def conflicts(transcript: Transcript) -> dict[str, str]:
    """By the pointer of each such value, the text that the model wanted, as far as it is known."""
    if isinstance(description_of(transcript.grammar).text, Sql):
        return _in_query(transcript)
    return {conflict.span.pointer: text for conflict, text in reported(transcript)}


def _in_query(transcript: Transcript) -> dict[str, str]:
    """Any other word makes another query, however faint the wish. Text around it is no conflict."""
    span = transcript.spans.first_from(0)
    for step, offset in zip(transcript.steps, transcript.offsets, strict=False) if span else ():
        assert span is not None
        if step.ban is Ban.GRAMMAR and step.banned_favourite is not None:
            before = transcript.data[span.start : offset].lstrip()
            wanted = transcript.bytes_of(step.banned_favourite, 1)
            is_over = not (transcript.data[offset:] + wanted).strip(BLANKS + b";`")
            if before and not is_over and not (offset == span.end and before.endswith(b";")):
                words = (before + wanted).decode(errors="replace").split()
                return {"": " ".join(words[-_WORDS_OF_A_QUERY:])}
    return {}


def reported(transcript: Transcript) -> Iterator[tuple[Conflict, str]]:
    for conflict in find_conflicts(transcript):
        step = transcript.steps[conflict.position]
        if (text := step.wanted) is None:
            assert step.banned_favourite is not None
            wish = wish_of(transcript, conflict, transcript.bytes_of(step.banned_favourite, 1))
            text = wish.text if wish and not wish.is_preamble else None
        if text is not None:
            yield conflict, text


def find_conflicts(transcript: Transcript) -> Iterator[Conflict]:
    last = None
    for position, step in enumerate(transcript.steps):
        if step.ban is Ban.VALUE and (span := _value_at(transcript, position)) not in (None, last):
            assert span is not None
            yield Conflict(position, last := span)


def wish_of(transcript: Transcript, conflict: Conflict, continuation: bytes) -> Wish | None:
    """`continuation` is what the model would have written from the conflict's step on."""
    span, start = conflict.span, transcript.offsets[conflict.position]
    if start <= span.start:
        for byte in transcript.data[start : span.start].translate(None, BLANKS):
            continuation = continuation.lstrip(BLANKS)
            if continuation[:1] != bytes([byte]):
                return None
            continuation = continuation[1:]
        continuation = continuation.lstrip(BLANKS)
    text = (transcript.data[span.start : start] + continuation).decode(errors="replace")
    patterns = [_LINE] if span.kind == "text" else [_QUOTED, _CONTAINER, _WORD]
    match = next(filter(None, (pattern.match(text) for pattern in patterns)))
    is_whole = match["end"] is not None
    if text.startswith("[") and span.kind != "text":
        is_preamble = "," not in match[0]
    elif span.pointer or start > span.start:
        is_preamble = False
    elif span.kind == "text":
        is_preamble = not is_whole or len(match[0].split()) > _MOST_WORDS_OF_A_LABEL
    else:
        is_preamble = not _SCALAR.match(text)
    return Wish(match[0], is_whole, is_preamble) if match[0] else None


def _value_at(transcript: Transcript, position: int) -> Span | None:
    """The scalar that is open at that step, or else the next value."""
    start = transcript.offsets[position]
    span = transcript.spans.at(start, or_ending=True)
    if span.kind != "container" and span.start < start:
        return span
    return transcript.spans.first_from(start)
