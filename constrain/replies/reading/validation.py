"""Takes an output apart and validates each part, independently of the masks."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from constrain.errors import InvalidOutput
from constrain.replies.calls.formats import COUNTER, CallFormat
from constrain.replies.calls.tools import INPUT
from constrain.replies.layout import Layout
from constrain.replies.reading.parts import Parts, WrittenCall, calls_after_raw, find_parts
from constrain.replies.styles.reading import Member, Value, valid_reading
from constrain.schema.tables.build import Translate

Validate = Callable[[str], Any]


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """One call, with its validated arguments. `text` is their JSON, as written if they are JSON."""

    name: str
    arguments: Any
    text: str = field(repr=False)
    id: str = field(default="", repr=False, compare=False)
    """For the `tool_call_id` of its result."""
    _styled: Value | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_styled"}


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a model wrote under `compile_tools`.

    `content` is free text, or the text of the response document, whose parsed form is `value`.
    """

    reasoning: str | None = None
    content: str | None = None
    value: Any = None
    calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message to append to the conversation, as chat templates take it."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or ""}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.loads(call.text)},
                }
                for call in self.calls
            ]
        return message


def numbered(reply: Reply, form: CallFormat, earlier: int) -> Reply:
    """The reply with ids for its calls, which follow so many `earlier` ones."""
    calls = (
        replace(call, id=form.new_identifier(call.name, index))
        for index, call in enumerate(reply.calls, earlier)
    )
    return replace(reply, calls=tuple(calls))


def answer_of(text: str, layout: Layout) -> str:
    """What follows the reasoning, in a layout without calls."""
    parts = find_parts(text, layout, is_whole=True)
    if parts.fault:
        raise InvalidOutput(parts.fault)
    return parts.content


def validate_bare(text: str, layout: Layout, check: Callable[[str], None]) -> str:
    """The bare text after the reasoning, without the longest gap that leaves it valid."""
    parts = find_parts(text, layout, is_whole=True)
    faults = [InvalidOutput(parts.fault)] if parts.fault else []
    answers = [] if faults else [parts.content]
    if layout.turn and layout.turn.opener:  # A grammar's own text may begin as a thought does.
        answers.append(find_parts(text, _without_thought(layout), is_whole=True).content)
    for answer in dict.fromkeys(answers):
        for gap in filter(answer.startswith, layout.gaps):
            try:
                check(value := answer.removeprefix(gap))
            except InvalidOutput as fault:
                faults.append(fault)
            else:
                return value
    raise faults[0]


def _without_thought(layout: Layout) -> Layout:
    assert layout.turn
    return replace(layout, turn=replace(layout.turn, closer=None, opener=""))


@dataclass(frozen=True, kw_only=True)
class ReplyValidator:
    layout: Layout
    tools: Mapping[str, Validate]
    response: Validate | None
    translators: Mapping[str, Translate]

    def validate(self, text: str) -> Reply:
        parts = find_parts(text, self.layout, is_whole=True)
        try:
            return self._reply(text, parts)
        except InvalidOutput as fault:
            form = self.layout.format
            if not (self.response and form and form.bare):
                raise
            try:  # The response may begin as a call does.
                return self._reply(
                    text, find_parts(text, self.layout, is_whole=True, may_call=False)
                )
            except InvalidOutput as other:
                raise fault if parts.calls else other from None

    def _reply(self, text: str, parts: Parts) -> Reply:
        layout = self.layout
        if parts.fault:
            raise InvalidOutput(parts.fault)
        if parts.calls and (layout.free_text or not parts.content):
            calls = tuple(self._calls(text, parts))
            reply = Reply(reasoning=parts.reasoning, content=parts.content or None, calls=calls)
            assert layout.format
            return numbered(
                reply, layout.format, _written_count(text, parts.calls[0], layout.format)
            )
        if self.response and not parts.calls:
            value = self.response(parts.content)
            return Reply(reasoning=parts.reasoning, content=parts.content, value=value)
        if not layout.free_text:
            wanted = "a tool call or a document" if self.response else "a tool call"
            raise InvalidOutput(f"{wanted} is required, but the reply has {parts.content!r:.80}")
        return Reply(reasoning=parts.reasoning, content=parts.content)

    def _calls(self, text: str, parts: Parts) -> list[ToolCall]:
        calls: list[ToolCall] = []
        # For each raw input: the calls up to it, the call, and the end that it took.
        raw: list[tuple[int, WrittenCall, int]] = []
        try:
            while parts.calls:
                if (count := len(calls) + len(parts.calls)) > 1 and not self.layout.parallel:
                    raise InvalidOutput(f"there are {count} calls, but only one is allowed")
                calls += [self._call(text, call) for call in parts.calls]
                last, taken = parts.calls[-1], calls[-1]._styled
                if not (last.raw_ends and taken):
                    break
                raw.append((len(calls), last, taken.end))
                if (parts := calls_after_raw(text, taken.end, self.layout)).fault:
                    raise InvalidOutput(parts.fault)
        except InvalidOutput:
            # To the masks, what follows an open-ended input may be more of it, and so go unchecked.
            for count, call, end in reversed(raw):
                with suppress(InvalidOutput):
                    self._raw_call(text, call, end + 1)
                    return calls[:count]
            raise
        return calls

    def _call(self, text: str, call: WrittenCall) -> ToolCall:
        name, written = call.name, text[call.start : call.end]
        if name not in self.tools:
            raise InvalidOutput(f"{name!r:.200} is not a tool that may be called")
        if bool(call.raw_ends) != (name in self.layout.raw):
            raise InvalidOutput(f"the name of the custom tool {name} has to come before its input")
        if not (call.raw_ends or call.value or written.startswith("{")):
            raise InvalidOutput(f"the arguments of {name} are not an object")
        try:
            if call.raw_ends:
                return self._raw_call(text, call, call.start)
            if name in self.layout.custom:
                return self._escaped_call(call, call.value.text() if call.value else written)
            if call.value is None:
                return ToolCall(name=name, arguments=self.tools[name](written), text=written)
            hint = self.translators[name](written.encode(errors="replace").decode())[1]
            reading, arguments = valid_reading(call.value, hint, self.tools[name])
        except InvalidOutput as error:
            raise InvalidOutput(f"in the arguments of {name}: {error}") from error
        # A stream has sent the start of the hint, so where that says the same, it is the text.
        text = reading.text()
        if hint and json.loads(hint, parse_int=str) == json.loads(text, parse_int=str):
            text = hint.decode()
        return ToolCall(name=name, arguments=arguments, text=text, _styled=reading)

    def _escaped_call(self, call: WrittenCall, written: str) -> ToolCall:
        try:
            members = json.loads(written, object_pairs_hook=list, parse_int=float)
        except (ValueError, RecursionError) as error:
            raise InvalidOutput(f"they are not JSON: {error}") from None
        if [(key, type(value)) for key, value in members] != [(INPUT, str)]:
            raise InvalidOutput(f"there has to be just the string {INPUT!r}")
        given = {INPUT: self.tools[call.name](members[0][1])}
        return ToolCall(name=call.name, arguments=given, text=written, _styled=call.value)

    def _raw_call(self, text: str, call: WrittenCall, least_end: int) -> ToolCall:
        """The first valid input counts. A longer one would hold the model's next call."""
        assert call.raw_ends
        fault = InvalidOutput("the input has no further end")
        for end in call.raw_ends(least_end):
            try:
                return self._raw_call_up_to(text, call, end)
            except InvalidOutput as error:
                fault = error
        raise fault

    def _raw_call_up_to(self, text: str, call: WrittenCall, end: int) -> ToolCall:
        given = {INPUT: self.tools[call.name](text[call.start : end])}
        value = Value(call.start, end, json.dumps(given[INPUT]))
        whole = value._replace(json="{", members=(Member(json.dumps(INPUT), (value,), end),))
        written = json.dumps(given, ensure_ascii=False)
        return ToolCall(name=call.name, arguments=given, text=written, _styled=whole)


def _written_count(text: str, first: WrittenCall, form: CallFormat) -> int:
    """Where ids are counted, the model goes on from the history, which is not known here."""
    lead, is_counted, _ = form.identifier.partition("{index}")
    pattern = f"{re.escape(lead.format(name=first.name))}({COUNTER})" if is_counted else None
    counts = re.findall(pattern, text[: first.start]) if pattern else []
    return int(counts[-1]) if counts else 0
