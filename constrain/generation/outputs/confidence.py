"""The probability that the masked model gave to each scalar.

It is a product over the tokens that write the value and the one that ends it. Such a token often
holds punctuation or whitespace too, as ` true` and `",` do, and doubt about those is no doubt about
the value. So each factor adds up the likely tokens that would have written the same value.
"""

import math

from constrain.generation.outputs.conflicts import reported
from constrain.generation.outputs.transcript import Transcript
from constrain.replies.reading.cursor import BLANKS, NUMBER_BYTES
from constrain.replies.reading.spans import Span


def confidence(transcript: Transcript) -> dict[str, float]:
    """By the pointer of each scalar, in the order of the text."""
    found: dict[str, float] = {}
    for span in transcript.spans:
        if span.kind != "container":
            # The reasoning or the content of a reply may come in several messages.
            found[span.pointer] = found.get(span.pointer, 1.0) * confidence_of(transcript, span)
    # Being the only choice left is no sign of being right.
    for (position, span), _ in reported(transcript):
        if span.pointer in found:
            found[span.pointer] *= 1 - transcript.steps[position].favourite_probability
    return found


def confidence_of(transcript: Transcript, span: Span) -> float:
    """That of one scalar, whatever its conflicts. The output need not be whole."""
    return math.prod(_factor(transcript, span, at) for at in _steps(transcript, span))


def _steps(transcript: Transcript, span: Span) -> range:
    # Only what comes after a number or a text says that it is over.
    last = span.end if span.kind in ("number", "text") else span.end - 1
    return range(max(0, transcript.position_at(span.start)), transcript.position_at(last) + 1)


def _factor(transcript: Transcript, span: Span, position: int) -> float:
    step, data, offset = transcript.steps[position], transcript.data, transcript.offsets[position]
    lead = data[offset : span.start].translate(None, BLANKS)
    rest = data[max(offset, span.start) : span.end]
    written = data[max(offset, span.start) : min(transcript.offsets[position + 1], span.end)]
    has_ended = transcript.offsets[position + 1] > span.end
    agreeing, undecided = math.exp(step.log_probability), 0.0
    for token, log_probability in zip(
        step.likeliest, step.likeliest_log_probabilities, strict=True
    ):
        if token == step.token:
            continue
        text = transcript.bytes_of(token, position)
        if offset <= span.start and text and not rest.startswith(text[:1] if not lead else b"\0"):
            text = _past(lead, text)
            if not text:  # it does not get as far as the value
                undecided += math.exp(log_probability)
                continue
        if _agrees(span, text, written, rest, has_ended):
            agreeing += math.exp(log_probability)
    return min(1.0, agreeing / max(1.0 - undecided, agreeing, 1e-300))


def _past(lead: bytes, text: bytes) -> bytes:
    """What `text` holds after `lead`, with any whitespace in and around that."""
    for byte in lead:
        text = text.lstrip(BLANKS)
        if not text or text[0] != byte:
            return b""
        text = text[1:]
    return text.lstrip(BLANKS)


def _agrees(span: Span, text: bytes, written: bytes, rest: bytes, has_ended: bool) -> bool:
    """Whether `text` writes at least the part of the value that the chosen token did."""
    if not text.startswith(written):
        return False
    if len(text) <= len(rest):
        # If the chosen token also ends the number, one that leaves it open does not agree.
        return rest.startswith(text) and not (has_ended and text and span.kind == "number")
    if not text.startswith(rest) or span.kind == "text":
        return False
    return span.kind != "number" or text[len(rest)] not in NUMBER_BYTES
