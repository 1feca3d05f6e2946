"""Mends references: those that lead nowhere, and those into a part that a rule moves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any
from urllib.parse import quote, unquote

from constrain.schema.places import Place, pointer
from constrain.support.work import Work

_DEFINITIONS = ("$defs", "definitions")
_HOLD_DATA = ("const", "default", "enum", "example", "examples")
_HOLD_NAMES = (*_DEFINITIONS, "properties", "patternProperties")


def keys_of(reference: str) -> list[str]:
    """The steps of a reference's JSON Pointer."""
    steps = unquote(reference.partition("#")[2]).split("/")[1:]
    return [step.replace("~1", "/").replace("~0", "~") for step in steps]


def _standard_keys(reference: str) -> list[str]:
    """A schema that is cut out of OpenAPI takes its components along as definitions."""
    keys = keys_of(reference)
    return ["$defs", *keys[2:]] if keys[:2] == ["components", "schemas"] else keys


def _fragment(place: Place) -> str:
    return "#" + quote(pointer(place), safe="/$~", errors="surrogatepass")


def _member(value: Any, key: str) -> Any:
    with suppress(LookupError, TypeError, ValueError):
        return value[int(key) if type(value) is list else key]
    return None


def after_moves(
    reference: str, resource: Any, moves: Mapping[int, Mapping[str, Sequence[str]]]
) -> str:
    """`moves` has the new paths of keywords, by the `id` of their schema."""
    keys, path, value = keys_of(reference), list[str](), resource
    for key in keys:
        path += moves.get(id(value), {}).get(key, (key,))
        value = _member(value, key)
    return reference if path == keys else reference.partition("#")[0] + _fragment((None, *path))


class Locations:
    """Where the objects of one resource lie. Only a schema with stray references needs this."""

    def __init__(self, resource: Any, work: Work) -> None:
        self._work = work
        self._places: dict[int, Place] = {}
        self._parents: dict[int, Any] = {}
        self._definers: dict[str, list[Any]] = defaultdict(list)
        self._identified: dict[str, list[Any]] = defaultdict(list)
        waiting: list[tuple[Any, Any, Place]] = [(resource, None, None)]
        while waiting:
            value, parent, place = waiting.pop()
            work.charge(members=len(value))
            self._places[id(value)], self._parents[id(value)] = place, parent
            has_keywords = type(value) is dict and not (place and place[1] in _HOLD_NAMES)
            if has_keywords:
                self._index(value)
            for key, member in value.items() if type(value) is dict else enumerate(value):
                if type(member) in (dict, list) and not (has_keywords and key in _HOLD_DATA):
                    waiting.append((member, value, (place, key)))

    def _index(self, schema: dict[str, Any]) -> None:
        for name in {name for key in _DEFINITIONS for name in _names(schema.get(key))}:
            self._definers[name].append(schema)
        for uri in {uri for key in ("id", "$id") if type(uri := schema.get(key)) is str}:
            self._identified[uri.removesuffix("#")].append(schema)

    def around(self, holder: Any, reference: str) -> tuple[str, Any] | None:
        """The reference and its target, as read from the nearest enclosing schema that has it."""
        keys = _standard_keys(reference)
        while holder is not None:
            if found := self._within(holder, keys):
                return found
            holder = self._parents.get(id(holder))
        return None

    def from_former_root(self, holder: Any, reference: str) -> tuple[str, Any] | None:
        """The same for a pointer such as `#/properties/a`, if just one enclosing schema has it."""
        keys, found = keys_of(reference), []
        enclosing = self._parents.get(id(holder)) if keys[:1] == ["properties"] else None
        while enclosing is not None:
            self._work.charge(1 + len(keys))
            value = reduce(_member, keys, enclosing)
            if type(value) is dict and value is not holder:
                found.append((_fragment((self._places[id(enclosing)], *keys)), value))
            enclosing = self._parents[id(enclosing)]
        return found[0] if len(found) == 1 else None

    def anywhere(self, reference: str) -> tuple[str, Any] | None:
        """The same, for the only definition or identifier of that name in the whole resource."""
        keys, uri = _standard_keys(reference), reference.partition("#")[0]
        definers = self._definers.get(keys[1], ()) if len(keys) > 1 else ()
        if uri:
            definers = self._identified.get(uri, ())
        found = [one for definer in definers if (one := self._within(definer, keys))]
        for schema in self._identified.get(reference.removesuffix("#"), ()):
            self._work.charge()
            found.append((_fragment(self._places[id(schema)]), schema))
        return found[0] if len(found) == 1 else None

    def _within(self, schema: Any, keys: list[str]) -> tuple[str, Any] | None:
        self._work.charge(1 + len(keys))
        if len(keys) < 2 or keys[0] not in _DEFINITIONS:
            return None
        # Generators for different drafts disagree on the keyword, so the other one is tried too.
        for keyword in sorted(_DEFINITIONS, key=keys[0].__ne__):
            value = schema
            for key in (keyword, *keys[1:]):
                value = _member(value, key)
            if type(value) in (dict, bool):
                return _fragment((self._places[id(schema)], keyword, *keys[1:])), value
        return None


def _names(definitions: Any) -> Any:
    return definitions if type(definitions) is dict else ()
