"""`compile`, which takes a schema or any other constraint."""

from collections.abc import Mapping
from typing import Any

from constrain.grammar.compiling.queries import sql_grammar
from constrain.grammar.compiling.schemas import schema_grammar
from constrain.grammar.compiling.shared import check_source, check_vocabulary
from constrain.grammar.compiling.texts import context_free_grammar, text_grammar
from constrain.grammar.compiling.tools import tools_grammar
from constrain.grammar.constraints import Choice, ContextFree, Regex, Sql, Tools, as_constraint
from constrain.grammar.grammar import Grammar, keeps_warnings
from constrain.limits import Limits
from constrain.replies.layout import After, bare_layout
from constrain.schema.tables.options import KeyOrder, Whitespace, checked_options
from constrain.stored import makes
from constrain.vocabulary import Vocabulary


@makes("compile")
@keeps_warnings
def compile(
    schema: Any,
    vocabulary: Vocabulary,
    *,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: bool | None = None,
    all_keys: bool = False,
    exact: bool = False,
    registry: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    after: After = None,
    source: str | None = None,
) -> Grammar:
    """Compile a JSON Schema: a dict, a bool, JSON text, a path, a Pydantic model or a Python type.

    A `Choice`, a `Regex`, a `ContextFree`, `Sql`, `Tools` or an `re.Pattern` may take its place.

    Args:
        whitespace: "compact" allows none. "flexible" allows a space, or a newline and an indent.
        key_order: Which keys keep the schema's order: the required ones, all, or none.
        extra_keys: If False, an object that declares properties and says nothing of other keys
            gets no others. It is True by default, except for `Tools`.
        all_keys: Write each optional key that may be null, so that the model considers it.
        exact: Refuse a schema where only some of its values could be generated.
        registry: The documents that references may lead to, as a `referencing.Registry` or by URI.
        limits: Bounds on the cost of the schema.
        after: A marker such as `</think>`. Free text and the marker come before the document.
        source: The text that quotes come from. Another one does not compile the schema again.

    Raises:
        InvalidSchema, UnsupportedSchema, UnsatisfiableSchema, LimitExceeded, UnsupportedTokenizer
    """
    check_vocabulary(vocabulary)
    check_source(source)
    constraint = as_constraint(schema)
    if extra_keys is None:
        extra_keys = not isinstance(constraint, Tools)
    options = checked_options(whitespace, key_order, extra_keys, exact, limits, all_keys)
    match constraint:
        case Choice() | Regex():
            return text_grammar(constraint, vocabulary, limits, after)
        case ContextFree():
            return context_free_grammar(constraint, vocabulary, limits, after)
        case Sql():
            return sql_grammar(constraint, vocabulary, options, after)
        case Tools():
            return tools_grammar(constraint, vocabulary, options, registry, after, source)
    return schema_grammar(schema, vocabulary, options, registry, after, source)


@makes("compile_continuation")
@keeps_warnings
def compile_continuation(schema: Any, vocabulary: Vocabulary, **options: Any) -> Grammar:
    """`compile`, for an output that carries on a sentence: a space may come before bare text.

    Most tokenizers keep that space in the word's own token, so a model seldom goes without it.
    """
    constraint = as_constraint(schema)
    has_own_space = isinstance(constraint, Choice) and any(
        one.startswith(" ") for one in constraint.strings
    )
    has_thought = bare_layout(options.get("after")).turn is not None
    if not isinstance(constraint, Choice | Regex) or has_own_space or has_thought:
        return compile(schema, vocabulary, **options)
    return text_grammar(constraint, vocabulary, options.get("limits"), None, may_have_space=True)
