"""Finds the word that a name is one slip away from.

A general measure of likeness, such as `difflib`'s, would take "count" for "const".
"""

from collections.abc import Iterator
from functools import cache, lru_cache

# A shorter word is one slip away from too many others, so only its letters may be out of order.
_SHORTEST_FOR_ANY_SLIP = 5
_SHORTEST_FOR_A_SWAP = 4
_LONGEST_NAME = 30  # No known word is nearly as long.


@lru_cache(maxsize=4096)
def word_meant(name: str, words: frozenset[str]) -> str | None:
    """Case, hyphens and underscores make no difference."""
    if len(name) > _LONGEST_NAME:
        return None
    plain, known = _plain(name), _words_by_slip(words)
    spellings = (plain, *(f"{plain[:at]}?{plain[at + 1 :]}" for at in range(len(plain))))
    return next(filter(None, map(known.get, spellings)), None)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


@cache
def _words_by_slip(words: frozenset[str]) -> dict[str, str]:
    slips = {slip: word for word in sorted(words) for slip in _slips(_plain(word))}
    return slips | {_plain(word): word for word in sorted(words)}


def _slips(plain: str) -> Iterator[str]:
    """The word with two letters swapped or one dropped. A "?" is any wrong or extra letter."""
    for index in range(len(plain) + 1):
        head, tail = plain[:index], plain[index:]
        if len(plain) >= _SHORTEST_FOR_A_SWAP:
            yield head + tail[1:2] + tail[:1] + tail[2:]
        if len(plain) >= _SHORTEST_FOR_ANY_SLIP:
            yield from (head + tail[1:], f"{head}?{tail[1:]}", f"{head}?{tail}")
