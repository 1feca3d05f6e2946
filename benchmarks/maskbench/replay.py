"""Run one case through one engine, and time it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from time import perf_counter_ns
from typing import Any

from benchmarks.maskbench.corpus import Case, Document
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


def fastest(rounds: Sequence[Result]) -> Result:
    """From rounds of one case, the least of each time, which other processes added least to."""
    first = rounds[0]
    alike = [one for one in rounds if one.outcome == first.outcome and one.first_mask_ns]
    if len(alike) < 2:
        return first
    documents = zip(*(one.token_ns for one in alike), strict=True)
    return replace(
        first,
        first_mask_ns=min(one.first_mask_ns or 0 for one in alike),
        token_ns=[array("q", map(min, *times)) for times in documents],
    )


def replay(engine: Engine, case: Case, tokenizer: Any) -> Result:
    try:
        return _replay(engine, case, tokenizer)
    except Refused as refusal:
        return Result(case.id, Outcome.REFUSED, [str(refusal).strip()[:300]])


def _replay(engine: Engine, case: Case, tokenizer: Any) -> Result:
    result = Result(case.id, first_mask_ns=_first_mask(engine, case))
    for number, document in enumerate(case.documents):
        times, accepted, consistent = _walk(engine, document)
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


def _first_mask(engine: Engine, case: Case) -> int:
    document = case.documents[0] if case.documents else Document(valid=False, token_ids=[])
    engine.release()
    start = perf_counter_ns()
    engine.compile(case.schema)
    fill, _ = engine.start(document)
    fill(*engine.fill_arguments)
    elapsed = perf_counter_ns() - start
    if engine.error():
        raise Refused(engine.error())
    return elapsed


def _walk(engine: Engine, document: Document) -> tuple[Sequence[int], bool, bool]:
    """The time of each step, whether every token passed, and whether mask and accept agreed."""
    step = engine.start(document)
    steps = [step] * (len(document.token_ids) - 1) + [engine.last_step(step)]
    arguments = engine.fill_arguments
    words = engine.mask[0].data
    clock = perf_counter_ns
    times = array("q")
    for token, (fill, accept) in zip(document.token_ids, steps, strict=True):
        start = clock()
        fill(*arguments)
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
