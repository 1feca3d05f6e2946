"""`Sql` on real queries: what its masks accept, and what it does to the answers of a model."""

import argparse
import json
import random
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import constrain
from constrain.sql.catalog import quoted

Database = dict[str, Any]

_WORD = re.compile(r"""'[^']*'|"[^"]*"|\w+""")
_FENCED = re.compile(r"```(?:sqlite|sql)?(.*?)(?:```|\Z)", re.DOTALL)


def fault_of(tables: dict[str, list[str]], query: str) -> str | None:
    """SQLite's own opinion, which owes nothing to final validation."""
    with closing(sqlite3.connect(":memory:")) as connection:
        for table, columns in tables.items():
            connection.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, columns))})")
        try:
            connection.execute(f"EXPLAIN {query}")
        except sqlite3.Error as error:
            return str(error)
    return None


def misspellings(tables: dict[str, list[str]], query: str) -> Iterator[tuple[str, str]]:
    """The query with two letters swapped or one added in each name, and the kind of that name."""
    for match in _WORD.finditer(query):
        word = match[0]
        for wrong in (word + "x", word[1:2] + word[:1] + word[2:]) if word[0].isalpha() else ():
            changed = query[: match.start()] + wrong + query[match.end() :]
            fault = re.fullmatch(
                rf"no such (table|column): (\w+\.)?{wrong}", fault_of(tables, changed) or ""
            )
            if fault:
                yield fault[1], changed


def _replay(databases: list[Database]) -> None:
    from benchmarks.llama3 import llama3_tokenizer

    tokenizer = llama3_tokenizer()
    vocabulary = constrain.Vocabulary.from_tokenizer(tokenizer)
    mask = constrain.allocate_mask(1, vocabulary)
    counts: Counter[str] = Counter()

    def accepts(grammar: constrain.Grammar, query: str) -> bool:
        matcher = grammar.matcher(max_tokens=256)
        for token in (*tokenizer.encode(query, add_special_tokens=False), vocabulary.eos[0]):
            matcher.fill_mask(mask)
            if not (mask[0, token // 32] >> token % 32 & 1 and matcher.accept(token)):
                return False
        return True

    def validates(grammar: constrain.Grammar, query: str) -> bool:
        try:
            grammar.validate(query)
        except constrain.InvalidOutput:
            return False
        return True

    def count(label: str, grammar: constrain.Grammar, query: str) -> None:
        is_accepted = accepts(grammar, query)
        counts.update({label: 1, f"{label}, masks": is_accepted})
        counts[f"{label}, valid"] += is_accepted and validates(grammar, query)
        if is_accepted != (label == "Real queries"):
            print(f"{'Accepted' if is_accepted else 'Refused'}: {query}")

    for database in databases:
        grammar = constrain.compile(constrain.Sql(database["tables"]), vocabulary)
        queries = [one["query"] for one in database["queries"]]
        for query in queries:
            count("Real queries", grammar, query)
        for query in dict.fromkeys(queries):
            for kind, changed in misspellings(database["tables"], query):
                count(f"Misspelt {kind}s", grammar, changed)
    for label in ("Real queries", "Misspelt tables", "Misspelt columns"):
        masks, valid = counts[f"{label}, masks"], counts[f"{label}, valid"]
        print(f"{label}: {counts[label]}; the masks accept {masks}, of which {valid} validate")

    generator = random.Random(0)
    words = [word for word in tokenizer.get_vocab() if re.fullmatch("[a-z]{4,}", word)]
    words.sort()
    for width in (20, 50):
        names = ("_".join(generator.sample(words, 2)) for _ in range(200 * (width + 1)))
        tables = {next(names): [next(names) for _ in range(width)] for _ in range(200)}
        start = time.process_time()
        grammar = constrain.compile(constrain.Sql(tables), vocabulary)
        grammar.matcher(max_tokens=256).fill_mask(mask)
        seconds = time.process_time() - start
        print(f"200 tables of {width} columns, no name twice: {seconds:.2f} s to the first mask")


def _ask(databases: list[Database], name: str, questions: int, save: Path | None) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    counts: Counter[str] = Counter()
    records = []
    options: dict[str, Any] = {"max_new_tokens": 120, "do_sample": False}
    options |= {"on_limit": "accept", "on_conflict": "accept"}
    with constrain.Engine(model, AutoTokenizer.from_pretrained(name), slots=25) as engine:
        for database in databases:
            tables, sql = database["tables"], constrain.Sql(database["tables"])
            asked = random.Random(0).sample(database["queries"], questions // len(databases))
            opening = f"{sql.catalog.definitions()}\n\nAnswer with one SQLite query and no more."
            prompts = [
                [{"role": "user", "content": f"{opening}\nQuestion: {one['question']}"}]
                for one in asked
            ]
            replies = engine.generate(prompts, None, **options)
            results = engine.generate(prompts, sql, **options)
            for reply, result in zip(replies, results, strict=True):
                fenced = _FENCED.search(reply.text)
                free = (fenced[1] if fenced else reply.text).strip()
                prepares = fault_of(tables, free) is None
                is_same = free == result.text.strip()
                counts["Questions"] += 1
                counts["Free replies with a code fence"] += bool(fenced)
                counts["Free queries that prepare"] += prepares
                counts["... and are unchanged under Sql"] += prepares and is_same
                counts["Queries that prepare under Sql"] += fault_of(tables, result.text) is None
                counts["Results that a limit overruled"] += bool(result.forced)
                counts["Results with a conflict"] += bool(result.conflicts)
                counts["Changed, with no error, conflict or limit"] += not (
                    is_same or result.error or result.conflicts or result.forced
                )
                counts["Results with an error"] += result.error is not None
                if result.error:
                    counts["... " + str(result.error).split(": ")[1][:30]] += 1
                error = result.error and str(result.error)
                record = {"free": reply.text, "sql": result.text, "error": error}
                records.append(record | {"conflicts": result.conflicts})
    for label, number in counts.items():
        print(f"{label}: {number}")
    if save:
        save.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="One {id, tables, queries} a line.")
    parser.add_argument("--databases", help="Only these ids, with commas between them.")
    parser.add_argument("--model", help="Ask this model, in place of replaying the queries.")
    parser.add_argument("--questions", type=int, default=100, help="For the model, in all.")
    parser.add_argument("--json", type=Path, help="Save the model's answers here.")
    arguments = parser.parse_args()
    databases = list(map(json.loads, arguments.path.read_text("utf-8").splitlines()))
    if arguments.databases:
        databases = [one for one in databases if one["id"] in arguments.databases.split(",")]
    if arguments.model:
        _ask(databases, arguments.model, arguments.questions, arguments.json)
    else:
        _replay(databases)


if __name__ == "__main__":
    main()
