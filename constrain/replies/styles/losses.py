"""The arguments that a call format cannot tell from others, or cannot write, as narrowings."""

import json
import keyword
import re
from collections.abc import Iterator, Sequence

from constrain.regex.languages import Atom
from constrain.regex.syntax import in_dialect
from constrain.replies.styles.style import GAP, PYTHON, Level, Style
from constrain.schema.normal_form.context import Narrowing
from constrain.schema.normal_form.form import NOTHING, ObjectShape, StringShape
from constrain.schema.normal_form.intersection import Intersector
from constrain.schema.places import Place, pointer
from constrain.schema.tables.options import Reached
from constrain.schema.warning import warn

_KINDS = {"[": "array", "{": "object", '"': "string", "t": "true", "f": "false", "n": "null"}
_RAW = ("raw", "padded", "guarded")


def losses_of(
    style: Style | None,
    unread: Sequence[str],
    values: Sequence[Reached],
    intersection: Intersector,
) -> list[Narrowing]:
    """Each is named once, at the first value that it concerns."""
    places: dict[str, Place] = {}
    if style and style.opening == PYTHON.opening:
        _warn_of_keywords(values[0])
    for value in values:
        reasons = list(_of_style(style, value, intersection)) if style else []
        reasons += _of_template(unread, value) if value.depth else ()
        places |= {reason: value.place for reason in reasons if reason not in places}
    return [Narrowing(pointer(place), reason) for reason, place in places.items()]


def _warn_of_keywords(arguments: Reached) -> None:
    shapes = (shape for shape in arguments.shapes if isinstance(shape, ObjectShape))
    names = (name for shape in shapes for name in (*dict(shape.properties), *shape.required))
    for name in filter(keyword.iskeyword, dict.fromkeys(names)):
        warn(
            f"the parameter {name!r} is a keyword, so a call with it is not Python; constrain "
            f"reads it, but other parsers do not (at #{pointer(arguments.place)})"
        )


def _of_template(unread: Sequence[str], value: Reached) -> Iterator[str]:
    kinds = {shape.kind for shape in value.shapes if not getattr(shape, "values", None)}
    for text in unread:
        if _KINDS.get(text[0], "number") in kinds:
            yield f"{json.loads(text)!r} is not read back as the chat template writes it"


def _of_style(style: Style, value: Reached, intersection: Intersector) -> Iterator[str]:
    level = style.top if value.depth < 2 else style.object
    shapes = value.shapes
    strings = [one for one in shapes if isinstance(one, StringShape)]

    def has_string(pattern: str) -> bool:
        found = StringShape(language=((Atom("pattern", in_dialect(pattern, "python")), True),))
        return any(intersection.strings(one, found) for one in strings if one.values is None)

    if style.closer and has_string(style.closer_pattern):
        yield f"a string cannot hold {style.closer!r} where that would close it"
    is_guarded = style.guards and value.depth == 1 and not style.closer
    if is_guarded and has_string("|".join(map(re.escape, style.guards))):
        yield f"a string without escapes cannot hold {' or '.join(map(repr, style.guards))}"
    kinds = {shape.kind for shape in shapes}
    if strings and len(kinds) > 1 and _has_no_types(level):
        yield "a string that looks like another valid value, such as 5 or null, is read as that"
    if len(empty := kinds & _empty_kinds(level)) > 1:
        yield f"an empty value may be any of {', '.join(sorted(empty))}, and is read as one of them"
    has_raw_keys = (style.object if value.depth else style.top).keys[0].kind == "raw"
    if has_raw_keys and any(
        isinstance(one, ObjectShape) and (one.rules or not one.listed) and _is_open(one)
        for one in shapes
    ):
        yield "a key without quotes cannot hold its delimiters"


def _has_no_types(level: Level) -> bool:
    """Whether a number stands where a raw string could."""
    number = next(one for one in level.values if one.kind == "number").before.removesuffix(GAP)
    return any(one.kind in _RAW and one.before == number for one in level.values)


def _empty_kinds(level: Level) -> set[str]:
    """Those whose empty value is written as the empty raw string is."""
    raw = [one[1:] for one in level.values if one.kind == "raw"]
    alike = {one.kind for one in level.values if one[1:] in raw}
    return {"string"} | alike & {"array", "object", "null"}


def _is_open(shape: ObjectShape) -> bool:
    return not any(rule.value is NOTHING and not rule.language for rule in shape.rules)
