"""Caches for the whole process, bounded in size as well as in number of entries."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

# Far more patterns than a server's schemas have, and as many bytes as its masks may take.
_MOST_ENTRIES = 4096
_MOST_BYTES = 256_000_000

_caches: list[Any] = []
_bytes_added = 0


def cached(
    size_of: Callable[..., int],
) -> Callable[[Callable[Parameters, Value]], Callable[Parameters, Value]]:
    """`size_of(value, *arguments)` estimates an entry's bytes. When full, all caches start again.

    There is no lock, which a fork could leave held. A race only miscounts one entry.
    """

    def decorate(build: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
        @lru_cache(maxsize=_MOST_ENTRIES)
        @wraps(build)
        def counted(*arguments: Parameters.args, **options: Parameters.kwargs) -> Value:
            global _bytes_added
            value = build(*arguments, **options)
            size = size_of(value, *arguments)
            _bytes_added += size
            if _bytes_added > _MOST_BYTES:
                _bytes_added = size
                for cache in _caches:
                    cache.cache_clear()
            return value

        _caches.append(counted)
        return cast(Callable[Parameters, Value], counted)

    return decorate
