"""The promise: masks equal their definition, never stick, and let only valid documents through."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest

import constrain
from tests.support import vocabularies
from tests.support.schemas import REPORTED_FAULTS, SCHEMAS, STRING, closed
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    accepts,
    allowed,
    allowed_by_accept,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    mask_equals_accept,
    needed,
    stock_validator,
    walk,
)

REVIEW = Path(__file__).parents[2] / "grammars" / "review.json"
each_schema = pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)


@each_schema
@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_a_bit_is_set_exactly_when_accept_agrees(schema, key_order):
    vocabulary = awkward_vocabulary()
    grammar = constrain.compile(schema, vocabulary, key_order=key_order)
    check = mask_equals_accept(vocabulary)
    assert check_walks(grammar, range(3), stock=stock_validator(schema), check=check)


@pytest.mark.parametrize("name", [name for name in SCHEMAS if "keys" in name])
def test_keys_where_no_token_reaches_into_the_next_one(name):
    tokens = [token for token in AWKWARD_TOKENS if not re.search(b'".*:.*,.*".', token)]
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None, *tokens, b'":1,', b'a":1,"'], eos=[EOS])
    grammar = constrain.compile(SCHEMAS[name], vocabulary)
    assert check_walks(grammar, range(8), slack=(None, 9), check=mask_equals_accept(vocabulary))


@each_schema
def test_a_token_is_allowed_exactly_when_its_bytes_are(schema):
    vocabulary = awkward_vocabulary()
    texts = [*SINGLE_BYTES, None, *AWKWARD_TOKENS]
    by_bytes = constrain.compile(schema, byte_vocabulary())

    def check(matcher, options, tokens):
        reference = by_bytes.matcher()
        assert all(reference.accept(byte) for token in tokens for byte in texts[token])
        expected = [
            token
            for token, text in enumerate(texts)
            if (reference.count_valid(text) == len(text) if text else reference.is_complete)
        ]
        assert options.tolist() == expected, vocabulary.decode(tokens)

    for seed in range(4):
        walk(constrain.compile(schema, vocabulary), seed, patience=10, check=check)


@each_schema
def test_masks_equal_accept_with_a_real_vocabulary(schema):
    vocabulary = vocabularies.vocabulary("smollm2")
    grammar = constrain.compile(schema, vocabulary)
    compare = mask_equals_accept(vocabulary)

    def check(matcher, options, tokens):
        if len(tokens) in (1, 2, 5, 9, 14, 22):
            compare(matcher, options, tokens)

    assert check_walks(grammar, [1], slack=(None, 8), check=check)


@each_schema
@pytest.mark.parametrize("family", ["llama3", "sentencepiece"])
def test_walks_end_valid_and_in_time(schema, family):
    grammar = constrain.compile(schema, vocabularies.vocabulary(family))
    assert check_walks(grammar, range(2), stock=stock_validator(schema), slack=(0, 1, 20, 150))


@each_schema
def test_a_vocabulary_without_single_bytes_has_no_dead_end(schema):
    missing = {b"\\", b"u", b"+", b"\x80", b"y", b" "}
    tokens = [None if text in missing else text for text in SINGLE_BYTES]
    vocabulary = constrain.Vocabulary([*tokens, None, *AWKWARD_TOKENS], eos=[EOS])
    grammar = constrain.compile(schema, vocabulary)
    assert check_walks(grammar, range(2), check=mask_equals_accept(vocabulary))


@pytest.mark.parametrize("case", REPORTED_FAULTS, ids=lambda case: case["id"])
def test_faults_reported_against_other_engines(case):
    grammar = constrain.compile(case["schema"], awkward_vocabulary())
    assert [text for text in case["accept"] if not accepts(grammar, text)] == []
    assert [text for text in case["reject"] if accepts(grammar, text)] == []
    assert check_walks(grammar, range(3))


@pytest.mark.parametrize("family", ["llama3", "sentencepiece"])
def test_after_precompute_no_walk_computes_a_mask(family):
    grammar = constrain.compile(REVIEW, vocabularies.vocabulary(family))
    assert grammar.precompute()
    computed = grammar._automaton.masks_computed
    assert check_walks(grammar, range(30), slack=(None,))
    assert grammar._automaton.masks_computed == computed


def test_precompute_stops_at_the_cache_budget():
    tokens = [*SINGLE_BYTES, None, *AWKWARD_TOKENS]
    vocabulary = constrain.Vocabulary(tokens, eos=[EOS], cache_bytes=200_000)
    assert not constrain.compile(SCHEMAS["tree"], vocabulary).precompute()
    assert vocabulary._lexicon.cached_bytes <= 200_000


@pytest.mark.parametrize("cache_bytes", [0, 20_000])
def test_eviction_changes_no_mask(cache_bytes):
    tokens = [*SINGLE_BYTES, None, *AWKWARD_TOKENS]
    vocabulary = constrain.Vocabulary(tokens, eos=[EOS], cache_bytes=cache_bytes)
    for schema in SCHEMAS["words"], SCHEMAS["open object"]:
        expected = check_walks(constrain.compile(schema, awkward_vocabulary()), range(3))
        assert check_walks(constrain.compile(schema, vocabulary), range(3)) == expected
        assert vocabulary._lexicon.cached_bytes <= cache_bytes


@each_schema
@pytest.mark.parametrize("mask_work", [1, 20])
def test_a_mask_that_runs_out_of_work_keeps_the_promise(schema, mask_work):
    vocabulary = awkward_vocabulary()
    limits = constrain.Limits(mask_work=mask_work)
    grammar = constrain.compile(schema, vocabulary, limits=limits)
    sample = random.Random(0).sample

    def check(matcher, options, tokens):
        for token in [*options[:4], *sample(range(vocabulary.size), 4), *b'",1]}']:
            assert matcher.count_valid([token]) == (token in options)

    assert check_walks(grammar, range(2), slack=(None, 0, 9), check=check)


def in_a_point_that_may_repeat(**limits):
    schema, limits = SCHEMAS["unique points"], constrain.Limits(**limits)
    matcher = constrain.compile(schema, byte_vocabulary(), limits=limits).matcher()
    for wanted in b'[{"a":0,"b":0},{"a":0':
        if not matcher.accept(wanted):
            break
    return matcher


def test_a_mask_that_runs_out_of_work_says_so():
    whole, partial = in_a_point_that_may_repeat(), in_a_point_that_may_repeat(mask_work=1)
    assert set(allowed(whole, byte_vocabulary())) == set(b"., \n")
    assert not whole.mask_is_partial
    assert partial.mask_is_partial
    assert len(allowed(partial, byte_vocabulary())) > 0


@pytest.mark.parametrize("starts", [[b'{"', b'{"x'], [b'{"x', b'{"']])
@pytest.mark.parametrize(
    "keywords", [{}, {"patternProperties": {"z": STRING}, "uniqueItems": True}]
)
def test_a_token_with_two_keys_is_judged_anew_for_each_open_key(starts, keywords):
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None, b'b":2,"b"'], eos=[EOS])
    grammar = constrain.compile(keywords, vocabulary)
    for start in starts:
        matcher = grammar.matcher()
        assert all(map(matcher.accept, start))
        assert (EOS + 1 in allowed(matcher, vocabulary)) == start.endswith(b"x")


def test_accept_keeps_to_a_partial_mask_whether_or_not_it_was_filled():
    filled, unfilled = (in_a_point_that_may_repeat(mask_work=1) for _ in range(2))
    mask = allowed(filled, byte_vocabulary()).tolist()
    assert filled.mask_is_partial
    assert allowed_by_accept(unfilled, byte_vocabulary()) == mask
    assert allowed_by_accept(filled, byte_vocabulary()) == mask


def test_the_review_schema_needs_few_tokens():
    assert needed(constrain.compile(REVIEW, vocabularies.vocabulary("llama3"))) <= 12


def test_a_distant_limit_changes_no_mask():
    grammar = constrain.compile(SCHEMAS["discriminated"], awkward_vocabulary())
    for seed in range(5):
        limited = grammar.matcher(max_tokens=10_000)
        unlimited = grammar.matcher()
        for token in walk(grammar, seed) or []:
            masks = (allowed(one, grammar.vocabulary).tolist() for one in (limited, unlimited))
            assert next(masks) == next(masks)
            assert limited.accept(token)
            assert unlimited.accept(token)


def test_half_a_character_is_finished_in_time():
    grammar = constrain.compile(closed(a=STRING), byte_vocabulary(), whitespace="compact")
    for character in "é東😀":
        text = json.dumps({"a": character}, ensure_ascii=False, separators=",:").encode()
        assert grammar.matcher(max_tokens=len(text)).count_valid(text) == len(text)
        assert grammar.matcher(max_tokens=len(text) - 1).count_valid(text) == len(b'{"a":"')


def test_unique_items_can_be_exhausted_in_any_key_order():
    item = closed(**dict.fromkeys("abcdefg", {"type": "boolean"}))
    schema = {"type": "array", "items": item, "uniqueItems": True}
    grammar = constrain.compile(schema, byte_vocabulary(), key_order="any")
    rows = itertools.product([True, False], repeat=7)
    text = json.dumps([dict(zip("gfedcba", row, strict=True)) for row in rows]).encode()
    assert grammar.matcher().count_valid(text) == len(text)
    assert grammar.matcher().count_valid(text[:-1] + b",") == len(text) - 1


@pytest.mark.parametrize(
    "huge", [{**STRING, "minLength": 2**21}, {"type": "array", "minItems": 2**21}]
)
def test_a_unique_item_that_is_too_long_to_plan_is_no_dead_end(huge):
    item = {"anyOf": [{"type": "boolean"}, closed(huge=huge, text=STRING)]}
    grammar = constrain.compile({"items": item, "uniqueItems": True}, byte_vocabulary())
    assert grammar.matcher().count_valid(b'[true,{"huge":') == 14


def test_a_required_value_that_is_too_long_to_plan_is_not_put_off():
    schema = {
        "type": "object",
        "properties": {"a": {**STRING, "minLength": 10**18}},
        "required": ["a"],
    }
    grammar = constrain.compile(schema, byte_vocabulary(), key_order="any")
    with pytest.raises(constrain.LimitExceeded, match="megabyte"):
        grammar.matcher(max_tokens=100)


@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
@pytest.mark.parametrize("extra_keys", [False, True])
def test_values_share_a_mask_only_where_no_token_tells_their_keys_apart(key_order, extra_keys):
    vocabulary, generator = awkward_vocabulary(), random.Random(key_order)

    def drawn(depth):
        if depth == 0 or generator.random() < 0.3:
            return generator.choice([STRING, STRING, {"type": "integer"}, {"type": "array"}, False])
        names = generator.sample(["x", "xy", "y", "z", "the", "a"], generator.randint(1, 4))
        properties = {name: drawn(depth - 1) for name in names}
        required = [name for name in names if properties[name] and generator.random() < 0.4]
        return {"type": "object", "properties": properties, "required": required}

    for _ in range(6):
        schema = closed(x=drawn(2) or STRING, y=drawn(2) or STRING)
        grammar = constrain.compile(schema, vocabulary, key_order=key_order, extra_keys=extra_keys)
        assert check_walks(
            grammar, range(4), slack=(None, 25), check=mask_equals_accept(vocabulary)
        )


def test_the_strings_of_an_object_share_their_masks():
    known = vocabularies.vocabulary("smollm2")
    keys = [f"{letter}_key" for letter in "abcdefghijklmnop"]
    grammar = constrain.compile(closed(**dict.fromkeys(keys, STRING)), known)
    matcher, computed = grammar.matcher(), 0
    for key in keys:
        assert all(map(matcher.accept, known._encode(f'{"{" if key == keys[0] else ","}"{key}":"')))
        before = grammar._automaton.masks_computed
        allowed(matcher, known)
        computed += grammar._automaton.masks_computed - before
        assert all(map(matcher.accept, known._encode('"')))
    assert computed == 2  # The last one is followed by no key.
