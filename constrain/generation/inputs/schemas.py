"""Compile a caller's schemas for a tokenizer and a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from constrain.errors import ConstrainError
from constrain.generation.inputs.facts import model_vocabulary
from constrain.grammar.compiling import compile, compile_continuation
from constrain.grammar.compiling.shared import check_source
from constrain.grammar.constraints import ANY_TEXT, Tools
from constrain.grammar.grammar import Grammar, description_of, has_quotes, with_source, with_turn
from constrain.grammar.thoughts import writes_own_thought
from constrain.replies.calls.detection import format_for
from constrain.replies.layout import After, Turn, as_turn

COMPILE_OPTIONS = (
    *("whitespace", "key_order", "extra_keys", "all_keys", "exact"),
    *("registry", "limits", "after", "source"),
)


def list_schemas(schema: Any, prompts: int) -> list[Any]:
    """One for each prompt."""
    if not isinstance(schema, list | tuple):
        return [schema] * prompts
    if len(schema) != prompts:
        are_labels = schema and all(isinstance(one, str) and "{" not in one for one in schema)
        hint = "; for one of several labels, pass constrain.Choice(labels)" if are_labels else ""
        raise ValueError(f"there are {prompts} prompts, but {len(schema)} schemas{hint}")
    return list(schema)


def list_sources(source: Any, prompts: int) -> list[str | None]:
    """One for each prompt."""
    sources = list(source) if isinstance(source, list | tuple) else [source] * prompts
    if len(sources) != prompts:
        raise ValueError(f"there are {prompts} prompts, but {len(sources)} sources")
    for one in sources:
        check_source(one)
    return sources


def with_call_formats(schemas: Sequence[Any], preprocessor: Any) -> list[Any]:
    """Each `Tools` gets the format of the template as it is now. A vocabulary may be older."""
    resolved = {
        id(one): replace(one, format=format_for(preprocessor))
        for one in {id(one): one for one in schemas}.values()
        if isinstance(one, Tools) and one.format is None and preprocessor is not None
    }
    return [resolved.get(id(one), one) for one in schemas]


def compile_schemas(
    schemas: Sequence[Any],
    tokenizer: Any,
    *,
    width: int | None,
    eos: Sequence[int],
    options: Mapping[str, Any],
    run_on: Sequence[bool] | None = None,
    default_sources: Sequence[str | None] | None = None,
    turns: Sequence[Turn | None] | None = None,
) -> list[Grammar | None]:
    """A grammar for each schema. Grammars and None, for free text, pass through.

    `run_on` says which outputs carry on a sentence. `default_sources` are for the schemas that the
    option `source` gives none. A grammar has one of its own. `turns` take the place of `after`.
    """
    sources = list_sources(options.get("source"), len(schemas))
    vocabulary = cache(lambda: model_vocabulary(tokenizer, width, eos))
    compiled: dict[tuple[int, bool, After], Grammar] = {}
    quoting: dict[tuple[Grammar, str | None], Grammar] = {}
    given = options.get("after")

    def compile_one(schema: Any, runs_on: bool, after: After, source: str | None) -> Grammar:
        if isinstance(after, Turn) and given is None and writes_own_thought(schema, after):
            after = None
        if isinstance(schema, Grammar):
            return _in_turn(schema, after) if turns else schema
        compiler: Any = compile_continuation if runs_on else compile
        own = {"extra_keys": False, **options, "after": after, "source": source}
        grammar: Grammar = compiler(schema, vocabulary(), **own)
        quoting[grammar, source] = grammar
        return grammar

    def grammar_for(index: int, schema: Any) -> Grammar | None:
        if schema is None:
            # Free text needs a grammar only to keep it apart from a thought.
            turn = turns[index] if turns and given is None else None
            if turn is None or turn.is_empty:
                return None
            schema = ANY_TEXT
        source, is_compiled = sources[index], isinstance(schema, Grammar)
        if source is None and default_sources and not is_compiled:
            source = default_sources[index]
        key = id(schema), bool(run_on and run_on[index]), turns[index] if turns else given
        if key not in compiled:
            compiled[key] = compile_one(schema, *key[1:], source)
        grammar = compiled[key]
        if is_compiled and source is None:
            return grammar
        if has_quotes(grammar) and (grammar, source) not in quoting:
            quoting[grammar, source] = with_source(grammar, source)
        return quoting.get((grammar, source), grammar)

    grammars = []
    for index, schema in enumerate(schemas):
        try:
            grammars.append(grammar_for(index, schema))
        except ConstrainError as error:
            _note_prompt(error, index, len(schemas))
            raise
    return grammars


def _in_turn(grammar: Grammar, turn: After) -> Grammar:
    """One that was compiled with `after` keeps that, unless the prompt has closed its thought."""
    layout, wanted = description_of(grammar).layout, as_turn(turn)
    if wanted is None or (wanted.closer if layout.turn else wanted.is_empty and not layout.format):
        return grammar
    return with_turn(grammar, wanted)


def check_token_limits(grammars: Sequence[Grammar | None], limits: Sequence[int | None]) -> None:
    """Raise `TokenLimitTooSmall` now rather than after the model has run."""
    for index, (grammar, limit) in enumerate(zip(grammars, limits, strict=True)):
        try:
            if grammar is not None:
                grammar.matcher(max_tokens=limit)
        except ConstrainError as error:
            _note_prompt(error, index, len(grammars))
            raise


def _note_prompt(error: Exception, index: int, count: int) -> None:
    if count > 1:
        error.add_note(f"This concerns the schema of prompt {index}.")
