"""The grammar of the queries over one database."""

from functools import partial

from constrain.context_free.build import build_grammar
from constrain.context_free.reading.replies import before_answer
from constrain.grammar.compiling.shared import cached, stored_limits
from constrain.grammar.constraints import Sql
from constrain.grammar.description import Description
from constrain.grammar.grammar import Grammar
from constrain.replies.layout import After, as_turn, bare_layout, without_ends
from constrain.replies.reading.validation import validate_bare
from constrain.schema.source.bulk import check_size
from constrain.schema.tables.build import Built
from constrain.schema.tables.options import Options
from constrain.sql.grammar import BEFORE_A_QUERY, form_of_queries
from constrain.sql.validation import Validator
from constrain.stored import Recipe
from constrain.vocabulary import Vocabulary


def sql_grammar(sql: Sql, vocabulary: Vocabulary, options: Options, after: After) -> Grammar:
    catalog, layout = sql.catalog, bare_layout(without_ends(as_turn(after)))
    size = sum(len(name) for table in catalog.tables for name in (table.name, *table.columns))
    check_size(size, options.limits)

    def build() -> Built:
        validator = Validator(catalog)
        prefix = before_answer(layout.turn, BEFORE_A_QUERY) or BEFORE_A_QUERY
        built = build_grammar(partial(form_of_queries, catalog), prefix, vocabulary, options)
        return built._replace(check=validator.check)

    built = cached(vocabulary, (layout, sql, options), size, build)
    assert built.check

    def recipe() -> Recipe:
        limits = stored_limits(options.limits)
        return Recipe("compile", schema=sql, vocabulary=vocabulary, limits=limits, after=after)

    validate = partial(validate_bare, layout=layout, check=built.check)
    return Grammar(built, vocabulary, Description(layout=layout, text=sql), validate, recipe)
