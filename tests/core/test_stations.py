"""What a grammar remembers of earlier outputs changes no answer, and pushes no mask out."""

import itertools

import pytest

import constrain
from tests.support.schemas import INTEGER, STRING, closed
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    allowed,
    allowed_by_accept,
    needed,
    walk,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each has states that share a mask and differ in what comes later: a length, a count, digits, keys.
PARAMETERS = closed(
    a={"type": "string", "minLength": 2, "maxLength": 5},
    b={"type": "array", "items": INTEGER, "maxItems": 4},
    ab={"type": "integer", "minimum": 12, "maximum": 110},
    c={"type": "object", "additionalProperties": {"type": "null"}},
    name=STRING,
)
TOOLS = [{"name": "a", "parameters": PARAMETERS}, {"name": "ab", "parameters": closed(a=STRING)}]
GRAMMARS = {
    "hermes": lambda known: constrain.compile_tools(
        TOOLS, known, format="hermes", tool_choice="required"
    ),
    "qwen_xml": lambda known: constrain.compile_tools(
        TOOLS, known, format="qwen_xml", tool_choice="required"
    ),
    "thought": lambda known: constrain.compile(PARAMETERS, known, after="</think>"),
    "brackets": lambda known: constrain.compile_grammar(
        'start: "[" start* "]" | /[a-cé]{1,3}/', known
    ),
    "search": lambda known: constrain.compile(
        closed(a=PARAMETERS, b={"type": "array", "items": closed(a=INTEGER), "uniqueItems": True}),
        known,
    ),
}


def vocabulary(**options):
    return constrain.Vocabulary([*SINGLE_BYTES, None, *AWKWARD_TOKENS], eos=[EOS], **options)


def answers(matcher, known):
    return allowed(matcher, known).tolist(), matcher.is_complete, matcher.spare_tokens


@pytest.mark.parametrize("name", GRAMMARS)
def test_a_grammar_that_has_seen_other_outputs_answers_as_a_new_one(name):
    known = vocabulary()
    used = GRAMMARS[name](known)
    for seed, spare in itertools.product(range(3), (25, 150)):
        options = {"max_tokens": needed(used) + spare, "reserve": seed > 0}
        tokens = walk(used, seed, **options)
        other = vocabulary()
        ours, new = used.matcher(**options), GRAMMARS[name](other).matcher(**options)
        for position, token in enumerate(tokens):
            expected = answers(new, other)
            assert answers(ours, known) == expected
            if position % 16 == 5:
                assert allowed_by_accept(ours, known) == expected[0]
                ours.rollback(3)
                assert all(map(ours.accept, tokens[position - 3 : position]))
                assert answers(ours, known) == expected
            assert ours.accept(token)
            assert new.accept(token)


@pytest.mark.parametrize("name", ["hermes", "qwen_xml", "thought"])
def test_states_that_are_kept_as_one_answer_alike(name):
    """The reference has no room to keep a state, so it works each one out from its own text."""
    known, forgetful = vocabulary(), vocabulary(cache_bytes=3_000)
    used, reference = GRAMMARS[name](known), GRAMMARS[name](forgetful)
    options = {"max_tokens": needed(used) + 30, "reserve": True}
    for seed in range(3):
        ours, theirs = used.matcher(**options), reference.matcher(**options)
        for token in walk(used, seed, **options):
            assert answers(ours, known) == answers(theirs, forgetful)
            assert ours.accept(token)
            assert theirs.accept(token)


def test_ever_new_steps_push_no_mask_out_of_the_cache():
    known = vocabulary(cache_bytes=400_000)
    grammar = constrain.compile_grammar("root ::= [ -~]{0,12}", known)
    computed = []
    for byte in range(ord(" "), ord("~")):
        matcher = grammar.matcher()
        for other in range(ord(" "), ord("~"), 8):
            allowed(matcher, known)
            assert matcher.count_valid([byte]) == 1
            assert matcher.accept(ord(" ") + (byte * 7 + other) % 95)
        computed.append(grammar._automaton.masks_computed)
    assert computed[-1] == computed[0]
    assert known._lexicon.cached_bytes <= 400_000
