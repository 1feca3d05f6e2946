"""A finished output, with what is known of each of its tokens and where each of its values lies."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from constrain.core._native import Ban
from constrain.grammar.grammar import Grammar, reader_of
from constrain.replies.reading.reader import OutputReader
from constrain.replies.reading.spans import Spans
from constrain.vocabulary import token_bytes


class Step(NamedTuple):
    """One chosen token, which may be EOS. Probabilities are those under the mask."""

    token: int
    log_probability: float
    likeliest: Sequence[int] = ()
    """The best allowed tokens, best first."""
    likeliest_log_probabilities: Sequence[float] = ()
    overruled: Sequence[int] = ()
    """Tokens that only the token limit bans, and that beat every allowed one. Best first."""
    banned_favourite: int | None = None
    """The model's best token of all, if the mask bans it."""
    favourite_probability: float = 0
    """That of its best token, without the mask."""
    ban: Ban = Ban.NONE
    """Why the mask bans it. It is `VALUE` only if the model clearly wanted that token."""
    had_nan: bool = False
    """The logits held NaN, which counts as a ban."""
    is_blind: bool = False
    """Penalties banned every legal token, so the model had no say in which of them this is."""
    wanted: str | None = None
    """With a ban of a value: what the model would have written for it, if it was asked."""
    left_out: Sequence[tuple[str, Any]] = ()
    """In the last step: the pointer and the value of each member that was cut from the output."""


class Transcript:
    """`reader` has been fed the steps, and `value` is what `grammar.validate` made of its text."""

    def __init__(
        self, grammar: Grammar, reader: OutputReader, steps: Sequence[Step], value: Any
    ) -> None:
        self.grammar = grammar
        self.reader = reader
        self.steps = steps
        """EOS has one if it was chosen."""
        self.value = value
        self.data = bytes(reader.data)
        self.offsets = reader.offsets

    @cached_property
    def spans(self) -> Spans:
        return self.reader.spans(self.value)

    @property
    def left_out(self) -> dict[str, Any]:
        """Not a member that the model wrote again, because a later one needed it."""
        cut = dict(member for step in self.steps[-1:] for member in step.left_out)
        for span in self.spans if cut else ():
            cut.pop(span.pointer, None)
        return cut

    def bytes_of(self, token: int, position: int) -> bytes:
        return token_bytes(self.grammar.vocabulary, token, position)

    def position_at(self, offset: int) -> int:
        """The step that wrote that byte. The end belongs to EOS, or else to the last step."""
        return min(bisect_right(self.offsets, offset), len(self.steps)) - 1


def transcript_of(grammar: Grammar, steps: Sequence[Step], value: Any) -> Transcript:
    reader = reader_of(grammar)
    reader.feed(step.token for step in steps)
    return Transcript(grammar, reader, steps, value)
