"""The core's own verdict on a text."""

import time

from constrain.context_free.validation.leaves import Leaves
from constrain.errors import LimitExceeded
from constrain.support.pausing import may_pause

# A text that the masks allowed took them more work than it takes here, so only a hostile one that
# came from elsewhere meets these.
_SECONDS, _SECONDS_A_CHARACTER = 30, 0.01
_BYTES, _BYTES_A_CHARACTER = 2**29, 2**16


def recognize(leaves: Leaves, text: str) -> int | None:
    """None if the text is valid, or else the offset at which it leaves the grammar."""
    deadline = time.thread_time() + _SECONDS + _SECONDS_A_CHARACTER * len(text)
    recognizer = leaves.recognizer()
    for offset, character in enumerate(text):
        may_pause()
        if time.thread_time() > deadline or recognizer.bytes > _BYTES + _BYTES_A_CHARACTER * offset:
            raise LimitExceeded("the grammar is too ambiguous for this text to be checked")
        for terminal in recognizer.expected_tokens() if leaves.tokens else ():
            for length in leaves.token_lengths(leaves.tokens[terminal], text, offset):
                recognizer.note_token(terminal, length)
        if not recognizer.read(ord(character)):
            return offset
    return None if recognizer.is_complete() else len(text)
