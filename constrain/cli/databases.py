"""Read the names of a database from its file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from constrain.cli.files import read_text
from constrain.cli.terminal import CommandError
from constrain.grammar.constraints import Sql

DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".sql")


def read_database(path: Path) -> Sql:
    """A SQLite file, which is only read, or a `.sql` file that creates the tables."""
    is_script = path.suffix.lower() == ".sql"
    if not path.is_file():
        raise CommandError(f"{path}: there is no such file")
    address = ":memory:" if is_script else f"{path.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            if is_script:
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # So it reaches no file.
                connection.executescript(read_text(path))
            return Sql(connection)
    except sqlite3.Error as error:
        raise CommandError(f"{path}: {error}") from error
