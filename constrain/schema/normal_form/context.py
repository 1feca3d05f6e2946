"""What the stages of one compilation share."""

from dataclasses import dataclass

from constrain.core._native import NumberRule
from constrain.limits import Limits
from constrain.regex.languages import Languages
from constrain.schema.normal_form.form import Formulas, NumberShape, Shape, bulk
from constrain.schema.places import Place, pointer
from constrain.schema.warning import warn
from constrain.support.work import Work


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
        self.work = Work(limits.work, "schema", "compile")
        self.formulas = Formulas(self.work)
        self.narrowings: dict[Narrowing, None] = {}
        self.languages = Languages(limits.pattern_states, self.work)
        self.number_rules: dict[NumberShape, NumberRule] = {}
        self._warned: set[str] = set()

    def narrow(self, place: Place, reason: str) -> None:
        where = pointer(place)
        self.work.charge(1 + where.count("/"), steps=len(where))
        self.narrowings[Narrowing(where, reason)] = None

    def warn_once(self, message: str, place: Place) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(f"{message} (at #{pointer(place)})")

    def handle(self, *shapes: Shape) -> None:
        """Charges for one operation on the shapes, such as intersecting or comparing them."""
        members = 0
        for shape in shapes:  # For one or two shapes, `sum` and `map` take twice as long.
            members += bulk(shape)
        self.work.charge(1 + len(shapes), members)
