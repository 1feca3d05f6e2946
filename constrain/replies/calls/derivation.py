"""Reads the delimiters of a format off a probe, for a model whose format has no name here.

With the names and the arguments taken out, two calls leave a text before the first, between the
two, and after the last. Whatever is proposed here is kept only if it parses the probe back.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from constrain.errors import InvalidOutput
from constrain.replies.calls.formats import (
    ARGUMENTS,
    BLANKS,
    COUNTER,
    FORMATS,
    NAME,
    CallFormat,
    optional,
    spaced,
)
from constrain.replies.calls.probes import IDENTIFIERS, MARKER, VALUES, Probe, atoms, common_end
from constrain.replies.styles.reading import Value, read_object, valid_reading
from constrain.replies.styles.style import (
    GAP,
    STYLES,
    Style,
    flat_style,
    python_style,
    with_cdata,
    with_closer_in_lines,
)

_PLACES = re.compile(f"([{NAME}{ARGUMENTS}])")
_VARYING = re.compile(rf"({'|'.join(IDENTIFIERS)}|\b[0-2]\b)")
_CLOSING_TAG = re.compile(r"</[\w:.-]+>", re.ASCII)
_IDENTIFIER = "[0-9A-Za-z_.:-]{1,64}"
_SHORTEST_OPENER = 4  # A shorter one would turn up in prose.
_KEYS = list(VALUES)
_PYTHON_LEVELS: tuple[Literal["no", "words", "all"], ...] = ("no", "words", "all")


def derived_formats(probe: Probe) -> Iterator[CallFormat]:
    known = [*(one.style for one in FORMATS.values()), *STYLES.values()]
    # Where a closer is real depends on the format, so each one gets that anew.
    known = [one and one._replace(real_closer="") for one in known]
    unescaped = python_style("'"), python_style('"')
    for style in dict.fromkeys([None, *_flat_styles(probe), *known, *unescaped]):
        if not (outline := _outline(probe, style)):
            continue
        if found := _format(probe, outline, style and _loosened(style, probe, outline)):
            yield found


def _loosened(style: Style, probe: Probe, outline: str) -> Style:
    """Where lines and tags set the real closers apart, a string may hold others."""
    following = {"".join(atoms(one.lstrip())[:1]) for one in outline.split(ARGUMENTS)[1:]}
    tag, closer = following.pop(), style.closer
    is_flat = style.top.keys[0].before.startswith("<") and not (
        style.guards or style.object.keys[0].kind == "raw"
    )
    if following or not (
        is_flat and _CLOSING_TAG.fullmatch(closer) and _CLOSING_TAG.fullmatch(tag)
    ):
        return style
    ends_lines = probe.text.count(closer) == probe.text.count(closer + "\n")
    is_padded = style.top.values[-1].kind == "padded"
    return with_closer_in_lines(style, tag) if is_padded or ends_lines else style


def has_values(written: str | Value, values: dict[str, Any] = VALUES) -> bool:
    """Whether arguments, as JSON or as they were read in a style, may be these."""

    def check(text: str) -> None:
        with suppress(ValueError):
            if json.dumps(json.loads(text), sort_keys=True) == json.dumps(values, sort_keys=True):
                return
        raise InvalidOutput("other values")

    with suppress(InvalidOutput):
        if isinstance(written, str):
            check(written)
        else:
            valid_reading(written, None, check)
        return True
    return False


def _flat_styles(probe: Probe) -> Iterator[Style]:
    """Those in which each argument has tags of its own, by what stands around the first two."""
    marks = (_KEYS[0], VALUES[_KEYS[0]], _KEYS[1], str(VALUES[_KEYS[1]]))
    match = re.match("(.*?)".join(["", *map(re.escape, marks)]), probe.text, re.DOTALL)
    if match is None:
        return
    head, string, between, other = match.groups()
    key = common_end(head.rpartition(probe.names[0])[2], between).lstrip()
    closer = between.removesuffix(key).strip()
    padded = string.endswith("\n") and between.startswith("\n")
    string, other = (
        re.sub(r"\n\s*", GAP, one.removesuffix("\n" * padded)) for one in (string, other)
    )
    if key and closer and string.strip(GAP) and not string.endswith(GAP):
        for python in _PYTHON_LEVELS:
            yield (
                style := flat_style(key, string, closer, other=other, padded=padded, python=python)
            )
            if _CLOSING_TAG.fullmatch(closer) and not padded:
                yield with_cdata(style)


def _outline(probe: Probe, style: Style | None) -> str | None:
    """The probe with `NAME` and `ARGUMENTS` in place of those, if the style reads them."""
    text = probe.text
    for name in probe.names:
        first_key = text.find(_KEYS[0])
        spans = (_arguments_at(text, start, style) for start in range(first_key, -1, -1))
        if not (span := next(filter(None, spans), None)):
            return None
        text = (text[: span[0]] + ARGUMENTS + text[span[1] :]).replace(name, NAME)
    return text


def _arguments_at(text: str, start: int, style: Style | None) -> tuple[int, int] | None:
    if style:
        value = read_object(style, text, start)
        return (start, value.end) if value and has_values(value) else None
    with suppress(ValueError):
        end = json.JSONDecoder().raw_decode(text, start)[1]
        return (start, end) if has_values(text[start:end]) else None
    return None


def _pattern(text: str) -> str:
    """Any count or id may stand where the probe has one."""
    return "".join(
        (COUNTER if part.isdigit() else _IDENTIFIER) if index % 2 else spaced(part)
        for index, part in enumerate(_VARYING.split(text))
    )


def _format(probe: Probe, outline: str, style: Style | None) -> CallFormat | None:
    # Texts and places alternate, so the first and last parts are texts.
    first, *inner, last = _PLACES.split(outline.lstrip())
    size = (len(inner) + 1) // len(probe.names) - 1
    call = "".join(inner[:size])
    turn_end = common_end(probe.after_answer.rstrip(), last.rstrip()).strip()
    opener = (
        marker[0] if (marker := MARKER.match(first)) else _VARYING.split(first)[0].split("\n")[0]
    )
    is_bare = opener.startswith(("{", "[")) and not marker
    is_usable = is_bare or (
        (marker or len(opener) >= _SHORTEST_OPENER) and opener not in atoms(turn_end)
    )
    if not is_usable or call.count(ARGUMENTS) != 1 or NAME not in call:
        return None
    answer_end = probe.after_answer.partition(turn_end)[0].strip() if turn_end else ""
    return CallFormat(
        name="derived",
        opener="" if is_bare else opener,
        bare=(opener[0],) if is_bare else (),
        begin=_pattern(first if is_bare else first.removeprefix(opener)),
        calls=(_pattern(call),),
        separator=_pattern(inner[size]) if len(probe.names) > 1 else None,
        end=_call_ending(
            last.partition(turn_end)[0] if turn_end else last, has_turn_end=bool(turn_end)
        ),
        style=style,
        answer_begins=tuple(dict.fromkeys([probe.before_answer.strip(), ""])),
        answer_ends=tuple(dict.fromkeys([answer_end, ""])),
    )


def _call_ending(text: str, *, has_turn_end: bool) -> str:
    """If calls do not end a turn as an answer does, their last marker may be their own EOS."""
    text = text.rstrip()
    last = atoms(text)[-1] if text else ""
    if has_turn_end or not MARKER.fullmatch(last) or last.startswith("</"):
        return _pattern(text) + BLANKS
    return _pattern(text.removesuffix(last)) + optional(re.escape(last)) + BLANKS
