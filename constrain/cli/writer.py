"""Runs the jobs of `constrain generate` on a model."""

import secrets
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

from constrain.cli.jobs import InputLine
from constrain.cli.models import load_model, vocabulary_of
from constrain.cli.schemas import NamedSchema
from constrain.cli.terminal import CommandError, describe, progress_bar
from constrain.generation.engine import Engine
from constrain.generation.functions import generate
from constrain.generation.inputs.prompts import runs_on
from constrain.generation.outputs.forced import Cause
from constrain.generation.outputs.results import Result, conflicting, overruling
from constrain.grammar.grammar import Grammar

Record = dict[str, Any]

_MOST_UNWRITTEN = 1024  # calls whose records wait behind that of a slow line


class Writer:
    def __init__(
        self,
        name: str,
        device: str | None,
        seed: int | None,
        system: str | None,
        raw: bool,
        compiling: dict[str, Any],
        decoding: dict[str, Any],
    ) -> None:
        self._model, self._tokenizer = model, tokenizer = load_model(name, device)
        self._is_chat = bool(getattr(tokenizer, "chat_template", None)) and not raw
        if system is not None and not self._is_chat:
            raise CommandError("--system needs a chat template, and --raw or the model leaves none")
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._seed = secrets.randbits(32) if seed is None else seed
        self._decoding = decoding
        vocabulary = vocabulary_of(model, tokenizer)

        @lru_cache  # `compile` does not keep a schema that may refer to files
        def compiled(schema: NamedSchema | None, runs_on: bool) -> Grammar | None:
            if schema is None:
                return None
            return schema.compile(vocabulary, runs_on=runs_on, **compiling)

        self._compiled = compiled

    def answer(self, jobs: Sequence[InputLine], engine: Engine | None = None) -> list[Result]:
        """One prompt is done sooner than an engine has captured its graphs, so it needs none."""
        prompts = [
            [*self._opening, {"role": "user", "content": job.prompt}]
            if self._is_chat and isinstance(job.prompt, str)
            else job.prompt
            for job in jobs
        ]
        grammars = [
            self._compiled(job.schema, runs_on(prompt, self._tokenizer, {}))
            for job, prompt in zip(jobs, prompts, strict=True)
        ]
        run = engine.generate if engine else partial(generate, self._model, self._tokenizer)
        # Lines with the same prompt get different samples, in whatever order they run.
        return run(prompts, grammars, seed=self._seed + (jobs[0].line << 32), **self._decoding)

    def records(self, jobs: Sequence[InputLine], slots: int) -> Generator[Record, None, None]:
        """In the order of the jobs. Each line is a call of its own, and they share passes."""
        # Beams share none between calls, so those take a batch of lines at a time.
        size, threads = (slots, 1) if self._decoding["num_beams"] > 1 else (1, 2 * slots)
        calls: deque[Future[list[Record]]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            with (
                Engine(self._model, self._tokenizer, slots=slots) as engine,
                progress_bar("Generating", len(jobs)) as advance,
            ):

                def finished(most_left: int) -> Iterator[Record]:
                    while calls and (len(calls) > most_left or calls[0].done()):
                        yield from (records := calls.popleft().result())
                        advance(len(records))

                for start in range(0, len(jobs), size):
                    calls.append(pool.submit(self._records, jobs[start : start + size], engine))
                    yield from finished(_MOST_UNWRITTEN)
                yield from finished(0)
        finally:
            pool.shutdown(cancel_futures=True)

    def _records(self, jobs: Sequence[InputLine], engine: Engine) -> list[Record]:
        findings = iter(self._findings([job for job in jobs if job.error is None], engine))
        return [
            {"line": job.line}
            | ({} if job.identifier is None else {"id": job.identifier})
            | (next(findings) if job.error is None else {"error": job.error})
            for job in jobs
        ]

    def _findings(self, jobs: Sequence[InputLine], engine: Engine) -> list[Record]:
        try:
            results = self.answer(jobs, engine) if jobs else []
        except Exception as error:  # a schema, a chat template or a full device fails only its line
            if len(jobs) > 1:
                return [finding for job in jobs for finding in self._findings([job], engine)]
            return [{"error": describe(error)}]
        return [
            {
                "value": result.value,
                "closed_early": result.closed_early,
                "forced": list(result.forced),
                **({"conflicts": result.conflicts} if result.conflicts else {}),
                "note": note_on(result),
            }
            if result.error is None
            else {"error": str(result.error), "text": result.text}
            for result in results
        ]


def note_on(result: Result) -> str | None:
    notes = overruling([result], {Cause.TOKENS: "raise --max-new-tokens"}), conflicting([result])
    return "; ".join(filter(None, notes)) or None
