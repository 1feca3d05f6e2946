"""Costs, headroom and masks under a limit, each against a slow reference."""

import itertools
import json
import random

import pytest

import constrain
from tests.support import vocabularies
from tests.support.schemas import BOOLEAN, INTEGER, SCHEMAS, STRING, closed, unique
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    allowed,
    allowed_by_accept,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    mask_equals_accept,
    needed,
    walk,
)

TEXTS = [*SINGLE_BYTES, None, *AWKWARD_TOKENS]
LARGER = {
    "many keys": closed(**{f"key{number}": INTEGER for number in range(20)}),
    "many items": {"type": "array", "items": closed(a=STRING), "minItems": 12},
    "many undeclared keys": {"type": "object", "additionalProperties": STRING, "minProperties": 19},
    "long string": closed(a={**STRING, "minLength": 150}, b=INTEGER),
    "long name": closed(**{"a" * 140: closed(**{"b" * 100: STRING}), "c": BOOLEAN}),
    "labels": unique({"enum": ["a", "aa", "abc", "name", "the thing", "é", "東京"]}, minItems=5),
    "deeper is cheaper": closed(a={"anyOf": [{"const": "a long enum member"}, {"type": "array"}]}),
    # No token reaches these keys from before their comma, so their values share masks.
    "alike objects": {
        "properties": {
            "x": STRING,
            "x or a longer key": STRING,
            "y": {"properties": {"x": STRING, "z": INTEGER}, "required": ["z"], "type": "object"},
            "z": closed(x=STRING, the_dearest_of_them=closed(y=STRING)),
            "never": False,
        },
        "required": ["x", "z"],
        "type": "object",
        "additionalProperties": False,
    },
    "two demands": {
        "type": "array",
        "minItems": 3,
        "maxItems": 4,
        "allOf": [{"contains": BOOLEAN}, {"contains": {"const": 1}}],
    },
}
ALL = SCHEMAS | LARGER
each_schema = pytest.mark.parametrize("schema", ALL.values(), ids=ALL)


def after(matcher, tokens):
    copy = matcher.fork()
    assert all(map(copy.accept, tokens))
    return copy


def fewest_tokens(text):
    fewest = [0]
    for end in range(1, len(text) + 1):
        ends = (token for token in TEXTS if token and text.endswith(token, 0, end))
        fewest.append(1 + min(fewest[end - len(token)] for token in ends))
    return fewest[-1]


@each_schema
@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_a_cost_can_be_met_and_no_token_passes_the_headroom(schema, key_order):
    vocabulary = awkward_vocabulary()
    grammar = constrain.compile(schema, vocabulary, key_order=key_order)
    sample = random.Random(0).sample

    def check(matcher, options, tokens):
        if len(tokens) > 30 and len(tokens) % 7:
            return
        free = after(grammar.matcher(), tokens)
        so_far, ending = vocabulary.decode(tokens), free._ending()
        assert after(free, ending).is_complete, so_far
        grammar.validate(vocabulary.decode(tokens + ending))
        assert len(ending) <= free._cost(), so_far
        options = allowed(free, vocabulary).tolist()
        dearest = free._dearest_next_cost()
        for token in {*sample(options, min(len(options), 12)), *options[-25:]}:
            assert after(free, [token])._cost() <= dearest, (so_far, TEXTS[token])

    for seed in range(2):
        walk(grammar, seed, max_tokens=needed(grammar) + 25, check=check)


@each_schema
def test_every_limit_allows_the_tokens_whose_cost_fits(schema):
    vocabulary = awkward_vocabulary()
    grammar = constrain.compile(schema, vocabulary)
    least = needed(grammar)
    tokens = walk(grammar, 5, max_tokens=least + 6)
    for length in random.Random(0).sample(range(len(tokens)), min(len(tokens), 3)):
        start = tokens[:length]
        free = after(grammar.matcher(), start)
        everything = allowed(free, vocabulary).tolist()
        costs = {token: after(free, [token])._cost() for token in everything}
        beyond = min(length + 2 + free._dearest_next_cost(), least + 90)
        for limit in range(least, max(beyond, least) + 2):
            matcher = grammar.matcher(max_tokens=limit)
            if matcher.count_valid(start) < length:
                assert limit != least + 6
                continue
            matcher = after(matcher, start)
            mask = set(allowed(matcher, vocabulary).tolist())
            fitting = {token for token in costs if token == EOS or length + costs[token] < limit}
            # One more token may be the next of an ending that was written out.
            assert fitting <= mask, (vocabulary.decode(start), limit)
            assert len(mask - fitting) <= 1, (vocabulary.decode(start), limit)
            assert matcher.limit_binds == (mask != set(everything))


@each_schema
@pytest.mark.parametrize("reserve", [False, True])
def test_every_limit_ends_in_time(schema, reserve):
    grammar = constrain.compile(schema, awkward_vocabulary())
    least = needed(grammar)
    for limit in range(least, max(grammar.matcher()._dearest_next_cost(), least + 12) + 2)[:40]:
        tokens = walk(grammar, limit, max_tokens=limit, reserve=reserve)
        grammar.validate(grammar.vocabulary.decode(tokens))


@each_schema
def test_with_a_reserve_a_bit_is_set_exactly_when_accept_agrees(schema):
    vocabulary = awkward_vocabulary()
    grammar = constrain.compile(schema, vocabulary)
    limit = needed(grammar) + 30

    def check(matcher, options, tokens):
        if len(tokens) % 4 == 0 and len(tokens) < 50:
            unfilled = after(grammar.matcher(max_tokens=limit, reserve=True), tokens)
            assert options.tolist() == allowed_by_accept(unfilled, vocabulary)

    walk(grammar, 0, max_tokens=limit, reserve=True, check=check)


def lists(values, lengths):
    return [list(one) for length in lengths for one in itertools.permutations(values, length)]


FINITE = {
    "optional keys": (
        {**closed(a=BOOLEAN, name={"enum": ["a", "abc"]}), "required": ["name"]},
        [
            {**first, "name": name}
            for first in ({}, {"a": True}, {"a": False})
            for name in ("a", "abc")
        ],
    ),
    "set": (
        unique({"enum": ["a", "bb", "ccc", "dddd"]}, minItems=2, maxItems=3),
        lists(["a", "bb", "ccc", "dddd"], (2, 3)),
    ),
    "ranking": (unique({"enum": ["a", "bb", None]}, minItems=3), lists(["a", "bb", None], (3,))),
    "demand": (
        {"type": "array", "items": BOOLEAN, "contains": {"const": False}, "maxItems": 3},
        [
            list(one)
            for length in range(4)
            for one in itertools.product([True, False], repeat=length)
            if False in one
        ],
    ),
}


@pytest.mark.parametrize(("schema", "values"), FINITE.values(), ids=FINITE)
def test_a_limit_allows_exactly_the_documents_that_fit(schema, values):
    grammar = constrain.compile(schema, byte_vocabulary(), whitespace="compact")
    texts = [json.dumps(value, separators=",:").encode() for value in values]
    assert needed(grammar) == min(map(len, texts))
    for limit, text in itertools.product(range(needed(grammar), max(map(len, texts)) + 1), texts):
        taken = grammar.matcher(max_tokens=limit).count_valid([*text, EOS])
        assert (taken > len(text)) == (len(text) <= limit), (text, limit)


@each_schema
def test_needed_is_the_fewest_tokens_of_the_cheapest_ending(schema):
    grammar = constrain.compile(schema, awkward_vocabulary())
    text = b"".join(TEXTS[token] for token in grammar.matcher()._ending())
    assert needed(grammar) == fewest_tokens(text)
    assert grammar.matcher(max_tokens=needed(grammar) + 7).spare_tokens == 7


def ramble(grammar, vocabulary, wanted, **options):
    """Writes as much of the first string as it may, and then as much of the rest as it may."""
    encode = vocabulary._encode
    matcher, tokens = grammar.matcher(**options), []

    def write(text):
        draft = encode(text)
        del draft[matcher.count_valid(draft) :]
        tokens.extend(token for token in draft if matcher.accept(token))

    write('{"reasoning": "' + "and so on " * 200)
    write(wanted)
    return vocabulary.decode(tokens + (matcher._ending() or []))


def test_a_reserve_keeps_room_for_the_values_after_a_rambling_string():
    vocabulary = vocabularies.vocabulary("llama3")
    currency = {"enum": ["USD", "Russian roubles, in cash"]}
    schema = closed(reasoning=STRING, total={"type": "number"}, currency=currency, paid=BOOLEAN)
    grammar = constrain.compile(schema, vocabulary)
    wanted = '", "total": 1452.75, "currency": "Russian roubles, in cash", "paid": false}'
    assert ramble(grammar, vocabulary, wanted, max_tokens=100, reserve=True).endswith(wanted)
    assert json.loads(ramble(grammar, vocabulary, wanted, max_tokens=100))["total"] == 0
    # It takes nothing from a limit that is only just enough.
    assert grammar.validate(
        ramble(grammar, vocabulary, wanted, max_tokens=needed(grammar), reserve=True)
    )


def test_no_label_of_a_large_set_is_left_out():
    vocabulary = vocabularies.vocabulary("llama3")
    words = (vocabulary.decode([token]) for token in range(20_000, 60_000))
    labels = sorted({word for word in words if word.isascii() and word.isalpha()})[:5000]
    grammar = constrain.compile(unique({"enum": labels}, minItems=10), vocabulary, exact=True)
    matcher = after(grammar.matcher(max_tokens=1024), vocabulary._encode('["'))
    mask = set(allowed(matcher, vocabulary).tolist())
    assert [label for label in labels if vocabulary._encode(label)[0] not in mask] == []
    assert not matcher.mask_is_partial
    assert not matcher.limit_binds


def test_without_a_limit_nothing_binds():
    matcher = constrain.compile(STRING, byte_vocabulary()).matcher(reserve=True)
    assert matcher.spare_tokens is None
    assert not matcher.limit_binds


@pytest.mark.parametrize("vocabulary", [byte_vocabulary, awkward_vocabulary])
@pytest.mark.parametrize("length", [64, 65, 70, 128, 131])
def test_the_mask_equals_accept_in_a_string_that_needs_much_padding(length, vocabulary):
    grammar = constrain.compile({**STRING, "minLength": length}, vocabulary())
    assert check_walks(grammar, [0], slack=(0, 3), check=mask_equals_accept(vocabulary()))
