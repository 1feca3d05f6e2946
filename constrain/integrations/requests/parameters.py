"""A call's arguments are an object, although the schema of a tool need not say so."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from constrain.schema.source.wrappers import NO_PARAMETERS

_OTHER_TYPES = ("array", "string", "number", "integer", "boolean", "null")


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
