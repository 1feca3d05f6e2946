"""How one model frames its thoughts, and what that leaves to write after a given prompt."""

from dataclasses import dataclass, replace

from constrain.replies.layout import Turn
from constrain.vocabulary.markers import is_end_of_reasoning


@dataclass(frozen=True, kw_only=True)
class Thinking:
    opener: str
    """A prompt that ends with it has opened a thought."""
    closer: str
    may_open: bool = True
    """Whether the model can write the opener itself."""
    head: str = ""
    """How a prompt ends that leaves the model a whole turn."""
    begins: tuple[str, ...] = ("",)
    """What stands between a thought and the answer, or before an answer that has none."""
    ends: tuple[str, ...] = ("",)

    def turn_after(self, prompt: str, *, is_new: bool) -> Turn | None:
        """With `is_new`, the prompt is known to hold nothing of the model's own turn."""
        text = prompt.rstrip()
        again = (self.opener, self.closer) if self.may_open else None
        framed = Turn(begins=self.begins, ends=self.ends, again=again)
        # Where a thought is a message of its own, every turn begins as a thought ends.
        if text.endswith(self.closer) and not self.head.endswith(self.closer):
            return replace(framed, has_gap=not prompt.endswith("\n"))
        if text.endswith(tuple(filter(None, map(str.strip, self.begins)))):
            return Turn(ends=self.ends, has_gap=False)
        if text.endswith(self.opener):
            return replace(framed, closer=self.closer)
        if is_new or (self.head and text.endswith(self.head)):
            return replace(framed, closer=self.closer, opener=self.opener) if again else None
        # The caller has begun the turn. Markers in earlier turns say nothing about this one.
        start = text.rfind(self.head) if self.head else -1
        if start < 0:
            return None
        if text.rfind(self.opener, start) > text.rfind(self.closer):
            return replace(framed, closer=self.closer)
        return Turn(has_gap=False) if self.closer in text[start:] else None


def turn_of(
    thinking: Thinking | None, after: str | None, prompt: str, *, is_new: bool
) -> Turn | None:
    """`after` is the caller's own marker for the end of a thought."""
    turn = thinking.turn_after(prompt, is_new=is_new) if thinking else None
    if after is None:
        return turn
    given, marker = Turn(closer=after), after.strip()
    if thinking and marker and marker in thinking.closer and (turn or is_new):
        return turn
    # A prompt may also end with the marker because it tells the model to write that.
    is_closed = prompt.rstrip().endswith(marker) and (is_new or is_end_of_reasoning(marker))
    return Turn(has_gap=not prompt.endswith("\n")) if marker and is_closed else given
