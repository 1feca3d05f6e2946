"""Constrained decoding with Hugging Face transformers."""

from constrain.integrations.transformers.classification import classify
from constrain.integrations.transformers.generation import generate
from constrain.integrations.transformers.processor import LogitsProcessor
from constrain.integrations.transformers.results import Result
from constrain.integrations.transformers.streaming import stream

__all__ = ["LogitsProcessor", "Result", "classify", "generate", "stream"]
