"""A compiled constraint."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

from constrain.core import _native
from constrain.core._native import UNBOUNDED
from constrain.errors import InvalidOutput, LimitExceeded, TokenLimitTooSmall, UnsupportedSchema
from constrain.grammar.constraints import Choice, Regex
from constrain.grammar.description import Description
from constrain.grammar.matcher import Matcher, follow_thought, start_matcher
from constrain.grammar.room import checked_reasoning_tokens, kept_from_thought
from constrain.regex.languages import writable
from constrain.replies.layout import After
from constrain.replies.reading.reader import OutputReader
from constrain.schema.normal_form.context import Narrowing
from constrain.schema.tables.build import Built
from constrain.schema.tables.refusals import why_no_plan
from constrain.schema.warning import Collected
from constrain.stored import Recipe
from constrain.vocabulary import Vocabulary, contents, with_markers

Parameters = ParamSpec("Parameters")
QuoteSpans = dict[str, tuple[int, int]]


class Quotes(NamedTuple):
    """What a grammar with quotes can do besides."""

    spans: Callable[[str, Any], QuoteSpans]
    """From a valid text and its value."""
    with_source: Callable[[str | None], "Grammar"]


class Grammar:
    """A constraint of any kind, compiled for one vocabulary. Threads may share it."""

    def __init__(
        self,
        built: Built,
        vocabulary: Vocabulary,
        description: Description,
        validate: Callable[[str], Any],
        recipe: Callable[[], Recipe],
        quotes: Quotes | None = None,
        *,
        read: Callable[[str], Any] | None = None,
    ) -> None:
        """`read` gives the value of a text that is known to be valid."""
        if built.unquoted:
            raise UnsupportedSchema(
                "a quote needs a source; give `source` beside a schema or tools (grammars and "
                "structural tags take none)",
                built.unquoted.pointer,
            )
        self._quotes = quotes
        self._automaton = built.automaton
        self._vocabulary = with_markers(vocabulary, built.markers) if built.markers else vocabulary
        self._narrowings = built.narrowings
        self._warnings = built.warnings
        self._final_markers = built.final_markers
        self._validate = validate
        self._read = read
        self._recipe = recipe
        self._description = description
        self._in_turns: dict[After, Grammar] = {}
        self._within_thought: _native.Grammar | None = None
        # Other constraints rule out an answer that begins as a thought does. A grammar cannot.
        layout = description.layout
        is_grammar = not (
            layout.response or layout.format or isinstance(description.text, Choice | Regex)
        )
        if is_grammar and layout.turn and layout.turn.opener:
            self._within_thought = with_turn(self, replace(layout.turn, opener=""))._automaton

    @property
    def vocabulary(self) -> Vocabulary:
        """The one that it was compiled for, or a copy whose `decode` also spells its markers."""
        return self._vocabulary

    @property
    def narrowings(self) -> tuple[Narrowing, ...]:
        """The places where only some of the valid values can be generated."""
        return self._narrowings

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was rewritten, ignored or can never be written, each with its place."""
        return self._warnings

    def matcher(
        self,
        *,
        max_tokens: int | None = None,
        reserve: bool = False,
        reasoning_tokens: int | None = None,
    ) -> Matcher:
        """A matcher at the start. Its document is complete within `max_tokens`, EOS not counted.

        With `reserve`, a long thought, string or array is closed early enough to leave the model a
        free choice of the required values after it, and not only the cheapest. A thought is also
        closed after `reasoning_tokens`.

        Raises:
            TokenLimitTooSmall: No document is known to fit.
        """
        limit = UNBOUNDED if max_tokens is None else min(operator.index(max_tokens), UNBOUNDED)
        if limit < UNBOUNDED and limit < (needed := self._tokens_needed()):
            raise TokenLimitTooSmall(limit, needed)
        most = checked_reasoning_tokens(reasoning_tokens)
        thought = self._description.layout.thought
        has_share = reserve and limit < UNBOUNDED
        end = limit - kept_from_thought(limit - needed) if has_share else UNBOUNDED
        matcher = start_matcher(self._automaton, self._vocabulary, limit, bool(reserve))
        if thought and (min(most, end) < UNBOUNDED or self._within_thought):
            follow_thought(matcher, thought, most, end, self._within_thought)
        return matcher

    def precompute(self) -> bool:
        """Compute masks ahead of use, breadth first. Returns whether all are now cached."""
        return self._automaton.precompute()

    def validate(self, text: str) -> Any:
        """Check a text, and return its value.

        Raises:
            InvalidOutput: The text is not valid.
            LimitExceeded: It takes too long to tell.
        """
        try:
            return self._validate(text)
        except InvalidOutput:
            # Where an EOS token stands for the grammar's last marker, `decode` has left it out.
            for marker in self._final_markers:
                with suppress(InvalidOutput):
                    return self._validate(text + marker)
            raise
        except LimitExceeded:
            # The masks take fewer spellings than are valid, so only their yes is a verdict.
            if self._read and writable(text) and self._automaton.takes(text):
                return self._read(text)
            raise

    def _tokens_needed(self) -> int:
        needed = self._automaton.tokens_needed()
        if needed is None:
            raise why_no_plan(self._automaton, contents(self._vocabulary).lexicon)
        return needed

    def __repr__(self) -> str:
        recipe = self._recipe()
        source = repr(as_written(self))
        source = source if len(source) <= 200 else source[:200] + "..."
        after = self._description.layout.after
        source += "" if after is None else f", after={after!r}"
        return f"<Grammar {recipe.name}({source}) for {self._vocabulary.size} tokens>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe().__reduce__()


# The rest is for the package itself, and no part of the interface.


def tokens_needed(grammar: Grammar) -> int:
    """The least `max_tokens` that its `matcher` takes."""
    return grammar._tokens_needed()


def with_turn(grammar: Grammar, after: After) -> Grammar:
    """The same grammar, compiled once more with that in place of its `after`."""
    if after not in grammar._in_turns:
        recipe = grammar._recipe()
        recipe.arguments["after"] = after
        with Collected(pass_on=False):  # Its warnings have been given.
            grammar._in_turns[after] = recipe.make()
    return grammar._in_turns[after]


def as_written(grammar: Grammar) -> Any:
    """The first argument of the function that compiled it."""
    return next(iter(grammar._recipe().arguments.values()))


def automaton_of(grammar: Grammar) -> _native.Grammar:
    return grammar._automaton


def description_of(grammar: Grammar) -> Description:
    return grammar._description


def may_begin_with(grammar: Grammar, text: str) -> bool:
    return grammar._automaton.may_begin_with(text)


def has_quotes(grammar: Grammar) -> bool:
    return grammar._quotes is not None


def with_source(grammar: Grammar, source: str | None) -> Grammar:
    """The same grammar, with its quotes from another source. Nothing is compiled again."""
    if grammar._quotes is None:
        return grammar
    other = grammar._quotes.with_source(source)
    other._warnings = grammar._warnings
    return other


def quote_spans(grammar: Grammar, text: str, value: Any) -> QuoteSpans:
    """Where each quote stands in the source. `value` is what `validate` made of the text."""
    return grammar._quotes.spans(text, value) if grammar._quotes else {}


def reader_of(grammar: Grammar, **options: Any) -> OutputReader:
    """A new one, for one output, with the options of `OutputReader`."""
    description = grammar._description
    return OutputReader(
        description.layout,
        description.translators,
        grammar.vocabulary,
        grammar._automaton.may_begin_with,
        **options,
    )


def keeps_warnings(function: Callable[Parameters, Grammar]) -> Callable[Parameters, Grammar]:
    """Gives the grammar all warnings of the call, from reading its arguments on."""

    @wraps(function)
    def keeping(*arguments: Parameters.args, **options: Parameters.kwargs) -> Grammar:
        with Collected() as messages:
            grammar = function(*arguments, **options)
        grammar._warnings = tuple(messages)
        return grammar

    return keeping
