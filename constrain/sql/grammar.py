"""The form of the queries over one database.

The bundled grammar has the syntax, and scopes.lark says where a name must be the database's. Those
names are put into the form, and never into the text of a grammar, so they need no escaping.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import islice

from constrain.context_free.form import (
    Alternatives,
    Characters,
    Expression,
    Form,
    Literal,
    Pattern,
    Sequence,
    Terminal,
)
from constrain.context_free.reading import read_grammar
from constrain.context_free.reading.replies import NOWHERE
from constrain.limits import DEFAULT_LIMITS
from constrain.sql.catalog import Catalog, Function, Table, folded, is_bare

BEFORE_A_QUERY = Pattern(
    r"[ \t\r\n]{0,8}((--[^\n\x00]*\n|/\*([^*\x00]|\*+[^*/\x00])*\*+/)[ \t\r\n]{0,8})?", NOWHERE
)
"""One comment at most. A model that wants another statement would write one after another."""

# The automaton of each terminal has to stay within `Limits.pattern_states`.
_NAMES_IN_A_TERMINAL = 1000
# To tie columns to their table takes a copy of the rules of expressions. In a database of more
# tables than this, several share a copy, and so their columns.
_MOST_GROUPS = 12
_ROWID_NAMES = ("rowid", "oid", "_rowid_")
_ONLY_OVER_A_WINDOW = re.compile(
    "cume_dist|(dense_|percent_)?rank|(first|last|nth)_value|lag|lead|ntile|row_number"
)
# SQLite lists these as taking any number. With one argument, min and max are aggregates.
_OF_TWO_OR_MORE = ("coalesce", "min", "max")


def form_of_queries(catalog: Catalog) -> Form:
    tables = catalog.tables
    indexes = [name for table in tables for name in table.indexes]
    names = {
        "schema": [table.schema for table in tables],
        "collation": catalog.collations,
        **({"index_name": indexes} if indexes else {}),
    }
    groups = min(len(tables), _MOST_GROUPS)
    for group in range(groups):
        members = tables[group::groups]
        names[f"tables_{group}"] = [table.name for table in members]
        names[f"columns_{group}"] = _columns(members)
    form = _syntax(catalog.functions, groups, has_indexes=bool(indexes))
    rules = dict(form.rules)
    for rule, listed in names.items():
        stand_in = rules[rule].body
        assert isinstance(stand_in, Terminal)
        terminals = (
            Terminal(texts, rule, NOWHERE, stand_in.ignoring) for texts in _spellings(listed)
        )
        rules[rule] = rules[rule]._replace(body=Alternatives(tuple(terminals)))
    return form._replace(rules=rules)


def _columns(tables: tuple[Table, ...]) -> list[str]:
    columns = [name for table in tables for name in table.columns]
    return [*columns, *_ROWID_NAMES] if any(table.has_rowid for table in tables) else columns


@lru_cache(maxsize=_MOST_GROUPS)
def _syntax(functions: tuple[Function, ...], groups: int, *, has_indexes: bool) -> Form:
    parts = [
        (files("constrain") / "grammars" / "sqlite_select.lark").read_text("utf-8"),
        (files("constrain.sql") / "scopes.lark").read_text("utf-8"),
        *_calls(functions),
        *_groups(groups),
    ]
    if not has_indexes:
        parts.append('%override index: "not"i _S word{"indexed"i}')
    if any(function.name == "regexp" for function in functions):
        parts.append('%extend matches: "regexp"i')
    return read_grammar("\n".join(parts), "lark", DEFAULT_LIMITS)


def _groups(groups: int) -> Iterator[str]:
    """The rules for each group of tables. Its names will take the place of NAME."""
    uses, last_uses = [], []
    for group in range(groups):
        tables, columns = f"tables_{group}", f"columns_{group}"
        yield from (f"{tables}: NAME", f"{columns}: NAME")
        uses.append(f"single{{{tables}, column{{{tables}, {columns}}}, column{{NAME, {columns}}}}}")
        last_uses.append(f"last{{{tables}, column{{{tables}, {columns}}}}}")
    yield "single_table: " + " | ".join(uses)
    yield "last_table: " + " | ".join(last_uses)
    yield "own_table: " + " | ".join(f"tables_{group}" for group in range(groups))
    yield "own_column: " + " | ".join(f"columns_{group}" for group in range(groups))


def _calls(functions: Iterable[Function]) -> Iterator[str]:
    """The rules of calls, in which each function has its own number of arguments."""
    alike = defaultdict(list)
    for name, kind, count in functions:
        if re.fullmatch(r"(?a)\w+", name) and is_bare(name):
            role = "over" if kind == "w" and _ONLY_OVER_A_WINDOW.fullmatch(name) else kind
            least = count if count >= 0 else 2 * (name in _OF_TWO_OR_MORE)
            alike[role, least, count < 0].append(name)

    has_order = sqlite3.sqlite_version_info >= (3, 44)
    scalars, summaries = [], ['"count"i "(" "*" ")" filter{x, q}? over{x, q}?']
    for (role, least, takes_more), names in alike.items():
        later = ' "," argument{x, q}' * (least - 1) + ' ("," argument{x, q})*' * takes_more
        arguments = f"(expression{{x, q}}{later}){'' if least else '?'}"
        if not (least or takes_more):
            arguments = ""
        elif role in ("a", "w"):
            arguments += " order{x, q}?" * has_order
        head = f'/(?ai){"|".join(names)}/ "("'
        if role == "s":
            scalars.append(f'{head} {arguments} ")"')
        elif role == "over":
            summaries.append(f'{head} {arguments} ")" over{{x, q}}')
        else:
            summaries.append(
                f'{head} {arguments} ")" filter{{x, q}}?{" over{x, q}?" * (role == "w")}'
            )
            if least == 1:
                one = '(DISTINCT | "all"i) expression{x, q}'
                summaries.append(f'{head} {one} ")" filter{{x, q}}?')
    yield "%override call{x, q}: " + " | ".join(scalars)
    yield "%override summary_call{x, q}: " + " | ".join(summaries)


def _spellings(names: Iterable[str]) -> Iterator[Expression]:
    """The names as they are, in double quotes, in backticks and in square brackets."""
    distinct = sorted(set(map(folded, names)))
    word = cache(lambda text: Sequence(tuple(map(_in_either_case, text))))
    for opening, closing, texts in (
        ("", "", filter(is_bare, distinct)),
        ('"', '"', (name.replace('"', '""') for name in distinct)),
        ("`", "`", (name.replace("`", "``") for name in distinct)),
        ("[", "]", (name for name in distinct if "]" not in name)),
    ):
        while some := tuple(map(word, islice(texts, _NAMES_IN_A_TERMINAL))):
            yield Sequence((Literal(opening), Alternatives(some), Literal(closing)))


@lru_cache(maxsize=4096)
def _in_either_case(character: str) -> Expression:
    if not "a" <= character <= "z":
        return Literal(character)
    return Characters(tuple((code, code) for code in map(ord, character.upper() + character)))
