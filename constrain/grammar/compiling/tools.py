"""Grammars of replies with tool calls."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from constrain.context_free.build import build_grammar
from constrain.context_free.form import EMPTY, Document, Form, Literal, Pattern
from constrain.context_free.reading import read_grammar
from constrain.context_free.reading.replies import (
    NOWHERE,
    before_answer,
    form_of,
    reply_form,
)
from constrain.errors import SchemaError
from constrain.grammar.compiling.schemas import BuiltSchemas, build_schemas
from constrain.grammar.compiling.shared import check_source, check_vocabulary, stored_options
from constrain.grammar.compiling.texts import compile_grammar, compile_regex
from constrain.grammar.constraints import Tools
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar, Quotes, QuoteSpans, keeps_warnings
from constrain.limits import Limits
from constrain.replies.calls.detection import format_for
from constrain.replies.calls.formats import CallFormat, named_format
from constrain.replies.calls.tools import (
    INPUT,
    RESPONSE,
    ToolDefinition,
    chosen_tools,
    load_at,
    read_tools,
    stored_choice,
    stored_definition,
)
from constrain.replies.layout import After, Layout, Turn, as_turn
from constrain.replies.reading.validation import Reply, ReplyValidator, Validate
from constrain.replies.styles.fitting import Writing
from constrain.schema.places import pointer
from constrain.schema.references import Resources
from constrain.schema.source.bulk import Budget
from constrain.schema.source.registries import load_registry
from constrain.schema.tables.build import Built
from constrain.schema.tables.nesting import loadable
from constrain.schema.tables.options import KeyOrder, Options, Whitespace, checked_options
from constrain.stored import Recipe, makes
from constrain.vocabulary import Vocabulary, contents
from constrain.vocabulary.shared import byte_vocabulary


@makes("compile_tools")
@keeps_warnings
def compile_tools(
    tools: Iterable[Any],
    vocabulary: Vocabulary,
    *,
    format: str | CallFormat = "hermes",
    tool_choice: str | Mapping[str, Any] = "auto",
    parallel_tool_calls: bool = True,
    response_schema: Any = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: bool = False,
    all_keys: bool = False,
    exact: bool = False,
    registry: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    after: After = None,
    source: str | None = None,
) -> Grammar:
    """Compile tools: OpenAI's definitions, functions or models. `validate` returns a `Reply`.

    Args:
        format: How the model writes calls: what `call_format` returns, or a name.
        tool_choice: "auto", "required", "none", or an OpenAI object that names some tools.
        parallel_tool_calls: Whether a reply may hold several calls. A named function gets one.
        response_schema: The schema of a reply without calls, which is otherwise free text.

    The other options are those of `compile`, but arguments get no extra keys by default.
    """
    check_vocabulary(vocabulary)
    check_source(source)
    options = checked_options(whitespace, key_order, extra_keys, exact, limits, all_keys)
    constraint = Tools(
        tools,
        tool_choice,
        format=format,
        parallel_tool_calls=parallel_tool_calls,
        response_schema=response_schema,
    )
    return tools_grammar(constraint, vocabulary, options, registry, after, source)


def tools_grammar(
    given: Tools,
    vocabulary: Vocabulary,
    options: Options,
    registry: Mapping[str, Any] | None,
    after: After,
    source: str | None,
) -> Grammar:
    budget = Budget(options.limits)
    by_name = read_tools(given.tools, budget)
    chosen, mode = chosen_tools(by_name, given.tool_choice)
    may_answer = mode in ("auto", "none")
    response = None
    if may_answer and given.response_schema is not None:
        response = load_at(given.response_schema, RESPONSE, budget)
    wanted = format_for(vocabulary) if given.format is None else given.format
    form = named_format(wanted, contents(vocabulary).usable_special)
    form, turn = _with_thoughts(form, after)
    layout = Layout(
        turn=turn,
        response=response is not None,
        free_text=may_answer and response is None,
        format=form,
        names=tuple(tool.name for tool in chosen),
        parallel=bool(given.parallel_tool_calls) and mode != "named",
        grammars=tuple((tool.name, tool.grammar) for tool in chosen if tool.grammar),
    )
    # An escape can write a character for which the vocabulary has no token.
    judged_with = byte_vocabulary() if form.escapes_strings else vocabulary
    inputs = {
        tool.name: _input_validator(tool, judged_with, options.limits)
        for tool in chosen
        if tool.grammar
    }
    functions = [tool for tool in chosen if not tool.grammar]
    documents = load_registry(registry, budget)

    def build(resources: Sequence[Resources]) -> Built:
        writing = Writing(is_object=True, style=form.style, unread=form.unread)
        own = options._replace(key_order="any") if form.sorts_keys else options
        arguments = {
            tool.name: Document(
                one,
                NOWHERE,
                writing=writing,
                options=loadable(own, tool.parameters),
                label=tool.name,
                is_dispensable=True,
            )
            for tool, one in zip(functions, resources, strict=False)
        }
        for tool in filter(attrgetter("grammar"), chosen):
            with _faults_in_grammar(tool):
                arguments[tool.name] = _input(tool, form, vocabulary, options)
        for_answer = loadable(options, response)
        answer = Document(resources[-1], NOWHERE, options=for_answer) if response else None
        grammar = reply_form(layout, answer, arguments, options)
        return build_grammar(
            lambda: grammar, before_answer(layout.turn, EMPTY), vocabulary, options
        )

    def recipe(source: str | None) -> Recipe:
        return Recipe(
            "compile_tools",
            tools=list(map(stored_definition, by_name.values())),
            format=wanted,
            tool_choice=stored_choice(chosen, mode, is_all=len(chosen) == len(by_name)),
            parallel_tool_calls=layout.parallel,
            response_schema=response.argument() if response else None,
            **stored_options(vocabulary, options, documents, after, source),
        )

    placed = [(tool.parameters, tool.place) for tool in functions]
    placed += [(response, RESPONSE)] if response else []
    schemas = build_schemas(layout, placed, documents, vocabulary, options, build)
    description = Description(
        layout=layout,
        answer=response,
        arguments={tool.name: tool.parameters for tool in functions},
        registry=documents,
    )
    source = source if schemas.has_quotes else None
    return _reply_grammar(schemas, description, inputs, recipe, source)


def _with_thoughts(form: CallFormat, after: After) -> tuple[CallFormat, Turn | None]:
    """A thought that the model opens itself is a message of the format, so there may be several."""
    if not isinstance(after, Turn):
        return form, as_turn(after)
    if after.again and not form.asides:
        begins = tuple(one for one in form.answer_begins if one != after.again[0])
        form = replace(form, asides=(("reasoning", *after.again),), answer_begins=begins)
    return form, Turn(closer=after.closer) if after.closer and not after.opener else None


def _reply_grammar(
    schemas: BuiltSchemas,
    description: Description,
    inputs: Mapping[str, Validate],
    recipe: Callable[[str | None], Recipe],
    source: str | None,
) -> Grammar:
    built, checks = schemas.finish(source)
    functions = dict(zip(description.arguments, checks, strict=False))
    response = checks[-1] if description.answer else None
    validator = ReplyValidator(
        layout=description.layout,
        tools={**functions, **inputs},
        response=response,
        translators=built.translators,
    )

    def spans(_: str, reply: Reply) -> QuoteSpans:
        documents = {
            f"/calls/{index}/arguments": functions[call.name].spans(call.text)
            for index, call in enumerate(reply.calls)
            if call.name in functions
        }
        if response and not reply.calls:
            documents["/value"] = response.spans(reply.content or "")
        return {root + at: span for root, own in documents.items() for at, span in own.items()}

    with_source = partial(_reply_grammar, schemas, description, inputs, recipe)
    return Grammar(
        built,
        schemas.vocabulary,
        replace(description, translators=built.translators),
        validator.validate,
        partial(recipe, source),
        Quotes(spans, with_source) if schemas.has_quotes else None,
    )


def _input(
    tool: ToolDefinition, form: CallFormat, vocabulary: Vocabulary, options: Options
) -> Document:
    """It gets a machine of its own, so that its greedy terminals cannot swallow what follows it."""
    assert tool.grammar
    syntax, text = tool.grammar

    def read() -> Form:
        if syntax == "regex":
            return form_of(Pattern(text, NOWHERE))._replace(is_quoted=form.escapes_strings)
        return read_grammar(text, syntax, options.limits)._replace(is_quoted=form.escapes_strings)

    opening = None if form.escapes_strings else Literal(form.around_string(INPUT)[0])
    built = build_grammar(read, opening, vocabulary, options)
    return Document(built.automaton, NOWHERE, label=" ".join(built.markers), is_dispensable=True)


def _input_validator(tool: ToolDefinition, vocabulary: Vocabulary, limits: Limits) -> Validate:
    assert tool.grammar
    syntax, text = tool.grammar
    with _faults_in_grammar(tool):
        if syntax == "regex":
            return compile_regex(text, vocabulary, limits=limits).validate
        return compile_grammar(text, vocabulary, syntax=syntax, limits=limits).validate


@contextmanager
def _faults_in_grammar(tool: ToolDefinition) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        reason = f"in the grammar of {tool.name}: {error if error.place else error.reason}"
        raise type(error)(reason, pointer(tool.place).rpartition("/")[0] + "/format") from None
