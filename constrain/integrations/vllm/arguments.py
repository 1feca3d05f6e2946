"""From the logits processor's `constrain_*` arguments to a `Request`.

One argument is named after a kind of constraint, and each other after a field of `Request`.
"""

from collections.abc import Iterable
from typing import Any, get_args, get_type_hints

from constrain.integrations.requests import Kind, Request
from constrain.integrations.requests.request import compile_options
from constrain.limits import Limits

PREFIX = "constrain_"

_KINDS: dict[Kind, tuple[type, ...]] = {
    "schema": (str, dict, bool),
    "regex": (str,),
    "choice": (list,),
    "grammar": (str,),
    "structural_tag": (str, dict),
}
# These come from the server, or from vLLM's own parameters.
_NOT_ARGUMENTS = {
    "limits",
    "reasoning",
    "stop_ids",
    "stop_strings",
    "max_tokens",
    "reasoning_tokens",
}


def _types(annotation: Any) -> tuple[type, ...]:
    """The members of a union, or the types of a `Literal`'s values."""
    if annotation is bool:
        return (int,)  # Over HTTP, a boolean arrives as 0 or 1.
    parts = get_args(annotation) or (annotation,)
    return tuple(part if isinstance(part, type) else type(part) for part in parts)


_TYPES = {str(kind): types for kind, types in _KINDS.items()} | {
    name: _types(annotation)
    for name, annotation in get_type_hints(Request).items()
    if name not in {"kind", "constraint", "_", *_NOT_ARGUMENTS}
}


def read_arguments(sampling_params: Any, limits: Limits) -> Request | None:
    """None for a request without any."""
    arguments = {
        name.removeprefix(PREFIX): value
        for name, value in (sampling_params.extra_args or {}).items()
        if isinstance(name, str) and name.startswith(PREFIX)
    }
    if not arguments:
        return None
    for name, value in arguments.items():
        if name not in _TYPES:
            raise ValueError(f"{PREFIX}{name} is unknown; the arguments are {_listed(_TYPES)}")
        if not isinstance(value, _TYPES[name]):
            raise ValueError(f"{PREFIX}{name} cannot be of type {type(value).__name__}")
    kinds = [kind for kind in _KINDS if kind in arguments]
    if len(kinds) != 1:
        raise ValueError(f"give exactly one of {_listed(_KINDS)}")
    [kind] = kinds
    constraint = arguments.pop(kind)
    for name in arguments:
        takers = [one for one in _KINDS if name in compile_options(one)]
        if takers and kind not in takers:
            raise ValueError(f"{PREFIX}{name} applies only to {_listed(takers)}")
    stop_ids = frozenset(sampling_params.all_stop_token_ids)
    return Request(kind, constraint, limits=limits, stop_ids=stop_ids, **arguments)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(PREFIX + name for name in names)
