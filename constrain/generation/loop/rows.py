"""What the loop is given: one row for each sequence that it is to write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.core._native import Habits
from constrain.generation.inputs.prompts import Encoded
from constrain.generation.models.pages import Lease, Numbers, numbers
from constrain.generation.outputs.transcript import Step
from constrain.grammar.drafts import Drafter
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher

AFTER_A_CONFLICT = 16
"""The tokens that it takes to see most values whole, such as a date in single digits."""


class Sampling(NamedTuple):
    """The options that need no code for a row, since the step takes them as a tensor."""

    temperature: float = 0
    """0 takes the best token."""
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0


Processor = Callable[[Any, Any], torch.Tensor]


class Callbacks(NamedTuple):
    """The options that are code. Each takes the row's tokens so far, as in transformers."""

    before_mask: Processor | None = None
    after_mask: Processor | None = None
    criteria: Sequence[Callable[[torch.Tensor, None], Any]] = ()


@dataclass(kw_only=True, eq=False)
class Caller:
    """What the rows of one call or request share. The loop is fair between callers."""

    eos: Sequence[int]
    deliver: Callable[["News"], object]
    """The loop calls it on its own thread when a row has ended."""
    is_watching: bool = False
    """Whether to call it after every pass too."""
    sampling: Sampling = Sampling()
    bias: tuple[Numbers, Sequence[float]] | None = None
    """Some tokens, and what is added to their logits."""
    callbacks_for: Callable[["Row"], Callbacks] | None = None
    keeps_state: bool = False
    """Whether those callbacks may, so that they must see each position once and in order."""
    canonical_tokens: bool = True
    asks_which_eos: bool = False
    """Whether the model has to choose among several EOS tokens, where nothing else can follow."""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    """Options of `model.generate` that concern the model. With any, no other caller can join."""
    is_one_batch: bool = False
    """Whether those options count on all its rows being one batch, in order."""

    habits: Habits = field(default_factory=Habits)
    """What the drafters of its rows learn from each other."""
    is_cancelled: bool = False
    """Any thread may set it."""
    rests_until: float = 0
    """After slow masks, its rows sit out the passes of others until this time."""
    is_suspect: bool = False
    """It was in a pass that failed, so it runs alone until it has had one that did not."""


@dataclass(kw_only=True, eq=False, slots=True)
class Row:
    """It holds all that is needed to go on, so the loop may take its cache away at any time."""

    caller: Caller
    prompt: Encoded
    limit: int
    seed: int
    """Below 2**64."""
    matcher: Matcher | None
    drafter: Drafter | None

    is_cancelled: bool = False
    """Any thread may set it."""
    tokens: Numbers = field(default_factory=numbers)
    """The decoder's prompt, and then the output."""
    start: int = 0
    """Where the output begins among the tokens."""
    steps: list[Step] = field(default_factory=list)
    has_ended: bool = False
    callbacks: Callbacks | None = None
    narrowing: tuple[int, NDArray[np.int32]] | None = None
    """A position in the output, and a mask that its token has to pass as well."""
    pause_at: int | None = None
    """It ends with so many steps, or soon after a conflict. With None, its end is no pause."""
    is_enough: Callable[[Sequence[Step]], bool] | None = None
    """It ends as soon as this holds of its steps."""
    lease: Lease = field(default_factory=Lease)
    delivered: int = 0

    def __post_init__(self) -> None:
        self.begin_with(self.prompt.tokens)

    def begin_with(self, tokens: Sequence[int]) -> None:
        self.tokens, self.start = numbers(tokens), len(tokens)

    def after(self, steps: Sequence[Step], **changes: Any) -> "Row":
        """A new row of the same prompt, whose output begins with those steps."""
        fresh = {"steps": list(steps), "delivered": len(steps), "has_ended": False}
        row = replace(self, **fresh, lease=Lease(), **changes)  # type: ignore[arg-type]
        row.tokens.extend(step.token for step in steps)
        return row

    @property
    def is_wanted(self) -> bool:
        return not (self.has_ended or self.is_cancelled or self.caller.is_cancelled)

    def deliver(self, error: Exception | None = None) -> None:
        news = News(self, self.steps[self.delivered :], self.has_ended, error)
        self.delivered = len(self.steps)
        try:
            self.caller.deliver(news)
        except Exception:  # Nobody listens any more, as when an event loop has closed.
            self.caller.is_cancelled = True

    def fail(self, error: Exception) -> None:
        self.has_ended = True
        self.deliver(error)


class News(NamedTuple):
    row: Row
    steps: list[Step]
    """Those since its last news."""
    has_ended: bool
    error: Exception | None


def drafter_for(grammar: Grammar, prompt: Sequence[int], caller: Caller) -> Drafter:
    return Drafter(grammar, prompt_text(grammar, prompt), caller.habits)


def prompt_text(grammar: Grammar, prompt: Sequence[int]) -> str:
    size = grammar.vocabulary.size  # The places of an image may have ids past it.
    return grammar.vocabulary.decode(one for one in prompt if 0 <= one < size)
