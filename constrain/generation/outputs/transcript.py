"""A finished output, with what is known of each of its tokens and where each of its values lies."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from constrain.grammar.grammar import Grammar, reply_reader_of
from constrain.grammar.subject import subject_of
from constrain.replies.reading.cursor import Cursor, Path
from constrain.replies.reading.parts import find_parts
from constrain.replies.reading.validation import Reply
from constrain.schema.places import pointer
from constrain.vocabulary import Vocabulary, contents

Kind = Literal["container", "string", "number", "literal", "text"]
# By the first character of the value as JSON.
_KINDS: dict[str, Kind] = {"{": "container", "[": "container", '"': "string"}
_KINDS |= {"t": "literal", "f": "literal", "n": "literal"}


class Step(NamedTuple):
    """One chosen token, which may be EOS. Probabilities are those under the mask."""

    token: int
    log_probability: float
    likeliest: Sequence[int] = ()
    """The best allowed tokens, best first."""
    likeliest_log_probabilities: Sequence[float] = ()
    overruled: Sequence[int] = ()
    """Tokens that only the token limit bans, and that beat every allowed one. Best first."""
    banned_favourite: int | None = None
    """The model's best token of all, if the mask bans it for any reason."""
    mask_is_partial: bool = False
    had_nan: bool = False
    """The logits held NaN. Where that spoilt them, the allowed tokens were equally likely."""


class Span(NamedTuple):
    """The bytes of one value. A "text" is not JSON: a choice, a match, prose or reasoning."""

    pointer: str
    kind: Kind
    start: int
    end: int
    depth: int = 0
    """How many containers are open within it."""


def token_bytes(vocabulary: Vocabulary, token: int, position: int) -> bytes:
    """Nothing for EOS, and for any other token that is not text."""
    spelling = contents(vocabulary).spelling
    table = spelling.tokens if position else spelling.first_tokens
    return spelling.markers.get(token, table[token] if token < len(table) else None) or b""


class Transcript:
    """`value` is what `grammar.validate` made of the text. EOS has a step if it was chosen."""

    def __init__(self, grammar: Grammar, steps: Sequence[Step], value: Any) -> None:
        self.grammar = grammar
        self.subject = subject_of(grammar)
        self.steps = steps
        self._value = value
        self.pieces = [self.bytes_of(step.token, index) for index, step in enumerate(steps)]
        self.offsets = [0, *accumulate(map(len, self.pieces))]
        self.data = b"".join(self.pieces)

    def bytes_of(self, token: int, position: int) -> bytes:
        return token_bytes(self.grammar.vocabulary, token, position)

    def position_at(self, offset: int) -> int:
        """The step that wrote that byte. The end belongs to EOS, or else to the last step."""
        return min(bisect_right(self.offsets, offset), len(self.steps)) - 1

    def span_at(self, offset: int, *, or_ending: bool = False) -> Span:
        """The innermost value at a byte, or with `or_ending` a number or text that ends there."""
        index = bisect_right(self.spans, offset, key=lambda span: span.start)
        for span in reversed(self.spans[:index]):
            is_open_ended = or_ending and span.kind in ("number", "text")
            if offset < span.end + is_open_ended:
                return span
        return Span("", "container", 0, len(self.data))

    @property
    def is_closed_reply(self) -> bool:
        """Whether it is a whole reply to which no further call can be added."""
        reader, reply = reply_reader_of(self.grammar), self._value
        if reader is None or not isinstance(reply, Reply):
            return False
        return not (reply.calls and reader.layout.parallel)

    @cached_property
    def answer_start(self) -> int:
        """Where the text goes on after the reasoning and its marker, or 0 if there is none."""
        if self.subject.after is None:
            return 0
        before, marker, _ = self.data.partition(self.subject.after.encode())
        return len(before + marker)

    @cached_property
    def spans(self) -> list[Span]:
        """In the order in which they start."""
        data, value, start = self.data, self._value, self.answer_start
        if self.subject.is_json:
            spans = list(self._document(start, ()))
        elif isinstance(value, Reply):
            spans = list(self._reply(value))
        else:
            if isinstance(value, str) and data.endswith(value.encode()):
                start = len(data) - len(value.encode())
            spans = [Span("", "text", start, len(data))]
        return sorted(spans, key=lambda span: span.start)

    def _reply(self, reply: Reply) -> Iterator[Span]:
        reader = reply_reader_of(self.grammar)
        assert reader is not None
        text = self.data.decode(errors="replace")
        parts = find_parts(text, reader.layout, is_whole=True, may_call=bool(reply.calls))

        def in_bytes(offset: int) -> int:
            return len(text[:offset].encode())

        for name, start, end in parts.passages:
            if name == "content" and reader.response:
                yield from self._document(in_bytes(start), ("value",)) if start < end else ()
            elif name == "reasoning" or start < end or not reply.calls:
                yield Span(f"/{name}", "text", in_bytes(start), in_bytes(end))
        for index, call in enumerate(reply.calls):
            root: Path = ("calls", index, "arguments")
            if call._styled is None:
                yield from self._document(in_bytes(parts.calls[index].start), root)
                continue
            for path, value in call._styled.walk():
                kind = _KINDS.get(value.json[0], "number")
                if kind == "string" and json.loads(value.json) == text[value.start : value.end]:
                    kind = "text"  # the style gives it no quotes
                start, end = in_bytes(value.start), in_bytes(value.end)
                depth = len(path) + (kind == "container")
                yield Span(_pointer(root + path), kind, start, end, depth)

    def _document(self, start: int, root: Path) -> Iterator[Span]:
        starts = []
        for kind, begin, end, path in Cursor(start).feed(self.data[start:] + b" "):
            if kind in ("{", "["):
                starts.append(begin)
            elif kind in ("}", "]"):
                yield Span(_pointer(root + path), "container", starts.pop(), end, len(path) + 1)
            elif kind in ("string", "number", "literal"):
                yield Span(_pointer(root + path), kind, begin, end, len(path))


def _pointer(path: Path) -> str:
    return pointer((None, *path))
