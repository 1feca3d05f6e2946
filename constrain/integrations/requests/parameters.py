"""The schemas of a server's tools, as its grammars and its parsers need to see them."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from constrain.schema.source.wrappers import NO_PARAMETERS

_OTHER_TYPES = ("array", "string", "number", "integer", "boolean", "null")
_MOST_REFERENCES = 200  # Written out, a schema can grow exponentially.


def _of_an_object(name: str, schema: Any) -> Any:
    if schema is None:
        return {**NO_PARAMETERS, "properties": {}}
    if not isinstance(schema, dict):
        return {"type": "object"} if schema is True else schema
    given = schema.get("type", "object")
    types = given if isinstance(given, list) else [given]
    if all(one in _OTHER_TYPES for one in types):
        raise ValueError(f"the parameters of {name!r:.60} must be an object, not {given!r:.60}")
    return schema | {"type": "object"} if "object" in types else dict(schema)


@contextmanager
def taking_objects(functions: Iterable[Any]) -> Iterator[None]:
    """For a while, the `parameters` of a server's tools allow only objects.

    The prompt and the response are to show them as the client wrote them.
    """
    given = [(one, one.parameters) for one in functions if hasattr(one, "parameters")]
    try:
        for function, schema in given:
            function.parameters = _of_an_object(getattr(function, "name", ""), schema)
        yield
    finally:
        for function, schema in given:
            function.parameters = schema


def with_own_references(listing: Any, parameters: Mapping[str, Any]) -> Any:
    """A server's schema for a JSON list of calls, in which each tool's `$ref`s stay its own.

    The servers paste the parameters in, so that `{"$ref": "#"}` would mean the whole list.
    """
    if not (isinstance(listing, dict) and listing.get("type") == "array"):
        return listing
    listing = copy.deepcopy(listing)
    items = listing.get("items", {})
    for index, call in enumerate(items.get("anyOf", [items])):
        match members := call.get("properties"):
            case {"name": {"enum": [name]} | {"const": name}} if name in parameters:
                call["type"] = "object"  # SGLang would also take `[0]`.
                if isinstance(own := parameters[name], dict):
                    key = "arguments" if "arguments" in members else "parameters"
                    members[key] = {"$id": f"urn:tool:{index}"} | own
    return listing


def with_plain_types(tool: Any) -> Any:
    """A server's tool, or a copy in whose parameters each local `$ref` is written out.

    A parser that guesses a value's type from its schema does not follow references.
    """
    function = getattr(tool, "function", tool)
    root, followed = getattr(function, "parameters", None), 0

    def plain(part: Any, within: tuple[str, ...]) -> Any:
        nonlocal followed
        if isinstance(part, list):
            return [plain(one, within) for one in part]
        if not isinstance(part, dict):
            return part
        if isinstance(parts := part.get("allOf"), list) and len(parts) == 1:
            part = parts[0] | part if isinstance(parts[0], dict) else part
        written = {
            key: one if key in ("$defs", "definitions") else plain(one, within)
            for key, one in part.items()
        }
        reference = part.get("$ref")
        is_local = isinstance(reference, str) and reference.startswith("#")
        # A schema that holds itself is written out twice, so that the inner one has a type too.
        if is_local and within.count(reference) < 2 and followed < _MOST_REFERENCES:
            followed += 1
            with suppress(Unresolvable, TypeError):
                target = _resolver(root).lookup(reference).contents
                written = plain(target, (*within, reference)) | written
                del written["$ref"]
        return written

    written = plain(root, ())
    if not followed:
        return tool
    copy = function.model_copy(update={"parameters": written})
    return copy if function is tool else tool.model_copy(update={"function": copy})


def _resolver(schema: Any) -> Any:
    return Registry().resolver_with_root(Resource.opaque(schema))
