"""Run one case through one engine, and time it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from time import perf_counter_ns
from typing import Any

from benchmarks.maskbench.corpus import Case
from benchmarks.maskbench.engines import Engine, Refused


class Outcome(StrEnum):
    """What became of a schema. Where its documents differ, the later outcome counts."""

    PASSED = "passed"
    REFUSED = "refused"
    WRONGLY_REJECTED = "wrongly rejected"
    WRONGLY_ACCEPTED = "wrongly accepted"
    INCONSISTENT = "mask and accept disagree"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


@dataclass
class Result:
    id: str
    outcome: Outcome = Outcome.PASSED
    reasons: list[str] = field(default_factory=list)
    first_mask_ns: int | None = None  # None unless the schema compiled
    token_ns: list[Sequence[int]] = field(default_factory=list)  # by document

    def record(self, outcome: Outcome, reason: str) -> None:
        self.outcome = max(self.outcome, outcome, key=list(Outcome).index)
        self.reasons.append(reason)


def replay(engine: Engine, case: Case, tokenizer: Any) -> Result:
    result = Result(case.id)
    try:
        result.first_mask_ns = _first_mask(engine, case.schema)
    except Refused as refusal:
        result.record(Outcome.REFUSED, str(refusal).strip()[:300])
        return result

    for number, document in enumerate(case.documents):
        times, accepted, consistent = _walk(engine, document.token_ids)
        result.token_ns.append(times)
        if accepted and not document.valid:
            result.record(Outcome.WRONGLY_ACCEPTED, f"document {number} is invalid")
        elif not consistent or (document.valid and not accepted):
            *before, token = document.token_ids[: len(times)]
            result.record(
                Outcome.WRONGLY_REJECTED if consistent else Outcome.INCONSISTENT,
                f"document {number} stops at {tokenizer.decode([token])!r} after "
                f"{tokenizer.decode(before[-24:])!r} {engine.error()[:200]}".rstrip(),
            )
    return result


def _first_mask(engine: Engine, schema: Any) -> int:
    engine.release()
    start = perf_counter_ns()
    engine.compile(schema)
    fill, _ = engine.start(0)
    fill(*engine.fill_arguments)
    elapsed = perf_counter_ns() - start
    if engine.error():
        raise Refused(engine.error())
    return elapsed


def _walk(engine: Engine, token_ids: list[int]) -> tuple[Sequence[int], bool, bool]:
    """The time of each step, whether every token passed, and whether mask and accept agreed."""
    fill, accept = engine.start(len(token_ids))
    target, place = engine.fill_arguments
    words = engine.mask[0].data
    clock = perf_counter_ns
    times = array("q")
    for token in token_ids:
        start = clock()
        fill(target, place)
        filled = clock()
        if not words[token >> 5] >> (token & 31) & 1:
            times.append(filled - start)
            return times, False, not (engine.survives_bad_token and accept(token))
        resumed = clock()
        accepted = accept(token)
        end = clock()
        times.append(filled - start + end - resumed)
        if not accepted:
            return times, False, bool(engine.error())
    return times, True, True
