"""Whatever the schema of a Python type allows must load into that type."""

import dataclasses
import datetime as dt
import enum
import fractions
import functools
import ipaddress
import json
import pickle
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Hashable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict, Unpack

import constrain
from constrain.errors import InvalidOutput, InvalidSchema, UnsupportedSchema
from constrain.schema.source import load_schema, type_patterns
from constrain.schema.validation import Validator
from tests.support.walks import accepts, accepts_value, byte_vocabulary


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Aliased(BaseModel):
    first: int = Field(alias="First")
    second: bool = Field(validation_alias=AliasChoices("b", "B"))
    third: bool = Field(validation_alias=AliasPath("c", 0))


class Tree(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    born: dt.date
    children: list["Tree"] = Field(max_length=2)


class Encoded(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64", str_strip_whitespace=True)
    data: bytes = Field(min_length=2, max_length=7)
    name: str = Field(min_length=2)


@dataclasses.dataclass
class Point:
    x: float
    label: Colour | None = None


class Span(NamedTuple):
    start: int
    text: str


class Row(TypedDict):
    span: Span
    level: Level


def constrained(kind, **constraints):
    return Annotated[kind, Field(**constraints)]


def checked(kind, validator=pydantic.AfterValidator, **constraints):
    """Behind a validator, Pydantic checks constraints in functions of its own."""
    return Annotated[kind, validator(lambda value: value), Field(**constraints)]


class Shared(BaseModel):
    low: Level | float = Field(lt=2)
    level: Level
    hidden: SkipJsonSchema[int] = 0


class Hidden(BaseModel):
    hidden: SkipJsonSchema[int]


class Renamed(BaseModel):
    model_config = ConfigDict(json_schema_mode_override="serialization")
    size: int = Field(validation_alias="given", serialization_alias="shown")
    limit: float = float("inf")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[constrained(str, max_length=1), int]
    name: str


@dataclasses.dataclass
class Stamp:
    at: dt.datetime
    data: bytes


def twice(kind, **settings):
    """A type that is used twice becomes a definition, which stands outside its model."""
    return pydantic.create_model("Twice", __config__=ConfigDict(**settings), a=kind, b=kind)


def both(value, **faults):
    return {"a": value, "b": value}, {"a": value, "b": value | faults}


NOON = dt.datetime(2024, 1, 1, 12)

# A type, a usual value that it must allow, and one that Pydantic cannot load.
CASES = [
    (Decimal, "-12.50", "twelve"),
    (constrained(Decimal, gt=0, le=Decimal("9.5")), 9.5, "10"),
    (constrained(Decimal, max_digits=5, decimal_places=2), 123.45, 1234.5),
    (constrained(Decimal, max_digits=2, decimal_places=2), 0.25, 1),
    (constrained(Decimal, max_digits=3), 1.25, 12.25),
    (constrained(Decimal, decimal_places=1), 1.5, 1.25),
    (constrained(Decimal, multiple_of=Decimal("0.03")), 0.09, "0.1"),
    (dt.date, "2024-02-29", "2023-02-29"),
    (
        constrained(dt.date, gt=dt.date(1999, 12, 31), le=dt.date(2001, 3, 9)),
        "2001-03-09",
        "1999-12-31",
    ),
    (pydantic.PastDate, "2020-01-01", "9000-01-01"),
    (pydantic.FutureDatetime, "9000-01-01T00:00:00Z", "2020-01-01T00:00:00Z"),
    (dt.datetime, "2024-01-01T10:00:00+02:00", "soon"),
    (pydantic.NaiveDatetime, "2024-01-01T10:00:00", "2024-01-01T10:00:00Z"),
    (pydantic.AwareDatetime, "2024-01-01T10:00:00Z", "2024-01-01T10:00:00"),
    (dt.time, "10:00:00Z", "24:00:00Z"),
    (dt.datetime, "2024-01-01T10:30:00", "2024-01-01T10:60:00"),
    (constrained(dt.datetime, strict=True), "2024-01-01 10:30", "2024-01-01"),
    (pydantic.PastDatetime, "2020-01-01T10:30:00", "9000-01-01T10:30:00"),
    (dt.datetime, "2024-01-01", "2024-01-01T"),
    (dt.datetime, "2024-01-01T10:30:00+0200", "2024-01-01T10:30:00+02"),
    (constrained(dt.datetime, ge=NOON, lt=NOON.replace(hour=13)), f"{NOON}", "2024-01-01T13:00"),
    (dt.time, "10:30:00", "10:30:60"),
    (dt.time, "10:30", "10"),
    (dict[dt.time, int], {"10:30:00.5": 1}, {"noon": 1}),
    (dt.timedelta, "P1DT12H", "P99999999999Y"),
    (dt.timedelta, "PT1H30S", "PT"),
    (constrained(dt.timedelta, gt=dt.timedelta(0)), "P1MT90M", "-PT1S"),
    (constrained(dt.timedelta, le=dt.timedelta(hours=2)), "PT90M", "PT2H0.5S"),
    (checked(dt.time, ge=dt.time(9), lt=dt.time(17, 30)), "17:29:59.9", "17:30"),
    (dt.timedelta, "-P1Y35DT0.25S", "PT1.5H30M"),
    (dt.timedelta, "P999999Y999999M999999W99999999DT99999H9999999M999999999.9S", "PT9999999999S"),
    (UUID, "123e4567-e89b-12d3-a456-426614174000", "123"),
    (
        pydantic.UUID4,
        "123e4567-e89b-42d3-a456-426614174000",
        "123e4567-e89b-12d3-a456-426614174000",
    ),
    (pydantic.AnyUrl, "https://a.example/b?c#d", "http://[v1.x]"),
    (pydantic.HttpUrl, "http://10.0.0.1:8080", "ftp://example.com"),
    (Annotated[pydantic.HttpUrl, pydantic.Field(min_length=12)], "http://a.com", "http://a.b"),
    (pydantic.FileUrl, "file://host/a", "file://host:80/a"),
    (pydantic.FileUrl, "file:///a/b", "/a/b"),
    (pydantic.AnyUrl, "s3://my--bucket/a[1]", "3s://a"),
    (pydantic.HttpUrl, "https://de.wikipedia.org/wiki/Köln", "https://xn--a.de"),
    (constrained(pydantic.HttpUrl, max_length=20), "http://a.de/abcdef", "http://a.de/東京"),
    (constrained(pydantic.HttpUrl, strict=True), "http://me:x@a.de/é", "http://a.de/[1]"),
    (pydantic.RedisDsn, "redis://:secret@my_cache:6379/0", "redis://cache:port"),
    (dict[pydantic.HttpUrl, int], {"http://a.de": 1}, {"": 1}),
    (pydantic.PostgresDsn, "postgresql+asyncpg://db:5432/app", "mysql://db"),
    (ipaddress.IPv6Address, "::1", "1"),
    (ipaddress.IPv4Network, "10.1.0.0/16", "10.1.0.1/16"),
    (pydantic.IPvAnyAddress, "10.0.0.1", "ten"),
    (pydantic.IPvAnyInterface, "::1/64", "::1/129"),
    (pydantic.IPvAnyNetwork, "2001:db8::/32", "2001:db8::1/32"),
    (fractions.Fraction, "1/3", "1/0"),
    (constrained(fractions.Fraction, gt=0), 1, "-1/3"),
    (pydantic.ByteSize, "1.5 KiB", "1 parsec"),
    (ZoneInfo, "Asia/Tokyo", "Asia/Atlantis"),
    (complex, "1+2j", "i"),
    (re.Pattern, "^a+$", "("),
    (Path, "a/b", 1),
    (constrained(bytes, max_length=2), "ab", "éé"),
    (pydantic.Base64Bytes, "YWI=", "Y"),
    (pydantic.Base64Str, "SGVsbG8sIHdvcmxkIQ==", "+Wg="),
    (Encoded, {"data": "YWI=", "name": "a b"}, {"data": "YWI=", "name": "a "}),
    (constrained(float, multiple_of=0.1), 12.3, 9e95),
    (constrained(int, gt=3, multiple_of=2), 4, 5),
    (constrained(str, pattern="^[a-z]+$", max_length=3), "abc", "abcd"),
    (constrained(set[int], min_length=2), [1, 2], [1, 1]),
    (frozenset[Colour], ["red"], ["green"]),
    (deque[bool], [True], [None]),
    (tuple[int, str], [1, "a"], [1]),
    (dict[int, bool], {"-12": True}, {"a": True}),
    (dict[constrained(int, ge=-3, lt=120), bool], {"119": True}, {"120": True}),
    (dict[float, None], {"1.5": None}, {"a": None}),
    (dict[bool, None], {"true": None}, {"maybe": None}),
    (dict[Colour, int], {"red": 1}, {"green": 1}),
    (dict[Level, int], {"20": 1}, {"2": 1}),
    (dict[Literal["a", "b"], int], {"a": 1}, {"c": 1}),
    (dict[Literal["a", None], int], {"a": 1}, {"None": 1}),
    (dict[Annotated[Literal[1, 2], pydantic.BeforeValidator(int)], int], {"1": 0}, {"3": 0}),
    (dict[dt.date, int], {"2024-01-01": 1}, {"a": 1}),
    (dict[constrained(str, pattern="^x"), int], {"xa": 1}, {"a": 1}),
    (constrained(Cat | Dog, discriminator="kind"), {"kind": "cat", "lives": 1}, {"lives": 1}),
    (Aliased, {"First": 1, "b": True, "third": True}, {"First": 1}),
    (Tree, {"born": "2024-01-01", "children": []}, {"born": "2024-01-01", "children": [1]}),
    (Point, {"x": 1.5, "label": None}, {"label": "red"}),
    (Row, {"span": [1, "a"], "level": 1}, {"span": [1, "a"], "level": 2}),
    (int | None, None, "a"),
    (constrained(int | float, gt=0), 0.5, -3),
    (constrained(int | float | None, multiple_of=0.5, lt=9), 1.5, 1.25),
    (constrained(list[int] | dict[str, int] | str, max_length=1), [1], [1, 2]),
    (checked(int, pydantic.BeforeValidator, ge=1, le=5), 5, 99),
    (checked(constrained(int, ge=3, multiple_of=2), ge=1, multiple_of=3), 6, 9),
    (checked(Decimal, ge=0.1, max_digits=3, decimal_places=2), 0.11, 0.1),
    (checked(dt.date, gt=dt.date(2020, 1, 1)), "2020-01-02", "2020-01-01"),
    (checked(Literal[1, 5], gt=1), 5, 1),
    (checked(Any, gt=1), 1.5, 1),
    (checked(constrained(str, pattern="^a"), pattern="b$"), "ab", "a"),
    (checked(constrained(str, min_length=3), min_length=1), "abc", "ab"),
    (checked(Annotated[str, pydantic.StringConstraints(to_lower=True)], pattern="^[Ab]"), "b", "A"),
    (checked(set[int], min_length=2), [1, 2], [1]),
    (checked(tuple[int, int], min_length=1), [1, 2], [1]),
    (checked(bytes, max_length=2), "ab", "éé"),
    (constrained(Sequence[int], max_length=1), [1], [1, 2]),
    (constrained(defaultdict[int, int], min_length=1), {"1": 1}, {}),
    (constrained(pydantic.SecretStr, min_length=2), "ab", "a"),
    (constrained(pydantic.Base64Bytes, min_length=2), "YWJjZA==", "YQ=="),
    (constrained(pydantic.Base64Str, min_length=2), "YWJjZA==", "+Wj/+Wj/"),
    (constrained(pydantic.SecretBytes, max_length=2), "ab", "éé"),
    (
        checked(dt.datetime, gt=dt.datetime(2020, 1, 1)),
        "2021-01-01T00:00:00",
        "2019-01-01T00:00:00",
    ),
    (constrained(pydantic.ByteSize, le=10), 10, "1 KiB"),
    (dict[checked(int, gt=0), int], {"1": 1}, {"0": 1}),
    (Shared, {"low": 1, "level": 20}, {"low": 20, "level": 20}),
    (OrderedDict[int, int], {"1": 1}, {"x": 1}),
    (Counter[int], {"1": 1}, {"x": 1}),
    (set, [1, "a", None], [[]]),
    (frozenset[tuple[Any, ...] | dict], [[1]], [[[]]]),
    (Hashable, 1, []),
    (set[Span], [[1, "a"]], [[1]]),
    (set[NamedTuple("Loose", [("value", Any)])], [[1]], [[[]]]),
    (twice(Row, str_min_length=1), *both({"span": [1, "a"], "level": 1}, span=[1, ""])),
    (twice(Span, str_max_length=1), {"a": [1, "a"], "b": [1, ""]}, {"a": [1, "ab"], "b": [1, ""]}),
    (twice(Stamp, strict=True), *both({"at": f"{NOON}", "data": ""}, at="2024-01-01")),
    (twice(Stamp, val_json_bytes="hex"), *both({"at": f"{NOON}", "data": "ff"}, data="f")),
    (Renamed, {"given": 1}, {"shown": 1}),
    (Open, {"name": "a", "x": 1}, {"name": "a", "xy": 1}),
    (constrained(str, pattern=re.compile("^[a-z]$", re.IGNORECASE)), "A", "1"),
    (constrained(str, pattern=r"^\w+$"), "Müller", "a b"),
    (pydantic.TypeAdapter(str, config=ConfigDict(str_max_length=2)), "ab", "abc"),
    (constrained(str, pattern=r"^[\[&-]\\<[-a]$"), "[\\<a", "a"),
]


@pytest.mark.parametrize(("kind", "usual", "unloadable"), CASES, ids=lambda each: str(each)[:30])
def test_the_schema_agrees_with_the_type(kind, usual, unloadable):
    source = load_schema(kind)
    for check in (Validator(source.document).validate, source.convert):
        check(json.dumps(usual))
        with pytest.raises(InvalidOutput):
            check(json.dumps(unloadable))


def test_tightening_gives_no_warning():
    for kind, _, _ in CASES:
        assert constrain.compile(kind, byte_vocabulary()).warnings == (), kind


def test_convert_gives_an_instance_and_pickles():
    convert = pickle.loads(pickle.dumps(load_schema(Point).convert))
    assert convert('{"x": 1, "label": "red"}') == Point(1.0, Colour.RED)


def test_a_custom_validator_fails_with_its_message():
    def refuse(_):
        raise ValueError("never")

    with pytest.raises(InvalidOutput, match=r"never \(at #/0\)"):
        load_schema(list[Annotated[int, pydantic.AfterValidator(refuse)]]).convert("[1]")


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        (pydantic.Json[int], UnsupportedSchema),
        (dict[tuple[int, int], int], UnsupportedSchema),
        (dict[constrained(int, multiple_of=7), int], UnsupportedSchema),
        (dict[Literal[1, 2], int], UnsupportedSchema),
        (dict[Literal["a", 1] | None, int], UnsupportedSchema),
        (dict[checked(enum.Enum("Plain", {"ONE": 1})), int], UnsupportedSchema),
        (Counter[enum.Enum("Half", {"HALF": 0.5})], UnsupportedSchema),
        (list[constrained], UnsupportedSchema),
        (constrained(str, pattern="(?=a)"), InvalidSchema),
        (checked(str, gt=0), UnsupportedSchema),
        (checked(float, multiple_of=0.1), UnsupportedSchema),
        (set[list[int]], UnsupportedSchema),
        (set[NamedTuple("Lists", [("items", list[int])])], UnsupportedSchema),
        (constrained(dt.timedelta, multiple_of=dt.timedelta(minutes=15)), UnsupportedSchema),
        (set[Cat], UnsupportedSchema),
        (enum.Enum("Day", {"FIRST": dt.date(2020, 1, 1)}), UnsupportedSchema),
        (enum.Enum("Price", {"LOW": Decimal("1.5")}), UnsupportedSchema),
        (enum.Enum("Pair", {"ONE": 1, "TWO": (1, 2)}), UnsupportedSchema),
        (Literal[b"x"], UnsupportedSchema),
        (Hidden, UnsupportedSchema),
        (SkipJsonSchema[int], InvalidSchema),
        (type("Plain", (), {}), InvalidSchema),
        (list["Missing"], InvalidSchema),  # noqa: F821
        (Cat(), InvalidSchema),
    ],
)
def test_types_that_cannot_be_generated(kind, error):
    with pytest.raises(error):
        load_schema(kind)


PYTHON_RE = ConfigDict(regex_engine="python-re")
TEXTS = ["a", "A", "ab", "a b", "a\nb", "Müller", "e\u0301", "٣", "²", "ſ", "\r", "\x1c", "", "]"]


@pytest.mark.parametrize(
    ("pattern", "config"),
    [
        *((each, None) for each in (r"^\w+$", r"^\W$", r"^\d$", r"^\S$", "^.$", r"e\b")),
        *((each, None) for each in ("^[[:alpha:]]+$", r"\A\pL\z", "(?i)^s$", r"^\x{41}{1, 2}$")),
        *((each, PYTHON_RE) for each in (r"^\w+$", r"^(?!a)\S{,1}\Z", "^[^]a]$")),
        (re.compile("^[^a]$", re.IGNORECASE), None),
        (re.compile(r"^\w+$", re.ASCII), None),
        (re.compile("^a . b  # two letters", re.VERBOSE | re.DOTALL), None),
        (re.compile("^b$", re.MULTILINE), None),
    ],
)
def test_a_pattern_means_what_it_does_to_pydantic(pattern, config):
    for kind in constrained(str, pattern=pattern), checked(str, pattern=pattern):
        adapter = pydantic.TypeAdapter(kind, config=config)
        grammar = constrain.compile(adapter, byte_vocabulary())
        loadable = list(filter(adapter.validator.isinstance_python, TEXTS))
        assert [text for text in TEXTS if accepts_value(grammar, text)] == loadable
        assert [grammar.validate(json.dumps(text)) for text in loadable] == loadable


@pytest.mark.parametrize("pattern", ["[a-z&&[^b]]", "[+--x]", "[a~~b]", r"\<a", r"\b{start}a"])
def test_syntax_that_only_rust_has_is_refused(pattern):
    with pytest.raises(UnsupportedSchema, match="read differently"):
        constrain.compile(constrained(str, pattern=pattern), byte_vocabulary())


def test_slashes_around_a_pattern_get_their_warning():
    with pytest.warns(UserWarning, match="without slashes"):
        constrain.compile(constrained(str | None, pattern="/^a$/"), byte_vocabulary())


def forecast(day: dt.date, where: "Point", hours: int = Field(3, alias="h", gt=0), **rest: bool):
    raise AssertionError("called")


def total(first: int, /, second: float = 2, *others: Colour):
    raise AssertionError("called")


@pytest.mark.parametrize(
    "wrap", [lambda same: same, functools.partial, pydantic.TypeAdapter, pydantic.validate_call]
)
def test_a_function_stands_for_its_arguments(wrap):
    grammar = constrain.compile(wrap(forecast), byte_vocabulary())
    arguments = grammar.validate('{"day": "2024-02-29", "where": {"x": 1}, "rain": true}')
    assert arguments == {"day": dt.date(2024, 2, 29), "where": Point(1), "hours": 3, "rain": True}
    assert not accepts(grammar, '{"day": "2024-02-29", "where": {"x": 1}, "h": 0}')
    grammar = constrain.compile(wrap(total), byte_vocabulary())
    assert grammar.validate("[1]") == (1, 2)
    assert grammar.validate('[1, 0.5, "red"]') == (1, 0.5, Colour.RED)


def test_methods_and_unusual_arguments():
    class Tools:
        def paint(self, colour: constrained("Colour", validation_alias=AliasPath("c", 0))): ...
        def unknown(self, colour: "Missing"): ...  # noqa: F821
        def unpacked(self, **row: Unpack[Row]): ...

    assert load_schema(Tools().paint).convert('{"colour": "red"}') == {"colour": Colour.RED}
    with pytest.raises(InvalidSchema, match="Missing"):
        load_schema(Tools().unknown)
    with pytest.raises(UnsupportedSchema, match="Unpack"):
        load_schema(Tools().unpacked)


@pytest.mark.filterwarnings("ignore")
def test_pydantic_1_is_refused_by_name():
    version_1 = pytest.importorskip("pydantic.v1")
    old = version_1.create_model("Old", name=(str, ...))
    record = version_1.dataclasses.dataclass(type("Record", (), {"__annotations__": {"a": int}}))
    holder = pydantic.create_model("Holder", old=(old | None, None))
    for kind in old, old(name="a"), record, list[old], holder, version_1.constr(max_length=1):
        with pytest.raises(InvalidSchema, match="pydantic.v1"):
            load_schema(kind)


def draw_time(generator):
    parts = (
        generator.choice(each) for each in ([0, 9, 10, 23], [0, 30, 59], [0, 1, 59], [0, 0, 5])
    )
    zone = generator.choice([None, None, dt.UTC, dt.timezone(dt.timedelta(hours=2))])
    return dt.time(*parts, tzinfo=zone)


def draw_duration(generator):
    seconds = generator.choice([0, 0, 1, 59, 3600, 3661, 86_399, 86_400, 40 * 86_400])
    return dt.timedelta(
        seconds=generator.choice([1, 1, -1]) * seconds + generator.choice([0, 0, 0.5])
    )


def draw_moment(generator):
    day = dt.date(2023, 12, 31) + dt.timedelta(days=generator.choice([0, 0, 1, 1, 2, 3, 4, 60]))
    return dt.datetime.combine(day, draw_time(generator))


@pytest.mark.parametrize(
    ("kind", "draw"),
    [(dt.time, draw_time), (dt.timedelta, draw_duration), (dt.datetime, draw_moment)],
)
def test_bounds_on_times_and_durations(kind, draw):
    generator = random.Random(0)
    for _ in range(150):
        names = generator.sample(["ge", "gt", "le", "lt"], generator.randint(1, 2))
        bounds = {name: draw(generator) for name in names}
        adapter = pydantic.TypeAdapter(constrained(kind, **bounds))
        schema = load_schema(adapter).document
        patterns = [re.compile(each["pattern"]) for each in (schema, *schema.get("allOf", ()))]
        has_offset = any(getattr(bound, "tzinfo", None) for bound in bounds.values())
        for value in (draw(generator) for _ in range(30)):
            text = json.loads(adapter.dump_json(value))
            loads = adapter.validator.isinstance_python(text)
            if all(pattern.match(text) for pattern in patterns):
                assert loads, (bounds, text)
            elif not has_offset and "." not in text:
                assert not loads, (bounds, text)


def test_a_time_ends_at_nanoseconds():
    grammar = constrain.compile(dt.time, byte_vocabulary())
    assert accepts_value(grammar, "10:30:00.123456789")
    assert not accepts_value(grammar, "10:30:00.0000000000")


def test_bounds_that_leave_no_day_leave_no_value():
    kind = constrained(dt.date, gt=dt.date(2024, 1, 1), lt=dt.date(2024, 1, 2))
    with pytest.raises(constrain.UnsatisfiableSchema):
        constrain.compile(kind, byte_vocabulary())


def test_an_email_address_keeps_its_spelling():
    schema = {"type": "string", **type_patterns.FORMATS["email"]}
    grammar = constrain.compile(schema, byte_vocabulary())
    assert accepts_value(grammar, "Pat.O'Neil@mail.Example.co.uk")
    assert accepts_value(grammar, "a@b.museum")
    assert not accepts_value(grammar, "a@b.Test")


@pytest.mark.parametrize(("low", "high"), [(0, 0), (-1234, 87), (7, 1000), (-20, -10), (95, 105)])
def test_integer_keys_cover_exactly_their_range(low, high):
    pattern = re.compile(
        type_patterns.numeric_key({"type": "integer", "minimum": low, "maximum": high})
    )
    assert [each for each in range(-2000, 2000) if pattern.match(str(each))] == [
        *range(low, high + 1)
    ]
