"""The names that a database has. They are plain values, and outlive its connection."""

import re
import sqlite3
import string
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, lru_cache
from typing import Any, NamedTuple

from constrain.errors import InvalidSchema
from constrain.regex.languages import writable

# These write, or load code, though they stand in a SELECT.
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer", "fts5", "optimize", "sqlite_log")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Table(NamedTuple):
    """A table or a view."""

    name: str
    columns: tuple[str, ...]
    types: tuple[str, ...]
    schema: str = "main"
    has_rowid: bool = True
    indexes: tuple[str, ...] = ()


class Function(NamedTuple):
    name: str
    kind: str
    """As SQLite lists it: "s" is scalar, "a" an aggregate, and "w" can run over a window."""
    arguments: int
    """Below 0, there may be any number."""


class Catalog(NamedTuple):
    tables: tuple[Table, ...]
    functions: tuple[Function, ...]
    collations: tuple[str, ...]

    def stored(self) -> dict[str, Any]:
        """In Python's own types, for a pickle."""
        return {
            "tables": [table._asdict() for table in self.tables],
            "functions": [function._asdict() for function in self.functions],
            "collations": self.collations,
        }

    def definitions(self) -> str:
        """The tables, as a prompt would show them."""
        return "\n".join(map(_definition, self.tables))


def stored_catalog(
    tables: Iterable[dict[str, Any]], functions: Iterable[dict[str, Any]], collations: Iterable[str]
) -> Catalog:
    return Catalog(
        tuple(Table(**table) for table in tables),
        tuple(Function(**function) for function in functions),
        tuple(collations),
    )


def read_catalog(database: object) -> Catalog:
    if isinstance(database, sqlite3.Connection):
        try:
            catalog = _of_connection(database)
        except sqlite3.Error as error:
            raise InvalidSchema(f"the database cannot be read: {error}", place="") from error
    elif isinstance(database, Mapping):
        tables = tuple(_listed_table(*item) for item in database.items())
        _check_distinct((table.name for table in tables), "the database")
        catalog = built_in()._replace(tables=tables)
    else:
        raise InvalidSchema(
            "a database is a sqlite3 connection, or a mapping from tables to their columns, "
            f"not {type(database).__name__}",
            place="",
        )
    if not catalog.tables:
        raise InvalidSchema("the database has no tables", place="")
    return catalog


@cache
def built_in() -> Catalog:
    """What every connection has."""
    with closing(sqlite3.connect(":memory:")) as connection:
        return _of_connection(connection)


def quoted(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, 2 * mark) + mark


def folded(name: str) -> str:
    """SQLite ignores the case of ASCII letters, and of no others."""
    return name.translate(_ASCII_LOWER)


@lru_cache(maxsize=4096)
def is_bare(name: str) -> bool:
    """Whether the name needs no quotes. SQLite knows best which of its keywords do."""
    if not re.fullmatch(r"[A-Za-z_\x80-\ufefe\uff00-\U0010ffff][\w$\x80-\U0010ffff]*", name):
        return False
    if not re.fullmatch("(?ai)[a-z]+|current_[a-z]+", name):
        return True
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            query = f"SELECT ({name}) FROM (SELECT 'column' AS {quoted(name)})"
            return bool(connection.execute(query).fetchone() == ("column",))
        except sqlite3.Error:
            return False


def _definition(table: Table) -> str:
    def shown(name: str) -> str:
        return name if is_bare(name) else quoted(name)

    columns = zip(table.columns, table.types, strict=True)
    listed = ", ".join(f"{shown(name)} {kind}".rstrip() for name, kind in columns)
    schema = "" if table.schema == "main" else f"{shown(table.schema)}."
    return f"CREATE TABLE {schema}{shown(table.name)} ({listed});"


def _listed_table(name: object, columns: object) -> Table:
    """The columns are names, or a mapping from names to types."""
    place = f"the table {name!r:.80}"
    if not isinstance(columns, Iterable) or isinstance(columns, str | bytes):
        raise InvalidSchema(f"{place} needs a list of columns, not {columns!r:.80}", place="")
    names = tuple(columns)
    if not names:
        raise InvalidSchema(f"{place} has no columns", place="")
    for one in (name, *names):
        if not isinstance(one, str) or "\0" in one or not writable(one):
            raise InvalidSchema(f"{one!r:.80} cannot be a name in SQLite", place=place)
    _check_distinct(names, place)
    types = columns.values() if isinstance(columns, Mapping) else [""] * len(names)
    return Table(str(name), names, tuple(one if isinstance(one, str) else "" for one in types))


def _check_distinct(names: Iterable[str], owner: str) -> None:
    seen = set()
    for name in names:
        if folded(name) in seen:
            raise InvalidSchema(f"{owner} has the name {name!r:.80} twice", place="")
        seen.add(folded(name))


def _of_connection(connection: sqlite3.Connection) -> Catalog:
    schemas = [name for _, name, _ in _rows(connection, "PRAGMA database_list")]
    functions = {
        Function(name, kind, arguments)
        for name, _, kind, _, arguments, _ in _rows(connection, "PRAGMA function_list")
        if name not in _UNSAFE_FUNCTIONS
    }
    return Catalog(
        tuple(table for schema in schemas for table in _tables(connection, schema)),
        tuple(sorted(functions)),
        tuple(sorted(name for _, name in _rows(connection, "PRAGMA collation_list"))),
    )


def _tables(connection: sqlite3.Connection, schema: str) -> Iterator[Table]:
    within = quoted(schema)
    entries = _rows(connection, f"SELECT type, name, tbl_name FROM {within}.sqlite_master")
    # A full-text index keeps its data in such tables.
    listed = _rows(connection, f"PRAGMA {within}.table_list")
    shadows = {name for _, name, kind, *_ in listed if kind == "shadow"}
    indexes: dict[str, list[str]] = {}
    for kind, name, table in entries:
        if kind == "index" and not name.startswith("sqlite_"):
            indexes.setdefault(folded(table), []).append(name)
    for kind, name, _ in entries:
        if kind not in ("table", "view") or name.startswith("sqlite_") or name in shadows:
            continue
        source = f"{within}.{quoted(name)}"
        if _can_select(connection, "*", source):  # A view may have lost its table.
            columns = _rows(connection, f"PRAGMA {within}.table_xinfo({quoted(name)})")
            _, names, types, *_ = zip(*columns, strict=True)
            has_rowid = _can_select(connection, "_rowid_", source)
            yield Table(name, names, types, schema, has_rowid, tuple(indexes.get(folded(name), ())))


def _can_select(connection: sqlite3.Connection, columns: str, source: str) -> bool:
    try:
        _rows(connection, f"EXPLAIN QUERY PLAN SELECT {columns} FROM {source}")
    except sqlite3.OperationalError:
        return False
    return True


def _rows(connection: sqlite3.Connection, query: str) -> list[list[Any]]:
    """The same rows whatever `row_factory` the caller has set, and also if text comes as bytes."""
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        rows = cursor.execute(query).fetchall()
    return [[one.decode() if isinstance(one, bytes) else one for one in row] for row in rows]
