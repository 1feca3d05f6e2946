"""Small random grammars, and what they mean, worked out in the slowest and plainest way.

An expression is a tuple: ("symbol", s), ("rule", name), ("all", ...), ("any", ...), or
("repeat", part, least, most). In GBNF a symbol is a character, and in Lark a terminal.
"""

import itertools
import re
from functools import cache

LETTERS = "abé "
# None needs more than three characters to end, wherever it stands.
PATTERNS = ("a", "b", "ab", "aa", "a+", "b+", "[ab]+", "ab?", "a*b", "aba", "é", "[aé]b?", "(ab)+")


class RandomGrammar:
    """`below(n)` draws a number."""

    def __init__(self, below, syntax):
        self.syntax = syntax
        self._below = below
        self._names = [f"r{number}" for number in range(1 + below(4))]
        self._symbols = LETTERS
        self.lazy, self.ignored = set(), None
        if syntax == "lark":
            self._symbols = list(dict.fromkeys(PATTERNS[below(len(PATTERNS))] for _ in range(4)))
            self.lazy = {one for one in self._symbols if below(10) == 9}
            self.ignored = (None, " ", " +", " |b ")[below(4)]
        self.rules = {name: self._expression(3) for name in self._names}
        self._ends = cache(self._ends)

    def _expression(self, depth):
        kind = self._below(10 if depth else 5)
        if kind < 3:
            return "symbol", self._symbols[self._below(len(self._symbols))]
        if kind < 5:
            return "rule", self._names[self._below(len(self._names))]
        if kind == 9:
            least, most = ((0, None), (1, None), (0, 1), (2, 3))[self._below(4)]
            return "repeat", self._expression(depth - 1), least, most
        count = (2, 2, 3, 3, 0 if kind < 7 else 2)[self._below(5)]
        return "all" if kind < 7 else "any", *(self._expression(depth - 1) for _ in range(count))

    @property
    def text(self):
        if self.syntax == "gbnf":
            rules = (f"{name} ::= {self._written(body)}" for name, body in self.rules.items())
            return "\n".join(["root ::= r0", *rules])
        lines = [
            "start: r0",
            *(f"{name}: {self._written(body)}" for name, body in self.rules.items()),
        ]
        lines += (f"lazy{self._symbols.index(one)}[lazy]: /{one}/" for one in sorted(self.lazy))
        return "\n".join(lines + [f"%ignore /{self.ignored}/"] * bool(self.ignored))

    def _written(self, expression):
        kind, *parts = expression
        if kind == "symbol" and parts[0] in self.lazy:
            return f"lazy{self._symbols.index(parts[0])}"
        if kind == "symbol":
            return f'"{parts[0]}"' if self.syntax == "gbnf" else f"/{parts[0]}/"
        if kind == "rule":
            return parts[0]
        if kind == "repeat":
            return f"({self._written(parts[0])}){{{parts[1]},{parts[2] or ''}}}"
        return f"({(' ' if kind == 'all' else ' | ').join(map(self._written, parts))})"

    def _ends(self, symbols):
        """Where the start may end. Just past the symbols, any others may come.

        Each place holds a character, or the terminals that match its lexeme.
        """
        size = len(symbols)
        known = {(name, start): set() for name in self.rules for start in range(size + 2)}

        def after(expression, starts):
            kind, *parts = expression
            if kind == "symbol":
                moved = (at for at in starts if at >= size or parts[0] in symbols[at])
                return {min(at + 1, size + 1) for at in moved}
            if kind == "rule":
                return {end for at in starts for end in known[parts[0], at]}
            if kind == "any":
                return set().union(*(after(part, starts) for part in parts))
            if kind == "all":
                for part in parts:
                    starts = after(part, starts)
                return starts
            part, least, most = parts
            ends = set()
            for count in range(1 + (most or size + 2)):
                ends |= starts if count >= least else set()
                starts = after(part, starts)
            return ends

        while True:
            grown = {(name, at): after(self.rules[name], {at}) for name, at in known}
            if grown == known:
                return known["r0", 0]
            known = grown

    def begins(self, symbols):
        return any(end >= len(symbols) for end in self._ends(tuple(symbols)))

    def derives(self, symbols):
        return len(symbols) in self._ends(tuple(symbols))

    def accepts(self, text):
        if self.syntax == "gbnf":
            return self.derives(text)
        readings, start = {()}, 0
        while start < len(text) and readings:
            expected = {
                one
                for one in self._symbols
                if any(self.begins((*read, frozenset([one]))) for read in readings)
            }
            ignored = {self.ignored} if self.ignored and start > 0 and expected else set()
            end, matched = start, set()
            while end < len(text) and not matched & self.lazy:
                lexeme = text[start : end + 1]
                if not any(_may_become(one, lexeme) for one in expected | ignored):
                    break
                end, matched = (
                    end + 1,
                    {one for one in expected | ignored if re.fullmatch(one, lexeme)},
                )
            matched = matched & self.lazy or matched
            longer = {(*read, frozenset(matched - ignored)) for read in readings}
            readings = set(filter(self.begins, longer)) | (readings if matched & ignored else set())
            start = end
        return any(map(self.derives, readings))


@cache
def _may_become(pattern, text):
    return any(re.fullmatch(pattern, text + tail) for tail in texts_up_to(3))


@cache
def texts_up_to(length):
    counts = range(length + 1)
    return ["".join(one) for count in counts for one in itertools.product(LETTERS, repeat=count)]
