"""Guesses at the next tokens of outputs. `core/drafts/drafter.hpp` has the idea."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from constrain.core import _native
from constrain.grammar.grammar import Grammar, automaton_of, description_of
from constrain.grammar.matcher import Matcher
from constrain.vocabulary import marker_names, token_bytes, tokens_of

Draft = tuple[list[int], list[float], float]
"""Its tokens, the chance that the model chooses each and all before it, and the seconds taken."""

_LONGEST_PROMPT = 200_000  # Reading so many characters takes about a millisecond.

_guides: WeakKeyDictionary[Grammar, _native.DraftGuide] = WeakKeyDictionary()


class Drafter(_native.Drafter):
    """Follows one output of any grammar. Tell it of the output so far with `catch_up`.

    Drafters with the same `habits` learn from each other's outputs, and belong to one thread. The
    time that a reply takes could betray another's text, so only one caller's rows may share them.
    """

    __slots__ = ()

    def __init__(self, grammar: Grammar, prompt: str, habits: _native.Habits | None = None) -> None:
        text = prompt[-_LONGEST_PROMPT:].encode(errors="replace")
        super().__init__(_guides.get(grammar) or _new_guide(grammar), text, habits)


def draft_all(
    drafters: Sequence[Drafter | None],
    matchers: Sequence[Matcher | None],
    *,
    most: Sequence[int],
    least_chance: float,
) -> list[Draft]:
    """For each row, tokens that its matcher would accept. It lets go of the GIL meanwhile.

    A matcher must have taken the tokens that its drafter has. With None for either, there are none.
    """
    return _native.draft_all(drafters, matchers, most, least_chance)


def _new_guide(grammar: Grammar) -> _native.DraftGuide:
    description = description_of(grammar)
    keys = list(_declared_keys([source.document for source in description.schemas]))
    is_document = description.layout.is_document and description.layout.turn is None
    vocabulary = grammar.vocabulary
    indented = tokens_of(vocabulary, b'\n    "')
    parts_indents = not indented or token_bytes(vocabulary, indented[-1], 1) != b'"'
    guide = _guides[grammar] = _native.DraftGuide(
        automaton_of(grammar), keys, marker_names(vocabulary), parts_indents, is_document
    )
    return guide


def _declared_keys(schemas: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """Each list of keys as JSON, with the name of the property or definition that has it."""
    unread: list[tuple[str, Any]] = [("", one) for one in reversed(schemas)]
    while unread:
        name, value = unread.pop()
        inner = [(name, one) for one in value] if isinstance(value, list) else []
        for keyword, member in value.items() if isinstance(value, dict) else ():
            if keyword in ("properties", "$defs", "definitions") and isinstance(member, dict):
                keys = [_as_json(key).encode(errors="replace").decode() for key in member]
                inner += zip(keys, member.values(), strict=True)
                if keyword == "properties":
                    yield name, keys
            elif isinstance(member, dict | list):
                inner.append((name, member))
        unread += reversed(inner)


_as_json = json.JSONEncoder(ensure_ascii=False).encode
