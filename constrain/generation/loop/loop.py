"""The decoding loop. One thread runs it, and any thread may give it rows.

rows ─> a place ─> draft ─> launch the pass ─> fill masks ─> pick ─> wait once ─> accept ─> news
           ▲               (device is busy)    (meanwhile)                          │
           └──────────────── a finished row's place goes to the next ───────────────┘
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch

from constrain.generation.inputs.facts import turning_point
from constrain.generation.loop.batched import BatchedRows
from constrain.generation.loop.drafting import choose_drafts
from constrain.generation.loop.pooled import PooledRows
from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import Row
from constrain.generation.loop.step import end_if_certain, take_steps
from constrain.generation.models.graphs import Capture
from constrain.generation.models.pace import pace_of
from constrain.generation.models.pool import Pool, affordable
from constrain.generation.models.probes import footprint_of

_MOST_POSITIONS = 512  # of one pass that get logits, which take half a megabyte each


class Closed(RuntimeError):
    def __init__(self, message: str = "the engine is closed") -> None:
        super().__init__(message)


class Loop:
    """A pass has at most `slots` rows. With `may_shrink`, a GPU's memory bounds the cache too."""

    def __init__(self, model: Any, *, slots: int, cache_tokens: int, may_shrink: bool) -> None:
        self.model = model
        self.slots = slots
        self.has_encoder = bool(model.config.is_encoder_decoder)
        self._cache_tokens = cache_tokens
        self._may_shrink = may_shrink
        self._pace = pace_of(model.device)
        self._most_positions = max(_MOST_POSITIONS, slots)
        self._turning_point = turning_point(model)
        self._arrivals: deque[Sequence[Row]] = deque()
        self._batched = BatchedRows(model, slots, cache_tokens, self._pace)
        self._pooled: PooledRows | None = None
        self._rests = Rests()
        self._wake = threading.Condition()
        self.is_stopped = False
        self.on_pass: Callable[[int], object] = lambda rows: None
        """It is told how many rows got a token from each pass."""
        self.pass_began: float | None = None
        """None while it waits for rows."""
        self.has_failed = False
        """Whether the last pass raised an error."""

    def add(self, rows: Iterable[Row]) -> None:
        with self._wake:
            if self.is_stopped:
                raise Closed
            self._arrivals.append(list(rows))
            self._wake.notify()

    def stop(self) -> None:
        with self._wake:
            self.is_stopped = True
            self._wake.notify()

    def wait_for_rows(self) -> bool:
        """Returns False once it is stopped."""
        with self._wake:
            while not (self.is_stopped or self._arrivals or self._pooled or self._batched):
                self.pass_began = None
                self._wake.wait()
            self.pass_began = time.monotonic()
            return not self.is_stopped

    @torch.inference_mode(False)  # Tensors made in that mode could not be written outside it.
    @torch.no_grad()
    def prepare(self, capture: Capture | None) -> None:
        """For a loop that serves many calls. It probes the model now, and captures the graphs."""
        if self._pool:
            self._pool.outlives_calls = True
            if capture:
                self._pool.capture(capture, self.slots, self._most_positions)

    @torch.no_grad()
    def advance(self) -> None:
        """Runs a pass over our cache, and a whole batch over that of transformers."""
        self._take_arrivals()
        self._pass_over_pool()
        if self._batched:
            self.pass_began = time.monotonic()
            try:
                self._batched.run_batch(self._decode_batch)
            except Exception as error:
                self._blame(self._batched.rows, error, self._batched.can_go_on_later)
                self._batched.after_failure()

    def end(self, error: Exception) -> None:
        """Once it is stopped: fail the rows that are left, and free the cache."""
        rows = [row for rows in list(self._arrivals) for row in rows]
        for way in filter(None, [self._pooled, self._batched]):
            rows += [*way.rows, *way.waiting]
        for row in rows:
            if not row.has_ended:
                row.fail(error)
        self._pooled = self._pool = self.pass_began = None

    def _pass(self, way: PooledRows | BatchedRows, rows: Sequence[Row], can_guess: bool) -> None:
        self.pass_began = time.monotonic()
        self._rests.begin_pass(is_shared=len({row.caller for row in way.rows}) > 1)
        room = (self._most_positions - len(rows)) * can_guess
        drafts = choose_drafts(rows, self._pace, room, self._rests)
        logits = way.launch(rows, drafts)
        if rows:
            take_steps(rows, drafts, logits, self._rests)
            self.on_pass(len(rows))
        for row in rows:
            end_if_certain(row)
        way.after_pass(rows)
        self._rests.end_pass()
        self.has_failed = False
        for row in rows:
            row.caller.is_suspect = False
            if (row.has_ended or row.caller.is_watching) and row.delivered < len(row.steps):
                row.deliver()

    def _pass_over_pool(self) -> None:
        if not self._pooled:
            return
        rows = self._pooled.schedule()
        try:
            if self._pooled.in_pass:
                self._pass(self._pooled, rows, can_guess=True)
        except Exception as error:
            self._blame(self._pooled.in_pass, error, lambda row: True)
            self._pooled.after_failure()

    def _decode_batch(self) -> None:
        while not self.is_stopped and (rows := self._batched.schedule()):
            self._pass(self._batched, rows, self._batched.can_guess(rows))
            self._take_arrivals()
            self._pass_over_pool()

    def _blame(
        self, rows: Sequence[Row], error: Exception, can_go_on: Callable[[Row], bool]
    ) -> None:
        """One caller's input may have been the cause, so each of several tries again alone."""
        self.has_failed = True
        is_alone = len({row.caller for row in rows}) == 1
        for row in rows:
            if row.has_ended:
                continue
            if is_alone or (row.steps and not can_go_on(row)):
                row.fail(error)
            else:
                row.caller.is_suspect = True

    def _take_arrivals(self) -> None:
        while self._arrivals:
            for row in self._arrivals[0]:
                is_plain = not (row.prompt.features or row.caller.model_options)
                if is_plain and row.start + row.limit <= self._turning_point and self._pool:
                    assert self._pooled is not None
                    self._pooled.waiting.add(row)
                else:
                    self._batched.waiting.add(row)
            self._arrivals.popleft()

    @cached_property
    def _pool(self) -> Pool | None:
        if (footprint := footprint_of(self.model)) is None:
            return None
        tokens = self._cache_tokens
        if self._may_shrink:
            tokens = affordable(tokens, footprint, self.model.device)
        pool = Pool(self.model, footprint, tokens)
        self._pooled = PooledRows(pool, self.slots, self._pace, self._batched.waiting.add)
        return pool
