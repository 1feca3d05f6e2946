"""Record the steps at which the token limit overruled the model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from constrain.integrations.transformers.batch import Batch, Tokens
from constrain.integrations.transformers.scores import Mask, mask_scores


class LimitPressure:
    """Steps are filed under their output so far, which survives reordered beams and rollbacks.

    The main model scores a position after its assistant does, so its verdict is the one that stays.
    """

    def __init__(self) -> None:
        # Prompt, then (length, hash) of the output. Tensors stay on the device until the end.
        self._verdicts: dict[int, dict[tuple[int, int], bool | torch.Tensor]] = defaultdict(dict)

    def observe(self, batch: Batch, tokens: Tokens, scores: torch.Tensor, mask: Mask) -> None:
        bound = {
            row: matcher
            for row, matcher in enumerate(batch.matchers)
            if matcher is not None and matcher._limit_binds
        }
        for row in batch.stopped_rows() if bound else ():
            bound.pop(row, None)
        if not bound:
            return
        unlimited = mask.copy()
        for row, matcher in bound.items():
            matcher._fill_unlimited(unlimited, row)
        best, best_unlimited = (
            mask_scores(scores, each, batch).amax(dim=1) for each in (mask, unlimited)
        )
        overruled = best_unlimited > best
        for row, matcher in bound.items():
            verdicts = self._verdicts[row // batch.rows_per_grammar]
            verdicts[_key(tokens[row, batch.start :])] = matcher._slack <= 0 or overruled[row]

    def shaped(self, prompt: int, token_ids: Sequence[int]) -> bool:
        """Whether the limit overruled the model on the way to `token_ids`."""
        output = np.array(token_ids, dtype=np.int64)
        verdicts = self._verdicts[prompt]
        lengths = {length for length, _ in verdicts if length <= len(output)}
        return any(verdicts.get(_key(output[:length]), False) for length in lengths)


def _key(output: Tokens) -> tuple[int, int]:
    return len(output), hash(output.tobytes())
