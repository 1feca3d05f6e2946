# mypy: disable-error-code="import-not-found, misc"
"""SGLang's wrapper for reasoning, with a ban on spelling its end in other tokens."""

import functools
from typing import Any

import torch
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from constrain.integrations.serving import ServedTokenizer
from constrain.integrations.spellings import Spellings


def guard_end_of_reasoning(backend: Any, tokenizer: ServedTokenizer) -> None:
    """Have a `ReasonerGrammarBackend` make guarded wrappers, unless it has a kind of its own."""
    spellings = functools.lru_cache(maxsize=4)(functools.partial(Spellings, tokenizer))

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
            banned = spellings(self.decode([*start, last])).completing(self._output)
            if self._output[len(self._output) - len(start) :] == start:
                banned.discard(last)
            self.token_filter_fn(vocab_mask, banned, idx, False, reset_vocab_mask=False)

    if backend._grammar_object_cls is ReasonerGrammarObject:
        backend._grammar_object_cls = Guarded
