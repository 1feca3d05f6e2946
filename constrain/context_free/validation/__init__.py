"""Final validation of a grammar or a structural tag.

A parser of its own reads the form. It shares only the automata of single terminals with the masks,
and within a tag asks them about the order of keys and whitespace. Its work may grow no faster than
the text. Where a grammar is too ambiguous for that, the core reads it, and its verdict stands.
"""

from constrain.context_free.form import Form
from constrain.context_free.validation.faults import LeftGrammar
from constrain.context_free.validation.leaves import Leaves
from constrain.context_free.validation.parser import Parser
from constrain.context_free.validation.recognition import recognize
from constrain.context_free.validation.rows import TooAmbiguous
from constrain.errors import LimitExceeded

__all__ = ["Leaves", "LeftGrammar", "check_text"]


def check_text(form: Form, leaves: Leaves, text: str) -> None:
    parser = Parser(form, leaves, text)
    try:
        if not parser.accepts():
            raise parser.farthest.fault()
    except (TooAmbiguous, LimitExceeded):  # The second is for a document that takes too long.
        if (offset := recognize(leaves, text)) is not None:
            parser.farthest.note(offset, tuple)
            raise parser.farthest.fault() from None
