"""The one reader of outputs, for results, streams, drafts, the server and the command line.

It is fed tokens as they are written, and can be asked at any time. Whatever it says of an
unfinished output is a beginning of what it will say later, so that can be sent at once.
"""

import codecs
import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from constrain.replies.layout import Layout
from constrain.replies.reading.cursor import NUMBER_BYTES
from constrain.replies.reading.parts import (
    Parts,
    WrittenCall,
    find_parts,
    opening_tag,
    without_beginning_of,
)
from constrain.replies.reading.spans import Spans
from constrain.replies.reading.validation import Reply
from constrain.schema.tables.build import Translate
from constrain.vocabulary import Vocabulary, token_bytes

NOTHING: Any = object()
"""No value has begun."""

_ESCAPE = re.compile(r"\\.")
_EXACT_JSON = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, object_pairs_hook=tuple
)


@dataclass(frozen=True, kw_only=True)
class Utterance:
    """An output as a person is shown it, without the markers and the blanks around its parts."""

    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    """The name of each, and its arguments as JSON or the input of a custom tool."""
    hit_stop: bool = False


class OutputReader:
    """`may_begin_with` asks the grammar about a text. Get a reader from `grammar.reader_of`.

    Content that `is_prose` has no blanks at its start after reasoning, and ends at any of `stops`.
    The calls of `custom` tools are shown by their input.
    """

    def __init__(
        self,
        layout: Layout,
        translators: Mapping[str, Translate],
        vocabulary: Vocabulary,
        may_begin_with: Callable[[str], bool],
        *,
        is_prose: bool = False,
        stops: Sequence[str] = (),
        custom: Iterable[str] = (),
    ) -> None:
        self.layout = layout
        # To a grammar, a custom tool that takes any text is a function of one string.
        self.custom = {*layout.custom, *custom}
        self._translators = translators
        self._vocabulary = vocabulary
        self._may_begin_with = may_begin_with
        self._is_prose = is_prose
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._has_text = False
        self.text = ""
        """The whole characters so far."""
        self.data = bytearray()
        self.offsets = [0]
        """Where in `data` each token begins, and where the last one ends."""

    def feed(self, tokens: Iterable[int]) -> None:
        start = len(self.data)
        for token in tokens:
            # The first token with any text may read differently there.
            self.data += token_bytes(self._vocabulary, token, self._has_text)
            self.offsets.append(len(self.data))
            self._has_text = self._has_text or bool(token_bytes(self._vocabulary, token, 1))
        self.text += self._decoder.decode(self.data[start:])

    # While it is being written.

    def value_so_far(self, *, is_whole: bool = False) -> Any:
        """Containers and strings as far as they go, or `NOTHING`. A number shows once it has ended.

        For an output that is not one JSON document, it is the text. Reasoning is left out.
        """
        parts = find_parts(self.text, self.layout, is_whole=is_whole)
        if self.layout.format:
            return (
                NOTHING
                if parts.answer_start is None
                else self.text[parts.answer_start :] or NOTHING
            )
        text = parts.content
        if not self.layout.is_document:
            return self.layout.without_gap(text) or NOTHING
        # A 1 that becomes 12 would have been a wrong value, and not a part of the right one.
        before = text.rstrip(NUMBER_BYTES.decode())
        is_in_string = _ESCAPE.sub("", text).count('"') % 2
        is_number = not is_in_string and not before.endswith(("tru", "fals"))
        try:
            return from_json(
                before if is_number and not is_whole else text, allow_partial="trailing-strings"
            )
        except ValueError:  # nothing has begun, or it is deeper than the parser goes
            return NOTHING

    def so_far(self) -> Utterance:
        parts, calls = find_parts(self.text, self.layout, is_whole=False), []
        for call in parts.calls:
            if call.name in self.custom:  # What looks like its end may turn out to be input.
                break
            calls.append((call.name, self._certain_arguments(call)))
        content = self._trimmed(parts.content)
        if self._is_bare and content != parts.content and self._gap_is_in_doubt(parts):
            content = ""
        return self._utterance(parts, content, calls, is_whole=False)

    # Once it is whole. `value` is what final validation made of it.

    def whole(self, value: Any) -> Utterance:
        parts, calls = self._parts(self.text, value), []
        if isinstance(value, Reply):
            for call in value.calls:
                is_custom = call.name in self.custom
                calls.append((call.name, call.arguments["input"] if is_custom else call.text))
        content = value if self._is_bare else self._trimmed(parts.content)
        return self._utterance(parts, content, calls, is_whole=True)

    def spans(self, value: Any) -> Spans:
        return Spans(self.text, self.layout, self._parts(self.text, value), value)

    def meaning(self, data: bytes, value: Any) -> Hashable:
        """It is equal for two variants of the output if they differ only in their spacing."""
        text = data.decode(errors="replace")
        parts, layout = self._parts(text, value), self.layout
        content = _json_meaning(parts.content) if layout.response else parts.content
        calls = [(call.name, self._call_meaning(text, call)) for call in parts.calls]
        content = content if layout.response or layout.format else layout.without_gap(parts.content)
        return parts.fault is None, parts.reasoning, content, *calls

    @property
    def _is_bare(self) -> bool:
        """Whether every character of its content counts."""
        return not (self.layout.format or self.layout.response or self._is_prose)

    def _parts(self, text: str, value: Any) -> Parts:
        # A response may begin as a call does.
        may_call = not isinstance(value, Reply) or bool(value.calls)
        return find_parts(text, self.layout, is_whole=True, may_call=may_call)

    def _trimmed(self, written: str) -> str:
        if self.layout.format:
            return written.strip()
        if self._is_bare:
            return self.layout.without_gap(written)
        return written.lstrip() if self.layout.turn else written

    def _gap_is_in_doubt(self, parts: Parts) -> bool:
        """If the content may itself begin as a gap does, only final validation can part them."""
        gap = self.layout.gaps[0]
        return self._may_begin_with(self.text[: parts.answer_start] + gap + gap[0])

    def _certain_arguments(self, call: WrittenCall) -> str:
        if call.name not in self._translators:
            return self.text[call.start : call.end]
        written, style = self.text[call.start :], self.layout.format and self.layout.format.style
        if style and style.real_closer:
            # Only the whole tag after a closer tells whether that was a part of the string.
            written = re.sub(rf"(?<={re.escape(style.closer)})\s*+(<[^<>]*+)?\Z", "", written)
        certain = self._translators[call.name](written)[0].decode(errors="ignore")
        # What looks like the start of another member may still be that of a closing tag.
        return certain.rstrip(',"')

    def _call_meaning(self, text: str, call: WrittenCall) -> Hashable:
        written = text[call.start : call.end]
        if call.raw_ends:
            return written.rstrip()
        if call.name in self._translators:
            written = (self._translators[call.name](written)[1] or b"").decode(errors="replace")
        return _json_meaning(written)

    def _utterance(
        self, parts: Parts, content: str, calls: Sequence[tuple[str, str]], *, is_whole: bool
    ) -> Utterance:
        # Some templates write `<think>` into the prompt, and others leave it to the model.
        tag = opening_tag((self.layout.turn and self.layout.turn.closer) or "")
        reasoning = (parts.reasoning or "").strip()
        may_be_tag = parts.answer_start is None and tag.startswith(reasoning)
        reasoning = "" if may_be_tag else reasoning.removeprefix(tag).lstrip()
        if hits := [place for stop in self._stops if (place := content.find(stop)) >= 0]:
            return Utterance(reasoning=reasoning, content=content[: min(hits)], hit_stop=True)
        if not (is_whole or parts.calls):
            content = without_beginning_of(self._stops, content)
        return Utterance(reasoning=reasoning, content=content, calls=tuple(calls))


def _json_meaning(text: str) -> str:
    try:
        return repr(_EXACT_JSON.decode(text))
    except (ValueError, RecursionError):
        return text
