"""Whether one character belongs to a class, as one dialect reads it.

The question goes to that dialect's own engine: `regress` for ECMA-262, `re` for Python, and the one
inside Pydantic for Rust. PCRE is read as Rust, except where this file says otherwise.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import regress

_PCRE_SPACES = {"h": r"[\t\p{Zs}\u180E]", "v": r"[\n-\r\x85\p{Zl}\p{Zp}]"}


class Character(NamedTuple):
    """Any one character of a class, which may have a single member."""

    ranges: tuple[tuple[int, int], ...] = ()
    sets: tuple[str, ...] = ()
    """As they are written: `.`, `\\W`, `\\p{Han}` or `[:^alpha:]`."""
    negated: bool = False
    flags: frozenset[str] = frozenset()


@lru_cache(maxsize=4096)
def engine(dialect: str, source: str, flags: str = "") -> Callable[[str], object] | None:
    """A search for the pattern by the dialect's engine, or None if the engine cannot read it."""
    if dialect == "ecma":
        try:
            return regress.Regex(source, f"u{flags}").find
        except regress.RegressError:
            return None
    source = f"(?{flags}){source}" if flags else source
    if dialect == "python":
        return re.compile(source).search
    # Few patterns need Pydantic, which takes a while to import.
    from pydantic_core import SchemaError, SchemaValidator

    try:
        return SchemaValidator({"type": "str", "pattern": source}).isinstance_python
    except SchemaError:
        return None


def accepts(written: Character, dialect: str, character: str) -> bool:
    ascii_only = "a" in written.flags
    case = "i" if "i" in written.flags and not ascii_only else ""
    variants = {character}
    if "i" in written.flags and ascii_only and character.isascii():
        variants.add(character.swapcase())
    found = any(first <= ord(each) <= last for first, last in written.ranges for each in variants)
    if case and not found and (source := _spelled(written.ranges)):
        found = _finds(dialect, source, case, {character})
    found = found or any(
        _in_set(name, dialect, written.flags, case, variants) for name in written.sets
    )
    return found != written.negated


def _finds(dialect: str, source: str, flags: str, characters: set[str]) -> bool:
    search = engine(dialect, source, flags)
    assert search
    return any(map(search, characters))


@lru_cache(maxsize=4096)
def _spelled(ranges: tuple[tuple[int, int], ...]) -> str:
    """The ranges as a class that every engine reads, if they have more than surrogates."""

    def escaped(code: int) -> str:
        return f"\\x{code:02X}" if code < 0x80 else chr(code)

    # `re` folds a range that crosses U+FFFF by other rules than its two halves.
    parts = "".join(
        f"{escaped(max(first, start))}-{escaped(min(last, end))}"
        for first, last in ranges
        for start, end in ((0, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF))
        if first <= end and start <= last
    )
    return parts and f"[{parts}]"


def _in_set(name: str, dialect: str, flags: frozenset[str], case: str, variants: set[str]) -> bool:
    if dialect == "ecma":
        return _finds(dialect, name, case, variants)
    if name == ".":
        return "\n" not in variants
    if name[0] == "[":
        return _finds("rust", f"[{name.replace('^', '')}]", case, variants) != ("^" in name)
    letter, negated = name[1].lower(), name[1].isupper()
    if letter in _PCRE_SPACES:
        return _finds("ecma", _PCRE_SPACES[letter], "", variants) != negated
    if letter == "p":
        # To PCRE, a script also has the characters that it shares with others.
        spellings = [f"\\p{{scx={name[3:]}"] * (dialect == "pcre") + [f"\\p{name[2:]}"]
        if known := [each for each in spellings if engine("rust", each)]:
            return _finds("rust", known[0], case, variants) != negated
        return _finds("ecma", spellings[-1], case, variants) != negated
    if "a" in flags or (dialect == "pcre" and "u" not in flags and letter != "s"):
        return _finds("python", name, "a", variants)
    return _finds(dialect, name, "", variants)
