"""Constrained decoding with Hugging Face transformers."""

from constrain.integrations.transformers.generation import generate
from constrain.integrations.transformers.processor import LogitsProcessor
from constrain.integrations.transformers.results import Result

__all__ = ["LogitsProcessor", "Result", "generate"]
