"""GBNF as llama.cpp reads it, with xgrammar's additions. A rule runs on to the next."""

import re

from constrain.context_free.form import (
    ANY_CHARACTER,
    Characters,
    Expression,
    Form,
    Intersection,
    Literal,
    Reference,
    Repeat,
    Rule,
    Shortest,
    any_token_but,
    choice,
    sequence,
)
from constrain.context_free.reading.cursor import SourceText, Word
from constrain.context_free.reading.macros import MACROS, Argument, Arguments
from constrain.errors import InvalidSchema
from constrain.limits import Limits
from constrain.regex.characters import complement, union
from constrain.schema.warning import warn

_NAME = r"[\w-]++(?:\.[\w-]++)*+"
_OPTIONS = r'\[(?:[\w\s,=.+-]|"[^"\n]*+")*+\]'
_WORD = re.compile(
    r"(?:\s++|\#[^\n]*+)*+(?:"
    rf"(?P<head>{_NAME}(?:{_OPTIONS})?)\s*+::="
    rf"|(?P<macro>{'|'.join(MACROS)})\("
    rf"|(?P<name>{_NAME})"
    r'|(?P<string>"(?:[^"\\]|\\.)*+")'
    r"|(?P<class>\[(?:[^\]\\]|\\.)*+\])"
    r"|(?P<counts>\{\s*+(?:\d++\s*+(?:,\s*+(?:\d++|-1)?)?|,\s*+\d++)\s*+\})"
    r"|(?P<token><\[[^\]>]*+\]>|<[^<>\s]++>)"
    r"|(?P<other>\(=|.)|(?P<end>))",
    re.ASCII | re.DOTALL,
)
_OPTION = re.compile(r'(\w+)\s*(?:=\s*("[^"]*"|[^\s,\]]+))?')
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.DOTALL
)
_MEMBER = r"\\x[0-9a-fA-F]{1,2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\?."
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)
_CONTROLS = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True))
_AFTER_SEQUENCE = frozenset(("|", ")", "head", "end", "(="))


def read_gbnf(source: str, limits: Limits) -> Form:
    return _Reader(source, limits).form()


class _Reader(SourceText):
    def __init__(self, source: str, limits: Limits) -> None:
        super().__init__(source, limits)
        self._matches = _WORD.finditer(source)
        self._references: list[Reference] = []
        self._leaves: dict[str, Expression] = {}
        self.advance()

    def scan(self) -> Word:
        if not (match := next(self._matches, None)):
            return self.word
        kind = match.lastgroup or ""
        text = match[kind]
        return Word(text if kind == "other" else kind, text, match.start(kind))

    def form(self) -> Form:
        rules: dict[str, Rule] = {}
        references: dict[str, list[Reference]] = {}
        while self.word.kind != "end":
            head = self.expect("head", "a rule such as `name ::= ...`")
            self.rule, _, options = head.text.partition("[")
            if self.rule in rules:
                warn(f"an earlier definition of this rule is ignored (at {self.place(head)})")
            self._references = references[self.rule] = []
            body = self._with_options(self._choice(), options, head)
            rules[self.rule] = Rule(body, self.place(head))
            if self.take("(="):  # What follows the rule, as a hint that changes no text.
                self._choice()
                self.expect(")")
        for reference in (one for found in references.values() for one in found):
            if reference.name not in rules:
                raise InvalidSchema(
                    f"{reference.name!r:.80} is not defined", place=str(reference.place)
                )
        if "root" not in rules:
            raise InvalidSchema("the grammar has no rule named 'root'", place="")
        return Form(rules, "root")

    def _with_options(self, body: Expression, options: str, head: Word) -> Expression:
        for name, value in _OPTION.findall(options):
            if name == "lazy":
                body = body if value == "false" else Shortest(body, self.place(head))
            elif name == "max_chars" and value.isdigit():
                short = Repeat(ANY_CHARACTER, 0, self.number(value, head))
                body = Intersection((body, short), self.place(head))
            elif name != "capture":
                self.refuse(f"the option `{name:.40}{'=' * bool(value)}`", head)
        return body

    def _choice(self) -> Expression:
        self.descend()
        branches = [self._sequence()]
        while self.take("|"):
            branches.append(self._sequence())
        self.depth -= 1
        return choice(branches)

    def _sequence(self) -> Expression:
        parts = []
        depth = self.depth
        while self.word.kind not in _AFTER_SEQUENCE:
            part = self._atom()
            while repeated := self.quantified(part):
                self.descend()
                part = repeated
            parts.append(part)
            self.depth = depth
        return sequence(parts)

    def _atom(self) -> Expression:
        kind = self.word.kind
        if kind == "name":
            return self._reference(self.advance())
        if kind in ("string", "class"):
            word = self.advance()
            if word.text not in self._leaves:
                self.work.charge(len(word.text))
                leaf = self._class(word) if kind == "class" else Literal(self._string(word))
                self._leaves[word.text] = leaf
            return self._leaves[word.text]
        if self.take("("):
            inner = self._choice()
            self.expect(")")
            return inner
        if self.take("."):
            return ANY_CHARACTER
        if kind == "macro":
            word = self.advance()
            return MACROS[word.text](self._arguments(word))
        if kind in ("token", "!"):
            negated = self.take("!")
            token = self.token(self.expect("token", "a token such as <[7]>"))
            token.negated = token.negated != negated
            return any_token_but(token) if token.negated else token
        if kind in ('"', "["):
            self.fail(f"this {kind} is never closed")
        self.unexpected("a string, a class, a name or '('")

    def _reference(self, word: Word) -> Reference:
        self._references.append(Reference(word.text, self.place(word)))
        return self._references[-1]

    def _unescaped(self, text: str, word: Word) -> str:
        def character(match: re.Match[str]) -> str:
            if match[4] is None:
                return self.character(int(match[match.lastindex or 0], 16), word)
            if match[4].isalnum() and match[4] not in _CONTROLS:
                self.fail(f"the escape {match[0]} is unknown or incomplete", word)
            return _CONTROLS.get(match[4], match[4])

        return _ESCAPE.sub(character, text) if "\\" in text else text

    def _string(self, word: Word) -> str:
        return self._unescaped(word.text[1:-1], word)

    def _class(self, word: Word) -> Characters:
        negated = word.text[1] == "^"
        ranges = []
        for first, last in _RANGE.findall(word.text, 1 + negated, len(word.text) - 1):
            low, high = self._bound(first, word), self._bound(last or first, word)
            if low > high:
                warn(f"the range {first}-{last} is out of order, and empty (at {self.place(word)})")
            else:
                ranges.append((low, high))
        return Characters(complement(union(ranges)) if negated else union(ranges))

    def _bound(self, written: str, word: Word) -> int:
        # A range may begin or end among the surrogates, which it never matches.
        if written.startswith("\\u") and len(written) == 6:
            return int(written[2:], 16)
        return ord(self._unescaped(written, word))

    def _arguments(self, macro: Word) -> Arguments:
        """All up to the closing parenthesis."""
        self.descend()
        arguments = Arguments(macro.text, [], {}, self.place(macro))
        while not self.take(")"):
            word = self.word
            value = self._argument()
            if isinstance(value, Reference) and self.take("="):
                self._references.pop()
                arguments.named[word.text] = self._argument()
            else:
                arguments.listed.append(value)
            if self.word.kind != ")":
                self.expect(",", "',' or ')'")
        self.depth -= 1
        return arguments

    def _argument(self) -> Argument:
        word = self.word
        if self.take("string"):
            return self._string(word)
        if self.take("("):
            return tuple(self._arguments(word).listed)
        self.expect("name", "a string, a number, a name or '('")
        if word.text in ("true", "false"):
            return word.text == "true"
        return self.number(word.text, word) if word.text.isdigit() else self._reference(word)
