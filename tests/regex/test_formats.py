"""Each format's inner pattern lies inside both validators, and its outer pattern around them."""

import calendar
import json
import random
import warnings

import jsonschema
import pytest

from constrain.regex.formats import FORMATS
from constrain.schema.validation import matches_whole
from constrain.schema.validation.formats import CHECKERS

URIS = [
    "https://user:pw@example.com:8080/a/b%20c?d=e&f=/?#g",
    "urn:isbn:0451450523",
    "ftp://[1:2:3:4:5:6:7.8.9.10]/",
    "a://[v1.x]",
    "file:///etc",
]
REFERENCES = ["", "//host", "../a:b", "?q", "#f", "/"]
EMAILS = ["a.b+c@mail-1.example.com", '"a @\\"b"@c', "a@[10.0.0.1]", "a@[IPv6:1::2]"]
HOSTS = ["a", "a-b.example.com", "1.a--b", "abc--d.e", "a" * 63, ".".join(["a" * 62] * 4) + ".a"]
EXAMPLES = {
    "date": ["2024-02-29", "2000-02-29", "0001-01-31", "9999-11-30"],
    "time": ["23:59:59Z", "00:00:00.123456789-23:59", "12:30:50z"],
    "date-time": ["2024-02-29T23:59:59.5+01:00", "0001-12-31t00:00:00z"],
    "duration": ["P1Y2M3DT4H5M6S", "P20W", "PT0S", "P1M", "PT1H30M"],
    "email": EMAILS,
    "idn-email": [*EMAILS, "почта@пример.рф", '"山 田"@例え.jp'],
    "hostname": [*HOSTS, "xn--bcher-kva.example"],
    "idn-hostname": [*HOSTS, "bücher.example", "пример.рф", "한국.例え", "ßа一힣龥あ가ώÿヺ"],
    "ipv4": ["0.0.0.0", "255.249.199.10"],
    "ipv6": ["::", "::1", "1:2:3:4:5:6:7::", "a:B:c:D:e:F:0:1234", "1::2:3", "::ffff:1.2.3.4"],
    "uri": [*URIS, "http://[::1]:80"],
    "uri-reference": [*URIS, *REFERENCES],
    "iri": [*URIS, "http://例え.jp/パス?\ue000#é"],
    "iri-reference": [*URIS[1:], *REFERENCES, "é/ü"],
    "uri-template": ["", "http://a/{b}{?c.d,e*}{/f:999}", "é%20😀{a%41}"],
    "uuid": ["123e4567-E89B-12d3-a456-426614174000"],
    "json-pointer": ["", "/", "/a~0b/~1/0/é\n"],
    "relative-json-pointer": ["0", "0#", "120/a~1"],
    "regex": ["", r"^(?=.*\d)[A-Za-z0-9_-]{2,16}$", r"(a|(?:b+?(c{2})))*\.\b[^\s|a-f]"],
}
CHARACTERS = '0123456789aAfFgTtZzvPWSM-+.:/@[]%#?~{}*,\\"()|^$_ \n\x7féÉ٣\u212a。😀'


def stock_accepts(name, text):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return jsonschema.Draft202012Validator.FORMAT_CHECKER.conforms(text, name)
        except (ValueError, IndexError, OverflowError):  # Some checkers leak their exceptions.
            return False


def generates(name, text):
    spec = FORMATS[name]
    return matches_whole(spec.inner, text) and len(text) <= (spec.max_length or len(text))


def check_patterns(name, text):
    ours, stock = CHECKERS[name](text), stock_accepts(name, text)
    if generates(name, text):
        assert ours and stock, text
    else:
        assert not ours or FORMATS[name].narrowing, text
    if ours or stock:
        assert matches_whole(FORMATS[name].outer, text), text


def mutate(text, generator):
    for _ in range(generator.randint(1, 2)):
        start = generator.randint(0, len(text))
        added = generator.choice(["", generator.choice(CHARACTERS), text[start : start + 3]])
        text = text[:start] + added + text[start + generator.randint(0, 1) :]
    return text


def test_every_format_of_the_draft_is_covered():
    stock = jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    assert FORMATS.keys() == CHECKERS.keys() >= EXAMPLES.keys() == stock.keys()
    # Each is checked by code that knows nothing of its pattern.
    assert not [name for name in stock if FORMATS[name] in getattr(CHECKERS[name], "args", ())]


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_and_their_neighbours(name):
    generator = random.Random(name)
    for example in EXAMPLES[name]:
        assert generates(name, example), example
        check_patterns(name, example)
        for _ in range(10 if name.startswith("iri") else 150):  # Their stock checker is slow.
            check_patterns(name, mutate(example, generator))


def test_dates_follow_the_calendar():
    for year in range(10_000):
        assert generates("date", f"{year:04}-02-29") == (year > 0 and calendar.isleap(year))
    for month in range(14):
        for day in range(33):
            exists = 1 <= month <= 12 and 1 <= day <= calendar.monthrange(2023, month)[1]
            assert generates("date", f"2023-{month:02}-{day:02}") == exists


def is_documented_difference(name, text):
    is_leap_second = name in ("time", "date-time") and ":60" in text
    return is_leap_second or "[V" in text or (name == "hostname" and "xn--" in text.lower())


def test_the_official_suite(shared_data):
    folder = shared_data / "json-schema-test-suite/draft2020-12/optional/format"
    cases = [
        (group["schema"]["format"], case["data"], case["valid"])
        for path in sorted(folder.glob("*.json"))
        for group in json.loads(path.read_text(encoding="utf-8"))
        for case in group["tests"]
        if group["schema"].get("format") in FORMATS and isinstance(case["data"], str)
    ]
    assert len(cases) > 500
    for name, text, valid in cases:
        check_patterns(name, text)
        assert not valid or matches_whole(FORMATS[name].outer, text), text
        assert CHECKERS[name](text) == valid or is_documented_difference(name, text), text
