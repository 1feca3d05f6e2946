"""Random walks through the masks, with every family of tokenizer."""

import json
import random

import jsonschema
import numpy as np
import pytest

import constrain
from tests.support import vocabularies

WITH_BRACES = [name for name in vocabularies.FAMILIES if name != "flan-t5"]

RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
        "code": {"type": "string", "pattern": "^[a-z]{2}-[0-9]{2}$"},
        "tags": {"type": "array", "items": {"enum": ["a b", None, 1.5]}, "maxItems": 3},
    },
    "required": ["name", "age", "code"],
}


def walk(name, grammar, seed, max_tokens):
    """The text of one random document, after checking it against the tokenizer's `decode`."""
    vocabulary = vocabularies.vocabulary(name)
    generator = random.Random(seed)
    matcher = grammar.matcher(max_tokens=max_tokens)
    mask = constrain.allocate_mask(1, vocabulary)
    token_ids = []
    while not matcher.is_terminated:
        assert len(token_ids) <= max_tokens
        matcher.fill_mask(mask, 0)
        allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
        assert len(allowed), f"stuck after {vocabulary.decode(token_ids)!r}"
        # Single bytes and punctuation have low ids, and are otherwise rarely drawn.
        token_ids.append(int(generator.choice(allowed[: generator.choice([400, None])])))
        assert matcher.accept(token_ids[-1])
    text = vocabulary.decode(token_ids)
    tokenizer = vocabularies.tokenizer(name)
    assert text == tokenizer.decode(token_ids[:-1], clean_up_tokenization_spaces=False)
    return text


def values(name, schema, *, count=8, max_tokens=60):
    grammar = constrain.compile(schema, vocabularies.vocabulary(name))
    return [json.loads(walk(name, grammar, seed, max_tokens)) for seed in range(count)]


@pytest.mark.parametrize("name", WITH_BRACES)
@pytest.mark.parametrize("schema", [RECORD, True], ids=["record", "anything"])
def test_walks_end_in_valid_documents(name, schema):
    validator = jsonschema.Draft202012Validator(schema)
    assert [value for value in values(name, schema) if not validator.is_valid(value)] == []


@pytest.mark.parametrize("name", WITH_BRACES)
def test_characters_that_a_vocabulary_lacks_are_escaped(name):
    rare = "ᚠ\U0001faa9"  # a rune and an emoji, which only byte tokens can spell here
    schema = {
        "type": "object",
        "properties": {"ᚠ": {"const": rare}},
        "required": ["ᚠ"],
        "additionalProperties": False,
    }
    assert values(name, schema, count=3) == [{"ᚠ": rare}] * 3


def test_characters_that_cannot_be_escaped_are_avoided():
    # flan-T5 has no backslash either.
    assert set(values("flan-t5", {"enum": ["yes", "東京", "no", "{}"]}, count=20)) == {"yes", "no"}


def test_flan_t5_answers_what_needs_no_braces():
    assert set(values("flan-t5", {"type": "boolean"}, count=20)) == {True, False}
    assert values("flan-t5", {"type": ["object", "null"]}) == [None] * 8


def test_flan_t5_is_refused_for_an_object():
    with pytest.raises(constrain.UnsupportedTokenizer, match=r"\{.*\}"):
        constrain.compile(RECORD, vocabularies.vocabulary("flan-t5"))


@pytest.mark.parametrize("name", vocabularies.FAMILIES)
def test_a_leading_space_follows_the_rule_of_the_first_token(name):
    grammar = constrain.compile_choice(["a b", "b"], vocabularies.vocabulary(name))
    assert {walk(name, grammar, seed, 8) for seed in range(30)} == {"a b", "b"}
