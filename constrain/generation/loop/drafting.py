"""How far each row guesses ahead in a pass."""

from collections.abc import Sequence

import numpy as np

from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import Row
from constrain.generation.models.pace import Pace

_ROW_COST = 3  # in tokens of a pass: its one certain token, and fetching its keys
_LEAST_CHANCE = 0.1


def choose_drafts(rows: Sequence[Row], pace: Pace, room: int, rests: Rests) -> list[list[int]]:
    """The guesses that promise most tokens for the time, and no more than `room` in all.

    Each guessed token makes the pass a little slower, so the likeliest of all rows are taken first.
    """
    drafts: list[list[int]] = []
    chances: list[float] = []
    owners: list[int] = []
    clock = rests.begin_work()
    for index, row in enumerate(rows):
        tokens: list[int] = []
        if row.drafter and row.matcher:
            row.drafter.catch_up(row.tokens, row.start)
            most = min(pace.longest_draft, row.limit - len(row.steps) - 1, room)
            tokens, own = row.drafter.draft(
                row.matcher, most=most, least_chance=_LEAST_CHANCE, seconds=rests.allowance
            )
            chances += own
            owners += [index] * len(own)
            clock = rests.charge(row, clock)
        drafts.append(tokens)
    if not chances:
        return drafts
    order = np.argsort(np.negative(chances), kind="stable")[:room]
    expected = np.concatenate([[len(rows)], np.take(chances, order)]).cumsum()
    costs = pace.pass_cost + _ROW_COST * len(rows) + np.arange(len(expected))
    costs[0] -= pace.lone_token_saving * (len(rows) == 1)
    taken = np.take(owners, order[: (expected / costs).argmax()])
    lengths = np.bincount(taken, minlength=len(rows)).tolist()
    return [tokens[:length] for tokens, length in zip(drafts, lengths, strict=True)]
