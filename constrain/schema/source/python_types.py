"""Python types as schemas, and outputs as their instances, through Pydantic."""

from typing import Any

import pydantic
from pydantic_core import PydanticOmit

from constrain.errors import InvalidOutput, InvalidSchema
from constrain.schema.source.type_schemas import Schema, TightSchema


class TypeLoader:
    """Loads JSON texts into one type. It pickles if the type does."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._generator = TightSchema()
        try:
            adapter = annotation
            if not isinstance(adapter, pydantic.TypeAdapter):
                adapter = pydantic.TypeAdapter(annotation)
            adapter.rebuild()
            self._adapter = adapter
            self.schema: Schema = self._generator.generate(adapter.core_schema)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            reason = error.message.splitlines()[0].split(". ")[0]
            raise InvalidSchema(f"{annotation!r} cannot be used as a schema: {reason}") from error
        except PydanticOmit:
            raise InvalidSchema(f"{annotation!r} skips its JSON schema") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return TypeLoader, (self._annotation,)

    def __call__(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text, by_name=self._generator.needs_names or None)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"/{step}" for step in first["loc"])
            raise InvalidOutput(f"{first['msg']} (at #{place})") from error
