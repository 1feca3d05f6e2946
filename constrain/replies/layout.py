"""The order of the parts of an output."""

from dataclasses import dataclass

from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.tools import InputGrammar

LONGEST_MARKER = 200  # Ten times the longest real one. Each byte is a state with a mask of its own.


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Reasoning up to `after`, and then calls, or else a response document or free text."""

    after: str | None = None
    response: bool = True
    free_text: bool = False
    format: CallFormat | None = None
    names: tuple[str, ...] = ()
    """The tools that may be called."""
    parallel: bool = False
    grammars: tuple[tuple[str, InputGrammar], ...] = ()
    """Those of the custom tools among them, by name. Such a call is the only one of its reply."""

    @property
    def custom(self) -> list[str]:
        return [name for name, _ in self.grammars]

    def __post_init__(self) -> None:
        after = self.after
        if after is not None and not isinstance(after, str):
            raise TypeError(f"after must be a string, not {type(after).__name__}")
        if after is not None and not 0 < len(after.encode()) <= LONGEST_MARKER:
            raise ValueError(f"after must be from 1 to {LONGEST_MARKER} bytes long")
