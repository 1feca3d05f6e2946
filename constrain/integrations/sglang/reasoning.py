# mypy: disable-error-code="import-not-found, misc"
"""SGLang's wrapper for reasoning, with a share of the limit and a ban on misspelling its end."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.parser.reasoning_parser import Qwen3Detector

from constrain.grammar.grammar import Grammar
from constrain.integrations.requests import Request, ServedTokenizer
from constrain.integrations.requests.tokenizer import thought_after

_OPENER = "constrain.optional_opener"
"""The key in `custom_params` of the token with which the model may begin a thought, or not."""


def let_thought_be_skipped(serving: Any, request: Any, rendered: Any) -> None:
    """For a constrained chat whose prompt opens no thought. SGLang would take it to have one.

    It lets only the first token decide. Qwen writes its opener there, but other models may not.
    """
    detector, tokenizer = serving._reasoning_detector, serving.tokenizer_manager.tokenizer
    is_forced = serving.template_manager.force_reasoning or request.continue_final_message
    if type(detector) is not Qwen3Detector or is_forced or not rendered.require_reasoning:
        return
    markers, prompt = (detector.think_start_token, detector.think_end_token), rendered.prompt_ids
    text = prompt if isinstance(prompt, str) else tokenizer.decode(prompt) or rendered.prompt
    turn = thought_after(tokenizer, text, *markers, is_chat=True)
    opener = tokenizer.encode(markers[0], add_special_tokens=False)
    if turn and turn.opener and len(opener) == 1:
        request.custom_params = {**(request.custom_params or {}), _OPENER: opener[0]}


def make_reasoning_parser(
    original: Callable[..., None],
    parser: Any,
    model_type: str | None = None,
    stream_reasoning: bool = True,
    force_reasoning: bool | None = None,
    request: Any = None,
    *others: Any,
    **options: Any,
) -> None:
    if _OPENER in (getattr(request, "custom_params", None) or ()):
        force_reasoning = False
    original(parser, model_type, stream_reasoning, force_reasoning, request, *others, **options)


def await_opener(reasoner: Any, custom_params: Any, grammar: Grammar) -> None:
    """The scheduler's side of `let_thought_be_skipped`."""
    opener = custom_params.get(_OPENER) if isinstance(custom_params, dict) else None
    if isinstance(opener, int) and 0 <= opener < grammar.vocabulary.size:
        reasoner.think_start_id = opener
        reasoner.maybe_init_reasoning(True)


def limit_reasoning(reasoner: Any, request: Request, grammar: Grammar) -> Callable[[], int] | None:
    """Have reasoning end in time. Returns a function for the tokens that it has taken."""
    marker_length = len(reasoner.think_end_ids)
    budget = request.reasoning_budget(grammar, marker_length)
    if budget is None:
        return None
    if reasoner.enable_token_filter and reasoner.max_think_tokens >= 0:
        budget = min(budget, reasoner.max_think_tokens)
    reasoner.max_think_tokens, reasoner.enable_token_filter = budget, True
    # A reply that stopped while reasoning would have no document.
    ends = request.ending_tokens(grammar.vocabulary).difference(reasoner.think_end_ids)
    reasoner.think_excluded_token_ids = [*(reasoner.think_excluded_token_ids or ()), *ends]

    def spent() -> int:
        thought: int = reasoner.tokens_in_think
        return 0 if thought < 0 else thought + marker_length

    return spent


def guard_end_of_reasoning(backend: Any, tokenizer: ServedTokenizer) -> None:
    """Have a `ReasonerGrammarBackend` make guarded wrappers, unless it has a kind of its own."""

    class Guarded(ReasonerGrammarObject):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self._output: list[int] = []

        def accept_token(self, token: int) -> None:
            super().accept_token(token)
            self._output.append(token)

        def rollback(self, k: int) -> None:
            super().rollback(k)
            del self._output[len(self._output) - k :]

        def copy(self) -> Any:
            twin = super().copy()
            twin._output = list(self._output)
            return twin

        def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
            super().fill_vocab_mask(vocab_mask, idx)
            is_reasoning = self.tokens_in_think >= 0 > self.tokens_after_end
            if not is_reasoning or self.grammar is None or self.reasoning_in_grammar:
                return
            *start, last = self.think_end_ids
            banned = tokenizer.spellings(self.decode([*start, last])).completing(self._output)
            if self._output[len(self._output) - len(start) :] == start:
                banned.discard(last)
            self.token_filter_fn(vocab_mask, banned, idx, False, reset_vocab_mask=False)

    if backend._grammar_object_cls is ReasonerGrammarObject:
        backend._grammar_object_cls = Guarded
