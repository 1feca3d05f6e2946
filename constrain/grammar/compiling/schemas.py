"""Grammars of JSON Schemas."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from referencing import Registry

from constrain.context_free.build import build_grammar
from constrain.context_free.form import EMPTY, Document
from constrain.context_free.reading.replies import (
    BLANKS,
    NOWHERE,
    before_answer,
    whole_answer,
)
from constrain.grammar.compiling.shared import cached, stored_options
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar, Quotes
from constrain.replies.layout import After, Layout, as_turn, unless_empty
from constrain.replies.reading.validation import answer_of
from constrain.schema.places import Place
from constrain.schema.references import Resources
from constrain.schema.rewriting import Rewritten, rewrite
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.registries import load_registry
from constrain.schema.tables.build import Built, build_json
from constrain.schema.tables.nesting import loadable
from constrain.schema.tables.options import Options
from constrain.schema.tables.quotes import SourceRules
from constrain.schema.validation import Validator
from constrain.stored import Recipe
from constrain.vocabulary import Vocabulary


class Check:
    """Final validation of one schema, which gives an instance where it came from a Python type."""

    def __init__(self, schema: Source, registry: Registry[Any] | None, source: str | None) -> None:
        self._validator = Validator(schema.document, registry, source)
        self._convert = schema.convert
        self.spans = self._validator.spans

    def __call__(self, text: str) -> Any:
        value = self._validator.validate(text)
        return self._convert(text) if self._convert else value

    def read(self, text: str) -> Any:
        """The same for a text that is known to be valid."""
        return (self._convert or json.loads)(text)


class BuiltSchemas(NamedTuple):
    """All of a grammar's schemas, as far as they do not depend on a source."""

    built: Built
    schemas: list[Source]
    registry: Registry[Any] | None
    vocabulary: Vocabulary

    @property
    def has_quotes(self) -> bool:
        return self.built.unquoted is not None

    def finish(self, source: str | None) -> tuple[Built, list[Check]]:
        built = self.built
        if built.unquoted and source is not None:
            built = built.unquoted.with_source(self.vocabulary, SourceRules(source))
        return built, [Check(schema, self.registry, source) for schema in self.schemas]


def schema_grammar(
    schema: Any,
    vocabulary: Vocabulary,
    options: Options,
    registry: Mapping[str, Any] | None,
    after: After,
    source: str | None,
) -> Grammar:
    turn = as_turn(after)
    layout = Layout(turn=unless_empty(turn))  # JSON may begin with a gap anyway.
    budget = Budget(options.limits)
    loaded = load_within(schema, budget)
    documents = load_registry(registry, budget)

    def build(resources: Sequence[Resources]) -> Built:
        own = loadable(options, loaded)
        if layout.turn is None:
            return build_json(resources[0], vocabulary, own)
        prefix = before_answer(turn, BLANKS if options.whitespace == "flexible" else EMPTY)
        form = whole_answer(Document(resources[0], NOWHERE), turn)
        return build_grammar(lambda: form, prefix, vocabulary, own)

    schemas = build_schemas(layout, [(loaded, None)], documents, vocabulary, options, build)
    description = Description(layout=layout, answer=loaded, registry=documents)
    return _document_grammar(schemas, description, options, source if schemas.has_quotes else None)


def _document_grammar(
    schemas: BuiltSchemas, description: Description, options: Options, source: str | None
) -> Grammar:
    layout, vocabulary = description.layout, schemas.vocabulary
    built, [check] = schemas.finish(source)

    def recipe() -> Recipe:
        shared = stored_options(vocabulary, options, description.registry, layout.after, source)
        return Recipe("compile", schema=schemas.schemas[0].argument(), **shared)

    def validate(text: str) -> Any:
        return check(answer_of(text, layout))

    def read(text: str) -> Any:
        return check.read(answer_of(text, layout))

    quotes = None
    if schemas.has_quotes:
        with_source = partial(_document_grammar, schemas, description, options)
        quotes = Quotes(lambda text, _: check.spans(answer_of(text, layout)), with_source)
    return Grammar(built, vocabulary, description, validate, recipe, quotes, read=read)


def build_schemas(
    layout: Layout,
    placed: Sequence[tuple[Source, Place]],
    registry: Registry[Any] | None,
    vocabulary: Vocabulary,
    options: Options,
    build: Callable[[Sequence[Resources]], Built],
) -> BuiltSchemas:
    """Builds the schemas, or finds them in the cache."""
    rewritten: Rewritten | None = None

    def rewrite_and_build() -> Built:
        nonlocal rewritten
        rewritten = rewrite(placed, registry, options.limits)
        return build(rewritten.resources)

    # A registry may retrieve anything at any time, so what was built with one is not kept.
    if registry is not None:
        built = rewrite_and_build()
    else:
        key: Hashable = (
            layout,
            options,
            *[(one.key, place, one.convert is None) for one, place in placed],
        )
        built = cached(vocabulary, key, sum(len(one.key) for one, _ in placed), rewrite_and_build)
    if rewritten:
        registry = rewritten.registry
    elif built.warnings:
        # The automaton came from the cache, but validation reads this call's own documents.
        rewrite(placed, registry, options.limits)
    return BuiltSchemas(built, [schema for schema, _ in placed], registry, vocabulary)
