"""What both readers share: a place among the words of a grammar, and the errors that name it."""

import re
from typing import NamedTuple, NoReturn

from constrain.context_free.form import Expression, Place, Repeat, Token
from constrain.errors import InvalidSchema, LimitExceeded, UnsupportedSchema
from constrain.limits import Limits
from constrain.regex.characters import LAST, union
from constrain.support.work import Work

# Both the readers and all that walks the form recurse.
_DEEPEST = 100
_WORK_PER_WORD = 4  # Scanning it, and making its part of the form.
_MOST_DIGITS = 9  # So that a count or an id fits 32 bits.
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_TOKEN_IDS = re.compile(r"<\[(\^?)\s*(\d+(?:-\d+)?(?:\s*,\s*\d+(?:-\d+)?)*)\s*\]>", re.ASCII)


class Word(NamedTuple):
    kind: str
    """The name of a group of the reader's pattern, or for punctuation the text itself."""
    text: str
    offset: int


class SourceText:
    def __init__(self, source: str, limits: Limits) -> None:
        self.source = source
        self.limits = limits
        self.rule = ""
        self.word = Word("end", "", 0)
        self.work = Work(limits.work, "grammar", "read")
        self.depth = 0

    def scan(self) -> Word:
        """The word after the current one."""
        raise NotImplementedError

    def advance(self) -> Word:
        word = self.word
        self.work.charge(_WORK_PER_WORD)
        self.word = self.scan()
        return word

    def take(self, kind: str) -> bool:
        return self.word.kind == kind and bool(self.advance())

    def expect(self, kind: str, described: str = "") -> Word:
        if self.word.kind != kind:
            self.unexpected(described or repr(kind))
        return self.advance()

    def place(self, word: Word | None = None) -> Place:
        return Place(self.source, (word or self.word).offset, self.rule)

    def unexpected(self, expected: str) -> NoReturn:
        ends = {"end": "the end of the grammar", "newline": "the end of the line"}
        found = ends.get(self.word.kind, repr(self.word.text[:40]))
        self.fail(f"expected {expected}, but found {found}")

    def fail(self, fault: str, word: Word | None = None) -> NoReturn:
        raise InvalidSchema(fault, place=str(self.place(word)))

    def refuse(self, feature: str, word: Word | None = None) -> NoReturn:
        raise UnsupportedSchema(f"{feature} is not supported", place=str(self.place(word)))

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise LimitExceeded(f"the grammar nests more than {_DEEPEST} deep (at {self.place()})")

    def number(self, digits: str, word: Word) -> int:
        if len(digits) > _MOST_DIGITS:
            place = self.place(word)
            raise LimitExceeded(f"a number has over {_MOST_DIGITS} digits (at {place})")
        return int(digits)

    def character(self, code: int, word: Word) -> str:
        if code > LAST or 0xD800 <= code < 0xE000:
            self.fail(f"U+{code:04X} is not a character", word)
        return chr(code)

    def quantified(self, part: Expression) -> Repeat | None:
        """Takes `*`, `+`, `?` or counts in braces."""
        if self.word.kind in _QUANTIFIERS:
            return Repeat(part, *_QUANTIFIERS[self.advance().kind])
        if self.word.kind != "counts":
            return None
        word = self.advance()
        least, comma, most = "".join(word.text[1:-1].split()).partition(",")
        return self.counted(part, least or "0", most if comma else least, word)

    def counted(self, part: Expression, least: str, most: str, word: Word) -> Repeat:
        minimum = self.number(least, word)
        maximum = None if most in ("", "-1") else self.number(most, word)
        if maximum is not None and maximum < minimum:
            self.fail(f"the counts {minimum} and {maximum} are out of order", word)
        return Repeat(part, minimum, maximum)

    def token(self, word: Word) -> Token:
        """Reads `<name>`, `<[7-9,12]>`, `<[^7]>` or `<[*]>`."""
        if word.text == "<[*]>":
            return Token((), (), True, self.place(word))
        if not (match := _TOKEN_IDS.fullmatch(word.text)):
            if word.text.startswith("<["):
                self.fail(f"{word.text:.40} is not a list of token ids", word)
            return Token((word.text,), (), False, self.place(word))
        ranges = []
        for written in match[2].split(","):
            ends = [self.number(digits.strip(), word) for digits in written.split("-")]
            if ends[0] > ends[-1]:
                self.fail(f"the token ids {written.strip()} are out of order", word)
            ranges.append((ends[0], ends[-1]))
        return Token((), union(ranges), bool(match[1]), self.place(word))
