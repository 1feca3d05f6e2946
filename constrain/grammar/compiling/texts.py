"""Grammars of bare text: patterns, choices and context-free grammars."""

import re
from collections.abc import Iterable
from functools import partial

from constrain.context_free.build import build_grammar
from constrain.context_free.form import Alternatives, Document, Expression, Pattern, one_of
from constrain.context_free.reading import Syntax, read_grammar
from constrain.context_free.reading.replies import (
    NOWHERE,
    before_answer,
    not_beginning_with,
    whole_answer,
)
from constrain.errors import InvalidOutput
from constrain.grammar.compiling.shared import cached, check_vocabulary, stored_limits
from constrain.grammar.constraints import Choice, ContextFree, Regex
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar, keeps_warnings
from constrain.limits import Limits
from constrain.regex.languages import Atom, parsed, writable
from constrain.replies.layout import After, Layout, as_turn, bare_layout, unless_empty, without_ends
from constrain.replies.reading.validation import answer_of, validate_bare
from constrain.schema.normal_form.form import StringShape
from constrain.schema.source.bulk import check_size
from constrain.schema.tables.build import Built, build_text
from constrain.schema.tables.options import checked_options
from constrain.schema.validation import matches_whole
from constrain.schema.warning import warn
from constrain.stored import Recipe, makes
from constrain.vocabulary import Vocabulary


@makes("compile_regex")
@keeps_warnings
def compile_regex(
    pattern: str | re.Pattern[str],
    vocabulary: Vocabulary,
    *,
    limits: Limits | None = None,
    after: After = None,
) -> Grammar:
    """Compile a regular expression. The output is bare text, and the pattern matches all of it."""
    return text_grammar(Regex(pattern), vocabulary, limits, after)


@makes("compile_choice")
@keeps_warnings
def compile_choice(
    strings: Iterable[str],
    vocabulary: Vocabulary,
    *,
    limits: Limits | None = None,
    after: After = None,
) -> Grammar:
    """Compile a choice. The output is one of the strings, as bare text."""
    return text_grammar(Choice(strings), vocabulary, limits, after)


@makes("compile_grammar")
@keeps_warnings
def compile_grammar(
    text: str,
    vocabulary: Vocabulary,
    *,
    syntax: Syntax | None = None,
    limits: Limits | None = None,
    after: After = None,
) -> Grammar:
    """Compile a context-free grammar. The output is bare text. docs/grammars.md has the syntaxes.

    Args:
        syntax: "lark" or "gbnf". By default it is GBNF if its rules have `::=`.
    """
    return context_free_grammar(ContextFree(text, syntax=syntax), vocabulary, limits, after)


def context_free_grammar(
    grammar: ContextFree, vocabulary: Vocabulary, limits: Limits | None, after: After
) -> Grammar:
    check_vocabulary(vocabulary)
    options = checked_options(whitespace="flexible", limits=limits)
    check_size(len(grammar.text), options.limits)
    layout = bare_layout(without_ends(as_turn(after)))
    read = partial(read_grammar, grammar.text, grammar.syntax, options.limits)
    build = partial(build_grammar, read, _reasoning(layout), vocabulary, options)
    built = cached(vocabulary, (layout, grammar, options), len(grammar.text), build)
    assert built.check

    def recipe() -> Recipe:
        shared = {"vocabulary": vocabulary, "limits": stored_limits(options.limits)}
        return Recipe(
            "compile_grammar", text=grammar.text, syntax=grammar.syntax, after=after, **shared
        )

    validate = partial(validate_bare, layout=layout, check=built.check)
    return Grammar(built, vocabulary, Description(layout=layout, text=grammar), validate, recipe)


def text_grammar(
    constraint: Choice | Regex,
    vocabulary: Vocabulary,
    limits: Limits | None,
    after: After,
    *,
    may_have_space: bool = False,
) -> Grammar:
    check_vocabulary(vocabulary)
    options = checked_options(limits=limits)
    layout = bare_layout(after, may_have_space=may_have_space)
    turn = unless_empty(layout.turn)
    gaps = ("",) if turn else layout.gaps  # The others belong to the grammar around it.
    if isinstance(constraint, Regex):
        pattern = constraint.pattern
        check_size(size := len(pattern), options.limits)
        for doubt in parsed(pattern).doubts:
            warn(doubt)
        shape = StringShape(language=((Atom("whole", pattern, gaps), True),))
        check = partial(_require_match, pattern)
        recipe = partial(Recipe, "compile_regex", pattern=pattern)
    else:
        choices = frozenset(constraint.strings)
        size = sum(len(one.encode("utf-8", "surrogatepass")) for one in choices)
        check_size(size, options.limits)
        shape = StringShape(values=frozenset(gap + text for text in choices for gap in gaps))
        check = partial(_require_choice, choices)
        recipe = partial(Recipe, "compile_choice", strings=list(constraint.strings))
    if may_have_space:
        recipe = partial(Recipe, "compile_continuation", schema=constraint)

    def build() -> Built:
        # Even after reasoning the text is built alone first, so that its errors are the same.
        alone = build_text(shape, vocabulary, options)
        if turn is None:
            return alone
        if isinstance(constraint, Regex):
            text = not_beginning_with(Pattern(constraint.pattern, NOWHERE), [turn.opener])
        else:
            # Their own machine knows when the model wants another label. But a document begins only
            # with visible ASCII, so the labels are plain text too.
            labels = one_of(filter(writable, sorted(choices)))
            text = Alternatives((Document(alone.automaton, NOWHERE), labels))
        built = build_grammar(
            lambda: whole_answer(text, turn), _reasoning(layout), vocabulary, options
        )
        return built._replace(narrowings=alone.narrowings)

    built = cached(vocabulary, (layout, shape, options), size, build)

    def whole_recipe() -> Recipe:
        return recipe(vocabulary=vocabulary, limits=stored_limits(options.limits), after=after)

    validate = partial(validate_bare, layout=layout, check=check)
    description = Description(layout=layout, text=constraint)
    # Only the pattern can tell whether a gap before the text is a part of it.
    read = partial(answer_of, layout=layout) if layout.gaps == ("",) else None
    return Grammar(built, vocabulary, description, validate, whole_recipe, read=read)


def _reasoning(layout: Layout) -> Expression | None:
    return before_answer(layout.turn, one_of(layout.gaps))


def _require_match(pattern: str, text: str) -> None:
    if not matches_whole(pattern, text):
        raise InvalidOutput(f"{text!r:.200} does not match {pattern!r:.200}")


def _require_choice(choices: frozenset[str], text: str) -> None:
    if text not in choices:
        raise InvalidOutput(f"{text!r:.200} is not one of the choices")
