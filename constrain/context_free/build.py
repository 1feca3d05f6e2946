"""From a grammar's form to an automaton for one vocabulary, and to its final validation."""

from collections.abc import Callable
from functools import cache, partial

from constrain.context_free.analysis import Productivity, analyse
from constrain.context_free.documents import DocumentReader, Documents
from constrain.context_free.form import Expression, Form, Token
from constrain.context_free.lowering import RuleLowering
from constrain.context_free.refusals import (
    check_ends,
    check_finishes,
    check_only_text,
    why_no_output,
)
from constrain.context_free.texts import Texts
from constrain.context_free.tokens import Tokens
from constrain.context_free.validation import Leaves, check_text
from constrain.core import _native
from constrain.errors import LimitExceeded
from constrain.schema.tables.build import Built, Unquoted
from constrain.schema.tables.options import Options
from constrain.schema.tables.quotes import SourceRules
from constrain.support.work import STEPS_PER_UNIT
from constrain.vocabulary import Vocabulary, contents


def build_grammar(
    read: Callable[[], Form], prefix: Expression | None, vocabulary: Vocabulary, options: Options
) -> Built:
    """The prefix is text that comes first, such as reasoning. Validation does not read it."""
    try:
        return _build(read(), prefix, options, None, vocabulary, None)
    except RecursionError:
        raise LimitExceeded("the grammar's definitions nest too deeply") from None


def _build(
    form: Form,
    prefix: Expression | None,
    options: Options,
    earlier: DocumentReader | None,
    vocabulary: Vocabulary,
    source: SourceRules | None,
) -> Built:
    limits = options.limits
    analysis = analyse(form)
    texts = Texts(form, analysis, limits)
    texts.define_rules()
    tokens = Tokens(vocabulary, form.takes_any_marker)
    documents = Documents(vocabulary, options, earlier, source)
    lowering = RuleLowering(form, analysis, texts, tokens, documents)
    lowering.lower(prefix)
    documents.report_left_out()
    if form.is_quoted:
        check_only_text(lowering.origins.values())
    productivity = Productivity(form, analysis, texts.has_text)
    check_finishes(form, analysis, productivity)
    named = {number: one for number, one in lowering.origins.items() if isinstance(one, Token)}
    if any(map(tokens.is_eos, named.values())):
        check_ends(form, tokens.is_eos)

    markers, final_markers = _named_tokens(
        vocabulary, "\0".join([*texts.literals, *documents.pieces])
    )
    markers |= tokens.unnamed
    machine = _native.ContextFreeMachine(
        contents(vocabulary).lexicon,
        texts.blueprint,
        may_begin_ignored=form.may_begin_ignored and prefix is None,
        is_quoted=form.is_quoted,
        markers=list(markers.items()),
        final_markers=list(final_markers.items()),
        most_nodes=limits.grammar_size,
        most_threads=limits.ambiguity,
        mask_steps=limits.mask_work * STEPS_PER_UNIT,
    )
    automaton = _native.Grammar(machine, contents(vocabulary).lexicon)
    if automaton.tokens_needed() is None:
        raise why_no_output(machine, lowering.origins, vocabulary, limits)

    leaves = Leaves(
        automaton=texts.automaton,
        has_text=cache(productivity.of),
        is_inlined=analysis.sizes.__contains__,
        document_ends=documents.reader.ends,
        may_be_empty=documents.reader.may_be_empty,
        token_texts=cache(lambda token, first: tokens.texts(token, first=first)),
        is_eos=cache(tokens.is_eos),
        tokens=named,
        recognizer=partial(_native.Recognizer, machine, lowering.prefix),
        is_whole_output=prefix is None,
    )
    with_source = partial(_build, form, prefix, options, documents.reader)
    return Built(
        automaton,
        tuple(documents.narrowings),
        tuple((tokens.markers | markers).values()),
        check=partial(check_text, form, leaves),
        translators=documents.translators,
        final_markers=tuple(final_markers.values()),
        unquoted=Unquoted(documents.first_quote, with_source) if documents.first_quote else None,
    )


def _named_tokens(vocabulary: Vocabulary, text: str) -> tuple[dict[int, str], dict[int, str]]:
    """The special tokens whose names the grammar has in its text, apart into markers and EOS."""
    # This spares searching a long text for most of what may be thousands of names.
    letters = set(text)
    named = {
        token: name
        for name, token in contents(vocabulary).special.items()
        if name and letters.issuperset(name) and name in text and token < vocabulary.size
    }
    final = {token: named.pop(token) for token in vocabulary.eos if token in named}
    return named, final
