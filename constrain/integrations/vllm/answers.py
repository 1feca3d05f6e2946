# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's reading of a constrained reply whose model has skipped its thought.

Parsers such as `qwen3` call all text reasoning until they see the marker that ends it. So they are
shown that marker first, as if the model had written an empty thought.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from vllm.parser.abstract_parser import Parser
from vllm.parser.parser_manager import ParserManager

from constrain.integrations.vllm.reasoning import (
    OptionalThought,
    optional_thought,
    takes_direct_answers,
    thought_of,
)
from constrain.integrations.vllm.seam import require, wrap


def install() -> None:
    require(Parser, "parse", "parse_delta", "set_prompt_token_ids", "count_reasoning_tokens")
    wrap(ParserManager, "get_parser", _get_parser, "tool_parser_name")


def _get_parser(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    base = original(*arguments, **options)
    if base is None or base.reasoning_parser_cls is None:
        return base
    return type(base.__name__, (_DirectAnswers, base), {})


@cache
def _needs_closer(reasoning_parser_class: Any, tokenizer: Any) -> bool:
    switches = {"enable_thinking": True, "thinking": True}
    return not takes_direct_answers(
        reasoning_parser_class(tokenizer, chat_template_kwargs=switches)
    )


class _DirectAnswers(Parser):  # type: ignore[misc]
    _constrain_prompt: Sequence[int] | None = None
    _held: tuple[str, list[int]] | None = ("", [])
    """The stream so far, until it shows whether there is a thought."""
    _is_direct = False

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._constrain_prompt = prompt_token_ids
        super().set_prompt_token_ids(prompt_token_ids)

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> Any:
        return 0 if self._is_direct else super().count_reasoning_tokens(token_ids)

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> Any:
        text, tokens = model_output, list(model_output_token_ids)
        if thought := self._optional_thought(request, self._constrain_prompt):
            text, tokens = self._decide(thought, text, tokens)
            if self._is_direct and (closer := self._closer()):
                text, tokens = closer + text, [thought.closer, *tokens]
        reasoning, content, calls = super().parse(text, request, enable_auto_tools, tokens)
        return None if self._is_direct else reasoning, content, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: Sequence[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        text, tokens, held, self._held = delta_text, delta_token_ids, self._held, None
        prompt = self._constrain_prompt if prompt_token_ids is None else prompt_token_ids
        if held and (thought := self._optional_thought(request, prompt)):
            text, tokens = held[0] + text, [*held[1], *tokens]
            if not (finished or (text and thought.after_break(tokens))):
                self._held = text, tokens
                return None
            text, tokens = self._decide(thought, text, tokens)
            if self._is_direct and (closer := self._closer()):
                super().parse_delta(closer, [thought.closer], request, prompt, finished=False)
        return super().parse_delta(text, tokens, request, prompt_token_ids, finished=finished)

    def _optional_thought(
        self, request: Any, prompt: Sequence[int] | None
    ) -> OptionalThought | None:
        """As the engine finds it for this request."""
        if prompt is None or request.extract_structured_outputs() is None:
            return None
        parser = self.reasoning_parser
        if request._grammar_from_parser or parser.is_reasoning_end(prompt):
            return None
        return optional_thought(parser, thought_of(parser, prompt, is_chat=True))

    def _decide(
        self, thought: OptionalThought, text: str, tokens: list[int]
    ) -> tuple[str, list[int]]:
        """Settle whether the answer is direct, and return the reply without its leading break."""
        rest = list(thought.after_break(tokens))
        self._is_direct = bool(rest) and rest[0] not in (thought.opener, thought.closer)
        return text.removeprefix(thought.breaks[tokens[0]]) if rest != tokens else text, rest

    def _closer(self) -> str:
        needs_one = _needs_closer(self.reasoning_parser_cls, self.model_tokenizer)
        return str(self.reasoning_parser.reasoning_end_str) if needs_one else ""
