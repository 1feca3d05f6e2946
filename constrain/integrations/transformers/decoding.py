"""Greedy search and sampling, with drafts.

Each pass of the model reads a row's last token and a guess at the next few. Tokens are then chosen
one position at a time, exactly as they would be without the guess, for as long as they equal it. So
a draft decides only how many positions a pass serves, and every logits processor, stopping
criterion and random stream sees each position once, in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from transformers import EosTokenCriteria, LogitsProcessorList, MaxLengthCriteria

from constrain.answers.drafts import Draft, Drafter
from constrain.answers.forced import could_go_on
from constrain.answers.transcript import Step
from constrain.integrations.transformers.choosing import Chooser, choose
from constrain.integrations.transformers.passes import Passes
from constrain.matcher import Matcher

# The time of a pass, in positions: that of reading the weights, and of each row's cache. The first
# is where a CPU thread, or by its specifications a GPU, stops waiting for memory.
_PASS_COST_ON_CPU = 18
_PASS_COST = 150
_ROW_COST = 2
_LONGEST_DRAFT = 24
_LEAST_CHANCE = 0.1


class MaskPlace:
    """Marks where the mask belongs among the processors that `model.generate` puts together."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        raise RuntimeError("the model's own `generate` did not hand over its decoding loop")


@dataclass(kw_only=True)
class Row:
    """One sequence. The loop fills `steps`."""

    matcher: Matcher | None
    drafter: Drafter | None
    seed: int
    steps: list[Step] = field(default_factory=list)
    has_ended: bool = False


class Decoding:
    """A loop for the `custom_generate` option. `MaskPlace` has to be among the processors.

    Rows do not keep in step, so the caller's own processors and criteria need a batch of one.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        *,
        limit: int,
        eos: Sequence[int],
        streamer: Any,
        canonical_tokens: bool,
    ):
        self._rows = rows
        self._limit = limit
        self._eos = eos
        self._streamer = streamer
        self._streamed = 0
        self._canonical_tokens = canonical_tokens

    def __call__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: Any,
        generation_config: Any,
        inputs_tensor: torch.Tensor,
        **model_kwargs: Any,
    ) -> torch.Tensor:
        """Returns only the prompts. The output is in the rows."""
        self._histories: list[Any] = list(torch.split(input_ids, 1))
        self._criteria = [
            criterion
            for criterion in stopping_criteria
            if not self._is_our_own_end(criterion, generation_config)
        ]
        self._choosers = self._make_choosers(
            model, logits_processor, generation_config, inputs_tensor, model_kwargs
        )
        self._needs_histories = bool(self._criteria) or len(logits_processor) > 1
        self._pass_cost = _PASS_COST_ON_CPU if model.device.type == "cpu" else _PASS_COST
        self._decode(Passes(model, input_ids, generation_config, model_kwargs), input_ids)
        if self._streamer is not None:
            self._streamer.end()
        return input_ids

    def _is_our_own_end(self, criterion: Any, config: Any) -> bool:
        if type(criterion) is EosTokenCriteria:
            return criterion.eos_token_id.tolist() == list(self._eos)
        return type(criterion) is MaxLengthCriteria and criterion.max_length == config.max_length

    def _make_choosers(
        self,
        model: Any,
        processors: LogitsProcessorList,
        config: Any,
        inputs: torch.Tensor,
        model_kwargs: dict[str, Any],
    ) -> list[Chooser]:
        before, after = _split(processors)
        device, count = self._histories[0].device, len(self._rows)

        def warp(scores: torch.Tensor) -> torch.Tensor:
            # Only a watermark reads the tokens, and that has a batch of one.
            return after(self._histories[0], scores)

        def chooser(index: int, row: Row) -> Chooser:
            own = before
            if before and count > 1:  # some of them hold a row for each prompt
                prompt = index * len(inputs) // count
                own, _ = _split(
                    model._get_logits_processor(
                        generation_config=config,
                        input_ids_seq_length=self._histories[index].shape[1],
                        encoder_input_ids=inputs[prompt : prompt + 1],
                        logits_processor=[MaskPlace()],
                        device=device,
                        model_kwargs={
                            name: mask[index : index + 1]
                            for name in ("attention_mask", "decoder_attention_mask")
                            if (mask := model_kwargs.get(name)) is not None
                        },
                    )
                )

            def adjust(scores: torch.Tensor) -> torch.Tensor:
                return own(self._histories[index], scores)

            generator = torch.Generator(device).manual_seed(row.seed) if config.do_sample else None
            return Chooser(
                matcher=row.matcher,
                adjust=adjust if own else None,
                warp=warp if after else None,
                generator=generator,
            )

        return [chooser(index, row) for index, row in enumerate(self._rows)]

    def _decode(self, passes: Passes, prompts: torch.Tensor) -> None:
        batch = list(range(len(self._rows)))  # the rows that the model still reads
        while True:
            drafts = self._drafts(passes, batch)
            # Each row's last token has not been read yet.
            unread = int(passes.has_begun)
            width = unread + max(map(len, drafts))
            tokens = [
                [step.token for step in self._rows[index].steps[-1:]] + draft
                for index, draft in zip(batch, drafts, strict=True)
            ]
            padded = [row + [self._eos[0]] * (width - len(row)) for row in tokens]
            logits = passes.run(prompts.new_tensor(padded))
            right = self._choose(batch, drafts, logits)
            self._stream()

            going = [place for place, index in enumerate(batch) if not self._rows[index].has_ended]
            most = max(right[place] for place in going or range(len(batch)))
            passes.keep([unread + (right[at] if at in going else most) for at in range(len(batch))])
            if not going:
                return
            if passes.can_drop_rows and len(going) < len(batch):
                passes.keep_rows(going)
                batch = [batch[place] for place in going]

    def _drafts(self, passes: Passes, batch: Sequence[int]) -> list[list[int]]:
        rows = [self._rows[index] for index in batch]
        is_possible = passes.can_take_back if passes.has_begun else passes.can_draft_first
        if not is_possible or not (passes.can_leave_holes or sum(map(_goes_on, rows)) == 1):
            return [[] for _ in rows]
        drafts = [
            row.drafter.draft(
                row.matcher,
                most=min(_LONGEST_DRAFT, self._limit - len(row.steps) - 1),
                least_chance=_LEAST_CHANCE,
            )
            if row.drafter and row.matcher and not row.has_ended
            else Draft([], [])
            for row in rows
        ]
        length = _best_length(drafts, sum(map(_goes_on, rows)), self._pass_cost)
        return [draft.tokens[:length] for draft in drafts]

    def _choose(
        self, batch: Sequence[int], drafts: Sequence[list[int]], logits: torch.Tensor
    ) -> list[int]:
        """Returns how many tokens of its draft each row has chosen."""
        right = [0] * len(batch)
        places = [place for place, index in enumerate(batch) if not self._rows[index].has_ended]
        column = 0
        while places:
            scores = logits[:, column] if len(places) == len(batch) else logits[places, column]
            choosers = [self._choosers[batch[place]] for place in places]
            steps = choose(choosers, scores, canonical_tokens=self._canonical_tokens)
            for place, step in zip(places, steps, strict=True):
                self._add(batch[place], step)
                right[place] += drafts[place][column : column + 1] == [step.token]
            column += 1
            places = [
                place
                for place in places
                if right[place] == column and not self._rows[batch[place]].has_ended
            ]
        for index in batch:
            self._end_if_certain(self._rows[index])
        return right

    def _add(self, index: int, step: Step) -> None:
        row = self._rows[index]
        row.steps.append(step)
        row.has_ended = step.token in self._eos or len(row.steps) == self._limit
        if row.drafter:
            row.drafter.accept(step.token)
        if self._needs_histories:
            history = self._histories[index]
            history = self._histories[index] = torch.cat(
                [history, history.new_tensor([[step.token]])], dim=1
            )
            stops = [bool(criterion(history, None)) for criterion in self._criteria]
            row.has_ended = row.has_ended or any(stops)

    def _end_if_certain(self, row: Row) -> None:
        """Where only EOS can follow, the model need not be asked, unless a streamer asks which."""
        if row.has_ended or not (row.drafter and row.matcher and row.matcher.is_complete):
            return
        if (self._streamer is None or len(self._eos) == 1) and not could_go_on(row.matcher):
            row.steps.append(Step(token=self._eos[0], log_probability=0.0))
            row.has_ended = True

    def _stream(self) -> None:
        """A streamer gets one token of every row at a time, as it does from transformers."""
        if self._streamer is None:
            return
        going = [len(row.steps) for row in self._rows if not row.has_ended]
        known = min(going) if going else max(len(row.steps) for row in self._rows)
        for column in range(self._streamed, known):
            tokens = [
                row.steps[column].token if column < len(row.steps) else self._eos[0]
                for row in self._rows
            ]
            self._streamer.put(torch.tensor(tokens))
        self._streamed = known


def _goes_on(row: Row) -> bool:
    return not row.has_ended


def _split(processors: LogitsProcessorList) -> tuple[LogitsProcessorList, LogitsProcessorList]:
    place = next(index for index, each in enumerate(processors) if isinstance(each, MaskPlace))
    return LogitsProcessorList(processors[:place]), LogitsProcessorList(processors[place + 1 :])


def _best_length(drafts: Sequence[Draft], going: int, pass_cost: float) -> int:
    """The length that promises most tokens for the time. Every row pays for the longest draft."""
    longest = max(len(draft.chances) for draft in drafts)
    gains = [
        sum(draft.chances[column] for draft in drafts if column < len(draft.chances))
        for column in range(longest)
    ]
    expected = list(accumulate(gains, initial=float(going)))
    return max(
        range(longest + 1),
        key=lambda length: expected[length] / (pass_cost + len(drafts) * (_ROW_COST + 1 + length)),
    )
