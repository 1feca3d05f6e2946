"""What a follower asks about reasoning that lies outside the grammar."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol


class Effect(Enum):
    """What a token does to reasoning."""

    CONTINUES = auto()
    ENDS = auto()
    BEGINS_ANSWER = auto()  # It ends reasoning and is a part of the answer, as a call's opener is.
    MISSPELLS_END = auto()


class Reasoning(Protocol):
    """It keeps no state. A `history` is the prompt and then the reasoning so far."""

    prompt: Sequence[int]
    marker: Sequence[int]
    """Tokens that end reasoning, if any are known."""

    def effect(self, history: list[int], token: int) -> Effect: ...

    def doubtful_tokens(self, history: list[int]) -> set[int]:
        """All that might begin the answer or misspell the end here."""

    def openings(self, history: list[int]) -> set[int] | None:
        """Where the model may still skip its thought: the only tokens that begin no answer."""
        return None
