"""Turn a question into a query that one SQLite database is sure to accept."""

import sqlite3
from importlib.resources import files

import constrain

TABLES = "CREATE TABLE users (id, name, city, age); CREATE TABLE orders (id, user_id, total, day);"


def narrowed_sql(database: sqlite3.Connection) -> str:
    """The bundled SELECT grammar, cut down to the database's own tables and columns.

    It assumes names that need no quotes. To allow a join, add a source such as
    {"users JOIN orders ON orders.user_id = users.id", "users.name" | "orders.total"}.
    """
    sources = []
    own = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    for [table] in database.execute(own):
        names = database.execute("SELECT name FROM pragma_table_info(?)", [table])
        columns = " | ".join(f'"{name}" | "{table}.{name}"' for [name] in names)
        sources.append(f'{{"{table}", {columns}}}')
    return (
        (files("constrain") / "grammars" / "sqlite_select.lark").read_text()
        + f"%override query: {' | '.join('select' + source for source in sources)}\n"
        + f"%override subquery: {' | '.join('select_one' + source for source in sources)}\n"
    )


def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)

    database = sqlite3.connect(":memory:")
    database.executescript(TABLES)
    rows = [(1, "Anna", "Oslo", 34), (2, "Ben", "Lima", 22)]
    database.executemany("INSERT INTO users VALUES (?, ?, ?, ?)", rows)

    question = f"{TABLES}\nWrite a SQL query for the names of all users over 30."
    messages = [{"role": "user", "content": question}]
    sql = constrain.ContextFree(narrowed_sql(database))
    [result] = constrain.generate(model, tokenizer, messages, sql, max_new_tokens=40)
    print(result.value)
    print(database.execute(result.value).fetchall())


if __name__ == "__main__":
    main()
