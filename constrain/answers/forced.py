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

from constrain.answers.cursor import BLANKS, NUMBER_BYTES
from constrain.answers.transcript import Span, Transcript
from constrain.errors import ConstrainError
from constrain.grammar import Grammar
from constrain.masking import allocate_mask
from constrain.matcher import Matcher, vocabulary_of
from constrain.schema.warning import Collected
from constrain.stored import Recipe

TOKENS, DIGITS, FRACTION, DEPTH, WORK = "tokens", "digits", "fraction", "depth", "work"
STOPPED = "stopped"

_FRACTION_DIGITS = 24  # The most that the core allows after the point.
_EXACT_DIGITS = 15  # under `multipleOf`
_MORE_LIKELY_THAN_NOT = math.log(0.5)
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
    allowed = int.from_bytes(mask.tobytes()).bit_count()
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
    data, chosen_end = transcript.data, transcript.offsets[position + 1]
    agreed, wishes = 0, transcript.steps[position].overruled
    for token in wishes:
        offset = transcript.offsets[position]
        for byte in transcript.bytes_of(token, position):
            if not _is_within_scalar(transcript, offset, byte):
                if byte in BLANKS:
                    continue
                while offset < len(data) and data[offset] in BLANKS:
                    offset += 1
            if offset == len(data) or data[offset] != byte:
                if offset >= agreed:
                    return _changed_value(transcript, offset, byte)
                break  # a likelier wish matched the text past here
            offset += 1
        else:
            span = transcript.span_at(offset)
            if token == wishes[0] and _is_guess_without_space(transcript, position):
                return span
            if offset > transcript.offsets[position] and not data[offset:chosen_end].strip(BLANKS):
                return None
            if span.kind != "container" and span.start < offset < chosen_end:
                return span  # the model would have left open what the chosen token settled
            # This wish matches the start of the text, which says nothing. The next one may.
            agreed = max(agreed, offset)
    return None


def _is_guess_without_space(transcript: Transcript, position: int) -> bool:
    """A model that is denied the space before a number may lose track of the number too."""
    step, offset = transcript.steps[position], transcript.offsets[position]
    span = transcript.span_at(offset)
    return (
        not transcript.bytes_of(step.overruled[0], position).strip(BLANKS)
        and (span.kind, span.start) == ("number", offset)
        and step.log_probability < _MORE_LIKELY_THAN_NOT
    )


def _is_within_scalar(transcript: Transcript, offset: int, byte: int) -> bool:
    span = transcript.span_at(offset, or_ending=True)
    if span.kind == "number":
        return span.start < offset and (offset < span.end or byte in NUMBER_BYTES)
    return span.kind != "container" and span.start < offset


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
