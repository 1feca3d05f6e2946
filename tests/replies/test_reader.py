"""The reader of outputs takes nothing back, so a streamed reply equals the whole one."""

import itertools
import json
import random
from dataclasses import replace

import pytest

import constrain
from constrain.cli.stress.random_model import awkward_vocabulary
from constrain.generation.outputs.transcript import Step
from constrain.grammar.grammar import reader_of
from constrain.replies.calls.formats import FORMATS
from constrain.replies.reading.reader import Utterance
from constrain.server import Settings
from constrain.server.choices import DeltaWriter
from constrain.server.constraints import compile_request
from constrain.server.protocol import ApiRequest
from constrain.vocabulary import byte_vocabulary
from tests.replies import test_call_formats as calls
from tests.support.vocabularies import vocabulary
from tests.support.walks import EOS, needed, walk

CITY = {"properties": {"city": {"type": "string"}}}
ANY_TEXT = r"[\s\S]*"


@pytest.mark.parametrize("family", [None, "sentencepiece", "character-wordpiece"])
def test_its_text_is_a_prefix_of_the_whole_text(family):
    known = vocabulary(family) if family else awkward_vocabulary()
    grammar, generator = constrain.compile_regex(ANY_TEXT, known), random.Random(0)
    for _ in range(200):
        reader, tokens = reader_of(grammar), generator.choices(range(min(known.size, 400)), k=12)
        whole = known.decode(tokens)
        for token in tokens:
            reader.feed([token])
            assert whole.startswith(reader.text)
        assert reader.text == whole or whole.endswith("\ufffd")


@pytest.mark.parametrize(
    ("after", "options"),
    [
        (None, {"is_prose": True, "stops": ("aab", "<a")}),
        ("</a", {}),
        ("b", {"is_prose": True, "stops": ("<a",)}),
    ],
)
def test_nothing_that_was_sent_is_taken_back(after, options):
    grammar = constrain.compile_regex(ANY_TEXT, byte_vocabulary(), after=after)
    for letters in itertools.product(b"ab</\n", repeat=5):
        reader, said = reader_of(grammar, **options), [Utterance()]
        for letter in letters:
            reader.feed([letter])
            said.append(reader.so_far())
            if said[-1].hit_stop:
                break
        if (after or "") in reader.text:
            said.append(reader.whole(grammar.validate(reader.text)))
        for earlier, later in itertools.pairwise(said):
            assert later.reasoning.startswith(earlier.reasoning), letters
            assert later.content.startswith(earlier.content), letters


def test_reasoning_loses_its_tags_and_content_its_calls():
    reader = reader_of(
        constrain.compile_tools([{"name": "a"}], byte_vocabulary(), after="</think>")
    )
    reader.feed(b"<think>\nHm.\n</think>\n\nOne moment.\n<tool_call>{")
    assert reader.so_far() == Utterance(reasoning="Hm.", content="One moment.")


def sent_by_the_server(grammar, tokens, *, stream):
    request = ApiRequest.from_fields({"stream": stream})
    settings = Settings(model_name="any")
    compiled = compile_request(request, grammar.vocabulary, settings)
    compiled = replace(compiled, grammar=grammar, is_prose=False)
    writer = DeltaWriter(0, request, compiled, len(tokens), settings)
    deltas = [*(writer.advance(Step(token, 0)) for token in tokens), writer.finish()]
    arguments = {}
    for call in (call for delta in deltas for call in delta.calls):
        arguments[call.index, call.name] = arguments.get((call.index, call.name), "") + call.text
    texts = ("".join(getattr(one, name) for one in deltas) for name in ("reasoning", "content"))
    return *texts, arguments, deltas[-1].finish_reason


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tool_choice": "required", "after": "</think>"},
        {"response_schema": {"type": "object"}},
    ],
)
@pytest.mark.parametrize("format", FORMATS)
def test_a_streamed_reply_equals_the_whole_one(format, options):
    grammar = constrain.compile_tools(calls.TOOLS, calls.vocabulary(), format=format, **options)
    for seed in range(6):
        tokens = walk(grammar, seed, max_tokens=needed(grammar) + 30 * (seed + 1))
        reply = grammar.validate(grammar.vocabulary.decode(tokens))
        tokens.append(EOS)

        _, content, arguments, _ = whole = sent_by_the_server(grammar, tokens, stream=False)

        assert sent_by_the_server(grammar, tokens, stream=True) == whole
        assert content == (reply.content or "").strip()
        assert [(name, json.loads(text)) for (_, name), text in arguments.items()] == [
            (call.name, call.arguments) for call in reply.calls
        ]


@pytest.mark.parametrize(
    ("constraint", "text", "same", "other"),
    [
        ({}, '{"a b":[1,"c"]}', '{ "a b" : [1 ,\n"c"]}', '{"a  b":[1,"c"]}'),
        ({}, "[12]", "[12 ]", "[1 2]"),
        (constrain.Regex(" *a"), "a", "a", " a"),
        (
            constrain.Tools([{"name": "plan.trip", "parameters": CITY}], format="glm"),
            "<tool_call>plan.trip<arg_key>city</arg_key><arg_value>x</arg_value></tool_call>",
            "<tool_call>plan.trip<arg_key>city</arg_key>\n<arg_value>x</arg_value>\n</tool_call>",
            "<tool_call>plan.trip<arg_key>city</arg_key><arg_value> x</arg_value></tool_call>",
        ),
    ],
)
def test_spacing_does_not_change_the_meaning(constraint, text, same, other):
    reader = reader_of(constrain.compile(constraint, byte_vocabulary()))
    meanings = [reader.meaning(one.encode(), None) for one in (text, same, other)]
    assert meanings[0] == meanings[1] != meanings[2]
