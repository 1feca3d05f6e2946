"""xgrammar and llguidance, as logits processors."""

import json
from collections.abc import Sequence
from typing import Any

import llguidance.hf
import xgrammar.contrib.hf

from benchmarks.guidance import Guidance
from benchmarks.scripted import Script


class Peers:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer)
        self.compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))

    def xgrammar(self, batch: Sequence[Script]) -> Any:
        return xgrammar.contrib.hf.LogitsProcessor(list(map(self._compiled, batch)))

    def llguidance(self, batch: Sequence[Script]) -> Guidance:
        return Guidance(self._vocabulary, [{"schema": one.schema} for one in batch])

    def allow(self, script: Script) -> bool:
        """Whether the masks of both allow its text."""
        try:
            matcher = xgrammar.GrammarMatcher(self._compiled(script))
        except RuntimeError:
            return False
        tokens = [*self._tokenizer.encode(script.text), self._tokenizer.eos_token_id]
        [other] = self.llguidance([script]).matchers
        return all(
            matcher.accept_token(token)
            and other.compute_logit_bias()[token]
            and other.consume_token(token)
            for token in tokens
        )

    def _compiled(self, script: Script) -> Any:
        return self.compiler.compile_json_schema(json.dumps(script.schema))
