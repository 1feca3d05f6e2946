"""What the masks need to know of a model."""

from collections.abc import Sequence
from typing import Any

from constrain.vocabulary import Vocabulary, shared_vocabulary, token_list


def logits_width(model: Any) -> int:
    return int(model.config.get_text_config(decoder=True).vocab_size)


def context_size(config: Any) -> int | None:
    """None for models without one, such as T5 and Mamba."""
    for name in ("max_position_embeddings", "max_seq_len", "max_target_positions"):
        size = getattr(config, name, None)
        if isinstance(size, int) and size > 0:
            return size
    return None


def model_vocabulary(tokenizer: Any, width: int | None, eos: Sequence[int]) -> Vocabulary:
    """The vocabulary that ends on the tokenizer's EOS and on `eos`, as far as the logits go."""
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    if tokenizer is None:
        raise TypeError("a schema needs a tokenizer; only a compiled Grammar can do without")
    ends = {*eos, *token_list(getattr(tokenizer, "eos_token_id", None))} if eos else set()
    reachable = sorted(token for token in ends if width is None or token < width)
    return shared_vocabulary(tokenizer, size=width, eos=reachable or None)
