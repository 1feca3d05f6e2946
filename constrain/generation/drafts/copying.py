"""Guesses that the model copies: from its prompt, or from what it has written."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_WORD = re.compile(rb"[0-9A-Za-z\x80-\xff]+")
# A word with what leads up to it. Quotes, backslashes and line breaks would need escapes in JSON.
_NEXT_WORD = re.compile(rb"[ -!#-/:-@[\]-`{-~]{0,3}[0-9A-Za-z\x80-\xff]{1,24}|[!#-/:-@[\]-`{-~]")
_NEXT_TEXT = re.compile(rb"[\s]*(?:[0-9A-Za-z\x80-\xff]{1,24}|\S)")
_NUMBER = re.compile(rb"(?<![0-9A-Za-z_.])-?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")
_QUOTES = b"\"'`"
_SHORTEST_MATCH = 6  # Fewer bytes recur by chance.
_LONGEST_PROMPT = 200_000  # Searching so many bytes takes far less than a pass of the model.


class Guess(NamedTuple):
    """`kind` is a key of `guesses.CHANCES`."""

    text: bytes
    kind: str


class Copier:
    """Matches ignore case, since `paris` in a question becomes `Paris` in its answer."""

    LONGEST_MATCH = 48

    def __init__(self, prompt: str) -> None:
        self._text = bytearray(prompt.encode(errors="replace")[-_LONGEST_PROMPT:])
        self._folded = self._text.lower()
        self._prompt_length = len(self._text)
        self._numbers = [number.replace(b",", b"") for number in _NUMBER.findall(self._text)]
        self._next_number = 0

    def add(self, data: bytes) -> None:
        self._text += data
        self._folded += data.lower()

    def continuations(self, text: bytes) -> Iterator[Guess]:
        """What followed the end of `text` elsewhere."""
        end, length = self._longest_match(text)
        if length and (match := _NEXT_TEXT.match(self._text, end)):
            yield Guess(bytes(match[0]), "long copy" if length > 16 else "short copy")

    def string_endings(self, content: bytes) -> Iterator[Guess]:
        """How a JSON string that holds `content` so far may go on."""
        start = self._word_start(content)
        if start >= 0:
            end, length = start + len(content), len(content)
        else:
            end, length = self._longest_match(content)
        following = _NEXT_WORD.match(self._text, end) if length else None
        if following is None:
            is_short = content.count(b" ") < 4
            yield Guess(b'"', "end of copy" if length else "end of words" if is_short else "end")
            return
        word = bytes(following[0])
        if _WORD.match(word) and _WORD.match(content[-1:]):
            yield Guess(word, "rest of word")
        elif start > 0 and (quote := self._text[start - 1]) in _QUOTES:
            if word[0] != quote:
                yield Guess(word.partition(bytes([quote]))[0], "quoted")
        elif word[:1] in b"-/:@_." and len(word) > 1 and _WORD.match(word, 1):
            yield Guess(word, "joined word")
        elif word[:1] == b" " and word[1:2].isupper() and content[:1].isupper():
            yield Guess(word, "name")
        elif length > 20 or (start < 0 and content.count(b" ") > 3):
            yield Guess(word, "long copy" if length > 16 else "short copy")
        yield Guess(b'"', "end of copy")
        yield Guess(word, "short copy")

    def numbers(self, start: bytes) -> Iterator[bytes]:
        """The prompt's numbers that start so, from the one after the last that was used."""
        numbers, first = self._numbers, self._next_number
        for index in range(first, first + len(numbers)):
            if (number := numbers[index % len(numbers)]).startswith(start):
                yield bytes(number)

    def use_number(self, number: bytes) -> None:
        for first in (self._next_number, 0):
            if number in self._numbers[first:]:
                self._next_number = self._numbers.index(number, first) + 1
                return

    def _word_start(self, content: bytes) -> int:
        """Where the prompt has all of `content` at the start of a word, or -1."""
        for text, wanted in ((self._text, content), (self._folded, content.lower())):
            start = -1
            for _ in range(20):
                start = text.find(wanted, start + 1, self._prompt_length)
                if start <= 0 or not _WORD.match(text, start - 1, start):
                    break
            else:
                start = -1
            if start >= 0:
                return start
        return -1

    def _longest_match(self, text: bytes) -> tuple[int, int]:
        """The end and the length of an earlier place that ends as `text` does, or no length."""
        for length in (self.LONGEST_MATCH, 24, 12, _SHORTEST_MATCH):
            if length <= len(text):
                start = self._folded.find(text[-length:].lower())
                if 0 <= start < len(self._folded) - length:
                    return start + length, length
        return 0, 0
