"""The Python type of a quote."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias


@dataclass(frozen=True)
class Quoted:
    """Marks a string for Pydantic, which itself checks nothing more."""

    def __get_pydantic_json_schema__(
        self, schema: Any, handler: Callable[[Any], dict[str, Any]]
    ) -> dict[str, Any]:
        return handler(schema) | {"x-quote": True}


Quote: TypeAlias = Annotated[str, Quoted()]
"""A `str` that stands word for word in the source."""
