"""Finds references that lead back to themselves without entering the value.

Validation would follow such a loop for ever, even where it has no say in which values are valid.
"""

from graphlib import CycleError, TopologicalSorter

from constrain.errors import InvalidSchema
from constrain.schema.normal_form.form import Formula
from constrain.schema.places import Place, pointer

_IN_PLACE = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependencies", "dependentSchemas"}
)


class Loops:
    def __init__(self) -> None:
        self._targets: dict[Formula, dict[Formula, Place]] = {}

    def note(self, source: Formula, place: Place, target: Formula) -> bool:
        """Takes a reference at `place` within `source`. Says if both apply to the same value."""
        keyword = source.place
        while place and place is not source.place:
            if place[1] not in _IN_PLACE:
                return False
            keyword, place = place[:2], place[0]
        self._targets.setdefault(source, {})[target] = keyword
        return True

    def check(self) -> None:
        graph = self._targets
        if any(target in graph for targets in graph.values() for target in targets):
            try:
                TopologicalSorter(graph).prepare()
            except CycleError as error:
                target, source, *_ = error.args[1]
                place = pointer(graph[source][target])
                raise InvalidSchema("references loop without reading anything", place) from None
