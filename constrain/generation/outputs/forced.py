"""Finds the values in which a limit overruled the model.

Near the token limit, the model is often denied only a space, or its own way of cutting a word. That
changes no value. So each banned token that it preferred, its *wish*, is compared with the text that
was written, and the value named is the one in which they first differ.
"""

import math
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache

from constrain.core._native import Ban
from constrain.generation.outputs.transcript import Transcript
from constrain.grammar.matcher import could_go_on
from constrain.replies.reading.cursor import BLANKS, NUMBER_BYTES
from constrain.replies.reading.spans import REASONING, Span
from constrain.replies.reading.validation import Reply


class Cause(Enum):
    TOKENS = auto()
    DIGITS = auto()
    FRACTION = auto()
    DEPTH = auto()
    WORK = auto()
    STOPPED = auto()


_CAPS = {
    Ban.DIGITS: Cause.DIGITS,
    Ban.FRACTION: Cause.FRACTION,
    Ban.DEPTH: Cause.DEPTH,
    Ban.WORK: Cause.WORK,
}
# What is left once the favourite is banned is a poor guide, so only a clear lead counts.
_SURE = math.log(0.9)


def forced_values(
    transcript: Transcript, *, is_at_limit: bool, is_stopped: bool = False
) -> dict[str, list[Cause]]:
    """The limits that overruled the model, by the pointer of each value in which they did.

    `is_stopped` says that the caller's own criterion ended the output, before EOS and the limit.
    """
    findings = [(span, Cause.TOKENS) for span in _Wishes(transcript).departures()]
    is_explained = any(span.pointer != REASONING for span, _ in findings)
    if (is_stopped or is_at_limit and not is_explained) and (last := _cut_value(transcript)):
        findings.append((last, Cause.STOPPED if is_stopped else Cause.TOKENS))
    findings += _by_caps(transcript)
    causes: dict[str, list[Cause]] = {}
    for span, cause in sorted(findings, key=lambda finding: finding[0].start):
        if cause not in causes.setdefault(span.pointer, []):
            causes[span.pointer].append(cause)
    return causes


def _by_caps(transcript: Transcript) -> Iterator[tuple[Span, Cause]]:
    for position, step in enumerate(transcript.steps):
        if cause := _CAPS.get(step.ban):
            start, end = transcript.offsets[position : position + 2]
            spans = transcript.spans
            # A number may end where the step begins, or begin within it.
            touched = (spans.at(offset, or_ending=True) for offset in range(start, end + 1))
            is_number = cause in (Cause.DIGITS, Cause.FRACTION)
            numbers = (span for span in touched if is_number and span.kind == "number")
            yield next(numbers, spans.at(start)), cause


def _cut_value(transcript: Transcript) -> Span | None:
    """The last value of an output that ended without EOS, if the output could have gone on."""
    matcher = transcript.grammar.matcher()
    if not (all(matcher.accept(step.token) for step in transcript.steps) and could_go_on(matcher)):
        return None
    last, reply = transcript.spans.at(len(transcript.data), or_ending=True), transcript.value
    # Only whitespace or an end marker can follow a reply that takes no more calls.
    is_closed = isinstance(reply, Reply) and not (reply.calls and transcript.reader.layout.parallel)
    return None if is_closed and last is transcript.spans.whole else last


class _Wishes:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._data = transcript.data
        self._meaning = cache(self._meaning_with)

    def departures(self) -> Iterator[Span]:
        for position, step in enumerate(self._transcript.steps):
            if step.overruled and (span := self._departure(position)):
                yield span

    def _departure(self, position: int) -> Span | None:
        """The value in which the model's wish at that step differs from the text, if any."""
        if span := self._value_without_its_space(position):
            return span
        transcript, spans = self._transcript, self._transcript.spans
        start, chosen_end = transcript.offsets[position : position + 2]
        agreed, ends_here = 0, False
        for token in transcript.steps[position].overruled:
            wish = transcript.bytes_of(token, position)
            offset, wanted = self._first_difference(start, wish)
            if wanted is not None:
                span = spans.at(offset, or_ending=True)
                if span.kind == "number" and wanted not in NUMBER_BYTES:
                    span = spans.at(offset)
                # A likelier wish may have matched the text past here, or ended this number too.
                if offset >= agreed and not (
                    ends_here and (span.kind, span.end) == ("number", start)
                ):
                    return span
                continue
            if offset > start and not self._data[offset:chosen_end].strip(BLANKS):
                return None
            span = spans.at(offset)
            if span.kind != "container" and span.start < offset < chosen_end:
                return span  # the model would have left open what the chosen token settled
            # This wish matches the start of the text, which says nothing. The next one may.
            agreed, ends_here = max(agreed, offset), ends_here or wish.isspace()
        return None

    def _first_difference(self, offset: int, wish: bytes) -> tuple[int, int | None]:
        """How far the text agrees with the wish, spacing aside, and the byte wanted there.

        A blank is only spacing if the output means the same with it and without it.
        """
        data = self._data
        for byte in wish:
            if byte in BLANKS and self._is_spacing(offset, offset, bytes([byte])):
                continue
            while offset < len(data) and data[offset] in BLANKS and data[offset] != byte:
                if not self._is_spacing(offset, offset + 1):
                    break
                offset += 1
            if offset == len(data) or data[offset] != byte:
                return offset, byte
            offset += 1
        return offset, None

    def _is_spacing(self, start: int, end: int, replacement: bytes = b"") -> bool:
        # Reading the whole output again is slow, and most blanks plainly stand between values.
        spans = self._transcript.spans
        span = spans.at(start, or_ending=True)
        is_after_mark = span.kind == "container" and self._data[start - 1 : start] in b",:[{"
        is_at_edge = span.kind != "text" and start in (span.start, span.end)
        if span is not spans.whole and (is_after_mark or is_at_edge):
            return True
        return self._meaning(start, end, replacement) == self._meaning()

    def _meaning_with(self, start: int = 0, end: int = 0, replacement: bytes = b"") -> int:
        changed = self._data[:start] + replacement + self._data[end:]
        return hash(self._transcript.reader.meaning(changed, self._transcript.value))

    def _value_without_its_space(self, position: int) -> Span | None:
        """A model that wants whitespace alone has not said which value was to follow.

        Many tokenizers join a space to any word, but not to a digit. A model that wanted the space
        alone did not want ` null`, and without the space it may lose track of a number.
        """
        transcript = self._transcript
        step, (start, end) = transcript.steps[position], transcript.offsets[position : position + 2]
        wish, piece = transcript.bytes_of(step.overruled[0], position), self._data[start:end]
        written = piece.lstrip(BLANKS)
        span = transcript.spans.at(end - len(written))
        begins_value = span is not transcript.spans.whole and span.start == end - len(written)
        if not (wish.isspace() and written and begins_value):
            return None
        is_guess = written[0] in b"-0123456789" and step.log_probability < _SURE
        return span if piece.startswith(wish) or is_guess else None
