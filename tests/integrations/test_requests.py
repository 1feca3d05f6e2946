"""The request and its follower, without any server. Token n is byte n."""

import json
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import constrain
from constrain.integrations.requests import Follower, Request
from constrain.integrations.requests.calls import OWN_TYPE
from constrain.integrations.requests.reasoning import Effect
from constrain.integrations.requests.spellings import Spellings
from constrain.integrations.requests.stops import FreeText
from constrain.integrations.vllm.arguments import read_arguments

EOS, TURN, END_OF_THOUGHT = 256, 257, 258
TOKENS = [*(bytes([byte]) for byte in range(256)), None, None, None]
VOCABULARY = constrain.Vocabulary(
    TOKENS, eos=EOS, special={"<|turn|>": TURN, "</think>": END_OF_THOUGHT}
)
A, B, C, X = b"ABCX"
CALL = {"type": "tag", "begin": "<a>", "end": "</a>"}
CALL["content"] = {"type": "json_schema", "json_schema": {"const": [1, 2]}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}


class Thought:
    """It ends at its marker's last token. C begins the answer, and `!` misspells the end."""

    prompt = (X, X)

    def __init__(self, marker=(END_OF_THOUGHT,)):
        self.marker = marker

    def effect(self, history, token):
        assert tuple(history[:2]) == self.prompt
        if self.marker and (*history, token)[-len(self.marker) :] == self.marker:
            return Effect.ENDS
        effects = {C: Effect.BEGINS_ANSWER, ord("!"): Effect.MISSPELLS_END}
        return effects.get(token, Effect.CONTINUES)

    def openings(self, history):
        return None

    def doubtful_tokens(self, history):
        return {C, ord("!")}


def follow(*arguments, **options):
    request = Request(*arguments, **options)
    return Follower(request, request.compile(VOCABULARY))


def allowed(follower):
    mask = np.full((2, 9), 0x55555555, np.int32)
    follower.fill_mask(mask, 1)
    bits = np.unpackbits(mask[1].view(np.uint8), bitorder="little")[: len(TOKENS)]
    return set(np.flatnonzero(bits).tolist())


def write(follower, wish):
    """The wish where it is allowed, and else the lowest token that is no blank."""
    output = []
    while not follower.is_terminated:
        possible = allowed(follower)
        wanted = possible.intersection(wish[len(output) :][:1])
        output.append(min(wanted or possible - set(b" \t\r\n")))
        assert follower.accept(output[-1])
    return VOCABULARY.decode(output)


@pytest.mark.parametrize(
    ("kind", "constraint", "valid", "invalid"),
    [
        ("schema", {"type": "object", "properties": {"a": {}}}, '{"a":1}', '{"b":1}'),
        ("schema", {"const": [1, 2]}, "[1,2]", "[1, 2]"),
        ("regex", "A+", "AA", "AB"),
        ("choice", ["A", "B"], "B", "AB"),
        ("grammar", 'root ::= "A" root?', "AA", "AB"),
        ("structural_tag", {"format": CALL}, "<a>[1,2]</a>", "<a>[1, 2]</a>"),
        ("tools", constrain.Tools([TOOL], "none", format="hermes", response_schema=True), "1", "A"),
    ],
)
@pytest.mark.parametrize("after", [None, "%"])
def test_each_kind_gets_the_options_that_it_takes(kind, constraint, valid, invalid, after):
    follower = follow(kind, constraint, whitespace="compact", after=after)
    thought = "Hm%" if after else ""
    assert not follower.accept_all([*(thought + invalid).encode(), EOS])
    assert follower.accept_all([*(thought + valid).encode(), EOS])


def test_the_limit_keeps_room_for_later_values():
    properties = {"a": {"type": "string"}, "b": {"enum": ["", "the right one"]}}
    schema = {"type": "object", "properties": properties, "required": ["a", "b"]}
    follower = follow("schema", schema, whitespace="compact", max_tokens=60)
    assert follower.accept_all(b'{"a":"')
    assert not follower.limit_bound_at
    assert follower.accept_all([X] * follower.count_valid([X] * 60))
    assert follower.accept_all(b'","b":"the right one"}')
    assert follower.limit_bound_at


@pytest.mark.parametrize("reasoning", [None, Thought()])
def test_a_stop_id_waits_for_the_end(reasoning):
    follower = follow("regex", "AB?", stop_ids=frozenset({TURN, -1, 999}), reasoning=reasoning)
    if reasoning:
        assert allowed(follower).isdisjoint({EOS, TURN})
        assert follower.accept(END_OF_THOUGHT)
    assert not follower.accept(TURN)
    assert follower.accept(A)
    assert allowed(follower) == {B, EOS, TURN}
    assert follower.accept(TURN)
    assert follower.is_terminated


def test_stops_that_could_cut_the_reply_are_refused():
    with pytest.raises(ValueError, match="stop token 65 is the text 'A'"):
        follow("regex", "A+", stop_ids=frozenset({A}))
    free_text = {"format": {"type": "triggered_tags", "triggers": ["<a>"], "tags": [CALL]}}
    with pytest.raises(ValueError, match="could cut a call"):
        follow("structural_tag", free_text, stop_strings=("\n",))
    follow("structural_tag", free_text, stop_strings=("<|turn|>",))
    follow("structural_tag", {"format": CALL}, stop_strings=("\n",))
    follow("regex", "A*", stop_strings=("\n",))


@pytest.mark.parametrize(
    ("pattern", "text", "is_whole"),
    [
        ("AB", "AB", True),
        (r"(A+\.)+", "AA.", True),
        (r"(A+\. *)+", "AA. ", True),
        ("A+", "AA", False),
        (".*", "A ", False),
        (".*", "Aé", False),
    ],
)
def test_a_reply_at_the_limit_is_whole_unless_it_was_broken_off(pattern, text, is_whole):
    follower = follow("regex", pattern, max_tokens=len(text.encode()))
    assert follower.accept_all(text.encode())
    assert follower.is_whole() == is_whole
    assert follower.accept(EOS)
    assert follower.is_whole() == is_whole


@pytest.mark.parametrize(
    ("reply", "is_free"),
    [("Yes, no", True), ("a [1], b", True), (" [f(a=1, b=2)]", False), ("</think>[f(1,", False)],
)
def test_free_text_ends_where_a_call_without_an_opener_may_begin(reply, is_free):
    form = {"type": OWN_TYPE, "triggers": [], "bare": ["["]}
    assert FreeText.of(json.dumps({"format": form})).has(",", reply) == is_free


@pytest.mark.parametrize(("limit", "thought"), [(3, 1), (42, 20), (1000, 742)])
def test_reasoning_leaves_the_document_its_share(limit, thought):
    follower = follow("regex", "[AX]+", reasoning=Thought(), max_tokens=limit)
    assert write(follower, [X] * 2000) == "X" * thought + "</think>" + "X" * (limit - thought - 1)
    assert follower.limit_bound_at == (thought, limit)


def test_a_limit_must_fit_a_token_of_reasoning_and_its_marker():
    with pytest.raises(constrain.TokenLimitTooSmall) as raised:
        follow("regex", "AB", reasoning=Thought(), max_tokens=3)
    assert raised.value.needed == 4


def test_reasoning_without_a_marker_may_use_up_the_limit():
    follower = follow("regex", "CAB", reasoning=Thought(()), max_tokens=5)
    assert write(follower, b"XXXXXC") == "XXXXXCAB"


def test_reasoning_that_a_server_followed_counts_towards_the_limit():
    request = Request("regex", "X+", max_tokens=9)
    assert write(Follower(request, request.compile(VOCABULARY), spent=6), [X] * 9) == "XXX"


@pytest.mark.parametrize("reasoning", [None, Thought(), Thought((A, X)), Thought(())])
@pytest.mark.parametrize("seed", range(5))
def test_drafts_forks_and_rollbacks_agree_with_plain_decoding(reasoning, seed):
    choose = random.Random(seed)
    request = Request("regex", "(AB|C)+", reasoning=reasoning, stop_ids=frozenset({TURN}))
    request = replace(request, max_tokens=choose.choice([None, 6, 9]))
    grammar = request.compile(VOCABULARY)
    likely = [A, A, B, B, C, X, ord("!"), EOS, TURN, END_OF_THOUGHT]
    follower, output = Follower(request, grammar), []
    for _ in range(60):
        draft = choose.choices(likely, k=3)
        count = follower.count_valid(draft)
        assert follower.fork().accept_all(draft) == (count == 3)
        assert follower.accept_all(draft[:count])
        output += draft[:count]
        if choose.random() < 0.4:
            undone = choose.randint(0, len(output))
            follower.rollback(undone)
            del output[len(output) - undone :]
        plain = Follower(request, grammar)
        assert plain.accept_all(output)
        assert (follower.length, follower.limit_bound_at) == (len(output), plain.limit_bound_at)
        taken = {token for token in range(len(TOKENS)) if plain.count_valid([token])}
        assert allowed(follower) == taken
    with pytest.raises(ValueError, match="cannot roll back"):
        follower.rollback(len(output) + 1)


def test_spellings_find_the_tokens_that_complete_a_marker():
    spellings = Spellings([b"<", b"/t", b">", b"t> ", b"a</t>", b"</", None], "</t>")
    assert spellings.completing([0, 1]) == {2, 4}
    assert spellings.completing([5, 6, 99]) == {3, 4}


def test_the_fields_are_arguments_of_the_vllm_processor_unless_they_are_the_servers():
    def read(**arguments):
        extra = {f"constrain_{name}": value for name, value in arguments.items()}
        parameters = SimpleNamespace(extra_args=extra, all_stop_token_ids={TURN})
        return read_arguments(parameters, constrain.Limits())

    tag = json.dumps({"format": CALL})
    request = read(structural_tag=tag, whitespace="compact")
    assert (request.kind, request.whitespace) == ("structural_tag", "compact")
    assert read() is None
    for name in ("limits", "max_tokens", "stop_ids", "reasoning", "kind", "tools", "_"):
        with pytest.raises(ValueError, match="is unknown"):
            read(regex="A", **{name: 1})
    with pytest.raises(ValueError, match=r"applies only to constrain_schema$"):
        read(structural_tag=tag, key_order="any")
    with pytest.raises(ValueError, match="cannot be of type str"):
        read(schema="{}", exact="yes")
