"""Constraints that stand wherever a schema does, so that nobody needs a `Vocabulary` for them.

They only hold their arguments. `compile` hands each kind to its own compiler.
"""

import re
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from constrain.errors import InvalidSchema
from constrain.regex.syntax import python_source
from constrain.replies.calls.formats import CallFormat
from constrain.replies.calls.tools import listed_tools
from constrain.sql.catalog import Catalog, read_catalog, stored_catalog
from constrain.stored import Recipe, makes


class Constraint:
    """The base of those that are not JSON Schemas."""


@makes("Choice")
@dataclass(frozen=True, init=False)
class Choice(Constraint):
    """One of the strings, as bare text."""

    strings: tuple[str, ...]

    def __init__(self, strings: Iterable[str]) -> None:
        is_list = isinstance(strings, Iterable) and not isinstance(strings, str)
        listed = tuple(strings) if is_list else ()
        if not is_list or not all(isinstance(one, str) for one in listed):
            raise InvalidSchema("a choice is a list of strings")
        object.__setattr__(self, "strings", listed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("Choice", strings=self.strings).__reduce__()


@makes("Regex")
@dataclass(frozen=True, init=False)
class Regex(Constraint):
    """Bare text that the pattern matches whole. A compiled one means what it does to Python."""

    pattern: str

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
            pattern = python_source(pattern)
        if not isinstance(pattern, str):
            found = getattr(pattern, "pattern", pattern)
            raise InvalidSchema(f"a pattern is a string, not {type(found).__name__}")
        object.__setattr__(self, "pattern", pattern)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("Regex", pattern=self.pattern).__reduce__()


ANY_TEXT = Regex(r"[\s\S]*")


@makes("ContextFree")
@dataclass(frozen=True)
class ContextFree(Constraint):
    """Bare text of a grammar in Lark or GBNF. By default it is GBNF if it has `::=`."""

    text: str
    syntax: Literal["lark", "gbnf"] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InvalidSchema(f"a grammar is a string, not {type(self.text).__name__}", place="")
        if self.syntax not in (None, "lark", "gbnf"):
            raise ValueError(f"syntax must be 'lark', 'gbnf' or None, not {self.syntax!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("ContextFree", text=self.text, syntax=self.syntax).__reduce__()


@dataclass(frozen=True, init=False, repr=False)
class Sql(Constraint):
    """A read-only query in SQLite's dialect, over the tables and columns of one database.

    That is a `sqlite3` connection, whose names are read now, or a mapping from tables to columns.
    """

    catalog: Catalog

    def __init__(self, database: sqlite3.Connection | Mapping[str, Iterable[str]]) -> None:
        object.__setattr__(self, "catalog", read_catalog(database))

    def __repr__(self) -> str:
        return f"Sql({ {table.name: list(table.columns) for table in self.catalog.tables} })"

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("Sql", **self.catalog.stored()).__reduce__()


@makes("Sql")
def _stored_sql(**stored: Any) -> Sql:
    sql = object.__new__(Sql)
    object.__setattr__(sql, "catalog", stored_catalog(**stored))
    return sql


@makes("Tools")
@dataclass(frozen=True, init=False, eq=False)
class Tools(Constraint):
    """A reply that may call the tools. `compile_tools` describes the arguments.

    Without a `format`, calls are written as the tokenizer's chat template writes them.
    """

    tools: tuple[Any, ...]
    tool_choice: str | Mapping[str, Any]
    format: str | CallFormat | None
    parallel_tool_calls: bool
    response_schema: Any

    def __init__(
        self,
        tools: Iterable[Any],
        tool_choice: str | Mapping[str, Any] = "auto",
        *,
        format: str | CallFormat | None = None,
        parallel_tool_calls: bool = True,
        response_schema: Any = None,
    ) -> None:
        vars(self).update(
            tools=listed_tools(tools),
            tool_choice=tool_choice,
            format=format,
            parallel_tool_calls=parallel_tool_calls,
            response_schema=response_schema,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("Tools", **vars(self)).__reduce__()


def as_constraint(schema: Any) -> Constraint | None:
    """None for anything that is meant as a JSON Schema."""
    if isinstance(schema, re.Pattern):
        return Regex(schema)
    return schema if isinstance(schema, Constraint) else None
