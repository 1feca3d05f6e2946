"""Terminals with a lazy quantifier, which mean what they do in Python's Lark.

That joins the parts of a terminal into one pattern, and takes the match that `re` finds first. So
`"/*" /.*?/ "*/"` ends at the first `*/`, although the quantifier's own pattern has no end.
"""

from dataclasses import replace
from functools import cache

from constrain.context_free.form import (
    Alternatives,
    Characters,
    Complement,
    Expression,
    FirstMatch,
    Intersection,
    Literal,
    Pattern,
    Place,
    Repeat,
    Sequence,
    parts_of,
)
from constrain.errors import SchemaError
from constrain.regex import tree
from constrain.regex.characters import CharacterClass
from constrain.regex.languages import Languages, parsed
from constrain.support.work import Work

# Longer than any text. Python's `re` gives such a width to a pattern without a bound.
_ENDLESS = 2**64
_WORK_PER_PART = 4


class FirstMatches:
    """Terminals share their parts, so what is known of each is kept."""

    def __init__(self) -> None:
        self._is_lazy = cache(self._find_lazy)
        self._is_plain = cache(self._find_plain)
        self._marked = cache(self._mark)

    def marked(self, part: Expression, place: Place) -> Expression:
        """A terminal's part, with a `FirstMatch` around all of it that can be one pattern."""
        return self._marked(part, place) if self._is_lazy(part) else part

    def _mark(self, part: Expression, place: Place) -> Expression:
        if self._is_plain(part):
            return FirstMatch(part, place)
        if isinstance(part, Repeat | Complement):
            return replace(part, part=self.marked(part.part, place))
        assert isinstance(part, Sequence | Alternatives | Intersection)
        return replace(part, parts=tuple(self.marked(one, place) for one in part.parts))

    def _find_lazy(self, part: Expression) -> bool:
        if not isinstance(part, Pattern):
            return any(map(self._is_lazy, parts_of(part)))
        try:
            return parsed(part.source).has_lazy_repeat
        except SchemaError:  # It is reported, with its place, if the terminal is used.
            return False

    def _find_plain(self, part: Expression) -> bool:
        if isinstance(part, Sequence | Alternatives | Repeat):
            return all(map(self._is_plain, parts_of(part)))
        return isinstance(part, Literal | Characters | Pattern)


def joined(part: Expression, languages: Languages, work: Work) -> tree.Tree:
    """The part of a `FirstMatch` as one pattern."""
    work.charge(_WORK_PER_PART)
    if isinstance(part, Pattern):
        languages.check_pattern(part.source)
        work.charge(len(part.source))
        return parsed(part.source)
    if isinstance(part, Literal):
        work.charge(len(part.text))
        return tree.Sequence(tuple(CharacterClass(((one, one),)) for one in map(ord, part.text)))
    if isinstance(part, Characters):
        return CharacterClass(part.ranges)
    parts = [joined(one, languages, work) for one in parts_of(part)]
    if isinstance(part, Repeat):
        return tree.Repeat(parts[0], part.minimum, part.maximum)
    if isinstance(part, Sequence):
        return tree.Sequence(tuple(parts))
    # Lark tries the longest alternative first.
    return tree.Alternation(tuple(sorted(parts, key=_widths, reverse=True)))


def _widths(part: tree.Tree) -> tuple[int, int]:
    """The most characters that it matches, and the fewest."""
    if isinstance(part, tree.Pattern):
        return _widths(part.tree)
    if isinstance(part, tree.Repeat):
        most, least = _widths(part.part)
        times = _ENDLESS if part.maximum is None else part.maximum
        return min(most * times, _ENDLESS), least * part.minimum
    if isinstance(part, tree.Sequence):
        each = list(map(_widths, part.parts))
        return min(sum(most for most, _ in each), _ENDLESS), sum(least for _, least in each)
    if isinstance(part, tree.Alternation):
        each = list(map(_widths, part.branches))
        return max(most for most, _ in each), min(least for _, least in each)
    return (1, 1) if isinstance(part, CharacterClass) else (0, 0)
