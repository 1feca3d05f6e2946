"""Tells the constraints that cover a model's thought themselves."""

import re
from typing import Any

from constrain.grammar.constraints import Choice, ContextFree, Regex, as_constraint
from constrain.grammar.grammar import Grammar, as_written, description_of
from constrain.replies.layout import Turn

_COMMENT = re.compile(r'(?m)^[ \t]*(//|#).*|[ \t](//|#) [^"\n]*$')


def writes_own_thought(schema: Any, turn: Turn) -> bool:
    """Whether it is bare text that has one of the thought's markers. It may be compiled or not."""
    if isinstance(schema, Grammar):
        layout = description_of(schema).layout
        return not (layout.response or layout.format) and names_thought(as_written(schema), turn)
    constraint = as_constraint(schema)
    is_bare = isinstance(constraint, Choice | ContextFree | Regex)
    return is_bare and names_thought(next(iter(vars(constraint).values())), turn)


def names_thought(written: object, turn: Turn) -> bool:
    # A pattern may have escaped the marker.
    text = _COMMENT.sub("", str(written)).replace("\\", "")
    return any(marker in text for marker in turn.markers)
