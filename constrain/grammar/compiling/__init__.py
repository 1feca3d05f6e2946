"""The entry points that make a `Grammar`."""

from constrain.grammar.compiling.dispatch import compile, compile_continuation
from constrain.grammar.compiling.structural_tags import compile_structural_tag
from constrain.grammar.compiling.texts import compile_choice, compile_grammar, compile_regex
from constrain.grammar.compiling.tools import compile_tools

__all__ = [
    "compile",
    "compile_choice",
    "compile_continuation",
    "compile_grammar",
    "compile_regex",
    "compile_structural_tag",
    "compile_tools",
]
