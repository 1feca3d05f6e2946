"""From tokens to the text that can be sent so far. What was sent can never be taken back."""

from collections.abc import Iterable
from dataclasses import dataclass

from constrain.vocabulary import Vocabulary


class Decoder:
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
    hit_stop: bool = False


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """Tells a reply's reasoning, content and calls apart while it is still being written.

    `opener` begins a call anywhere in free text, and `leading_openers` only before any content.
    `trims` drops the blanks before the content, which a pattern or a choice has to keep. Those
    are `bare`, and lose only the newlines after the reasoning. If the content itself
    `may_begin_with_newline`, just final validation can tell how many.
    """

    reasoning_marker: str | None = None
    trims: bool = False
    bare: bool = False
    may_begin_with_newline: bool = False
    stops: tuple[str, ...] = ()
    opener: str | None = None
    leading_openers: tuple[str, ...] = ()

    def split(self, text: str, *, is_whole: bool = False) -> Parts:
        """The parts that are certain. Each is a prefix of what any longer text gives."""
        reasoning = ""
        if self.reasoning_marker is not None:
            reasoning, marker, text = text.partition(self.reasoning_marker)
            if not marker:
                reasoning = _without_beginning_of([self.reasoning_marker], reasoning)
            reasoning = self._without_opening_tag(reasoning.strip(), is_whole=bool(marker))
            if self.bare and text.startswith("\n"):
                text = "" if self.may_begin_with_newline else text.lstrip("\n")
        if self.trims:
            text = text.lstrip()
        for opener in self.leading_openers:
            if text.startswith(opener) or (not is_whole and opener.startswith(text)):
                return Parts(reasoning=reasoning)
        if self.opener is not None:
            text, found, _ = text.partition(self.opener)
            if not found and not is_whole:
                text = _without_beginning_of([self.opener], text)
            text = text.rstrip()
        if hits := [place for stop in self.stops if (place := text.find(stop)) >= 0]:
            return Parts(reasoning=reasoning, content=text[: min(hits)], hit_stop=True)
        content = text if is_whole else _without_beginning_of(self.stops, text)
        return Parts(reasoning=reasoning, content=content)

    def _without_opening_tag(self, reasoning: str, *, is_whole: bool) -> str:
        """Some templates write `<think>` into the prompt, and others leave it to the model."""
        tag = (self.reasoning_marker or "").replace("/", "", 1)
        if not is_whole and tag.startswith(reasoning):
            return ""
        return reasoning.removeprefix(tag).lstrip()


def _without_beginning_of(markers: Iterable[str], text: str) -> str:
    """`text` without the longest ending that may yet grow into one of the markers."""
    end = len(text)
    for marker in markers:
        place = text.find(marker[0], max(0, len(text) - len(marker) + 1))
        while 0 <= place < end and not marker.startswith(text[place:]):
            place = text.find(marker[0], place + 1)
        if place >= 0:
            end = min(end, place)
    return text[:end]
