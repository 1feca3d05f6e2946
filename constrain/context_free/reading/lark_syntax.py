"""The definitions of a Lark grammar as they are written, before any name is looked up."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from constrain.context_free.form import (
    Characters,
    Complement,
    Document,
    Expression,
    Intersection,
    Literal,
    Pattern,
    Place,
    Reference,
    Repeat,
    Sequence,
    Stretch,
    any_token_but,
    choice,
    sequence,
)
from constrain.context_free.reading.cursor import SourceText, Word
from constrain.context_free.reading.lark_library import COMMON
from constrain.errors import InvalidSchema, UnsupportedSchema
from constrain.limits import Limits
from constrain.regex.characters import CharacterClass, members
from constrain.regex.languages import parsed, writable
from constrain.regex.syntax import in_dialect
from constrain.replies.styles.fitting import Writing
from constrain.schema.warning import warn

_COMMENT = r"(?://|\#)[^\n]*+"
_BLANK_LINES = rf"(?:\s++|{_COMMENT})*+"
_WORDS = (
    r"(?P<name>[A-Za-z_](?:\w|-(?!>))*+)"
    r'|(?P<string>"(?:[^"\\\n]|\\.)*+"(?:i(?!\w))?)'
    r"|(?P<pattern>/(?:[^/\\]|\\[\s\S])++/[imslux]*+)"
    r"|(?P<counts>\{\s*+(?:\d++\s*+(?:,\s*+\d*+)?|,\s*+\d++)\s*+\})"
    r"|(?P<tilde_counts>~\s*+\d++(?:\s*+\.\.\s*+\d++)?)"
    r"|(?P<number>-?\d++(?:\.\d++)?)"
    r"|(?P<token><\[[^\]>]*+\]>|<[^<>\s]++>)"
    r"|(?P<other>%[a-z_]*+|->|\.\.|::|.)|(?P<end>)"
)
# A line that starts with `|` goes on with the one before, and so does any line within brackets.
_WORD = re.compile(
    rf"(?:[^\S\n]++|\\[^\S\n]*+\n|{_COMMENT})*+"
    rf"(?:\n{_BLANK_LINES}(?=\|))?+(?:(?P<newline>\n){_BLANK_LINES}|{_WORDS})",
    re.ASCII,
)
_WORD_IN_BRACKETS = re.compile(rf"(?:\s++|\\[^\S\n]*+\n|{_COMMENT})*+(?:{_WORDS})", re.ASCII)
_SPACE = re.compile(r"\s*+")
_ESCAPE = re.compile(
    r"\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))"
)
_ESCAPED = dict(zip('bfnrt"\\/', '\b\f\n\r\t"\\/', strict=True))
_ESCAPES_AND_CLASSES = re.compile(r"\\[^bB]|\[\^?\]?(?:[^\]\\]|\\.)*+\]", re.DOTALL)
_LOOKING_AROUND = re.compile(r"\(\?<?[=!]|\\[bB]")
_AFTER_SEQUENCE = frozenset(("|", "&", ")", "]", "}", ",", "->", "newline", "end", "%if"))
_SUBSTRING_WORDS = re.compile(r"\s+|\w+|[^\w\s]+")
_OPTIONS = ("allow_initial_skip", "ignore_once", "no_forcing", "allow_invalid_utf8")
_WORK_PER_FOLDED_LETTER = 20  # Its other cases are looked up in each of Unicode's mappings.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)


@dataclass(eq=False, slots=True)
class TemplateUse(Reference):
    arguments: tuple[Expression, ...]


@dataclass(eq=False, slots=True)
class Nested(Reference):
    """A `%lark {...}`, which stands for its own start."""

    grammar: "Definitions"


class Definition(NamedTuple):
    body: Expression
    place: Place
    parameters: tuple[str, ...] = ()
    lazy: bool = False


@dataclass
class Definitions:
    place: Place
    by_name: dict[str, Definition] = field(default_factory=dict)
    ignored: list[Definition] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


def is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


class LarkReader(SourceText):
    def __init__(self, source: str, limits: Limits) -> None:
        super().__init__(source, limits)
        self.written: dict[Expression, tuple[str, Place]] = {}
        """How and where each string and pattern was first written. Equal ones are one object."""
        self._leaves: dict[str, Expression] = {}
        self._end = 0
        self._brackets = 0
        self.advance()

    def scan(self) -> Word:
        match = (_WORD_IN_BRACKETS if self._brackets else _WORD).match(self.source, self._end)
        assert match and match.lastgroup
        kind, text, self._end = match.lastgroup, match[match.lastgroup], match.end()
        offset = match.start(kind)
        if kind != "other":
            return Word(kind, text, offset)
        self._brackets = max(0, self._brackets + (text in "([") - (text in ")]"))
        return Word(text, text, offset)

    def definitions(self, closer: str = "end") -> Definitions:
        found = Definitions(self.place())
        while self.word.kind != closer:
            if self.take("newline"):
                continue
            self.rule = ""
            if self.word.kind.startswith("%"):
                self._statement(found)
            else:
                self._define(found, *self._definition())
            if self.word.kind not in ("newline", closer):
                self.unexpected("the end of the line")
        return found

    def _define(self, found: Definitions, word: Word, definition: Definition) -> None:
        if found.by_name.setdefault(word.text, definition) is not definition:
            self.fail(f"{word.text!r:.80} is defined twice", word)

    def _definition(self) -> tuple[Word, Definition]:
        while self.take("?") or self.take("!"):
            pass
        name = self.expect("name", "a definition such as `name: ...`")
        self.rule = name.text
        if self.word.kind == "::":
            self.refuse("a parametric rule")
        lazy, suffix = self._attributes() if self.take("[") else (False, None)
        parameters = self._names("}") if self.take("{") else []
        if self.take("."):  # A priority chooses among parses, and changes no text.
            self.expect("number", "a priority")
        self.expect(":")
        body = self._choice()
        if suffix is not None:
            body, lazy = Sequence((body, suffix)), True
        names = tuple(word.text for word in parameters)
        return name, Definition(body, self.place(name), names, lazy)

    def _names(self, closer: str) -> list[Word]:
        names = [self.expect("name", "a name")]
        while self.take(","):
            names.append(self.expect("name", "a name"))
        self.expect(closer)
        return names

    def _attributes(self) -> tuple[bool, Expression | None]:
        lazy, suffix = False, None
        while not self.take("]"):
            name = self.expect("name", "an attribute such as `lazy`")
            if name.text == "lazy":
                lazy = True
            elif name.text == "suffix":
                self.expect("=")
                suffix = self._atom()
            elif name.text not in ("capture", "stop_capture"):
                self.refuse(f"the attribute `{name.text:.40}{'=' * (self.word.kind == '=')}`", name)
            elif self.take("="):
                self.expect("string", "a string")
            if self.word.kind != "]":
                self.expect(",", "',' or ']'")
        return lazy, suffix

    def _statement(self, found: Definitions) -> None:
        word = self.word
        if self.take("%ignore"):
            found.ignored.append(Definition(self._choice(), self.place(word)))
        elif self.take("%override") or self.take("%extend"):
            name, definition = self._definition()
            if (earlier := found.by_name.get(name.text)) is None:
                self.fail(f"{name.text!r:.80} is not defined before its {word.text}", name)
            if word.kind == "%extend":
                definition = earlier._replace(body=choice([earlier.body, definition.body]))
            found.by_name[name.text] = definition
        elif self.take("%import"):
            self._import(found)
        elif word.kind in ("%llguidance", "%grammar_options"):
            for option, value in self._json()[1].items():
                if option not in _OPTIONS or (value and option == "allow_invalid_utf8"):
                    self.refuse(f"the option {option!r:.40}", word)
                found.options[option] = value
        else:
            self.refuse(f"`{word.text:.40}`")

    def _import(self, found: Definitions) -> None:
        if self.word.text != "common":
            self.refuse("an import from anywhere but `common`")
        self.advance()
        if self.take("("):
            pairs = [(name, name) for name in self._names(")")]
        else:
            self.expect(".")
            name = self.expect("name", "a name")
            pairs = [(name, self.expect("name", "a name") if self.take("->") else name)]
        for name, alias in pairs:
            if name.text not in COMMON:
                self.fail(f"`common` has no {name.text!r:.80}", name)
            pattern = Pattern(in_dialect(COMMON[name.text], "rust"), self.place(name))
            known = found.by_name.get(alias.text)
            if not (known and getattr(known.body, "source", None) == pattern.source):
                self._define(found, alias, Definition(pattern, self.place(alias)))

    def _json(self) -> tuple[str, dict[str, Any]]:
        """The text after the current word, and its members, if it is an object."""
        word = self.word
        start = _SPACE.match(self.source, self._end).end()  # type: ignore[union-attr]
        try:
            value, self._end = _JSON.raw_decode(self.source, start)
        except json.JSONDecodeError as error:
            self.fail(f"{word.text} needs JSON: {error.msg}", Word("", "", error.pos))
        if not isinstance(value, dict) and not (word.kind == "%json" and isinstance(value, bool)):
            self.fail(f"{word.text} needs a JSON object")
        text = self.source[start : self._end]
        self.work.charge(members=len(text))
        self.advance()
        return text, value if isinstance(value, dict) else {}

    def _choice(self) -> Expression:
        self.descend()
        branches = [self._branch()]
        while self.take("|"):
            branches.append(self._branch())
        self.depth -= 1
        return choice(branches)

    def _branch(self) -> Expression:
        branch = self._sequence()
        if self.word.kind == "&":
            place, parts = self.place(), [branch]
            while self.take("&"):
                parts.append(self._sequence())
            branch = Intersection(tuple(parts), place)
        if self.word.kind == "%if":
            self.refuse("a parametric rule")
        if self.take("->"):
            self.expect("name", "an alias")
        return branch

    def _sequence(self) -> Expression:
        parts = []
        depth = self.depth
        while self.word.kind not in _AFTER_SEQUENCE:
            part = self._atom()
            while repeated := self.quantified(part) or self._counted_by_tilde(part):
                self.descend()
                part = repeated
            parts.append(part)
            self.depth = depth
        return sequence(parts)

    def _counted_by_tilde(self, part: Expression) -> Repeat | None:
        if self.word.kind != "tilde_counts":
            return None
        word = self.advance()
        counts = re.findall(r"\d+", word.text)
        return self.counted(part, counts[0], counts[-1], word)

    def _atom(self) -> Expression:
        word, kind = self.word, self.word.kind
        if kind == "name":
            return self._reference(self.advance())
        if kind in ("string", "pattern"):
            return self._leaf(self.advance())
        if kind in ("(", "["):
            self.advance()
            inner = self._choice()
            self.expect(")" if kind == "(" else "]")
            return inner if kind == "(" else Repeat(inner, 0, 1)
        if self.take("~"):
            self.descend()
            return Complement(self._atom(), self.place(word))
        if kind == "token":
            token = self.token(self.advance())
            return any_token_but(token) if token.negated else token
        if kind == "%json":
            return self._document()
        if kind == "%regex":
            return self._substrings()
        if kind == "%lark":
            return self._nested()
        if kind == "@":
            self.refuse("a reference to another grammar")
        if kind in ('"', "/"):
            self.fail(f"this {kind} is never closed")
        hint = " (strings have double quotes)" * (kind == "'")
        self.unexpected(f"a string{hint}, a pattern, a name or '('")

    def _reference(self, word: Word) -> Expression:
        if self.word.kind == "::":
            self.refuse("a parametric rule")
        if not self.take("{"):
            return Reference(word.text, self.place(word))
        arguments = [self._choice()]
        while self.take(","):
            arguments.append(self._choice())
        self.expect("}")
        return TemplateUse(word.text, self.place(word), tuple(arguments))

    def _leaf(self, word: Word) -> Expression:
        last = self.expect("string", "a string") if self.take("..") else None
        written = f"{word.text}..{last.text}" if last else word.text
        if written not in self._leaves:
            self.work.charge(len(written))
            leaf = self._range(word, last) if last else self._string_or_pattern(word)
            self._leaves[written], self.written[leaf] = leaf, (written, self.place(word))
        return self._leaves[written]

    def _range(self, first: Word, last: Word) -> Characters:
        low, high = self._text(first) if first.kind == "string" else "", self._text(last)
        if len(low) != 1 or len(high) != 1 or low > high:
            self.fail("a range goes from one character up to another", first)
        return Characters(((ord(low), ord(high)),))

    def _string_or_pattern(self, word: Word) -> Expression:
        if word.kind == "pattern":
            return self._pattern(word)
        if word.text[-1] != "i":
            return Literal(self._text(word))
        codes = list(map(ord, self._text(word)))
        self.work.charge(_WORK_PER_FOLDED_LETTER * len(set(codes)))
        letters = (CharacterClass(((code, code),), flags="i") for code in codes)
        return Sequence(tuple(Characters(members(one, ("rust",), False)) for one in letters))

    def _text(self, word: Word) -> str:
        def character(match: re.Match[str]) -> str:
            if match[1]:
                return json.loads(f'"{match[0]}"')  # type: ignore[no-any-return]
            if not match[6]:
                return self.character(int(match[match.lastindex or 0], 16), word)
            if match[6] in "xuU":
                self.fail(f"the escape {match[0]} is incomplete", word)
            return _ESCAPED.get(match[6], match[0])

        return _ESCAPE.sub(character, word.text.removesuffix("i")[1:-1])

    def _pattern(self, word: Word) -> Pattern:
        source, _, flags = word.text[1:].rpartition("/")
        if "\n" in source and "x" not in flags:
            self.fail("this / is never closed", word)
        flags = "".join(sorted(set(flags) - set("lu")))
        place = self.place(word)
        bare = _ESCAPES_AND_CLASSES.sub("_", source)
        if _LOOKING_AROUND.search(bare):
            warn(f"a look-around or \\b sees only its own pattern's match (at {place})")
        # A grammar for Python's Lark may have a pattern that only Python reads.
        try:
            parsed(marked := in_dialect(source, "rust", flags))
        except (InvalidSchema, UnsupportedSchema):
            marked = in_dialect(source, "python", flags)
        return Pattern(marked, place)

    def _document(self) -> Document:
        word = self.word
        schema, keywords = self._json()
        settings = keywords.get("x-guidance")
        for name, value in settings.items() if isinstance(settings, dict) else ():
            if name != "json_allow_general_unicode_escapes" or not isinstance(value, bool):
                self.refuse(f"the x-guidance option {name!r:.60}", word)
        # As in llguidance, they have to be asked for, and a pattern never takes them.
        is_asked = isinstance(settings, dict) and any(settings.values())
        writing = Writing(escapes_any=is_asked and '"pattern"' not in schema)
        return Document(schema, self.place(word), writing=writing)

    def _substrings(self) -> Stretch:
        word = self.word
        match list(self._json()[1].items()):
            case [("substring_chars", str(text))]:
                pieces = list(text)
            case [("substring_words", str(text))]:
                pieces = _SUBSTRING_WORDS.findall(text)
            case [("substring_chunks", list(pieces))] if all(type(one) is str for one in pieces):
                pass
            case _:
                self.fail("%regex takes substring_chars, substring_words or substring_chunks", word)
        if not all(map(writable, pieces)):
            self.fail("%regex holds a lone surrogate", word)
        return Stretch(tuple(map(Literal, pieces)), self.place(word))

    def _nested(self) -> Nested:
        place, rule, brackets = self.place(), self.rule, self._brackets
        self.descend()
        self._brackets = 0
        self.advance()
        self.expect("{")
        grammar = self.definitions("}")
        self.rule, self._brackets = rule, brackets
        self.advance()
        return Nested("start", place, grammar)
