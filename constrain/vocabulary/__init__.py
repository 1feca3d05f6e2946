"""The bytes that each token of a tokenizer stands for."""

from constrain.vocabulary.shared import byte_vocabulary, shared_vocabulary
from constrain.vocabulary.vocabulary import (
    Vocabulary,
    contents,
    marker_names,
    token_bytes,
    token_list,
    token_mask,
    tokens_of,
    with_markers,
)

__all__ = [
    "Vocabulary",
    "byte_vocabulary",
    "contents",
    "marker_names",
    "shared_vocabulary",
    "token_bytes",
    "token_list",
    "token_mask",
    "tokens_of",
    "with_markers",
]
