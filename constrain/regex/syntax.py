"""The pattern parser.

A pattern is first read as ECMA-262, with the lenient forms that engines take outside unicode mode.
At the first thing that ECMA-262 lacks, it is read again from the start as Python, Rust and PCRE
read it. So no pattern is half one and half the other. An opening `(?#python)` or `(?#rust)` names
the one dialect that counts. docs/patterns.md lists the syntax.
"""

import re
from contextlib import suppress
from typing import Literal

from constrain.errors import InvalidSchema, LimitExceeded
from constrain.regex.characters import CharacterClass, Reading
from constrain.regex.scanner import Dialect, NotEcma, Scanner
from constrain.regex.tree import (
    Alternation,
    Anchor,
    LookAround,
    Pattern,
    Place,
    Repeat,
    Sequence,
    Tree,
)
from constrain.support.pausing import may_pause

_MAX_LENGTH = 500_000  # Parsing so many characters takes a second or two.
_MAX_NESTING = 100  # The parser recurses for each group.
_MAX_COUNT_DIGITS = 18  # So that a count fits 64 bits.
_NAMED_DIALECTS: dict[str, Dialect] = {"(?#python)": "python", "(?#rust)": "rust"}
_COUNTS = re.compile(r"\{(?=[\s,]*+[0-9]|,\})\s*+([0-9]*+)\s*+(?:(,)\s*+([0-9]*+)\s*+)?\}")
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_GROUP = re.compile(
    r"\((?:\?(?::|(?P<behind><?)(?P<sign>[=!])"
    r"|<(?P<name>[^\W\d][\w$]*|\$[\w$]*)>|(?:P<|')(?P<foreign_name>[^\W\d]\w*)[>']"
    r"|(?=[A-Za-z]|-[A-Za-z])(?P<on>[A-Za-z]*)(?:-(?P<off>[A-Za-z]*))?(?P<scope>[:)]))|(?![?*]))"
)
_UNSUPPORTED_GROUPS = {
    re.compile(r"\(\?>"): "an atomic group",
    re.compile(r"\(\?\("): "a conditional group",
    re.compile(r"\(\?\|"): "a branch reset group",
    re.compile(r"\(\?(?:R\)|[-+]?[0-9]|&|P>)"): "a recursion",
    re.compile(r"\(\*[A-Za-z:]"): "a control verb",
}
_COMMENT = re.compile(r"\(\?#([^)]*)\)")
_FREE_SPACE = re.compile(r"\s|#(.*)")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_BOUNDARY_KIND = re.compile(r"\\b\{[a-z-]+\}")
_JOINED_SURROGATE = re.compile(
    r"(?<!\\)(?:\\\\)*\\[\ud800-\udfff]|[\ud800-\udbff](?:[\udc00-\udfff]|\\u[dD][c-fC-F])"
    r"|\\u[dD][89abAB]..[\udc00-\udfff]"
)
# A JavaScript literal: no string matches `/^` or `$/`, and few paths end in a repeat and flags.
_BETWEEN_SLASHES = re.compile(
    r"/(?:(?:\^.*|.*(?<!\\)\$)/[a-z]*|.*[])}*+?]/(?:g?i|i?g)m?)", re.DOTALL
)
_MISSPELLED_COUNTS = re.compile(r"\{[0-9]+(?:-|\.\.|[:;])[0-9]+\}")
_ESCAPED_ANCHORS: dict[str, Place] = {"A": "start", "z": "end", "Z": "Z"}
_DOT = CharacterClass(escapes=(".",))
_RETURN, _NEWLINE = CharacterClass(((13, 13),)), CharacterClass(((10, 10),))
# `\R` never splits a carriage return from the newline after it.
_LINE_BREAK = Alternation(
    (
        Sequence((_RETURN, _NEWLINE)),
        Sequence((_RETURN, LookAround(_NEWLINE, behind=False, negated=True))),
        CharacterClass(_RETURN.ranges, ("V",), negated=True),
    )
)

_PYTHON_FLAGS = {re.A: "a", re.I: "i", re.M: "m", re.S: "s", re.X: "x"}


def in_dialect(source: str, dialect: Literal["python", "rust"], flags: str = "") -> str:
    """A pattern that means just what `source` does to one dialect, under its inline `flags`."""
    return f"(?#{dialect}){f'(?{flags})' if flags else ''}{source}"


def python_source(pattern: re.Pattern[str]) -> str:
    """A pattern that means just what a compiled one does, flags included."""
    flags = "".join(letter for flag, letter in _PYTHON_FLAGS.items() if pattern.flags & flag)
    return in_dialect(pattern.pattern, "python", flags)


def without_dialect(source: str) -> str:
    mark = source[: source.find(")") + 1]
    return source.removeprefix(mark) if mark in _NAMED_DIALECTS else source


def parse(source: str, *, ecma_only: bool = False) -> Pattern:
    """Read a pattern. With `ecma_only`, it does not matter what Python's `re` would match."""
    if len(source) > _MAX_LENGTH:
        raise LimitExceeded(f"a pattern is longer than {_MAX_LENGTH:,} characters")
    dialect = _NAMED_DIALECTS.get(source[: source.find(")") + 1], "any")
    with suppress(NotEcma, InvalidSchema):
        return _Parser(source, "ecma").pattern(ecma_only)
    return _Parser(source, dialect).pattern(ecma_only)


class _Parser(Scanner):
    def __init__(self, source: str, dialect: Dialect) -> None:
        super().__init__(source, dialect)
        self.behind = False
        self.has_lazy_repeat = False
        self.names: dict[str, None] = {}

    def pattern(self, ecma_only: bool) -> Pattern:
        if not self.source.isascii() and (joined := _JOINED_SURROGATE.search(self.source)):
            self.position = joined.start()
            self.refuse("a lone surrogate that engines may read together with its neighbour")
        tree = self.choice(0)
        if self.position < len(self.source):
            self.fail("has a ')' that closes nothing")
        self.check_empty_classes()
        if self.dialect == "any":
            self.check_vertical_tabs()
        if _BETWEEN_SLASHES.fullmatch(without_dialect(self.source)):
            self.doubt("a pattern is written without slashes around it")
        costly = frozenset(self.costly_classes)
        return Pattern(
            tree, self.readings(ecma_only), costly, tuple(self.doubts), self.has_lazy_repeat
        )

    def check_empty_classes(self) -> None:
        """ECMA-262's `[]` matches nothing, which the author of `[^][]` cannot have wanted."""
        never = [start for start in self.empty_classes if self.source.startswith("[]", start)]
        if never and self.source.count("]", self.empty_classes[0]) > 1:
            self.position = never[0]
            self.refuse("'[]', which is empty in ECMA-262 and part of a longer class elsewhere")

    def check_vertical_tabs(self) -> None:
        """To PCRE alone `\\v` is any line end, and its own escapes show that it may be meant."""
        letters = {escape[1]: escape.start() for escape in _ESCAPED.finditer(self.source)}
        if "v" in letters and not letters.keys().isdisjoint("ehHQRV"):
            self.position = letters["v"]
            self.refuse_ambiguous("\\v beside escapes of PCRE")

    def readings(self, ecma_only: bool) -> tuple[Reading, ...]:
        if self.dialect == "any":
            return "python", "rust", "pcre"
        if self.dialect != "ecma":
            return (self.dialect,)
        if self.needs_unicode_mode and self.breaks_unicode_mode and not ecma_only:
            return "ecma", "rust"  # Such as `\p{L}\-`, which only other dialects take as it stands.
        return ("ecma",) if ecma_only or self.python_lacks else ("ecma", "python")

    def choice(self, depth: int) -> Tree:
        if depth > _MAX_NESTING:
            raise LimitExceeded(f"a pattern has groups more than {_MAX_NESTING} deep")
        first = len(self.names)
        branches = [self.sequence(depth)]
        # Groups in different branches may share a name.
        of_other_branches: dict[str, None] = {}
        while self.take("|"):
            while len(self.names) > first:
                of_other_branches[self.names.popitem()[0]] = None
            branches.append(self.sequence(depth))
        self.names.update(of_other_branches)
        return Alternation(tuple(branches)) if len(branches) > 1 else branches[0]

    def sequence(self, depth: int) -> Tree:
        parts: list[Tree] = []
        repeatable = False
        source, end = self.source, len(self.source)
        while self.position < end and (symbol := source[self.position]) not in "|)":
            may_pause()
            if self.dialect != "ecma" and self.skip_comment():
                continue
            if symbol in "*+?{" and (counts := self.counts()):
                if not repeatable:
                    self.fail("has nothing to repeat")
                parts.append(self.repeated(parts.pop(), *counts))
                repeatable = False
            elif symbol == "\\" and (quoted := self.quoted()) is not None:
                parts += map(self.single, quoted)
                repeatable |= bool(quoted)
            else:
                part = self.group(depth) if symbol == "(" else self.atom(symbol)
                repeatable = part is not None
                if part is not None:
                    parts.append(part)
        return Sequence(tuple(parts))

    def skip_comment(self) -> bool:
        match = _COMMENT.match(self.source, self.position)
        if not match and "x" in self.flags:
            match = _FREE_SPACE.match(self.source, self.position)
            if match and match[1] is None and match[0] not in " \t\n\r\v\f":
                self.refuse_ambiguous(f"an unescaped {match[0]!r} under the flag x")
        if not match:
            return False
        if (match[1] or "").endswith("\\") and match.end() < len(self.source):
            self.refuse_ambiguous("a comment that ends in a backslash")
        self.position = match.end()
        return True

    def counts(self) -> tuple[int, int | None] | None:
        """Takes a quantifier, unless this is a brace that starts none."""
        if counts := _QUANTIFIERS.get(self.source[self.position]):
            self.position += 1
            return counts
        if not (match := _COUNTS.match(self.source, self.position)):
            return None
        least, comma, most = match.groups("")
        if match[0] != f"{{{least}{comma}{most}}}" and self.dialect != "rust":
            self.refuse_ambiguous("a space in a count")
        if not least:
            self.leave_ecma()
        if max(len(least), len(most)) > _MAX_COUNT_DIGITS:
            raise LimitExceeded(f"a pattern has a count of over {_MAX_COUNT_DIGITS} digits")
        minimum = int(least or 0)
        if most and int(most) < minimum:
            self.fail("has counts out of order")
        self.position = match.end()
        return minimum, int(most) if most else None if comma else minimum

    def repeated(self, part: Tree, minimum: int, maximum: int | None) -> Repeat:
        if isinstance(part, Anchor) or (isinstance(part, LookAround) and part.behind):
            self.fail("repeats an assertion")
        self.breaks_unicode_mode |= isinstance(part, LookAround)
        # A lazy repeat matches the same texts, but a possessive one may match fewer.
        is_lazy = bool(self.take("?"))
        if not is_lazy and self.source.startswith("+", self.position):
            self.refuse("a possessive quantifier")
        is_lazy ^= "U" in self.flags
        self.has_lazy_repeat |= is_lazy
        return Repeat(part, minimum, maximum, is_lazy)

    def atom(self, symbol: str) -> Tree:
        if symbol == "[":
            return self.character_class()
        if symbol == "\\":
            return self.escaped_atom()
        if symbol in "]{}":
            self.breaks_unicode_mode = True
            if symbol == "]" and self.open_elsewhere:
                self.refuse_ambiguous("a ']' that may close a class within a class")
            if symbol == "{" and self.dialect == "rust":
                self.fail("has a '{' that starts no count")
            if _MISSPELLED_COUNTS.match(self.source, self.position):
                self.doubt("braces are text unless their counts have a comma, as in {1,3}")
        if symbol == "\b":
            self.doubt("a pattern has a backspace; in JSON, a word boundary is written \\\\b")
        self.position += 1
        if symbol == ".":
            return CharacterClass(negated=True) if "s" in self.flags else _DOT
        if symbol == "^":
            return self.anchor("line start" if "m" in self.flags else "start")
        if symbol == "$":
            return self.anchor("line end" if "m" in self.flags else "$")
        return self.single(ord(symbol))

    def escaped_atom(self) -> Tree:
        letter = self.source[self.position + 1 : self.position + 2]
        if letter == "b" and (kind := _BOUNDARY_KIND.match(self.source, self.position)):
            self.refuse_ambiguous(kind[0][:100])
        if letter in ("b", "B"):
            self.position += 2
            return self.anchor("b" if letter == "b" else "B", self.class_flags)
        is_name = self.source.startswith("N{", self.position + 1) and not _COUNTS.match(
            self.source, self.position + 2
        )
        if letter not in ("A", "z", "Z", "R", "N") or is_name:
            return self.single(self.escape())
        self.leave_ecma()
        self.position += 2
        if letter == "R":
            self.look_ahead()
            return _LINE_BREAK
        return _DOT if letter == "N" else self.anchor(_ESCAPED_ANCHORS[letter])

    def anchor(self, place: Place, flags: str = "") -> Anchor:
        if place not in ("start", "line start"):
            self.look_ahead()
        return Anchor(place, flags)

    def look_ahead(self) -> None:
        if self.behind:
            self.refuse("an assertion that looks ahead inside a look-behind")

    def group(self, depth: int) -> Tree | None:
        """None for a group such as `(?i)`, which sets flags for the rest of the one around it."""
        match = _GROUP.match(self.source, self.position)
        if not match or match[0] == "(?R)":
            if self.source.startswith("(?P=", self.position):
                self.refuse_back_reference()
            for opening, feature in _UNSUPPORTED_GROUPS.items():
                if opening.match(self.source, self.position):
                    self.refuse(feature)
            self.fail("has an unknown kind of group")
        outer_flags, outer_behind = self.flags, self.behind
        if match["scope"]:
            self.change_flags(match["on"], match["off"] or "", scoped=match["scope"] == ":")
        if name := match["name"] or match["foreign_name"]:
            if match["foreign_name"]:
                self.leave_ecma()
            if name in self.names:
                self.refuse(f"two groups named {name!r}")
            self.names[name] = None
            self.python_lacks = True
        if match["sign"] and not match["behind"]:
            self.look_ahead()
        self.position = match.end()
        if match["scope"] == ")":
            return None
        self.behind |= bool(match["behind"])
        part = self.choice(depth + 1)
        self.behind = outer_behind
        if self.flags is not outer_flags:
            self.set_flags(outer_flags)
        if not self.take(")"):
            self.fail("has a '(' that is never closed")
        if match["sign"]:
            return LookAround(part, bool(match["behind"]), match["sign"] == "!")
        return Sequence((part,))

    def change_flags(self, on: str, off: str, *, scoped: bool) -> None:
        if not scoped or not set(on + off) <= set("ims"):
            self.leave_ecma()
        if unknown := (set(on) - set("aimsuxU")) | (set(off) - set("imsuxU")):
            self.refuse(f"the unsupported flag {min(unknown)!r}")
        if on.count("x") > 1:
            self.refuse_ambiguous("the flag 'xx'")
        # Rust's `-u` is Python's `a`.
        added = set(on + "a" * ("u" in off))
        if added & set(off) or {"a", "u"} <= added:
            self.fail("has flags that contradict each other")
        removed = set(off + "au" * bool(added & {"a", "u"}))
        self.set_flags(self.flags - removed | added)
