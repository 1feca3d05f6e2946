"""Rewrites what other tools write, where it has only one possible meaning, into standard schemas.

This runs before both the compiler and the validator, which therefore read the same documents.
"""

from constrain.schema.rewriting.documents import Rewritten, rewrite, standard_copy

__all__ = ["Rewritten", "rewrite", "standard_copy"]
