"""Structured LLM output: token masks that always agree with final validation."""

import importlib
from typing import TYPE_CHECKING, Any

from constrain.compiler import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
    compile_tools,
)
from constrain.constraints import Choice, ContextFree, Regex, Tools
from constrain.errors import (
    ConstrainError,
    InvalidOutput,
    InvalidSchema,
    LimitExceeded,
    TokenLimitTooSmall,
    UnsatisfiableSchema,
    UnsupportedSchema,
    UnsupportedTokenizer,
)
from constrain.framing.detection import call_format
from constrain.framing.replies import Reply, ToolCall
from constrain.grammar import Grammar
from constrain.limits import Limits
from constrain.masking import allocate_mask, apply_mask
from constrain.matcher import Matcher, fill_masks
from constrain.stored_version1 import provide_old_names as _provide_old_names
from constrain.vocabulary import Vocabulary

if TYPE_CHECKING:
    from constrain.integrations.transformers import (
        LogitsProcessor,
        Result,
        classify,
        generate,
        stream,
    )

__all__ = [
    "Choice",
    "ConstrainError",
    "ContextFree",
    "Grammar",
    "InvalidOutput",
    "InvalidSchema",
    "LimitExceeded",
    "Limits",
    "LogitsProcessor",
    "Matcher",
    "Regex",
    "Reply",
    "Result",
    "TokenLimitTooSmall",
    "ToolCall",
    "Tools",
    "UnsatisfiableSchema",
    "UnsupportedSchema",
    "UnsupportedTokenizer",
    "Vocabulary",
    "allocate_mask",
    "apply_mask",
    "call_format",
    "classify",
    "compile",
    "compile_choice",
    "compile_grammar",
    "compile_regex",
    "compile_structural_tag",
    "compile_tools",
    "fill_masks",
    "generate",
    "stream",
]

_provide_old_names()


def __getattr__(name: str) -> Any:
    # These load torch and transformers, which takes seconds.
    if name in ("LogitsProcessor", "Result", "classify", "generate", "stream"):
        return getattr(importlib.import_module("constrain.integrations.transformers"), name)
    raise AttributeError(f"module 'constrain' has no attribute {name!r}")
