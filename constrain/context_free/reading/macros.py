"""The macros that xgrammar adds to GBNF."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from constrain.context_free.form import (
    Characters,
    Expression,
    Intersection,
    Literal,
    Pattern,
    Place,
    Reference,
    Repeat,
    Sequence,
    Stretch,
    Token,
    any_token_but,
    dispatch,
    triggered,
)
from constrain.errors import InvalidSchema
from constrain.regex.characters import LAST, union
from constrain.regex.syntax import in_dialect

Argument = str | int | bool | Reference | tuple[Any, ...]
Value = TypeVar("Value")

_UNESCAPED_IN_JSON = Characters(((0x20, 0x21), (0x23, 0x5B), (0x5D, LAST)))


class Arguments(NamedTuple):
    macro: str
    listed: list[Argument]
    named: dict[str, Argument]
    place: Place

    def fail(self, fault: str) -> NoReturn:
        raise InvalidSchema(f"{self.macro} {fault}", place=str(self.place))

    def all_of(self, values: Any, kind: type[Value], described: str) -> list[Value]:
        if not isinstance(values, list | tuple) or any(type(one) is not kind for one in values):
            self.fail(f"takes {described}")
        return list(values)

    def options(self, **defaults: Any) -> list[Any]:
        """The values of these options, which are all that may be given."""
        for name, value in self.named.items():
            if name not in defaults:
                self.fail(f"has no option {name!r:.40}")
            if defaults[name] is not None and type(value) is not type(defaults[name]):
                self.fail(f"has the wrong kind of value for {name!r}")
        return list((defaults | self.named).values())

    def pairs(self, kind: type[Value], described: str) -> list[tuple[Value, Reference]]:
        pairs = self.all_of(self.listed, tuple, described)
        if any(tuple(map(type, pair)) != (kind, Reference) for pair in pairs):
            self.fail(f"takes {described}")
        return pairs


def _regex(arguments: Arguments) -> Expression:
    flags, in_json = arguments.options(flags=None, json_string=False)
    sources = arguments.all_of(arguments.listed, str, "one string")
    # Without flags, the dot takes a newline.
    flags = "s" if flags is None else flags
    if len(sources) != 1 or not isinstance(flags, str) or not set(flags) <= set("isu"):
        arguments.fail("takes one string, and the flags i, s and u")
    source = in_dialect(sources[0], "python", "a" + flags.replace("u", ""))
    pattern = Pattern(source, arguments.place)
    if not in_json:
        return pattern
    return Intersection((pattern, Repeat(_UNESCAPED_IN_JSON, 0, None)), arguments.place)


def _substring(arguments: Arguments) -> Expression:
    arguments.options()
    pieces = arguments.all_of(arguments.listed, str, "strings")
    return Stretch(tuple(map(Literal, pieces)), arguments.place)


def _tokens(ids: list[int], place: Place) -> Token:
    return Token((), union((one, one) for one in ids), False, place)


def _token(arguments: Arguments) -> Token:
    arguments.options()
    return _tokens(arguments.all_of(arguments.listed, int, "token ids"), arguments.place)


def _tag_dispatch(arguments: Arguments) -> Expression:
    loops, written = arguments.options(loop_after_dispatch=True, excludes=())
    pairs = arguments.pairs(str, "pairs of a string and a rule")
    excludes = arguments.all_of(written, str, "strings to exclude")
    if "" in [*(trigger for trigger, _ in pairs), *excludes]:
        arguments.fail("takes no empty string")
    return dispatch(*triggered(pairs, excludes, arguments.place), loops)


def _token_tag_dispatch(arguments: Arguments) -> Expression:
    loops, written = arguments.options(loop_after_dispatch=True, excludes=())
    pairs = arguments.pairs(int, "pairs of a token id and a rule")
    stops = [*(token for token, _ in pairs), *arguments.all_of(written, int, "ids to exclude")]
    free = Repeat(any_token_but(_tokens(stops, arguments.place)), 0, None)
    calls: list[Expression] = [
        Sequence((free, _tokens([token], arguments.place), rule)) for token, rule in pairs
    ]
    return dispatch(calls, free, loops)


MACROS: dict[str, Callable[[Arguments], Expression]] = {
    "Regex": _regex,
    "Substring": _substring,
    "Token": _token,
    "ExcludeToken": lambda arguments: any_token_but(_token(arguments)),
    "TagDispatch": _tag_dispatch,
    "TokenTagDispatch": _token_tag_dispatch,
}
