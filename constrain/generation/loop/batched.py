"""The rows that run over the cache of transformers, a batch at a time.

No row can join a batch. So that newcomers need not wait for its slowest row, a batch of plain text
is broken up once it has run for long enough. Its rows then begin again, with their output so far
as part of their prompts.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

from torch import Tensor

from constrain.generation.inputs.facts import decoder_context, turning_point
from constrain.generation.inputs.prompts import stack_prompts
from constrain.generation.loop.resting import awake
from constrain.generation.loop.rows import Row
from constrain.generation.loop.waiting import Waiting, is_owed_a_place, may_join, places_of
from constrain.generation.models.pace import Pace
from constrain.generation.models.passes import Passes, with_passes
from constrain.generation.models.probes import takes_batches, takes_drafts

_RUN_FOR_EACH_RESTART = 2  # So at most a third of the time goes on reading prompts again.
_ROOM_TO_GROW = 64  # tokens of the cache that a row is sure to have


class BatchedRows:
    """`capacity` bounds the tokens in the cache of a batch, unless that is a single row."""

    def __init__(self, model: Any, slots: int, capacity: int, pace: Pace) -> None:
        self._model = model
        self._slots = slots
        self._capacity = capacity
        self._pace = pace
        self._has_encoder = bool(model.config.is_encoder_decoder)
        self._context = math.inf if self._has_encoder else decoder_context(model) or math.inf
        self._turning_point = turning_point(model)
        self._can_share = cache(partial(takes_batches, model))
        self._takes_drafts = cache(partial(takes_drafts, model))
        self.waiting = Waiting()
        self.rows: list[Row] = []
        """The present batch."""
        self._passes_run = 0

    def __bool__(self) -> bool:
        return bool(self.rows or self.waiting)

    def run_batch(self, decode: Callable[[], None]) -> None:
        """Forms a batch. `decode` runs passes for as long as `schedule` gives it rows."""
        self.rows = rows = self._form_batch()
        if not rows:
            return
        # Some models keep state in their modules, so no probe may run in the middle of a batch.
        self._may_guess = any(row.drafter for row in rows) and self._takes_drafts()
        # Options that have an entry for each prompt need transformers to make the copies.
        caller, copies = rows[0].caller, 1
        if caller.is_one_batch:
            copies = len(rows) // len({id(row.prompt) for row in rows})
        prompts = [row.prompt.followed_by(row.tokens[row.start :]) for row in rows[::copies]]
        options = {**caller.model_options, "num_return_sequences": copies, "do_sample": copies > 1}

        def work(passes: Passes) -> None:
            self._passes, self._passes_run = passes, 0
            for row, tokens in zip(rows, passes.tokens.tolist(), strict=True):
                if self._has_encoder:
                    row.begin_with(tokens)
            try:
                decode()
            finally:
                del self._passes

        inputs = stack_prompts(prompts, self._model, caller.eos[0])
        with_passes(self._model, inputs, options, max(map(_tokens_left, rows)), work)

    def schedule(self) -> list[Row]:
        """The rows of the next pass, or none if the batch is over."""
        going = [row for row in self.rows if row.is_wanted]
        if not going or self._should_break_up(going):
            newcomer = self.waiting.next(places_of(going))
            stay = bool(going and newcomer and self._may_share(going, newcomer))
            self.waiting.put_back(going, goes_first=stay)
            self.rows = []
            return []
        if len(going) < len(self.rows) and self._passes_run and self._passes.can_drop_rows:
            self._passes.keep_rows(list(map(self.rows.index, going)))
            self.rows = going
        return going

    def can_guess(self, rows: Sequence[Row]) -> bool:
        """Several rows would keep different numbers of tokens."""
        return len(rows) == 1 and self._may_guess and self._passes.can_guess

    def launch(self, rows: Sequence[Row], drafts: Sequence[list[int]]) -> Tensor:
        unread = int(self._passes.has_begun)
        tokens = {
            row: [*row.tokens[len(row.tokens) - unread :], *draft]
            for row, draft in zip(rows, drafts, strict=True)
        }
        filler = [rows[0].caller.eos[0]] * len(tokens[rows[0]])
        logits = self._passes.run([tokens.get(row, filler) for row in self.rows])
        self._passes_run += 1
        self._first_unread, self._given = len(rows[0].tokens) - unread, len(filler)
        if len(rows) < len(self.rows):
            logits = logits[list(map(self.rows.index, rows))]
        return logits.flatten(0, 1)

    def after_pass(self, rows: Sequence[Row]) -> None:
        kept = len(rows[0].tokens) - 1 - self._first_unread
        self._passes.keep(min(kept, self._given) if len(rows) == 1 else self._given)

    def after_failure(self) -> None:
        rows, self.rows = [row for row in self.rows if row.is_wanted], []
        self.waiting.put_back(rows, goes_first=True)

    def can_go_on_later(self, row: Row) -> bool:
        is_plain = not (self._has_encoder or row.prompt.features or row.caller.model_options)
        return is_plain and not self._may_turn(row)

    def _form_batch(self) -> list[Row]:
        rows: list[Row] = []
        passed_over: list[Row] = []
        places = places_of(())
        while (row := self.waiting.next(places)) and len(passed_over) < 4 * self._slots:
            is_needed = bool(rows) and row.caller is rows[0].caller and row.caller.is_one_batch
            if len(rows) >= self._slots and not rows[0].caller.is_one_batch:
                break
            self.waiting.take(row)
            if not rows or is_needed or (may_join(row, places) and self._may_share(rows, row)):
                rows.append(row)
                places[row.caller] += 1
            else:
                passed_over.append(row)
        present = awake(rows)
        resting = [row for row in rows if row not in present]
        self.waiting.put_back(passed_over + resting, goes_first=True)
        return present

    def _may_share(self, rows: Sequence[Row], row: Row) -> bool:
        if self._kind(row) != self._kind(rows[0]):
            return False
        together = [*rows, row]
        # A row that has ended may have to stay in the batch, and go on growing.
        longest, left = max(len(one.tokens) for one in together), max(map(_tokens_left, together))
        if longest + left > min(self._context, self._turning_point):
            return False
        if len(together) * (longest + min(left, _ROOM_TO_GROW)) > self._capacity:
            return False
        return self._can_share(len(row.tokens) != len(rows[0].tokens))

    def _kind(self, row: Row) -> Hashable:
        return row.prompt.form, row.caller if row.caller.model_options else None

    def _may_turn(self, row: Row) -> bool:
        return row.start + row.limit > self._turning_point

    def _should_break_up(self, going: Sequence[Row]) -> bool:
        if not self._passes_run or not all(map(self.can_go_on_later, going)):
            return False
        cached = self._passes.tokens.numel()
        if len(self.rows) > 1 and cached > self._capacity:
            return True
        restart = len(going) * max(len(row.tokens) for row in going)
        spent = self._passes_run * (self._pace.pass_cost + len(self.rows))
        if spent < _RUN_FOR_EACH_RESTART * restart:
            return False
        places = places_of(going)
        if newcomer := self.waiting.next(places):
            would_run = not places[newcomer.caller] or self._may_share(going, newcomer)
            if would_run and (len(going) < self._slots or is_owed_a_place(newcomer, places)):
                return True
        carries_ended = 2 * len(going) <= len(self.rows) and not self._passes.can_drop_rows
        return carries_ended or len(awake(going)) < len(going)


def _tokens_left(row: Row) -> int:
    return row.limit - len(row.steps)
