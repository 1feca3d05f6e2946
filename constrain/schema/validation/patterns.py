"""Searches for patterns that always end.

`regress` backtracks and holds the GIL, so it runs here only on plain ECMA-262 whose worst case is
short. Other searches go to a matcher that never backtracks. That one lacks back-references, so
they are refused here, as the compiler refuses them.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import regress

from constrain.errors import InvalidSchema, UnsupportedSchema
from constrain.schema.validation.pattern_tokens import Unreadable
from constrain.schema.validation.pattern_tree import Anchor, Branches, Tree, parse, path_bits
from constrain.schema.validation.position_sets import SetSearch

_SAFE_STEP_BITS = 24  # Backtracking for two to this power of steps takes a fraction of a second.
_SAFE_BARS = 250  # `regress` recurses for each alternative, and thousands overflow its stack.
_SHORT = 2000  # Fewer patterns that are longer than this are cached, to bound the memory.
_BAR = re.compile(r"(\\.|\[(?:[^\]\\]|\\.)*\]?)|\|", re.DOTALL)
_BACK_REFERENCE = re.compile(r"\\(?:[1-9]|k<)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u(?:\{0*)?[dD][89a-fA-F]")


@dataclass
class _Pattern:
    source: str
    regex: regress.Regex | None
    tree: Tree
    safe_length: int = -1
    """Backtracking is known to be quick on any text up to this length."""


def search(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in the text."""
    return _search(_compile(pattern, whole=False), text)


def matches_whole(pattern: str, text: str) -> bool:
    """Whether the pattern matches the text from its first character to its last."""
    compiled = _compile(pattern, whole=True)
    return not _SURROGATE.search(text) and _search(compiled, text)


def is_pattern(text: str) -> bool:
    """Whether the text is a pattern in unicode mode."""
    try:
        _build(text, "u")
    except regress.RegressError:
        return False
    return True


def search_without_backtracking(tree: Tree, text: str) -> bool:
    return all(SetSearch(text, dialect).finds(tree.root) for dialect in tree.dialects)


def _search(pattern: _Pattern, text: str) -> bool:
    if pattern.regex is not None and _may_backtrack(pattern, len(text)):
        return pattern.regex.find(text) is not None
    return search_without_backtracking(pattern.tree, text)


def _may_backtrack(pattern: _Pattern, length: int) -> bool:
    if length > pattern.safe_length:
        starts_and_path_length = (length + 1) * (length + len(pattern.source) + 1)
        if (
            path_bits(pattern.tree.root, length) + math.log2(starts_and_path_length)
            > _SAFE_STEP_BITS
        ):
            return False
        pattern.safe_length = length
    return True


def _build(source: str, flags: str) -> regress.Regex | None:
    """`regress` overflows the C stack on long choices. Check their syntax without the bars."""
    if source.count("|") <= _SAFE_BARS:
        return regress.Regex(source, flags)
    regress.Regex(_BAR.sub(lambda match: match[1] or "$", source), flags)
    return None


def _compile(pattern: str, *, whole: bool) -> _Pattern:
    return (_compile_short if len(pattern) <= _SHORT else _compile_long)(pattern, whole)


def _read(pattern: str, whole: bool) -> _Pattern:
    bare = _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):X}", pattern)
    source = f"^(?:{bare})$" if whole else bare
    try:
        tree = parse(bare)
    except Unreadable as fault:
        for flags in ("u", "") if _BACK_REFERENCE.search(bare) else ("u",):
            with suppress(regress.RegressError):
                _build(bare, flags)
                raise UnsupportedSchema(
                    f"the pattern {pattern!r:.200} cannot be checked without backtracking, "
                    "as for a back-reference"
                ) from None
        raise InvalidSchema(
            f"{pattern!r} is not an ECMA-262 pattern, nor one of Python, Rust or PCRE: {fault}"
        ) from None
    if whole:
        tree = replace(tree, root=Branches([[Anchor(r"\A"), tree.root, Anchor(r"\z")]]))
    regex = None
    # `regress` finds no match for "a\uDC00?" in "a", and finds "(?i:[\W])" in "s".
    if tree.dialects == ("ecma",) and not tree.has_flags and not _SURROGATE_ESCAPE.search(source):
        with suppress(regress.RegressError):
            regex = _build(source, "u")
    return _Pattern(source, regex, tree)


# A pattern's tree is a hundred times its size, so only a few long ones are kept.
_compile_short = lru_cache(maxsize=1024)(_read)
_compile_long = lru_cache(maxsize=8)(_read)
