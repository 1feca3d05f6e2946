"""The automata that were last built for each vocabulary."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from constrain.schema.tables.build import Built
from constrain.support.forking import after_fork
from constrain.vocabulary import Vocabulary

Value = TypeVar("Value")


class _Entry(Generic[Value]):
    """Its lock is held until the build ends. A `Future` would cost many times as much."""

    __slots__ = ("building", "built", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.built: Value | None = None
        self.building = threading.Lock()
        self.building.acquire()


class AutomatonCache(Generic[Value]):
    """The automata last used. Threads that ask for the same one wait for a single build."""

    MOST_SCHEMA_BYTES = 16_000_000

    def __init__(self, most_entries: int) -> None:
        self._most_entries = most_entries
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry[Value]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, size: int, build: Callable[[], Value]) -> Value:
        ours: _Entry[Value] = _Entry(size)
        with self._lock:
            entry = self._entries.setdefault(key, ours)
            if entry is ours:
                self._bytes += size
            else:
                self._entries.move_to_end(key)
            while len(self._entries) > self._most_entries or self._bytes > self.MOST_SCHEMA_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1].size
        if entry is not ours:
            with entry.building:
                built = entry.built
            # After a failure each thread builds for itself, and so gets an error of its own.
            return built or build()
        try:
            ours.built = build()
            return ours.built
        except BaseException:
            with self._lock:
                if self._entries.get(key) is ours:
                    self._bytes -= self._entries.pop(key).size
            raise
        finally:
            ours.building.release()


def for_each_vocabulary(most_entries: int) -> Callable[[Vocabulary], AutomatonCache[Any]]:
    """A function that gives each vocabulary a cache of its own, which lives as long as it does."""
    caches: WeakKeyDictionary[Vocabulary, AutomatonCache[Any]] = WeakKeyDictionary()
    after_fork(caches.clear)
    return lambda key: caches.get(key) or caches.setdefault(key, AutomatonCache(most_entries))


cache_of: Callable[[Vocabulary], AutomatonCache[Built]] = for_each_vocabulary(128)
