"""Where a reply's reasoning ends, as vLLM's reasoning parser sees it."""

from enum import Enum, auto
from typing import Any

from constrain.integrations.spellings import Spellings


class Effect(Enum):
    """What a token does to reasoning."""

    CONTINUES = auto()
    ENDS = auto()
    BEGINS_ANSWER = auto()  # It ends reasoning and is a part of the answer, as a call's opener is.
    MISSPELLS_END = auto()


class Reasoning:
    """One request's reasoning so far. `marker` has tokens that end it, if any are known."""

    def __init__(
        self, parser: Any, prompt: list[int], marker: list[int], spellings: Spellings
    ) -> None:
        self._parser = parser
        self._spellings = spellings
        self._history = prompt
        self._prompt_length = len(prompt)
        self._history += marker[:-1]
        self.marker = marker if marker and self.effect(marker[-1]) is Effect.ENDS else []
        self.truncate(0)

    def append(self, token: int) -> None:
        self._history.append(token)

    def truncate(self, length: int) -> None:
        del self._history[self._prompt_length + length :]

    def doubtful_tokens(self) -> set[int]:
        """All that might begin the answer or misspell the end here."""
        return self._completing().union(self._parser.implicit_reasoning_end_token_ids)

    def effect(self, token: int) -> Effect:
        end = self._parser.find_reasoning_end([token])
        if end is None:
            self._history.append(token)
            has_ended = self._parser.is_reasoning_end_streaming(self._history, (token,))
            self._history.pop()
        else:
            has_ended = end.offset == 0
        if has_ended:
            return Effect.BEGINS_ANSWER if end is not None and end.implicit else Effect.ENDS
        return Effect.MISSPELLS_END if token in self._completing() else Effect.CONTINUES

    def _completing(self) -> set[int]:
        return self._spellings.completing(self._history)
