"""The order of the parts of an output."""

from dataclasses import dataclass, replace

from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.tools import InputGrammar

LONGEST_MARKER = 200  # Ten times the longest real one. Each byte is a state with a mask of its own.


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Reasoning up to `after`, and then the answer.

    With a `format`, that is calls, or else a `response` document or `free_text`. Without one, it is
    a document, or else bare text behind one of the `gaps`.
    """

    after: str | None = None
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

    def __post_init__(self) -> None:
        after = self.after
        if after is not None and not isinstance(after, str):
            raise TypeError(f"after must be a string, not {type(after).__name__}")
        if after is not None and not 0 < len(after.encode()) <= LONGEST_MARKER:
            raise ValueError(f"after must be from 1 to {LONGEST_MARKER} bytes long")


def bare_layout(after: str | None, *, may_have_space: bool = False) -> Layout:
    """Up to a blank line may stand between a marker and bare text.

    Spaces may not, because they are often part of a choice or an indented answer.
    """
    layout = Layout(after=after, response=False)
    if after is None:
        return replace(layout, gaps=(" ", "")) if may_have_space else layout
    most = max(0, 2 - (len(after) - len(after.rstrip("\n"))))
    return replace(layout, gaps=tuple("\n" * count for count in range(most, -1, -1)))
