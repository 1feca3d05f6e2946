"""The lower half of the pattern parser: escapes and classes, which stand for one character."""

import re
import unicodedata
from typing import Literal, NoReturn

from constrain.errors import InvalidSchema, LimitExceeded, UnsupportedSchema
from constrain.regex.characters import LAST, POSIX_CLASSES, CharacterClass, union
from constrain.regex.engines import knows_property

Dialect = Literal["ecma", "python", "rust", "any"]
"""`any` has all the syntax of Python, Rust and PCRE, except where they read it differently."""

Member = int | str
"""A character's code, or an escape of a `CharacterClass`."""

# Each use copies hundreds of ranges, and each name takes a pass over all of Unicode.
_MAX_PROPERTIES = 10_000
_MAX_PROPERTY_NAMES = 200
_OCTAL_DIGITS = tuple("01234567")
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\(?:x(?P<byte>{_HEX}{{2}})"
    rf"|u(?P<high>[dD][89abAB]{_HEX}{{2}})\\u(?P<low>[dD][c-fC-F]{_HEX}{{2}})"
    rf"|u(?P<unit>{_HEX}{{4}})|u\{{(?P<point>{_HEX}+)\}}|c(?P<control>[A-Za-z])"
    rf"|(?:[xU]\{{|N\{{U\+)(?P<braced>{_HEX}+)\}}|U(?P<long>{_HEX}{{8}})"
    r"|(?P<octal>[0-3][0-7]{2}|[0-7]{1,2})|o\{(?P<braced_octal>[0-7]+)\}"
    r"|N\{(?P<name>[A-Za-z][ -z]*)\}|(?P<property>[pP](?:\{[^}]*\}|[A-Za-z]))|(?P<other>.))",
    re.DOTALL,
)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[:(\^?)([A-Za-z]+):\]")
_NESTED_CLASS = re.compile(r"\[(?!\^?\])(?:[^\[\]\\]|\\.)+\](?P<quantifier>[*+?{])?", re.DOTALL)
_PROPERTY_NAME = re.compile(r"[A-Za-z][\w =:.-]{0,80}", re.ASCII)
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8}
_FOREIGN_LETTERS: dict[str, Member] = {"a": 7, "e": 27, "h": "h", "H": "H", "V": "V"}
_SURROGATES = range(0xD800, 0xE000)
_HALF_A_PAIR = "half a pair of surrogates matches nothing; write the character, as in \\u{1F600}"
_HYPHEN = "-"
"""An unescaped hyphen in a class, until it is known whether it makes a range."""


class NotEcma(Exception):
    """Ends the attempt to read a pattern as ECMA-262."""


class Scanner:
    """A place in a pattern, the flags in force there, and what the syntax so far has shown."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.position = 0
        self.flags: frozenset[str] = frozenset()
        self.class_flags = ""
        self.costly_classes: set[CharacterClass] = set()
        self.python_lacks = False
        self.needs_unicode_mode = False
        self.breaks_unicode_mode = False
        # Whether some class would go on past its `]` in another dialect.
        self.open_elsewhere = False
        self.empty_classes: list[int] = []
        self.doubts: dict[str, None] = {}
        self._properties: set[str] = set()
        self._property_count = 0

    def fail(self, fault: str) -> NoReturn:
        raise InvalidSchema(f"{self._named()} {fault}, at offset {self.position}")

    def refuse(self, feature: str) -> NoReturn:
        raise UnsupportedSchema(f"{self._named()} has {feature}, at offset {self.position}")

    def refuse_ambiguous(self, feature: str) -> NoReturn:
        self.leave_ecma()
        self.refuse(f"{feature}, which regex dialects read differently")

    def doubt(self, message: str) -> None:
        self.doubts[message] = None

    def leave_ecma(self) -> None:
        if self.dialect == "ecma":
            raise NotEcma

    def _named(self) -> str:
        return f"the pattern {self.source[:200]!r}{'...' if len(self.source) > 200 else ''}"

    def take(self, text: str) -> bool:
        found = self.source.startswith(text, self.position)
        self.position += len(text) * found
        return found

    def set_flags(self, flags: frozenset[str]) -> None:
        self.flags = flags
        self.class_flags = "".join(sorted(flags.intersection("aiu")))

    def single(self, member: Member) -> CharacterClass:
        if isinstance(member, str):
            return self._noted(CharacterClass((), (member,), False, self.class_flags))
        if member in _SURROGATES:
            self.doubt(_HALF_A_PAIR)
        written = CharacterClass(((member, member),), (), False, self.class_flags)
        return self._noted(written) if self.class_flags else written

    def _noted(self, written: CharacterClass) -> CharacterClass:
        if written.escapes or "i" in written.flags:
            self.costly_classes.add(written)
        return written

    def quoted(self) -> list[Member] | None:
        """The characters of a `\\Q...\\E`, if one starts here."""
        if not (match := _QUOTED.match(self.source, self.position)):
            return None
        self.leave_ecma()
        self.position = match.end()
        return list(map(ord, match[1]))

    def escape(self, *, in_class: bool = False) -> Member:
        if not (match := _ESCAPE.match(self.source, self.position)):
            self.fail("ends in a backslash")
        member = self._escaped(match, in_class)
        if isinstance(member, int) and member > LAST:
            self.fail("has a character past U+10FFFF")
        self.position = match.end()
        return member

    def _escaped(self, match: re.Match[str], in_class: bool) -> Member:
        kind, text = match.lastgroup, match[match.lastindex or 0]
        if kind == "other":
            return self._escaped_character(text, in_class)
        if kind in ("byte", "unit"):
            return int(text, 16)
        if kind == "octal" and text[0] == "0":
            self.breaks_unicode_mode |= len(text) > 1
            return int(text, 8)
        if kind == "octal" and len(text) < 3 and not in_class:
            self.refuse_back_reference()
        if kind == "octal" and text[0] > "3" and self.source.startswith(_OCTAL_DIGITS, match.end()):
            self.refuse_ambiguous("an octal escape past \\377")
        self.python_lacks = True
        if kind == "control":
            return ord(text) % 32
        self.needs_unicode_mode = True
        if kind == "property":
            return self._property(text)
        if kind == "low":
            if self.dialect == "python":
                self.refuse_ambiguous("a pair of surrogates")
            return 0x10000 + (int(match["high"], 16) - 0xD800 << 10) + int(text, 16) - 0xDC00
        if kind != "point":
            self.leave_ecma()
        if kind == "name":
            try:
                return ord(unicodedata.lookup(text))
            except (KeyError, TypeError):  # Some names stand for several characters.
                self.fail(f"has the unknown character name {text!r}")
        return int(text, 8 if kind in ("octal", "braced_octal") else 16)

    def refuse_back_reference(self) -> NoReturn:
        self.refuse("a back-reference, which no finite automaton can enforce")

    def _escaped_character(self, symbol: str, in_class: bool) -> Member:
        if symbol in "dDwWsS":
            return symbol
        if symbol in _CONTROLS:
            return _CONTROLS[symbol]
        if symbol.isascii() and symbol.isalnum():
            self.leave_ecma()
            if symbol in _FOREIGN_LETTERS:
                return _FOREIGN_LETTERS[symbol]
            if symbol in "89gk" and not in_class:
                self.refuse_back_reference()
            fault = "incomplete" if symbol in "copuxPU" else "unsupported"
            self.refuse(f"the {fault} escape \\{symbol}")
        if symbol in "<>" and not in_class and self.dialect in ("rust", "any"):
            self.refuse_ambiguous(f"\\{symbol}")
        self.breaks_unicode_mode |= symbol not in "^$\\.*+?()[]{}|/" + "-" * in_class
        return ord(symbol)

    def _property(self, text: str) -> str:
        letter, written = text[0], text[2:-1] if text[1] == "{" else text[1]
        name = written.removeprefix("^").replace("L&", "LC")
        self._properties.add(name)
        self._property_count += 1
        # Engines copy a property's ranges each time that it is named.
        if self._property_count > _MAX_PROPERTIES or len(self._properties) > _MAX_PROPERTY_NAMES:
            raise LimitExceeded("a pattern has too many properties")
        plain = _PROPERTY_NAME.fullmatch(name)
        in_ecma = plain and knows_property("ecma", name)
        if not in_ecma or text[1:] != f"{{{name}}}":
            self.leave_ecma()
        if not (in_ecma or (plain and knows_property("rust", name))):
            self.refuse(f"the unknown property \\{text[:100]}")
        return f"{letter.swapcase() if written.startswith('^') else letter}{{{name}}}"

    def character_class(self) -> CharacterClass:
        start = self.position
        self.position += 1
        negated = self.take("^")
        written: list[Member] = []
        if self.dialect != "ecma" and self.take("]"):
            written.append(ord("]"))
            if self.dialect != "python" and re.match("-[^]]", self._next(2)):
                self.refuse_ambiguous("a range that starts with an unescaped ']'")
        while not self.take("]"):
            written += self._class_members(start)
        if not written:
            self.python_lacks = self.open_elsewhere = True
            self.empty_classes.append(start)
        ranges, escapes = self._joined(written)
        if (bare := _POSIX_CLASS.match(self.source, start)) and bare[2] in POSIX_CLASSES:
            self.doubt(f"{bare[0]} is a set of those characters; the POSIX class is [{bare[0]}]")
        if ranges and not negated and all(end in _SURROGATES for pair in ranges for end in pair):
            self.doubt(_HALF_A_PAIR)
        return self._noted(CharacterClass(union(ranges), escapes, negated, self.class_flags))

    def _next(self, count: int) -> str:
        return self.source[self.position : self.position + count]

    def _class_members(self, start: int) -> list[Member]:
        if self.position == len(self.source):
            self.fail("has a '[' that is never closed")
        symbol = self.source[self.position]
        if symbol == "\\":
            quoted = self.quoted()
            return [self.escape(in_class=True)] if quoted is None else quoted
        if symbol == "[" and (posix := self._bracket_in_class()):
            return [posix]
        if self.dialect in ("rust", "any"):
            if (operator := self._next(2)) in ("&&", "--", "~~"):
                self.refuse_ambiguous(f"the set operator {operator!r} in a class")
            if "x" in self.flags and (symbol.isspace() or symbol == "#"):
                # Rust skips it. If nothing else is there, Rust cannot have been meant.
                alone = self.source[start : self.position + 2] == f"[{symbol}]"
                if self.dialect == "rust" or not alone:
                    self.refuse_ambiguous(f"an unescaped {symbol!r} in a class under the flag x")
                self.open_elsewhere = True
        elif self._next(2) == "&&" and self._next(3) != "&&]" and self.position > start + 1:
            self.doubt("'&&' in a class is an ampersand, not an intersection")
        self.position += 1
        return [_HYPHEN if symbol == "-" else ord(symbol)]

    def _bracket_in_class(self) -> str | None:
        """A POSIX class, or None where the `[` is only a character."""
        match = _POSIX_CLASS.match(self.source, self.position)
        if match and self.dialect != "ecma":
            if self.dialect == "python":
                self.refuse(f"the POSIX class {match[0]}, which Python's re does not know")
            if match[2] not in POSIX_CLASSES:
                self.refuse(f"the unknown POSIX class {match[0][:100]}")
            self.position = match.end()
            return f"{'C' if match[1] else 'c'}{{{match[2]}}}"
        if self.dialect == "rust":
            self.refuse_ambiguous("a class within a class")
        if self.dialect != "python":
            # Rust nests classes. But `[[]` is how others write a bracket, and no part of a class
            # takes a quantifier, so ECMA-262 keeps `[[a-z]*]`.
            nested = _NESTED_CLASS.match(self.source, self.position)
            if match or (nested and (self.dialect == "any" or not nested["quantifier"])):
                self.open_elsewhere = True
        return None

    def _joined(self, written: list[Member]) -> tuple[list[tuple[int, int]], tuple[str, ...]]:
        """The ranges and the escapes among a class's members."""
        ranges: list[tuple[int, int]] = []
        singles: list[Member] = []
        plain = [ord("-") if member == _HYPHEN else member for member in written]
        index = 0
        while index < len(written):
            low, size = plain[index], 1
            if index + 2 < len(written) and written[index + 1] == _HYPHEN:
                high = plain[index + 2]
                if isinstance(low, int) and isinstance(high, int):
                    if low > high:
                        self.fail("has a range out of order")
                    ranges.append((low, high))
                    index += 3
                    continue
                if isinstance(low, int) and str(high)[0] in "cC":
                    self.refuse_ambiguous("a range that ends in a POSIX class")
                # The hyphen is itself, as in `[\w-.]`. ECMA-262 takes the next member with it.
                self.breaks_unicode_mode = True
                if written[index + 2] == _HYPHEN and index + 3 < len(written):
                    self.refuse_ambiguous("the set operator '--' in a class")
                size = 3 if self.dialect == "ecma" else 2
            singles += plain[index : index + size]
            index += size
        ranges += [(member, member) for member in singles if isinstance(member, int)]
        return ranges, tuple(dict.fromkeys(each for each in singles if isinstance(each, str)))
