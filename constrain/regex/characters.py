"""Sets of characters, as ECMA-262 and as Python's `re` read them."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy
import regress

from constrain.caching import cached

Ranges = tuple[tuple[int, int], ...]
"""Sorted, inclusive and without overlaps."""

LAST = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST),)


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


class CharacterClass(NamedTuple):
    """A class as it is written. Its sets are worked out once for each spelling."""

    ranges: Ranges = ()
    escapes: tuple[str, ...] = ()
    """Such as `d`, `W` or `p{Letter}`. A dot stands for the pattern's dot."""
    negated: bool = False


@cached(lambda ranges, written, _: 100 * (len(ranges) + len(written.ranges)))
def members(written: CharacterClass, reading: str) -> Ranges:
    """The class under the reading "ecma" or "python", or where "both" or "either" has it."""
    if reading == "either":
        return union(members(written, "ecma") + members(written, "python"))
    if reading == "both":
        ecma, python = members(written, "ecma"), members(written, "python")
        return complement(union(complement(ecma) + complement(python)))
    ranges = list(written.ranges)
    for escape in written.escapes:
        positive = _escape(escape[0].lower() + escape[1:], reading)
        ranges += complement(positive) if escape[0].isupper() else positive
    return complement(union(ranges)) if written.negated else union(ranges)


_LINE_ENDS: Ranges = ((0x0A, 0x0A), (0x0D, 0x0D), (0x2028, 0x2029))
_ECMA: dict[str, Ranges] = {
    ".": complement(_LINE_ENDS),
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": union(
        [(0x09, 0x0D), (0x2000, 0x200A), *_LINE_ENDS]
        + [(code, code) for code in (0x20, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF)]
    ),
}


@cached(lambda ranges, *_: 100 * len(ranges))
def _escape(name: str, reading: str) -> Ranges:
    if name in _ECMA and reading == "ecma":
        return _ECMA[name]
    if name == ".":
        return complement(((0x0A, 0x0A),))
    if name in _ECMA:
        runs = [run for block in _blocks() for run in re.findall(f"\\{name}+", block)]
    else:
        # Properties come from the engine that validates, so both have one version of Unicode.
        search = regress.Regex(f"\\{name}+", "u")
        runs = [
            encoded[match.range()].decode()
            for block in _blocks()
            for encoded in [block.encode()]
            for match in search.find_iter(block) or ()
        ]
    return union((ord(run[0]), ord(run[-1])) for run in runs)


@cache
def _blocks() -> tuple[str, ...]:
    """All characters, before and after the surrogates."""
    spans = (0, 0xD800), (0xE000, LAST + 1)
    return tuple(numpy.arange(*span, dtype="<u4").tobytes().decode("utf-32-le") for span in spans)
