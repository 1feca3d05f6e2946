"""Sets of strings, named by the patterns, formats and lists that they are inside or outside of.

Automata are cached for the whole process. The core keys its masks by them, so a pattern that many
schemas have is worked out once.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from constrain.core._native import UNBOUNDED, Dfa, TextRule
from constrain.regex.formats import FORMATS
from constrain.regex.syntax import Pattern, parse
from constrain.regex.translation import automaton

_CACHED = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")


class Atom(NamedTuple):
    """A `pattern` matches anywhere in a string, and a `whole` one from start to end."""

    kind: Literal["pattern", "whole", "format", "strings"]
    source: str | frozenset[str]


Language = tuple[tuple[Atom, bool], ...]
"""The strings that are inside each atom paired with True, and outside each paired with False."""


def writable(text: str) -> bool:
    """Whether the text has no lone surrogate, and so can be part of a document."""
    return text.isascii() or not _SURROGATE.search(text)


@lru_cache(maxsize=_CACHED)
def parsed(source: str) -> Pattern:
    return parse(source)


@lru_cache(maxsize=_CACHED)
def _atom_automaton(atom: Atom, outer: bool, max_states: int) -> Dfa:
    if not isinstance(atom.source, str):
        return Dfa.of_strings(list(filter(writable, atom.source)), max_states)
    if atom.kind == "format":
        known = FORMATS[atom.source]
        pattern = parse(known.outer if outer else known.inner, ecma_only=True)
    else:
        pattern = parsed(atom.source)
    return automaton(pattern, whole=atom.kind != "pattern", outer=outer, max_states=max_states)


def _longest(atom: Atom) -> int:
    return (atom.kind == "format" and FORMATS[str(atom.source)].max_length) or UNBOUNDED


@lru_cache(maxsize=_CACHED)
def language_automaton(language: Language, outer: bool, max_states: int) -> Dfa:
    """The strings that are surely in the language, or with `outer` all those that may be."""
    if not language:
        return Dfa.of_strings([], 1).complement()
    if len(language) > 1:
        left = language_automaton(language[:-1], outer, max_states)
        return left.intersection(language_automaton(language[-1:], outer, max_states), max_states)
    atom, inside = language[0]
    if inside:
        return _atom_automaton(atom, outer, max_states)
    if outer and _longest(atom) < UNBOUNDED:
        return language_automaton((), outer, max_states)
    return _atom_automaton(atom, not outer, max_states).complement()


@lru_cache(maxsize=_CACHED)
def text_rule(language: Language, minimum: int, maximum: int, max_states: int) -> TextRule:
    """The strings to generate for a language and a range of lengths."""
    maximum = min([maximum, *(_longest(atom) for atom, inside in language if inside)])
    return TextRule(language_automaton(language, False, max_states), minimum, maximum, max_states)


def surely_in(language: Language, text: str, max_states: int) -> bool:
    if not writable(text):
        return False
    for atom, inside in language:
        if not isinstance(atom.source, str):
            holds = (text in atom.source) == inside
        elif inside:
            fits = len(text) <= _longest(atom)
            holds = fits and _atom_automaton(atom, False, max_states).matches(text)
        else:
            holds = not _atom_automaton(atom, True, max_states).matches(text)
        if not holds:
            return False
    return True


def may_be_in(language: Language, text: str, max_states: int) -> bool:
    return not any(surely_in(((atom, not inside),), text, max_states) for atom, inside in language)
