"""The subschemas that speak of the same value as a schema, for those who only describe it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012


class Branch(NamedTuple):
    keyword: str
    schema: Any
    """None for a reference that leads nowhere. Compiling reads more kinds than this does."""
    resolver: Any


def branches(schema: dict[str, Any], resolver: Any) -> Iterator[Branch]:
    for keyword in ("allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"):
        value = schema.get(keyword)
        if keyword == "dependentSchemas" and isinstance(value, dict):
            value = list(value.values())
        for part in listed(value):
            yield Branch(keyword, part, resolver_within(part, resolver))
    if isinstance(reference := schema.get("$ref"), str):
        try:
            found = resolver.lookup(reference)
        except Unresolvable:
            yield Branch("$ref", None, resolver)
        else:
            yield Branch("$ref", found.contents, found.resolver)


def parts(schema: Any, resolver: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """It and its branches at any depth, each once and with the resolver of its place."""
    waiting, seen = [Branch("", schema, resolver)], set()
    while waiting:
        _, part, inner = waiting.pop()
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part, inner
            waiting += reversed(list(branches(part, inner)))


def resolver_within(schema: Any, resolver: Any) -> Any:
    """A subschema's `$id` is the base of its references, unless that only names an anchor."""
    identifier = schema.get("$id") if isinstance(schema, dict) else None
    if isinstance(identifier, str) and not identifier.startswith("#"):
        return resolver.in_subresource(DRAFT202012.create_resource(schema))
    return resolver


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * isinstance(value, dict)
