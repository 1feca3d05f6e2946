"""Slow work rests while the model is busy, and not only when it is over."""

import json
import time
from contextlib import suppress

import pytest

import constrain
from constrain.schema.validation import Validator
from constrain.server import pacing
from constrain.server.bodies import parse_body
from constrain.support.pausing import may_pause, pausing_with
from tests.support.walks import byte_vocabulary

RULES = "\n".join(["root ::= r0", *(f'r{n} ::= "a" | "(" r{n + 1} ")" root' for n in range(3000))])


def compiling(constraint):
    return lambda: constrain.compile(constraint, byte_vocabulary())


def validating_by_grammar():
    grammar = constrain.compile(constrain.ContextFree('root ::= "(" root* ")"'), byte_vocabulary())
    grammar.validate(f"({'()' * 10_000})")


@pytest.mark.parametrize(
    "work",
    [
        compiling(
            {"allOf": [{"anyOf": [{"required": [f"{n}{a}"]} for a in "ab"]} for n in range(8)]}
        ),
        compiling(constrain.Regex("(a|b)" * 10_000)),
        compiling(constrain.ContextFree(f'{RULES}\nr3000 ::= "b"')),
        lambda: parse_body(json.dumps({"messages": [{}] * 10_000})),
        lambda: Validator({"items": {"minimum": 0}}).validate(json.dumps([1] * 10_000)),
        lambda: Validator({"pattern": "^(aa|b)+$"}).validate(json.dumps("a" * 20_000)),
        validating_by_grammar,
    ],
    ids=["schema", "pattern", "grammar", "body", "document", "string", "text"],
)
def test_long_work_can_pause_many_times(work):
    pauses = []
    with pausing_with(lambda: pauses.append(None)), suppress(constrain.LimitExceeded):
        work()
    assert len(pauses) > 10


@pytest.mark.parametrize("is_busy", [False, True])
def test_each_slice_is_followed_by_a_rest_only_while_the_model_is_busy(monkeypatch, is_busy):
    clock, rests = [0.0], []
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", rests.append)

    def work():
        for _ in range(4):
            clock[0] += 0.006
            may_pause()
        clock[0] += 1  # within a library
        return "done"

    assert pacing.Pacer(lambda: is_busy).run(work) == "done"
    clock[0] += 1
    may_pause()
    assert rests == pytest.approx([0.048, 0.048, 4] if is_busy else [])
