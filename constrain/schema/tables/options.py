"""The options of `compile` that shape an automaton."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, get_args

from constrain.core._native import JsonMachine, Quoting, StyledMachine
from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.normal_form.context import Narrowing
from constrain.schema.normal_form.form import Shape, StringShape
from constrain.schema.normal_form.intersection import Intersector
from constrain.schema.places import Place
from constrain.vocabulary import Vocabulary

Whitespace = Literal["flexible", "compact"]
KeyOrder = Literal["required", "schema", "any"]

_CHOICES = {"whitespace": get_args(Whitespace), "key_order": get_args(KeyOrder)}


class Options(NamedTuple):
    whitespace: Whitespace
    key_order: KeyOrder
    extra_keys: bool
    exact: bool
    limits: Limits
    all_keys: bool = False


class Writable(NamedTuple):
    """The strings that a document may hold in each place. None allows all."""

    strings: StringShape | None = None
    free_strings: StringShape | None = None
    """In place of that, for those of which the schema prescribes no more than a length."""
    top_keys: StringShape | None = None
    nested_keys: StringShape | None = None
    made_up_top_keys: StringShape | None = None
    """For undeclared keys of which the schema says nothing."""
    made_up_nested_keys: StringShape | None = None


class Reached(NamedTuple):
    """What one value of a document may be."""

    shapes: Sequence[Shape]
    depth: int
    """0 for the document, 1 for its members, and 2 for all within them."""
    place: Place


class Embedding(NamedTuple):
    """What a grammar around a document asks of it."""

    is_object: bool = False
    quoting: Quoting = Quoting.ESCAPED
    writable: Writable = Writable()
    in_style: Callable[[Vocabulary, JsonMachine], StyledMachine] | None = None
    """Makes the machine that writes it in another way than JSON does."""
    losses: Callable[[Sequence[Reached], Intersector], list[Narrowing]] | None = None
    """The narrowings of that way itself. No schema can avoid them, so `exact` lets them pass."""


def checked_options(
    whitespace: Whitespace = "compact",
    key_order: KeyOrder = "required",
    extra_keys: bool = True,
    exact: bool = False,
    limits: Limits | None = None,
    all_keys: bool = False,
) -> Options:
    """The defaults are those of bare text, which has neither gaps nor keys."""
    for (name, choices), value in zip(_CHOICES.items(), (whitespace, key_order), strict=True):
        if value not in choices:
            raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
    if limits is not None and not isinstance(limits, Limits):
        raise TypeError(f"limits must be a constrain.Limits, not {type(limits).__name__}")
    return Options(
        whitespace,
        key_order,
        bool(extra_keys),
        bool(exact),
        limits or DEFAULT_LIMITS,
        bool(all_keys),
    )
