"""Where each value of a finished output lies, in bytes."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from constrain.replies.layout import Layout
from constrain.replies.reading.cursor import Cursor, Path
from constrain.replies.reading.parts import Parts
from constrain.replies.reading.validation import Reply
from constrain.schema.places import pointer

REASONING = "/reasoning"

Kind = Literal["container", "string", "number", "literal", "text"]
# By the first character of the value as JSON.
_KINDS: dict[str, Kind] = {"{": "container", "[": "container", '"': "string"}
_KINDS |= {"t": "literal", "f": "literal", "n": "literal"}


class Span(NamedTuple):
    """The bytes of one value. A "text" is not JSON: a choice, a match, prose or reasoning."""

    pointer: str
    kind: Kind
    start: int
    end: int


class Spans:
    """`parts` are those of `text`, and `value` is what final validation made of it, if anything."""

    def __init__(self, text: str, layout: Layout, parts: Parts, value: Any) -> None:
        self._text = text
        self._data = text.encode()
        self.whole = Span("", "container", 0, len(self._data))
        """It stands for whatever lies outside every value."""
        found = (
            self._reply(layout, parts, value)
            if layout.format
            else self._answer(layout, parts, value)
        )
        self._spans = sorted(found, key=lambda span: span.start)

    def __iter__(self) -> Iterator[Span]:
        """In the order in which they start."""
        return iter(self._spans)

    def at(self, offset: int, *, or_ending: bool = False) -> Span:
        """The innermost value at a byte, or with `or_ending` a number or text that ends there."""
        for index in reversed(range(bisect_right(self._spans, offset, key=lambda one: one.start))):
            span = self._spans[index]
            if offset < span.end + (or_ending and span.kind in ("number", "text")):
                return span
        return self.whole

    def first_from(self, offset: int) -> Span | None:
        """The first value that begins at that byte or after it."""
        index = bisect_left(self._spans, offset, key=lambda one: one.start)
        return next(
            (one for one in self._spans[index : index + 2] if one[:2] != (REASONING, "container")),
            None,
        )

    def _answer(self, layout: Layout, parts: Parts, value: Any) -> Iterator[Span]:
        for name, start, end in parts.passages:
            if name != "content":
                # It is no value, but a limit may cut it. That shows where its closer begins.
                yield Span(REASONING, "container", self._in_bytes(start), self._in_bytes(end) + 1)
                continue
            if layout.response:
                yield from self._document(start, ())
                continue
            if isinstance(value, str):  # Only validation can tell how long the gap before it was.
                start = end - len(value)
            yield Span("", "text", self._in_bytes(start), self._in_bytes(end))

    def _reply(self, layout: Layout, parts: Parts, reply: Any) -> Iterator[Span]:
        if not isinstance(reply, Reply):
            yield self.whole._replace(kind="text")
            return
        for name, start, end in parts.passages:
            if name == "content" and layout.response:
                yield from self._document(start, ("value",)) if start < end else ()
            elif name == "reasoning" or start < end or not reply.calls:
                yield Span(f"/{name}", "text", self._in_bytes(start), self._in_bytes(end))
        for index, call in enumerate(reply.calls):
            root: Path = ("calls", index, "arguments")
            if call._styled is None:
                yield from self._document(parts.calls[index].start, root)
                continue
            for path, value in call._styled.walk():
                kind = _KINDS.get(value.json[0], "number")
                start, end = value.start, value.end
                written = self._text[start:end]
                if kind == "string" and (text := json.loads(value.json)).strip() == written.strip():
                    # The style gives it no quotes, but may put it on lines of its own.
                    kind, start = "text", start + max(written.find(text), 0)
                    end = min(end, start + len(text))
                start, end = self._in_bytes(start), self._in_bytes(end)
                yield Span(_pointer(root + path), kind, start, end)

    def _document(self, start: int, root: Path) -> Iterator[Span]:
        start, starts = self._in_bytes(start), []
        for kind, begin, end, path in Cursor(start).feed(self._data[start:] + b" "):
            if kind in ("{", "["):
                starts.append(begin)
            elif kind in ("}", "]"):
                yield Span(_pointer(root + path), "container", starts.pop(), end)
            elif kind in ("string", "number", "literal"):
                yield Span(_pointer(root + path), kind, begin, end)

    def _in_bytes(self, offset: int) -> int:
        return len(self._text[:offset].encode())


def _pointer(path: Path) -> str:
    return pointer((None, *path))
