"""The guesses of the core's drafter, replayed against a model that wants one text."""

import json
import random

import pytest

import constrain
from constrain.core._native import Habits
from constrain.grammar.drafts import Drafter, draft_all
from constrain.vocabulary import tokens_of
from tests.support.schemas import STRING, closed
from tests.support.vocabularies import vocabulary


def draft(drafter, matcher, most=24):
    [(tokens, chances, _)] = draft_all([drafter], [matcher], most=[most], least_chance=0.1)
    assert matcher.count_valid(tokens) == len(tokens) == len(chances) <= most
    assert chances == sorted(chances, reverse=True)
    return tokens


def passes_to_write(grammar, prompt, text, habits=None):
    """A pass checks the whole draft."""
    wanted, written, passes = tokens_of(grammar.vocabulary, text.encode()), [], 0
    drafter, matcher = Drafter(grammar, prompt, habits), grammar.matcher()
    while len(written) < len(wanted):
        drafter.catch_up(written)
        passes += 1
        for guess, token in zip(
            [*draft(drafter, matcher), None], wanted[len(written) :], strict=False
        ):
            assert matcher.accept(token)
            written.append(token)
            if guess != token:
                break
    return passes


@pytest.mark.parametrize("layout", [{"indent": 2}, {"indent": "\t"}, {}, {"separators": ",:"}])
def test_a_document_takes_about_a_pass_for_each_value_in_any_layout(layout):
    point = {"type": "object", "properties": {"place": {"type": "string"}, "height": {}}}
    schema = {"properties": {"title": {"type": "string"}, "points": {"items": point}}}
    points = [{"place": "Ben Nevis", "height": 1345}, {"place": "Scafell Pike", "height": 978}]
    text = json.dumps({"title": "Two peaks in a day", "points": points}, **layout)
    prompt = 'Plan "Two peaks in a day": Ben Nevis is 1345 m high, and Scafell Pike 978 m.'
    grammar = constrain.compile(schema, vocabulary("smollm2"))

    assert passes_to_write(grammar, prompt, text) <= len(grammar.vocabulary._encode(text)) / 2.5


def test_reasoning_and_tool_calls_are_drafted_too():
    tool = {"name": "look_up_weather", "parameters": {"properties": {"city": {"type": "string"}}}}
    grammar = constrain.compile_tools([tool], vocabulary("smollm2"), after="</think>")
    text = (
        "They ask about the weather in Saint Helier today.</think><tool_call>\n"
        '{"name": "look_up_weather", "arguments": {"city": "Saint Helier"}}\n</tool_call>'
    )
    passes = passes_to_write(grammar, "What is the weather in Saint Helier today?", text)
    assert passes < len(grammar.vocabulary._encode(text)) * 0.7


def test_spacing_and_the_order_of_keys_are_learned_from_the_prompt_and_from_other_rows():
    schema = {"properties": {key: {"type": "boolean"} for key in ("red", "green", "blue")}}
    grammar = constrain.compile(schema | {"type": "object"}, vocabulary("smollm2"))
    text, habits = '{"blue":true,"green":true,"red":true}', Habits()
    alone = passes_to_write(grammar, "Go.", text, habits)
    assert passes_to_write(grammar, "Go.", text) == alone > 3
    assert passes_to_write(grammar, "Go.", text, habits) == 1
    assert passes_to_write(grammar, f"As in {text}.", text) <= 2


@pytest.mark.parametrize("family", ["llama3", "smollm2", "sentencepiece", "tekken"])
def test_a_draft_is_cut_as_the_tokenizer_would_cut_it(family):
    known = vocabulary(family)
    text = 'x = {\n    "first_name": "Zoë Uncharacteristically",\n    "sizes": [20241, -3.5]\n}'
    grammar = constrain.compile_choice([text], known)
    wanted = tokens_of(known, text.encode())
    drafter, matcher = Drafter(grammar, ""), grammar.matcher()
    assert matcher.accept(wanted[0])
    drafter.catch_up(wanted[:1])
    assert draft(drafter, matcher, 99) == wanted[1:]


@pytest.mark.parametrize("family", ["metaspace-bpe", "sentencepiece", "character-wordpiece"])
def test_drafts_are_legal_with_every_tokenizer(family):
    grammar = constrain.compile({"enum": ["not at all", "name"]}, vocabulary(family))
    drafter, matcher, written = Drafter(grammar, "not at all"), grammar.matcher(), []
    while not matcher.is_complete and (tokens := draft(drafter, matcher, 2)):
        assert all(map(matcher.accept, tokens))
        drafter.catch_up(written := written + tokens)


@pytest.mark.parametrize("seed", range(6))
def test_any_prompt_and_any_output_give_legal_drafts(seed):
    chance = random.Random(seed)
    pieces = [*'{}[]",:\\ \n-.1aAé', '"a":', "true", "1,000", " 'Ab"]
    known = constrain.Vocabulary([*(one.encode() for one in pieces), None], eos=len(pieces))
    grammars = [constrain.compile(one, known) for one in (True, closed(a=STRING))]
    grammars.append(constrain.compile_regex(r"[\s\S]*", known))
    habits = Habits()
    for grammar in grammars * 30:
        drafter = Drafter(grammar, "".join(chance.choices(pieces, k=chance.randrange(40))), habits)
        matcher, written = grammar.matcher(max_tokens=40), []
        for token in chance.choices(range(len(pieces)), k=120):
            written += [token] * matcher.accept(token)
            drafter.catch_up(written)
            draft(drafter, matcher, chance.randrange(9))


def test_a_row_without_a_drafter_gets_none_and_a_foreign_matcher_is_refused():
    one, other = (constrain.compile(int, vocabulary(name)) for name in ("smollm2", "metaspace-bpe"))
    assert draft_all([None], [one.matcher()], most=[9], least_chance=0)[0][0] == []
    with pytest.raises(ValueError, match="of one vocabulary"):
        draft_all([Drafter(one, "")], [other.matcher()], most=[9], least_chance=0)
