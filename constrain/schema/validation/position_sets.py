"""A matcher that never backtracks.

A set of places in the text is an integer, with bit i for the place before character i. Each node
maps the places where it may start to those where it may end. A loop never enters the same place
twice, so the number of set operations is linear in the text. Look-behind is a search from every
place, and look-ahead is the same search run backwards.
"""

import math

from constrain.errors import LimitExceeded
from constrain.schema.validation.pattern_characters import Character, accepts
from constrain.schema.validation.pattern_tree import Anchor, Branches, Look, Node, Repeat
from constrain.support.pausing import may_pause

# A few seconds, and more for a long text, so that a linear search always ends.
_STEPS = 3_000_000
_STEPS_PER_CHARACTER = 100
_STEPS_BETWEEN_PAUSES = 1000
_DOT = Character(sets=(".",))
_BEFORE_FINAL_NEWLINE = {("python", "$"), ("pcre", "$"), ("pcre", r"\Z")}

# The rounds of the counted loops around a node. With the node, it fixes what must follow.
Rounds = tuple[int, ...]


class SetSearch:
    """One search of one text, as one dialect reads the pattern."""

    def __init__(self, text: str, dialect: str) -> None:
        self._text = text
        self._alphabet = set(text)
        self._dialect = dialect
        self._everywhere = (2 << len(text)) - 1
        self._characters: dict[Character, int] = {}
        self._looks: dict[Look, int] = {}
        self._entered: dict[tuple[Repeat, Rounds], int] = {}
        self._steps_left = _STEPS + _STEPS_PER_CHARACTER * len(text)

    def finds(self, tree: Node) -> bool:
        return self._advance(tree, self._everywhere, True, ()) != 0

    def _advance(self, node: Node, places: int, forward: bool, rounds: Rounds) -> int:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise LimitExceeded("a pattern takes too many steps to check")
        if self._steps_left % _STEPS_BETWEEN_PAUSES == 0:
            may_pause()
        match node:
            case Character():
                before = self._before(node)
                return (places & before) << 1 if forward else (places >> 1) & before
            case Anchor(source, flags):
                return places & self._anchor(source, flags)
            case Look():
                return places & self._look(node)
            case Repeat():
                return self._repeat(node, places, forward, rounds)
            case Branches(branches):
                ends = 0
                for branch in branches:
                    reached = places
                    for each in branch if forward else reversed(branch):
                        if not (reached := self._advance(each, reached, forward, rounds)):
                            break
                    ends |= reached
                return ends

    def _repeat(self, node: Repeat, places: int, forward: bool, rounds: Rounds) -> int:
        # More rounds than characters include an empty one, which can be repeated at will.
        least = min(node.least, len(self._text) + 1)
        unbounded = node.most - node.least >= len(self._text)
        # The last required round joins the loop, or nested `+` would double the work at each level.
        joined = unbounded and least > 0
        for index in range(least - joined):
            if not (places := self._advance(node.body, places, forward, (*rounds, index))):
                return 0
        ends = 0 if joined else places
        if not unbounded:
            for index in range(least, least + math.floor(node.most - node.least)):
                places = self._advance(node.body, places, forward, (*rounds, index)) & ~ends
                if not places:
                    break
                ends |= places
            return ends
        if forward and isinstance(node.body, Character):
            # The carry of an addition runs along a stretch of matching characters.
            before = self._before(node.body)
            starts = (places & before) << 1 if joined else places
            return (((starts & before) + before) ^ before) | starts
        entered = self._entered.get((node, rounds), 0)
        while places := places & ~entered:
            entered |= places
            places = self._advance(node.body, places, forward, (*rounds, -1))
            ends |= places
        self._entered[node, rounds] = entered
        return ends

    def _before(self, node: Character) -> int:
        if (places := self._characters.get(node)) is None:
            bits = {ord(each): "01"[accepts(node, self._dialect, each)] for each in self._alphabet}
            places = self._characters[node] = int(self._text.translate(bits)[::-1] or "0", 2)
        return places

    def _anchor(self, source: str, flags: frozenset[str]) -> int:
        if source in (r"\b", r"\B"):
            word = self._before(Character(sets=(r"\w",), flags=flags))
            boundaries = word ^ (word << 1)
            return boundaries if source == r"\b" else self._everywhere ^ boundaries
        if source in ("^", "$") and "m" in flags:
            within_line = self._before(_DOT)
            return self._everywhere ^ (within_line << 1 if source == "^" else within_line)
        if source in ("^", r"\A"):
            return 1
        end = 1 << len(self._text)
        if (self._dialect, source) in _BEFORE_FINAL_NEWLINE and self._text.endswith("\n"):
            return end | end >> 1
        return end

    def _look(self, node: Look) -> int:
        if node not in self._looks:
            found = self._advance(node.body, self._everywhere, not node.ahead, ())
            self._looks[node] = self._everywhere ^ found if node.negated else found
        return self._looks[node]
