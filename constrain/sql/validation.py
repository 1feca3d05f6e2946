"""Final validation: SQLite prepares the query, on empty tables that have the database's names.

So no data is touched, any thread may validate, and the caller's connection is not needed again.
"""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from constrain.errors import InvalidOutput, InvalidSchema
from constrain.sql.catalog import Catalog, Table, built_in, folded, quoted

_TOKEN = re.compile(
    r"""(?P<gap>[ \t\r\n\f]+|--[^\n]*|/\*.*?(?:\*/|\Z))
    |'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*+\]|[\w$\x80-\U0010ffff]+|.""",
    re.DOTALL | re.VERBOSE,
)
_TABLE_FUNCTIONS = ("json_each", "json_tree")
_STRINGS_ANYWHERE = ('"%', '"now"')  # The first arguments of the functions for dates.
_BEFORE_AN_EXPRESSION = {"select", "distinct", "all", "by", "where", "on", "having", "or", "and"}
_BEFORE_A_BRACKET = {*_BEFORE_AN_EXPRESSION, "over", "as"}


class Validator:
    def __init__(self, catalog: Catalog) -> None:
        self._lock = threading.Lock()
        self._columns = {folded(name) for table in catalog.tables for name in table.columns}
        self._connection = connection = sqlite3.connect(
            ":memory:", check_same_thread=False, cached_statements=0, isolation_level=None
        )
        weakref.finalize(self, connection.close)
        _copy(catalog, connection)
        connection.set_authorizer(_Permissions(catalog, connection))

    def check(self, text: str) -> None:
        tokens = [match for match in _TOKEN.finditer(text) if not match["gap"]]
        if not tokens or folded(tokens[0][0]) not in ("select", "with", "values"):
            raise InvalidOutput("a query begins with SELECT, WITH or VALUES")
        pieces: list[str] = []
        end = 0
        for token in self._quoted_names(tokens):
            name = token[0][1:-1].replace('""', '"')
            pieces += text[end : token.start()], quoted(name, "`")
            end = token.end()
        # SQLite would take an unknown name in double quotes for a string, but not in backticks.
        for query in dict.fromkeys((text, "".join(pieces) + text[end:])):
            try:
                with self._lock:
                    self._connection.execute(f"EXPLAIN {query}").close()
            except (sqlite3.Error, ValueError) as error:
                raise InvalidOutput(f"SQLite refuses the query: {error}") from None

    def _quoted_names(self, tokens: list[re.Match[str]]) -> Iterator[re.Match[str]]:
        """What stands in double quotes, and is a column of some table or where a column is due."""
        previous, has_between = "", False
        brackets = [False]  # For each that is open, whether it lists arguments or values.
        for token, before in zip(tokens, ["", *(folded(one[0]) for one in tokens)], strict=False):
            word = folded(token[0])
            if word == "(":
                brackets.append(before not in _BEFORE_A_BRACKET)
            elif word == ")" and len(brackets) > 1:
                brackets.pop()
            elif word in ("select", "by"):
                brackets[-1] = False
            elif len(word) > 1 and word[0] == '"':
                is_due = (
                    (before in _BEFORE_AN_EXPRESSION and not has_between)
                    or (before == "," and not brackets[-1])
                    or (before == "(" and previous != "in")
                )
                is_column = word[1:-1].replace('""', '"') in self._columns
                if is_column or (is_due and not word.startswith(_STRINGS_ANYWHERE)):
                    yield token
            has_between = word == "between" or (has_between and before != "and")
            previous = before


class _Permissions:
    """An authorizer that allows no more than the catalog's tables and functions."""

    def __init__(self, catalog: Catalog, connection: sqlite3.Connection) -> None:
        self._functions = {function.name for function in catalog.functions}
        self._tables = {folded(table.name) for table in catalog.tables}.union(_TABLE_FUNCTIONS)
        self._virtual = {name for [name] in connection.execute("PRAGMA module_list")}
        for name in self._virtual.intersection(_TABLE_FUNCTIONS):
            connection.execute(f"SELECT * FROM {name}")  # Its first use counts as a change.

    def __call__(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            # It is asked about the tables of a WITH too, so those of SQLite itself are picked out.
            name = folded(first or "")
            is_internal = name.startswith(("sqlite_", "pragma_")) or name in self._virtual
            is_allowed = name in self._tables or not is_internal
        elif action == sqlite3.SQLITE_FUNCTION:
            is_allowed = folded(second or "") in self._functions
        else:
            is_allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _copy(catalog: Catalog, connection: sqlite3.Connection) -> None:
    never_called: Any = object
    for name, kind, count in set(catalog.functions).difference(built_in().functions):
        create: Any = {
            "s": connection.create_function,
            "a": connection.create_aggregate,
            "w": connection.create_window_function,
        }[kind]
        create(name, max(count, -1), never_called)
    for name in set(catalog.collations).difference(built_in().collations):
        connection.create_collation(name, never_called)
    for schema in dict.fromkeys(table.schema for table in catalog.tables):
        if schema not in ("main", "temp"):
            connection.execute(f"ATTACH ':memory:' AS {quoted(schema)}")
    for table in catalog.tables:
        try:
            for statement in _statements(table):
                connection.execute(statement)
        except sqlite3.Error as error:
            raise InvalidSchema(str(error), place=f"the table {table.name!r:.80}") from error


def _statements(table: Table) -> Iterator[str]:
    schema, name, first = map(quoted, (table.schema, table.name, table.columns[0]))
    columns = ", ".join(map(quoted, table.columns))
    ending = ")" if table.has_rowid else f", PRIMARY KEY ({first})) WITHOUT ROWID"
    yield f"CREATE TABLE {schema}.{name} ({columns}{ending}"
    for index in table.indexes:
        yield f"CREATE INDEX {schema}.{quoted(index)} ON {name} ({first})"
