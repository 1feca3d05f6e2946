"""Grammars of structural tags."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from constrain.context_free.build import build_grammar
from constrain.context_free.form import EMPTY
from constrain.context_free.reading.replies import before_answer
from constrain.context_free.reading.tags import read_tag
from constrain.errors import InvalidSchema
from constrain.grammar.compiling.shared import cached, check_vocabulary, stored_limits
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar, keeps_warnings
from constrain.limits import Limits
from constrain.replies.layout import After, Layout, as_turn, unless_empty, without_ends
from constrain.replies.reading.validation import validate_bare
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_within
from constrain.schema.tables.options import Whitespace, checked_options
from constrain.stored import Recipe, makes
from constrain.vocabulary import Vocabulary


@makes("compile_structural_tag")
@keeps_warnings
def compile_structural_tag(
    tag: Mapping[str, Any] | str,
    vocabulary: Vocabulary,
    *,
    whitespace: Whitespace = "flexible",
    limits: Limits | None = None,
    after: After = None,
) -> Grammar:
    """Compile a structural tag, in the current or the legacy form. The output is bare text.

    Args:
        tag: A dict, JSON text, or one of xgrammar's Pydantic objects.
        whitespace: That within its JSON documents, as for `compile`.
    """
    check_vocabulary(vocabulary)
    options = checked_options(whitespace, extra_keys=False, limits=limits)
    if hasattr(tag, "model_dump_json") and not isinstance(tag, type):
        tag = tag.model_dump_json()
    if not isinstance(tag, Mapping | str | bytes):
        raise InvalidSchema(f"a structural tag is a dict or JSON text, not {type(tag).__name__}")
    source = load_within(tag, Budget(options.limits), unwrap=False)
    read = partial(read_tag, source.document, options)
    turn = without_ends(as_turn(after))
    layout = Layout(turn=unless_empty(turn), response=False)
    build = partial(build_grammar, read, before_answer(layout.turn, EMPTY), vocabulary, options)
    key = "structural tag", layout, source.key, options
    built = cached(vocabulary, key, len(source.key), build)
    assert built.check

    def recipe() -> Recipe:
        return Recipe(
            "compile_structural_tag",
            tag=source.argument(),
            vocabulary=vocabulary,
            whitespace=whitespace,
            limits=stored_limits(options.limits),
            after=after,
        )

    validate = partial(validate_bare, layout=layout, check=built.check)
    return Grammar(built, vocabulary, Description(layout=layout), validate, recipe)
