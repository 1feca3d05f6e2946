"""Record the steps at which the token limit overruled the model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from constrain.integrations.transformers.batch import Batch, Tokens
from constrain.integrations.transformers.scores import Mask
from constrain.masking import apply_mask
from constrain.matcher import Matcher


def limit_verdicts(
    matchers: Sequence[Matcher | None], scores: torch.Tensor, mask: Mask
) -> dict[int, bool | torch.Tensor]:
    """For each row near its limit, whether that leaves no token to spare or bans the best one.

    The scores are not yet masked.
    """
    bound = {row: each for row, each in enumerate(matchers) if each and each.limit_binds}
    if not bound:
        return {}
    unlimited = mask.copy()
    for row, matcher in bound.items():
        matcher.fill_mask(unlimited, row, ignore_limit=True)

    def best(allowed: Mask) -> torch.Tensor:
        masked = scores.clone()
        apply_mask(masked, allowed, rows=bound)
        return masked.amax(dim=1)

    overruled = best(unlimited) > best(mask)
    return {row: not matcher.spare_tokens or overruled[row] for row, matcher in bound.items()}


class LimitPressure:
    """Steps are filed under their output so far, which survives reordered beams and rollbacks.

    The main model scores a position after its assistant does, so its verdict is the one that stays.
    """

    def __init__(self) -> None:
        # Prompt, then (length, hash) of the output. Tensors stay on the device until the end.
        self._verdicts: dict[int, dict[tuple[int, int], bool | torch.Tensor]] = defaultdict(dict)

    def observe(self, batch: Batch, tokens: Tokens, scores: torch.Tensor, mask: Mask) -> None:
        verdicts = limit_verdicts(batch.matchers, scores, mask)
        for row in verdicts.keys() - batch.stopped_rows() if verdicts else ():
            steps = self._verdicts[row // batch.rows_per_grammar]
            steps[_key(tokens[row, batch.start :])] = verdicts[row]

    def shaped(self, prompt: int, token_ids: Sequence[int]) -> bool:
        """Whether the limit overruled the model on the way to `token_ids`."""
        output = np.array(token_ids, dtype=np.int64)
        verdicts = self._verdicts[prompt]
        lengths = {length for length, _ in verdicts if length <= len(output)}
        return any(verdicts.get(_key(output[:length]), False) for length in lengths)


def _key(output: Tokens) -> tuple[int, int]:
    return len(output), hash(output.tobytes())
