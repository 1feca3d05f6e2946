"""What a style is, and the styles that structural tags can name.

A style says what stands around each kind of key and value. The masks and final validation both
come from that, and every keyword of a schema holds in every style.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

GAP = "\0"
"""In a piece of a style, a few optional blanks."""
KEY = "\1"
"""The current key once more."""
LONGEST_REPEATED_KEY = 64  # An ending has to allow for writing a key again, so keys need a bound.

Kind = Literal[
    "raw", "padded", "guarded", '"', "'", "number", "true", "false", "null", "array", "object"
]
"""A raw string has no quotes or escapes. A padded one may also have a newline at each end. A
guarded one is raw too, but stops at the style's `guards` instead of its `closer`."""


class Wrapping(NamedTuple):
    """What stands around a key or a value. For true, false and null, `before` has the word too."""

    kind: Kind
    before: str = ""
    after: str = ""


class Level(NamedTuple):
    """The members of a container. Where two readings of a value are valid, the first counts."""

    values: tuple[Wrapping, ...]
    separator: str = ""
    keys: tuple[Wrapping, ...] = ()


class Style(NamedTuple):
    top: Level
    object: Level
    array: Level
    raw_key: str
    """A pattern for the keys that have no quotes."""
    closer: str = ""
    """It ends a raw string, so no string may hold it."""
    opening: str = ""
    closing: str = ""
    real_closer: str = ""
    """If a string may hold the closer after all, a pattern for the places where it may not."""
    guards: tuple[str, ...] = ()
    """What a string can hold only in another wrapping. All start with one character, which none
    has again."""
    made_up_key: str = ""
    """In place of `raw_key`, for the keys of which the schema says nothing."""

    @property
    def closer_pattern(self) -> str:
        return self.real_closer or re.escape(self.closer)

    @property
    def levels(self) -> tuple[Level, Level, Level]:
        return self.top, self.object, self.array

    def pieces(self) -> Iterator[str]:
        yield from (self.opening, self.closing)
        for level in self.levels:
            yield level.separator
            for _, before, after in level.keys + level.values:
                yield from (before, after)

    def as_tuples(self) -> tuple[Any, ...]:
        """With no class of ours in it, for pickles."""
        levels = [
            (*(tuple(map(tuple, part)) for part in (one.values, one.keys)), one.separator)
            for one in self.levels
        ]
        return *levels, *self[3:]

    @classmethod
    def from_tuples(cls, fields: tuple[Any, ...]) -> "Style":
        top, object_, array = (
            Level(tuple(map(Wrapping._make, values)), separator, tuple(map(Wrapping._make, keys)))
            for values, keys, separator in fields[:3]
        )
        return cls(top, object_, array, *fields[3:])


_JSON_WORDS: dict[Kind, str] = {"true": "true", "false": "false", "null": "null"}
_PYTHON_WORDS: dict[Kind, str] = {"true": "True", "false": "False", "null": "None"}
_JSON_STRING, _PYTHON_STRING = Wrapping('"'), Wrapping("'")


def _scalars(*spellings: dict[Kind, str]) -> list[Wrapping]:
    words = [Wrapping(kind, word) for words in spellings for kind, word in words.items()]
    return [Wrapping("number"), *words]


def _bracketed(*spellings: dict[Kind, str]) -> list[Wrapping]:
    """All values but strings."""
    return [
        *_scalars(*spellings),
        Wrapping("array", "[", GAP + "]"),
        Wrapping("object", "{", GAP + "}"),
    ]


def _within(values: list[Wrapping], before: str, after: str) -> list[Wrapping]:
    return [Wrapping(one.kind, before + one.before, one.after + after) for one in values]


def _with_commas(values: list[Wrapping], keys: list[Wrapping]) -> tuple[Level, Level]:
    """The levels of an object and of an array, punctuated as in JSON."""
    spaced = tuple(_within(values, GAP, ""))
    return Level(spaced, GAP + ",", tuple(_within(keys, GAP, GAP + ":"))), Level(spaced, GAP + ",")


def flat_style(
    key: str,
    string: str,
    closer: str,
    *,
    other: str | dict[str, str] | None = None,
    padded: bool = False,
    python: Literal["no", "words", "all"] = "no",
) -> Style:
    """Each argument is in tags of its own. A string is raw, and any other value is JSON.

    Args:
        key: What comes before a key.
        string: What comes between a key and a string.
        other: The same for other values, or for each of their kinds, where that differs.
        python: Whether `True` and `None`, or Python's strings within containers too, may be used.
    """
    words = [_JSON_WORDS, _PYTHON_WORDS]
    strings = [_JSON_STRING, _PYTHON_STRING][: 1 + (python == "all")]
    nested = _with_commas(_bracketed(*words[: 1 + (python == "all")]) + strings, strings)
    values = [
        Wrapping(one.kind, before + GAP + one.before, one.after + GAP + closer)
        for one in _bracketed(*words[: 1 + (python != "no")])
        for before in [other[one.kind] if isinstance(other, dict) else other or string]
    ]
    values.append(Wrapping("padded" if padded else "raw", string, closer))
    top = Level(tuple(values), GAP, (Wrapping("raw", key),))
    return Style(top, *nested, raw_key=f"[^{re.escape(string.lstrip(GAP)[0])}<>\n]+", closer=closer)


def with_closer_in_lines(style: Style, following: str) -> Style:
    """Lets a string hold its closer in the middle of a line, as a text about XML would.

    The template has to put a newline before each real one, as padding, or else after it. Models
    sometimes leave that out, so it still counts before the next key, or the tag `following` them.
    """
    closer = re.escape(style.closer)
    if style.top.values[-1].kind != "padded":
        return style._replace(real_closer=rf"{closer}[ \t]*(?:[\n<]|\Z)")
    later = "|".join(map(re.escape, (style.top.keys[0].before, following)))
    return style._replace(real_closer=rf"(?<![^\n]){closer}|{closer}[ \n\t\r]*(?:{later})")


def with_cdata(style: Style) -> Style:
    """Lets a raw string stand in XML's CDATA section, where it may also hold its closer."""
    *others, (_, before, closer) = style.top.values
    wrapped = Wrapping("raw", before + "<![CDATA[", "]]>" + closer)
    top = style.top._replace(values=(*others, Wrapping("guarded", before, closer), wrapped))
    return style._replace(top=top, closer=wrapped.after, guards=(closer, "<![CDATA["))


def _bare_key(delimiters: str) -> str:
    """Blanks around such a key are no part of it, but spaces within it are."""
    word = rf"[^{delimiters}\x00- ]+"
    return f"{word}(?: +{word})*"


def gemma_style(quote: str) -> Style:
    """At every depth, keys are bare and strings are raw between two markers."""
    values = [*_bracketed(_JSON_WORDS, {"null": "None"}), Wrapping("raw", quote, quote)]
    members, items = _with_commas(values, [Wrapping("raw")])
    # A declared key may hold colons, as `dc:title` does. It ends at the last one before its value.
    key = _bare_key(",{}<") + r"(?=[ \n\t\r]*:|\Z)"
    made_up = _bare_key(":,{}<")
    return Style(members, members, items, key, quote, "{", GAP + "}", made_up_key=made_up)


def python_style(unescaped: Literal["", "'", '"'] = "") -> Style:
    """Keyword arguments. Templates write containers as JSON, so JSON's words may stand in them.

    Args:
        unescaped: The quote that a template puts around an argument without escaping anything.
            Such a template leaves keys as they are too.
    """
    strings = [_JSON_STRING, _PYTHON_STRING]
    nested = _with_commas(_bracketed(_PYTHON_WORDS, _JSON_WORDS) + strings, strings)
    values = _bracketed(_PYTHON_WORDS) + [one for one in strings if one.kind != unescaped]
    values += [Wrapping("guarded", unescaped, unescaped)] if unescaped else []
    top = Level(tuple(_within(values, GAP, "")), ",", (Wrapping("raw", GAP, "="),))
    if not unescaped:
        return Style(top, *nested, "[A-Za-z_][A-Za-z0-9_]*", "", "(", GAP + ")")
    guards = unescaped + ",", unescaped + ")"
    return Style(top, *nested, _bare_key("=,()'\""), "", "(", ")", guards=guards)


def _deepseek_style(tag: str) -> Style:
    return flat_style(f'<{tag} name="', '" string="true">', f"</{tag}>", other='" string="false">')


def _kimi_style() -> Style:
    types = {"true": "boolean", "false": "boolean"}
    kinds = ("number", "true", "false", "null", "array", "object")
    other = {kind: f'" type="{types.get(kind, kind)}"<|sep|>' for kind in kinds}
    closer = "<|close|>argument<|sep|>"
    return flat_style('<|open|>argument key="', '" type="string"<|sep|>', closer, other=other)


def _cohere_style() -> Style:
    closer = "</cofl:value>"
    values = _within(_scalars(_JSON_WORDS), ' type="json">' + GAP, GAP + closer)
    values += [
        Wrapping("array", ' type="list">', GAP + closer),
        Wrapping("object", ' type="dict">', GAP + closer),
        Wrapping("raw", ' type="raw">', closer),
    ]
    key = Wrapping("raw", '<cofl:value name="', '"')
    members = Level(tuple(values), "", (key._replace(before=GAP + key.before),))
    items = Level(tuple(_within(values, "<cofl:value", "")))
    return Style(Level(tuple(values), GAP, (key,)), members, items, r'[^\x00"&<>]+', closer)


def _minimax_m3_style() -> Style:
    mark = "]<]minimax[>["
    values = [*_scalars(_JSON_WORDS), Wrapping("array"), Wrapping("object"), Wrapping("raw")]
    values.append(Wrapping("null"))  # The template writes nothing for it.
    members = Level(
        tuple(_within(values, ">", f"{mark}</{KEY}>")), "", (Wrapping("raw", mark + "<"),)
    )
    items = Level(tuple(_within(values, f"{mark}<item>", f"{mark}</item>")))
    # The bound is in bytes, of which a character below U+10000 has up to three.
    narrow = r" !#-;=?-\[\]-~"
    wide, most = narrow + r"\x80-\uffff", LONGEST_REPEATED_KEY
    key = f"(?![/ ])(?:[{narrow}]{{1,{most}}}|[{wide}]{{1,{most // 3}}})(?![{wide}])"
    return Style(members._replace(separator=GAP), members, items, key, mark)


PYTHON = python_style()
STYLES = {
    "qwen_xml": flat_style("<parameter=", ">", "</parameter>", padded=True),
    "minimax_xml": flat_style('<parameter name="', '">', "</parameter>"),
    "minimax_m3_xml": _minimax_m3_style(),
    "deepseek_xml": _deepseek_style("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _deepseek_style("｜DSML｜ parameter"),
    "glm_xml": flat_style("<arg_key>", f"</arg_key>{GAP}<arg_value>", "</arg_value>"),
    "cohere_xml": _cohere_style(),
    "kimi_k3_xml": _kimi_style(),
    "gemma": gemma_style('<|"|>'),
}
