# mypy: disable-error-code="import-not-found, misc"
"""SGLang's wrapper for reasoning, with a share of the limit and a ban on misspelling its end."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from constrain.grammar.grammar import Grammar
from constrain.integrations.requests import Request, ServedTokenizer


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
