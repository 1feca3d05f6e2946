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

from constrain.core._native import Ban
from constrain.core.masking import StagedMask
from constrain.core.masking.devices import upload
from constrain.generation.loop.penalties import penalize
from constrain.generation.loop.positions import Positions
from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import AFTER_A_CONFLICT, Callbacks, Processor, Row
from constrain.generation.loop.sampling import sample
from constrain.generation.loop.scores import Ranking, padded
from constrain.generation.loop.survey import Survey, Table
from constrain.generation.models.pages import numbers
from constrain.generation.outputs.transcript import Step
from constrain.grammar.matcher import Matcher, could_go_on, mask_width


def take_steps(
    rows: Sequence[Row], drafts: Sequence[list[int]], logits: Tensor, rests: Rests
) -> None:
    """Each row gets one token or more, or fails. `logits` has the positions of each row in turn."""
    positions = Positions(rows, drafts)
    if any(caller.callbacks_for for caller in positions.callers):
        _take_steps_with_callbacks(positions, logits, rests)
    else:
        _take_round(positions, logits, rests)


def end_if_certain(row: Row) -> None:
    """Where only EOS can follow, the model need not be asked."""
    caller, matcher = row.caller, row.matcher
    if row.has_ended or not (row.drafter and matcher and matcher.is_complete):
        return
    if not (caller.asks_which_eos and len(caller.eos) > 1) and not could_go_on(matcher):
        row.steps.append(Step(caller.eos[0], 0.0))
        row.tokens.append(caller.eos[0])
        row.has_ended = True


def _take_round(positions: Positions, logits: Tensor, rests: Rests) -> None:
    table, matchers = _choose(positions, logits, rests)
    tokens = table.tokens()  # This is the wait.
    kept: list[int] = []
    ends = [0]
    places = zip(positions.rows, positions.drafts, positions.firsts.tolist(), strict=True)
    for row, draft, first in places:
        last = first
        for guess in draft:
            if tokens[last] != guess or guess in row.caller.eos:
                break
            last += 1
        if row.callbacks:
            last = first + _until_stopped(row, tokens[first : last + 1], logits.device) - 1
        kept += range(first, last + 1)
        ends.append(len(kept))

    steps = table.steps(kept)
    has_conflict = any(step.ban is Ban.VALUE for step in steps)
    for row, start, end in zip(positions.rows, ends, ends[1:], strict=False):
        if start == end:
            continue
        first, last = kept[start], kept[end - 1]
        if has_conflict and row.pause_at is not None:
            for position, step in enumerate(steps[start:end], len(row.steps)):
                if step.ban is Ban.VALUE:
                    row.pause_at = min(row.pause_at, position + AFTER_A_CONFLICT)
        row.steps += steps[start:end]
        row.tokens.fromlist(tokens[first : last + 1])
        row.has_ended |= tokens[last] in row.caller.eos or len(row.steps) >= (
            row.pause_at or row.limit
        )
        if row.is_enough:
            row.has_ended |= row.is_enough(row.steps)
        row.matcher = matcher = matchers[last]
        if matcher is not None and not matcher.accept(tokens[last]):
            row.fail(RuntimeError(f"the matcher refused {tokens[last]}, which its mask allowed"))


def _choose(
    positions: Positions, logits: Tensor, rests: Rests
) -> tuple[Table, list[Matcher | None]]:
    """Queues all the work on the device. Also returns the matcher at each position."""
    rows, scores, width = positions.rows, padded(logits), logits.shape[1]
    with_callbacks = [
        (row, row.callbacks, slice(first, first + 1))
        for row, first in zip(rows, positions.firsts.tolist(), strict=True)
        if row.callbacks
    ]
    penalize(scores, positions)
    for row, callbacks, place in with_callbacks:
        if callbacks.before_mask:
            scores[place, :width] = _processed(row, callbacks.before_mask, scores[place, :width])

    mask = StagedMask(scores, mask_width([row.matcher for row in rows]))
    matchers = _fill_masks(positions, mask, rests)
    canonical: list[Matcher | None] = []
    if any(wishes := [caller.canonical_tokens for caller in positions.callers]):
        pairs = zip(matchers, np.take(wishes, positions.caller_numbers), strict=True)
        canonical = [matcher if is_wished else None for matcher, is_wished in pairs]
    survey = Survey(mask, width, matchers, canonical)

    ranking = masked = survey.ranking
    if any(callbacks.after_mask for _, callbacks, _ in with_callbacks):
        warped = scores - masked.best
        for row, callbacks, place in with_callbacks:
            if callbacks.after_mask:
                warped[place, :width] = _processed(row, callbacks.after_mask, warped[place, :width])
        ranking = Ranking(warped)
    tokens = sample(ranking, positions)
    if ranking is not masked:  # A processor may leave nothing but NaN, or lift a ban.
        tokens = tokens.where(scores.gather(1, tokens) > -torch.inf, masked.best_token)
    return survey.table(tokens), matchers


def _fill_masks(positions: Positions, mask: StagedMask, rests: Rests) -> list[Matcher | None]:
    matchers: list[Matcher | None] = []
    words, clock = mask.words, rests.begin_work()
    for row, draft in zip(positions.rows, positions.drafts, strict=True):
        if (matcher := row.matcher) is None:
            words[len(matchers)] = -1
            matchers.append(None)
            continue
        matcher.fill_mask(words, len(matchers))
        if row.narrowing and row.narrowing[0] == len(row.steps):
            words[len(matchers), : len(row.narrowing[1])] &= row.narrowing[1]
        matchers.append(matcher)
        for token in draft:
            matcher = matcher.fork()
            matcher.accept(token)
            matcher.fill_mask(words, len(matchers))
            matchers.append(matcher)
        clock = rests.charge(row, clock)
    return matchers


# The rest runs a caller's own code. Whatever that raises fails only its row.


def _take_steps_with_callbacks(positions: Positions, logits: Tensor, rests: Rests) -> None:
    """A processor may keep state, so it must see no position that turns out wrong.

    Its row takes one position in each round, and each round costs a wait.
    """
    rows, drafts, firsts = positions.rows, positions.drafts, positions.firsts
    for row in rows:
        if row.callbacks is None and row.caller.callbacks_for:
            _make_callbacks(row)
    while rows:
        pairs = list(zip(rows, drafts, strict=True))
        now = Positions(rows, [[] if _has_processors(row) else draft for row, draft in pairs])
        wanted = upload(firsts[now.owners] + now.offsets, logits.device)
        _take_round(now, logits.index_select(0, wanted), rests)
        going = [
            index
            for index, (row, draft) in enumerate(pairs)
            if _has_processors(row) and not row.has_ended and draft[:1] == [row.tokens[-1]]
        ]
        rows, drafts = [rows[index] for index in going], [drafts[index][1:] for index in going]
        firsts = firsts[going] + 1


def _has_processors(row: Row) -> bool:
    return bool(row.callbacks and (row.callbacks.before_mask or row.callbacks.after_mask))


def _make_callbacks(row: Row) -> None:
    assert row.caller.callbacks_for is not None
    row.callbacks = Callbacks()
    try:
        row.callbacks = row.caller.callbacks_for(row)
    except Exception as error:
        row.fail(error)


def _history(row: Row, device: torch.device, more: Sequence[int] = ()) -> Tensor:
    return upload(np.array([row.tokens + numbers(more)]), device)


def _processed(row: Row, processor: Processor, scores: Tensor) -> Tensor:
    try:
        if not row.has_ended:
            # It gets a copy, since it may keep what it is given.
            return processor(_history(row, scores.device), scores.clone()).expand_as(scores)
    except Exception as error:
        row.fail(error)
    return scores


def _until_stopped(row: Row, tokens: list[int], device: torch.device) -> int:
    """How many of the new tokens the row may keep. It ends if a criterion says so."""
    if row.has_ended:  # One of its processors has failed.
        return 0
    criteria = row.callbacks.criteria if row.callbacks else ()
    try:
        for count in range(1, len(tokens) + 1) if criteria else ():
            history = _history(row, device, tokens[:count])
            if sum(bool(stops(history, None)) for stops in criteria):
                row.has_ended, row.pause_at = True, None
                return count
    except Exception as error:
        row.fail(error)
        return 0
    return len(tokens)
