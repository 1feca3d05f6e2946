"""Quotes: strings that have to stand in a source.

A schema is compiled without its source, and each quote then stands for any string of its lengths.
A copy of those tables is kept. For each source, the quotes' rules are replaced by its suffix
automaton, and the core settles the tables again, since the source decides what a quote costs.
"""

from dataclasses import dataclass
from typing import NoReturn

from constrain.core._native import Dfa, Substrings, Tables, TextRule
from constrain.errors import LimitExceeded, UnsatisfiableSchema
from constrain.schema.normal_form.form import StringShape

_LONGEST_SOURCE = 2_000_000  # characters. Building its automaton takes about 100 bytes for each.


class SourceRules:
    """The string rules of one source, which the documents of a grammar share."""

    def __init__(self, source: str) -> None:
        if len(source) > _LONGEST_SOURCE:
            raise LimitExceeded(f"the source is longer than {_LONGEST_SOURCE:,} characters")
        self.length = len(source)
        self._data = source.encode("utf-8", "surrogatepass")
        self._substrings: dict[Dfa, Substrings] = {}

    def rule(self, quote: StringShape, writable: Dfa) -> TextRule:
        if writable not in self._substrings:
            self._substrings[writable] = Substrings(self._data, writable)
        return self._substrings[writable].rule(quote.minimum, quote.maximum)


@dataclass(frozen=True, kw_only=True)
class QuotingTables:
    """Tables that wait for a source."""

    tables: Tables
    root: int
    quotes: dict[int, StringShape]
    """By their numbers."""
    writable: Dfa
    """The strings that the text around the document lets it hold."""

    def filled(self, source: SourceRules) -> Tables:
        tables = self.tables.copy()
        for number, quote in self.quotes.items():
            tables.replace_text(number, source.rule(quote, self.writable))
        return tables

    def refuse(self, source: SourceRules) -> NoReturn:
        """For a source with which no document is valid."""
        longest = max(self.quotes.values(), key=lambda quote: quote.minimum)
        is_short = source.rule(longest, self.writable).empty
        lack = f"no quote of length {longest.minimum}" if is_short else "too few different quotes"
        reason = f"no value is valid, because the source, of length {source.length}, has {lack}"
        raise UnsatisfiableSchema(reason, longest.quote or "")
