"""What the plugin and the logits processor share."""

import logging
from typing import Any

from constrain.integrations.requests import ServedTokenizer
from constrain.vocabulary import token_list

CONFLICTS = ("repetition_detection", "trace_decode_token_ids")
"""Sampling parameters that can end or overrule a document behind the mask's back."""

# vLLM configures only the loggers under its own name.
logger = logging.getLogger("vllm.constrain")


def served_tokenizer(tokenizer: Any, model_config: Any, size: int) -> ServedTokenizer:
    ends = token_list(model_config.try_get_generation_config().get("eos_token_id"))
    eos = getattr(tokenizer, "eos_token_id", None)
    return ServedTokenizer(unwrapped(tokenizer), size, [eos, *ends])


def unwrapped(tokenizer: Any) -> Any:
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)
