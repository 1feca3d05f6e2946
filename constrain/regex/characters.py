"""Sets of characters, as each dialect reads them.

A class is kept as it was written, because `\\w`, the dot and letter case mean different sets to
different dialects. A pattern has one or more *readings*, and a character is surely in a class if
every reading has it.
"""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

import numpy

from constrain.regex.engines import Engine, knows_property, runs
from constrain.support.caching import cached

Ranges = tuple[tuple[int, int], ...]
"""Sorted, inclusive and without overlaps."""

Reading = Literal["ecma", "python", "rust", "pcre"]

LAST = 0x10FFFF


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(last + 1 for _, last in ranges)]
    ends = [*(first - 1 for first, _ in ranges), LAST]
    return tuple(pair for pair in zip(starts, ends, strict=True) if pair[0] <= pair[1])


def _spans(*pairs: str) -> Ranges:
    """Ranges from their first and last characters, as in `_spans("az", "_")`."""
    return union((ord(pair[0]), ord(pair[-1])) for pair in pairs)


class CharacterClass(NamedTuple):
    """A class as it is written. Its sets are worked out once for each spelling."""

    ranges: Ranges = ()
    escapes: tuple[str, ...] = ()
    """Such as `d` or `p{Letter}`, negated by a capital. `c{alpha}` is POSIX, and `.` the dot."""
    negated: bool = False
    flags: str = ""
    """Those of `a`, `i` and `u` that are on."""


POSIX_CLASSES = {
    "alnum": _spans("09", "AZ", "az"),
    "alpha": _spans("AZ", "az"),
    "ascii": _spans("\0\x7f"),
    "blank": _spans("\t", " "),
    "cntrl": _spans("\0\x1f", "\x7f"),
    "digit": _spans("09"),
    "graph": _spans("!~"),
    "lower": _spans("az"),
    "print": _spans(" ~"),
    "punct": _spans("!/", ":@", "[`", "{~"),
    "space": _spans("\t\r", " "),
    "upper": _spans("AZ"),
    "word": _spans("09", "AZ", "_", "az"),
    "xdigit": _spans("09", "AF", "af"),
}
_ASCII = {"d": POSIX_CLASSES["digit"], "s": POSIX_CLASSES["space"], "w": POSIX_CLASSES["word"]}
_SPACE_SEPARATORS = _spans("\u2000\u200a", *" \xa0\u1680\u202f\u205f\u3000")
_ECMA_SPACES = union(_SPACE_SEPARATORS + _spans("\t\r", "\u2028\u2029", "\ufeff"))
_SAME_IN_EVERY_READING = {
    "h": union(_SPACE_SEPARATORS + _spans("\t", "\u180e")),
    "v": _spans("\n\r", "\x85", "\u2028\u2029"),
    **{f"c{{{name}}}": ranges for name, ranges in POSIX_CLASSES.items()},
}


@cached(lambda ranges, written, *_: 100 * (len(ranges) + len(written.ranges)))
def members(written: CharacterClass, readings: tuple[Reading, ...], outer: bool) -> Ranges:
    """The characters that every reading has in the class, or with `outer` that any has."""
    if not written.escapes and "i" not in written.flags:
        return complement(written.ranges) if written.negated else written.ranges
    sets = [_read(written, reading) for reading in readings]
    if outer or len(sets) == 1:
        return union(pair for ranges in sets for pair in ranges)
    return complement(union(pair for ranges in sets for pair in complement(ranges)))


def _read(written: CharacterClass, reading: Reading) -> Ranges:
    flags = written.flags
    engine: Engine = "rust" if reading == "pcre" else reading
    ranges = list(_in_any_case(written.ranges, engine, flags))
    for escape in written.escapes:
        name, negated = escape[0].lower() + escape[1:], escape[0].isupper()
        found = _escape(name, reading, flags.replace("i", ""))
        if reading == "ecma" and escape[0] == "P":
            # Only here does negation come first, so that `(?i:\P{Lu})` matches every letter.
            found, negated = _in_any_case(complement(found), engine, flags), False
        elif name[0] in "cp" or (reading, name) == ("ecma", "w"):
            found = _in_any_case(found, "ecma" if reading == "ecma" else "rust", flags)
        ranges += complement(found) if negated else found
    return complement(union(ranges)) if written.negated else union(ranges)


def _escape(name: str, reading: Reading, flags: str) -> Ranges:
    if name in _SAME_IN_EVERY_READING:
        return _SAME_IN_EVERY_READING[name]
    if name == ".":
        return complement(_spans("\n", "\r", "\u2028\u2029") if reading == "ecma" else _spans("\n"))
    if name[0] == "p":
        return _found_by(*property_search(name[2:-1], reading))
    if reading == "ecma":
        return _ECMA_SPACES if name == "s" else _ASCII[name]
    if "a" in flags or (reading == "pcre" and name != "s" and "u" not in flags):
        return _ASCII[name]
    return _found_by("python" if reading == "python" else "rust", f"\\{name}")


def property_search(name: str, reading: Reading) -> tuple[Engine, str]:
    """The engine to ask for a property's characters, and what to ask it."""
    if reading == "ecma" or not knows_property("rust", name):
        return "ecma", rf"\p{{{name}}}"
    if reading == "pcre" and knows_property("rust", f"scx={name}"):
        # PCRE takes a script's name to include the characters that it shares with other scripts.
        name = f"scx={name}"
    return "rust", rf"\p{{{name}}}"


@cached(lambda ranges, *_: 100 * len(ranges))
def _found_by(engine: Engine, escape: str) -> Ranges:
    return _spans(*(run for block in _blocks() for run in runs(engine, escape, block)))


def _in_any_case(ranges: Ranges, engine: Engine, flags: str) -> Ranges:
    """Under the flag `i`, the ranges with the other cases of their letters."""
    return _with_other_cases(ranges, engine, "a" in flags) if "i" in flags else ranges


@cached(lambda ranges, *_: 200 * len(ranges))
def _with_other_cases(ranges: Ranges, engine: Engine, ascii_only: bool) -> Ranges:
    cased = _cased_characters()
    letters = "".join(
        cased[bisect_left(cased, first, key=ord) : bisect_left(cased, last + 1, key=ord)]
        for first, last in ranges
    )
    if ascii_only or not letters:
        others = "".join(filter(str.isascii, letters)).swapcase()
    else:
        # Ranges even for single letters, which `re` fails to fold beyond U+FFFF.
        written = "".join(f"{chr(first)}-{chr(last)}" for first, last in _spans(*letters))
        others = "".join(runs(engine, written, cased, ignore_case=True))
    return union(ranges + _spans(*others))


@cache
def _cased_characters() -> str:
    # No later plane has a script with letter case.
    planes = _blocks()[0] + _blocks()[1][: 0x20000 - 0xE000]
    return "".join(runs("ecma", r"\p{Changes_When_Casemapped}", planes))


@cache
def _blocks() -> tuple[str, ...]:
    """All characters, before and after the surrogates."""
    spans = (0, 0xD800), (0xE000, LAST + 1)
    return tuple(numpy.arange(*span, dtype="<u4").tobytes().decode("utf-32-le") for span in spans)
