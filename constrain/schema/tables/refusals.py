"""Explains why an automaton has no document to write, or leaves a declared key out."""

from collections.abc import Callable

from constrain.core._native import Grammar, JsonMachine, Lexicon
from constrain.errors import (
    ConstrainError,
    LimitExceeded,
    UnsatisfiableSchema,
    UnsupportedSchema,
    UnsupportedTokenizer,
)
from constrain.schema.normal_form.algebra import Algebra
from constrain.schema.normal_form.form import Formula, ObjectShape
from constrain.schema.places import pointer
from constrain.schema.reading.conflicts import Conflicts
from constrain.schema.reading.keywords import ReadingContext
from constrain.schema.tables.lowering import DEMAND_SEARCH, ITEM_SEARCH, Lowering

IsEmpty = Callable[[Formula], bool]

NOTHING_LEFT = "no valid document is left after narrowing"
# An explanation has work of its own, so that it can neither fail a compilation nor hold it up.
_WORK_TO_EXPLAIN = 50_000


def why_no_value(
    machine: JsonMachine, root: Formula, context: ReadingContext, is_empty: IsEmpty
) -> ConstrainError:
    """The error for a document that has no value."""
    if machine.too_deep:
        return LimitExceeded(
            f"no valid document nests within Limits.output_depth ({context.limits.output_depth})"
        )
    if machine.abandoned:
        return LimitExceeded("the search for a valid document took too long")
    # A search that was not abandoned has left nothing out.
    for narrowing in context.narrowings:
        if narrowing.reason not in (ITEM_SEARCH, DEMAND_SEARCH):
            reason = f"{NOTHING_LEFT}: {narrowing.reason}"
            return UnsupportedSchema(reason, narrowing.pointer)

    # The arguments of a tool are its schema, and the demand for an object.
    written = context.documents.get(root) or context.documents.get(next(iter(root.parts), root))
    if written is None:
        return UnsatisfiableSchema("no value is valid", pointer(root.place))
    context.work.limit = context.work.done + _WORK_TO_EXPLAIN
    place, key, cause, _ = Conflicts(context, is_empty).find([written])
    subject = "" if key is None else f" for the required key {key!r:.80}"
    because = f", because {cause}" if cause else ""
    return UnsatisfiableSchema(f"no value is valid{subject}{because}", pointer(place))


def warn_of_dead_members(
    machine: JsonMachine,
    lowering: Lowering,
    algebra: Algebra,
    context: ReadingContext,
    is_empty: IsEmpty,
) -> None:
    has_values = list(map(machine.has_value, range(len(lowering.nodes))))
    if all(has_values) and not context.mistyped:
        return
    empty = {one for one, has in zip(lowering.formulas, has_values, strict=True) if not has}
    members = lowering.members
    alternatives = (
        [
            (shape, members[row])
            for shape, row in zip(algebra.expand(formula), rows, strict=True)
            if isinstance(shape, ObjectShape) and machine.shape_has_value(row)
        ]
        for formula, rows in zip(lowering.formulas, lowering.nodes, strict=True)
    )
    context.work.limit = context.work.done + _WORK_TO_EXPLAIN
    Conflicts(context, is_empty).warn_of_members(empty, alternatives)


def why_no_plan(automaton: Grammar, lexicon: Lexicon) -> ConstrainError:
    """The error for a grammar that has values, though no tokens were found that write one."""
    example = automaton.example()
    if example is None and automaton.needs_plan:
        return UnsupportedTokenizer("no valid document was found that the vocabulary can write")
    if example is None:
        return LimitExceeded("the shortest valid document is longer than a megabyte")
    lacking = sorted({character for character in example if lexicon.lacks(ord(character))})
    cause = f"it has no token for {', '.join(map(repr, lacking))}" if lacking else "no tokens fit"
    return UnsupportedTokenizer(
        f"the vocabulary cannot write a valid document such as {example[:80]!r}: {cause}"
    )
