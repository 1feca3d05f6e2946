"""llguidance's masks in transformers' loop, as the peer in the benchmarks of answers."""

from collections.abc import Sequence
from typing import Any

import torch

import constrain


def _closed(schema: Any) -> Any:
    """What `extra_keys=False` does, so that both engines allow the same keys."""
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if properties := schema.get("properties"):
        closed["properties"] = {name: _closed(one) for name, one in properties.items()}
        closed.setdefault("additionalProperties", False)
    return closed


class Guidance:
    """llguidance's masks, as a logits processor."""

    def __init__(self, tokenizer: Any, cases: Sequence[dict[str, Any]]) -> None:
        from llguidance import LLMatcher

        grammars = (LLMatcher.grammar_from_json_schema(_closed(case["schema"])) for case in cases)
        self.matchers = [LLMatcher(tokenizer, grammar, log_level=0) for grammar in grammars]
        self._has_begun = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask

        mask = allocate_token_bitmask(*scores.shape)
        for row, matcher in enumerate(self.matchers):
            if self._has_begun and not matcher.is_stopped():
                matcher.consume_token(int(input_ids[row, -1]))
            fill_next_token_bitmask(matcher, mask, row)
        self._has_begun = True
        constrain.apply_mask(scores, mask)
        return scores
