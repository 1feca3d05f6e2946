"""Every call format: its masks, its parsed replies and its streams agree, under any limit."""

import json
import os
import pickle
import random
from functools import cache
from typing import Literal

import pydantic
import pytest

import constrain
from constrain.grammar.grammar import reader_of
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS
from tests.support import vocabularies
from tests.support.models import assert_valid, tiny_model
from tests.support.schemas import SCHEMAS, STRING, closed
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    accepts,
    allowed,
    allowed_by_accept,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
    needed,
    walk,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONG = os.environ.get("CONSTRAIN_LONG") == "1"

PIECES = [
    *b"""</ </p parameter parameter> </parameter> >< "> =" =a >a >1 1< a< a</ arg_ value> <| |> "|>
    |>, |>} ={ =[ (a ), )] "), True None ', {a :1 }< }}< ]<""".split(),
    *(b">\n", b"\n</", b"\n<", b"a\n", b"\n\n", b">\n\n", b" <", "｜".encode(), "</｜".encode()),
]
SPECIAL = (
    "<tool_call>",
    "</tool_call>",
    '<|"|>',
    "｜DSML｜",
    "<arg_value>",
    "</arg_value>",
    "<|sep|>",
    "<|message|>",
)
TRIP = closed(
    city=STRING,
    days={"type": "integer", "minimum": 1, "maximum": 30},
    pets={"type": "boolean"},
    stops={"type": "array", "items": STRING, "uniqueItems": True},
    hotel=closed(stars={"type": ["number", "null"]}),
)
TOOLS = [{"name": "plan.trip", "parameters": TRIP}, {"name": "plan"}]
ARGUMENTS = {
    "city": 'São "Paulo" <b>\\\n1',
    "days": 12,
    "pets": True,
    "stops": ["a b", "5"],
    "hotel": {"stars": 4.5},
}
each_format = pytest.mark.parametrize("format", FORMATS)


@cache
def vocabulary(special=()):
    tokens = [*SINGLE_BYTES, None, *AWKWARD_TOKENS, *PIECES]
    ids = {name: len(tokens) + index for index, name in enumerate(special)}
    return constrain.Vocabulary([*tokens, *[None] * len(special)], eos=[EOS], special=ids)


def check_stream(grammar, text):
    """What is certain of each beginning of a reply is a beginning of the reply."""
    reader, reply, sent = reader_of(grammar), grammar.validate(text), []
    for end in range(len(text) + 1):
        reader.text = text[:end]
        said = reader.so_far()
        assert (reply.content or "").strip().startswith(said.content), text[:end]
        assert said.reasoning in (reply.reasoning or ""), text[:end]
        assert len(sent) <= len(said.calls) <= len(reply.calls), text[:end]
        for (name, arguments), call, earlier in zip(
            said.calls, reply.calls, [*sent, *[""] * 99], strict=False
        ):
            assert name == call.name and call.text.startswith(arguments), text[:end]
            assert arguments.startswith(earlier), text[:end]
        sent = [arguments for _, arguments in said.calls]
    return sent


@each_format
def test_a_call_is_taken_parsed_and_streamed(format):
    grammar = constrain.compile_tools(
        TOOLS, byte_vocabulary(), format=format, tool_choice="required"
    )
    calls = [{"name": "plan.trip", "arguments": ARGUMENTS}, {"name": "plan", "arguments": {}}]
    calls = calls[: 1 + (FORMATS[format].separator is not None)]
    text = write_calls(calls, FORMATS[format])
    assert accepts(grammar, text)
    parsed = grammar.validate(text).calls
    assert [{"name": one.name, "arguments": one.arguments} for one in parsed] == calls
    assert json.loads(parsed[0].text) == ARGUMENTS
    assert "4.5" in check_stream(grammar, text)[0]

    required = {key: value for key, value in ARGUMENTS.items() if key != "pets"}
    for wrong in (
        ARGUMENTS | {"days": 31},
        ARGUMENTS | {"stops": ["a", "a"]},
        ARGUMENTS | {"x": 1},
        required,
    ):
        text = write_calls([{"name": "plan.trip", "arguments": wrong}], FORMATS[format])
        assert not accepts(grammar, text) and not is_valid(grammar, text), text


@each_format
@pytest.mark.parametrize("special", [(), SPECIAL], ids=["text", "special"])
def test_walks(format, special):
    for seed in range(24 if LONG else 3):
        grammar = constrain.compile_tools(
            TOOLS[:1] if seed % 3 == 0 else TOOLS,
            vocabulary(special),
            format=format,
            tool_choice="auto" if seed % 3 == 2 else "required",
            key_order=("required", "any", "schema")[seed % 3],
            response_schema=closed(a=STRING) if seed % 6 == 5 else None,
            after="</think>" if seed % 4 == 3 else None,
        )
        check = mask_equals_accept(grammar.vocabulary)
        for text in check_walks(
            grammar, [seed], slack=(0, 2, 60) if LONG else (seed * 20,), check=check
        ):
            check_stream(grammar, text)


@pytest.mark.parametrize("value", ["[1]", "[[],{}]", '[{"a":["b"]}]', '{"a":{}}'])
def test_the_mask_equals_accept_where_one_token_can_close_the_arguments_and_the_call(value):
    closers = [b"]}", b"}]}", b"}}", b"]}}", b"}]}}", b"}}}", b"},", b"{}", b"[{"]
    known = constrain.Vocabulary([*SINGLE_BYTES, None, *closers], eos=[EOS])
    tool = {"name": "f", "parameters": closed(x=True)}
    grammar = constrain.compile_tools([tool], known, format="hermes", tool_choice="required")
    text = f'<tool_call>{{"name":"f","arguments":{{"x":{value}}}}}</tool_call>'.encode()
    for limit in range(needed(grammar), len(text) + 1):
        matcher = grammar.matcher(max_tokens=limit)
        for byte in text:
            if matcher.spare_tokens <= 2:
                assert allowed(matcher, known).tolist() == allowed_by_accept(matcher, known)
            if not matcher.accept(byte):
                break


each_style = pytest.mark.parametrize(
    "format", ["qwen_xml", "glm", "gemma", "pythonic", "minimax_m3", "deepseek_v4", "kimi_k3"]
)


@each_style
@pytest.mark.parametrize("is_flat", [False, True])
def test_the_rough_bound_of_a_mask_is_no_less_than_the_close_count_after_any_token(format, is_flat):
    flat = TRIP["properties"] | {"stops": {"type": "array"}, "hotel": {"type": "object"}}
    tools = [{"name": "plan.trip", "parameters": closed(**flat)}] if is_flat else TOOLS
    grammar = constrain.compile_tools(tools, vocabulary(), format=format, tool_choice="required")
    text = write_calls([{"name": "plan.trip", "arguments": ARGUMENTS}], FORMATS[format])
    matcher = grammar.matcher()
    for byte in text.encode():
        dearest, options = matcher._dearest_next_cost(), allowed(matcher, grammar.vocabulary)
        for token in {byte, *options[:: len(options) // 6 + 1]} - {EOS}:
            after = matcher.fork()
            assert after.accept(token) and len(after._ending()) <= after._cost() <= dearest
        assert matcher.accept(byte)


@each_style
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"properties": {"name": STRING}, "patternProperties": {"^n": STRING}, "minProperties": 1},
        {"anyOf": [{"additionalProperties": STRING}, {"properties": {"the": {"type": "object"}}}]},
    ],
    ids=["free", "patterns", "union"],
)
def test_a_call_with_undeclared_keys_needs_little_more_than_its_tokens(format, schema):
    known, tools = vocabulary(), [{"name": "f", "parameters": schema}]
    grammar = constrain.compile_tools(
        tools, known, format=format, tool_choice="required", extra_keys=True
    )
    arguments = {"names": "a", "the": {"ab": 1}}
    text = write_calls([{"name": "f", "arguments": arguments}], FORMATS[format]).encode()
    assert grammar.matcher(max_tokens=len(text) + 2).count_valid(text) == len(text)
    for limit in range(needed(grammar), len(text), 13):
        matcher = grammar.matcher(max_tokens=limit)
        for byte in text:
            if matcher.spare_tokens <= 3:
                assert allowed(matcher, known).tolist() == allowed_by_accept(matcher, known)
                assert len(matcher._ending()) <= matcher._cost()
            if not matcher.accept(byte):
                break


@each_style
def test_every_keyword_holds_in_every_style(format):
    generator, walked = random.Random(format), 0
    for name in SCHEMAS if LONG else generator.sample(list(SCHEMAS), 6):
        inner = SCHEMAS[name]
        schema = closed(a={"$id": "urn:inner", **inner} if isinstance(inner, dict) else inner)
        try:
            grammar = constrain.compile_tools(
                [{"name": "f", "parameters": schema}],
                vocabulary(),
                format=format,
                tool_choice="required",
            )
        except constrain.UnsupportedSchema:  # such as a key that the style cannot write
            continue
        walked += 1
        least, check = needed(grammar), mask_equals_accept(vocabulary())
        for seed, slack in enumerate((0, 3, 40)):
            tokens = walk(
                grammar,
                seed,
                max_tokens=least + slack,
                reserve=seed == 2,
                check=check if LONG or seed == 1 else None,
            )
            text = grammar.vocabulary.decode(tokens)
            for call in grammar.validate(text).calls:
                assert_valid(call.text, schema)
            check_stream(grammar, text)
    assert walked >= 4


@pytest.mark.parametrize("earlier", [[""], ["", ""], ["1", "2", "3", "4", "5", "6", ""]])
def test_items_that_can_be_read_in_many_ways_leave_every_kind_of_value_open(earlier):
    tool = {"name": "f", "parameters": closed(a=SCHEMAS["unique anything"])}
    grammar = constrain.compile_tools(
        [tool], vocabulary(), format="minimax_m3", tool_choice="required"
    )
    items = "".join(f"<item>{one}</item>" for one in earlier)
    text = f'<tool_call>\n<invoke name="f"><a>{items}<item>'.replace("<", "]<]minimax[>[<")
    matcher = grammar.matcher()
    assert all(map(matcher.accept, text.encode()))
    mask_equals_accept(vocabulary())(matcher, allowed(matcher, vocabulary()), [])
    assert matcher.count_valid(b"]] and on") == 9


def test_a_raw_string_cannot_hold_its_closer_and_only_the_schema_tells_its_type():
    def call(value):
        return f"<tool_call>f<arg_key>a</arg_key><arg_value>{value}</arg_value></tool_call>"

    for schema, expected in [(STRING, "5"), ({"type": "integer"}, 5), ({"enum": ["5", 6]}, "5")]:
        grammar = constrain.compile_tools(
            [{"name": "f", "parameters": closed(a=schema)}], byte_vocabulary(), format="glm"
        )
        assert grammar.validate(call("5")).calls[0].arguments == {"a": expected}
        assert not accepts(grammar, call("5</arg_value>5"))
    tools = [{"name": "f", "parameters": closed(a={"enum": ["x", "</arg_value>"]})}]
    [narrowing] = constrain.compile_tools(tools, byte_vocabulary(), format="glm").narrowings
    assert (
        narrowing.pointer.startswith("/tools/0/parameters") and "</arg_value>" in narrowing.reason
    )


def test_harmony_has_channels_and_two_endings():
    known = constrain.Vocabulary(
        [*SINGLE_BYTES, None, None], eos=[256, 257], special={"<|return|>": 256, "<|call|>": 257}
    )
    grammar = constrain.compile_tools(TOOLS, known, format="harmony")
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    for rest, ending in [
        ("<|channel|>final<|message|>Hi", 256),
        (" to=functions.plan<|channel|>commentary json<|message|>{}", 257),
    ]:
        matcher = grammar.matcher()
        assert all(map(matcher.accept, (thought + rest).encode()))
        assert [token for token in known.eos if matcher.count_valid([token])] == [ending]
        reply = grammar.validate(thought + rest)
        assert (reply.reasoning, reply.content, len(reply.calls)) == (
            "Hm.",
            "Hi" if ending == 256 else None,
            ending - 256,
        )


@pytest.mark.parametrize("format", ["hermes", "qwen_xml"])
def test_the_reserve_does_not_bar_a_call_that_fits(format):
    source, known = vocabularies.tokenizer("smollm2"), vocabularies.vocabulary("smollm2")
    grammar = constrain.compile_tools(
        [{"name": "w", "parameters": closed(q=STRING)}], known, format=format
    )
    tokens = source.encode(
        write_calls([{"name": "w", "arguments": {"q": "one two"}}], FORMATS[format])
    )
    for spare in range(0, 40, 3):
        assert grammar.matcher(max_tokens=len(tokens) + spare, reserve=True).count_valid(
            tokens
        ) == len(tokens), spare


def forecast(city: str, unit: Literal["C", "F"] = "C"):
    """Tells the weather.

    Args:
        city: Where it is wanted.
    """


class Alarm(pydantic.BaseModel):
    """Wakes the user."""

    hour: int = pydantic.Field(ge=0, le=23)


def test_generate_shows_functions_and_models_to_the_chat_template():
    model, seen = tiny_model("smollm2", context=1024), []
    source = vocabularies.tokenizer("smollm2")
    tools = constrain.Tools([forecast, Alarm], tool_choice="required", parallel_tool_calls=False)
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0])
    ):
        results = constrain.generate(
            model,
            source,
            [{"role": "user", "content": "Hi"}],
            pickle.loads(pickle.dumps(tools)),
            max_new_tokens=60,
            do_sample=True,
            num_return_sequences=16,
            seed=0,
            on_limit="accept",
        )
    prompt = source.decode(seen[0][0])
    assert all(
        part in prompt
        for part in ("Tells the weather.", "Where it is wanted.", "Wakes the user.", "<tool_call>")
    )
    calls = {result.value.calls[0].name: result.value.calls[0].arguments for result in results}
    assert isinstance(calls["Alarm"], Alarm) and calls["forecast"].keys() == {"city", "unit"}


def test_a_limit_that_cuts_a_raw_string_is_reported_at_its_pointer():
    tools = constrain.Tools(
        [forecast], tool_choice="required", format="qwen_xml", parallel_tool_calls=False
    )
    source = vocabularies.tokenizer("smollm2")
    [result] = constrain.generate(
        tiny_model("smollm2", context=1024),
        source,
        "Hi",
        tools,
        max_new_tokens=70,
        on_limit="accept",
    )
    assert "/calls/0/arguments/city" in result.forced
    assert "/calls/0/arguments/city" in result.confidence
