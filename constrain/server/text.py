"""From tokens to the text that can be sent so far. What was sent can never be taken back."""

from dataclasses import dataclass

from constrain.replies.reading.parts import opening_tag, without_beginning_of
from constrain.replies.reading.validation import Reply, ReplyReader
from constrain.vocabulary import Vocabulary


class GrowingText:
    """Grows `text` by whole characters, at a cost that does not grow with it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.text = ""
        self._vocabulary = vocabulary
        # A token may read differently at the very start, so each is decoded behind the real start.
        self._start: list[int] = []
        self._start_length = 0
        self._pending: list[int] = []

    def add(self, token: int) -> None:
        self._pending.append(token)
        decoded = self._vocabulary.decode(self._start + self._pending)
        if decoded.endswith("\ufffd"):
            return
        self.text += decoded[self._start_length :]
        if not self._start_length:
            self._start += self._pending
            self._start_length = len(decoded)
        self._pending.clear()


@dataclass(frozen=True, kw_only=True)
class Parts:
    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    """The name of each, and its arguments as JSON."""
    hit_stop: bool = False


@dataclass(frozen=True, kw_only=True)
class PartFinder:
    """Tells a reply's reasoning, content and calls apart while it is still being written.

    A `reader` does so for a reply with tools. `trims` drops the blanks before the content, which a
    pattern or a choice has to keep. Those are `bare`, and lose only the newlines after the
    reasoning. If the content itself `may_begin_with_newline`, just final validation can tell how
    many. `stops` end content that is free text.
    """

    reasoning_marker: str | None = None
    reader: ReplyReader | None = None
    trims: bool = False
    bare: bool = False
    may_begin_with_newline: bool = False
    stops: tuple[str, ...] = ()

    def split(self, text: str, *, is_whole: bool = False) -> Parts:
        """The parts that are certain. Each is a prefix of what any longer text gives."""
        reasoning = ""
        calls: list[tuple[str, str]] = []
        has_reasoned = self.reasoning_marker is None or self.reasoning_marker in text
        if self.reader:
            parts, calls = self.reader.read_so_far(text)
            reasoning, text = parts.reasoning or "", parts.content.strip()
        elif self.reasoning_marker is not None:
            reasoning, _, text = text.partition(self.reasoning_marker)
            if not has_reasoned:
                reasoning = without_beginning_of([self.reasoning_marker], reasoning)
            if self.bare and text.startswith("\n"):
                text = "" if self.may_begin_with_newline else text.lstrip("\n")
        reasoning = self._without_opening_tag(reasoning, is_whole=has_reasoned)
        if self.trims:
            text = text.lstrip()
        if hits := [place for stop in self.stops if (place := text.find(stop)) >= 0]:
            return Parts(reasoning=reasoning, content=text[: min(hits)], hit_stop=True)
        content = text if is_whole or calls else without_beginning_of(self.stops, text)
        return Parts(reasoning=reasoning, content=content, calls=tuple(calls))

    def split_valid(self, text: str, value: object) -> Parts:
        """Those of a whole text, given what final validation made of it."""
        if isinstance(value, Reply):
            return Parts(
                reasoning=self._without_opening_tag(value.reasoning or "", is_whole=True),
                content=(value.content or "").strip(),
                calls=tuple((call.name, call.text) for call in value.calls),
            )
        parts = self.split(text, is_whole=True)
        return Parts(reasoning=parts.reasoning, content=str(value)) if self.bare else parts

    def _without_opening_tag(self, reasoning: str, *, is_whole: bool) -> str:
        """Some templates write `<think>` into the prompt, and others leave it to the model."""
        tag, reasoning = opening_tag(self.reasoning_marker or ""), reasoning.strip()
        if not is_whole and tag.startswith(reasoning):
            return ""
        return reasoning.removeprefix(tag).lstrip()
