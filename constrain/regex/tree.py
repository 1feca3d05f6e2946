"""The form that every pattern is read into, whatever its dialect."""

from typing import Literal, NamedTuple

from constrain.regex.characters import CharacterClass, Reading


class Sequence(NamedTuple):
    parts: tuple["Tree", ...]


class Alternation(NamedTuple):
    branches: tuple["Tree", ...]


class Repeat(NamedTuple):
    part: "Tree"
    minimum: int
    maximum: int | None
    is_lazy: bool = False


Place = Literal["start", "end", "$", "Z", "line start", "line end", "b", "B"]
"""`$` and `Z` are the end, and to some dialects also the place before a final newline."""


class Anchor(NamedTuple):
    place: Place
    flags: str = ""
    """For `b` and `B`, the flags of the `\\w` whose edges they look for."""


class LookAround(NamedTuple):
    part: "Tree"
    behind: bool
    negated: bool


class Pattern(NamedTuple):
    tree: "Tree"
    readings: tuple[Reading, ...]
    """The dialects that have to agree on a text."""
    costly_classes: frozenset[CharacterClass]
    """Those with escapes or in any letter case, whose members take work to find."""
    doubts: tuple[str, ...] = ()
    """Warnings of what is valid, but hardly means what its author wanted."""
    has_lazy_repeat: bool = False


Tree = CharacterClass | Sequence | Alternation | Repeat | Anchor | LookAround | Pattern
