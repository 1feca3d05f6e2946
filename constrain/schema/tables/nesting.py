"""Keeps the depth that the masks allow within the depth that final validation can read."""

import sys
from dataclasses import replace

from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.source.loading import Source
from constrain.schema.tables.options import Options

_PYDANTIC_DEPTH = 200  # Its JSON parser refuses more.
_USUAL_RECURSION_LIMIT = 1000
_FRAMES_PER_LEVEL = 5  # Reading arguments in a style takes the most.


def make_room_to_read(limits: Limits) -> None:
    """Python's JSON parser recurses, and so does nearly all that a caller does with the value."""
    levels = limits.output_depth - DEFAULT_LIMITS.output_depth
    needed = _USUAL_RECURSION_LIMIT + _FRAMES_PER_LEVEL * levels
    if levels > 0 and sys.getrecursionlimit() < needed:
        sys.setrecursionlimit(needed)


def loadable(options: Options, schema: Source | None) -> Options:
    """The options for that schema, which Pydantic loads if it came from a Python type."""
    if schema and schema.convert and options.limits.output_depth > _PYDANTIC_DEPTH:
        return options._replace(limits=replace(options.limits, output_depth=_PYDANTIC_DEPTH))
    return options
