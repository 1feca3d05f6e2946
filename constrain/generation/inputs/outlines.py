"""A schema in a few words: its keys, with what a model cannot guess from their names.

A small model that is shown a whole schema copies from it. Even the labels of an optional key tempt
it to give one where the text has none, so those are left to the masks.
"""

import json
from collections.abc import Iterator
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012

from constrain.regex.syntax import without_dialect
from constrain.schema.branches import listed, parts, resolver_within

LONGEST_PATTERN = 120
"""Longer ones spell out a type such as a URL or a date, and would tell a model nothing."""
_MOST_LABELS = 100
_NOTES = {
    "format": "{}",
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}


def outline(schema: Any, registry: Registry[Any] | None) -> str:
    """Whole sentences, or nothing if there is nothing to say."""
    resolver = (registry or Registry()).resolver_with_root(DRAFT202012.create_resource(schema))
    notes = _Outline().notes(schema, resolver, is_required=True)
    return " ".join(f"{note[0].upper()}{note[1:]}." for note in notes)


class _Outline:
    def __init__(self) -> None:
        self._outlined: set[int] = set()
        """An object that is used again, or within itself, has its keys named once."""

    def notes(self, schema: Any, resolver: Any, *, is_required: bool) -> list[str]:
        found = list(parts(schema, resolver))
        notes = [note for part, _ in found for note in _own_notes(part)]
        labels = [json.dumps(one, ensure_ascii=False) for part, _ in found for one in _labels(part)]
        if is_required and 0 < len(labels) <= _MOST_LABELS:
            notes.append(" or ".join(dict.fromkeys(labels)))
        new = [(part, inner) for part, inner in found if id(part) not in self._outlined]
        self._outlined.update(id(part) for part, _ in new)
        required = [key for part, _ in found for key in listed(part.get("required"))]
        keys: dict[str, list[str]] = {"keys": [], "possible keys": []}
        for part, inner in new:
            for key, value in (part.get("properties") or {}).items():
                said = self._said(value, inner, is_required=key in required)
                keys["keys" if key in required else "possible keys"].append(
                    f"{key} ({said})" if said else key
                )
            for items in (*listed(part.get("prefixItems")), *listed(part.get("items"))):
                said = self._said(items, inner, is_required=is_required)
                notes.append(f"a list, each with {said}" if said else "a list")
            patterned = (part.get("patternProperties") or {}).values()
            for value in (*patterned, *listed(part.get("additionalProperties"))):
                if said := self._said(value, inner, is_required=False):
                    notes.append(f"keys of your choice, each with {said}")
        notes += (f"{name}: {', '.join(dict.fromkeys(one))}" for name, one in keys.items() if one)
        return list(dict.fromkeys(notes))

    def _said(self, member: Any, resolver: Any, *, is_required: bool) -> str:
        return "; ".join(
            self.notes(member, resolver_within(member, resolver), is_required=is_required)
        )


def _own_notes(schema: dict[str, Any]) -> Iterator[str]:
    if isinstance(description := schema.get("description"), str) and description.strip(" \n."):
        yield " ".join(description.split()).rstrip(".")
    for keyword, words in _NOTES.items():
        if type(schema.get(keyword)) in (str, int, float) and schema[keyword] != "":
            yield words.format(schema[keyword])
    if isinstance(pattern := schema.get("pattern"), str) and len(pattern) <= LONGEST_PATTERN:
        yield f"matching {without_dialect(pattern)}"


def _labels(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else listed(schema.get("enum"))
