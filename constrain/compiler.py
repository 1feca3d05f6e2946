"""The entry points that make a `Grammar`."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial, wraps
from typing import Any, ParamSpec

from referencing import Registry

from constrain.automaton.build import Built, build_json, build_text
from constrain.automaton.cache import cache_of
from constrain.automaton.options import KeyOrder, Options, Whitespace, checked_options
from constrain.constraints import Choice, Constraint, ContextFree, Regex, as_constraint
from constrain.context_free.build import build_grammar
from constrain.context_free.reading import Syntax, read_grammar
from constrain.errors import InvalidOutput, InvalidSchema
from constrain.framing.calls import FormatName, call_format
from constrain.framing.documents import RESPONSE
from constrain.framing.layout import Layout
from constrain.framing.replies import read_reply, read_text, split_reasoning, text_gaps
from constrain.framing.tools import Tool, chosen_tools, definition_at, load_at, read_tools
from constrain.grammar import Grammar
from constrain.limits import Limits
from constrain.regex.languages import Atom, parsed
from constrain.schema.form import StringShape
from constrain.schema.rewriting import Rewritten, rewrite
from constrain.schema.source.bulk import Budget, check_size
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.registries import load_registry, registry_recipe
from constrain.schema.validation import Validator, matches_whole
from constrain.schema.warning import Collected, warn
from constrain.stored import Recipe, makes
from constrain.vocabulary import Vocabulary

Parameters = ParamSpec("Parameters")

makes("Limits")(Limits)


def _keeps_warnings(function: Callable[Parameters, Grammar]) -> Callable[Parameters, Grammar]:
    """Gives the grammar all warnings of the call, from reading its arguments on."""

    @wraps(function)
    def keeping(*arguments: Parameters.args, **options: Parameters.kwargs) -> Grammar:
        with Collected() as messages:
            grammar = function(*arguments, **options)
        grammar._warnings = tuple(messages)
        return grammar

    return keeping


@makes("compile")
@_keeps_warnings
def compile(
    schema: Any,
    vocabulary: Vocabulary,
    *,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "schema",
    extra_keys: bool = True,
    exact: bool = False,
    registry: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    after: str | None = None,
) -> Grammar:
    """Compile a JSON Schema: a dict, a bool, JSON text, a path, a Pydantic model or a Python type.

    A `Choice`, a `Regex`, a `ContextFree` or an `re.Pattern` may stand in its place.

    Args:
        whitespace: "compact" allows none. "flexible" allows a space, or a newline and an indent.
        key_order: Whether keys come in the schema's order or in any.
        extra_keys: If False, an object that declares properties and says nothing of other keys
            gets no others.
        exact: Refuse a schema where only some of its values could be generated.
        registry: The documents that references may lead to, as a `referencing.Registry` or by URI.
        limits: Bounds on the cost of the schema.
        after: A marker such as `</think>`. Free text and the marker come before the document.

    Raises:
        InvalidSchema, UnsupportedSchema, UnsatisfiableSchema, LimitExceeded, UnsupportedTokenizer
    """
    _check_vocabulary(vocabulary)
    options = checked_options(whitespace, key_order, extra_keys, exact, limits)
    if constraint := as_constraint(schema):
        return _constraint_grammar(constraint, vocabulary, limits, after)
    layout = Layout(after=after, spaced=whitespace == "flexible")
    budget = Budget(options.limits)
    source = load_within(schema, budget)
    documents = load_registry(registry, budget)

    def recipe() -> Recipe:
        shared = _stored_options(vocabulary, options, documents, after)
        return Recipe("compile", schema=source.argument(), **shared)

    return _json_grammar(layout, source, (), documents, vocabulary, options, recipe)


@makes("compile_tools")
@_keeps_warnings
def compile_tools(
    tools: Iterable[Mapping[str, Any]],
    vocabulary: Vocabulary,
    *,
    format: FormatName = "hermes",
    tool_choice: str | Mapping[str, Any] = "auto",
    parallel_tool_calls: bool = True,
    response_schema: Any = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "schema",
    extra_keys: bool = False,
    exact: bool = False,
    registry: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    after: str | None = None,
) -> Grammar:
    """Compile OpenAI tool definitions. The grammar's `validate` returns a `Reply`.

    Args:
        format: How the model writes calls. Qwen's is "hermes".
        tool_choice: "auto", "required", "none", or an OpenAI object that names one function.
        parallel_tool_calls: Whether a reply may hold several calls. A named function gets one.
        response_schema: The schema of a reply without calls, which is otherwise free text.

    The other options are those of `compile`, but arguments get no extra keys by default.
    """
    _check_vocabulary(vocabulary)
    options = checked_options(whitespace, key_order, extra_keys, exact, limits)
    budget = Budget(options.limits)
    by_name = read_tools(tools, budget)
    chosen = chosen_tools(by_name, tool_choice)
    may_answer = tool_choice in ("auto", "none")
    response = None
    if may_answer and response_schema is not None:
        response = load_at(response_schema, RESPONSE, budget)
    layout = Layout(
        after=after,
        response=response is not None,
        free_text=may_answer and response is None,
        format=call_format(format, vocabulary._usable_special),
        names=tuple(tool.name for tool in chosen),
        parallel=bool(parallel_tool_calls) and isinstance(tool_choice, str),
    )
    documents = load_registry(registry, budget)
    choice = tool_choice if isinstance(tool_choice, str) else {"name": chosen[0].name}

    def recipe() -> Recipe:
        return Recipe(
            "compile_tools",
            tools=[
                definition_at(tool.place, tool.name, tool.parameters.argument())
                for tool in by_name.values()
            ],
            format=format,
            tool_choice=choice,
            parallel_tool_calls=layout.parallel,
            response_schema=response.argument() if response else None,
            **_stored_options(vocabulary, options, documents, after),
        )

    return _json_grammar(layout, response, chosen, documents, vocabulary, options, recipe)


@makes("compile_regex")
@_keeps_warnings
def compile_regex(
    pattern: str | re.Pattern[str],
    vocabulary: Vocabulary,
    *,
    limits: Limits | None = None,
    after: str | None = None,
) -> Grammar:
    """Compile a regular expression. The output is bare text, and the pattern matches all of it."""
    return _text_grammar(Regex(pattern), vocabulary, limits, after)


@makes("compile_choice")
@_keeps_warnings
def compile_choice(
    strings: Iterable[str],
    vocabulary: Vocabulary,
    *,
    limits: Limits | None = None,
    after: str | None = None,
) -> Grammar:
    """Compile a choice. The output is one of the strings, as bare text."""
    return _text_grammar(Choice(strings), vocabulary, limits, after)


@makes("compile_grammar")
@_keeps_warnings
def compile_grammar(
    text: str,
    vocabulary: Vocabulary,
    *,
    syntax: Syntax | None = None,
    limits: Limits | None = None,
    after: str | None = None,
) -> Grammar:
    """Compile a context-free grammar. The output is bare text. docs/grammars.md has the syntaxes.

    Args:
        syntax: "lark" or "gbnf". By default it is GBNF if its rules have `::=`.
    """
    return _context_free_grammar(ContextFree(text, syntax=syntax), vocabulary, limits, after)


@makes("compile_continuation")
@_keeps_warnings
def compile_continuation(schema: Any, vocabulary: Vocabulary, **options: Any) -> Grammar:
    """`compile`, for an output that carries on a sentence: a space may come before bare text.

    Most tokenizers keep that space in the word's own token, so a model seldom goes without it.
    """
    constraint = as_constraint(schema)
    has_own_space = isinstance(constraint, Choice) and any(
        one.startswith(" ") for one in constraint.strings
    )
    if not isinstance(constraint, Choice | Regex) or has_own_space or options.get("after"):
        return compile(schema, vocabulary, **options)
    return _text_grammar(constraint, vocabulary, options.get("limits"), None, may_have_space=True)


def _constraint_grammar(
    constraint: Constraint, vocabulary: Vocabulary, limits: Limits | None, after: str | None
) -> Grammar:
    match constraint:
        case Choice() | Regex():
            return _text_grammar(constraint, vocabulary, limits, after)
        case ContextFree():
            return _context_free_grammar(constraint, vocabulary, limits, after)
    raise InvalidSchema(f"{type(constraint).__name__} is not a constraint that can be compiled")


def _context_free_grammar(
    grammar: ContextFree, vocabulary: Vocabulary, limits: Limits | None, after: str | None
) -> Grammar:
    _check_vocabulary(vocabulary)
    options = checked_options(whitespace="flexible", limits=limits)
    check_size(len(grammar.text), options.limits)
    layout = Layout(after=after)
    read = partial(read_grammar, grammar.text, grammar.syntax, options.limits)
    build = partial(build_grammar, read, after, vocabulary, options)
    built = _cached(vocabulary, (layout, grammar, options), len(grammar.text), build)
    assert built.check

    def recipe() -> Recipe:
        shared = {"vocabulary": vocabulary, "limits": _stored_limits(options.limits)}
        return Recipe(
            "compile_grammar", text=grammar.text, syntax=grammar.syntax, after=after, **shared
        )

    validate = partial(read_text, marker=after, gaps=text_gaps(after), check=built.check)
    return Grammar(built, vocabulary, validate, recipe)


def _check_vocabulary(vocabulary: object) -> None:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}; see Vocabulary.from_tokenizer"
        )


def _stored_options(
    vocabulary: Vocabulary, options: Options, registry: Registry[Any] | None, after: str | None
) -> dict[str, Any]:
    return {
        "vocabulary": vocabulary,
        "whitespace": options.whitespace,
        "key_order": options.key_order,
        "extra_keys": options.extra_keys,
        "exact": options.exact,
        "registry": registry_recipe(registry),
        "limits": _stored_limits(options.limits),
        "after": after,
    }


def _stored_limits(limits: Limits) -> Recipe:
    return Recipe("Limits", **asdict(limits))


def _cached(vocabulary: Vocabulary, key: Hashable, size: int, build: Callable[[], Built]) -> Built:
    """A build from the cache gives its warnings again."""

    def with_warnings() -> Built:
        with Collected() as messages:
            built = build()
        return built._replace(warnings=tuple(messages)) if messages else built

    built = cache_of(vocabulary).get(key, size, with_warnings)
    for message in built.warnings:
        warn(message)
    return built


def _json_grammar(
    layout: Layout,
    response: Source | None,
    tools: Sequence[Tool],
    registry: Registry[Any] | None,
    vocabulary: Vocabulary,
    options: Options,
    recipe: Callable[[], Recipe],
) -> Grammar:
    placed = [(tool.parameters, tool.place) for tool in tools]
    if response:
        placed.append((response, RESPONSE if layout.format else None))
    rewritten: Rewritten | None = None

    def build() -> Built:
        nonlocal rewritten
        rewritten = rewrite(placed, registry, options.limits)
        of_tools = dict(zip(layout.names, rewritten.resources, strict=False))
        of_response = rewritten.resources[-1] if response else None
        return build_json(layout, of_response, of_tools, vocabulary, options)

    key = layout, options, *[(one.key, place, one.convert is None) for one, place in placed]
    # A registry may retrieve anything at any time, so what was built with one is not kept.
    if registry is not None:
        built = build()
    else:
        built = _cached(vocabulary, key, sum(len(source.key) for source, _ in placed), build)
    if rewritten:
        registry = rewritten.registry
    elif built.warnings:
        # The automaton came from the cache, but validation reads this call's own documents.
        rewrite(placed, registry, options.limits)

    of_response = _validator(response, registry) if response else None
    of_tools = {tool.name: _validator(tool.parameters, registry) for tool in tools}

    def validate(text: str) -> Any:
        if layout.format:
            return read_reply(text, layout, layout.format, of_tools, of_response)
        return of_response and of_response(split_reasoning(text, layout.after)[1])

    return Grammar(built, vocabulary, validate, recipe)


def _validator(source: Source, registry: Registry[Any] | None) -> Callable[[str], Any]:
    validator = Validator(source.document, registry)

    def validate(text: str) -> Any:
        value = validator.validate(text)
        return source.convert(text) if source.convert else value

    return validate


def _text_grammar(
    constraint: Choice | Regex,
    vocabulary: Vocabulary,
    limits: Limits | None,
    after: str | None,
    *,
    may_have_space: bool = False,
) -> Grammar:
    _check_vocabulary(vocabulary)
    options = checked_options(limits=limits)
    layout = Layout(after=after, spaced=False)
    # Only the text's own automaton can tell a gap from a text that begins with a newline.
    gaps = (" ", "") if may_have_space else text_gaps(after)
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
    build = partial(build_text, layout, shape, vocabulary, options)
    built = _cached(vocabulary, (layout, shape, options), size, build)

    def whole_recipe() -> Recipe:
        return recipe(vocabulary=vocabulary, limits=_stored_limits(options.limits), after=after)

    validate = partial(read_text, marker=after, gaps=gaps, check=check)
    return Grammar(built, vocabulary, validate, whole_recipe)


def _require_match(pattern: str, text: str) -> None:
    if not matches_whole(pattern, text):
        raise InvalidOutput(f"{text!r:.200} does not match {pattern!r:.200}")


def _require_choice(choices: frozenset[str], text: str) -> None:
    if text not in choices:
        raise InvalidOutput(f"{text!r:.200} is not one of the choices")
