"""The automata that were last built for each vocabulary."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from weakref import WeakKeyDictionary

from constrain.automaton.build import Built
from constrain.forking import after_fork
from constrain.vocabulary import Vocabulary


class AutomatonCache:
    """The automata last used. Threads that ask for the same one wait for a single build."""

    MOST_ENTRIES = 128
    MOST_SCHEMA_BYTES = 16_000_000

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Future[Built], int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, size: int, build: Callable[[], Built]) -> Built:
        ours: Future[Built] = Future()
        with self._lock:
            future, _ = self._entries.setdefault(key, (ours, size))
            self._entries.move_to_end(key)
            self._bytes += size if future is ours else 0
            while len(self._entries) > self.MOST_ENTRIES or self._bytes > self.MOST_SCHEMA_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]
        if future is not ours:
            # After a failure each thread builds for itself, and so gets an error of its own.
            return build() if future.exception() else future.result()
        try:
            built = build()
        except BaseException as error:
            with self._lock:
                if key in self._entries and self._entries[key][0] is ours:
                    self._bytes -= self._entries.pop(key)[1]
            ours.set_exception(error)
            raise
        ours.set_result(built)
        return built


_caches: WeakKeyDictionary[Vocabulary, AutomatonCache] = WeakKeyDictionary()
after_fork(_caches.clear)


def cache_of(vocabulary: Vocabulary) -> AutomatonCache:
    return _caches.get(vocabulary) or _caches.setdefault(vocabulary, AutomatonCache())
