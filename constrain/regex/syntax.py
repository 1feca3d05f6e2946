"""A parser for ECMA-262 patterns, with the lenient forms that engines take outside unicode mode."""

import re
import warnings
from contextlib import nullcontext
from typing import NamedTuple, NoReturn

import regress

from constrain.errors import InvalidSchema, LimitExceeded, UnsupportedSchema
from constrain.regex.characters import CharacterClass, union


class Sequence(NamedTuple):
    parts: tuple["Tree", ...]


class Choice(NamedTuple):
    branches: tuple["Tree", ...]


class Repeat(NamedTuple):
    part: "Tree"
    minimum: int
    maximum: int | None


class Anchor(NamedTuple):
    symbol: str
    """One of `^`, `$`, `b` and `B`."""


class LookAround(NamedTuple):
    part: "Tree"
    behind: bool
    negated: bool


Tree = CharacterClass | Sequence | Choice | Repeat | Anchor | LookAround


class Pattern(NamedTuple):
    tree: Tree
    ecma_only: bool
    """Whether it has syntax that Python's `re` lacks."""
    escaped_classes: frozenset[CharacterClass]
    extra_work: int
    """What `re` and `regress` took to read it, if they had to, in the units of `Limits.work`."""


_MAX_LENGTH = 500_000
_MAX_EXTRA_WORK = 1_000_000
_MAX_NESTING = 100
_MAX_COUNT_DIGITS = 18
_COUNTS = re.compile(r"\{([0-9]+)(?:(,)([0-9]*))?\}")
_PYTHON_COUNTS = re.compile(r"\{,[0-9]*\}")
_GROUP = re.compile(r"\((?:\?(?:(:)|(<?)([=!])|<([^\W\d][\w$]*|\$[\w$]*)>|(.?)))?", re.DOTALL)
_ESCAPE = re.compile(
    r"\\(?:x(?P<byte>[0-9a-fA-F]{2})"
    r"|u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|u(?P<unit>[0-9a-fA-F]{4})|u\{(?P<point>[0-9a-fA-F]+)\}|c(?P<control>[A-Za-z])"
    r"|(?P<property>[pP]\{[^}]*\})|(?P<octal>0[0-7]{0,2})|(?P<other>.))",
    re.DOTALL,
)
_JOINED_SURROGATE = re.compile(
    r"(?<!\\)(?:\\\\)*\\[\ud800-\udfff]|[\ud800-\udbff](?:[\udc00-\udfff]|\\u[dD][c-fC-F])"
    r"|\\u[dD][89abAB]..[\udc00-\udfff]"
)
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_DOT = CharacterClass(escapes=(".",))


def parse(source: str, *, ecma_only: bool = False) -> Pattern:
    """Read a pattern. Unless it is `ecma_only`, Python's `re` may not read it as something else."""
    if len(source) > _MAX_LENGTH:
        raise LimitExceeded(f"a pattern is longer than {_MAX_LENGTH:,} characters")
    parser = _Parser(source)
    if not source.isascii() and _JOINED_SURROGATE.search(source):
        parser.refuse("a lone surrogate that engines may read together with its neighbour")
    tree = parser.choice(0)
    if parser.position < len(source):
        parser.fail("has a ')' that closes nothing")
    extra_work = 2 * len(source) + parser.foreign_work if parser.foreign else 0
    if extra_work > _MAX_EXTRA_WORK:
        raise LimitExceeded("a pattern has too many wide classes or properties")
    if parser.needs_unicode_mode:
        _check_unicode_mode(source)
    if parser.foreign and not ecma_only and _python_reads(source):
        raise UnsupportedSchema(
            f"ECMA-262 and Python read {parser.foreign} differently in {_named(source)}"
        )
    ecma_only |= bool(parser.foreign)
    return Pattern(tree, ecma_only, frozenset(parser.escaped_classes), extra_work)


def _named(source: str) -> str:
    return f"the pattern {source[:200]!r}{'...' if len(source) > 200 else ''}"


def _check_unicode_mode(source: str) -> None:
    try:
        # Syntax is all that matters here, and `regress` recurses once for each branch.
        regress.Regex(re.sub(r"(\\.)|\|", lambda match: match[1] or "~", source), "u")
    except (regress.RegressError, UnicodeError) as error:
        raise UnsupportedSchema(
            f"{_named(source)} needs unicode mode, but is not valid in it: {error}"
        ) from None


def _python_reads(source: str) -> bool:
    # Catching warnings affects every thread, so it is done only where `re` may give one.
    may_warn = any(mark in source for mark in ("[[", "--", "&&", "~~", "||"))
    with warnings.catch_warnings(action="ignore") if may_warn else nullcontext():
        try:
            re.compile(source)
        except (re.error, OverflowError):
            return False
    return True


def _single(code: int) -> CharacterClass:
    return CharacterClass(((code, code),))


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.foreign = ""
        self.needs_unicode_mode = False
        self.behind = False
        self.names: set[str] = set()
        self.escaped_classes: set[CharacterClass] = set()
        self.foreign_work = 0

    def fail(self, fault: str) -> NoReturn:
        raise InvalidSchema(f"{_named(self.source)} {fault}, at offset {self.position}")

    def refuse(self, feature: str) -> NoReturn:
        raise UnsupportedSchema(f"{_named(self.source)} has {feature}")

    def take(self, text: str) -> bool:
        found = self.source.startswith(text, self.position)
        self.position += len(text) * found
        return found

    def choice(self, depth: int) -> Tree:
        if depth > _MAX_NESTING:
            raise LimitExceeded(f"a pattern has groups more than {_MAX_NESTING} deep")
        branches = [self.sequence(depth)]
        while self.take("|"):
            branches.append(self.sequence(depth))
        return Choice(tuple(branches)) if len(branches) > 1 else branches[0]

    def sequence(self, depth: int) -> Tree:
        parts = []
        source, end = self.source, len(self.source)
        while self.position < end and (symbol := source[self.position]) not in "|)":
            part = self.atom(symbol, depth)
            if self.position < end and source[self.position] in "*+?{":
                part = self.quantified(part)
            parts.append(part)
        return Sequence(tuple(parts))

    def quantified(self, part: Tree) -> Tree:
        counts: tuple[int, int | None] | None = _QUANTIFIERS.get(self.source[self.position])
        if counts:
            self.position += 1
        elif match := _COUNTS.match(self.source, self.position):
            least, comma, most = match.groups()
            if max(len(least), len(most or "")) > _MAX_COUNT_DIGITS:
                raise LimitExceeded(f"a pattern has a count of over {_MAX_COUNT_DIGITS} digits")
            counts = int(least), int(most) if most else None if comma else int(least)
            if most and int(most) < int(least):
                self.fail("has counts out of order")
            self.position = match.end()
        else:
            return part
        if isinstance(part, Anchor) or (isinstance(part, LookAround) and part.behind):
            self.fail("repeats an assertion")
        self.take("?")  # A lazy repeat matches the same texts.
        return Repeat(part, *counts)

    def atom(self, symbol: str, depth: int) -> Tree:
        if symbol not in "^$.([\\*+?{":
            self.position += 1
            return _single(ord(symbol))
        if symbol == "(":
            return self.group(depth)
        if symbol == "[":
            return self.noted(self.character_class())
        if symbol == "\\":
            following = self.source[self.position + 1 : self.position + 2]
            if following in ("b", "B"):
                self.position += 2
                return self.anchor(following)
            if following and following in "123456789k":
                self.refuse("a back-reference, which no finite automaton can enforce")
            return self.noted(self.escape())
        if symbol in "*+?" or _COUNTS.match(self.source, self.position):
            self.fail("has nothing to repeat")
        if symbol == "{" and (counts := _PYTHON_COUNTS.match(self.source, self.position)):
            self.foreign = counts[0]
        self.position += 1
        return (
            _DOT if symbol == "." else _single(ord("{")) if symbol == "{" else self.anchor(symbol)
        )

    def noted(self, written: CharacterClass) -> CharacterClass:
        if written.escapes:
            self.escaped_classes.add(written)
        return written

    def anchor(self, symbol: str) -> Anchor:
        if self.behind and symbol != "^":
            self.refuse("an assertion that looks ahead inside a look-behind")
        return Anchor(symbol)

    def group(self, depth: int) -> Tree:
        match = _GROUP.match(self.source, self.position)
        assert match
        _, behind, sign, name, unknown = match.groups()
        if unknown is not None:
            if re.match(r"\(\?[ims]*-?[ims]+:", self.source[self.position :]):
                self.refuse("a group with flags")
            self.fail("has a kind of group that ECMA-262 lacks")
        if name in self.names:
            self.refuse(f"two groups named {name!r}")
        if name:
            self.names.add(name)
            self.foreign = match[0]
        if sign and self.behind and not behind:
            self.refuse("an assertion that looks ahead inside a look-behind")
        self.position = match.end()
        outside, self.behind = self.behind, self.behind or bool(behind)
        part = self.choice(depth + 1)
        self.behind = outside
        if not self.take(")"):
            self.fail("has a '(' that is never closed")
        return LookAround(part, bool(behind), sign == "!") if sign else Sequence((part,))

    def character_class(self) -> CharacterClass:
        start = self.position
        self.position += 1
        negated = self.take("^")
        parts = []
        while not self.take("]"):
            parts.append(low := self.class_member())
            if self.source.startswith("-]", self.position) or not self.take("-"):
                continue
            high = self.class_member()
            if low.escapes or high.escapes:
                parts += [_single(ord("-")), high]
            elif low.ranges > high.ranges:
                self.fail("has a range out of order")
            else:
                first, last = low.ranges[0][0], high.ranges[0][0]
                # `re` visits each character of a range, as far as the 65,536th.
                self.foreign_work += min(last - first, 0xFFFF) // 20
                parts.append(CharacterClass(((first, last),)))
        if not parts:
            self.foreign = self.source[start : self.position]
        ranges = union(pair for part in parts for pair in part.ranges)
        # It also lays out a table of all those characters for a class that goes beyond Latin-1.
        self.foreign_work += 50 if ranges and ranges[-1][1] > 0xFF else 0
        escapes = dict.fromkeys(name for part in parts for name in part.escapes)
        return CharacterClass(ranges, tuple(escapes), negated)

    def class_member(self) -> CharacterClass:
        if self.position == len(self.source):
            self.fail("has a '[' that is never closed")
        if self.source[self.position] == "\\":
            return self.escape()
        self.position += 1
        return _single(ord(self.source[self.position - 1]))

    def escape(self) -> CharacterClass:
        match = _ESCAPE.match(self.source, self.position)
        if not match:
            self.fail("ends in a backslash")
        self.position = match.end()
        kind, text = match.lastgroup, match[match.lastindex or 0]
        if kind in ("byte", "unit", "octal"):
            return _single(int(text, 8 if kind == "octal" else 16))
        if kind == "other":
            if text in "dDwWsS":
                return CharacterClass(escapes=(text,))
            if text in "123456789c":
                self.refuse(f"the legacy escape {match[0]}")
            if text.isascii() and text.isalpha() and text not in _CONTROLS:
                self.foreign = match[0]
            return _single(_CONTROLS.get(text, ord(text)))
        if kind == "control":
            self.foreign = match[0]
            return _single(ord(text) % 32)
        # Python reads a pair as two lone surrogates, which no valid text has.
        self.foreign = match[0]
        self.needs_unicode_mode = True
        # `regress` copies a property's ranges each time that it is named.
        self.foreign_work += 100 if kind == "property" else 0
        if kind == "low":
            return _single(
                0x10000 + (int(match["high"], 16) - 0xD800 << 10) + int(text, 16) - 0xDC00
            )
        return CharacterClass(escapes=(text,)) if kind == "property" else _single(int(text, 16))
