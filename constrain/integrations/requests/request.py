"""What a request wants: its constraint, its reasoning, its stops and its limit."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import Any, Literal

from constrain.errors import TokenLimitTooSmall
from constrain.grammar.compiling import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
)
from constrain.grammar.grammar import Grammar, tokens_needed
from constrain.grammar.matcher import Matcher
from constrain.grammar.room import Room, kept_from_thought
from constrain.integrations.requests.reasoning import Reasoning
from constrain.limits import Limits
from constrain.replies.layout import After
from constrain.schema.tables.options import KeyOrder, Whitespace
from constrain.vocabulary import Vocabulary, contents

Kind = Literal["schema", "regex", "choice", "grammar", "structural_tag", "tools"]

QUICK_LIMITS = Limits(schema_bytes=250_000, pattern_states=10_000, work=100_000)
"""For compiling on a thread that all requests share."""

_COMPILERS: dict[Kind, Callable[..., Grammar]] = {
    "schema": compile,
    "regex": compile_regex,
    "choice": compile_choice,
    "grammar": compile_grammar,
    "structural_tag": compile_structural_tag,
    "tools": compile,
}


@dataclass(frozen=True)
class Request:
    """A new field needs only its line here to reach each compile function that has its name."""

    kind: Kind
    constraint: Any
    """The first argument of the kind's compile function. For "tools" it is a `Tools`."""
    _: KW_ONLY

    whitespace: Whitespace = "flexible"
    key_order: KeyOrder = "required"
    extra_keys: bool = False
    all_keys: bool = False
    exact: bool = False
    limits: Limits | None = None
    source: str | None = None
    """The text that quotes come from."""

    after: After = None
    """The marker that ends reasoning, where the grammar is to cover the reasoning too."""
    reasoning: Reasoning | None = None
    """In place of `after`, where a server's parser says when the grammar begins."""

    stop_ids: frozenset[int] = frozenset()
    """Tokens that end the reply as EOS does."""
    stop_strings: tuple[str, ...] = ()
    max_tokens: int | None = None
    """For reasoning and document together. The end of the context counts as a limit too."""
    reasoning_tokens: int | None = None

    @property
    def room(self) -> Room:
        return Room(self.max_tokens, True, self.reasoning_tokens)

    def compile(self, vocabulary: Vocabulary) -> Grammar:
        options = {name: getattr(self, name) for name in compile_options(self.kind)}
        return _COMPILERS[self.kind](self.constraint, vocabulary, **options)

    def matcher(self, grammar: Grammar, *, spent: int = 0) -> Matcher:
        """A matcher at the start of the document, after `spent` tokens of reasoning."""
        room = self.max_tokens
        if room is not None and spent:
            # Only reasoning that has no marker to force can leave too little.
            room = max(room - spent, tokens_needed(grammar))
        return grammar.matcher(**self.room._replace(max_tokens=room)._asdict())

    def reasoning_budget(self, grammar: Grammar, marker_length: int) -> int | None:
        """How many tokens may go to reasoning before its end marker is forced."""
        if self.max_tokens is None:
            return None
        needed = tokens_needed(grammar) + marker_length
        spare = self.max_tokens - needed
        if spare < 1:  # One token may go to the marker that opens reasoning.
            raise TokenLimitTooSmall(self.max_tokens, needed + 1)
        return spare - kept_from_thought(spare)

    def ending_tokens(self, vocabulary: Vocabulary) -> frozenset[int]:
        """EOS, and the stop ids that the model has logits for."""
        known = (token for token in self.stop_ids if 0 <= token < vocabulary.size)
        return frozenset(vocabulary.eos).union(known)

    def check_stops(self, grammar: Grammar) -> None:
        """Raise for a stop that the masks cannot keep from cutting the reply.

        vLLM and SGLang match stop strings on the text, where they could cut a document or a call,
        so their adapters set them aside, except where `FreeText` knows how calls begin. Another
        tag's free text would run past one, unless it names a special token, which free text lacks.
        """
        known = contents(grammar.vocabulary)
        for token in self.ending_tokens(grammar.vocabulary):
            if data := known.spelling.tokens[token]:
                text = data.decode(errors="replace")
                raise ValueError(
                    f"stop token {token} is the text {text!r}, so it may cut the reply"
                )
        if self.kind != "structural_tag":
            return
        for stop in self.stop_strings:
            is_plain = not any(name in stop for name in known.special)
            if is_plain and grammar.matcher().is_complete:
                raise ValueError(
                    f"the stop string {stop!r:.40} could cut a call short; leave it out where a "
                    "reply may have both free text and calls"
                )


@cache
def compile_options(kind: Kind) -> frozenset[str]:
    """The fields of a `Request` that shape a grammar of this kind."""
    parameters = inspect.signature(_COMPILERS[kind]).parameters
    return frozenset(field.name for field in fields(Request) if field.name in parameters)
