"""Structured LLM output: token masks that always agree with final validation."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from constrain.core.masking import allocate_mask, apply_mask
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
from constrain.grammar.compiling import (
    compile,
    compile_choice,
    compile_grammar,
    compile_regex,
    compile_structural_tag,
    compile_tools,
)
from constrain.grammar.constraints import Choice, ContextFree, Regex, Sql, Tools
from constrain.grammar.grammar import Grammar
from constrain.grammar.matcher import Matcher, fill_masks, mask_logits
from constrain.limits import Limits
from constrain.replies.calls.detection import call_format
from constrain.replies.reading.validation import Reply, ToolCall
from constrain.schema.source.loading import json_schema
from constrain.schema.source.quote import Quote
from constrain.stored_version1 import OldModules as _OldModules
from constrain.vocabulary import Vocabulary

if TYPE_CHECKING:
    from constrain.generation.classification import classify
    from constrain.generation.engine import Engine
    from constrain.generation.functions import generate, stream
    from constrain.generation.outputs.results import Result
    from constrain.integrations.transformers.processor import LogitsProcessor

# These load torch and transformers, which takes seconds.
_HOMES = {
    "Engine": "generation.engine",
    "LogitsProcessor": "integrations.transformers.processor",
    "Result": "generation.outputs.results",
    "classify": "generation.classification",
    "generate": "generation.functions",
    "stream": "generation.functions",
}

__all__ = [
    "Choice",
    "ConstrainError",
    "ContextFree",
    "Engine",
    "Grammar",
    "InvalidOutput",
    "InvalidSchema",
    "LimitExceeded",
    "Limits",
    "LogitsProcessor",
    "Matcher",
    "Quote",
    "Regex",
    "Reply",
    "Result",
    "Sql",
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
    "json_schema",
    "mask_logits",
    "stream",
]

# First, or a folder of stale bytecode would pass for the old package of its name.
sys.meta_path.insert(0, _OldModules())


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"constrain.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'constrain' has no attribute {name!r}")
