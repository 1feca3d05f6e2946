"""What the stages of one compilation share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from constrain.core._native import NumberRule
from constrain.errors import LimitExceeded
from constrain.limits import Limits
from constrain.regex.languages import Languages
from constrain.schema.form import Formula, Formulas, NumberShape, Place, Shape, bulk, pointer
from constrain.schema.warning import warn

if TYPE_CHECKING:
    from constrain.schema.conflicts import Written
    from constrain.schema.keywords import Keywords

_EARLY_WORK = 2000
FEW = 16
"""Where every schema passes, this many members are not worth the time of counting their work."""


@dataclass(frozen=True)
class Narrowing:
    """A place in a schema where only some of the valid values can be generated, and why."""

    pointer: str
    reason: str

    def __str__(self) -> str:
        return f"{self.reason} (at #{self.pointer})"


class Context:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.formulas = Formulas(self.spend)
        self.narrowings: dict[Narrowing, None] = {}
        self.work_left = limits.work
        self.languages = Languages(limits.pattern_states, self.spend)
        self.number_rules: dict[NumberShape, NumberRule] = {}
        self._warned: set[str] = set()
        # The way back from formulas to what was written, for explaining why one has no value.
        self.documents: dict[Formula, Written] = {}
        self.containers: list[Keywords] = []
        self.mistyped: list[tuple[Keywords, str]] = []

    def narrow(self, place: Place, reason: str) -> None:
        where = pointer(place)
        self.spend(4 + where.count("/") + len(where) // 64)
        self.narrowings[Narrowing(where, reason)] = None

    def warn_once(self, message: str, place: Place) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(f"{message} (at #{pointer(place)})")

    def weigh(self, *shapes: Shape) -> int:
        """Their bulk. Reading a large shape is work too, so early on none is large."""
        return sum(map(bulk, shapes)) if self.limits.work - self.work_left > _EARLY_WORK else 0

    def spend(self, work: int) -> None:
        """Count work, in units of a few microseconds, and stop when there is too much."""
        self.work_left -= work
        if self.work_left < 0:
            raise LimitExceeded(
                f"the schema takes more than Limits.work ({self.limits.work:,}) to compile"
            )
