"""The structure of a pattern, for final validation.

This is a second reader of the syntax in docs/patterns.md, written apart from the compiler's so that
each checks the other. It tries ECMA-262 first, and then the syntax of Python, Rust and PCRE. It
leaves to the compiler the refusal of what those three read differently.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass

from constrain.schema.validation.pattern_characters import Character
from constrain.schema.validation.pattern_tokens import (
    ESCAPE,
    QUOTATION,
    Unreadable,
    read_class,
    read_escape,
)


@dataclass(frozen=True, eq=False)
class Anchor:
    source: str
    flags: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Branches:
    branches: list[list["Node"]]


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int
    most: float


@dataclass(frozen=True, eq=False)
class Look:
    body: Branches
    ahead: bool
    negated: bool


Node = Character | Anchor | Branches | Repeat | Look


@dataclass(frozen=True)
class Tree:
    root: Branches
    dialects: tuple[str, ...]
    """A text matches if it does in each of these."""
    has_flags: bool


_DEEPEST = 110  # A little deeper than the compiler allows, and within Python's recursion limit.
_TOKEN = r"""
    %s
  | (?P<open>\((?:\?(?::|<?[=!]|<[^<>]+>)|(?!\?)))
  | (?P<flags>\(\?(?P<on>[ims]*)-?(?P<off>[ims]*):)
  | (?P<close>\)) | (?P<bar>\|) | (?P<anchor>[$^]|\\[bB]) | (?P<class>\[)
  | (?P<repeat>(?P<sign>[*+?])\?? | \{(?P<counts>[0-9]{1,18},?[0-9]{0,18})\}\??)
  | (?P<reference>\\(?![1-3][0-7]{2})[1-9])
  | (?P<escape>%s) | (?P<plain>(?!\{,[0-9]*\})[^\\(])
"""
_FOREIGN_TOKEN = rf"""
    {QUOTATION} | (?P<comment>\(\?\#[^)]*\)) | (?P<named>\(\?(?:P<\w+>|'\w+'))
  | (?P<foreign_flags>\(\?(?P<foreign_on>[aimsuxU]*)-?(?P<foreign_off>[imsuxU]*)[:)])
  | (?P<foreign_anchor>\\[AzZ]) | (?P<line_break>\\R) | (?P<no_newline>\\N(?!\{{[a-zA-Z]))
  | (?P<foreign_repeat>\{{(?P<foreign_counts>,|\s*+(?=[,\s]*+[0-9])[0-9]{{0,18}}\s*+
        (?:,\s*+[0-9]{{0,18}}\s*+)?)\}}\??)
"""
_TOKENS = {
    True: re.compile(_TOKEN % ("(?!)", ESCAPE), re.VERBOSE | re.DOTALL),
    False: re.compile(_TOKEN % (_FOREIGN_TOKEN, ESCAPE), re.VERBOSE | re.DOTALL),
}
_FREE_SPACE = re.compile(r"(?:[ \t-\r]|#.*)*")
_NAMED_DIALECT = re.compile(r"\(\?#(python|rust)\)")
# To ECMA-262 these are whole classes. A stray `]` after one shows that they were meant to go on.
_CUT_SHORT = re.compile(r"\A\[\^?\]|(?<!\\)(?:\\\\)*\[:\^?[a-z]+:\]\Z")
_LINE_BREAK = r"\r\n|(?!\r\n)[\n-\r\x85\u2028\u2029]"


def parse(pattern: str) -> Tree:
    """Raises `Unreadable`, also for back-references and very deep nesting."""
    with suppress(Unreadable):
        return _Reader(pattern, ("ecma",)).read()
    named = _NAMED_DIALECT.match(pattern)
    return _Reader(pattern, (named[1],) if named else ("python", "rust", "pcre")).read()


class _Reader:
    def __init__(self, pattern: str, dialects: tuple[str, ...]) -> None:
        self._pattern = pattern
        self._dialects = dialects
        self._ecma = dialects == ("ecma",)
        self._position = 0
        self._flags: frozenset[str] = frozenset()
        self._has_flags = False
        self._class_cut_short = False
        # For each open group: how it opened, the flags outside it, and its branches so far.
        self._groups = [("", self._flags, Branches([[]]))]

    def read(self) -> Tree:
        while self._position < len(self._pattern):
            token = _TOKENS[self._ecma].match(self._pattern, self._position)
            if token is None or len(self._groups) > _DEEPEST:
                raise Unreadable(f"offset {self._position} cannot be read")
            self._position = token.end()
            nodes = self._nodes(token)
            self._groups[-1][2].branches[-1] += nodes
            if "x" in self._flags and (space := _FREE_SPACE.match(self._pattern, self._position)):
                self._position = space.end()
        if len(self._groups) > 1:
            raise Unreadable("a group is never closed")
        return Tree(self._groups[0][2], self._dialects, self._has_flags)

    def _nodes(self, token: re.Match[str]) -> list[Node]:
        """What a token adds to the current branch, once it has opened or closed any group."""
        kind, text = (token.lastgroup or "").removeprefix("foreign_"), token[0]
        prefix = "foreign_" if kind != token.lastgroup else ""
        branches = self._groups[-1][2].branches
        if kind in ("open", "named", "flags") and not text.endswith(")"):
            self._groups.append((text, self._flags, Branches([[]])))
        match kind:
            case "flags":
                self._change_flags(token[f"{prefix}on"], token[f"{prefix}off"])
            case "bar":
                branches.append([])
            case "close" if len(self._groups) > 1:
                opening, self._flags, body = self._groups.pop()
                look = Look(body, ahead="<" not in opening, negated="!" in opening)
                return [look if opening[-1] in "=!" else body]
            case "repeat" if branches[-1] and not isinstance(branches[-1][-1], Repeat):
                counts = _counts(token["sign"] or token[f"{prefix}counts"])
                return [Repeat(branches[-1].pop(), *counts)]
            case "close" | "repeat" | "reference":
                raise Unreadable(f"the {text} before offset {self._position} cannot be read")
            case "anchor":
                return [Anchor(text, self._flags)]
            case "line_break":
                return [parse(_LINE_BREAK).root]
            case "no_newline":
                return [self._one(".")]
            case "quoted":
                return [self._one(ord(each)) for each in token["quoted"]]
            case "escape":
                return [self._one(read_escape(text, ecma=self._ecma))]
            case "class":
                return [self._class(token.start())]
            case "plain" if text == ".":
                return [Character(negated=True) if "s" in self._flags else self._one(".")]
            case "plain":
                if text == "]" and self._class_cut_short:
                    raise Unreadable("a class goes on past its first ]")
                return [self._one(ord(text))]
        return []

    def _one(self, member: int | str) -> Character:
        if isinstance(member, str):
            return Character(sets=(member,), flags=self._flags)
        return Character(((member, member),), flags=self._flags)

    def _class(self, start: int) -> Character:
        character, self._position = read_class(self._pattern, start, self._flags, ecma=self._ecma)
        written = self._pattern[start : self._position]
        if self._ecma and (found := _CUT_SHORT.search(written)):
            self._class_cut_short |= found.start() > 0 or len(written) <= 3
        return character

    def _change_flags(self, on: str, off: str) -> None:
        self._has_flags = True
        flags = self._flags.difference(off).union(on)
        if "u" in on:
            flags -= {"a"}
        elif "a" in on or "u" in off:
            flags = flags - {"u"} | {"a"}
        self._flags = flags


def _counts(text: str) -> tuple[int, float]:
    text = {"*": "0,", "+": "1,", "?": "0,1"}.get(text, text)
    least, comma, most = (part.strip() for part in text.partition(","))
    counts = int(least or 0), int(most) if most else math.inf if comma else int(least)
    if counts[0] > counts[1]:
        raise Unreadable("counts are out of order")
    return counts


def path_bits(node: Node, length: int) -> float:
    """Bound log2 of the paths that a backtracking matcher may try from one place in a text."""
    match node:
        case Branches(branches):
            worst = max(sum(path_bits(each, length) for each in branch) for branch in branches)
            return worst + math.log2(len(branches))
        case Repeat(Character(), least, most):
            return math.log2(min(most - least, length) + 1)
        case Repeat(body, _, most):
            # On some nested loops that can match nothing, `regress` never ends, however short the
            # text. So no repeated group is trusted.
            return path_bits(body, length) + 1 if most <= 1 else math.inf
        case Look(body):
            return path_bits(body, length) + 1
    return 0
