"""From a schema, a pattern or a list of strings to an automaton for one vocabulary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from referencing import Registry

from constrain.automaton.lowering import Lowering
from constrain.automaton.options import Options
from constrain.automaton.refusals import why_no_plan, why_no_value
from constrain.core._native import UNBOUNDED, Automaton, Matcher
from constrain.errors import (
    LimitExceeded,
    UnsupportedSchema,
)
from constrain.framing.documents import read_documents
from constrain.framing.layout import Layout, frame
from constrain.framing.tools import Tool
from constrain.limits import STEPS_PER_WORK
from constrain.schema.algebra import Algebra
from constrain.schema.context import Context, Narrowing
from constrain.schema.form import Formula, Place, Shape, StringShape
from constrain.schema.reader import Reader
from constrain.schema.references import Resources
from constrain.schema.source import Source
from constrain.vocabulary import Vocabulary

# A schema that has none of these, and no registry, has no dynamic reference.
_DYNAMIC_MARKS = (b'Anchor"', b"json-schema.org/draft/20", b"\\u")


class Built(NamedTuple):
    automaton: Automaton
    narrowings: tuple[Narrowing, ...]
    markers: tuple[str, ...]
    """The names of the special tokens that it allows."""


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
    layout: Layout, strings: StringShape, vocabulary: Vocabulary, options: Options
) -> Built:
    """An automaton for bare text, which has neither quotes nor escapes."""
    context = Context(options.limits)
    documents = [context.formulas.local((strings,), None)]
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
    roots = [*documents, *parts]
    kept_open: set[Shape] = set()
    while True:
        lowering = Lowering(algebra, context, close=not options.extra_keys, kept_open=kept_open)
        nodes = lowering.lower(roots)
        automaton = Automaton(
            vocabulary._index,
            lowering.shapes,
            lowering.nodes,
            documents=nodes,
            outline=outline,
            markers=list(markers.values()),
            quoted=quoted,
            ordered=options.key_order == "schema",
            whitespace=options.whitespace == "flexible",
            max_depth=options.limits.output_depth,
            max_indent=options.limits.indent,
            mask_steps=options.limits.mask_work * STEPS_PER_WORK,
        )
        starved = {
            one for one, row in lowering.doubtful.items() if not automaton.shape_has_value(row)
        }
        if starved <= kept_open:
            break
        kept_open |= starved

    empty = [root for root, node in zip(roots, nodes, strict=True) if not automaton.has_value(node)]
    if empty and not options.extra_keys:
        # Other keys may be all that can tell enough unique items apart.
        opened = options._replace(extra_keys=True)
        return _build(layout, documents, parts, context, vocabulary, opened, quoted=quoted)
    if automaton.abandoned:
        context.narrow(None, "values were left out where a search for one took too long")
    narrowings = tuple(context.narrowings)
    if empty:
        raise why_no_value(automaton, empty[-1], lowering, algebra, context)
    if narrowings and options.exact:
        raise UnsupportedSchema(f"not exact: {narrowings[0].reason}", narrowings[0].pointer)
    if automaton.needs_plan and Matcher(automaton, UNBOUNDED)._planned_tokens is None:
        raise why_no_plan(automaton, vocabulary._index)
    return Built(automaton, narrowings, tuple(markers))
