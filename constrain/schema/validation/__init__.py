"""Final validation: a second opinion on every output, sharing no code with the compiler."""

from constrain.schema.validation.patterns import matches_whole
from constrain.schema.validation.validator import Validator, explain_invalid_schema

__all__ = ["Validator", "explain_invalid_schema", "matches_whole"]
