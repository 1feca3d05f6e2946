"""Numbers against exact arithmetic."""

import copy
import itertools
import json
import operator
import random
import re
from fractions import Fraction

import pytest

import constrain
from tests.support.walks import (
    EOS,
    SINGLE_BYTES,
    accepts,
    accepts_value,
    allowed,
    allowed_by_accept,
    byte_vocabulary,
    check_walks,
    stock_validator,
)

COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
BOUNDS = [0, 1, -1, 5, 12, -20, 0.5, -0.25, 1.05, 99.9, 100, 1e-7, -2.5e-5, 1e21, 2**53 + 1, 1e45]
PLAIN = re.compile(r"(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]+)?")
SHORT_TEXTS = [
    text
    for size in range(1, 6)
    for text in map("".join, itertools.product("-.0125", repeat=size))
    if PLAIN.fullmatch(text)
]


def holds(schema, text):
    """The reference: bounds hold exactly and as doubles, and multiples exactly."""
    value = Fraction(text)
    if schema["type"] == "integer" and not text.lstrip("-").isdigit():
        return False
    if "multipleOf" in schema and value % Fraction(repr(schema["multipleOf"])):
        return False
    if "not" in schema and not value % Fraction(repr(schema["not"]["multipleOf"])):
        return False
    return all(
        compare(value, Fraction(repr(schema[keyword])))
        and compare(float(text), float(schema[keyword]))
        and compare(json.loads(text), schema[keyword])
        for keyword, compare in COMPARISONS.items()
        if keyword in schema
    )


def draw_schema(generator):
    schema = {"type": generator.choice(["number", "number", "integer"])}
    for keyword in generator.sample(list(COMPARISONS), generator.randint(0, 2)):
        schema[keyword] = generator.choice(BOUNDS)
    if generator.random() < 0.4:
        schema["multipleOf"] = generator.choice([2, 7, 25, 0.5, 0.01, 0.15, 1e-9, 1000])
    if generator.random() < 0.2:
        schema["not"] = {"multipleOf": generator.choice([1, 2, 0.5, 10])}
    return schema


@pytest.mark.parametrize("seed", range(150))
def test_numbers_equal_the_reference(seed):
    schema = draw_schema(random.Random(seed))
    texts = [*SHORT_TEXTS, "1e-07", "2.5e-08", "-3e-05", "1.0000001e-07"]
    try:
        grammar = constrain.compile(schema, byte_vocabulary())
    except (constrain.UnsatisfiableSchema, constrain.UnsupportedSchema):
        assert not any(holds(schema, text) for text in texts)
        return
    assert [text for text in texts if accepts(grammar, text) != holds(schema, text)] == []
    for text in check_walks(grammar, range(8)):
        assert holds(schema, text.strip()), text


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"exclusiveMinimum": 1}, ["1.0000000000000002"], ["1.00000000000000001"]),
        ({"not": {"type": "integer"}}, ["0.30000000000000004"], ["2.00000000000000001", "1e2"]),
        (
            {"type": "number"},
            ["1.7976931348623157e+308", "5e-324"],
            ["1.8e308", "1e-400", "9" * 41],
        ),
        ({"type": "integer", "minimum": 1e60}, ["2" + "0" * 60], ["9" * 60]),
        ({"multipleOf": 1e-300}, ["3e-300", "1"], ["1e-301"]),
        ({"uniqueItems": True}, ["[1,2,true]"], ["[1,1.0]", "[0,-0.0]", "[100,1e2]"]),
        ({"uniqueItems": True}, ["[1,10]"], ["[9007199254740992,9007199254740993]"]),
    ],
)
def test_the_edges_of_doubles(schema, good, bad):
    grammar = constrain.compile(schema, byte_vocabulary())
    assert [text for text in good + bad if accepts(grammar, text)] == good


def test_draft_4_has_boolean_exclusive_bounds():
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "integer",
        "minimum": 1,
        "exclusiveMinimum": True,
        "maximum": 3,
        "exclusiveMaximum": False,
    }
    grammar = constrain.compile(schema, byte_vocabulary())
    assert [value for value in range(5) if accepts_value(grammar, value)] == [2, 3]
    assert check_walks(grammar, range(3), stock=stock_validator(schema))


@pytest.mark.parametrize("low", [None, 0, -0.5, 0.25, -3, 4, -37.5])
@pytest.mark.parametrize("more", [{}, {"type": "integer"}, {"multipleOf": 0.05}])
def test_texts_share_a_mask_only_if_they_have_the_same_endings(low, more):
    """Each sign may have whole numbers, fractions, both or neither."""
    pieces = [b"-0", b"-2", b"-7", b"25", b"0.", b"2.", b".5"]
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None, *pieces], eos=[EOS])
    choose = random.Random(0).sample
    for high in None, 0, 0.1, -0.25, 0.75, 7, 365:
        given = {"minimum": low, "maximum": high}.items()
        schema = {"type": "number", **more} | {key: one for key, one in given if one is not None}
        try:
            matchers = [constrain.compile(schema, vocabulary, whitespace="compact").matcher()]
        except constrain.UnsatisfiableSchema:
            assert not any(map(stock_validator(schema).is_valid, (low, high)))
            continue
        for _ in range(4):
            later = []
            for matcher in choose(matchers, min(len(matchers), 40)):
                tokens = allowed(matcher, vocabulary).tolist()
                assert tokens == allowed_by_accept(matcher, vocabulary), schema
                for token in set(tokens) - {EOS}:
                    later.append(copy.copy(matcher))
                    later[-1].accept(token)
            matchers = later
