"""Turn a question into a query over the tables and columns of one SQLite database."""

import sqlite3

from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain

TABLES = "CREATE TABLE users (id, name, city, age); CREATE TABLE orders (id, user_id, total, day);"

database = sqlite3.connect(":memory:")
database.executescript(TABLES)
rows = [(1, "Anna", "Oslo", 34), (2, "Ben", "Lima", 22)]
database.executemany("INSERT INTO users VALUES (?, ?, ?, ?)", rows)

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(name)

question = f"{TABLES}\nWrite a SQL query for the names of all users over 30."
messages = [{"role": "user", "content": question}]
[result] = constrain.generate(
    model, tokenizer, messages, constrain.Sql(database), max_new_tokens=60
)
if result.error:  # such as a column that belongs to another table
    print(result.text, result.error, sep="\n")
else:
    print(result.value, database.execute(result.value).fetchall(), sep="\n")
database.close()
