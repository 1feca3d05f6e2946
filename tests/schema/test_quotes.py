"""Quotes stand in their source. The reference is Python's `in`."""

import gc
import itertools
import json
import pickle
import random
import weakref
from typing import Annotated, Literal

import pydantic
import pytest

import constrain
from constrain import Quote
from constrain.grammar.grammar import quote_spans
from constrain.schema.tables import build
from tests.support.vocabularies import vocabulary
from tests.support.walks import (
    accepts,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
    needed,
    walk,
)

QUOTE = {"type": "string", "x-quote": True}
SOURCE = 'He said "aa\\b",\n\tthen: Größe 東京 😀😁 \x01/ {"a": [1]} aab'


def with_keys(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def unique(items, least):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least}


def strings_of(value):
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in strings_of(member)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("seed", range(25))
def test_exactly_the_substrings_are_taken_and_every_live_text_can_end(seed):
    chance = random.Random(seed)
    letters = chance.choice(["ab", 'a"é', "a😀\n"])
    source = "".join(chance.choices(letters + "\ud800" * (seed % 5 == 0), k=chance.randrange(30)))
    least, most = chance.randrange(4), chance.randrange(3, 7)
    places = itertools.combinations_with_replacement(range(len(source) + 1), 2)
    quotes = {source[start:end] for start, end in places if least <= end - start <= most}
    quotes = {quote for quote in quotes if "\ud800" not in quote}
    schema = QUOTE | {"minLength": least, "maxLength": most}
    if not quotes:
        with pytest.raises(constrain.UnsatisfiableSchema, match="the source"):
            constrain.compile(schema, byte_vocabulary(), source=source)
        return
    grammar = constrain.compile(schema, byte_vocabulary(), source=source)
    for length in range(6):
        for text in map("".join, itertools.product(letters, repeat=length)):
            for escaped in (False, True):
                written = json.dumps(text, ensure_ascii=escaped)
                assert accepts(grammar, written) == is_valid(grammar, written) == (text in quotes)
                tokens = list(written[:-1].encode())
                is_live = grammar.matcher().count_valid(tokens) == len(tokens)
                assert is_live == any(quote.startswith(text) for quote in quotes)


SCHEMAS = [
    QUOTE,
    QUOTE | {"minLength": 9, "maxLength": 12},
    QUOTE | {"minLength": len(SOURCE)},
    with_keys(a=QUOTE | {"minLength": 3}, b={"oneOf": [QUOTE, {"type": "null"}]}),
    {"type": "array", "items": QUOTE | {"minLength": 2}, "minItems": 2},
    {"anyOf": [QUOTE | {"maxLength": 1}, QUOTE | {"minLength": 5}]},
    {"allOf": [QUOTE, {"not": {"maxLength": 2}}]},
    unique(QUOTE | {"minLength": 1, "maxLength": 2}, 3),
    unique(with_keys(a=QUOTE), 2),
]


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("source", [SOURCE, "😀é" * len(SOURCE)], ids=["mixed", "wide"])
def test_walks_end_in_time_with_masks_that_equal_accept(schema, source):
    known = awkward_vocabulary()
    grammar = constrain.compile(schema, known, source=source, extra_keys=False)
    check = mask_equals_accept(known)
    texts = check_walks(grammar, range(3), check=check)
    tokens = walk(grammar, 0, max_tokens=needed(grammar) + 30, reserve=True, check=check)
    for text in [*texts, known.decode(tokens)]:
        assert all(quote in source for quote in strings_of(json.loads(text)))


@pytest.mark.parametrize("family", ["smollm2", "metaspace-bpe"])
def test_walks_with_real_vocabularies(family):
    for schema in SCHEMAS:
        grammar = constrain.compile(schema, vocabulary(family), source=SOURCE, extra_keys=False)
        assert check_walks(grammar, range(2))


def test_a_unique_array_can_use_up_the_source():
    grammar = constrain.compile(unique(QUOTE, 6), awkward_vocabulary(), source="aba")
    for text in check_walks(grammar, range(3), check=mask_equals_accept(awkward_vocabulary())):
        assert sorted(json.loads(text)) == ["", "a", "ab", "aba", "b", "ba"]
    with pytest.raises(constrain.UnsatisfiableSchema, match="too few different quotes"):
        constrain.compile(unique(QUOTE, 7), awkward_vocabulary(), source="aba")


def test_a_source_that_is_too_short_leaves_null():
    schema = {"type": ["string", "null"], "x-quote": True, "minLength": 1}
    grammar = constrain.compile(schema, byte_vocabulary(), source="")
    assert set(map(json.loads, check_walks(grammar, range(3)))) == {None}


class Claim(pydantic.BaseModel):
    evidence: Quote = pydantic.Field(max_length=4)
    others: list[Annotated[Quote, pydantic.Field(min_length=2)]] = []
    maybe: Quote | None = pydantic.Field(None, max_length=2)
    either: Quote | Literal["none"] = "none"
    free: str = ""


def test_python_types_pickles_and_spans():
    grammar = constrain.compile(Claim, byte_vocabulary(), source="😀 one two")
    grammar = pickle.loads(pickle.dumps(grammar))
    value = {"evidence": "two", "others": ["😀 o"], "maybe": None, "either": "none", "free": "one"}
    text = json.dumps(value)
    assert accepts(grammar, text)
    spans = quote_spans(grammar, text, grammar.validate(text))
    assert spans == {"/evidence": (6, 9), "/others/0": (0, 3)}
    wrong = {"evidence": ["six", "one t"], "others": [["o"], ["xx"]], "maybe": ["x", "one"]}
    for key, members in wrong.items():
        for member in members:
            text = json.dumps(value | {key: member})
            assert not accepts(grammar, text) and not is_valid(grammar, text)


@pytest.mark.parametrize("format", ["hermes", "qwen_xml"])
def test_tools(format):
    source = "a <b> é</parameter> z"
    tool = {"name": "cite", "parameters": with_keys(text=QUOTE | {"minLength": 4})}
    options = {"format": format, "tool_choice": "required", "parallel_tool_calls": False}
    grammar = constrain.compile_tools([tool], awkward_vocabulary(), source=source, **options)
    texts = check_walks(grammar, range(6), check=mask_equals_accept(awkward_vocabulary()))
    grammar = pickle.loads(pickle.dumps(grammar))
    for text in texts:
        reply = grammar.validate(text)
        start, end = quote_spans(grammar, text, reply)["/calls/0/arguments/text"]
        assert source[start:end] == reply.calls[0].arguments["text"]


@pytest.mark.parametrize("after", [None, "</think>"])
def test_another_source_compiles_nothing_and_keeps_no_vocabulary_alive(after, monkeypatch):
    known = constrain.Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos=[256])
    first = constrain.compile(QUOTE, known, source="one", after=after)
    monkeypatch.delattr(build, "Reader")
    second = constrain.compile(QUOTE, known, source="two", after=after)
    texts = [f'{after or ""}"{word}"' for word in ("one", "two")]
    assert [accepts(one, text) for one in (first, second) for text in texts] == [1, 0, 0, 1]
    reference = weakref.ref(known)
    del known, first, second
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("schema", "cause", "place"),
    [
        ({"not": QUOTE}, "kept from being a quote", "/not"),
        ({"if": QUOTE, "then": {"minLength": 2}}, "kept from being a quote", "/if"),
        ({"oneOf": [QUOTE, {"maxLength": 3}]}, "kept from being a quote", "/oneOf/0"),
        ({"contains": QUOTE, "maxContains": 1}, "kept from being a quote", "/contains"),
        (with_keys(a=QUOTE | {"pattern": "a"}), "a pattern", "/properties/a"),
        (QUOTE | {"enum": ["a", "z"]}, "an enum", ""),
        ({"propertyNames": QUOTE}, "key of an object", "/propertyNames"),
        (dict[Quote, int], "key of an object", "/propertyNames"),
    ],
)
def test_what_cannot_be_enforced_is_refused(schema, cause, place):
    with pytest.raises(constrain.UnsupportedSchema, match=cause) as caught:
        constrain.compile(schema, byte_vocabulary(), source="abc")
    assert caught.value.pointer == f"{place}/x-quote"


def test_a_quote_needs_a_source():
    known = byte_vocabulary()
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": QUOTE}}
    for attempt in (
        lambda: constrain.compile(Quote, known),
        lambda: constrain.compile(Quote, known, after="</think>"),
        lambda: constrain.compile_tools([Claim], known),
        lambda: constrain.compile_structural_tag(tag, known),
        lambda: constrain.compile_grammar(f"start: %json {json.dumps(QUOTE)}", known),
    ):
        with pytest.raises(constrain.UnsupportedSchema, match=r"needs a source.*/x-quote"):
            attempt()
    with pytest.raises(TypeError, match="source must be a string"):
        constrain.compile(Quote, known, source=b"abc")
    with pytest.raises(constrain.LimitExceeded, match="the source is longer"):
        constrain.compile(Quote, known, source="a" * 2_000_001)
    with pytest.raises(constrain.InvalidSchema, match="x-quote must be a boolean"):
        constrain.compile({"x-quote": "yes"}, known, source="abc")
    assert accepts(constrain.compile(QUOTE | {"x-quote": False}, known), '"free"')
