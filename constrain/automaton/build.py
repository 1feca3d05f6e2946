"""From a schema, a pattern or a list of strings to an automaton for one vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from constrain.automaton.lowering import DEMAND_SEARCH, Lowering
from constrain.automaton.options import Options
from constrain.automaton.refusals import warn_of_dead_members, why_no_plan, why_no_value
from constrain.core import _native
from constrain.core._native import JsonMachine
from constrain.errors import (
    LimitExceeded,
    UnsupportedSchema,
)
from constrain.framing.documents import read_documents
from constrain.framing.layout import Layout, frame
from constrain.limits import STEPS_PER_WORK
from constrain.schema.algebra import Algebra
from constrain.schema.context import Context, Narrowing
from constrain.schema.form import Formula, Shape, StringShape
from constrain.schema.reader import Reader
from constrain.schema.references import Resources
from constrain.vocabulary import Vocabulary


class Built(NamedTuple):
    automaton: _native.Grammar
    narrowings: tuple[Narrowing, ...]
    markers: tuple[str, ...]
    """The names of the special tokens that it allows."""
    warnings: tuple[str, ...] = ()
    work: int = 0
    """What it took of `Limits.work`."""
    check: Callable[[str], None] | None = None
    """Final validation, where that comes of the same build."""


def build_json(
    layout: Layout,
    response: Resources | None,
    tools: Mapping[str, Resources],
    vocabulary: Vocabulary,
    options: Options,
) -> Built:
    context = Context(options.limits)

    def read(resources: Resources) -> Formula:
        return Reader(resources, context).root()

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

    def assemble(lowering: Lowering, nodes: list[int], *, framed: bool) -> JsonMachine:
        return JsonMachine(
            vocabulary._lexicon,
            lowering.tables,
            documents=nodes,
            outline=outline if framed else None,
            markers=list(markers.values()) if framed else [],
            quoted=quoted,
            ordered=options.key_order == "schema",
            whitespace=options.whitespace == "flexible",
            max_depth=options.limits.output_depth,
            max_indent=options.limits.indent,
            mask_steps=options.limits.mask_work * STEPS_PER_WORK,
        )

    def is_empty(formula: Formula) -> bool:
        """For explanations, which ask about formulas that no document reaches too."""
        node = lowering.known_node(formula)
        if node is not None and (machine.has_value(node) or not machine.too_deep):
            return not machine.has_value(node)
        alone = Lowering(algebra, context, close=False)
        [node] = alone.lower([formula])
        trial = assemble(alone, [node], framed=False)
        if not trial.has_value(node) and (trial.too_deep or trial.abandoned):
            raise LimitExceeded("a limit hides whether there is a value")
        return not trial.has_value(node)

    kept_open: set[Shape] = set()
    while True:
        lowering = Lowering(algebra, context, close=not options.extra_keys, kept_open=kept_open)
        nodes = lowering.lower(roots)
        machine = assemble(lowering, nodes, framed=True)
        starved = {
            one for one, row in lowering.doubtful.items() if not machine.shape_has_value(row)
        }
        if starved <= kept_open:
            break
        kept_open |= starved

    empty = [root for root, node in zip(roots, nodes, strict=True) if not machine.has_value(node)]
    if empty and not options.extra_keys:
        # Other keys may be all that can tell enough unique items apart.
        opened = options._replace(extra_keys=True)
        return _build(layout, documents, parts, context, vocabulary, opened, quoted=quoted)
    for row, place in lowering.demanding.items():
        if machine.has_hard_quotas(row):
            context.narrow(place, DEMAND_SEARCH)
    if machine.abandoned:
        context.narrow(None, "values were left out where a search for one took too long")
    narrowings = tuple(context.narrowings)
    if empty:
        raise why_no_value(machine, empty[-1], context, is_empty)
    if narrowings and options.exact:
        raise UnsupportedSchema(f"not exact: {narrowings[0].reason}", narrowings[0].pointer)
    automaton = _native.Grammar(machine, vocabulary._lexicon)
    if automaton.needs_plan and automaton.tokens_needed() is None:
        raise why_no_plan(automaton, vocabulary._lexicon)
    work = options.limits.work - context.work_left
    warn_of_dead_members(machine, lowering, algebra, context, is_empty)
    return Built(automaton, narrowings, tuple(markers), work=work)
