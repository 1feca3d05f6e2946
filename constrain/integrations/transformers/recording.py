"""Record each step of a decoding loop that is not ours, for the sequences that it ends up with."""

from collections.abc import Sequence

import numpy as np

from constrain.answers.transcript import Step
from constrain.integrations.transformers.batch import Batch, Tokens
from constrain.integrations.transformers.scores import Survey


class Recording:
    """Steps are filed under their output so far, which survives reordered beams and rollbacks.

    The main model scores a position after its assistant does, so its survey is the one that stays.
    """

    def __init__(self) -> None:
        self._surveys: dict[tuple[int, int, int], tuple[Survey, int]] = {}

    def observe(self, batch: Batch, tokens: Tokens, survey: Survey) -> None:
        for row in set(range(len(tokens))).difference(batch.stopped_rows()):
            prompt = row // batch.rows_per_grammar
            self._surveys[_key(prompt, tokens[row, batch.start :])] = survey, row

    def steps(self, prompt: int, token_ids: Sequence[int]) -> list[Step]:
        output = np.array(token_ids, dtype=np.int64)
        steps = []
        for length, token in enumerate(token_ids):
            # A row that has taken a masked token is no longer followed.
            survey, row = self._surveys.get(_key(prompt, output[:length]), (None, 0))
            unknown = Step(token=token, log_probability=-np.inf)
            steps.append(unknown if survey is None else survey.step(row, token))
        return steps


def _key(prompt: int, output: Tokens) -> tuple[int, int, int]:
    return prompt, len(output), hash(output.tobytes())
