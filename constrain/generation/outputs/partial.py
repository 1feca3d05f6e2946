"""The value of an output that is still being written."""

import re
from typing import Any

from pydantic_core import from_json

from constrain.grammar.grammar import Grammar
from constrain.grammar.subject import subject_of
from constrain.replies.reading.cursor import NUMBER_BYTES
from constrain.replies.reading.validation import text_gaps

NOTHING: Any = object()
"""No value has begun."""
_ESCAPE = re.compile(r"\\.")


def partial_value(grammar: Grammar, text: str, *, is_whole: bool = False) -> Any:
    """Containers and strings as far as they go. A number shows once it has ended.

    For a grammar that is not one JSON document, it is the text. Reasoning is left out.
    """
    subject = subject_of(grammar)
    if subject.after is not None:
        text = text.partition(subject.after)[2]
    if not subject.is_json:
        gaps = (" ", "") if subject.may_have_space else text_gaps(subject.after)
        return text.removeprefix(next(filter(text.startswith, gaps))) or NOTHING
    # A 1 that becomes 12 would have been a wrong value, and not a part of the right one.
    before = text.rstrip(NUMBER_BYTES.decode())
    is_in_string = _ESCAPE.sub("", text).count('"') % 2
    is_number = not is_in_string and not before.endswith(("tru", "fals"))
    return _parsed(before if is_number and not is_whole else text)


def _parsed(text: str) -> Any:
    try:
        return from_json(text, allow_partial="trailing-strings")
    except ValueError:  # nothing has begun, or it is deeper than the parser goes
        return NOTHING
