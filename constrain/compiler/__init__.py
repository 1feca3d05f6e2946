"""The entry points that make a `Grammar`."""

from constrain.compiler.dispatch import compile, compile_continuation
from constrain.compiler.structural_tags import compile_structural_tag
from constrain.compiler.texts import compile_choice, compile_grammar, compile_regex
from constrain.compiler.tools import compile_tools

__all__ = [
    "compile",
    "compile_choice",
    "compile_continuation",
    "compile_grammar",
    "compile_regex",
    "compile_structural_tag",
    "compile_tools",
]
