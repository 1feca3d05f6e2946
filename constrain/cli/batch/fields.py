"""The fields that a schema's objects may have, which get a column each in a table."""

from typing import Any, NamedTuple

from referencing import Registry
from referencing.exceptions import Unresolvable

from constrain.cli.schemas import NamedSchema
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
    names: dict[str, None] = {}
    is_open = False
    are_objects: dict[int, bool] = {}

    def is_object(part: Any, resolver: Any) -> bool:
        """Notes the keys of every branch on the way."""
        nonlocal is_open
        if not isinstance(part, dict) or id(part) in are_objects:
            return are_objects.get(id(part), False)
        are_objects[id(part)] = False
        required = part.get("required")
        names.update(dict.fromkeys(part.get("properties") or ()))
        names.update(dict.fromkeys(required if isinstance(required, list) else ()))
        is_open |= any(part.get(keyword, False) is not False for keyword in _FOR_OTHER_KEYS)
        is_open |= any(keyword in part for keyword in _MAY_BRING_KEYS)
        for branch in (
            part.get("then"),
            part.get("else"),
            *part.get("dependentSchemas", {}).values(),
        ):
            is_object(branch, resolver)
        reasons = [part.get("type") in ("object", ["object"])]
        reasons += [is_object(one, resolver) for one in part.get("allOf", ())]
        for keyword in filter(part.get, ("anyOf", "oneOf")):
            reasons.append(all([is_object(one, resolver) for one in part[keyword]]))  # noqa: C419
        if "$ref" in part:
            try:
                found = resolver.lookup(part["$ref"])
                reasons.append(is_object(found.contents, found.resolver))
            except Unresolvable:
                is_open = True
        are_objects[id(part)] = any(reasons)
        return any(reasons)

    root = draft_of(document, UNDECLARED).specification.create_resource(document)
    registry = Registry() if schema.registry is None else schema.registry
    is_closed = is_object(document, registry.resolver_with_root(root)) and not is_open
    if extra_keys and document.get("additionalProperties") is not False:
        is_closed = False
    return Fields(list(names), not (is_closed and names))
