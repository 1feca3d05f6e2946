"""The fields that a schema's objects may have, which get a column each in a table."""

from collections import defaultdict
from typing import Any, NamedTuple

from referencing import Registry

from constrain.cli.schemas import NamedSchema
from constrain.schema.branches import branches, listed, parts
from constrain.schema.drafts import UNDECLARED, draft_of

_FOR_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_MAY_BRING_KEYS = ("const", "enum", "minProperties", "dependentRequired", "dependencies")


class Fields(NamedTuple):
    names: list[str]
    may_be_more: bool
    """Whether a document may have other keys, or be no object."""


def fields_of(schema: NamedSchema | None, *, extra_keys: bool) -> Fields:
    if schema is None or not isinstance(document := schema.document, dict):
        return Fields([], True)
    root = draft_of(document, UNDECLARED).specification.create_resource(document)
    registry = Registry() if schema.registry is None else schema.registry
    resolver = registry.resolver_with_root(root)
    names: dict[str, None] = {}
    is_open = extra_keys and document.get("additionalProperties") is not False
    for part, inner in parts(document, resolver):
        names.update(
            dict.fromkeys((*(part.get("properties") or ()), *listed(part.get("required") or ())))
        )
        is_open |= any(part.get(keyword, False) is not False for keyword in _FOR_OTHER_KEYS)
        is_open |= any(keyword in part for keyword in _MAY_BRING_KEYS)
        is_open |= any(branch.schema is None for branch in branches(part, inner))
    return Fields(list(names), is_open or not (names and _is_object(document, resolver, {})))


def _is_object(schema: Any, resolver: Any, known: dict[int, bool]) -> bool:
    """Whether it takes nothing but objects."""
    if isinstance(schema, dict) and id(schema) not in known:
        known[id(schema)] = False
        found = defaultdict(list)
        for keyword, part, inner in branches(schema, resolver):
            found[keyword].append(_is_object(part, inner, known))
        known[id(schema)] = (
            schema.get("type") in ("object", ["object"])
            or any(found["allOf"] + found["$ref"])
            or any(found[keyword] and all(found[keyword]) for keyword in ("anyOf", "oneOf"))
        )
    return known.get(id(schema), False)
