"""The bytes that each token of a tokenizer stands for."""

from constrain.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
