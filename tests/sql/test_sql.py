"""`Sql`: the dialect, the names of a database, and final validation."""

# ruff: noqa: E501  Each query has a line of its own.

import json
import pickle
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files

import pytest

import constrain
from constrain.generation.inputs.descriptions import describe_grammar
from tests.support.answer_models import small_model, small_tokenizer
from tests.support.scripted_model import ScriptedModel
from tests.support.walks import (
    accepts,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
    walk,
)

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, tags TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INT, amount REAL, day TEXT);
CREATE TABLE "order" ("group", "unit price", left, größe);
CREATE TABLE codes (code PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX by_day ON orders (day);
CREATE VIEW big AS SELECT id, amount AS worth FROM orders WHERE amount > 100;
"""
VALID = r"""
SELECT c.name, o.amount FROM customers c JOIN orders o ON c.id = o.customer_id;
select count(*) from CUSTOMERS where Name like 'a%' escape '\' and city not in ('x', "y")
SELECT c.*, o.* FROM customers AS c LEFT OUTER JOIN orders AS o USING (id) GROUP BY 1 ORDER BY 2 DESC
SELECT* FROM big
SELECT DISTINCT(city), count(DISTINCT(name)) FROM customers WHERE(id>1) AND(id<9)
SELECT ALL -amount, +id, ~id, - -id, id-1, id - -1, id/2, id % 2, id<<1|2&3, 1.5e-3, .5, 1., 0xFF FROM orders
SELECT 'it''s', x'0aFF', NULL, TRUE, current_date, name || " " || city FROM customers
SELECT 1
VALUES (1, 'a'), (2, 'b') UNION ALL SELECT id, name FROM customers
SELECT column1 FROM (VALUES (1), (2))
SELECT name n, city AS "the town", id 'number', tags AS [a b], id AS `x y` FROM customers ORDER BY n
SELECT strftime("%Y", day) AS year, sum(amount) total FROM orders GROUP BY year HAVING total > 9
SELECT avg(n) FROM (SELECT count(*) AS n FROM orders GROUP BY customer_id)
SELECT name, spent FROM customers JOIN (SELECT customer_id, sum(amount) spent FROM orders) s ON s.customer_id = id
SELECT n FROM (SELECT * FROM (SELECT id AS n FROM orders)) t WHERE EXISTS (SELECT 1 FROM big WHERE id = t.n)
SELECT count(*) FROM (SELECT id FROM customers EXCEPT SELECT customer_id FROM orders)
SELECT name AS x FROM customers UNION SELECT day FROM orders INTERSECT SELECT 'a' ORDER BY x LIMIT 1
SELECT (SELECT max(amount) FROM orders WHERE customer_id = c.id) FROM customers c
SELECT name FROM customers WHERE NOT EXISTS(SELECT * FROM orders WHERE customer_id = customers.id)
WITH t AS (SELECT customer_id, sum(amount) AS s FROM orders GROUP BY 1) SELECT name, s FROM t, customers
WITH a(x) AS MATERIALIZED (SELECT 1), b AS NOT MATERIALIZED (SELECT x FROM a) SELECT count(*) FROM b WHERE x IN a
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT i FROM n
SELECT id FROM orders WHERE id IN (WITH t AS (SELECT 1 AS i) SELECT i FROM t)
SELECT i FROM (WITH t AS (SELECT 1 AS i) SELECT i FROM t)
SELECT rank() OVER (PARTITION BY customer_id ORDER BY amount DESC NULLS LAST), lag(day, 1, "") over() FROM orders
SELECT sum(amount) OVER (ORDER BY day ROWS BETWEEN 2 PRECEDING AND CURRENT ROW EXCLUDE NO OTHERS) FROM orders
SELECT sum(count(*)) OVER w, avg(id) OVER (w RANGE UNBOUNDED PRECEDING) FROM orders WINDOW w AS (ORDER BY day)
SELECT count(*) FILTER (WHERE amount > 1), group_concat(day, ", "), max(id, 2), total(amount) FROM orders
SELECT CASE WHEN amount > 9 THEN "high" WHEN amount ISNULL THEN NULL ELSE 'low' END, CASE id WHEN 1 THEN 2 END FROM orders
SELECT CAST(amount AS DECIMAL(10, 2)), cast (id as double precision), iif(id, 1, 2), random() FROM orders
SELECT round(julianday("now") - julianday(day), 1), coalesce(day, id, 0), replace(day, '-', '') FROM orders
SELECT id FROM orders WHERE amount NOT BETWEEN -1 AND 2 * 3 OR day IS NOT NULL AND id NOT NULL OR day GLOB '2*'
SELECT id FROM orders WHERE (id, day) IN (SELECT id, name FROM customers) OR (id, day) >= (1, 'a') OR id IN ()
SELECT name FROM customers ORDER BY name COLLATE NOCASE ASC, length(city) LIMIT 5 OFFSET 2
SELECT id FROM orders LIMIT 1, (SELECT count(*) / 2 FROM customers)
SELECT name FROM customers NATURAL LEFT JOIN big CROSS JOIN codes,orders INNER JOIN "order" ON 1
SELECT name FROM (customers c JOIN orders o ON c.id = o.customer_id) JOIN codes ON code = o.id
SELECT main.orders.rowid FROM main.orders INDEXED BY by_day, big NOT INDEXED
SELECT "group", [unit price], `Group`, o.left, größe FROM "ORDER" o WHERE "unit price" > 1
SELECT j.value, json_extract(tags, '$.a') FROM customers, json_each(customers.tags) AS j
SELECT id FROM orders WHERE id IN codes
SELECT worth FROM big WHERE worth IS 1 OR worth IS NOT "none"
SELECT count(*)AS n,max(id)m FROM(SELECT*FROM"orders")t JOIN(SELECT 1)ON(t.id)IN(1)AND'a'LIKE'a'ORDER BY(n)DESC
SELECT amount FROM orders UNION SELECT name FROM customers WHERE id > 1 ORDER BY amount LIMIT 1
SELECT amount FROM orders UNION ALL SELECT 0 ORDER BY amount
SELECT 'a' AS k, (SELECT count(*) FROM orders) n UNION SELECT 'b', 2 ORDER BY n
SELECT CAST(id AS STRING), CAST(id AS UNSIGNED BIG INT), count(ALL id) AS `a``b` FROM orders
SELECT id FROM orders WHERE (id, day) BETWEEN (1, 'a') AND (2, 'b') OR (id, day) IS NOT (1, 'a')
SELECT sum(id) OVER (ORDER BY id RANGE 7 * 24 PRECEDING) FROM orders WHERE day BETWEEN 'a' COLLATE NOCASE AND 'b'
SELECT t.n FROM (customers c JOIN (SELECT id n FROM orders) t ON t.n = c.id) JOIN codes ON 1
SELECT n FROM ((SELECT id AS n FROM orders))
SELECT id FROM orders -- all of them
"""
VALID = [
    *VALID.strip().split("\n"),
    "SELECT name, -- first\n       city /* second */ - 1\r\nFROM customers\n;",
    "SELECT id--1\n  FROM orders\n",
]
NEVER_WRITTEN = """
SELECT name FROM customer
SELECT name FROM customers JOIN order ON 1
SELECT nme FROM customers
SELECT "nme" FROM customers
SELECT name, "nme" FROM customers
SELECT count("nme") FROM customers
SELECT name FROM customers WHERE "nme" = 1
SELECT name AS n FROM customers ORDER BY customers.nme
SELECT c.nme FROM customers c
SELECT c.name FROM customers
SELECT amount FROM customers
SELECT "amount" FROM customers
SELECT c.amount FROM customers c
SELECT sum(amount) AS total FROM customers
SELECT name FROM customers WHERE amount > 1
SELECT rowid FROM codes
SELECT name
SELECT name FROM customers c ORDER BY nme
SELECT name FROM customers WHERE id IN (SELECT nme FROM orders)
SELECT nme FROM (SELECT name FROM customers)
SELECT n FROM (SELECT nme AS n FROM customers)
SELECT n FROM (SELECT name AS n FROM customer)
WITH t AS (SELECT nme FROM customers) SELECT * FROM t
WITH t AS (SELECT name FROM customer) SELECT * FROM t
SELECT group FROM "order"
SELECT GRÖßE FROM "order"
SELECT year(day) FROM orders
SELECT substr(day) FROM orders
SELECT rank() FROM orders
SELECT id FROM orders WHERE count(*) > 1
SELECT id FROM orders WHERE day REGEXP 'a'
SELECT id FROM orders WHERE id = ?
SELECT load_extension('x')
SELECT * FROM sqlite_master
SELECT * FROM pragma_table_info('orders')
SELECT TOP 1 id FROM orders
SELECTid FROM orders
SELECT id FROM ordersWHERE id
SELECT 1.FROM orders
SELECT count(*) OVER (RANGE) FROM orders
SELECT id FROM orders UNION SELECT amount FROM customers ORDER BY amount
ſELECT id FROM orders
SELECT 1; SELECT 2
DELETE FROM orders
WITH t AS (SELECT 1) DELETE FROM orders
VACUUM
""".strip().split("\n")


def connected(script=SHOP):
    connection = sqlite3.connect(":memory:")
    connection.executescript(script)
    return closing(connection)


@pytest.fixture(scope="module")
def shop():
    with connected() as connection:
        return constrain.Sql(connection)


@pytest.fixture(scope="module")
def grammar(shop):
    return constrain.compile(shop, byte_vocabulary())


def bundled(extra=""):
    return (files("constrain") / "grammars" / "sqlite_select.lark").read_text("utf-8") + extra


def test_the_dialect(grammar):
    general = constrain.compile_grammar(bundled(), byte_vocabulary())
    assert grammar.warnings == general.warnings == ()
    with connected() as connection:
        for query in VALID:
            connection.execute(query)
            assert accepts(grammar, query), query
            assert accepts(general, query), query
            assert grammar.validate(query) == general.validate(query) == query


def test_a_blank_may_be_left_out_where_sqlite_needs_none(grammar):
    general = constrain.compile_grammar(bundled(), byte_vocabulary())
    with connected() as connection:
        for query in VALID:
            for blank in re.finditer(" ", query):
                text = query[: blank.start()] + query[blank.end() :]
                if re.match(r"[()*,] [^\"'-]|. [(),]", query[blank.start() - 1 :]):
                    assert accepts(grammar, text), text
                try:
                    connection.execute(f"EXPLAIN {text}")
                except sqlite3.OperationalError as error:
                    if re.search("syntax error|unrecognized token", str(error)):
                        assert not (accepts(grammar, text) or accepts(general, text)), text


@pytest.mark.parametrize("query", NEVER_WRITTEN)
def test_neither_the_masks_nor_validation_take(grammar, query):
    assert not accepts(grammar, query)
    assert not is_valid(grammar, query)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT c.amount FROM customers c, orders o", "no such column: c.amount"),
        ('SELECT "amount" FROM customers, codes', "no such column: amount"),
        ('SELECT id FROM customers WHERE id = "amount"', "no such column: amount"),
        ('SELECT id AS n FROM customers ORDER BY id, "m"', "no such column: m"),
        ("SELECT id FROM customers, orders", "ambiguous column name: id"),
        ("SELECT codes.rowid FROM codes, orders", "no such column: codes.rowid"),
        ("WITH t AS (SELECT 1) SELECT * FROM u", "no such table: u"),
        ("WITH t AS (SELECT 1) SELECT count(*) FROM sqlite_master", "not authorized"),
        ("WITH t AS (SELECT 1) SELECT name FROM pragma_database_list", "SQLite refuses"),
    ],
)
def test_what_a_grammar_cannot_rule_out_fails_validation(grammar, query, reason):
    assert accepts(grammar, query)
    with pytest.raises(constrain.InvalidOutput, match=reason):
        grammar.validate(query)


def test_no_walk_is_a_syntax_error(shop):
    grammar = constrain.compile(shop, awkward_vocabulary())
    faults = "syntax error|unrecognized token|incomplete input|no such function|number of arguments"
    faults += "|no tables specified"
    with connected() as connection:
        for seed in range(150):
            text = grammar.vocabulary.decode(walk(grammar, seed, max_tokens=150))
            try:
                connection.execute(f"EXPLAIN {text}")
            except sqlite3.OperationalError as error:
                assert not re.search(faults, str(error)), text
                assert not is_valid(grammar, text)
    walk(grammar, 0, max_tokens=40, check=mask_equals_accept(grammar.vocabulary))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT*",
        "SELECT 1 AS n, *",
        "SELECT id FROM big UNION SELECT * ORDER BY 1",
        "SELECT (SELECT *) FROM big b",
        "SELECT * FROM (SELECT 1 AS n, *)",
        "WITH t AS (SELECT *) SELECT 1",
        "WITH t AS (SELECT 1) SELECT t.*",
    ],
)
def test_a_star_needs_a_table(grammar, query):
    assert not accepts(grammar, query)


def test_the_tightest_limit_gives_a_query_that_runs(grammar):
    with pytest.raises(constrain.TokenLimitTooSmall) as caught:
        grammar.matcher(max_tokens=1)
    for seed in range(20):
        tokens = walk(grammar, seed, max_tokens=caught.value.needed)
        assert is_valid(grammar, grammar.vocabulary.decode(tokens))


def test_a_where_that_has_to_wait_for_a_join_begins_no_alias(grammar):
    matcher = grammar.matcher()
    assert all(map(matcher.accept, b"SELECT amount FROM customers"))
    assert matcher.count_valid(b"\nW") == 1 and matcher.count_valid(b" WHERE") == 5


def test_blanks_and_one_comment_may_come_first(grammar):
    leads = {"\t": True, "\r\n-- All.\n": True, "/* All. */ ": True, "-- a\n-- b\n": False}
    for lead, is_allowed in leads.items():
        assert accepts(grammar, f"{lead}SELECT 1") == is_allowed
        assert is_valid(grammar, f"{lead}SELECT 1")


def test_names_stay_names():
    names = ['a"b', "a`b", "a]b", "x\ny", "/ | %ignore", "select", "'; DROP TABLE t; --", "表", ""]
    grammar = constrain.compile(constrain.Sql(dict.fromkeys(names, names)), byte_vocabulary())
    for name in names:
        quoted = '"' + name.replace('"', '""') + '"'
        query = f"SELECT {quoted}.{quoted} FROM {quoted}"
        assert accepts(grammar, query) and is_valid(grammar, query)
    assert accepts(grammar, "SELECT `a``b`, [a`b], 表 FROM 表")
    assert not any(accepts(grammar, f"SELECT {one} FROM 表") for one in ("select", '"a"', "[a]b]"))


def test_a_connection_gives_all_that_it_has():
    script = """
        CREATE TABLE gone (a); CREATE VIEW broken AS SELECT a FROM gone; DROP TABLE gone;
        CREATE TEMP TABLE notes (text); CREATE TABLE sums (a, b AS (2 * a));
        ATTACH ':memory:' AS archive; CREATE TABLE archive.old (year);
    """
    with connected(script) as connection:
        connection.create_function("regexp", 2, lambda *_: 1)
        connection.create_function("Slug", 1, str)
        connection.create_aggregate("median", 1, object)
        connection.create_collation("backwards", lambda *_: 0)
        connection.row_factory, connection.text_factory = (lambda *_: None), bytes
        sql = constrain.Sql(connection)
    grammar = constrain.compile(pickle.loads(pickle.dumps(sql)), byte_vocabulary())
    query = (
        "SELECT slug(text), median(b) FROM notes, sums, archive.old WHERE year REGEXP 'a' "
        "ORDER BY a COLLATE backwards"
    )
    assert accepts(grammar, query) and is_valid(grammar, query)
    assert not accepts(grammar, "SELECT * FROM broken")


@pytest.mark.parametrize(
    ("database", "reason"),
    [
        ("shop.db", "a sqlite3 connection, or a mapping"),
        ({}, "no tables"),
        ({"t": "a, b"}, "'t' needs a list of columns"),
        ({"t": []}, "'t' has no columns"),
        ({"t": ["a", "A"]}, "'t' has the name 'A' twice"),
        ({"t": [1]}, "1 cannot be a name"),
        ({"t": ["a\0"]}, "cannot be a name"),
        ({"sqlite_x": ["a"]}, "reserved for internal use"),
    ],
)
def test_a_bad_database_is_named(database, reason):
    with pytest.raises(constrain.InvalidSchema, match=reason):
        constrain.compile(constrain.Sql(database), byte_vocabulary())


def test_more_names_than_one_terminal_holds():
    tables = {f"t{table}": [f"c{table}_{column}" for column in range(12)] for table in range(200)}
    grammar = constrain.compile(constrain.Sql(tables), byte_vocabulary())
    assert all(accepts(grammar, f"SELECT c{one}_11 FROM t{one}") for one in range(200))
    assert not accepts(grammar, "SELECT c1_12 FROM t1")


def test_pickles_reasoning_descriptions_and_threads(shop):
    grammar = constrain.compile(shop, byte_vocabulary(), after="</think>")
    grammar = pickle.loads(pickle.dumps(grammar))
    text = "Hm.</think>\n\nSELECT name FROM customers"
    assert accepts(grammar, text)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(grammar.validate, [text] * 50)) == {"SELECT name FROM customers"}
    assert 'CREATE TABLE "order" ("group", "unit price", left, größe);' in describe_grammar(grammar)
    assert pickle.loads(pickle.dumps(shop)) == shop


def test_generate_gives_a_query_or_the_error_of_sqlite(shop):
    model, tokenizer = small_model(), small_tokenizer()
    options = {
        "max_new_tokens": 12,
        "on_limit": "accept",
        "on_conflict": "accept",
        "describe": True,
    }
    with constrain.Engine(model, tokenizer, slots=4) as engine, connected() as connection:
        for result in engine.generate(list("abcdefgh"), shop, **options):
            if result.error is None:
                connection.execute(result.value)
            else:
                assert "SQLite refuses" in str(result.error)


@pytest.mark.parametrize(
    ("wanted", "written", "conflicts"),
    [
        ("SELECT id FROM orders", "SELECT id FROM orders", {}),
        ("`SELECT id FROM orders;`", "SELECT id FROM orders;", {}),
        ("SELECT id FROM ordeers", "SELECT id FROM orders", {"": "id FROM ordee"}),
    ],
)
def test_a_query_that_is_not_the_models_own_has_a_conflict(shop, wanted, written, conflicts):
    model = ScriptedModel(wanted)
    [result] = constrain.generate(model, small_tokenizer(), "Go\n", shop, on_conflict="accept")
    assert (result.value, result.conflicts) == (written, conflicts)


def test_real_queries(shared_data):
    for line in (shared_data / "queries.jsonl").read_text("utf-8").splitlines():
        database = json.loads(line)
        grammar = constrain.compile(constrain.Sql(database["tables"]), byte_vocabulary())
        for query in (one["query"] for one in database["queries"]):
            assert accepts(grammar, query) and is_valid(grammar, query), query


def test_sqlite_prepares_every_walk_through_the_small_part_of_the_bundled_grammar():
    source = '{"orders", "amount" | "orders.id"}'
    text = bundled(f"%override query: select{source}\n%override subquery: select_one{source}\n")
    grammar = constrain.compile_grammar(text, awkward_vocabulary())
    assert accepts(grammar, "SELECT COUNT(*) FROM orders WHERE amount > 3 LIMIT 1;")
    for column in ("amount", "orders.id"):
        assert accepts(grammar, f"SELECT {column} OR({column}) FROM orders")
        assert not accepts(grammar, f"SELECT {column}OR(1) FROM orders")
    with connected() as connection:
        for query in check_walks(grammar, range(20), slack=(10, 150)):
            connection.execute(f"EXPLAIN {query}")
