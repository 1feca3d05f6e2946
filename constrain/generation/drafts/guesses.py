"""What a model is likely to write next in a JSON document, best first."""

import json
from collections.abc import Callable, Iterator

from constrain.generation.drafts.copying import Copier, Guess
from constrain.generation.drafts.keys import DeclaredKeys
from constrain.replies.reading.cursor import BLANKS, Cursor

CHANCES = {
    "forced": 0.95,
    "unusual cut": 0.2,
    "first layout": 0.8,
    "colon": 0.97,
    "opening": 0.9,
    "key": 0.9,
    "next member": 0.85,
    "next item": 0.6,
    "closing": 0.7,
    "literal": 0.6,
    "number": 0.5,
    "rest of number": 0.5,
    "rest of word": 0.75,
    "quoted": 0.9,
    "joined word": 0.8,
    "name": 0.8,
    "long copy": 0.8,
    "short copy": 0.5,
    "end of copy": 0.7,
    "end of words": 0.3,
    "end": 0.1,
}
"""How often each kind of guess is right, roughly."""

_USUAL_INDENT = b"  "
_MOST_KEYS = 8  # The next key is nearly always among the first few that are declared later.

Takes = Callable[[bytes], bool]
"""Whether the grammar would take those bytes next."""


class JsonGuesser:
    """Learns the model's layout from the text so far. Until then it expects an indented one."""

    def __init__(self, declared: DeclaredKeys, source: Copier) -> None:
        self._declared = declared
        self._source = source
        self._after_colon = b" "
        self._after_comma: bytes | None = None
        self._breaks_lines: dict[str, bool] = {}  # by bracket

    def learn(self, cursor: Cursor, data: bytes) -> None:
        """Moves the cursor over text that the model has written."""
        text, offset, last, end = cursor.pending + data, cursor.offset, cursor.last, cursor.offset
        for lexeme in cursor.feed(data):
            gap = text[end - offset : lexeme.start - offset]
            if last in ("{", "[") and lexeme.kind not in ("}", "]"):
                self._breaks_lines[last] = b"\n" in gap
            elif last == ":" and b"\n" not in gap:
                self._after_colon = gap
            elif last == "," and b"\n" not in gap:
                self._after_comma = gap
            if lexeme.kind == "number":
                self._source.use_number(text[lexeme.start - offset : lexeme.end - offset])
            last, end = lexeme.kind, lexeme.end

    def guesses(self, cursor: Cursor, takes: Takes) -> Iterator[Guess]:
        begun = cursor.pending.lstrip(BLANKS)
        if cursor.expects_key:
            yield from _after_pending(cursor, self._member_gap(cursor), self._keys(cursor))
        elif not cursor.expects_value:
            yield from self._punctuation(cursor, takes)
        elif begun.startswith(b'"'):
            if begun[1:]:
                yield from self._source.string_endings(begun[1:])
        elif begun and begun[0] in b"-0123456789":
            number = next(self._source.numbers(begun), begun)
            if number != begun:
                yield Guess(number[len(begun) :], "rest of number")
            ended = cursor.copy()
            ended.feed(b" ")
            ended.pending = b""
            yield from self._punctuation(ended, takes)
        else:
            gap = self._after_colon if cursor.last == ":" else self._member_gap(cursor)
            yield from _after_pending(cursor, gap, self._values(cursor))

    def _values(self, cursor: Cursor) -> Iterator[Guess]:
        for opening in (b"{", b"[", b'"') if not cursor.path else (b'"', b"{", b"["):
            yield Guess(opening, "opening")
        if number := next(self._source.numbers(b""), None):
            yield Guess(number, "number")
        for literal in (b"true", b"false"):
            yield Guess(literal, "literal")
        yield Guess(b"1", "end")  # for the sake of the space before it
        yield Guess(b"null", "literal")

    def _keys(self, cursor: Cursor) -> Iterator[Guess]:
        kind = "key" if self._breaks_lines or cursor.pending else "first layout"
        for key in self._declared_keys(cursor):
            yield Guess(key, kind)
        yield Guess(b'"', kind)

    def _declared_keys(self, cursor: Cursor) -> Iterator[bytes]:
        """Those after the last key, or else the first ones of the object that this seems to be."""
        orders, last = self._declared.by_owner, cursor.path[-1]
        owner = next((key for key in reversed(cursor.path[:-1]) if isinstance(key, str)), None)
        own = orders.get(owner, [])
        if isinstance(last, str):
            places = self._declared.after.get(last, [])[:_MOST_KEYS]
            places = sorted(places, key=lambda place: place[0] not in own[:_MOST_KEYS])
        else:
            places = [(keys, 0) for keys in own[:_MOST_KEYS]]
        later = (key for keys, index in places for key in keys[index : index + _MOST_KEYS])
        for _, key in zip(range(_MOST_KEYS), later, strict=False):
            yield json.dumps(key, ensure_ascii=False).encode(errors="replace")

    def _punctuation(self, cursor: Cursor, takes: Takes) -> Iterator[Guess]:
        if cursor.last == "key":
            yield Guess(b":", "colon")
        elif cursor.path:
            closer = Guess(b"}" if cursor.is_in_object else b"]", "closing")
            closings = list(_after_pending(cursor, self._closing_gap(cursor), iter([closer])))
            if cursor.pending:
                yield from closings
            if not cursor.is_in_object:
                yield Guess(b",", "next item")
            elif not any(takes(closing.text) for closing in closings):
                yield Guess(b",", "colon")
            elif any(takes(b"," + key) for key in self._declared_keys(cursor)):
                yield Guess(b",", "next member")
            yield from closings

    def _member_gap(self, cursor: Cursor) -> bytes:
        if cursor.last == ",":
            if b"\n" in cursor.gaps[-1]:
                return cursor.gaps[-1]
            return self._after_colon if self._after_comma is None else self._after_comma
        if not cursor.path or not self._breaks_lines.get(cursor.last, cursor.last == "{"):
            return b""
        lines = [gap for gap in cursor.gaps[:-1] if b"\n" in gap]
        indent = lines[0].rpartition(b"\n")[2] if lines else _USUAL_INDENT
        return (lines[-1] if lines else b"\n") + indent

    def _closing_gap(self, cursor: Cursor) -> bytes:
        if b"\n" not in cursor.gaps[-1]:
            return cursor.gaps[-1]
        return next((gap for gap in reversed(cursor.gaps[:-1]) if b"\n" in gap), b"\n")


def _after_pending(cursor: Cursor, gap: bytes, lexemes: Iterator[Guess]) -> Iterator[Guess]:
    """The rest of each lexeme, with the gap before it and without."""
    pending = cursor.pending
    begun = pending.lstrip(BLANKS)
    for text, kind in lexemes:
        if not begun and len(gap) > len(pending) and gap.startswith(pending):
            yield Guess(gap[len(pending) :] + text, kind)
        if text.startswith(begun) and text != begun:
            yield Guess(text[len(begun) :], kind)
