"""ECMA-262 searches that always end.

`regress` backtracks and holds the GIL, so it runs here only where its worst case is short. Other
searches go to a matcher that never backtracks, or failing that to a process that can be stopped.
"""

import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache

import regress

from constrain.errors import InvalidSchema, LimitExceeded
from constrain.schema.validation.pattern_tree import Choice, parse, path_bits
from constrain.schema.validation.position_sets import Search

_SAFE_STEP_BITS = 24
_SAFE_BARS = 250
_SHORT = 2000
_BAR = re.compile(r"(\\.|\[(?:[^\]\\]|\\.)*\]?)|\|", re.DOTALL)
_WORKER_SECONDS = 5
_WORKER = (
    "import json, sys; sys.path, pattern, flags, text = json.load(sys.stdin); import regress;"
    "print(int(regress.Regex(pattern, flags).find(text) is not None))"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u(?:\{0*)?[dD][89a-fA-F]")


@dataclass(frozen=True)
class _Pattern:
    source: str
    flags: str
    regex: regress.Regex | None
    tree: Choice | None


def search(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in the text."""
    compiled = _compile(pattern)
    if compiled.tree is None:
        return _search_in_worker(compiled, text)
    starts_and_path_length = (len(text) + 1) * (len(text) + len(pattern) + 1)
    step_bits = path_bits(compiled.tree, len(text)) + math.log2(starts_and_path_length)
    if compiled.regex is not None and step_bits <= _SAFE_STEP_BITS:
        return compiled.regex.find(text) is not None
    return search_without_backtracking(compiled.tree, compiled.flags, text)


def matches_whole(pattern: str, text: str) -> bool:
    """Whether the pattern matches the text from its first character to its last."""
    _compile(pattern)  # Or the added group would balance a stray parenthesis.
    return not _SURROGATE.search(text) and search(f"^(?:{pattern})$", text)


def is_pattern(text: str) -> bool:
    """Whether the text is a pattern in unicode mode."""
    try:
        _build(text, "u")
    except regress.RegressError:
        return False
    return True


def search_without_backtracking(tree: Choice, flags: str, text: str) -> bool:
    def accepts(source: str, character: str) -> bool:
        return _one_character(source, flags).find(character) is not None

    return Search(text, accepts).finds(tree)


def _build(source: str, flags: str) -> regress.Regex | None:
    """`regress` overflows the C stack on long choices. Check their syntax without the bars."""
    if source.count("|") <= _SAFE_BARS:
        return regress.Regex(source, flags)
    regress.Regex(_BAR.sub(lambda match: match[1] or "$", source), flags)
    return None


@lru_cache(maxsize=4096)
def _one_character(source: str, flags: str) -> regress.Regex:
    return regress.Regex(source, flags)


def _compile(pattern: str) -> _Pattern:
    return (_compile_short if len(pattern) <= _SHORT else _compile_long)(pattern)


def _read(pattern: str) -> _Pattern:
    source = _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):X}", pattern)
    for flags in ("u", ""):
        try:
            regex = _build(source, flags)
        except regress.RegressError as error:
            reason = str(error)
        else:
            # `regress` finds no match for "a\uDC00?" in "a", but reads each character rightly.
            trusted = None if _SURROGATE_ESCAPE.search(source) else regex
            return _Pattern(source, flags, trusted, parse(source, flags))
    raise InvalidSchema(f"{pattern!r} is not an ECMA-262 pattern: {reason}")


# A pattern's tree is a hundred times its size, so only a few long ones are kept.
_compile_short = lru_cache(maxsize=1024)(_read)
_compile_long = lru_cache(maxsize=8)(_read)


def _search_in_worker(pattern: _Pattern, text: str) -> bool:
    try:
        worker = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _WORKER],
            input=json.dumps([list(map(str, sys.path)), pattern.source, pattern.flags, text]),
            capture_output=True,
            text=True,
            timeout=_WORKER_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise LimitExceeded(
            f"the pattern {pattern.source!r} could not be checked in {_WORKER_SECONDS} seconds"
        ) from error
    return worker.stdout.strip() == "1"
