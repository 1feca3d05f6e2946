"""Find the character at which a text leaves a grammar, and what could have come there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher

# So that what was expected fits a line or two.
_MOST_ALTERNATIVES = 12
_LONGEST_CONTINUATION = 40
_WHITESPACE = " \t\n\r"
# A string, which is skipped over, or whitespace that does not keep two words or numbers apart.
_STRING_OR_GAP = re.compile(
    r'"(?:[^"\\]|\\.)*+"?|(?P<gap>(?<![\w.+-])[ \t\n\r]++|[ \t\n\r]++(?![\w.+-]))', re.DOTALL
)


@dataclass(frozen=True, kw_only=True)
class Departure:
    line: int
    column: int
    found: str
    expected: str


def find_departure(grammar: Grammar, text: str, *, any_whitespace: bool) -> Departure | None:
    """None if the grammar, which must be over `byte_vocabulary`, allows the whole text.

    Whitespace around the document is always passed over.
    """
    matcher = grammar.matcher()
    end = len(text.rstrip(_WHITESPACE))
    skipped = set(range(len(text) - len(text.lstrip(_WHITESPACE))))
    if any_whitespace:
        for match in _STRING_OR_GAP.finditer(text):
            skipped.update(range(*match.span("gap")))
    for offset in range(end):
        if offset in skipped:
            continue
        for taken, byte in enumerate(text[offset].encode()):
            if not matcher.accept(byte):
                matcher.rollback(taken)
                return _departure(matcher, text, offset, _quote(text[offset]))
    return None if matcher.is_complete else _departure(matcher, text, end, "the end of the text")


def _departure(matcher: Matcher, text: str, offset: int, found: str) -> Departure:
    return Departure(
        line=text.count("\n", 0, offset) + 1,
        column=offset - text.rfind("\n", 0, offset),
        found=found,
        expected=_expected(matcher),
    )


def _expected(matcher: Matcher) -> str:
    characters = list(islice(_characters(matcher), 128 + _MOST_ALTERNATIVES))
    # Whitespace is worth naming only where nothing else will do.
    visible = [each for each in characters if each not in _WHITESPACE]
    characters = visible if visible or matcher.is_complete else characters
    if len(characters) <= _MOST_ALTERNATIVES:
        choices = [_quote(_continued(matcher, character)) for character in characters]
    else:
        choices = _ranges([character for character in characters if character.isascii()])
        if not characters[-1].isascii():
            choices.append("a character beyond ASCII")
    if matcher.is_complete:
        choices.append("the end of the text")
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))


def _characters(matcher: Matcher, begun: bytes = b"") -> Iterator[str]:
    """The characters that may come next, in order."""
    for byte in range(256):
        if not matcher.count_valid([byte]):
            continue
        data = begun + bytes([byte])
        if character := data.decode(errors="ignore"):
            yield character
        else:
            onward = matcher.fork()
            onward.accept(byte)
            yield from _characters(onward, data)


def _continued(matcher: Matcher, character: str) -> str:
    """`character` with whatever has to follow it."""
    matcher, text = matcher.fork(), ""
    choices = [character]
    while len(choices) == 1 and len(text) < _LONGEST_CONTINUATION:
        text += choices[0]
        for byte in choices[0].encode():
            matcher.accept(byte)
        choices = [] if matcher.is_complete else list(islice(_characters(matcher), 2))
    return text


def _ranges(characters: list[str]) -> list[str]:
    ranges: list[str] = []
    for _, pairs in groupby(enumerate(characters), key=lambda pair: ord(pair[1]) - pair[0]):
        run = [character for _, character in pairs]
        ranges += [f"{_quote(run[0])} to {_quote(run[-1])}"] if len(run) > 3 else map(_quote, run)
    return ranges


def _quote(text: str) -> str:
    return f"`{text}`" if text.isprintable() and text.strip() else repr(text)
