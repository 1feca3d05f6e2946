"""Refuses large documents that would take too long to parse or to index.

`referencing` visits every subschema, used or not, and joins each identifier and reference to its
base URI. Neither it nor the parser can be interrupted, so their work is estimated beforehand.
"""

from collections.abc import Callable
from typing import Any

from constrain.errors import LimitExceeded
from constrain.limits import Limits
from constrain.schema.drafts import REFERENCES

_WORK_PER_DOCUMENT = 40
_WORK_PER_OBJECT = 10
_WORK_PER_ARRAY = 2
_CHARACTERS_PER_WORK = 64
_SURELY_SMALL = 20_000


def check_size(size: int, limits: Limits) -> None:
    if size > limits.schema_bytes:
        raise LimitExceeded(f"the schema is over Limits.schema_bytes ({limits.schema_bytes:,})")


class Budget:
    """What reading has cost so far. All the documents of one grammar share it."""

    _size = 0
    _work = 0
    _doubt = 0
    """The most work on URIs that the documents which were not walked can hold."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > self.limits.work:
            raise LimitExceeded(
                f"the schema takes more than Limits.work ({self.limits.work:,}) to read"
            )

    def admit(self, text: bytes, parse: Callable[[], Any]) -> None:
        """`parse` gives the document, and is called only if its JSON text leaves a doubt."""
        self._size += len(text)
        check_size(self._size, self.limits)
        if self._size < _SURELY_SMALL:
            return
        # Counting bytes is much quicker than a walk, and clears nearly every real schema.
        work = _WORK_PER_OBJECT * text.count(b"{") + _WORK_PER_ARRAY * text.count(b"[")
        self.spend(_WORK_PER_DOCUMENT + work)
        # An escape may spell the end of "$id" or "$ref".
        uris = sum(map(text.count, (b'id"', b'ef"', b"\\u00")))
        doubt = self._doubt + uris * len(text) // _CHARACTERS_PER_WORK
        if self._work + doubt <= self.limits.work:
            self._doubt = doubt
        elif uris:
            self.spend(_work_on_uris(parse(), self.limits.work))


def _work_on_uris(document: Any, most: int) -> int:
    characters = 0
    waiting: list[tuple[Any, int]] = [([document], 0)]
    while waiting and characters <= most * _CHARACTERS_PER_WORK:
        value, base = waiting.pop()
        if type(value) is dict:
            lengths = [len(uri) for key in ("$id", "id") if type(uri := value.get(key)) is str]
            base += sum(lengths)
            if lengths or not value.keys().isdisjoint(REFERENCES):
                characters += base
            value = value.values()
        waiting += [(member, base) for member in value if member and type(member) in (dict, list)]
    return characters // _CHARACTERS_PER_WORK
