"""What things cost on each kind of device. They are constants, so that a run can be repeated."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, kw_only=True)
class Pace:
    pass_cost: int
    """The time that reading the weights takes, as a number of tokens in a pass."""
    lone_token_saving: int
    """What a pass of one token saves of that, by multiplying vectors and not matrices."""
    lane_cost: int
    """The time that fetching a row's keys takes, as a number of queries that attend to them."""
    longest_draft: int
    prompt_tokens: int
    """The most that one pass reads of prompts, since the rows that are writing wait for it."""
    rows: int
    """As many as keep the device busy."""


_CPU = Pace(
    pass_cost=18, lone_token_saving=6, lane_cost=8, longest_draft=24, prompt_tokens=512, rows=64
)
# On an H100, a pass of a model with 8 billion weights takes 9 ms, and 0.022 ms for each token.
_ACCELERATOR = Pace(
    pass_cost=400, lone_token_saving=0, lane_cost=64, longest_draft=15, prompt_tokens=1536, rows=256
)


def pace_of(device: torch.device) -> Pace:
    return _CPU if device.type == "cpu" else _ACCELERATOR
