"""Structural tags, in which vLLM and SGLang send a backend the tool calls of a model.

Each `type` of a tag is a method here. `ends` has what closes the nearest tag around it, at which
free text stops.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from constrain.context_free import form
from constrain.context_free.form import (
    Alternatives,
    Expression,
    Form,
    Literal,
    Place,
    Repeat,
    Sequence,
    Token,
)
from constrain.context_free.reading import read_grammar
from constrain.errors import InvalidSchema, SchemaError, UnsupportedSchema
from constrain.regex.languages import writable
from constrain.replies.styles.fitting import Writing
from constrain.replies.styles.style import STYLES
from constrain.schema.tables.options import Options

Value = TypeVar("Value")
Ends = tuple[str | Token, ...]

_MISSING: Any = object()
_NOUNS = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_FREE_TEXT = (
    *("any_text", "triggered_tags", "dispatch"),
    *("any_tokens", "exclude_token", "token_triggered_tags", "token_dispatch"),
)
_BLANKS = Repeat(form.Characters(((0x09, 0x0A), (0x20, 0x20))), 0, 24)


def read_tag(tag: Any, options: Options) -> Form:
    """`tag` is parsed JSON."""
    reader = _Reader(options)
    top = _Fields(tag, "")
    if top.take("type", str, "structural_tag") != "structural_tag":
        top.fail("its type is 'structural_tag', and the format goes under 'format'", "type")
    body = (
        reader.legacy(top) if "structures" in top.given else reader.format(top.part("format"), ())
    )
    top.finish()
    rules = {"start": form.Rule(body, top.place), **reader.rules}
    return Form(rules, "start", takes_any_marker=reader.has_free_text)


class _Fields:
    """The members of one object. Any that is not taken is an error, so none is ever ignored."""

    def __init__(self, value: Any, pointer: str) -> None:
        self.place = Place("", 0, pointer=pointer)
        self._pointer = pointer
        if not isinstance(value, dict):
            self.fail(f"expected an object, but found {value!r:.40}")
        self.given = {name: member for name, member in value.items() if member is not None}

    def fail(self, fault: str, *path: str | int) -> NoReturn:
        raise InvalidSchema(fault, self.pointer(*path))

    def pointer(self, *path: str | int) -> str:
        return "".join([self._pointer, *(f"/{step}" for step in path)])

    def take(
        self, name: str, kind: type[Value] | tuple[type, ...], default: Any = _MISSING
    ) -> Value:
        if name not in self.given:
            if default is _MISSING:
                self.fail(f"{name!r} is missing")
            return default  # type: ignore[no-any-return]
        return self.checked(self.given.pop(name), kind, name)

    def checked(self, value: Any, kind: type[Value] | tuple[type, ...], *path: str | int) -> Value:
        kinds = kind if isinstance(kind, tuple) else (kind,)
        if type(value) not in kinds:
            self.fail(
                f"expected {' or '.join(_NOUNS[one] for one in kinds)}, but found {value!r:.40}",
                *path,
            )
        if isinstance(value, str) and not writable(value):
            self.fail("this holds a lone surrogate, which no output can", *path)
        return value  # type: ignore[no-any-return]

    def count(self, name: str, default: Any = _MISSING) -> Any:
        count = self.take(name, int, default)
        if count is not None and not (-1 if name == "max" else 0) <= count < 2**31:
            self.fail(f"{count} is out of range", name)
        return count

    def markers(self, name: str, default: Any = ()) -> list[str]:
        texts = [
            self.checked(one, str, name, index)
            for index, one in enumerate(self.take(name, list, default))
        ]
        if "" in texts:
            self.fail("none of these may be empty", name)
        return texts

    def tokens(self, name: str, default: Any = ()) -> list[Token]:
        return [
            self.token(one, name, index) for index, one in enumerate(self.take(name, list, default))
        ]

    def token(self, value: Any, *path: str | int) -> Token:
        place = Place("", 0, pointer=self.pointer(*path))
        if isinstance(self.checked(value, (str, int), *path), str):
            return Token((value,), (), False, place)
        if value < 0:
            self.fail("a token id is not negative", *path)
        return Token((), ((value, value),), False, place)

    def part(self, name: str) -> "_Fields":
        return _Fields(self.take(name, dict), self.pointer(name))

    def parts(self, name: str) -> list["_Fields"]:
        parts = [
            _Fields(one, self.pointer(name, index))
            for index, one in enumerate(self.take(name, list))
        ]
        return parts or self.fail("there has to be at least one", name)

    def finish(self) -> None:
        for name in self.given:
            raise UnsupportedSchema(f"the field {name!r:.60} is not supported here", self._pointer)


def _any_token(excluded: list[Token], ends: Ends, place: Place) -> Expression:
    excluded = excluded + [one for one in ends if isinstance(one, Token)]
    names = tuple(name for one in excluded for name in one.names)
    ids = tuple(sorted(pair for one in excluded for pair in one.ids))
    return form.any_token_but(Token(names, ids, False, place))


def _texts(ends: Ends) -> list[str]:
    return [one for one in ends if isinstance(one, str) and one]


def _expression(marker: str | Token) -> Expression:
    return Literal(marker) if isinstance(marker, str) else marker


class _Reader:
    def __init__(self, options: Options) -> None:
        self.rules: dict[str, form.Rule] = {}
        self.has_free_text = False
        self._options = options
        self._types: dict[str, Callable[[_Fields, Ends], Expression]] = {
            "const_string": lambda fields, _: Literal(fields.take("value", str)),
            "regex": lambda fields, _: form.Pattern(
                fields.take("pattern", str), Place("", 0, pointer=fields.pointer("pattern"))
            ),
            "grammar": self._grammar,
            "json_schema": lambda fields, _: self._document(fields, "json_schema", "json"),
            "qwen_xml_parameter": lambda fields, _: self._document(
                fields, "json_schema", "qwen_xml"
            ),
            "any_text": self._any_text,
            "sequence": lambda fields, ends: Sequence(self._elements(fields, ends)),
            "or": lambda fields, ends: Alternatives(self._elements(fields, ends)),
            "optional": lambda fields, ends: Repeat(
                self.format(fields.part("content"), ends), 0, 1
            ),
            "star": lambda fields, ends: Repeat(self.format(fields.part("content"), ends), 0, None),
            "plus": lambda fields, ends: Repeat(self.format(fields.part("content"), ends), 1, None),
            "repeat": self._repeat,
            "tag": lambda fields, _: self._whole_tag(fields),
            "triggered_tags": self._triggered_tags,
            "tags_with_separator": self._tags_with_separator,
            "dispatch": self._dispatch,
            "token": lambda fields, _: fields.token(fields.take("token", (str, int)), "token"),
            "exclude_token": lambda fields, ends: _any_token(
                fields.tokens("exclude_tokens"), ends, fields.place
            ),
            "any_tokens": self._any_tokens,
            "token_triggered_tags": self._token_triggered_tags,
            "token_dispatch": self._token_dispatch,
        }

    def format(self, fields: _Fields, ends: Ends) -> Expression:
        kind = fields.take("type", str, "tag" if "begin" in fields.given else _MISSING)
        if kind not in self._types:
            raise UnsupportedSchema(
                f"the type {kind!r:.60} is not supported", fields.pointer("type")
            )
        self.has_free_text |= kind in _FREE_TEXT
        expression = self._types[kind](fields, ends)
        fields.finish()
        return expression

    def legacy(self, fields: _Fields) -> Expression:
        self.has_free_text = True
        tags: list[tuple[_Fields, Any, Expression]] = []
        for one in fields.parts("structures"):
            begin, end = one.take("begin", str), one.take("end", str)
            tags.append(
                (one, begin, Sequence((self._document(one, "schema", "json"), Literal(end))))
            )
            one.finish()
        return self._after_triggers(fields, tags, ())

    def _shared(self, expression: Expression, place: Place) -> Expression:
        """As a rule, it is written once however often it is used."""
        self.rules[name := f"part {len(self.rules)}"] = form.Rule(expression, place)
        return form.Reference(name, place)

    def _elements(self, fields: _Fields, ends: Ends) -> tuple[Expression, ...]:
        return tuple(self.format(one, ends) for one in fields.parts("elements"))

    def _repeat(self, fields: _Fields, ends: Ends) -> Expression:
        least, most = fields.count("min"), fields.count("max")
        if -1 < most < least:
            fields.fail(f"the counts {least} and {most} are out of order")
        content = self._shared(self.format(fields.part("content"), ends), fields.place)
        return Repeat(content, least, None if most == -1 else most)

    def _any_text(self, fields: _Fields, ends: Ends) -> Expression:
        text = form.without(form.one_of(fields.markers("excludes") + _texts(ends)), fields.place)
        if (most := fields.count("max_chars", None)) is None:
            return text
        return form.Intersection((text, Repeat(form.ANY_CHARACTER, 0, most)), fields.place)

    def _any_tokens(self, fields: _Fields, ends: Ends) -> Expression:
        token = _any_token(fields.tokens("exclude_tokens"), ends, fields.place)
        return Repeat(token, 0, fields.count("max_tokens", None))

    def _grammar(self, fields: _Fields, _: Ends) -> Expression:
        text, syntax = fields.take("grammar", str), fields.take("syntax", str, "ebnf")
        if syntax not in ("ebnf", "lark"):
            fields.fail("the syntax is 'ebnf' or 'lark'", "syntax")
        try:
            inner = read_grammar(text, "lark" if syntax == "lark" else "gbnf", self._options.limits)
        except SchemaError as error:
            raise type(error)(str(error), fields.pointer("grammar")) from None
        return form.embedded(inner, self.rules)

    def _document(self, fields: _Fields, key: str, default_style: str) -> Expression:
        schema: Any = fields.take(key, (dict, bool, str))
        name = fields.take("style", str, default_style)
        if name != "json" and name not in STYLES:
            raise UnsupportedSchema(
                f"the style {name!r:.60} is not supported", fields.pointer("style")
            )
        style = STYLES.get(name)
        options = self._options
        if fields.take("any_order", bool, False):
            options = options._replace(key_order="any")
        if (blanks := fields.count("max_whitespace_cnt", None)) is not None:
            # A gap is a newline and an indent, and the least indent that can be set is one.
            limits = replace(options.limits, indent=max(1, min(blanks - 1, options.limits.indent)))
            options = options._replace(
                limits=limits, whitespace=options.whitespace if blanks > 1 else "compact"
            )
        excluded = tuple(fields.markers("excludes"))
        document = form.Document(
            schema if isinstance(schema, str) else json.dumps(schema),
            Place("", 0, pointer=fields.pointer(key)),
            writing=Writing(style is not None, style, excluded, is_in_tag=True),
            options=options,
        )
        if style is None or style.opening or name == "minimax_m3_xml":
            return document
        return Sequence((_BLANKS, document, _BLANKS))

    def _marker(self, fields: _Fields, value: Any, *path: str | int) -> str | Token:
        if not isinstance(value, dict):
            return fields.checked(value, str, *path)
        token = self.format(_Fields({"type": "token", **value}, fields.pointer(*path)), ())
        return (
            token
            if isinstance(token, Token)
            else fields.fail("expected a string or a token", *path)
        )

    def _tag(self, fields: _Fields) -> tuple[_Fields, str | Token, Expression]:
        """Its beginning, and all after that."""
        if fields.take("type", str, "tag") != "tag":
            fields.fail("only a tag can stand here", "type")
        begin = self._marker(fields, fields.take("begin", (str, dict)), "begin")
        given: Any = fields.take("end", (str, list, dict))
        ends = tuple(
            self._marker(fields, one, "end")
            for one in (given if isinstance(given, list) else [given])
        )
        if not ends:
            fields.fail("there has to be at least one", "end")
        content = self.format(fields.part("content"), ends)
        fields.finish()
        return fields, begin, Sequence((content, form.choice(list(map(_expression, ends)))))

    def _whole_tag(self, fields: _Fields) -> Expression:
        _, begin, rest = self._tag(fields)
        return Sequence((_expression(begin), rest))

    def _triggered_tags(self, fields: _Fields, ends: Ends) -> Expression:
        return self._after_triggers(fields, list(map(self._tag, fields.parts("tags"))), ends)

    def _after_triggers(
        self, fields: _Fields, tags: list[tuple[_Fields, Any, Expression]], ends: Ends
    ) -> Expression:
        rests: dict[str, list[Expression]] = {
            one: [] for one in fields.markers("triggers", _MISSING)
        }
        for tag, begin, rest in tags:
            found = [one for one in rests if isinstance(begin, str) and begin.startswith(one)]
            if len(found) != 1:
                tag.fail(
                    f"this has to start with exactly one trigger, not with {len(found)}", "begin"
                )
            rests[found[0]].append(Sequence((Literal(begin.removeprefix(found[0])), rest)))
        pairs = [
            (one, self._shared(Alternatives(tuple(rests[one])), fields.place))
            for one in rests
            if rests[one]
        ]
        excluded = (
            fields.markers("excludes") + _texts(ends) + [one for one in rests if not rests[one]]
        )
        first = Alternatives(tuple(Sequence((Literal(trigger), rest)) for trigger, rest in pairs))
        return _with_flags(fields, first, *form.triggered(pairs, excluded, fields.place))

    def _token_triggered_tags(self, fields: _Fields, ends: Ends) -> Expression:
        triggers = fields.tokens("trigger_tokens", _MISSING)
        tags: list[Expression] = []
        for tag, begin, rest in map(self._tag, fields.parts("tags")):
            if not isinstance(begin, Token):
                tag.fail("this has to be one of the trigger tokens", "begin")
            tags.append(Sequence((begin, rest)))
        free = Repeat(
            _any_token(triggers + fields.tokens("exclude_tokens"), ends, fields.place), 0, None
        )
        first = self._shared(Alternatives(tuple(tags)), fields.place)
        return _with_flags(fields, first, [Sequence((free, first))], free)

    def _tags_with_separator(self, fields: _Fields, _: Ends) -> Expression:
        tags = self._shared(
            Alternatives(tuple(map(self._whole_tag, fields.parts("tags")))), fields.place
        )
        later = Repeat(Sequence((Literal(fields.take("separator", str)), tags)), 0, None)
        some = tags if fields.take("stop_after_first", bool, False) else Sequence((tags, later))
        return some if fields.take("at_least_one", bool, False) else form.optional(some)

    def _rules(self, fields: _Fields, ends: Ends) -> Iterator[tuple[int, Any, Expression]]:
        for index, rule in enumerate(fields.take("rules", list)):
            if not isinstance(rule, list) or len(rule) != 2:
                fields.fail("a rule is a pair of a trigger and a format", "rules", index)
            yield (
                index,
                rule[0],
                self.format(_Fields(rule[1], fields.pointer("rules", index, 1)), ends),
            )

    def _dispatch(self, fields: _Fields, ends: Ends) -> Expression:
        pairs = [
            (fields.checked(one, str, "rules", index, 0), then)
            for index, one, then in self._rules(fields, ends)
        ]
        if not all(trigger for trigger, _ in pairs):
            fields.fail("a trigger may not be empty", "rules")
        calls, free = form.triggered(pairs, fields.markers("excludes"), fields.place)
        return form.dispatch(calls, free, fields.take("loop", bool, True))

    def _token_dispatch(self, fields: _Fields, ends: Ends) -> Expression:
        pairs = [
            (fields.token(one, "rules", index, 0), then)
            for index, one, then in self._rules(fields, ends)
        ]
        stops = [token for token, _ in pairs] + fields.tokens("exclude_tokens")
        free = Repeat(_any_token(stops, (), fields.place), 0, None)
        calls: list[Expression] = [Sequence((free, token, then)) for token, then in pairs]
        return form.dispatch(calls, free, fields.take("loop", bool, True))


def _with_flags(
    fields: _Fields, first: Expression, calls: list[Expression], free: Expression
) -> Expression:
    """`first` is a tag with no text before it."""
    loops = not fields.take("stop_after_first", bool, False)
    if not fields.take("at_least_one", bool, False):
        return form.dispatch(calls, free, loops)
    return Sequence((first, form.dispatch(calls, free, loops))) if loops else first
