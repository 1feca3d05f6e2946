"""The bytes that each token of a tokenizer stands for."""

from constrain.vocabulary.shared import shared_vocabulary
from constrain.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary", "shared_vocabulary"]
