"""Python types as schemas, and outputs as their instances, through Pydantic."""

import inspect
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Annotated, Any, cast

import pydantic
from pydantic_core import PydanticOmit, SchemaError, core_schema

from constrain.errors import InvalidOutput, InvalidSchema
from constrain.schema.source.type_schemas import Schema, TightSchema, refuse_version_1

_OBJECTS = ("model", "model-fields", "dataclass", "dataclass-args", "typed-dict")


def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    given = annotation if isinstance(annotation, pydantic.TypeAdapter) else None
    kind = given._type if given else annotation
    refuse_version_1(kind)
    if not isinstance(kind, FunctionType | MethodType | partial):
        adapter = given or pydantic.TypeAdapter(kind)
        adapter.rebuild()
        return adapter
    uncalled: Any = Annotated[kind, pydantic.GetPydanticSchema(_arguments)]
    config: Any = {**(given and given._config or {}), "defer_build": True}
    adapter = pydantic.TypeAdapter(uncalled, config=config)
    # Annotations that are strings name things in the function's own module.
    function = inspect.unwrap(kind.func if isinstance(kind, partial) else kind)
    adapter.rebuild(_types_namespace=getattr(function, "__globals__", {}))
    return adapter


def _arguments(function: Any, handler: pydantic.GetCoreSchemaHandler) -> core_schema.CoreSchema:
    """In place of a call: its arguments by name, or as a tuple if some have to go by position."""
    arguments = handler(function)["arguments_schema"]
    by_position = "var_args_schema" in arguments or any(
        each.get("mode") == "positional_only" for each in arguments["arguments_schema"]
    )

    def collected(both: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        placed, named = both
        # Defaults come by name, after the values that were given.
        return (*placed, *named.values()) if by_position else named

    return core_schema.no_info_after_validator_function(
        collected, arguments, serialization={"type": "any"}
    )


def _relates_fields(part: Any) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, list | tuple) and any(map(_relates_fields, part))
    kind = part.get("type")
    if not isinstance(kind, str):  # Its keys are the names of fields, or the tags of a union.
        return any(map(_relates_fields, part.values()))
    is_around_object = (
        kind.startswith("function") and part.get("schema", {}).get("type") in _OBJECTS
    )
    if is_around_object or kind == "with-info" or part.get("post_init"):
        return True
    ignored = ("default", "metadata", "serialization")
    return any(_relates_fields(value) for key, value in part.items() if key not in ignored)


class TypeLoader:
    """Loads JSON texts into one type. It pickles if the type does."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._generator = TightSchema()
        # Pydantic asks for a class, but the instance is needed afterwards, for `needs_names`.
        our_generator = cast(type[TightSchema], lambda **_: self._generator)
        try:
            self._adapter = _adapter(annotation)
            self.schema: Schema = self._adapter.json_schema(schema_generator=our_generator)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            reason = error.message.splitlines()[0].split(". ")[0]
            raise InvalidSchema(f"{annotation!r} cannot be used as a schema: {reason}") from error
        except (SchemaError, NameError) as error:
            reason = str(error).splitlines()[-1].strip()
            raise InvalidSchema(f"Pydantic refuses {annotation!r}: {reason}") from error
        except PydanticOmit:
            raise InvalidSchema(f"{annotation!r} skips its JSON schema") from None

    @cached_property
    def relates_fields(self) -> bool:
        """Whether it has a validator that sees several fields, and so may demand any of them."""
        return _relates_fields(self._adapter.core_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return TypeLoader, (self._annotation,)

    def __call__(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text, by_name=self._generator.needs_names or None)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"/{step}" for step in first["loc"])
            raise InvalidOutput(f"{first['msg']} (at #{place})") from error
