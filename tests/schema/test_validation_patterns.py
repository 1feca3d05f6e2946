"""The matcher that never backtracks, with `regress` as its reference."""

import random

import pytest
import regress

from constrain.errors import InvalidSchema, UnsupportedSchema
from constrain.schema.validation import Validator, matches_whole, patterns
from constrain.schema.validation.pattern_tree import parse

ATOMS = [
    "a",
    "a",
    "b",
    ".",
    "[ab]",
    r"[^\]a]",
    r"\w",
    r"\x61",
    r"\u0062",
    "[]",
    "😀",
    r"\ud83d\ude00",
]
EXTRA_ATOMS = {"u": [r"\p{L}", r"\u{1F600}"], "": [r"\-", "{", "}", r"[\w-b]", r"\040"]}
QUANTIFIERS = ["", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"]


def draw_pattern(generator, flags, depth):
    def term():
        kind = generator.random()
        if kind < 0.15:
            return generator.choice(["^", "$", r"\b", r"\B"])
        if kind < 0.6 or not depth:
            return generator.choice(ATOMS + EXTRA_ATOMS[flags]) + generator.choice(QUANTIFIERS)
        body = draw_pattern(generator, flags, depth - 1)
        if kind < 0.7:
            return f"({generator.choice(['?=', '?!', '?<=', '?<!'])}{body})"
        return f"({generator.choice(['', '?:'])}{body}){generator.choice(QUANTIFIERS)}"

    counts = [generator.randint(1, 3) for _ in range(generator.randint(1, 2))]
    return "|".join("".join(term() for _ in range(count)) for count in counts)


@pytest.mark.parametrize("flags", ["u", ""])
def test_agrees_with_regress(flags):
    generator = random.Random(flags)
    for _ in range(1500):
        pattern = generator.choice(["{}", "^(?:{})$"]).format(draw_pattern(generator, flags, 1))
        reference, tree = regress.Regex(pattern, flags), parse(pattern)
        for length in range(7):
            text = "".join(generator.choices("aaabb -{😀", k=length))
            found = patterns.search_without_backtracking(tree, text)
            assert found == (reference.find(text) is not None), (pattern, text)


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        ("^(a+)+$", "a" * 5000, "a" * 5000 + "b"),
        ("^(?:(a+)+b|a*)$", "a" * 5000, "a" * 5000 + "c"),
        ("^(?=(a|aa)*$)", "a" * 5000, "a" * 5000 + "b"),
        ("a*a*a*a*a*a*b", "a" * 5000 + "b", "a" * 5000),
        ("^" + "a?" * 40 + "a" * 40 + "$", "a" * 40, "a" * 39),
        ("^" + "(" * 40 + "ab" + ")+" * 40 + "$", "ab" * 100, "ab" * 100 + "a"),
        ("^(?:a?){1000000000}$", "aaa", "b"),
        ("^(?:(?:(?:ab?){1,2})*c){2}$", "abaabcc", "abaabccc"),
        ("|".join(f"x{index}y" for index in range(30_000)), "x29999y", "xy"),
    ],
    ids=lambda text: text[:20],
)
def test_risky_patterns_get_the_right_answer(pattern, valid, invalid):
    assert patterns.search(pattern, valid)
    assert not patterns.search(pattern, invalid)


@pytest.mark.parametrize("pattern", [r"^(a+)+\1$", r"(?<x>a)\k<x>", r"(a)\1\-"])
def test_back_references_are_refused(pattern):
    with pytest.raises(UnsupportedSchema, match="back-reference"):
        Validator({"pattern": pattern}).validate(f'"{"a" * 60}b"')


def test_matches_whole():
    verdicts = [matches_whole("a|ab", text) for text in ("a", "ab", "abc", "a\n", "\ud800")]
    assert verdicts == [True, True, False, False, False]
    with pytest.raises(InvalidSchema):
        matches_whole("a)(b", "ab")
