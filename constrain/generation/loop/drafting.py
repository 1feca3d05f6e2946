"""How far each row guesses ahead in a pass."""

import time
from collections.abc import Sequence
from itertools import chain

import numpy as np

from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import Row
from constrain.generation.models.pace import Pace
from constrain.grammar.drafts import draft_all

_ROW_COST = 3  # in tokens of a pass: its one certain token, and fetching its keys
_LEAST_CHANCE = 0.1


def choose_drafts(rows: Sequence[Row], pace: Pace, room: int, rests: Rests) -> list[list[int]]:
    """The guesses that promise most tokens for the time, and no more than `room` in all.

    Each guessed token makes the pass a little slower, so the likeliest of all rows are taken first.
    """
    if not rows:
        return []
    longest = min(pace.longest_draft, room)
    for row in rows:
        if row.drafter:
            row.drafter.catch_up(row.tokens, row.start)
    rests.begin_work()
    drafts, own_chances, seconds = zip(
        *draft_all(
            [row.drafter for row in rows],
            [row.matcher for row in rows],
            most=[min(longest, row.limit - len(row.steps) - 1) for row in rows],
            least_chance=_LEAST_CHANCE,
        ),
        strict=True,
    )
    if max(seconds) > rests.allowance:
        for row, spent in zip(rows, seconds, strict=True):
            rests.charge(row, time.perf_counter() - spent)
    chances = np.fromiter(chain.from_iterable(own_chances), np.float32)
    if not len(chances):
        return list(drafts)
    owners = np.repeat(np.arange(len(rows)), list(map(len, drafts)))
    order = np.argsort(np.negative(chances), kind="stable")[:room]
    expected = np.concatenate([[len(rows)], np.take(chances, order)]).cumsum()
    costs = pace.pass_cost + _ROW_COST * len(rows) + np.arange(len(expected))
    costs[0] -= pace.lone_token_saving * (len(rows) == 1)
    taken = np.take(owners, order[: (expected / costs).argmax()])
    lengths = np.bincount(taken, minlength=len(rows)).tolist()
    return [tokens[:length] for tokens, length in zip(drafts, lengths, strict=True)]
