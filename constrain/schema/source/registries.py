"""The documents that references may lead to, as a `referencing.Registry`."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing import Registry, Resource, Specification, jsonschema

from constrain.errors import InvalidSchema, SchemaError
from constrain.schema.drafts import DRAFTS, UNDECLARED, Standard, draft_of
from constrain.schema.references import check_uri
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_within
from constrain.stored import Recipe, makes


def load_registry(documents: Mapping[str, Any] | None, budget: Budget) -> Registry[Any] | None:
    if documents is None:
        return None
    if not isinstance(documents, Mapping):
        raise TypeError(
            f"registry must be a referencing.Registry or a mapping, not {type(documents).__name__}"
        )
    given = documents if isinstance(documents, Registry) else _from_mapping(documents, budget)
    return _indexed(given)


def _indexed(given: Registry[Any]) -> Registry[Any]:
    registry: Registry[Any] = META_SCHEMAS.combine(given)
    # Index once, not for each tool. A fault is reported by the reference that meets it.
    with suppress(AttributeError, TypeError, ValueError):
        return registry.crawl()
    return registry


def _from_mapping(documents: Mapping[str, Any], budget: Budget) -> Registry[Any]:
    resources = []
    for uri, document in documents.items():
        if not isinstance(uri, str):
            raise InvalidSchema(f"a key of the registry is a URI, not {uri!r:.60}")
        try:
            check_uri(uri, None)
            resources.append((uri, load_resource(document, UNDECLARED, budget)))
        except SchemaError as error:
            raise type(error)(f"in {uri!r:.200}: {error.reason}", error.pointer) from None
    return Registry().with_resources(resources)


def load_resource(schema: Any, inherited: Standard, budget: Budget) -> Resource[Any]:
    """It stays in its wrapper, if any, because a reference may point anywhere in it."""
    document = load_within(schema, budget, unwrap=False).document
    for keyword in ("$schema", "$id") if isinstance(document, dict) else ():
        if not isinstance(document.get(keyword, ""), str):  # type: ignore[union-attr]
            raise InvalidSchema(f"{keyword} must be a string", f"/{keyword}")
    return draft_of(document, inherited).specification.create_resource(document)


def editable_copy(registry: Registry[Any]) -> Registry[Any]:
    """Its documents can be edited, and those that it retrieves are kept, so edits to them last."""
    # A resource may lie within another, and with one memo its copy does too.
    memo: dict[int, Any] = {}

    def copied(resource: Resource[Any]) -> Resource[Any]:
        return resource._specification.create_resource(deepcopy(resource.contents, memo))

    retrieve = cache(lambda uri: copied(registry._retrieve(uri)))
    copy: Registry[Any] = Registry(retrieve=retrieve)  # type: ignore[call-arg]
    return _indexed(
        copy.with_resources((uri, copied(one)) for uri, one in _own_resources(registry))
    )


def _own_resources(registry: Registry[Any]) -> list[tuple[str, Resource[Any]]]:
    return [
        (uri, resource)
        for uri, resource in registry.items()
        if uri not in META_SCHEMAS or resource.contents != META_SCHEMAS.contents(uri)
    ]


# A specification is made of lambdas, so pickles name it by a key of this table.
SPECIFICATIONS: dict[str, Specification[Any]] = {
    "undeclared": UNDECLARED.specification,
    **{name: draft.specification for name, draft in DRAFTS.items()},
    **{
        name: getattr(jsonschema, name)
        for name in ("DRAFT3", "DRAFT4", "DRAFT6", "DRAFT7", "DRAFT201909", "DRAFT202012")
    },
    "OPAQUE": Specification.OPAQUE,
}


def _specification(index: int) -> Specification[Any]:
    """Pickles of version 1 call this by its module and name."""
    names = (
        *("undeclared", "draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"),
        *("DRAFT3", "DRAFT4", "DRAFT6", "DRAFT7", "DRAFT201909", "DRAFT202012", "OPAQUE"),
    )
    return SPECIFICATIONS[names[index]]


def registry_recipe(registry: Registry[Any] | None) -> Recipe | None:
    """`referencing` has no public way to read a `retrieve` function or a specification back."""
    if registry is None:
        return None
    names = {id(specification): name for name, specification in SPECIFICATIONS.items()}
    resources = {
        uri: (resource.contents, names.get(id(resource._specification), resource._specification))
        for uri, resource in _own_resources(registry)
    }
    retrieves = registry._retrieve is not META_SCHEMAS._retrieve
    return Recipe(
        "Registry", resources=resources, retrieve=registry._retrieve if retrieves else None
    )


@makes("Registry")
def _restored(resources: Mapping[str, tuple[Any, Any]], retrieve: Any) -> Registry[Any]:
    registry: Registry[Any] = Registry(retrieve=retrieve) if retrieve else Registry()  # type: ignore[call-arg]
    return registry.with_resources(
        (uri, (SPECIFICATIONS[kind] if isinstance(kind, str) else kind).create_resource(contents))
        for uri, (contents, kind) in resources.items()
    )
