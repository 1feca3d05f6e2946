"""From a grammar's form to an automaton for one vocabulary, and to its final validation."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from constrain.automaton.build import Built, build_json
from constrain.automaton.options import Options
from constrain.context_free.analysis import Productivity, analyse
from constrain.context_free.form import (
    Choice,
    Document,
    Expression,
    Form,
    Literal,
    Place,
    Sequence,
    Token,
    until,
)
from constrain.context_free.lowering import Lowering
from constrain.context_free.refusals import check_ends, check_finishes, why_no_output
from constrain.context_free.texts import Texts, faults_at
from constrain.context_free.tokens import Tokens
from constrain.context_free.validation import Parts, check_text
from constrain.core import _native
from constrain.errors import LimitExceeded
from constrain.framing.layout import Layout
from constrain.framing.replies import text_gaps
from constrain.limits import STEPS_PER_WORK
from constrain.schema.context import Narrowing
from constrain.schema.rewriting import rewrite
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_within
from constrain.schema.validation import Validator
from constrain.vocabulary import Vocabulary


def build_grammar(
    read: Callable[[], Form], after: str | None, vocabulary: Vocabulary, options: Options
) -> Built:
    try:
        return _build(read(), after, vocabulary, options)
    except RecursionError:
        raise LimitExceeded("the grammar's definitions nest too deeply") from None


def _build(form: Form, after: str | None, vocabulary: Vocabulary, options: Options) -> Built:
    limits = options.limits
    analysis = analyse(form)
    texts = Texts(form, analysis, limits)
    texts.define_rules()
    tokens = Tokens(vocabulary)
    documents = _Documents(vocabulary, options)
    lowering = Lowering(form, analysis, texts, tokens, documents.embed)
    lowering.lower(_reasoning(after))
    productivity = Productivity(form, analysis, texts.has_text)
    check_finishes(form, analysis, productivity)
    if any(isinstance(one, Token) and tokens.is_eos(one) for one in lowering.origins.values()):
        check_ends(form, tokens.is_eos)

    spelled = _spelled(vocabulary, "\0".join(texts.literals), after)
    machine = _native.ContextFreeMachine(
        vocabulary._lexicon,
        texts.draft,
        may_begin_ignored=form.may_begin_ignored,
        spelled=list(spelled.items()),
        most_nodes=limits.grammar_size,
        most_threads=limits.ambiguity,
        mask_steps=limits.mask_work * STEPS_PER_WORK,
    )
    automaton = _native.Grammar(machine, vocabulary._lexicon)
    if automaton.tokens_needed() is None:
        raise why_no_output(machine, lowering.origins, vocabulary, limits)

    parts = Parts(
        automaton=texts.automaton,
        has_text=cache(productivity.of),
        is_inlined=analysis.sizes.__contains__,
        documents=documents.validators,
        token_texts=cache(lambda token, first: tokens.texts(token, first=first)),
        is_eos=cache(tokens.is_eos),
    )
    return Built(
        automaton,
        tuple(documents.narrowings),
        tuple((tokens.markers | spelled).values()),
        check=partial(check_text, form, parts, is_whole_output=after is None),
    )


def _reasoning(after: str | None) -> Expression | None:
    if after is None:
        return None
    gaps = Choice(tuple(map(Literal, text_gaps(after))))
    return Sequence((until(Literal(after), Place(after, 0)), gaps))


def _spelled(vocabulary: Vocabulary, literals: str, after: str | None) -> dict[int, str]:
    """The special tokens that stand for their own text: those in `after`, and the conventional
    markers, such as `<tool_call>`, that the grammar has in a string."""
    markers = vocabulary._spelling.markers
    return {
        token: name
        for name, token in vocabulary._usable_special.items()
        if name and (name in (after or "") or (token in markers and name in literals))
    }


class _Documents:
    def __init__(self, vocabulary: Vocabulary, options: Options) -> None:
        self.validators: dict[str, Callable[[str], Any]] = {}
        self.narrowings: list[Narrowing] = []
        self._vocabulary = vocabulary
        self._options = options
        self._budget = Budget(options.limits)
        self._automata: dict[str, _native.Grammar] = {}

    def embed(self, document: Document) -> _native.Grammar:
        if document.schema not in self._automata:
            with faults_at(document.place):
                source = load_within(document.schema, self._budget)
                rewritten = rewrite([(source, None)], None, self._options.limits)
                [resources] = rewritten.resources
                built = build_json(Layout(), resources, {}, self._vocabulary, self._options)
                self._budget.spend(built.work)
            self.validators[document.schema] = Validator(source.document, None).validate
            self.narrowings += built.narrowings
            self._automata[document.schema] = built.automaton
        return self._automata[document.schema]
