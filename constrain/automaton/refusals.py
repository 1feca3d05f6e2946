"""Explains why an automaton has no document to write."""

from constrain.automaton.lowering import BOUNDED_SEARCH, Lowering
from constrain.core._native import Automaton, TokenIndex
from constrain.errors import (
    ConstrainError,
    LimitExceeded,
    UnsatisfiableSchema,
    UnsupportedSchema,
    UnsupportedTokenizer,
)
from constrain.schema.algebra import Algebra, resolved
from constrain.schema.context import Context
from constrain.schema.form import ANYTHING, Formula, ObjectShape, pointer


def why_no_value(
    automaton: Automaton, root: Formula, lowering: Lowering, algebra: Algebra, context: Context
) -> ConstrainError:
    """The error for a document that has no value."""
    if automaton.too_deep:
        return LimitExceeded(
            f"no valid document nests within Limits.output_depth ({context.limits.output_depth})"
        )
    if automaton.abandoned:
        return LimitExceeded("the search for a valid document took too long")
    # A search that was not abandoned has left nothing out.
    for narrowing in context.narrowings:
        if narrowing.reason != BOUNDED_SEARCH:
            reason = f"no valid document is left after narrowing: {narrowing.reason}"
            return UnsupportedSchema(reason, narrowing.pointer)

    # Follow required keys down to the innermost value that cannot be written.
    path = [root, resolved(root)]
    key = ""
    while len(shapes := algebra.expand(path[-1])) == 1 and isinstance(shapes[0], ObjectShape):
        values = dict(shapes[0].properties)
        blocked = (
            (name, lowering.formulas[node])
            for name in shapes[0].required
            if (node := lowering.known_node(values.get(name, ANYTHING))) is not None
            and not automaton.has_value(node)
        )
        name, formula = next(blocked, ("", None))
        if formula is None or formula in path:
            break
        key = f" for the required key {name!r}"
        path.append(formula)
    place = next((formula.place for formula in reversed(path) if formula.place), None)
    return UnsatisfiableSchema(f"no value is valid{key}", pointer(place))


def why_no_plan(automaton: Automaton, index: TokenIndex) -> ConstrainError:
    """The error for a grammar that has values, though no tokens were found that write one."""
    example = automaton.example()
    if example is None and automaton.needs_plan:
        return UnsupportedTokenizer("no valid document was found that the vocabulary can write")
    if example is None:
        return LimitExceeded("the shortest valid document is longer than a megabyte")
    lacking = sorted({character for character in example if index.lacks(ord(character))})
    cause = f"it has no token for {', '.join(map(repr, lacking))}" if lacking else "no tokens fit"
    return UnsupportedTokenizer(
        f"the vocabulary cannot write a valid document such as {example[:80]!r}: {cause}"
    )
