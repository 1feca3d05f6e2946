"""From the logits of a pass to tokens: adjust, mask, pick, wait once, and accept.

A row has logits after its last token and after each token of its draft. A token is picked at all of
those positions at once, each as if the draft before it were right, and the row keeps its picks for
as long as that holds. So a draft decides only how many positions a pass serves. While the host
fills the masks, a GPU is still busy with the pass.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from constrain.answers.forced import could_go_on
from constrain.answers.transcript import Step
from constrain.generation.loop.penalties import penalize
from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import Processor, Row
from constrain.generation.loop.sampling import sample
from constrain.generation.loop.scores import Ranking, padded
from constrain.generation.loop.survey import Survey, Table
from constrain.generation.models.layout import runs
from constrain.masking import StagedMask
from constrain.masking.devices import upload
from constrain.matcher import Matcher, mask_width


def take_steps(
    rows: Sequence[Row], drafts: Sequence[list[int]], logits: Tensor, rests: Rests
) -> None:
    """Each row gets one token or more, or fails. `logits` has the positions of each row in turn."""
    counts = np.array([len(draft) + 1 for draft in drafts])
    firsts, device = counts.cumsum() - counts, logits.device
    for row in rows:
        if row.callbacks is None and row.caller.callbacks_for:
            _make_callbacks(row)
    while rows:
        # A processor may keep state, so it must see no position that turns out wrong. Its row takes
        # one position in each round, which costs a wait.
        guessed = [
            [] if _has_processors(row) else draft for row, draft in zip(rows, drafts, strict=True)
        ]
        counts = np.array([len(draft) + 1 for draft in guessed])
        own = logits
        if counts.sum() < len(logits):
            owners, offsets = runs(counts)
            own = logits.index_select(0, upload(firsts[owners] + offsets, device))
        table, matchers = _choose(rows, guessed, own, rests)
        table.read()
        for row, draft, first in zip(
            rows, guessed, (counts.cumsum() - counts).tolist(), strict=True
        ):
            _accept(row, draft, table, matchers, first, device)
        going = [
            index
            for index, row in enumerate(rows)
            if guessed[index] is not drafts[index]
            and not row.has_ended
            and drafts[index][:1] == [row.tokens[-1]]
        ]
        rows, drafts = [rows[index] for index in going], [drafts[index][1:] for index in going]
        firsts = firsts[going] + 1


def end_if_certain(row: Row) -> None:
    """Where only EOS can follow, the model need not be asked."""
    caller, matcher = row.caller, row.matcher
    if row.has_ended or not (row.drafter and matcher and matcher.is_complete):
        return
    if not (caller.asks_which_eos and len(caller.eos) > 1) and not could_go_on(matcher):
        row.steps.append(Step(caller.eos[0], 0.0))
        row.tokens.append(caller.eos[0])
        row.has_ended = True


def _choose(
    rows: Sequence[Row], drafts: Sequence[list[int]], logits: Tensor, rests: Rests
) -> tuple[Table, list[Matcher | None]]:
    """Queues all the work on the device. Also returns the matcher before each position."""
    counts = np.array([len(draft) + 1 for draft in drafts])
    scores, width = padded(logits), logits.shape[1]
    with_callbacks = [
        (row, row.callbacks, slice(end - 1, end))
        for row, end in zip(rows, counts.cumsum().tolist(), strict=True)
        if row.callbacks
    ]
    penalize(scores, rows, drafts, counts)
    for row, callbacks, place in with_callbacks:
        if callbacks.before_mask:
            scores[place, :width] = _processed(row, callbacks.before_mask, scores[place, :width])

    mask = StagedMask(scores, mask_width([row.matcher for row in rows]))
    matchers = _fill_masks(rows, drafts, mask, rests)
    canonical: list[Matcher | None] = []
    if any(wishes := [row.caller.canonical_tokens for row in rows]):
        pairs = zip(matchers, np.repeat(wishes, counts), strict=True)
        canonical = [matcher if is_wished else None for matcher, is_wished in pairs]
    survey = Survey(mask, width, matchers, canonical)

    ranking = masked = survey.ranking
    if any(callbacks.after_mask for _, callbacks, _ in with_callbacks):
        warped = scores - masked.best
        for row, callbacks, place in with_callbacks:
            if callbacks.after_mask:
                warped[place, :width] = _processed(row, callbacks.after_mask, warped[place, :width])
        ranking = Ranking(warped)
    tokens = sample(ranking, rows, counts)
    if ranking is not masked:  # A processor may leave nothing but NaN, or lift a ban.
        tokens = tokens.where(scores.gather(1, tokens) > -torch.inf, masked.best_token)
    return survey.table(tokens), matchers


def _fill_masks(
    rows: Sequence[Row], drafts: Sequence[list[int]], mask: StagedMask, rests: Rests
) -> list[Matcher | None]:
    matchers: list[Matcher | None] = []
    words, clock = mask.words, rests.begin_work()
    for row, draft in zip(rows, drafts, strict=True):
        if (matcher := row.matcher) is None:
            words[len(matchers)] = -1
            matchers.append(None)
            continue
        matcher.fill_mask(words, len(matchers))
        matchers.append(matcher)
        for token in draft:
            matcher = matcher.fork()
            matcher.accept(token)
            matcher.fill_mask(words, len(matchers))
            matchers.append(matcher)
        clock = rests.charge(row, clock)
    return matchers


def _accept(
    row: Row,
    draft: list[int],
    table: Table,
    matchers: Sequence[Matcher | None],
    first: int,
    device: torch.device,
) -> None:
    caller, position = row.caller, first
    while not row.has_ended:
        step = table.step(position, caller.wants_likeliest)
        token = step.token
        row.steps.append(step)
        row.tokens.append(token)
        row.has_ended = token in caller.eos or len(row.steps) == row.limit
        if row.drafter:
            row.drafter.accept(token)
        if row.callbacks and row.callbacks.criteria:
            _ask_criteria(row, device)
        if row.has_ended:
            return
        if position - first == len(draft) or token != draft[position - first]:
            row.matcher = matcher = matchers[position]
            if matcher is not None and not matcher.accept(token):
                row.fail(RuntimeError(f"the matcher refused token {token}, which its mask allowed"))
            return
        position += 1


# The rest runs a caller's own code. Whatever that raises fails only its row.


def _has_processors(row: Row) -> bool:
    return bool(row.callbacks and (row.callbacks.before_mask or row.callbacks.after_mask))


def _make_callbacks(row: Row) -> None:
    assert row.caller.callbacks_for is not None
    try:
        row.callbacks = row.caller.callbacks_for(row)
    except Exception as error:
        row.fail(error)


def _history(row: Row, device: torch.device) -> Tensor:
    return upload(np.array([row.tokens]), device)


def _processed(row: Row, processor: Processor, scores: Tensor) -> Tensor:
    try:
        if not row.has_ended:
            # It gets a copy, since it may keep what it is given.
            return processor(_history(row, scores.device), scores.clone()).expand_as(scores)
    except Exception as error:
        row.fail(error)
    return scores


def _ask_criteria(row: Row, device: torch.device) -> None:
    assert row.callbacks is not None
    history = _history(row, device)
    try:
        row.has_ended |= any(bool(stops(history, None)) for stops in row.callbacks.criteria)
    except Exception as error:
        row.fail(error)
