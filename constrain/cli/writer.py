"""Runs the jobs of `constrain generate` on a model."""

import gc
import math
import secrets
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from constrain.cli.batch.formats import Finding
from constrain.cli.batch.jobs import Job
from constrain.cli.models import load_model, vocabulary_of
from constrain.cli.schemas import ANY_SOURCE, NamedSchema
from constrain.cli.settings import Settings
from constrain.cli.terminal import CommandError, complain, describe
from constrain.generation.classification import classify
from constrain.generation.engine import Engine
from constrain.generation.functions import generate
from constrain.generation.inputs.faults import AboutPrompt
from constrain.generation.inputs.prompts import Prompt, default_source, runs_on
from constrain.generation.loop.loop import Closed
from constrain.generation.outputs.forced import Cause
from constrain.generation.outputs.results import Result, conflicting, content_of, overruling
from constrain.grammar.grammar import Grammar, has_quotes
from constrain.schema.warning import Collected
from constrain.vocabulary import Vocabulary

_MOST_UNWRITTEN = 256  # rows that wait behind a slow one, unless the batch is larger
# The masks of one row's quotes are of no use to the next, and would fill a cache of any size.
_CACHE_FOR_QUOTES = 24_000_000
_DIGITS = 4  # Later ones of a probability depend on the shape of the batch.


class Answer(NamedTuple):
    job: Job
    finding: Finding
    note: str | None = None
    """Why it needs a look."""
    document: str = ""


class Writer:
    def __init__(self, settings: Settings, default: NamedSchema | None) -> None:
        self._model, self._tokenizer = model, tokenizer = load_model(
            settings.model, settings.device
        )
        self._is_chat = bool(getattr(tokenizer, "chat_template", None)) and not settings.raw
        system = settings.system
        if system is not None and not self._is_chat:
            raise CommandError("--system needs a chat template, and --raw or the model leaves none")
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._seed = secrets.randbits(32) if settings.seed is None else settings.seed
        self._settings = settings
        self._default = default
        self._warn_once = lru_cache(partial(complain, level="warning"))
        vocabulary = vocabulary_of(model, tokenizer)
        if default is not None and default.has_quotes:
            vocabulary = Vocabulary.from_tokenizer(
                tokenizer, size=vocabulary.size, eos=vocabulary.eos, cache_bytes=_CACHE_FOR_QUOTES
            )

        @lru_cache  # `compile` does not keep a schema that may refer to files
        def compiled(schema: NamedSchema | None, runs_on: bool) -> Grammar | None:
            if schema is None:
                return None
            # Each row puts its own source in the place of this one.
            options = {"runs_on": runs_on, "source": ANY_SOURCE, **settings.compiling}
            return schema.compile(vocabulary, **options)

        self._compiled = compiled

    def check_token_limit(self) -> None:
        """Raises if every row would fail."""
        grammar = self._compiled(self._default, not self._is_chat)
        if grammar is not None and not (self._settings.scores or has_quotes(grammar)):
            grammar.matcher(max_tokens=self._settings.decoding["max_new_tokens"])

    def running(self) -> Engine:
        return Engine(self._model, self._tokenizer, slots=self._settings.slots)

    def answer(self, job: Job) -> Answer:
        """One prompt is done sooner than an engine has captured its graphs, so it needs none."""
        [answer] = self._answers([job], None)
        return answer

    def answers(self, jobs: Iterator[Job], engine: Engine) -> Generator[Answer, None, None]:
        """In the order of the jobs. Several calls are under way, so that no place stays empty."""
        settings = self._settings
        size, threads = settings.slots, 3
        if settings.scores or settings.decoding["num_beams"] > 1:  # These share no passes.
            threads = 1
        if settings.decoding["do_sample"]:  # A call has one seed, and each line needs its own.
            size, threads = 1, 1 if threads == 1 else 2 * settings.slots
        most_calls = max(2 * threads, _MOST_UNWRITTEN // size)
        calls: deque[Future[list[Answer]]] = deque()
        pool = ThreadPoolExecutor(threads)
        # Ended calls leave cycles behind. Python looks for old ones only once they amount to a
        # quarter of its objects, so it is told to leave out all those of torch and transformers.
        gc.freeze()
        gc.collect()
        try:
            while some := list(islice(jobs, size)):
                calls.append(pool.submit(self._answers, some, engine))
                while calls and (len(calls) > most_calls or calls[0].done()):
                    yield from calls.popleft().result()
            while calls:
                yield from calls.popleft().result()
        finally:
            gc.unfreeze()
            pool.shutdown(wait=False, cancel_futures=True)  # Closing the engine ends the others.

    def _answers(self, jobs: Sequence[Job], engine: Engine | None) -> list[Answer]:
        answers = {job.line: Answer(job, {"error": job.error}) for job in jobs if job.error}
        sound = sorted((job for job in jobs if not job.error), key=self._is_scored)
        for _, alike in groupby(sound, self._is_scored):
            answers |= {one.job.line: one for one in self._isolated(list(alike), engine)}
        return [answers[job.line] for job in jobs]

    def _isolated(self, jobs: Sequence[Job], engine: Engine | None) -> list[Answer]:
        try:
            with Collected(pass_on=False) as warnings:
                is_scored = self._is_scored(jobs[0])
                answers = self._scored(jobs) if is_scored else self._generated(jobs, engine)
            for message in warnings:
                if isinstance(message, AboutPrompt):  # as when its logits held NaN
                    raise CommandError(message)
                self._warn_once(message)
        except Closed:  # That is no fault of the rows, so a later run has to try them.
            raise
        except Exception as error:  # a schema, a chat template or a full device fails only its row
            if len(jobs) > 1:
                halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
                return [one for half in halves for one in self._isolated(half, engine)]
            said = error.args[0] if error.args else None
            message = (
                said.calling_it("the prompt") if isinstance(said, AboutPrompt) else describe(error)
            )
            if engine is None:
                raise CommandError(message) from error
            return [Answer(jobs[0], {"error": message})]
        return answers

    def _is_scored(self, job: Job) -> bool:
        return self._settings.scores and job.schema is self._default

    def _prompt(self, job: Job) -> Prompt:
        if self._is_chat and isinstance(job.prompt, str):
            return [*self._opening, {"role": "user", "content": job.prompt}]
        return job.prompt

    def _generated(self, jobs: Sequence[Job], engine: Engine | None) -> list[Answer]:
        prompts = list(map(self._prompt, jobs))
        grammars = [
            self._compiled(job.schema, runs_on(prompt, self._tokenizer, {}))
            for job, prompt in zip(jobs, prompts, strict=True)
        ]
        sources = [
            (default_source(job.prompt) or "") if job.source is None else job.source for job in jobs
        ]
        run = engine.generate if engine else partial(generate, self._model, self._tokenizer)
        results = run(
            prompts,
            grammars,
            source=sources,
            seed=self._seed + (jobs[0].line << 32),
            describe=self._settings.describe,
            on_limit="accept",
            on_conflict="accept",
            **self._settings.decoding,
        )
        return list(map(self._answer, jobs, grammars, results))

    def _answer(self, job: Job, grammar: Grammar | None, result: Result) -> Answer:
        if result.error is not None:
            return Answer(job, {"error": str(result.error), "text": result.text})
        finding: Finding = {"value": result.value, "closed_early": result.closed_early}
        finding["forced"] = list(result.forced)
        if result.conflicts:
            finding["conflicts"] = result.conflicts
        if result.left_out:
            finding["left_out"] = result.left_out
        if grammar is not None and has_quotes(grammar):
            finding["spans"] = {pointer: list(span) for pointer, span in result.spans.items()}
        if self._settings.confidence:
            finding["confidence"] = _rounded(result.confidence)
        remedies = {Cause.TOKENS: "raise --max-new-tokens"}
        notes = overruling([result], remedies), conflicting([result])
        return Answer(job, finding, "; ".join(filter(None, notes)), content_of(result))

    def _scored(self, jobs: Sequence[Job]) -> list[Answer]:
        assert self._default
        arguments = list(map(self._prompt, jobs)), self._default.document
        found = classify(self._model, self._tokenizer, *arguments, describe=self._settings.describe)
        answers = []
        for job, scores in zip(jobs, found, strict=True):
            if any(map(math.isnan, scores.values())):
                raise CommandError("the model's logits held NaN")
            label = max(scores, key=scores.__getitem__)
            finding: Finding = {"value": label, "closed_early": False, "forced": []}
            if self._settings.confidence:
                finding["confidence"] = _rounded({"": scores[label]})
            answers.append(Answer(job, finding | {"scores": _rounded(scores)}, None, label))
        return answers


def _rounded(probabilities: dict[str, float]) -> dict[str, Any]:
    return {key: round(value, _DIGITS) for key, value in probabilities.items()}
