"""Grammars of JSON Schemas."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from referencing import Registry

from constrain.context_free.build import build_grammar
from constrain.context_free.form import EMPTY, Document
from constrain.context_free.reading.replies import BLANKS, NOWHERE, form_of, reasoning
from constrain.grammar.compiling.shared import cached, stored_options
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar
from constrain.replies.layout import Layout
from constrain.replies.reading.validation import Validate, answer_of
from constrain.schema.places import Place
from constrain.schema.references import Resources
from constrain.schema.rewriting import Rewritten, rewrite
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.registries import load_registry
from constrain.schema.tables.build import Built, build_json
from constrain.schema.tables.options import Options
from constrain.schema.validation import Validator
from constrain.stored import Recipe
from constrain.vocabulary import Vocabulary


def schema_grammar(
    schema: Any,
    vocabulary: Vocabulary,
    options: Options,
    registry: Mapping[str, Any] | None,
    after: str | None,
) -> Grammar:
    layout = Layout(after=after)
    budget = Budget(options.limits)
    source = load_within(schema, budget)
    documents = load_registry(registry, budget)

    def build(resources: Sequence[Resources]) -> Built:
        if after is None:
            return build_json(resources[0], vocabulary, options)
        prefix = reasoning(after, BLANKS if options.whitespace == "flexible" else EMPTY)
        form = form_of(Document(resources[0], NOWHERE))
        return build_grammar(lambda: form, prefix, vocabulary, options)

    def recipe() -> Recipe:
        shared = stored_options(vocabulary, options, documents, after)
        return Recipe("compile", schema=source.argument(), **shared)

    built, [check] = build_schemas(layout, [(source, None)], documents, vocabulary, options, build)
    description = Description(layout=layout, answer=source, registry=documents)
    return Grammar(
        built, vocabulary, description, lambda text: check(answer_of(text, layout)), recipe
    )


def build_schemas(
    layout: Layout,
    placed: Sequence[tuple[Source, Place]],
    registry: Registry[Any] | None,
    vocabulary: Vocabulary,
    options: Options,
    build: Callable[[Sequence[Resources]], Built],
) -> tuple[Built, list[Validate]]:
    """Builds the schemas, or finds them in the cache, and makes a validator for each."""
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
    return built, [_validator(source, registry) for source, _ in placed]


def _validator(source: Source, registry: Registry[Any] | None) -> Validate:
    validator = Validator(source.document, registry)

    def validate(text: str) -> Any:
        value = validator.validate(text)
        return source.convert(text) if source.convert else value

    return validate
