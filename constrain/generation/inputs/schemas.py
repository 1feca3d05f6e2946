"""Compile a caller's schemas for a tokenizer and a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from constrain.errors import ConstrainError
from constrain.generation.inputs.facts import model_vocabulary
from constrain.grammar.compiling import compile, compile_continuation
from constrain.grammar.constraints import Tools
from constrain.grammar.grammar import Grammar
from constrain.replies.calls.detection import format_for

COMPILE_OPTIONS = ("whitespace", "key_order", "extra_keys", "exact", "registry", "limits", "after")


def list_schemas(schema: Any, prompts: int) -> list[Any]:
    """One for each prompt."""
    if not isinstance(schema, list | tuple):
        return [schema] * prompts
    if len(schema) != prompts:
        are_labels = schema and all(isinstance(one, str) and "{" not in one for one in schema)
        hint = "; for one of several labels, pass constrain.Choice(labels)" if are_labels else ""
        raise ValueError(f"there are {prompts} prompts, but {len(schema)} schemas{hint}")
    return list(schema)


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
) -> list[Grammar | None]:
    """A grammar for each schema. Grammars and None, for free text, pass through.

    `run_on` says which outputs carry on a sentence.
    """
    keys = list(zip(map(id, schemas), run_on or [False] * len(schemas), strict=True))
    grammars: dict[tuple[int, bool], Grammar | None] = {}
    vocabulary = None
    for index, (schema, key) in enumerate(zip(schemas, keys, strict=True)):
        if schema is None or isinstance(schema, Grammar):
            grammars[key] = schema
        elif key not in grammars:
            vocabulary = vocabulary or model_vocabulary(tokenizer, width, eos)
            compiler: Any = compile_continuation if key[1] else compile
            try:
                grammars[key] = compiler(schema, vocabulary, **{"extra_keys": False, **options})
            except ConstrainError as error:
                _note_prompt(error, index, len(schemas))
                raise
    return [grammars[key] for key in keys]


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
