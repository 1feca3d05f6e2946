"""Reads from each prompt whether a thought is open, closed, or left to the model."""

from collections.abc import Mapping, Sequence
from typing import Any

from constrain.generation.inputs.media import tokenizer_of
from constrain.generation.inputs.prompts import decoded
from constrain.replies.layout import Turn, as_turn
from constrain.replies.thoughts.detection import thinking_of
from constrain.replies.thoughts.thinking import turn_of
from constrain.vocabulary.templates import template_of

_LAST_TOKENS = 64  # They hold any marker, even a byte at a time.


class Turns:
    """`after` is the caller's option. It is false if no prompt can have a turn."""

    def __init__(self, preprocessor: Any, template_options: Mapping[str, Any], after: Any) -> None:
        as_turn(after)  # for its checks
        self._after = after
        self._tokenizer = tokenizer_of(preprocessor)
        self._thinking = thinking_of(
            template_of(preprocessor, template_options.get("chat_template"))
        )
        self._are_new = bool(
            template_options.get(
                "add_generation_prompt", not template_options.get("continue_final_message")
            )
        )

    def __bool__(self) -> bool:
        return bool(self._thinking or self._after)

    def after(self, prompt: Any, tokens: Sequence[int]) -> Turn | None:
        """`prompt` is as the caller gave it."""
        if isinstance(prompt, str):
            return turn_of(self._thinking, self._after, prompt, is_new=False)
        text = decoded(self._tokenizer, tokens[-_LAST_TOKENS:] if self._are_new else tokens)
        return turn_of(self._thinking, self._after, text, is_new=self._are_new)
