"""The options of `compile` that shape an automaton."""

from typing import Literal, NamedTuple, get_args

from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.styles.style import Style

Whitespace = Literal["flexible", "compact"]
KeyOrder = Literal["schema", "any"]

_CHOICES = {"whitespace": get_args(Whitespace), "key_order": get_args(KeyOrder)}


class Options(NamedTuple):
    whitespace: Whitespace
    key_order: KeyOrder
    extra_keys: bool
    exact: bool
    limits: Limits


class Writing(NamedTuple):
    """How a document is written within a grammar."""

    is_object: bool = False
    style: Style | None = None
    excluded: tuple[str, ...] = ()
    """Texts that no string or key may hold."""
    escapes_any: bool = True
    """Whether `\\u` may write any character, or only those that have to be escaped."""
    is_in_tag: bool = False
    """Then the order of keys, their set and the whitespace are a part of what is valid. A key
    without quotes, of which the schema says nothing, has to be an identifier."""


def checked_options(
    whitespace: Whitespace = "compact",
    key_order: KeyOrder = "schema",
    extra_keys: bool = True,
    exact: bool = False,
    limits: Limits | None = None,
) -> Options:
    """The defaults are those of bare text, which has neither gaps nor keys."""
    for (name, choices), value in zip(_CHOICES.items(), (whitespace, key_order), strict=True):
        if value not in choices:
            raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
    if limits is not None and not isinstance(limits, Limits):
        raise TypeError(f"limits must be a constrain.Limits, not {type(limits).__name__}")
    return Options(whitespace, key_order, bool(extra_keys), bool(exact), limits or DEFAULT_LIMITS)
