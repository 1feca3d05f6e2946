"""Run requests concurrently, then one at a time, and judge each reply."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from referencing import Registry

from constrain.cli.stress.requests import Response, StressRequest, Target
from constrain.cli.stress.verdicts import Verdict, judge
from constrain.grammar.compiling import compile
from constrain.grammar.constraints import ContextFree
from constrain.grammar.grammar import Grammar
from constrain.schema.rewriting import standard_copy
from constrain.schema.validation import Validator
from constrain.schema.warning import Collected
from constrain.vocabulary import byte_vocabulary


@dataclass(frozen=True, kw_only=True)
class Outcome:
    request: StressRequest
    reply: Response
    verdict: Verdict
    reason: str
    seconds: float

    @property
    def failed(self) -> bool:
        return self.verdict is not Verdict.VALID


@dataclass(frozen=True, kw_only=True)
class Run:
    """The outcomes of both passes, in the order of the requests. `sequential` may be empty."""

    concurrent: list[Outcome]
    sequential: list[Outcome]
    concurrency: int
    batch_size: int
    seconds: float  # of the concurrent pass

    @property
    def failed(self) -> bool:
        return any(outcome.failed for outcome in [*self.concurrent, *self.sequential])


def run(
    target: Target,
    requests: Sequence[StressRequest],
    *,
    concurrency: int,
    batch_size: int = 1,
    sequential: bool = True,
    registries: Mapping[str, Registry[Any]] | None = None,
    on_progress: Callable[[int], None] = lambda count: None,
) -> Run:
    """Give `target` batches of `batch_size` requests from `concurrency` threads.

    `registries` resolve the references of the schemas that they are named after.
    """
    schemas = {request.schema_name: request.schema for request in requests}
    validators = {
        name: _validator(schema, (registries or {}).get(name)) for name, schema in schemas.items()
    }

    def ask(batch: Sequence[StressRequest]) -> list[Outcome]:
        outcomes = _ask(target, batch, validators)
        on_progress(len(batch))
        return outcomes

    batches = [
        requests[start : start + batch_size] for start in range(0, len(requests), batch_size)
    ]
    started = time.perf_counter()
    pool = ThreadPoolExecutor(concurrency)
    try:
        together = [outcome for outcomes in pool.map(ask, batches) for outcome in outcomes]
    finally:
        pool.shutdown(cancel_futures=True)  # an interrupt must not wait for the whole queue
    seconds = time.perf_counter() - started

    alone = [ask([request])[0] for request in requests] if sequential else []
    if alone and target.is_repeatable:
        together = list(map(_compared, together, alone))
    return Run(
        concurrent=together,
        sequential=alone,
        concurrency=concurrency,
        batch_size=batch_size,
        seconds=seconds,
    )


def _validator(schema: Any, registry: Registry[Any] | None) -> Validator | Grammar:
    if not isinstance(schema, ContextFree):
        return Validator(*standard_copy(schema, registry))
    with Collected(pass_on=False):
        return compile(schema, byte_vocabulary())


def _ask(
    target: Target, batch: Sequence[StressRequest], validators: Mapping[str, Validator | Grammar]
) -> list[Outcome]:
    started = time.perf_counter()
    try:
        replies = target.answer(batch)
    except Exception as error:  # whatever a target raises is a finding
        replies = [Response(error=f"{type(error).__name__}: {error}")] * len(batch)
    seconds = time.perf_counter() - started
    outcomes = []
    for request, reply in zip(batch, replies, strict=True):
        verdict, reason = judge(reply, validators[request.schema_name])
        outcomes.append(
            Outcome(request=request, reply=reply, verdict=verdict, reason=reason, seconds=seconds)
        )
    return outcomes


def _compared(together: Outcome, alone: Outcome) -> Outcome:
    if together.failed or together.reply.text == alone.reply.text:
        return together
    return replace(
        together, verdict=Verdict.DIFFERS, reason="the same request got another reply when alone"
    )
