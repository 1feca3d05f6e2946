"""The library's interface: matchers, masks and their misuse."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import constrain
from tests.support import vocabularies
from tests.support.schemas import BOOLEAN, INTEGER, SCHEMAS, STRING, closed
from tests.support.walks import EOS, allowed, awkward_vocabulary, byte_vocabulary, needed, walk


def matcher_after(schema, text, **options):
    matcher = constrain.compile(schema, byte_vocabulary()).matcher(**options)
    assert all(map(matcher.accept, text))
    return matcher


def mask_of(matcher):
    return allowed(matcher, matcher._vocabulary).tolist()


def test_importing_loads_neither_torch_nor_transformers():
    code = "import constrain, sys; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["open object", "unique strings", "tree"])
@pytest.mark.parametrize("slack", [None, 15])
def test_rollback_and_fork_restore_every_mask(name, slack):
    grammar = constrain.compile(SCHEMAS[name], awkward_vocabulary())
    limit = slack and needed(grammar) + slack
    matcher = grammar.matcher(max_tokens=limit)
    history = []
    for token in [*walk(grammar, 2, max_tokens=needed(grammar) + 15), EOS]:
        history.append((mask_of(matcher), matcher.fork()))
        assert matcher.accept(token)
    for mask, fork in reversed(history):
        matcher.rollback(1)
        assert mask_of(matcher) == mask_of(fork) == mask


@pytest.mark.parametrize("limit", [None, 90])
def test_a_long_rollback_equals_starting_again(limit):
    grammar = constrain.compile(closed(a={"type": "array"}, b=STRING), byte_vocabulary())
    text = b'{"a": [1, {"k": [true, null]}, "a string that goes on and on", 2.5], "b": "the end"}'
    matcher = grammar.matcher(max_tokens=limit)
    for kept in range(len(text)):
        assert all(map(matcher.accept, text[max(kept - 1, 0) :]))
        matcher.rollback(len(text) - kept)
        fresh = grammar.matcher(max_tokens=limit)
        assert all(map(fresh.accept, text[:kept]))
        assert mask_of(matcher) == mask_of(fresh)


def test_termination():
    matcher = matcher_after(INTEGER, b"12")
    assert (matcher.is_complete, matcher.is_terminated) == (True, False)
    assert matcher.accept(EOS)
    assert (matcher.is_complete, matcher.is_terminated) == (True, True)
    assert mask_of(matcher) == [EOS]
    assert not matcher.accept(ord("3"))
    assert matcher.accept(EOS)
    matcher.rollback(2)
    assert matcher.accept(ord("3"))
    matcher.reset()
    assert not matcher.is_complete


def test_a_refused_token_changes_nothing():
    matcher = matcher_after(closed(a=STRING), b'{"')
    before = mask_of(matcher)
    assert not any(map(matcher.accept, [ord("b"), EOS, -1, 257, 2**70]))
    assert matcher.count_valid(b'a":1') == 3
    assert mask_of(matcher) == before == [ord("a")]
    assert matcher.accept(np.int64(ord("a")))
    assert matcher.accept(torch.tensor(ord('"')))


def test_every_eos_is_allowed_exactly_when_complete():
    vocabulary = constrain.Vocabulary([b"true", None, b"</s>", None], eos=[1, 2])
    matcher = constrain.compile({"const": True}, vocabulary).matcher()
    assert mask_of(matcher) == [0]
    assert matcher.accept(0)
    assert mask_of(matcher) == [1, 2]


def test_the_limit_does_not_count_eos():
    with pytest.raises(constrain.TokenLimitTooSmall) as caught:
        matcher_after(BOOLEAN, b"", max_tokens=3)
    assert caught.value.needed == 4
    assert mask_of(matcher_after(BOOLEAN, b"", max_tokens=4)) == [ord("t")]
    assert mask_of(matcher_after(INTEGER, b"123", max_tokens=3)) == [EOS]


def test_a_long_history_is_released_without_recursion():
    matcher = matcher_after(STRING, b'"' + b"a" * 300_000)
    fork = copy.deepcopy(matcher)
    del matcher
    fork.reset()
    assert fork.accept(ord('"'))


def test_a_fill_overwrites_its_whole_row_and_no_other():
    matcher = matcher_after(BOOLEAN, b"tru")
    for mask in np.full((3, 12), -1, np.int32), torch.full((3, 24), -1, dtype=torch.int32)[:, :12]:
        matcher.fill_mask(mask, 1)
        expected = [0] * 12
        expected[ord("e") // 32] = 1 << ord("e") % 32
        assert mask.tolist() == [[-1] * 12, expected, [-1] * 12]


def test_fill_masks_equals_single_fills():
    matchers = [matcher_after(STRING, b'"a'), None, matcher_after(INTEGER, b"1")]
    batch, singles = (constrain.allocate_mask(3, byte_vocabulary()) for _ in range(2))
    constrain.fill_masks(matchers, batch)
    matchers[0].fill_mask(singles, 0)
    singles[1] = [-1] * 8 + [1]
    matchers[2].fill_mask(singles, 2)
    assert batch.tolist() == singles.tolist()


def read_only():
    mask = np.zeros((1, 9), np.int32)
    mask.flags.writeable = False
    return mask


@pytest.mark.parametrize(
    ("mask", "row", "error"),
    [
        (np.zeros((1, 8), np.int32), 0, ValueError),
        (np.zeros((1, 9), np.int64), 0, TypeError),
        (torch.zeros(1, 9), 0, TypeError),
        (np.zeros((1, 1, 9), np.int32), 0, ValueError),
        (np.zeros((1, 18), np.int32)[:, ::2], 0, ValueError),
        (read_only(), 0, ValueError),
        (np.zeros((1, 9), np.int32), 1, IndexError),
        (np.zeros((1, 9), np.int32), -1, IndexError),
        ([[0] * 9], 0, TypeError),
    ],
)
def test_a_wrong_mask_is_an_error(mask, row, error):
    with pytest.raises(error, match="mask"):
        matcher_after(STRING, b"").fill_mask(mask, row)


@pytest.mark.parametrize("count", [-1, 3])
def test_a_rollback_past_the_start_is_an_error(count):
    with pytest.raises(ValueError, match="roll back"):
        matcher_after(STRING, b'"a').rollback(count)


@pytest.mark.parametrize("family", ["llama3", "sentencepiece"])
def test_forced_tokens_are_the_tokenizers_own(family):
    vocabulary = vocabularies.vocabulary(family)
    schema = closed(первый_ключ={"const": "a long constant text"}, number_of_items=INTEGER)
    text = '{"первый_ключ":"a long constant text","number_of_items":12}'
    natural = vocabularies.tokenizer(family).encode(text, add_special_tokens=False)
    matcher = constrain.compile(schema, vocabulary, whitespace="compact").matcher()
    forced = matcher.forced_tokens()
    assert forced == natural[: len(forced)]
    assert vocabulary.decode(forced).startswith(text[: text.index("items")])
    assert matcher.count_valid(natural) == len(natural)


def test_nothing_is_forced_where_there_is_a_choice():
    matcher = constrain.compile(BOOLEAN, vocabularies.vocabulary("llama3")).matcher()
    assert matcher.forced_tokens() == []


def test_threads_that_ask_for_one_schema_share_one_automaton():
    schema = closed(**{f"key {number}": {"pattern": f"^a{{{number}}}$"} for number in range(60)})
    vocabulary = copy.deepcopy(byte_vocabulary())  # Nothing is cached for this one yet.
    with ThreadPoolExecutor(8) as pool:
        grammars = list(pool.map(constrain.compile, [schema] * 8, [vocabulary] * 8))
    assert len({id(grammar._automaton) for grammar in grammars}) == 1


def test_threads_that_share_a_small_cache_get_the_walks_of_one_thread():
    tokens = awkward_vocabulary()._spelling.tokens
    vocabulary = constrain.Vocabulary(tokens, eos=[EOS], cache_bytes=300_000)
    grammars = [constrain.compile(schema, vocabulary) for schema in SCHEMAS.values()]

    def run(seed):
        grammar = grammars[seed % len(grammars)]
        return walk(grammar, seed, max_tokens=needed(grammar) + 12)

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, range(200))) == list(map(run, range(200)))


def test_a_grammar_can_be_pickled():
    grammar = constrain.compile(SCHEMAS["tree"], awkward_vocabulary(), whitespace="compact")
    assert walk(pickle.loads(pickle.dumps(grammar)), 1) == walk(grammar, 1)
