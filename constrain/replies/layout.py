"""The order of the parts of an output."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.probes import MARKER
from constrain.replies.calls.tools import InputGrammar
from constrain.stored import Recipe, makes

LONGEST_MARKER = 200  # Ten times the longest real one. Each byte is a state with a mask of its own.


@makes("Turn")
@dataclass(frozen=True, kw_only=True)
class Turn:
    """What a model writes around its answer: a thought before it, and the template's markers."""

    closer: str | None = None
    """It ends the thought. None if the prompt has done that."""
    opener: str = ""
    """With one, the model may write it or skip the thought. Otherwise the thought has begun."""
    begins: tuple[str, ...] = ("",)
    ends: tuple[str, ...] = ("",)
    """The longest comes first."""
    again: tuple[str, str] | None = None
    """The opener and the closer of a thought that the model may begin unasked, in free text."""
    has_gap: bool = True
    """Whether newlines may come before bare text."""

    def __post_init__(self) -> None:
        if not isinstance(self.closer, str | None):
            raise TypeError(f"after must be a string, not {type(self.closer).__name__}")
        if self.closer is not None and not 0 < len(self.closer.encode()) <= LONGEST_MARKER:
            raise ValueError(f"after must be from 1 to {LONGEST_MARKER} bytes long")

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("Turn", **asdict(self)).__reduce__()

    @property
    def is_empty(self) -> bool:
        return not any([self.closer, *self.begins, *self.ends])

    @property
    def markers(self) -> list[str]:
        """Those of the thought."""
        return [
            one
            for text in (self.opener, self.closer or "")
            for one in MARKER.findall(text) or [text]
            if one
        ]


class Thought(NamedTuple):
    """As `core/matching/thought.hpp` describes it."""

    opener: str
    closer: str
    is_open: bool
    has_other_messages: bool


After = str | Turn | None
"""The option `after`. Callers give a marker, and a `Turn` comes from a chat template."""


def as_turn(after: After) -> Turn | None:
    return after if isinstance(after, Turn | None) else Turn(closer=after)


def unless_empty(turn: Turn | None) -> Turn | None:
    return None if turn and turn.is_empty else turn


def without_ends(turn: Turn | None) -> Turn | None:
    """For a grammar, whose last terminal might swallow one. EOS ends it instead."""
    return turn and replace(turn, ends=("",))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The `turn` has any thought, and then comes the answer.

    With a `format`, that is calls, or else a `response` document or `free_text`. Without one, it is
    a document, or else bare text behind one of the `gaps`.
    """

    turn: Turn | None = None
    response: bool = True
    free_text: bool = False
    gaps: tuple[str, ...] = ("",)
    """The longest comes first."""
    format: CallFormat | None = None
    names: tuple[str, ...] = ()
    """The tools that may be called."""
    parallel: bool = False
    grammars: tuple[tuple[str, InputGrammar], ...] = ()
    """Those of the custom tools among them, by name."""

    @property
    def after(self) -> After:
        """As a caller would give it."""
        turn = self.turn
        return turn.closer if turn and turn.closer and turn == Turn(closer=turn.closer) else turn

    @property
    def thought(self) -> Thought | None:
        turn, asides = self.turn, self.format.asides if self.format else ()
        for field, opener, closer in asides:
            if field == "reasoning" and (turn is None or turn.closer == closer):
                return Thought(opener, closer, turn is not None, len(asides) > 1)
        return (
            Thought(turn.opener, turn.closer, not turn.opener, False)
            if turn and turn.closer
            else None
        )

    @property
    def custom(self) -> list[str]:
        return [name for name, _ in self.grammars]

    @property
    def raw(self) -> list[str]:
        """The custom tools whose input has no escapes."""
        return [] if self.format and self.format.escapes_strings else self.custom

    @property
    def is_document(self) -> bool:
        return self.response and self.format is None

    def without_gap(self, text: str) -> str:
        return text.removeprefix(next(filter(text.startswith, self.gaps)))


def bare_layout(after: After, *, may_have_space: bool = False) -> Layout:
    """Up to a blank line may stand between a thought and bare text.

    Spaces may not, because they are often part of a choice or an indented answer.
    """
    layout = Layout(turn=(turn := as_turn(after)), response=False)
    if turn is None or not turn.has_gap:
        layout = replace(layout, turn=unless_empty(turn))
        return replace(layout, gaps=(" ", "")) if may_have_space else layout
    closer = turn.closer or ""
    most = max(0, 2 - (len(closer) - len(closer.rstrip("\n"))))
    return replace(layout, gaps=tuple("\n" * count for count in range(most, -1, -1)))
