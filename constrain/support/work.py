"""The one meter for what a schema or a grammar may cost.

Work is counted and not timed, so that an input has the same fate on every machine. One unit is
about a call of a small Python function: two or three microseconds. Most of it is charged in a few
places that all else passes through: reading a schema, making a formula, handling a shape and
building an automaton. Other code charges only for a loop that passes through none of them.
"""

from constrain.errors import LimitExceeded
from constrain.support.pausing import may_pause

MEMBERS_PER_UNIT = 16
"""So many members of a collection can be hashed, copied or compared in one unit."""
STEPS_PER_UNIT = 64
"""The core takes so many of the steps that it counts in one unit. So do characters of a text."""
_UNITS_BETWEEN_PAUSES = 400  # About a millisecond.


class Work:
    """The two words are for the error, as in "the schema takes more than ... to compile"."""

    __slots__ = ("_next_pause", "_subject", "_verb", "done", "limit")

    def __init__(self, limit: int, subject: str, verb: str) -> None:
        self.limit = limit
        self.done = 0
        self._next_pause = _UNITS_BETWEEN_PAUSES
        self._subject = subject
        self._verb = verb

    def charge(self, units: int = 1, members: int = 0, steps: int = 0) -> None:
        self.done += units
        if members or steps:
            self.done += members // MEMBERS_PER_UNIT + steps // STEPS_PER_UNIT
        if self.done > self.limit:
            raise LimitExceeded(
                f"the {self._subject} takes more than Limits.work ({self.limit:,}) to {self._verb}"
            )
        if self.done > self._next_pause:
            self._next_pause = self.done + _UNITS_BETWEEN_PAUSES
            may_pause()
