"""Indexes of a schema's long lists, so that a value need not be compared with each entry."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from constrain.schema.validation.values import comparable

SHORT = 8
"""A union of up to this many branches needs no index."""

Constants = dict[str | None, frozenset[Hashable]]
"""The values that a schema allows under each key that lists them, and under None as a whole."""
Index = TypeVar("Index")
_ABSENT = object()


class Indexes:
    """Those of one schema, each built at its first use. Threads may build the same one twice."""

    def __init__(self) -> None:
        self._built: dict[Hashable, tuple[Any, Any]] = {}

    def of(self, entries: Any, build: Callable[[], Index], reading: Hashable = None) -> Index:
        key = id(entries), reading
        if key not in self._built:
            self._built[key] = entries, build()  # The list is kept so that its id stays its own.
        index: Index = self._built[key][1]
        return index

    def members(self, entries: Any) -> frozenset[Hashable]:
        return self.of(entries, lambda: frozenset(map(comparable, entries)))


class BranchIndex:
    """The branches of a union, by their constants."""

    def __init__(self, branches: Sequence[Constants]) -> None:
        variety: dict[str | None, set[Hashable]] = defaultdict(set)
        for constants in branches:
            for key, values in constants.items():
                variety[key] |= values
        self._unlisted: list[int] = []
        self._listed: dict[str | None, dict[Hashable, list[int]]] = defaultdict(dict)
        for number, constants in enumerate(branches):
            if not constants:
                self._unlisted.append(number)
                continue
            key = max(constants, key=lambda key: len(variety[key]))
            for value in constants[key]:
                self._listed[key].setdefault(value, []).append(number)
            if key is not None:
                self._listed[key].setdefault(_ABSENT, []).append(number)

    def candidates(self, value: Any) -> list[int]:
        """The numbers of the branches whose constants do not rule the value out, in order."""
        members = value if isinstance(value, dict) else {}
        numbers = list(self._unlisted)
        for key, holders in self._listed.items():
            numbers += holders.get(
                comparable(value if key is None else members.get(key, _ABSENT)), ()
            )
        return sorted(numbers)
