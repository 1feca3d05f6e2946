"""Wrapping vLLM's functions, each after a check that it is still the one we know."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

STOP_STRINGS = "constrain.stop_strings"
"""The key of `extra_args` under which the front end hands the engine what it has set aside."""

REASONING = "constrain.reasoning"
"""The key under which the engine hands the worker what the front end said of reasoning."""

LIMIT_REASON = "token_limit"
"""The `stop_reason` of a reply in which the token limit ruled out some token."""


def require(owner: Any, *names: str) -> None:
    for name in names:
        if not hasattr(owner, name):
            raise _changed(owner, name)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], parameters: str) -> None:
    """Have `owner.name` call `wrapper` with the original and the arguments.

    `parameters` has the names with which the original's must begin.
    """
    require(owner, name)
    original, expected = getattr(owner, name), parameters.split()
    if list(inspect.signature(original).parameters)[: len(expected)] != expected:
        raise _changed(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def _changed(owner: Any, name: str) -> RuntimeError:
    place = getattr(owner, "__name__", type(owner).__name__)
    return RuntimeError(
        f"CONSTRAIN_VLLM=1 cannot work with this build of vLLM: {place}.{name} has changed"
    )
