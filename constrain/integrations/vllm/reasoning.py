# mypy: disable-error-code="import-not-found"
"""Where a reply's reasoning ends, as vLLM's reasoning parser sees it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from constrain.integrations.requests.reasoning import Effect, Reasoning
from constrain.integrations.requests.spellings import Spellings
from constrain.integrations.requests.tokenizer import thought_after
from constrain.integrations.vllm.shared import unwrapped
from constrain.replies.layout import Turn


class OptionalThought(NamedTuple):
    """A chat's prompt has opened no thought, so the reply's first tokens decide whether it has one.

    The masks and the front end's parser both go by this.
    """

    opener: int
    closer: int
    breaks: dict[int, str]
    """One of these tokens may come first, and is then no part of the answer."""

    def after_break(self, output: Sequence[int]) -> Sequence[int]:
        return output[1:] if output and output[0] in self.breaks else output


def thought_of(parser: Any, prompt: Sequence[int], *, is_chat: bool) -> Turn | None:
    opener, closer = parser.reasoning_start_str, parser.reasoning_end_str
    if not (opener and closer):
        return None
    text = parser.model_tokenizer.decode(list(prompt), skip_special_tokens=False)
    return thought_after(unwrapped(parser.model_tokenizer), text, opener, closer, is_chat=is_chat)


def optional_thought(parser: Any, turn: Turn | None) -> OptionalThought | None:
    """None unless the model may write the opener itself, and each marker is one token."""
    markers = parser.reasoning_start_str, parser.reasoning_end_str
    if not (turn and turn.opener and all(one in parser.vocab for one in markers)):
        return None
    encode = parser.model_tokenizer.encode
    spelled = {text: encode(text, add_special_tokens=False) for text in ("\n", "\n\n")}
    breaks = {tokens[0]: text for text, tokens in spelled.items() if len(tokens) == 1}
    return OptionalThought(parser.vocab[markers[0]], parser.vocab[markers[1]], breaks)


class ParsedReasoning(Reasoning):
    def __init__(
        self,
        parser: Any,
        prompt: Sequence[int],
        marker: Sequence[int],
        spellings: Spellings,
        optional: OptionalThought | None,
    ) -> None:
        self._parser = parser
        self._spellings = spellings
        self._optional: OptionalThought | None = None
        self.prompt = prompt
        does_end = marker and self.effect([*prompt, *marker[:-1]], marker[-1]) is Effect.ENDS
        self.marker = marker if does_end else []
        self._optional = optional

    def openings(self, history: list[int]) -> set[int] | None:
        optional, output = self._optional, history[len(self.prompt) : len(self.prompt) + 2]
        if optional is None or optional.after_break(output):
            return None
        return {optional.opener, optional.closer, *(() if output else optional.breaks)}

    def effect(self, history: list[int], token: int) -> Effect:
        if self._optional and (openings := self.openings(history)):
            if token == self._optional.closer:
                return Effect.ENDS
            return Effect.CONTINUES if token in openings else Effect.BEGINS_ANSWER
        end = self._parser.find_reasoning_end([token])
        if end is None:
            history.append(token)  # A copy would take as long as the prompt is.
            has_ended = self._parser.is_reasoning_end_streaming(history, (token,))
            history.pop()
        else:
            has_ended = end.offset == 0
        if has_ended:
            return Effect.BEGINS_ANSWER if end is not None and end.implicit else Effect.ENDS
        is_misspelling = token in self._spellings.completing(history)
        return Effect.MISSPELLS_END if is_misspelling else Effect.CONTINUES

    def doubtful_tokens(self, history: list[int]) -> set[int]:
        openers = self._parser.implicit_reasoning_end_token_ids
        return self._spellings.completing(history).union(openers)


def takes_direct_answers(parser: Any) -> bool:
    """Whether a reply without markers reaches the client as content. Some parsers call it thought.

    The parser is of no further use afterwards.
    """
    text = "An answer, at once."
    tokens = parser.model_tokenizer.encode(text, add_special_tokens=False)
    try:
        delta = parser.extract_reasoning_streaming("", text, text, [], tokens, tokens)
        whole = parser.extract_reasoning(text, ChatCompletionRequest(messages=[]))
    except NotImplementedError:
        delta = whole = None
    if whole is None:  # Another class reads its replies, and goes by their markers.
        return True
    return not (delta and delta.reasoning) and bool(whole[1] == text)
