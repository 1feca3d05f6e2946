"""Reads a call's arguments as the masks meant them.

Where strings have no quotes, as in XML, only the schema tells `7` from `"7"`. The servers' parsers
guess: they turn the string `null` into null, unescape `&lt;`, or leave an object behind a `$ref` as
text. Some change the types in JSON too. The client would then get a value that breaks its schema,
although the masks held.

So the parser still finds the thought, the free text and the names, but the arguments are read
again, whole or in a stream. Its own reading stands where they are not valid in a known format.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from constrain.errors import ConstrainError
from constrain.grammar.compiling.tools import compile_tools
from constrain.grammar.grammar import Grammar, reader_of
from constrain.integrations.requests.calls import Parsing
from constrain.integrations.requests.request import QUICK_LIMITS
from constrain.replies.calls.formats import ARGUMENTS, NAME, CallFormat, example_of
from constrain.replies.layout import Layout
from constrain.replies.reading.parts import find_parts
from constrain.vocabulary.shared import byte_vocabulary

_GROWTH = 1.02  # A stream is read again when it is so much longer, or else time would be quadratic.


class _Call(NamedTuple):
    name: str
    rest: str
    """The reply from the start of its arguments on."""
    length: int | None
    """That of the arguments, or None if they are unfinished."""
    ends_reply: bool
    """Whether only well-formed calls follow it."""


class CallReader:
    """For the replies to one request. `parameters` has each tool's schema, by its name."""

    def __init__(self, form: CallFormat, heads: Sequence[str], parameters: Mapping[str, Any]):
        self._form, self._schemas = form, parameters
        self._layout = Layout(format=form, names=tuple(parameters), free_text=True)
        head = example_of(form.calls[0]).partition(NAME)[0]
        starts = [re.escape(form.opener)] if form.opener else []
        starts += [rf"(?:\A|(?<=>assistant))\s*{re.escape(one)}" for one in form.bare]
        if head in heads:
            starts.append(f"(?P<head>{re.escape(head)})")
        self.start = re.compile("|".join(starts))
        """Where calls begin. A server's tag may allow free text between them."""
        self.closing = "".join(self._around("name")[1].split())
        """What follows the last call's arguments, without blanks."""

    @classmethod
    def of(cls, parsing: Parsing, parameters: Mapping[str, Any]) -> "CallReader | None":
        form = parsing.readable
        if form is None or not (form.opener or form.style):
            return None
        if form.calls[0].startswith(" "):  # Beam's does, but reading skips the blanks before calls.
            calls = tuple(one.lstrip() for one in form.calls)
            form = replace(form, calls=calls, separator=f"{form.separator} ")
        return cls(form, parsing.heads, parameters)

    def whole(self, answer: str, names: Sequence[str]) -> list[tuple[str, str | None]] | None:
        """Each call's name and JSON, where the server's parser has found calls of these `names`.

        They may be more, since some parsers lose a call with a marker in a string. None, for all or
        for one, where the parser's reading has to do.
        """
        calls = list(self.calls_in(answer))
        read = [(one.name, self.arguments(one)) for one in calls]
        if [one.name for one in calls] == list(names):
            return read
        # A document's string could quote a call in XML, but would escape the quotes of one in JSON.
        is_meant = calls and (calls[-1].ends_reply or not self._form.style)
        return read if is_meant and all(text for _, text in read) else None

    def calls_in(self, answer: str) -> Iterator[_Call]:
        while found := self.start.search(answer):
            text = answer[found.start() :]
            if found.lastgroup == "head":
                text = self._form.opener + example_of(self._form.begin) + text
            parts = find_parts(text, self._layout, is_whole=True)
            for one in parts.calls:
                length = None if one.end is None else one.end - one.start
                yield _Call(one.name, text[one.start :], length, parts.fault is None)
            if parts.calls and parts.calls[-1].end is None:
                return
            answer = text[parts.calls[-1].end :] if parts.calls else answer[found.end() :]

    def arguments(self, call: _Call) -> str | None:
        """As JSON, if they are whole and valid."""
        if call.length is not None and (grammar := self._grammar(call.name)):
            before, after = self._around(call.name)
            with suppress(ConstrainError):
                reply = grammar.validate(before + call.rest[: call.length] + after)
                return str(reply.calls[0].text)
        return None

    def beginning(self, call: _Call) -> str:
        """As much of the JSON as is certain."""
        if (grammar := self._grammar(call.name)) is None:
            return ""
        reader = reader_of(grammar)
        reader.text = self._around(call.name)[0] + call.rest
        return next((text for _, text in reader.so_far().calls), "")

    def _around(self, name: str) -> list[str]:
        return self._form.written([(name, ARGUMENTS)]).split(ARGUMENTS)

    def _grammar(self, name: str) -> Grammar | None:
        if name not in self._schemas:
            return None
        return _compiled(self._form, json.dumps({"name": name, "parameters": self._schemas[name]}))


@lru_cache(maxsize=256)
def _compiled(form: CallFormat, tool: str) -> Grammar | None:
    try:
        return compile_tools(
            [json.loads(tool)], byte_vocabulary(), format=form, key_order="any", limits=QUICK_LIMITS
        )
    except ConstrainError:
        return None


class StreamedCalls:
    """Takes the arguments that a server's parser would send, and gives those to send instead."""

    def __init__(self, reader: CallReader) -> None:
        self._reader = reader
        self.answer = ""
        """The reply so far, without its thought. The caller keeps it up to date."""
        self._names: list[str] = []
        self._index = 0  # The parser's number for the last of them.
        self._parsed = self._sent = ""
        self._read_length = 0
        self.is_rereading = False
        """Whether the arguments of the last call come from here."""
        self._is_open = False

    def take(
        self, index: int, name: str | None, arguments: str
    ) -> tuple[list[tuple[int, str]], str]:
        """For a piece of a call: the rest of an earlier call, and what to send of `arguments`."""
        earlier = []
        if name and not (self._names and index == self._index):
            earlier = self.more(is_last=True)
            self._names.append(name)
            self._index, self._parsed, self._sent, self._read_length = index, "", "", 0
            # Otherwise the calls are in another format, such as a list in plain JSON.
            self._is_open = self.is_rereading = bool(self._reader.start.search(self.answer))
        self._parsed += arguments
        return earlier, "" if self.is_rereading else arguments

    def more(self, *, is_last: bool) -> list[tuple[int, str]]:
        """The index of the open call and the next piece of its arguments, if there is one."""
        reader, length = self._reader, self._read_length
        recent = self.answer[max(0, length - 2 * len(reader.closing)) :]
        may_close = reader.closing in "".join(recent.split())
        if not (self._is_open and (is_last or may_close or len(self.answer) > length * _GROWTH)):
            return []
        self._read_length, text = len(self.answer), ""
        calls = list(reader.calls_in(self.answer))[: len(self._names)]
        if [one.name for one in calls] == self._names:
            call = calls[-1]
            after = "" if call.length is None else "".join(call.rest[call.length :].split())
            is_over = is_last or after.startswith(reader.closing)
            if is_over and (whole := reader.arguments(call)):
                text, self._is_open = whole, False
            else:
                text = reader.beginning(call)
        if is_last and self._is_open:
            text, self._is_open = self._parsed, False
        if not text.startswith(self._sent) or text == self._sent:
            return []
        piece, self._sent = text[len(self._sent) :], text
        return [(self._index, piece)]

    def missed(self) -> list[tuple[int, str, str | None]]:
        """At the end: the index, name and JSON of each last call that the parser has not seen."""
        count = len(self._names)
        read = self._reader.whole(self.answer, self._names) or []
        if [name for name, _ in read[:count]] != self._names:
            return []
        first = self._index + 1 if count else 0
        return [(index, *call) for index, call in enumerate(read[count:], first)]
