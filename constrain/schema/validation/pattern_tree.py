"""The structure of a pattern that `regress` has already accepted.

Only grouping, choice and repetition are read here. Whatever stands for one character stays as
source text, so that `regress` alone decides what classes and escapes mean.
"""

import math
import re
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Character:
    source: str


@dataclass(frozen=True, eq=False)
class Anchor:
    source: str


@dataclass(frozen=True, eq=False)
class Choice:
    branches: list[list["Node"]]


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int
    most: float


@dataclass(frozen=True, eq=False)
class Look:
    body: Choice
    ahead: bool
    negated: bool


Node = Character | Anchor | Choice | Repeat | Look

_DEEPEST = 110
_TOKEN = r"""
    (?P<open>\((?:\?(?::|<?[=!]|<[^>]+>)|(?!\?)))
  | (?P<close>\)) | (?P<bar>\|) | (?P<anchor>[$^]|\\[bB])
  | (?P<repeat>[*+?]|\{(?P<least>[0-9]{1,18})(?P<comma>,?)(?P<most>[0-9]{0,18})\})\??
  | (?P<character>
        \[(?:[^\]\\]|\\.)*\]
      | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
      | \\u[0-9a-fA-F]{4} | \\x[0-9a-fA-F]{2} | \\c[a-zA-Z] | \\0(?![0-9])
      | %s
      | \\[^0-9ckuxpP] | [^\\(]
    )
"""
_TOKENS = {
    "u": re.compile(_TOKEN % r"\\[upP]\{[^}]*\}", re.VERBOSE | re.DOTALL),
    "": re.compile(_TOKEN % r"\\0[0-7]{0,2} | \\[pPux]", re.VERBOSE | re.DOTALL),
}


def parse(pattern: str, flags: str) -> Choice | None:
    """Return None for back-references, modifiers, some legacy escapes and very deep nesting."""
    groups = [("", Choice([[]]))]
    position = 0
    while position < len(pattern):
        token = _TOKENS[flags].match(pattern, position)
        if token is None or len(groups) > _DEEPEST:
            return None
        position = token.end()
        branches = groups[-1][1].branches
        if token["open"]:
            groups.append((token[0], Choice([[]])))
        elif token["close"]:
            opening, body = groups.pop()
            look = Look(body, ahead="<" not in opening, negated="!" in opening)
            groups[-1][1].branches[-1].append(look if opening[-1] in "=!" else body)
        elif token["bar"]:
            branches.append([])
        elif token["anchor"]:
            branches[-1].append(Anchor(token[0]))
        elif token["repeat"]:
            branches[-1].append(Repeat(branches[-1].pop(), *_counts(token)))
        else:
            branches[-1].append(Character(r"\{" if token[0] == "{" else token[0]))
    return groups[0][1]


def _counts(token: re.Match[str]) -> tuple[int, float]:
    if token["least"] is None:
        return {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}[token["repeat"]]
    least = int(token["least"])
    if not token["comma"]:
        return least, least
    return least, int(token["most"]) if token["most"] else math.inf


def path_bits(node: Node, length: int) -> float:
    """Bound log2 of the paths that a backtracking matcher may try from one place in a text."""
    match node:
        case Choice(branches):
            worst = max(sum(path_bits(each, length) for each in branch) for branch in branches)
            return worst + math.log2(len(branches))
        case Repeat(Character(), least, most):
            return math.log2(min(most - least, length) + 1)
        case Repeat(body, _, most):
            # On some nested loops that can match nothing, `regress` never ends, however short the
            # text. So no repeated group is trusted.
            return path_bits(body, length) + 1 if most <= 1 else math.inf
        case Look(body):
            return path_bits(body, length) + 1
    return 0
