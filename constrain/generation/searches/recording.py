"""Mask each step of a decoding loop that is not ours, and keep what the results will need."""

from collections.abc import Sequence

import numpy as np
import torch

from constrain.core.masking import StagedMask
from constrain.generation.loop.scores import padded
from constrain.generation.loop.survey import Survey, Table
from constrain.generation.outputs.transcript import Step
from constrain.generation.searches.batch import Tokens
from constrain.generation.searches.following import KnownCall
from constrain.generation.searches.scores import masked_scores
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import fill_rows, mask_width
from constrain.grammar.room import Room


class Recording:
    """Steps are filed under their output so far, which survives reordered beams and rollbacks.

    The main model scores a position after its assistant does, so its table is the one that stays.
    """

    def __init__(
        self, grammars: Sequence[Grammar | None], room: Room, canonical_tokens: bool
    ) -> None:
        self._call = KnownCall(grammars, room, None)
        self._canonical_tokens = canonical_tokens
        self._tables: dict[tuple[int, int, int], tuple[Table, int]] = {}

    def mask(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        tokens = input_ids.numpy(force=True).astype(np.int64, copy=False)
        batch = self._call.follow(tokens)
        matchers = [None if one is None else one.fork() for one in batch.matchers]
        is_canonical = self._canonical_tokens
        mask = StagedMask(padded(scores), mask_width(matchers))
        fill_rows(matchers, mask)
        survey = Survey(mask, scores.shape[1], matchers, matchers * is_canonical)
        table = survey.table(survey.ranking.best_token)
        for row in set(range(len(tokens))).difference(batch.stopped_rows()):
            prompt = row // batch.rows_per_grammar
            self._tables[_key(prompt, tokens[row, batch.start :])] = table, row
        return masked_scores(scores, batch.mask(), matchers, canonical_tokens=is_canonical)

    def steps(self, prompt: int, token_ids: Sequence[int]) -> list[Step]:
        output = np.array(token_ids, dtype=np.int64)
        return [self._step(_key(prompt, output[:at]), token) for at, token in enumerate(token_ids)]

    def _step(self, key: tuple[int, int, int], token: int) -> Step:
        """A token outside the likeliest counts as much as the last of them."""
        if key not in self._tables:  # A row that has taken a masked token is no longer followed.
            return Step(token, -np.inf)
        table, row = self._tables[key]
        [best] = table.steps([row])
        place = best.likeliest.index(token) if token in best.likeliest else -1
        return best._replace(token=token, log_probability=best.likeliest_log_probabilities[place])


def _key(prompt: int, output: Tokens) -> tuple[int, int, int]:
    return prompt, len(output), hash(output.tobytes())
