"""The step from logits to tokens: adjust, mask, pick, accept, and note what a limit overruled.

Any decoding loop can use it. Each row has rules and a random stream of its own, so its tokens do
not depend on its neighbours, and a batch waits for the device once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from constrain.answers.transcript import Step
from constrain.integrations.transformers.scores import Mask, Survey, masks_of
from constrain.matcher import Matcher

Transform = Callable[[torch.Tensor], torch.Tensor]
"""From scores of shape (rows, tokens) to new ones. Rows with the same one are taken together."""


@dataclass(frozen=True, kw_only=True)
class Chooser:
    """The rules of one row."""

    matcher: Matcher | None
    """None for free text."""
    adjust: Transform | None = None
    """Penalties and biases, before the mask."""
    warp: Transform | None = None
    """Temperature and cut-offs, after the mask. A step's probabilities are those before it."""
    generator: torch.Generator | None = None
    """On the device of the logits. None takes the best token."""


def choose(
    choosers: Sequence[Chooser],
    logits: torch.Tensor,
    mask: Mask | None = None,
    *,
    canonical_tokens: bool = False,
) -> list[Step]:
    """The next token of each row, which its matcher then holds. `logits` may be overwritten.

    `mask` holds the masks of the matchers, if the caller has filled them.
    """
    matchers = [chooser.matcher for chooser in choosers]
    scores = _transformed(logits.float(), [chooser.adjust for chooser in choosers])
    # A caller's function may have returned a tensor that it means to use again.
    in_place = not any(chooser.adjust for chooser in choosers)
    mask = masks_of(matchers) if mask is None else mask
    masked, survey = Survey.while_masking(
        scores, mask, matchers, in_place=in_place, canonical_tokens=canonical_tokens
    )
    steps = survey.steps(_pick(choosers, masked), masked)
    for matcher, step in zip(matchers, steps, strict=True):
        if matcher is not None and not matcher.accept(step.token):
            raise RuntimeError(f"the matcher refused token {step.token}, which its mask allowed")
    return steps


def _pick(choosers: Sequence[Chooser], masked: torch.Tensor) -> torch.Tensor:
    best = masked.argmax(dim=1)
    if not any(chooser.warp or chooser.generator for chooser in choosers):
        return best
    scores = _transformed(masked.clone(), [chooser.warp for chooser in choosers])
    # The best score under Gumbel noise is a sample. Unlike `multinomial`, it asserts nothing.
    noise = torch.ones_like(scores)
    for row, chooser in enumerate(choosers):
        if chooser.generator is not None:
            noise[row].exponential_(generator=chooser.generator)
    tokens = (scores - noise.clamp_(min=1e-30).log_()).argmax(dim=1)
    # A warp may leave nothing but NaN, and even then the token has to be legal.
    return torch.where(masked.gather(1, tokens[:, None])[:, 0] > -torch.inf, tokens, best)


def _transformed(scores: torch.Tensor, transforms: Sequence[Transform | None]) -> torch.Tensor:
    groups: dict[Transform, list[int]] = defaultdict(list)
    for row, transform in enumerate(transforms):
        if transform is not None:
            groups[transform].append(row)
    for transform, rows in groups.items():
        if len(rows) == len(scores):
            return transform(scores)
        if len(rows) == 1:  # a slice needs no index on the device
            scores[rows[0]] = transform(scores[rows[0] : rows[0] + 1])[0]
        else:
            scores[rows] = transform(scores[rows])
    return scores
