"""From a style to the core's program, which reads it and writes JSON.

`core/styled/program.hpp` has the idea. Each method here takes the instruction that follows, and
returns the first of those that it adds.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from constrain.core._native import Operation, Program
from constrain.replies.styles.style import GAP, KEY, Kind, Level, Style, Wrapping

_BLANKS = b" \n\t"
_ANY_BYTE = bytes(range(255))
_NUMBER_BYTES = b"0123456789.eE+-"
_HEX_DIGITS = b"0123456789abcdefABCDEF"
_SPECIAL = re.compile(f"([{GAP}{KEY}])")


@lru_cache(maxsize=64)
def program_of(style: Style) -> Program:
    return _Builder(style).program()


class _Builder:
    def __init__(self, style: Style) -> None:
        self._style = style
        self._instructions: list[tuple[Operation, int, int, bytes]] = []
        self._known: dict[tuple[Operation, int, int, bytes], int] = {}
        self._entries = {"object": self._reserve(), "array": self._reserve()}

    def program(self) -> Program:
        style = self._style
        back = self._add(Operation.RETURN, 0)
        for kind, level, bracket in (("object", style.object, "}"), ("array", style.array, "]")):
            self._members(level, self._entries[kind], self._write(bracket, back))
        end = self._write("}", self._piece(style.closing, self._add(Operation.END, 0)))
        self._members(style.top, top := self._reserve(), end)
        start = self._write("{", self._piece(style.opening, top))
        return Program(self._instructions, start)

    def _add(
        self, operation: Operation, then: int, data: bytes = b"", other: int | None = None
    ) -> int:
        instruction = operation, then, then if other is None else other, data
        if instruction not in self._known:
            self._known[instruction] = len(self._instructions)
            self._instructions.append(instruction)
        return self._known[instruction]

    def _reserve(self) -> int:
        """A split that `_define` fills in later, so that a loop can lead back to it."""
        self._instructions.append((Operation.END, 0, 0, b""))
        return len(self._instructions) - 1

    def _define(self, reserved: int, preferred: int, other: int) -> int:
        self._instructions[reserved] = Operation.SPLIT, preferred, other, b""
        return reserved

    def _either(self, branches: Sequence[int]) -> int:
        first, *others = branches
        return self._add(Operation.SPLIT, first, other=self._either(others)) if others else first

    def _write(self, text: str, then: int) -> int:
        return self._add(Operation.WRITE, then, text.encode())

    def _piece(self, text: str, then: int) -> int:
        for part in filter(None, reversed(_SPECIAL.split(text))):
            if part == GAP:
                then = self._add(Operation.BLANKS, then, _BLANKS)
            elif part == KEY:
                then = self._add(Operation.NAME, then)
            else:
                then = self._add(Operation.TEXT, then, part.encode())
        return then

    def _members(self, level: Level, entry: int, close: int) -> None:
        after = self._reserve()
        member = self._either([self._value(one, after) for one in level.values])
        quote = '"' * bool(level.keys)
        if level.keys:
            member = self._either([self._key(one, member) for one in level.keys])
        self._define(entry, close, self._write(quote, member) if quote else member)
        self._define(after, close, self._write("," + quote, self._piece(level.separator, member)))

    def _key(self, key: Wrapping, then: int) -> int:
        def close(text: str) -> int:
            return self._add(Operation.END_KEY, self._piece(text + key.after, then))

        return self._string(key, close)

    def _value(self, value: Wrapping, then: int) -> int:
        kind, before, after = value
        if kind in ("true", "false", "null"):
            return self._write(kind, self._piece(before + after, then))
        if kind in ("array", "object"):
            call = self._add(Operation.CALL, self._entries[kind], other=self._piece(after, then))
            return self._write("[" if kind == "array" else "{", self._piece(before, call))
        if kind == "number":
            loop = self._reserve()
            end = self._add(Operation.END_NUMBER, self._piece(after, then))
            self._define(loop, self._add(Operation.COPY, loop, _NUMBER_BYTES), end)
            return self._add(Operation.BEGIN_NUMBER, self._piece(before, loop))

        def close(text: str) -> int:
            return self._write('"', self._piece(text + after, then))

        return self._write('"', self._string(value, close))

    def _string(self, wrapping: Wrapping, close: Callable[[str], int]) -> int:
        """`close` ends the string, and reads a text before the wrapping's own."""
        if wrapping.kind == "padded":
            return self._piece(wrapping.before, self._padded(close))
        if wrapping.kind == "guarded":
            return self._piece(wrapping.before, self._guarded(close))
        if wrapping.kind != "raw":
            return self._piece(wrapping.before + wrapping.kind, self._quoted(wrapping.kind, close))
        loop = self._reserve()
        self._define(loop, self._add(Operation.CHARACTER, loop, _ANY_BYTE), close(""))
        return self._piece(wrapping.before, loop)

    def _padded(self, close: Callable[[str], int]) -> int:
        """A newline at either end is always padding, so a string that has one there needs two."""
        loop, after_newline = self._reserve(), self._reserve()
        closers = self._either([close("\n"), close("")])
        character = self._add(Operation.CHARACTER, loop, _ANY_BYTE, after_newline)
        self._define(loop, character, closers)
        self._define(after_newline, character, close("\n"))
        first = self._add(Operation.CHARACTER, loop, _ANY_BYTE.replace(b"\n", b""))
        return self._either([self._piece("\n", loop), first, close("")])

    def _guarded(self, close: Callable[[str], int]) -> int:
        """It has a state for each beginning of a guard, and none for a whole one."""
        guards = self._style.guards
        begun = sorted({one[:end] for one in guards for end in range(len(one))})
        states = {text: self._reserve() for text in begun}

        def step(text: str) -> int:
            return self._write(json.dumps(text[-1])[1:-1], self._piece(text[-1], states[text]))

        for text, state in states.items():
            # The first character of the guards may also begin one anew.
            longer = {one[: len(text) + 1] for one in guards if one.startswith(text)}
            longer.add(guards[0][0])
            plain = _ANY_BYTE.translate(None, "".join(one[-1] for one in longer).encode())
            others = [close(""), *map(step, sorted(longer & states.keys()))]
            character = self._add(Operation.CHARACTER, states[""], plain)
            self._define(state, character, self._either(others))
        return states[""]

    def _quoted(self, quote: Kind, close: Callable[[str], int]) -> int:
        loop = self._reserve()

        def digits(count: int) -> int:
            return self._add(Operation.COPY, digits(count - 1), _HEX_DIGITS) if count else loop

        escapes = [
            self._add(Operation.COPY, loop, b'"\\bfnrt'),
            self._add(Operation.COPY, digits(4), b"u"),
        ]
        others = [self._add(Operation.COPY, self._either(escapes), b"\\"), close(quote)]
        if quote == "'":
            others.append(self._write("'", self._piece("\\'", loop)))
        if any(one.kind == "'" for one in self._style.array.values):  # Python has `\xa0`.
            others.append(self._write("\\u00", self._piece("\\x", digits(2))))
        plain = _ANY_BYTE[0x20:].translate(None, b"\\" + quote.encode())
        return self._define(loop, self._add(Operation.CHARACTER, loop, plain), self._either(others))
