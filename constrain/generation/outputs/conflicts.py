"""Finds the values in which the schema overruled the model.

Once a mask has banned the token that the model clearly wanted within a value, the rest of that
value is no longer its answer: for an integer, 19.99 would come out as 1999.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from constrain.core._native import Ban
from constrain.generation.outputs.transcript import Transcript
from constrain.grammar.constraints import Sql
from constrain.grammar.grammar import description_of, may_begin_with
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
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\WA-Z\d_]*|[^\s\"'_-]")
_QUALIFIERS = re.compile(
    r"\b(?:and|or|but|to|not?|nor|never|if|than|free|less|except|unless|until|without)\b|n't"
)
_PLACE_OR_NAME = "near|beside|behind|opposite|located|called|named|(?:at|by|in|on) the"
_LINKS = ("at", "by", "for", "from", "in", "of", "on", "to", "with")
_SPELLINGS = [
    (re.compile(r"(?<=\w\w[bt])re$"), "er"),
    (re.compile(r"(?<=\w{3})our"), "or"),
    (re.compile(r"(?<=\w{3}[iy])s(?=ed?$|ing$|ation$)"), "z"),
    (re.compile(r"(?<=\w{3}e)ll(?=ed$|ing$)"), "l"),
]


class Conflict(NamedTuple):
    position: int
    """That of a step of the value whose favourite was banned."""
    span: Span


class Wish(NamedTuple):
    """What the model wanted to write for a value, as it would have stood in the text."""

    text: str
    is_whole: bool
    is_preamble: bool
    """Whether it rather wraps the answer: a sentence, a list of one, or a list of objects."""
    is_met: bool
    """Whether the value that was written says the same."""

    @property
    def is_overruled(self) -> bool:
        return not (self.is_preamble or self.is_met)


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
    """The first in each value."""
    named = set()
    for conflict in find_conflicts(transcript):
        if conflict.span not in named and (text := _wanted(transcript, conflict)):
            named.add(conflict.span)
            yield conflict, text
    for position, step in enumerate(transcript.steps):
        if step.is_blind and (span := _last_touched(transcript, position)) not in named:
            named.add(span)
            wish = transcript.bytes_of(step.banned_favourite or step.token, 1)
            yield Conflict(position, span), wish.decode(errors="replace")


def _wanted(transcript: Transcript, conflict: Conflict) -> str | None:
    step = transcript.steps[conflict.position]
    if step.wanted is not None:
        return step.wanted
    assert step.banned_favourite is not None
    wish = wish_of(transcript, conflict, transcript.bytes_of(step.banned_favourite, 1))
    return wish.text if wish and wish.is_overruled else None


def find_conflicts(transcript: Transcript) -> Iterator[Conflict]:
    for position, step in enumerate(transcript.steps):
        if step.ban is Ban.VALUE and (span := _value_at(transcript, position)):
            yield Conflict(position, span)


def wish_of(
    transcript: Transcript, conflict: Conflict, continuation: bytes, prompt: str = ""
) -> Wish | None:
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
        is_preamble = "," not in match[0] or text[1:].lstrip().startswith("{")
    elif span.pointer or start > span.start:
        is_preamble = False
    elif span.kind == "text":
        is_preamble = not is_whole or len(match[0].split()) > _MOST_WORDS_OF_A_LABEL
    else:
        is_preamble = not _SCALAR.match(text)
    is_met = _says_the_same(transcript, span, match[0], is_whole, prompt)
    return Wish(match[0], is_whole, is_preamble, is_met) if match[0] else None


def _says_the_same(
    transcript: Transcript, span: Span, wanted: str, is_whole: bool, prompt: str
) -> bool:
    written = transcript.data[span.start : span.end].decode(errors="replace")
    if written.startswith(wanted) and not is_whole:  # Only the cut into tokens was banned.
        return True
    key = next((one for one in span.pointer.split("/")[::-1] if not one.isdigit()), "")
    if span.kind == "number":  # A unit that the key does not name may be the wrong one.
        unit = is_whole and re.fullmatch(rf"{re.escape(written)} ?([a-zA-Z]+)", wanted.strip("\"'"))
        return bool(unit and unit[1].lower() in _nouns(key))
    if span.kind not in ("string", "text") or not written[-2:-1].isalpha():
        return False
    before = transcript.data[: span.end - 2].decode(errors="replace")
    # Where other letters would have done, it is no label but a text that was cut short.
    others = (one.upper() if written[-2].isupper() else one for one in "qxe")
    if any(
        may_begin_with(transcript.grammar, before + one) for one in others if one != written[-2]
    ):
        return False
    label, words = _words(written), _words(wanted)
    if words == label:
        return is_whole and _letters(written) != _letters(wanted)
    if _QUALIFIERS.search(wanted[len(written) - 1 :].lower()):
        return False
    if _copies_on(written.strip("\"'"), wanted.strip("\"'"), prompt):
        return True
    # "Chinese food" for the key `food` is the label with the noun that it stands for.
    following = words[len(label)] if len(words) > len(label) else None
    return words[: len(label)] == label and following in _nouns(key)


def _copies_on(label: str, wanted: str, prompt: str) -> bool:
    """Whether the model only went on copying the prompt, as in "riverside near the hotel".

    Only a place or a name may follow. Other words can make another thing of it, as in "dog walker".
    """
    begun = re.match(rf"{re.escape(label)} (?:{_PLACE_OR_NAME})\b", wanted)
    return bool(begun and begun[0].lower() in prompt.lower())


def _nouns(key: str) -> list[str]:
    """What its value is or counts: not inches for `height_in_cm`, nor days for `hours_per_day`."""
    words = list(takewhile(lambda word: word != "per", _words(key)))
    return [word for word in words[:-1] if word not in _LINKS] + words[-1:]


def _words(text: str) -> list[str]:
    """Without their case, or what sets British spelling apart."""
    words = [word.lower() for word in _WORDS.findall(text)]
    for british, american in _SPELLINGS:
        words = [british.sub(american, word) for word in words]
    return words


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def _last_touched(transcript: Transcript, position: int) -> Span:
    return transcript.spans.at(transcript.offsets[position + 1] - 1)


def _value_at(transcript: Transcript, position: int) -> Span | None:
    """The scalar that is open at that step, or else the next value."""
    start = transcript.offsets[position]
    span = transcript.spans.at(start, or_ending=True)
    if span.kind != "container" and span.start < start:
        return span
    return transcript.spans.first_from(start)
