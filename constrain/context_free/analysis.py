"""Which rules are reached, which recur, which are regular, and which can never finish."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from constrain.context_free.form import (
    Alternatives,
    Characters,
    Computed,
    Document,
    Expression,
    Form,
    Literal,
    Reference,
    Repeat,
    Sequence,
    Terminal,
    Token,
    parts_of,
)
from constrain.support.pausing import may_pause

# A regular rule up to this size is copied into each terminal that names it.
LARGEST_COPIED = 200


class _Body:
    """What one rule's body holds."""

    def __init__(self, body: Expression) -> None:
        self.names: dict[str, int] = {}
        """How often each rule occurs, with repetitions written out."""
        self.before_end: set[str] = set()
        self.size = 0
        self.is_text = True
        self._seen: set[Expression] = set()
        self._add(body, 1, True)

    def _add(self, expression: Expression, copies: int, is_last: bool) -> None:
        if isinstance(expression, Reference):
            self.names[expression.name] = self.names.get(expression.name, 0) + copies
            if not is_last:
                self.before_end.add(expression.name)
        elif isinstance(expression, Terminal | Token | Document):
            self.is_text = False
        elif isinstance(expression, Literal):
            self.size += copies * len(expression.text)
        elif isinstance(expression, Characters):
            self.size += copies
        elif isinstance(expression, Sequence):
            for part in expression.parts[:-1]:
                self._add(part, copies, False)
            if expression.parts:
                self._add(expression.parts[-1], copies, is_last)
        elif isinstance(expression, Alternatives):
            for part in expression.parts:
                self._add(part, copies, is_last)
        elif isinstance(expression, Repeat):
            count = max(expression.minimum, expression.maximum or 1)
            self._add(expression.part, copies * count, is_last and expression.maximum == 1)
        else:
            # The size of its automaton is not known yet, and may be any.
            self.size += LARGEST_COPIED + 1
            self._add_computed(expression)

    def _add_computed(self, expression: Expression) -> None:
        if isinstance(expression, Reference):
            self.names.setdefault(expression.name, 0)
            self.before_end.add(expression.name)
        elif expression not in self._seen:
            self._seen.add(expression)
            for part in parts_of(expression):
                self._add_computed(part)


class Analysis(NamedTuple):
    groups: list[list[str]]
    """The rules that the start reaches. Those of a group reach each other, and no later one."""
    callers: dict[str, list[str]]
    regular: set[str]
    """Those that hold only text, and recur only at their very end."""
    sizes: dict[str, int]
    """Of those regular rules that name only small ones."""

    def is_small(self, name: str) -> bool:
        return self.sizes.get(name, LARGEST_COPIED + 1) <= LARGEST_COPIED


def analyse(form: Form) -> Analysis:
    surveys: dict[str, _Body] = {}

    def called(name: str) -> Iterator[str]:
        may_pause()
        surveys[name] = _Body(form.rules[name].body)
        return iter(surveys[name].names)

    found = Analysis(_components(form.start, called), {name: [] for name in surveys}, set(), {})
    for group in found.groups:
        members = set(group)
        size, is_regular, is_whole = 0, True, True
        for name in group:
            survey = surveys[name]
            size += survey.size
            is_regular &= survey.is_text and members.isdisjoint(survey.before_end)
            for other, copies in survey.names.items():
                found.callers[other].append(name)
                if other not in members:
                    is_regular &= other in found.regular
                    is_whole &= copies == 0 or found.is_small(other)
                    size += copies * found.sizes.get(other, 0)
        if is_regular:
            found.regular.update(group)
        if is_regular and is_whole:
            found.sizes.update(dict.fromkeys(group, size))
    return found


def _components(start: str, called: Callable[[str], Iterator[str]]) -> list[list[str]]:
    """The strongly connected components, by the path-based algorithm."""
    groups = []
    places, finished = {start: 0}, set()
    open_names, boundaries, path = [start], [0], [(start, called(start))]
    while path:
        name, others = path[-1]
        for other in others:
            if other not in places:
                places[other] = len(open_names)
                boundaries.append(len(open_names))
                open_names.append(other)
                path.append((other, called(other)))
                break
            while other not in finished and boundaries[-1] > places[other]:
                boundaries.pop()
        else:
            path.pop()
            if boundaries[-1] == places[name]:
                groups.append(open_names[boundaries.pop() :])
                del open_names[places[name] :]
                finished.update(groups[-1])
    return groups


class Productivity:
    """Whether an expression has any text. `has_text` says so of those that are automata."""

    def __init__(
        self, form: Form, analysis: Analysis, has_text: Callable[[Computed | Terminal], bool]
    ) -> None:
        self._has_text = has_text
        self.rules: set[str] = set()
        waiting = dict.fromkeys(name for group in reversed(analysis.groups) for name in group)
        while waiting:
            name, _ = waiting.popitem()
            may_pause()
            if name not in self.rules and self.of(form.rules[name].body):
                self.rules.add(name)
                # Those that are still waiting keep their turn.
                waiting.update(dict.fromkeys(analysis.callers[name]))

    def of(self, expression: Expression) -> bool:
        if isinstance(expression, Reference):
            return expression.name in self.rules
        if isinstance(expression, Literal | Token | Document):
            return True
        if isinstance(expression, Sequence):
            return all(map(self.of, expression.parts))
        if isinstance(expression, Alternatives):
            return any(map(self.of, expression.parts))
        if isinstance(expression, Repeat):
            return expression.minimum == 0 or self.of(expression.part)
        if isinstance(expression, Characters):
            return any(first < 0xD800 or last >= 0xE000 for first, last in expression.ranges)
        return self._has_text(expression)
