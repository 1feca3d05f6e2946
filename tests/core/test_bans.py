"""A matcher says why it bans a token."""

import pytest

import constrain
from constrain.core._native import Ban
from constrain.grammar.matcher import why_banned
from constrain.vocabulary import byte_vocabulary
from tests.support.schemas import SCHEMAS
from tests.support.walks import needed, walk

DEEP_KEY = {"properties": {"a": {"properties": {"b": {"type": "array"}, "c": {"type": "null"}}}}}
PAIR = {"prefixItems": [{"type": "string"}, {"type": "string"}], "minItems": 2, "type": "array"}
CALL = "<tool_call>f<arg_key>n</arg_key><arg_value>"
TOOLS = constrain.Tools(
    [{"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}], format="glm"
)


@pytest.mark.parametrize(
    ("schema", "text", "options", "ban"),
    [
        (int, "12", {}, Ban.NONE),
        (int, "1.", {}, Ban.VALUE),
        (list[int], "[1}", {}, Ban.GRAMMAR),
        (list[int], "Sure", {}, Ban.GRAMMAR),
        ({"type": "integer", "maximum": 50}, "999", {}, Ban.VALUE),
        (int, "1234", {"number_digits": 3}, Ban.DIGITS),
        (int, "123x", {"number_digits": 3}, Ban.DIGITS),
        (TOOLS, CALL + "1234", {"number_digits": 3}, Ban.DIGITS),
        (float, "0." + "8" * 25, {}, Ban.FRACTION),
        ({}, "[[[", {"output_depth": 2}, Ban.DEPTH),
        ({}, "[x", {"output_depth": 2}, Ban.VALUE),
        (DEEP_KEY, '{"a":{"b"', {"output_depth": 2}, Ban.DEPTH),
        (list[list[int]], "[[[", {"output_depth": 2}, Ban.VALUE),
        (str, '"abc', {"max_tokens": 4}, Ban.LIMIT),
        (PAIR, '["' + "a" * 30, {"max_tokens": 40, "reserve": True}, Ban.RESERVE),
    ],
)
def test_the_reason_for_the_first_byte_that_is_banned(schema, text, options, ban):
    room = {name: options[name] for name in options.keys() & {"max_tokens", "reserve"}}
    limits = constrain.Limits(**{name: options[name] for name in options.keys() - room})
    matcher = constrain.compile(schema, byte_vocabulary(), limits=limits).matcher(**room)
    banned = (byte for byte in text.encode() if not matcher.accept(byte))
    assert why_banned(matcher, next(banned, ord("0"))) is ban


@pytest.mark.parametrize("name", list(SCHEMAS)[::4])
def test_the_reason_agrees_with_a_matcher_that_has_no_limit(name):
    grammar = constrain.compile(SCHEMAS[name], byte_vocabulary())
    limit = needed(grammar) + 6
    limited, free = grammar.matcher(max_tokens=limit), grammar.matcher()
    for chosen in walk(grammar, 0, max_tokens=limit):
        for token in range(260):
            ban = why_banned(limited, token)
            assert (ban is Ban.NONE) == bool(limited.count_valid([token]))
            if ban not in (Ban.NONE, Ban.WORK):
                assert (ban is Ban.LIMIT) == bool(free.count_valid([token])), (ban, token)
        assert limited.accept(chosen) and free.accept(chosen)
