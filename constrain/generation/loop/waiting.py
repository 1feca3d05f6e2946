"""The rows that have no place yet, and whose turn it is."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from constrain.generation.loop.rows import Caller, Row


class Waiting:
    """The caller with the fewest places goes first, so a large call does not hold up a small."""

    def __init__(self) -> None:
        self._rows: dict[Caller, deque[Row]] = {}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return (row for rows in self._rows.values() for row in rows)

    def add(self, row: Row) -> None:
        self._rows.setdefault(row.caller, deque()).append(row)

    def put_back(self, rows: Iterable[Row], *, goes_first: bool) -> None:
        """Rows that have begun come before the others of their callers."""
        callers = []
        for row in reversed(list(rows)):
            self._rows.setdefault(row.caller, deque()).appendleft(row)
            callers.append(row.caller)
        moved = {caller: self._rows.pop(caller) for caller in dict.fromkeys(reversed(callers))}
        self._rows = moved | self._rows if goes_first else self._rows | moved

    def next(self, places: Counter[Caller]) -> Row | None:
        """It stays here until it is taken. `places` counts the running rows of each caller."""
        while self._rows:
            idle = next((caller for caller in self._rows if not places[caller]), None)
            row = self._rows[idle or min(self._rows, key=places.__getitem__)][0]
            if row.is_wanted:
                return row
            self.take(row)
        return None

    def take(self, row: Row) -> None:
        self._rows[row.caller].remove(row)
        if not self._rows[row.caller]:
            del self._rows[row.caller]


def places_of(rows: Iterable[Row]) -> Counter[Caller]:
    return Counter([row.caller for row in rows])


def is_owed_a_place(row: Row, places: Counter[Caller]) -> bool:
    """Whether some other caller has so many that it should give one up."""
    return max(places.values(), default=0) > places[row.caller] + 1


def may_join(row: Row, places: Counter[Caller]) -> bool:
    """A caller that may have made a pass fail shares the next with nobody."""
    others = [caller for caller in places if caller is not row.caller and places[caller]]
    return not (others and (row.caller.is_suspect or others[0].is_suspect))
