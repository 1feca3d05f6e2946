"""No misuse of the core crashes or hangs the interpreter."""

import os
import pickle
import random
import select
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import numpy as np
import pytest

import constrain
from tests.support.schemas import INTEGER, STRING, closed, unique
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    allowed,
    allowed_by_accept,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
)

SCHEMA = unique(closed(a=STRING, b=INTEGER))
WORDS = 9
REFUSALS = TypeError, ValueError, IndexError, OverflowError


def new_matcher(**options):
    return constrain.compile(SCHEMA, byte_vocabulary()).matcher(**options)


@pytest.mark.parametrize(
    "token",
    [-1, EOS + 1, 2**31, 2**32 + ord("["), 2**64 + ord("["), -(2**70), np.uint64(2**64 - 1)],
)
@pytest.mark.parametrize("max_tokens", [None, 5])
def test_a_token_out_of_range_is_refused(token, max_tokens):
    matcher = new_matcher(max_tokens=max_tokens)
    assert not matcher.accept(token)
    assert matcher.count_valid([ord("["), token, ord("]")]) == 1
    assert matcher.count_valid(b"[]") == 2


@pytest.mark.parametrize("token", [None, "[", 91.0, b"[", [91], np.array([91, 93])])
def test_a_token_that_is_no_integer_is_an_error(token):
    with pytest.raises(TypeError):
        new_matcher().accept(token)
    with pytest.raises(TypeError):
        new_matcher().count_valid([token])


def wrong_masks():
    right = np.zeros((1, WORDS), np.int32)
    return {
        "narrow": right[:, 1:],
        "no rows": right[:0],
        "no dimensions": np.zeros((), np.int32),
        "three dimensions": right[None],
        "floats": right.view(np.float32),
        "bytes": right.view(np.uint8),
        "objects": right.astype(object),
        "dates": right.astype("datetime64[s]"),
        "other byte order": right.astype(right.dtype.newbyteorder()),
        "backwards": right[:, ::-1],
        "columns": np.zeros((2, WORDS), np.int32, order="F"),
        "misaligned": np.zeros(4 * WORDS + 1, np.uint8)[1:].view(np.int32)[None],
        "read-only": np.frombuffer(right.tobytes(), np.int32)[None],
        "broadcast": np.broadcast_to(right, (2, WORDS)),
        "immutable": right.tobytes(),
        "a list": right.tolist(),
        "nothing": None,
    }


@pytest.mark.parametrize("name", wrong_masks())
def test_a_wrong_mask_is_an_error_and_is_not_written(name):
    mask = wrong_masks()[name]
    before = pickle.dumps(mask)
    with pytest.raises(REFUSALS):
        new_matcher().fill_mask(mask, 0)
    with pytest.raises(REFUSALS):
        constrain.fill_masks([new_matcher()], mask)
    assert pickle.dumps(mask) == before


@pytest.mark.parametrize("row", [-1, 2, 2**31, 2**63, -(2**63), 2**70, 0.5, None])
def test_a_wrong_row_is_an_error(row):
    with pytest.raises(REFUSALS):
        new_matcher().fill_mask(constrain.allocate_mask(2, byte_vocabulary()), row)


@pytest.mark.parametrize("matchers", [[None] * 3, [0], "ab", None, count()], ids=range(5))
def test_a_wrong_batch_is_an_error(matchers):
    with pytest.raises(REFUSALS):
        constrain.fill_masks(matchers, constrain.allocate_mask(2, byte_vocabulary()))


@pytest.mark.parametrize("steps", [3, -1, 2**62, 2**64, -(2**63), None])
def test_a_rollback_past_the_start_changes_nothing(steps):
    matcher = new_matcher()
    assert matcher.accept(ord("[")) and matcher.accept(ord("]"))
    with pytest.raises(REFUSALS):
        matcher.rollback(steps)
    assert matcher.is_complete


@pytest.mark.filterwarnings("ignore:nanobind")
def test_a_matcher_that_was_never_initialised_is_an_error():
    blank = constrain.Matcher.__new__(constrain.Matcher)
    mask = constrain.allocate_mask(1, byte_vocabulary())
    for use in (blank.reset, blank.fork, lambda: constrain.fill_masks([blank], mask)):
        with pytest.raises((TypeError, RuntimeError)):
            use()


def test_a_draft_may_change_its_matcher_while_it_is_read():
    matcher = new_matcher()
    assert matcher.accept(ord("["))

    def draft():
        matcher.reset()
        yield ord("]")

    assert matcher.count_valid(draft()) in (0, 1)


def test_a_matcher_outlives_its_grammar_and_vocabulary():
    matcher = constrain.compile(SCHEMA, constrain.Vocabulary([b"[", b"]", None], eos=2)).matcher()
    del matcher._vocabulary
    assert matcher.count_valid([0, 1, 2]) == 3


@contextmanager
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("max_tokens", [None, 30])
def test_one_matcher_in_several_threads_stays_in_some_sound_state(max_tokens):
    vocabulary = awkward_vocabulary()
    matcher = constrain.compile(SCHEMA, vocabulary).matcher(max_tokens=max_tokens)

    def meddle(seed):
        generator = random.Random(seed)
        mask = constrain.allocate_mask(2, vocabulary)
        others = (
            lambda: matcher.rollback(generator.randrange(3)),
            lambda: constrain.fill_masks([matcher, matcher], mask),
            lambda: matcher.fork().reset(),
            matcher.forced_tokens,
        )
        for step in range(300):
            matcher.accept(generator.choice(allowed(matcher, vocabulary)))
            with suppress(ValueError):
                matcher.reset() if step % 50 == 0 else generator.choice(others)()

    with frequent_switches(), ThreadPoolExecutor(4) as pool:
        list(pool.map(meddle, range(4)))
    assert allowed(matcher, vocabulary).tolist() == allowed_by_accept(matcher, vocabulary)


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def in_a_child(work):
    """Forks, and says how `work` went in the child."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            work()
            os.write(writer, b"finished")
        except BaseException as error:
            os.write(writer, ascii(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb", buffering=0) as pipe:
        outcome = pipe.read(500).decode() if select.select([pipe], [], [], 30)[0] else "hung"
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return outcome or "crashed"


@contextmanager
def in_other_threads(work):
    stop = threading.Event()

    def repeat(start):
        for number in count(start, 3):
            if stop.is_set():
                return
            work(number)

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(repeat, start) for start in range(3)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


@needs_fork
def test_a_matcher_goes_on_in_a_child_and_in_its_parent():
    matcher = new_matcher(max_tokens=40)
    assert all(map(matcher.accept, b'[{"a":"'))
    before = allowed(matcher, byte_vocabulary()).tolist()

    def finish():
        assert allowed(matcher, byte_vocabulary()).tolist() == before
        assert all(map(matcher.accept, b'","b":1}]')) and matcher.is_complete

    assert in_a_child(finish) == "finished"
    finish()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_threads_fill_masks():
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None, *AWKWARD_TOKENS], eos=EOS)
    grammar = constrain.compile(closed(a=STRING), vocabulary)
    batch = [grammar.matcher()] * 20_000
    mask = constrain.allocate_mask(len(batch), vocabulary)

    with in_other_threads(lambda _: constrain.fill_masks(batch, mask)):
        for _ in range(25):
            assert in_a_child(lambda: check_walks(grammar, [0], slack=(0,))) == "finished"


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_threads_compile_and_validate():
    vocabulary = constrain.Vocabulary([*SINGLE_BYTES, None], eos=EOS)
    under_way = {}

    def request(number):
        unused = {str(name): {"$anchor": f"a{name}"} for name in range(100)}
        schema = {"$defs": unused, "$ref": "#a1", "pattern": f"^[ab]*a[ab]{{7}}{number}$"}
        under_way[threading.get_ident()] = number
        assert constrain.compile(schema, vocabulary).validate("1") == 1

    def same_requests():
        for number in list(under_way.values()):
            request(number)

    with frequent_switches(), in_other_threads(request):
        for _ in range(12):
            assert in_a_child(same_requests) == "finished"
