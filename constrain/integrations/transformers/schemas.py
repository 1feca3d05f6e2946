"""Compile a caller's schemas for a tokenizer and a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from constrain.compiler import compile
from constrain.errors import ConstrainError
from constrain.grammar import Grammar
from constrain.integrations.transformers.models import model_vocabulary

COMPILE_OPTIONS = ("whitespace", "key_order", "extra_keys", "exact", "registry", "limits", "after")


def compile_schemas(
    schemas: Sequence[Any],
    tokenizer: Any,
    *,
    width: int | None,
    eos: Sequence[int],
    options: Mapping[str, Any],
) -> list[Grammar | None]:
    """A grammar for each schema. Grammars and None, for free text, pass through."""
    grammars: dict[int, Grammar | None] = {}
    vocabulary = None
    for index, schema in enumerate(schemas):
        if schema is None or isinstance(schema, Grammar):
            grammars[id(schema)] = schema
        elif id(schema) not in grammars:
            vocabulary = vocabulary or model_vocabulary(tokenizer, width, eos)
            try:
                grammars[id(schema)] = compile(
                    schema, vocabulary, **{"extra_keys": False, **options}
                )
            except ConstrainError as error:
                _note_prompt(error, index, len(schemas))
                raise
    return [grammars[id(schema)] for schema in schemas]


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
