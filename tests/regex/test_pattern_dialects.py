"""Syntax beyond ECMA-262, in the masks and in final validation alike."""

import json

import pytest

import constrain
from constrain.schema.validation import matches_whole
from tests.support.walks import accepts, byte_vocabulary, check_walks, stock_validator

# A pattern, texts that it matches whole, and texts that it does not.
CASES = [
    # Valid ECMA-262 keeps its meaning, and so does legacy syntax.
    (r"\w\d", ["a1"], ["é1", "a٣"]),
    ("[^][a]", ["]a", "\na"], ["b"]),
    ("[:alpha:]", [":", "h"], ["b"]),
    ("[[][a&&b]", ["[&"], ["[c"]),
    (r"[\w-.]+\@\<a\>{", ["a-.@<a>{"], ["a,@<a>{"]),
    # Flags.
    ("(?i)(yes|no)", ["YES", "No"], ["maybe"]),
    ("(?i:select) [a-z]+", ["SELECT id"], ["select ID"]),
    ("(?i)[^a]é(?-i:b)", ["bÉb"], ["AÉb", "béB"]),
    ("a(?i)b|c", ["aB", "C"], ["Ab"]),
    ("(a(?i)b)c", ["aBc"], ["aBC"]),
    ("(?s)a.(?-s:.)", ["a\nb"], ["ab\n"]),
    ("(?m)^a$\n^b$", ["a\nb"], ["ab"]),
    ("(?x) a + \\  [b] # a comment\n \\#", ["aa b#"], ["a  b#"]),
    (r"(?u)\w+\b", ["Müller"], ["a-b"]),
    (r"(?i)\w", ["A"], ["é"]),
    (r"(?a)\W", ["é"], ["a"]),
    # Groups and anchors.
    ("(?<year>1)a|b(?:(?<year>2)|(?<year>3))", ["1a", "b3"], ["1", "b1"]),
    ("(?P<year>[0-9]{2})(?'rest'-)(?#note)", ["31-"], ["31"]),
    (r"\A\d{3}\z", ["326"], ["A326z", "326\n"]),
    (r"\A[a-z]+\Z", ["abc"], ["AabcZ"]),
    # Escapes.
    (r"a\h+\H", ["a \t\xa0b"], ["ahH", "a\nb", "a  "]),
    (r"a\Rb", ["a\r\nb", "a\nb", "a\rb", "a\u2028b"], ["aRb", "a\n\nb"]),
    (r"\Q1+(1\E+\Q.", ["1+(11."], ["11(1.", "1+(1a"]),
    (r"\a\e\101\o{101}\N{DIGIT ONE}\N", ["\a\x1bAA1x"], ["aeAA1x", "\a\x1bAA1\n"]),
    (r"[\x{4e00}-\x{9fa5}]\x{41}", ["你A"], ["xA"]),
    (r"[\U0001F600-\U0001F64F]+", ["😀🙏"], ["U"]),
    ("x[0-9]{,3}", ["x", "x123"], ["x1234", "x1{,3}"]),
    # Classes and properties.
    ("[[:digit:]]{3}", ["123"], ["t]]]"]),
    ("[^[:space:][:upper:]_][[:^alpha:]]", ["a1"], ["A1", "_1", "aa"]),
    ("[^]]+[]a]", ["a]", "[a"], ["]]", "ab"]),
    (r"\pL+ \pN\PL", ["größe 7."], ["pL pNPL"]),
    (r"\p{Han}\p{^Greek}\p{lowercase letter}", ["你aé"], ["haé", "你αé"]),
    (r"\p{L}+\-\_[\p{N}\#]", ["é-_#"], ["é_1", "p{L}-_1"]),
]


def check(grammar, accepted, rejected):
    for text in accepted:
        assert accepts(grammar, text), text
        grammar.validate(text)
    for text in rejected:
        assert not accepts(grammar, text), text
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate(text)
    assert check_walks(grammar, [0], slack=(0, 8))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("pattern", "matching", "others"), CASES, ids=[each[0] for each in CASES])
def test_syntax(pattern, matching, others):
    check(constrain.compile_regex(pattern, byte_vocabulary()), matching, others)


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"pattern": "^[[:alpha:]]{2}$"}, ["en"], ["a]]", "e1"]),
        ({"pattern": "(?i)^(on|off)$"}, ["ON", "off"], ["of"]),
        ({"not": {"pattern": r"(?i)\Aa"}}, ["ba"], ["Ab"]),
        ({"patternProperties": {r"\A\pL\z": False}}, [{"ab": 1}], [{"é": 1}]),
    ],
)
def test_in_a_schema(schema, accepted, rejected):
    grammar = constrain.compile(schema, byte_vocabulary())
    check(grammar, map(json.dumps, accepted), map(json.dumps, rejected))


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("[a-z&&[^b]]", "set operator"),
        ("[a[bc]]", "class within a class"),
        ("[!-[:alpha:]]", "ends in a POSIX class"),
        ("[[:letter:]]", "unknown POSIX class"),
        (r"\p{Klingon}", "unknown property"),
        (r"(?i)\<a", "read differently"),
        (r"[\h\v]", "beside escapes of PCRE"),
        ("a{1, 2}", "space in a count"),
        ("(?x)[a b]", "under the flag x"),
        ("a++", "possessive"),
        ("(?>a)", "atomic"),
        ("(?P<a>a)(?P=a)", "back-reference"),
        ("(?L)a", "flag 'L'"),
        ("(?:(?<a>1)|2)(?<a>3)", "two groups"),
    ],
)
def test_refusals_name_the_syntax(pattern, name):
    with pytest.raises(constrain.UnsupportedSchema, match=name):
        constrain.compile_regex(pattern, byte_vocabulary())


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("[:digit:]{3}", "the POSIX class is [[:digit:]]"),
        (r"[\w&&\D]", "not an intersection"),
        (r"a|[\uD800-\uDBFF][\uDC00-\uDFFF]", "half a pair"),
        (r"a|\ud83d[\ude00-\ude4f]", "half a pair"),
        ("a{1-3}", "have a comma"),
        ("\bword\b", "backspace"),
        ("/[a-z]+/i", "without slashes"),
        (r"[&&][a&&][^\ud800-\udfff][\0-\uffff]\ud83d\ude00[\b][:a:]a\{1-3}", None),
        ("/api/v[0-9]+/", None),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_is_valid_but_hardly_meant_gets_a_warning(pattern, message):
    for grammar in (
        constrain.compile_regex(pattern, byte_vocabulary()),
        constrain.compile({"pattern": pattern}, byte_vocabulary()),
    ):
        assert [message in each for each in grammar.warnings] == [True] * bool(message)


@pytest.mark.parametrize("letter", "cgijklmopquxyCEFGIJKLMOPTUXY")
@pytest.mark.parametrize("form", ["\\{}", "[\\{}]", "(?i)\\{}"])
def test_an_unknown_escaped_letter_is_never_that_letter(form, letter):
    with pytest.raises(constrain.UnsupportedSchema):
        constrain.compile_regex(form.format(letter), byte_vocabulary())
    with pytest.raises(constrain.InvalidSchema):
        matches_whole(form.format(letter), letter)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("pattern", "text"), [("^[[:digit:]]$", "1"), ("^[^][a]$", "ba"), (r"^\uD83D\uDE00$", "😀")]
)
def test_what_stock_jsonschema_reads_differently(pattern, text):
    schema = {"pattern": pattern}
    check(constrain.compile(schema, byte_vocabulary()), [json.dumps(text)], [])
    assert not stock_validator(schema).is_valid(text)


def test_reported_patterns(shared_data):
    cases = json.loads((shared_data / "dialect-faults.json").read_bytes())
    for case in cases:
        if "regex" in case:
            grammar = constrain.compile_regex(case["regex"], byte_vocabulary())
        elif "pattern" in case["schema"]:
            grammar = constrain.compile(case["schema"], byte_vocabulary())
        else:
            continue
        check(grammar, case["accept"], case["reject"])
