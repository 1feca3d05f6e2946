# mypy: disable-error-code="import-not-found"
"""Where a reply's reasoning ends, as vLLM's reasoning parser sees it."""

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from constrain.integrations.requests.reasoning import Effect, Reasoning
from constrain.integrations.requests.spellings import Spellings


class ParsedReasoning(Reasoning):
    def __init__(
        self, parser: Any, prompt: Sequence[int], marker: Sequence[int], spellings: Spellings
    ) -> None:
        self._parser = parser
        self._spellings = spellings
        self.prompt = prompt
        does_end = marker and self.effect([*prompt, *marker[:-1]], marker[-1]) is Effect.ENDS
        self.marker = marker if does_end else []

    def effect(self, history: list[int], token: int) -> Effect:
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
    delta = parser.extract_reasoning_streaming("", text, text, [], tokens, tokens)
    if delta is not None and delta.reasoning:
        return False
    return bool(parser.extract_reasoning(text, ChatCompletionRequest(messages=[]))[1] == text)
