"""Sets of strings, named by the patterns, formats and lists that they are inside or outside of.

Automata are cached for the whole process. The core keys its masks by them, so a pattern that many
schemas have is worked out once.
"""

import re
from collections.abc import Hashable
from typing import Literal, NamedTuple, TypeVar

from constrain.core._native import UNBOUNDED, Dfa, TextRule
from constrain.regex.characters import CharacterClass, property_search
from constrain.regex.formats import FORMATS
from constrain.regex.syntax import parse
from constrain.regex.translation import automaton
from constrain.regex.tree import Pattern
from constrain.support.caching import cached
from constrain.support.work import Work

_SURROGATE = re.compile("[\ud800-\udfff]")
_EVERY_STRING = Dfa.of_strings([], 1).complement()

# A pattern is parsed at one unit a character. An escape may stand for hundreds of ranges, and those
# of a property are found by trying every character. Other cases are found by trying every cased
# letter, at two units for each in the class and twenty for each range.
_WORK_PER_PATTERN = 20
_WORK_PER_ESCAPE = 500
_WORK_PER_PROPERTY = 12_000
_WORK_PER_FOLDED_CLASS = 300
_MOST_WORK_PER_FOLDED_SET = 6000

Built = TypeVar("Built", Dfa, TextRule)


class Atom(NamedTuple):
    """A `pattern` matches anywhere in a string, and a `whole` one from start to end."""

    kind: Literal["pattern", "whole", "format", "strings"]
    source: str | frozenset[str]
    leads: tuple[str, ...] = ("",)
    """One of these comes before the text that a pattern matches."""


Language = tuple[tuple[Atom, bool], ...]
"""The strings that are inside each atom paired with True, and outside each paired with False."""


def writable(text: str) -> bool:
    """Whether the text has no lone surrogate, and so can be part of a document."""
    return text.isascii() or not _SURROGATE.search(text)


@cached(lambda _, source: 200 * len(source))
def parsed(source: str) -> Pattern:
    return parse(source)


# A step of the core keeps at most two bytes.
@cached(lambda dfa, atom, *_: dfa.steps + 100 * len(atom.source))
def _atom_automaton(atom: Atom, outer: bool, max_states: int) -> Dfa:
    if not isinstance(atom.source, str):
        return Dfa.of_strings(list(filter(writable, atom.source)), max_states)
    if atom.kind == "format":
        known = FORMATS[atom.source]
        pattern = parse(known.outer if outer else known.inner, ecma_only=True)
    else:
        pattern = parsed(atom.source)
    max_states *= len(atom.leads)  # until it is minimized, each lead has states of its own
    whole = atom.kind != "pattern"
    return automaton(pattern, whole=whole, outer=outer, max_states=max_states, leads=atom.leads)


@cached(lambda dfa, *_: dfa.steps)
def _complement(dfa: Dfa) -> Dfa:
    return dfa.complement()


@cached(lambda dfa, *_: dfa.steps)
def _intersection(left: Dfa, right: Dfa, max_states: int) -> Dfa:
    return left.intersection(right, max_states)


@cached(lambda rule, *_: 2 * rule.steps)
def _text_rule(dfa: Dfa, minimum: int, maximum: int, max_states: int) -> TextRule:
    return TextRule(dfa, minimum, maximum, max_states)


def _longest(atom: Atom) -> int:
    return (atom.kind == "format" and FORMATS[str(atom.source)].max_length) or UNBOUNDED


def _class_work(written: CharacterClass, properties: int) -> int:
    work = _WORK_PER_ESCAPE * len(written.escapes)
    if "i" in written.flags:
        size = sum(last - first for first, last in written.ranges) + 10 * len(written.ranges)
        work += _WORK_PER_FOLDED_CLASS + min(2 * size, _MOST_WORK_PER_FOLDED_SET)
        work += _MOST_WORK_PER_FOLDED_SET * properties
    return work


class Languages:
    """The automata of one compilation.

    It pays once for each, cached or not, so that a schema's fate does not depend on earlier ones.
    """

    def __init__(self, max_states: int, work: Work) -> None:
        self._max_states = max_states
        self._work = work
        self._paid: set[Hashable] = set()
        self._doubts: dict[str, tuple[str, ...]] = {}
        self._atoms: dict[tuple[Atom, bool], Dfa] = {}

    def check_pattern(self, source: str) -> tuple[str, ...]:
        """Raises if it is malformed. Pays for all that Python does with it, and gives warnings."""
        if source in self._doubts:
            return self._doubts[source]
        self._work.charge(_WORK_PER_PATTERN + len(source))
        pattern = parsed(source)
        self._doubts[source] = pattern.doubts
        for written in pattern.costly_classes:
            names = {name[2:-1] for name in written.escapes if name[0] in "pP"}
            properties = {
                property_search(name, each) for name in names for each in pattern.readings
            }
            if (written, pattern.readings) not in self._paid:
                self._work.charge(_class_work(written, len(names)))
            self._work.charge(_WORK_PER_PROPERTY * len(properties - self._paid))
            self._paid.update(((written, pattern.readings), *properties))
        return pattern.doubts

    def automaton(self, language: Language, *, outer: bool) -> Dfa:
        """The strings that are surely in the language, or with `outer` all those that may be."""
        common = _EVERY_STRING
        for atom, inside in language:
            self._work.charge()
            if inside:
                dfa = self._atom(atom, outer)
            elif outer and _longest(atom) < UNBOUNDED:
                continue
            else:
                dfa = self._pay(_complement(self._atom(atom, not outer)))
            if common is not _EVERY_STRING:
                dfa = self._pay(_intersection(common, dfa, self._max_states))
            common = dfa
        return common

    def text_rule(self, language: Language, minimum: int, maximum: int) -> TextRule:
        """The strings to generate for a language and a range of lengths."""
        dfa = _EVERY_STRING
        if language:
            dfa = self.automaton(language, outer=False)
            maximum = min([maximum, *(_longest(atom) for atom, inside in language if inside)])
        return self._pay(_text_rule(dfa, minimum, maximum, self._max_states))

    def surely_in(self, language: Language, text: str) -> bool:
        self._charge_for_matching(language, text)
        return writable(text) and all(self._surely(*side, text) for side in language)

    def may_be_in(self, language: Language, text: str) -> bool:
        self._charge_for_matching(language, text)
        return not writable(text) or not any(
            self._surely(atom, not inside, text) for atom, inside in language
        )

    def _charge_for_matching(self, language: Language, text: str) -> None:
        self._work.charge(1 + len(language), steps=len(language) * len(text))

    def _surely(self, atom: Atom, inside: bool, text: str) -> bool:
        if not isinstance(atom.source, str):
            return (text in atom.source) == inside
        if inside:
            return len(text) <= _longest(atom) and self._atom(atom, False).matches(text)
        return not self._atom(atom, True).matches(text)

    def _atom(self, atom: Atom, outer: bool) -> Dfa:
        if (atom, outer) not in self._atoms:
            if atom.kind in ("pattern", "whole"):
                self.check_pattern(str(atom.source))
            self._atoms[atom, outer] = self._pay(_atom_automaton(atom, outer, self._max_states))
        return self._atoms[atom, outer]

    def _pay(self, built: Built) -> Built:
        if built not in self._paid:
            self._paid.add(built)
            self._work.charge(steps=built.steps)
        return built
