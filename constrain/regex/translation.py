"""From a pattern's tree to the nodes that the core turns into an automaton.

A pattern's readings disagree on some characters and on `$`. So each pattern has two automata: the
inner has the texts that surely match, and the outer those that may. A negation swaps the two.
"""

from enum import IntEnum

from constrain.core._native import Dfa
from constrain.regex.characters import CharacterClass, Ranges, Reading, members
from constrain.regex.tree import Alternation, Anchor, LookAround, Pattern, Repeat, Sequence, Tree
from constrain.support.pausing import may_pause


class _Kind(IntEnum):
    """`Expression::Kind` in the core."""

    CHARACTER = 0
    SEQUENCE = 1
    CHOICE = 2
    REPEAT = 3
    LAZY_REPEAT = 4
    START = 5
    AHEAD = 6
    BEHIND = 8


_ANY_CHARACTER = CharacterClass(negated=True)
_ANYTHING = Repeat(_ANY_CHARACTER, 0, None)
_END = LookAround(_ANY_CHARACTER, behind=False, negated=True)
_END_OR_FINAL_NEWLINE = LookAround(
    Sequence((Repeat(CharacterClass(((10, 10),)), 0, 1), _END)), behind=False, negated=False
)
# The readings in which each anchor also matches before a final newline.
_LENIENT_ENDS = {"end": set(), "$": {"python", "pcre"}, "Z": {"pcre"}}
_NOT_LINE_END = CharacterClass(escapes=(".",))
_NOT_EMPTY = LookAround(Sequence((Anchor("start"), _END)), behind=False, negated=True)


def _word_edges(flags: str, *, boundary: bool) -> Alternation:
    word = CharacterClass(escapes=("w",), flags=flags)

    def between(before: bool, after: bool) -> Sequence:
        behind = LookAround(word, behind=True, negated=not before)
        return Sequence((behind, LookAround(word, behind=False, negated=not after)))

    return Alternation((between(True, not boundary), between(False, boundary)))


def automaton(
    pattern: Pattern, *, whole: bool, outer: bool, max_states: int, leads: tuple[str, ...] = ("",)
) -> Dfa:
    """The texts that the pattern matches: as a `whole`, or else anywhere within.

    Each comes after any one of `leads`, which anchors and look-behinds do not see.
    """
    tree = pattern.tree
    if not whole:
        starts = isinstance(tree, Sequence) and tree.parts and _is_start(tree.parts[0])
        tree = Sequence((tree, _ANYTHING) if starts else (_ANYTHING, tree, _ANYTHING))
    translator = _Translator(pattern.readings)
    translator.node(_Kind.CHOICE, [translator.add_after(lead, tree, outer) for lead in leads])
    return Dfa.of_pattern(translator.nodes, translator.sets, False, max_states)


def first_match_automaton(tree: Tree, max_states: int) -> Dfa:
    """The texts of which a backtracking engine's match takes all. Parts may be whole patterns."""
    translator = _Translator(("python",))
    translator.node(_Kind.SEQUENCE, [translator.add(tree, False)])
    return Dfa.of_pattern(translator.nodes, translator.sets, True, max_states)


def _is_start(tree: Tree) -> bool:
    return isinstance(tree, Anchor) and tree.place == "start"


class _Translator:
    def __init__(self, readings: tuple[Reading, ...]) -> None:
        self.readings = readings
        self.nodes: list[tuple[int, list[int], int, int]] = []
        self.sets: list[Ranges] = []
        self.known: dict[tuple[object, bool, tuple[Reading, ...]], int] = {}
        self.lead = Sequence(())

    def node(self, kind: int, parts: list[int], minimum: int = 0, maximum: int = 0) -> int:
        self.nodes.append((kind, parts, minimum, maximum))
        return len(self.nodes) - 1

    def add_after(self, lead: str, tree: Tree, outer: bool) -> int:
        self.lead = Sequence(tuple(CharacterClass(((code, code),)) for code in map(ord, lead)))
        self.known = {key: node for key, node in self.known.items() if type(key[0]) is not Anchor}
        return self.add(Sequence((*self.lead.parts, tree)), outer)

    def add(self, tree: Tree, outer: bool) -> int:
        may_pause()
        if isinstance(tree, CharacterClass | Anchor):
            key = tree, outer, self.readings
            if key not in self.known:
                self.known[key] = self.leaf(tree, outer)
            return self.known[key]
        if isinstance(tree, Pattern):
            around, self.readings = self.readings, tree.readings
            node, self.readings = self.add(tree.tree, outer), around
            return node
        if isinstance(tree, Sequence):
            return self.node(_Kind.SEQUENCE, [self.add(part, outer) for part in tree.parts])
        if isinstance(tree, Alternation):
            return self.node(_Kind.CHOICE, [self.add(branch, outer) for branch in tree.branches])
        if isinstance(tree, Repeat):
            maximum = -1 if tree.maximum is None else tree.maximum
            kind = _Kind.LAZY_REPEAT if tree.is_lazy else _Kind.REPEAT
            return self.node(kind, [self.add(tree.part, outer)], tree.minimum, maximum)
        parts = (*self.lead.parts, _ANYTHING, tree.part) if tree.behind else (tree.part, _ANYTHING)
        look = (_Kind.BEHIND if tree.behind else _Kind.AHEAD) + tree.negated
        return self.node(look, [self.add(Sequence(parts), outer != tree.negated)])

    def leaf(self, tree: CharacterClass | Anchor, outer: bool) -> int:
        if isinstance(tree, CharacterClass):
            self.sets.append(members(tree, self.readings, outer))
            return self.node(_Kind.CHARACTER, [], len(self.sets) - 1)
        if tree.place == "start" and self.lead.parts:
            return self.node(_Kind.BEHIND, [self.add(self.lead, outer)])
        if tree.place == "start":
            return self.node(_Kind.START, [])
        return self.add(self.spelled_out(tree, outer), outer)

    def spelled_out(self, anchor: Anchor, outer: bool) -> Tree:
        """The anchor as look-arounds."""
        if anchor.place in _LENIENT_ENDS:
            lenient = outer and not _LENIENT_ENDS[anchor.place].isdisjoint(self.readings)
            return _END_OR_FINAL_NEWLINE if lenient else _END
        if anchor.place in ("line start", "line end"):
            return LookAround(_NOT_LINE_END, behind=anchor.place == "line start", negated=True)
        edges = _word_edges(anchor.flags, boundary=anchor.place == "b")
        # Before Python 3.14, `\B` never matches in an empty text.
        if anchor.place == "B" and not outer and "python" in self.readings:
            return Sequence((_NOT_EMPTY, edges))
        return edges
