"""From a schema, a pattern or a list of strings to an automaton for one vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from referencing import Registry

from constrain.automaton.lowering import BOUNDED_SEARCH, Lowering
from constrain.core._native import UNBOUNDED, Automaton, Matcher, TokenIndex
from constrain.errors import (
    ConstrainError,
    LimitExceeded,
    UnsatisfiableSchema,
    UnsupportedSchema,
    UnsupportedTokenizer,
)
from constrain.framing.documents import read_documents
from constrain.framing.layout import Layout, frame
from constrain.framing.tools import Tool
from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.algebra import Algebra
from constrain.schema.context import Context, Narrowing
from constrain.schema.form import ANYTHING, Formula, ObjectShape, Place, Shape, StringShape, pointer
from constrain.schema.reader import Reader
from constrain.schema.references import Resources
from constrain.schema.source import Source
from constrain.vocabulary import Vocabulary

# A schema that has none of these, and no registry, has no dynamic reference.
_DYNAMIC_MARKS = (b'Anchor"', b"json-schema.org/draft/20", b"\\u")


@dataclass(frozen=True, kw_only=True)
class Options:
    whitespace: Literal["flexible", "compact"] = "flexible"
    key_order: Literal["schema", "any"] = "schema"
    extra_keys: bool = True
    exact: bool = False
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        for name, choices in (
            ("whitespace", ("flexible", "compact")),
            ("key_order", ("schema", "any")),
        ):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if not isinstance(self.limits, Limits):
            raise TypeError(f"limits must be a constrain.Limits, not {type(self.limits).__name__}")


Built = tuple[Automaton, tuple[Narrowing, ...]]


def build_json(
    layout: Layout,
    response: Source | None,
    tools: Sequence[Tool],
    registry: Registry[Any] | None,
    vocabulary: Vocabulary,
    options: Options,
) -> Built:
    context = Context(options.limits)

    def read(source: Source, place: Place) -> Formula:
        dynamic = registry is not None or any(mark in source.key for mark in _DYNAMIC_MARKS)
        return Reader(Resources(source.document, registry, place), context, dynamic=dynamic).root()

    try:
        documents, parts = read_documents(layout, response, tools, context.formulas, read)
        return _build(layout, documents, parts, context, vocabulary, options, quoted=True)
    except RecursionError:
        raise LimitExceeded("the schema's references and combinators nest too deeply") from None


def build_text(
    layout: Layout, strings: StringShape, vocabulary: Vocabulary, limits: Limits
) -> Built:
    """An automaton for bare text, which has neither quotes nor escapes."""
    context = Context(limits)
    documents = [context.formulas.local((strings,), None)]
    options = Options(whitespace="compact", limits=limits)
    return _build(layout, documents, [], context, vocabulary, options, quoted=False)


def _build(
    layout: Layout,
    documents: Sequence[Formula],
    parts: Sequence[Formula],
    context: Context,
    vocabulary: Vocabulary,
    options: Options,
    *,
    quoted: bool,
) -> Built:
    """Each of the documents, and each of their `parts`, has to have a value."""
    outline, markers = frame(layout, vocabulary._usable_special)
    algebra = Algebra(context)
    kept_open: set[Shape] = set()
    while True:
        lowering = Lowering(algebra, context, close=not options.extra_keys, kept_open=kept_open)
        roots = [*map(lowering.node, documents), *map(lowering.node, parts)]
        lowering.lower(documents[0])
        automaton = Automaton(
            vocabulary._index,
            lowering.shapes,
            lowering.nodes,
            documents=roots,
            outline=outline,
            markers=list(markers.values()),
            quoted=quoted,
            ordered=options.key_order == "schema",
            whitespace=options.whitespace == "flexible",
            max_depth=options.limits.output_depth,
            max_indent=options.limits.indent,
        )
        starved = {
            one for one, row in lowering.doubtful.items() if not automaton.shape_has_value(row)
        }
        if starved <= kept_open:
            break
        kept_open |= starved

    empty = [root for root in roots if not automaton.has_value(root)]
    if empty and not options.extra_keys:
        # Other keys may be all that can tell enough unique items apart.
        opened = replace(options, extra_keys=True)
        return _build(layout, documents, parts, context, vocabulary, opened, quoted=quoted)
    if automaton.abandoned:
        context.narrow(None, "values were left out where a search for one took too long")
    narrowings = tuple(context.narrowings)
    if empty:
        raise _why_no_value(automaton, empty[-1], lowering, algebra, narrowings, options.limits)
    if narrowings and options.exact:
        raise UnsupportedSchema(f"not exact: {narrowings[0].reason}", narrowings[0].pointer)
    if automaton.needs_plan and Matcher(automaton, UNBOUNDED)._planned_tokens is None:
        raise why_no_plan(automaton, vocabulary._index)
    vocabulary._spell_markers(markers)
    return automaton, narrowings


def _why_no_value(
    automaton: Automaton,
    root: int,
    lowering: Lowering,
    algebra: Algebra,
    narrowings: tuple[Narrowing, ...],
    limits: Limits,
) -> ConstrainError:
    if automaton.too_deep:
        return LimitExceeded(
            f"no valid document nests within Limits.output_depth ({limits.output_depth})"
        )
    if automaton.abandoned:
        return LimitExceeded("the search for a valid document took too long")
    # A search that was not abandoned has left nothing out.
    for narrowing in narrowings:
        if narrowing.reason != BOUNDED_SEARCH:
            reason = f"no valid document is left after narrowing: {narrowing.reason}"
            return UnsupportedSchema(reason, narrowing.pointer)

    # Follow required keys down to the innermost value that cannot be written.
    path = [lowering.formulas[root]]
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
