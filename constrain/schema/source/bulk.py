"""Refuses large documents that would take too long to write, to parse or to index.

Neither Python's JSON library nor `referencing` can be interrupted, so their work is counted first.
"""

from collections.abc import Mapping
from operator import length_hint
from typing import Any

from constrain.errors import LimitExceeded
from constrain.limits import Limits
from constrain.schema.drafts import REFERENCES
from constrain.support.work import Work

# `referencing` makes a resource of each object, used or not. An array is only parsed.
_WORK_PER_DOCUMENT, _WORK_PER_OBJECT, _WORK_PER_ARRAY = 40, 10, 2
# No document of this many bytes can take long, and nearly all are smaller.
_SURELY_SMALL = 20_000
_CONTAINERS = (dict, list, tuple, Mapping)
_BITS_PER_DIGIT = 4  # A decimal digit holds a little less.


def check_size(size: int, limits: Limits) -> None:
    if size > limits.schema_bytes:
        raise LimitExceeded(f"the schema is over Limits.schema_bytes ({limits.schema_bytes:,})")


class Budget:
    """What reading has cost so far. All the documents of one grammar share it."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.work = Work(limits.work, "schema", "read")
        self._size = 0

    def admit_value(self, value: Any) -> None:
        """Before it is written. Parts that are shared, as by YAML, can double at each level."""
        check_size(self._least_size([value], {}) - 1, self.limits)

    def admit_text(self, text: bytes) -> None:
        """Before it is parsed."""
        self._size += len(text)
        check_size(self._size, self.limits)
        if self._size >= _SURELY_SMALL:
            work = _WORK_PER_OBJECT * text.count(b"{") + _WORK_PER_ARRAY * text.count(b"[")
            self.work.charge(_WORK_PER_DOCUMENT + work)

    def admit_document(self, document: Any) -> None:
        """Before it is indexed, which joins each identifier and reference to its base URI."""
        waiting = [([document], 0)] if self._size >= _SURELY_SMALL else []
        for value, base in waiting:
            if isinstance(value, dict):
                own = sum(len(uri) for key in ("$id", "id") if type(uri := value.get(key)) is str)
                if own or not REFERENCES.isdisjoint(value):
                    self.work.charge(0, steps=(base := base + own))
                value = value.values()
            waiting += [(member, base) for member in value if type(member) in (dict, list)]

    def _least_size(self, container: Any, known: dict[int, tuple[int, Any]]) -> int:
        """Of its JSON text. `known` also holds each container, so that no other gets its `id`."""
        size = len(container)
        kind = type(container)
        if kind is dict or (kind is not list and isinstance(container, Mapping)):
            size += sum(map(length_hint, container))
            container = container.values()
        for member in container:
            if isinstance(member, str):
                size += len(member)
            elif isinstance(member, int):
                size += member.bit_length() // _BITS_PER_DIGIT
            elif isinstance(member, _CONTAINERS):
                if (measured := known.get(id(member))) is None:
                    self.work.charge()
                    measured = known[id(member)] = self._least_size(member, known), member
                size += measured[0]
        return size
