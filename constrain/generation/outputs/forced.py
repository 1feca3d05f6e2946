"""Finds the values in which a limit overruled the model.

Near the token limit, the model is often denied only a space, or its own way of cutting a word. That
changes no value. So each banned token that it preferred, its *wish*, is compared with the text that
was written, and the value named is the one in which they first differ.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from constrain.core.masking import allocate_mask
from constrain.errors import ConstrainError
from constrain.generation.outputs.transcript import Span, Transcript
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher, vocabulary_of
from constrain.replies.reading.cursor import BLANKS, NUMBER_BYTES, Cursor
from constrain.replies.reading.validation import text_gaps
from constrain.schema.warning import Collected
from constrain.stored import Recipe

TOKENS, DIGITS, FRACTION, DEPTH, WORK = "tokens", "digits", "fraction", "depth", "work"
STOPPED = "stopped"

_FRACTION_DIGITS = 24  # The most that the core allows after the point.
_EXACT_DIGITS = 15  # under `multipleOf`
# What is left once the favourite is banned is a poor guide, so only a clear lead counts.
_SURE = math.log(0.9)
_NUMBER = re.compile(rb"-?([0-9]*)(?:\.([0-9]*))?")
# A value may be refused some levels above the cap, because its own members would pass it.
_DEPTH_MARGIN = 8


def forced_values(
    transcript: Transcript, *, is_at_limit: bool, is_stopped: bool = False
) -> dict[str, list[str]]:
    """The limits that overruled the model, by the pointer of each value in which they did.

    `is_stopped` says that the caller's own criterion ended the output, before EOS and the limit.
    """
    causes: dict[str, list[str]] = {}
    findings = [*_by_tokens(transcript), *_by_digits(transcript), *_by_depth(transcript)]
    is_explained = any(cause == TOKENS for _, cause in findings)
    if (is_stopped or is_at_limit and not is_explained) and _was_cut(transcript):
        last = transcript.span_at(len(transcript.data), or_ending=True)
        # Only whitespace or an end marker can follow the last value of a closed reply.
        if last in transcript.spans or not transcript.is_closed_reply:
            findings.append((last, STOPPED if is_stopped else TOKENS))
    for span, cause in sorted(findings, key=lambda finding: finding[0].start):
        if cause not in causes.setdefault(span.pointer, []):
            causes[span.pointer].append(cause)
    return causes


def could_go_on(matcher: Matcher) -> bool:
    """Whether anything but EOS could follow, were there no token limit."""
    vocabulary = vocabulary_of(matcher)
    mask = allocate_mask(1, vocabulary)
    matcher.fill_mask(mask, 0, ignore_limit=True)
    # So many words hold more tokens than there are endings, if that many hold any.
    words = mask[mask != 0][: len(vocabulary.eos) + 1]
    allowed = int.from_bytes(words.tobytes()).bit_count()
    return allowed > len(vocabulary.eos) * matcher.is_complete


def _by_tokens(transcript: Transcript) -> Iterator[tuple[Span, str]]:
    for position, step in enumerate(transcript.steps):
        if step.overruled and (span := _departure(transcript, position)):
            yield span, TOKENS
        if step.mask_is_partial and step.banned_favourite is not None:
            yield transcript.span_at(transcript.offsets[position]), WORK


def _was_cut(transcript: Transcript) -> bool:
    """Whether an output that ended without EOS could have gone on."""
    matcher = transcript.grammar.matcher()
    return all(matcher.accept(step.token) for step in transcript.steps) and could_go_on(matcher)


def _departure(transcript: Transcript, position: int) -> Span | None:
    """The value in which the model's wish at that step differs from the text, if there is one."""
    if span := _value_without_its_space(transcript, position):
        return span
    data, start, chosen_end = transcript.data, *transcript.offsets[position : position + 2]
    agreed, ends_here = 0, False
    for token in transcript.steps[position].overruled:
        wish = transcript.bytes_of(token, position)
        offset, wanted = _first_difference(transcript, start, wish)
        if wanted is not None:
            span = _changed_value(transcript, offset, wanted)
            # A likelier wish may have matched the text past here, or have ended this number too.
            if offset >= agreed and not (ends_here and (span.kind, span.end) == ("number", start)):
                return span
            continue
        if offset > start and not data[offset:chosen_end].strip(BLANKS):
            return None
        span = transcript.span_at(offset)
        if span.kind != "container" and span.start < offset < chosen_end:
            return span  # the model would have left open what the chosen token settled
        # This wish matches the start of the text, which says nothing. The next one may.
        agreed, ends_here = max(agreed, offset), ends_here or wish.isspace()
    return None


def _first_difference(transcript: Transcript, start: int, wish: bytes) -> tuple[int, int | None]:
    """How far the text agrees with the wish, spacing aside, and the byte that was wanted there."""
    data, offset = transcript.data, start
    for index, byte in enumerate(wish):
        if _allows_spacing(transcript, offset, byte):
            if byte in BLANKS and not _begins_text(transcript, start, offset, wish[: index + 1]):
                continue
            while offset < len(data) and data[offset] in BLANKS and data[offset] != byte:
                offset += 1
        if offset == len(data) or data[offset] != byte:
            return offset, byte
        offset += 1
    return offset, None


def _allows_spacing(transcript: Transcript, offset: int, byte: int) -> bool:
    """Whether whitespace before that byte would be part of no value, key or reasoning."""
    if offset < transcript.answer_start:
        return False
    span = transcript.span_at(offset, or_ending=True)
    if span not in transcript.spans:
        return True
    if span.kind == "container":
        cursor = Cursor()
        cursor.feed(transcript.data[span.start : offset])
        return not cursor.pending.lstrip(BLANKS).startswith(b'"')
    has_ended = span.kind == "number" and offset == span.end and byte not in NUMBER_BYTES
    return offset == span.start or has_ended


def _begins_text(transcript: Transcript, start: int, offset: int, wish: bytes) -> bool:
    """Whether a wish ends in whitespace that would be the start of a text without quotes."""
    subject = transcript.subject
    if subject.is_json or subject.is_reply:  # Call formats set their parts off with newlines.
        return transcript.span_at(offset, or_ending=True).kind == "text" and wish[-1:] != b"\n"
    lead = transcript.data[transcript.answer_start : start] + wish
    return lead not in map(str.encode, (*text_gaps(subject.after), " " * subject.may_have_space))


def _value_without_its_space(transcript: Transcript, position: int) -> Span | None:
    """A model that wants whitespace alone has not said which value was to follow.

    Many tokenizers join a space to any word, but not to a digit. A model that wanted the space
    alone did not want ` null`, and without the space it may lose track of a number.
    """
    step, piece = transcript.steps[position], transcript.pieces[position]
    wish, written = transcript.bytes_of(step.overruled[0], position), piece.lstrip(BLANKS)
    offset = transcript.offsets[position + 1] - len(written)
    span = transcript.span_at(offset)
    if not (wish.isspace() and written and span.start == offset and span in transcript.spans):
        return None
    is_guess = written[0] in b"-0123456789" and step.log_probability < _SURE
    return span if piece.startswith(wish) or is_guess else None


def _changed_value(transcript: Transcript, offset: int, wanted: int) -> Span:
    span = transcript.span_at(offset, or_ending=True)
    if span.kind == "number" and wanted not in NUMBER_BYTES:
        return transcript.span_at(offset)
    return span


def _by_digits(transcript: Transcript) -> Iterator[tuple[Span, str]]:
    data, most = transcript.data, transcript.subject.limits.number_digits
    for span in transcript.spans:
        if span.kind != "number":
            continue
        for position in range(
            transcript.position_at(span.start), transcript.position_at(span.end) + 1
        ):
            favourite = transcript.steps[position].banned_favourite
            if favourite is None:
                continue
            offset = transcript.offsets[position]
            written, wanted = data[span.start : offset], transcript.bytes_of(favourite, position)
            wanted = written + wanted if written else wanted.lstrip(BLANKS + b'":[,')
            whole, fraction = _digits(wanted)
            # A number that has run to a cap is suspect whatever the model wanted next.
            reached = transcript.offsets[position + 1] >= span.end
            last_whole, last_fraction = _digits(data[span.start : span.end] if reached else b"")
            if len(whole) > most or len(last_whole) == most and not written.count(b"."):
                if len(_digits(data[span.start : span.end])[0]) <= most:
                    yield span, DIGITS
            elif len(last_fraction) >= _FRACTION_DIGITS or (
                fraction and len((whole + fraction).lstrip(b"0")) > _EXACT_DIGITS
            ):
                yield span, FRACTION


def _digits(text: bytes) -> tuple[bytes, bytes]:
    match = _NUMBER.match(text)
    assert match
    return match[1], match[2] or b""


def _by_depth(transcript: Transcript) -> Iterator[tuple[Span, str]]:
    """Follows the text with the same grammar under a higher cap, and compares the two."""
    cap = transcript.subject.limits.output_depth
    depth = max((span.depth for span in transcript.spans), default=0)
    is_json = transcript.subject.is_json or transcript.subject.is_reply
    is_denied = any(step.banned_favourite is not None for step in transcript.steps)
    if not (is_json and is_denied and depth + _DEPTH_MARGIN >= cap):
        return
    try:
        deeper = _deeper_grammar(transcript).matcher()
    except ConstrainError:
        return
    capped = transcript.grammar.matcher()
    masks = allocate_mask(2, transcript.grammar.vocabulary)
    for step, offset in zip(transcript.steps, transcript.offsets, strict=False):
        if (favourite := step.banned_favourite) is not None:
            span = transcript.span_at(offset)
            if deeper.count_valid([favourite]):
                is_forced = not capped.count_valid([favourite])
            else:  # its best legal token is not known, so any ban at the cap itself counts
                capped.fill_mask(masks, 0)
                deeper.fill_mask(masks, 1)
                is_forced = span.depth >= cap and bool((masks[0] != masks[1]).any())
            if is_forced:
                yield span, DEPTH
        if not (capped.accept(step.token) and deeper.accept(step.token)):
            return


def _deeper_grammar(transcript: Transcript) -> Grammar:
    recipe, limits = transcript.subject.recipe, transcript.subject.limits
    deeper = replace(limits, output_depth=min(1000, limits.output_depth + 2 * _DEPTH_MARGIN))
    arguments: dict[str, Any] = recipe.arguments | {"limits": deeper}
    with Collected(pass_on=False):
        grammar: Grammar = Recipe(recipe.name, **arguments).make()
    return grammar
