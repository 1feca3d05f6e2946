"""Escapes and classes of a pattern, for final validation."""

import re
import unicodedata

from constrain.schema.validation.pattern_characters import Character, engine

# An escape that stands for a character or a set, in any dialect.
ESCAPE = r"""\\(?:
    u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
  | x[0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | U[0-9a-fA-F]{8} | [xuU]\{[0-9a-fA-F]+\}
  | [0-3][0-7]{2} | [0-7]{1,2} | o\{[0-7]+\} | c[a-zA-Z] | N\{[a-zA-Z][^{}]*\}
  | [pP]\{[^{}]*\} | [pP][a-zA-Z] | .
)"""
QUOTATION = r"\\Q(?P<quoted>.*?)(?:\\E|\Z)"

_MEMBERS = {
    True: re.compile(rf"(?P<escape>{ESCAPE}) | .", re.VERBOSE | re.DOTALL),
    False: re.compile(
        rf"{QUOTATION} | (?P<escape>{ESCAPE}) | (?P<posix>\[:\^?[a-z]+:\]) | .",
        re.VERBOSE | re.DOTALL,
    ),
}
_ECMA_ESCAPE = re.compile(r"\\(?:[bdDfnrsStvwW]|[cu].+|x\w\w|0.*|[pP]\{.*|[^a-zA-Z0-9])", re.DOTALL)
_LETTERS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_RANGE_SIGN = "-"


class Unreadable(Exception):
    """The pattern is malformed, or has syntax that is not read here."""


def read_escape(text: str, *, ecma: bool) -> int | str:
    """The code of a character, or the name of a set."""
    letter, rest = text[1], text[2:]
    if ecma and not _ECMA_ESCAPE.fullmatch(text):
        raise Unreadable(f"ECMA-262 has no {text}")
    if letter in "dDhHsSVwW":
        return text
    if letter in _LETTERS:
        return ord(_LETTERS[letter])
    if letter in "01234567":
        return int(text[1:], 8)
    if not rest:
        if letter.isascii() and letter.isalnum():
            raise Unreadable(f"{text} is not supported")
        return ord(letter)
    return _property(text, ecma) if letter in "pP" else _numbered(letter, rest.strip("{}"))


def _numbered(letter: str, number: str) -> int:
    if letter == "c":
        return ord(number.upper()) - ord("@")
    try:
        if letter == "N" and not number.startswith("U+"):
            return ord(unicodedata.lookup(number))
        if "\\" in number:
            return ord(bytes.fromhex(number.replace("\\u", "")).decode("utf-16-be"))
        return ord(chr(int(number.removeprefix("U+"), 8 if letter == "o" else 16)))
    except (KeyError, OverflowError, TypeError, ValueError):
        raise Unreadable(f"no character is {number}") from None


def _property(text: str, ecma: bool) -> str:
    if not ecma:
        name = text[2:].strip("{}").replace("L&", "LC")
        negated = (text[1] == "P") != name.startswith("^")
        text = f"\\{'P' if negated else 'p'}{{{name.removeprefix('^')}}}"
    if not text.isascii() or not (engine("ecma", text) or (not ecma and engine("rust", text))):
        raise Unreadable(f"{text} is not a known property")
    return text


def read_class(
    pattern: str, start: int, flags: frozenset[str], *, ecma: bool
) -> tuple[Character, int]:
    """The class that opens at `start`, and the place after it."""
    negated = pattern.startswith("[^", start)
    position = first = start + 1 + negated
    members: list[int | str] = []
    while token := _MEMBERS[ecma].match(pattern, position):
        position = token.end()
        if token[0] == "]" and (ecma or token.start() > first):
            return _character(members, negated, flags, ecma), position
        if token.lastgroup == "quoted":
            members += map(ord, token["quoted"])
        elif token.lastgroup == "escape":
            members.append(read_escape(token[0], ecma=ecma))
        else:
            is_named = token.lastgroup == "posix" or token[0] == _RANGE_SIGN
            members.append(token[0] if is_named else ord(token[0]))
    raise Unreadable("a class is never closed")


def _character(
    members: list[int | str], negated: bool, flags: frozenset[str], ecma: bool
) -> Character:
    ranges: list[tuple[int, int]] = []
    sets: list[str] = []
    waiting = members[::-1]
    while waiting:
        taken = [waiting.pop()]
        if len(waiting) > 1 and waiting[-1] == _RANGE_SIGN:
            taken.append(waiting.pop())
            if ecma or not (_is_set(taken[0]) or _is_set(waiting[-1])):
                taken.append(waiting.pop())
        codes = [each if isinstance(each, int) else ord("-") for each in taken if not _is_set(each)]
        if len(codes) == 3:
            ranges.append((codes[0], codes[2]))
        else:
            ranges += [(code, code) for code in codes]
            sets += map(str, filter(_is_set, taken))
    if any(first > last for first, last in ranges):
        raise Unreadable("a range is out of order")
    return Character(tuple(ranges), tuple(sets), negated, flags)


def _is_set(member: int | str) -> bool:
    return isinstance(member, str) and member != _RANGE_SIGN
