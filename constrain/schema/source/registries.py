"""The documents that references may lead to, as a `referencing.Registry` that can be pickled."""

import copyreg
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing import Registry, Resource, Specification, jsonschema

from constrain.errors import InvalidSchema, SchemaError
from constrain.schema.drafts import DRAFTS, UNDECLARED, Draft, draft_of
from constrain.schema.references import check_uri
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_within


def load_registry(documents: Mapping[str, Any] | None, budget: Budget) -> Registry[Any] | None:
    if documents is None:
        return None
    if not isinstance(documents, Mapping):
        raise TypeError(
            f"registry must be a referencing.Registry or a mapping, not {type(documents).__name__}"
        )
    given = documents if isinstance(documents, Registry) else _from_mapping(documents, budget)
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


def load_resource(schema: Any, inherited: Draft, budget: Budget) -> Resource[Any]:
    """It stays in its wrapper, if any, because a reference may point anywhere in it."""
    document = load_within(schema, budget, unwrap=False).document
    for keyword in ("$schema", "$id") if isinstance(document, dict) else ():
        if not isinstance(document.get(keyword, ""), str):  # type: ignore[union-attr]
            raise InvalidSchema(f"{keyword} must be a string", f"/{keyword}")
    return draft_of(document, inherited).specification.create_resource(document)


_SPECIFICATIONS = [
    *(draft.specification for draft in (UNDECLARED, *DRAFTS.values())),
    *(jsonschema.DRAFT3, jsonschema.DRAFT4, jsonschema.DRAFT6, jsonschema.DRAFT7),
    *(jsonschema.DRAFT201909, jsonschema.DRAFT202012, Specification.OPAQUE),
]


def _specification(index: int) -> Specification[Any]:
    return _SPECIFICATIONS[index]


def _reduce(specification: Specification[Any]) -> Any:
    if specification in _SPECIFICATIONS:
        return _specification, (_SPECIFICATIONS.index(specification),)
    return specification.__reduce_ex__(2)


# Each resource holds a specification, which is made of lambdas.
copyreg.pickle(Specification, _reduce)
