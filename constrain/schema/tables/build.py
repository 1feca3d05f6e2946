"""From a schema, a pattern or a list of strings to an automaton for one vocabulary."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from constrain.core import _native
from constrain.core._native import JsonMachine, KeyOrder, Quoting, Tables
from constrain.errors import LimitExceeded, UnsupportedSchema
from constrain.schema.normal_form.algebra import Algebra
from constrain.schema.normal_form.context import Narrowing
from constrain.schema.normal_form.form import Formula, ObjectShape, Shape, StringShape
from constrain.schema.reading.keywords import ReadingContext
from constrain.schema.reading.reader import Reader
from constrain.schema.references import Resources
from constrain.schema.tables.lowering import DEMAND_SEARCH, Lowering
from constrain.schema.tables.nesting import make_room_to_read
from constrain.schema.tables.options import Embedding, Options
from constrain.schema.tables.quotes import QuotingTables, SourceRules
from constrain.schema.tables.refusals import warn_of_dead_members, why_no_plan, why_no_value
from constrain.support.work import STEPS_PER_UNIT
from constrain.vocabulary import Vocabulary, contents

Translate = Callable[[str], tuple[bytes, bytes | None]]
"""From arguments in a style, the JSON that they are sure to begin, and that of a whole object."""

_ALONE, _BARE = Embedding(), Embedding(quoting=Quoting.BARE)


class Unquoted(NamedTuple):
    """What a build with quotes lacks. It does not hold the vocabulary, whose cache it goes into."""

    pointer: str
    """Of one of the quotes."""
    with_source: Callable[[Vocabulary, SourceRules], "Built"]


class Built(NamedTuple):
    automaton: _native.Grammar
    narrowings: tuple[Narrowing, ...]
    markers: tuple[str, ...] = ()
    """The names of the special tokens that it allows."""
    warnings: tuple[str, ...] = ()
    work: int = 0
    """What it took of `Limits.work`."""
    check: Callable[[str], None] | None = None
    """Final validation, where that comes of the same build."""
    translators: Mapping[str, Translate] = {}
    """For the documents that have a style, by their labels."""
    final_markers: tuple[str, ...] = ()
    """The names of the EOS tokens that may take the place of their own text at the end."""
    unquoted: Unquoted | None = None
    """If there is one, the automaton takes any string for a quote, and must not be used."""


def build_json(
    resources: Resources,
    vocabulary: Vocabulary,
    options: Options,
    embedding: Embedding = _ALONE,
    *,
    work_done: int = 0,
) -> Built:
    """`work_done` is what other documents of the same grammar have taken."""
    make_room_to_read(options.limits)
    context = ReadingContext(options.limits)
    context.work.charge(work_done)
    try:
        root = Reader(resources, context).root()
        if embedding.is_object:
            any_object = context.formulas.local((ObjectShape(),), None)
            root = context.formulas.all_of([root, any_object], resources.place)
        return _build(root, context, vocabulary, options, embedding)
    except RecursionError:
        raise LimitExceeded("the schema's references and combinators nest too deeply") from None


def build_text(strings: StringShape, vocabulary: Vocabulary, options: Options) -> Built:
    """An automaton for bare text, which has neither quotes nor escapes."""
    context = ReadingContext(options.limits)
    root = context.formulas.local((strings,), None)
    return _build(root, context, vocabulary, options, _BARE)


def _build(
    root: Formula,
    context: ReadingContext,
    vocabulary: Vocabulary,
    options: Options,
    embedding: Embedding,
) -> Built:
    algebra = Algebra(context)
    allowed = embedding.writable

    def assemble(lowering: Lowering, node: int) -> JsonMachine:
        # A machine uses up its tables, and those with quotes are needed again for each source.
        tables = lowering.tables.copy() if context.first_quote else lowering.tables
        return _machine(tables, node, vocabulary, options, embedding)

    def is_empty(formula: Formula) -> bool:
        """For explanations, which ask about formulas that no document reaches too."""
        node = lowering.known_node(formula)
        if node is not None and (machine.has_value(node) or not machine.too_deep):
            return not machine.has_value(node)
        alone = Lowering(algebra, context, close=False)
        trial = assemble(alone, node := alone.lower(formula))
        if not trial.has_value(node) and (trial.too_deep or trial.abandoned):
            raise LimitExceeded("a limit hides whether there is a value")
        return not trial.has_value(node)

    kept_open: set[Shape] = set()
    while True:
        close = not options.extra_keys
        lowering = Lowering(
            algebra,
            context,
            close=close,
            all_keys=options.all_keys,
            kept_open=kept_open,
            allowed=allowed,
        )
        machine = assemble(lowering, root_node := lowering.lower(root))
        starved = {
            one for one, row in lowering.doubtful.items() if not machine.shape_has_value(row)
        }
        if starved <= kept_open:
            break
        kept_open |= starved

    has_value = machine.has_value(root_node)
    if not has_value and not options.extra_keys:
        # Try again with extra keys, which `uniqueItems` may need to make its items differ.
        return _build(root, context, vocabulary, options._replace(extra_keys=True), embedding)
    for row, place in lowering.demanding.items():
        if machine.has_hard_quotas(row):
            context.narrow(place, DEMAND_SEARCH)
    if machine.abandoned:
        context.narrow(None, "values were left out where a search for one took too long")
    narrowings = tuple(context.narrowings)
    if not has_value:
        raise why_no_value(machine, root, context, is_empty)
    if narrowings and options.exact:
        raise UnsupportedSchema(f"not exact: {narrowings[0].reason}", narrowings[0].pointer)
    if embedding.losses:
        narrowings += tuple(embedding.losses(lowering.reached(), algebra.intersection))
    built = _built(machine, narrowings, vocabulary, embedding)
    if context.first_quote:
        language = allowed.strings.language if allowed.strings else ()
        waiting = QuotingTables(
            tables=lowering.tables,
            root=root_node,
            quotes=lowering.quotes,
            writable=context.languages.automaton(language, outer=False),
        )
        with_source = partial(_with_source, waiting, narrowings, options, embedding)
        built = built._replace(unquoted=Unquoted(context.first_quote, with_source))
    built = built._replace(work=context.work.done)
    warn_of_dead_members(machine, lowering, algebra, context, is_empty)
    return built


def _with_source(
    waiting: QuotingTables,
    narrowings: tuple[Narrowing, ...],
    options: Options,
    embedding: Embedding,
    vocabulary: Vocabulary,
    source: SourceRules,
) -> Built:
    machine = _machine(waiting.filled(source), waiting.root, vocabulary, options, embedding)
    if not machine.has_value(waiting.root):
        if machine.abandoned:
            raise LimitExceeded("the search for a valid document took too long")
        waiting.refuse(source)
    return _built(machine, narrowings, vocabulary, embedding)


def _machine(
    tables: Tables, root: int, vocabulary: Vocabulary, options: Options, embedding: Embedding
) -> JsonMachine:
    return JsonMachine(
        contents(vocabulary).lexicon,
        tables,
        root=root,
        quoted=embedding.quoting,
        counts_bytes=embedding.in_style is not None,
        key_order=KeyOrder[options.key_order.upper()],
        whitespace=options.whitespace == "flexible",
        max_depth=options.limits.output_depth,
        max_indent=options.limits.indent,
        mask_steps=options.limits.mask_work * STEPS_PER_UNIT,
    )


def _built(
    machine: JsonMachine,
    narrowings: tuple[Narrowing, ...],
    vocabulary: Vocabulary,
    embedding: Embedding,
) -> Built:
    styled = embedding.in_style(vocabulary, machine) if embedding.in_style else None
    automaton = _native.Grammar(styled or machine, contents(vocabulary).lexicon)
    if automaton.needs_plan and automaton.tokens_needed() is None:
        raise why_no_plan(automaton, contents(vocabulary).lexicon)
    return Built(automaton, narrowings, translators={"": styled.translate} if styled else {})
