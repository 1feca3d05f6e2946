"""Which characters a class has, according to the engines that may check an output.

Each engine has its own version of Unicode, so each is asked, and no table is kept here. `regress`
speaks for ECMA-262, `re` for Python, and the engine inside Pydantic for Rust.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import regress

Engine = Literal["ecma", "python", "rust"]


@lru_cache(maxsize=1024)
def knows_property(engine: Literal["ecma", "rust"], name: str) -> bool:
    """Whether the engine reads `\\p{name}`."""
    if engine == "rust":
        return _rust_search(rf"\p{{{name}}}") is not None
    try:
        regress.Regex(rf"\p{{{name}}}", "u")
    except regress.RegressError:
        return False
    return True


def runs(engine: Engine, members: str, text: str, *, ignore_case: bool = False) -> list[str]:
    """The longest stretches of the text whose characters are all in the class `[members]`."""
    flags = "i" if ignore_case else ""
    if engine == "ecma":
        encoded = text.encode()
        found = regress.Regex(f"[{members}]+", f"u{flags}").find_iter(text) or ()
        return [encoded[match.range()].decode() for match in found]
    if engine == "python":
        return re.findall(f"(?u{flags})[{members}]+", text)
    inside, outside = (_rust_search(f"(?u{flags})[{sign}{members}]") for sign in ("", "^"))
    assert inside and outside
    return list(_stretches(text, inside, outside))


def _rust_search(source: str) -> Callable[[str], bool] | None:
    # Few patterns need Pydantic, which takes a while to import.
    from pydantic_core import SchemaError, SchemaValidator

    try:
        return SchemaValidator({"type": "str", "pattern": source}).isinstance_python
    except SchemaError:
        return None


def _stretches(
    text: str, has_member: Callable[[str], bool], has_other: Callable[[str], bool]
) -> Iterator[str]:
    end = 0
    while (start := _first(text, end, has_member)) < len(text):
        end = _first(text, start, has_other)
        yield text[start:end]


def _first(text: str, start: int, found_in: Callable[[str], bool]) -> int:
    """The next place with a match, or the end. Pydantic says only whether a text has one."""
    size = 4
    while not found_in(text[start : start + size]):
        start += size
        if start >= len(text):
            return len(text)
        size = min(2 * size, 4096)
    return start + bisect_left(
        range(size), True, key=lambda n: found_in(text[start : start + n + 1])
    )
