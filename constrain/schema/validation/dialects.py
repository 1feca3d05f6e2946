"""The drafts: which keywords each has, and how it names its resources."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jsonschema
import referencing.jsonschema
from referencing import Specification


@dataclass(frozen=True, eq=False)
class Dialect:
    stock: Any
    """The draft's validator class in `jsonschema`."""
    specification: Specification[Any]
    keywords: frozenset[str]
    ref_stands_alone: bool = False


def _tolerant(stock: Specification[Any]) -> Specification[Any]:
    """The specification, with the subschemas of every draft, passing over what is malformed.

    A fault in a part of the schema that nothing uses should not stop references to the rest.
    """

    def is_readable(contents: Any) -> bool:
        name = "id" if stock is referencing.jsonschema.DRAFT4 else "$id"
        return isinstance(contents, dict) and isinstance(contents.get(name, ""), str)

    def subresources_of(contents: Any) -> Iterator[Any]:
        if not isinstance(contents, dict):
            return
        for keyword, value in contents.items():
            if not isinstance(value, dict | list | tuple):
                continue
            found: dict[int, Any] = {}
            for specification in (
                referencing.jsonschema.DRAFT202012,
                referencing.jsonschema.DRAFT7,
            ):
                try:
                    each = specification.subresources_of({keyword: value})
                    found.update((id(schema), schema) for schema in each)
                except (AttributeError, TypeError):
                    continue
            yield from (schema for schema in found.values() if isinstance(schema, dict))

    return Specification(  # type: ignore[call-arg]
        name=stock.name,
        id_of=lambda contents: stock.id_of(contents) if is_readable(contents) else None,
        subresources_of=subresources_of,
        anchors_in=lambda _, contents: stock.anchors_in(contents) if is_readable(contents) else (),
        maybe_in_subresource=stock.maybe_in_subresource,
    )


def _dialect(stock: Any, specification: Specification[Any], *, old: bool) -> Dialect:
    counts = () if old else ("minContains", "maxContains")
    keywords = frozenset((*stock.VALIDATORS, *counts, "x-quote"))
    return Dialect(stock, _tolerant(specification), keywords, ref_stands_alone=old)


DRAFT4 = _dialect(jsonschema.Draft4Validator, referencing.jsonschema.DRAFT4, old=True)
DRAFT6 = _dialect(jsonschema.Draft6Validator, referencing.jsonschema.DRAFT6, old=True)
DRAFT7 = _dialect(jsonschema.Draft7Validator, referencing.jsonschema.DRAFT7, old=True)
DRAFT2019 = _dialect(jsonschema.Draft201909Validator, referencing.jsonschema.DRAFT201909, old=False)
DRAFT2020 = _dialect(jsonschema.Draft202012Validator, referencing.jsonschema.DRAFT202012, old=False)
UNDECLARED = replace(DRAFT2020, keywords=DRAFT2020.keywords | {"additionalItems", "dependencies"})

_DIALECTS = {
    f"{scheme}://json-schema.org/{name}/schema": dialect
    for scheme in ("http", "https")
    for name, dialect in {
        "draft-04": DRAFT4,
        "draft-06": DRAFT6,
        "draft-07": DRAFT7,
        "draft/2019-09": DRAFT2019,
        "draft/2020-12": DRAFT2020,
    }.items()
}


def dialect_of(schema: Any, default: Dialect) -> Dialect:
    declared = schema.get("$schema") if isinstance(schema, dict) else None
    if not isinstance(declared, str):
        return default
    return _DIALECTS.get(declared.removesuffix("#"), UNDECLARED)
