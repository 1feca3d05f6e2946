"""From a pattern's tree to the nodes that the core turns into an automaton.

ECMA-262 and Python's `re` disagree on some characters and on `$`. So each pattern has two automata:
the inner has the texts that surely match, and the outer those that may. A negation swaps the two.
"""

from enum import IntEnum

from constrain.core._native import Dfa
from constrain.regex.characters import CharacterClass, Ranges, members
from constrain.regex.syntax import Anchor, Choice, LookAround, Pattern, Repeat, Sequence, Tree


class _Kind(IntEnum):
    """`PatternNode::Kind` in the core."""

    CHARACTER = 0
    SEQUENCE = 1
    CHOICE = 2
    REPEAT = 3
    START = 4
    AHEAD = 5
    BEHIND = 7


_ANY_CHARACTER = CharacterClass(negated=True)
_ANYTHING = Repeat(_ANY_CHARACTER, 0, None)
_WORD = CharacterClass(escapes=("w",))
_END = LookAround(_ANY_CHARACTER, behind=False, negated=True)
# Python's `$` also matches before a final newline.
_PYTHON_END = LookAround(
    Sequence((Repeat(CharacterClass(((10, 10),)), 0, 1), _END)), behind=False, negated=False
)


def _between(word_before: bool, word_after: bool) -> Sequence:
    before = LookAround(_WORD, behind=True, negated=not word_before)
    return Sequence((before, LookAround(_WORD, behind=False, negated=not word_after)))


_BOUNDARY = Choice((_between(True, False), _between(False, True)))
_NO_BOUNDARY = Choice((_between(True, True), _between(False, False)))
# Python's `\B` never matches in an empty text.
_NOT_EMPTY = LookAround(Sequence((Anchor("^"), _END)), behind=False, negated=True)


def automaton(pattern: Pattern, *, whole: bool, outer: bool, max_states: int) -> Dfa:
    """The texts that the pattern matches: as a `whole`, or else anywhere within."""
    tree = pattern.tree
    if not whole:
        starts = isinstance(tree, Sequence) and tree.parts and _is_start(tree.parts[0])
        tree = Sequence((tree, _ANYTHING) if starts else (_ANYTHING, tree, _ANYTHING))
    translator = _Translator(pattern.ecma_only)
    translator.add(tree, outer)
    return Dfa.of_pattern(translator.nodes, translator.sets, max_states)


def _is_start(tree: Tree) -> bool:
    return isinstance(tree, Anchor) and tree.symbol == "^"


class _Translator:
    def __init__(self, ecma_only: bool) -> None:
        self.ecma_only = ecma_only
        self.nodes: list[tuple[int, list[int], int, int]] = []
        self.sets: list[Ranges] = []
        self.known: dict[tuple[object, bool], int] = {}

    def node(self, kind: int, parts: list[int], minimum: int = 0, maximum: int = 0) -> int:
        self.nodes.append((kind, parts, minimum, maximum))
        return len(self.nodes) - 1

    def add(self, tree: Tree, outer: bool) -> int:
        if isinstance(tree, CharacterClass | Anchor):
            key = tree, outer
            if key not in self.known:
                self.known[key] = self.leaf(tree, outer)
            return self.known[key]
        if isinstance(tree, Sequence):
            return self.node(_Kind.SEQUENCE, [self.add(part, outer) for part in tree.parts])
        if isinstance(tree, Choice):
            return self.node(_Kind.CHOICE, [self.add(branch, outer) for branch in tree.branches])
        if isinstance(tree, Repeat):
            maximum = -1 if tree.maximum is None else tree.maximum
            return self.node(_Kind.REPEAT, [self.add(tree.part, outer)], tree.minimum, maximum)
        parts = (_ANYTHING, tree.part) if tree.behind else (tree.part, _ANYTHING)
        kind = (_Kind.BEHIND if tree.behind else _Kind.AHEAD) + tree.negated
        return self.node(kind, [self.add(Sequence(parts), outer != tree.negated)])

    def leaf(self, tree: CharacterClass | Anchor, outer: bool) -> int:
        if isinstance(tree, CharacterClass):
            alike = self.ecma_only or not tree.escapes
            self.sets.append(members(tree, "ecma" if alike else "either" if outer else "both"))
            return self.node(_Kind.CHARACTER, [], len(self.sets) - 1)
        if tree.symbol == "^":
            return self.node(_Kind.START, [])
        if tree.symbol == "$":
            return self.add(_PYTHON_END if outer and not self.ecma_only else _END, outer)
        if tree.symbol == "b":
            return self.add(_BOUNDARY, outer)
        alike = outer or self.ecma_only
        return self.add(_NO_BOUNDARY if alike else Sequence((_NOT_EMPTY, _NO_BOUNDARY)), outer)
