"""What the stages of one compilation share."""

from dataclasses import dataclass

from constrain.errors import LimitExceeded
from constrain.limits import Limits
from constrain.schema.form import Formulas, Place, pointer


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
        self.formulas = Formulas()
        self.narrowings: dict[Narrowing, None] = {}
        self.work_left = limits.work

    def narrow(self, place: Place, reason: str) -> None:
        self.narrowings[Narrowing(pointer(place), reason)] = None

    def spend(self, work: int) -> None:
        """Count work, in units of a few microseconds, and stop when there is too much."""
        self.work_left -= work
        if self.work_left < 0:
            raise LimitExceeded(
                f"the schema takes more than Limits.work ({self.limits.work:,}) to compile"
            )
