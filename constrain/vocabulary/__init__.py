"""The bytes that each token of a tokenizer stands for."""

from constrain.vocabulary.shared import byte_vocabulary, shared_vocabulary
from constrain.vocabulary.vocabulary import Vocabulary, token_list

__all__ = ["Vocabulary", "byte_vocabulary", "shared_vocabulary", "token_list"]
