"""The regular parts of a grammar, as expressions of the core and as automata."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from constrain.context_free.analysis import Analysis
from constrain.context_free.first_matches import joined
from constrain.context_free.form import (
    Alternatives,
    Characters,
    Complement,
    Computed,
    Expression,
    FirstMatch,
    Form,
    Intersection,
    Literal,
    Pattern,
    Place,
    Reference,
    Repeat,
    Sequence,
    Shortest,
    Stretch,
    Terminal,
    parts_of,
)
from constrain.core._native import UNBOUNDED, Blueprint, Dfa
from constrain.errors import LimitExceeded, SchemaError, UnsupportedSchema
from constrain.limits import Limits
from constrain.regex import tree
from constrain.regex.characters import CharacterClass
from constrain.regex.languages import Atom, Languages
from constrain.regex.translation import automaton, first_match_automaton
from constrain.schema.warning import warn
from constrain.support.work import Work

_WORK_PER_AUTOMATON = 20  # Setting one up, however few steps it then takes.
_NOT_EMPTY = Dfa.of_strings([""], UNBOUNDED).complement()


@contextmanager
def faults_at(place: Place) -> Iterator[None]:
    """Adds the place to an error that has none, such as one of a pattern or a schema."""
    try:
        yield
    except SchemaError as error:
        if error.place is not None:
            raise
        if place.pointer is not None:
            raise type(error)(error.reason, place.pointer + error.pointer) from None
        within = f", at #{error.pointer}" if error.pointer else ""
        raise type(error)(error.reason, error.pointer, f"{place}{within}") from None
    except LimitExceeded as error:
        if "(at line " in str(error) or place.pointer == "":
            raise
        raise LimitExceeded(f"{error} (at {place})") from None


class Texts:
    def __init__(self, form: Form, analysis: Analysis, limits: Limits) -> None:
        self.blueprint = Blueprint()
        self.literals: list[str] = []
        self._form = form
        self._regular = analysis.regular
        self._limits = limits
        self._work = Work(limits.work, "grammar", "compile")
        self._numbers: dict[Expression, int] = {}
        self._automata: dict[Expression, Dfa] = {}
        self._named: dict[str, int] = {}
        self._languages = Languages(limits.pattern_states, self._work)
        self._analysis = analysis

    def define_rules(self) -> None:
        """Callees come first, so that no chain of rules is followed by recursion."""
        for group in self._analysis.groups:
            if group[0] in self._regular:
                self._named.update((name, self.blueprint.name()) for name in group)
                for name in group:
                    self.blueprint.define(
                        self._named[name], self.number(self._form.rules[name].body)
                    )

    def number(self, expression: Expression) -> int:
        number = self._numbers.get(expression)
        if number is None:
            number = self._numbers[expression] = self._add(expression)
        return number

    def _add(self, expression: Expression) -> int:
        blueprint = self.blueprint
        if isinstance(expression, Pattern | Literal):
            self.literals += _texts_in(expression)
        if isinstance(expression, Literal):
            return blueprint.text(expression.text)
        if isinstance(expression, Reference):
            if expression.name not in self._named:
                raise UnsupportedSchema(
                    f"only a regular rule can stand here, and {expression.name!r:.80} is not one",
                    place=str(expression.place),
                )
            return self._named[expression.name]
        if isinstance(expression, Characters):
            return blueprint.character(expression.ranges)
        if isinstance(expression, Sequence):
            return blueprint.sequence([self.number(part) for part in expression.parts])
        if isinstance(expression, Alternatives):
            return blueprint.choice([self.number(part) for part in expression.parts])
        if isinstance(expression, Repeat):
            part = self.number(expression.part)
            return blueprint.repeat(part, expression.minimum, expression.maximum)
        if isinstance(expression, Stretch):
            return blueprint.stretch([blueprint.text(piece.text) for piece in expression.pieces])
        if isinstance(expression, Terminal) and _is_word(expression):
            return self.number(expression.part)
        if isinstance(expression, Computed | Terminal):
            return blueprint.automaton(self.automaton(expression))
        raise UnsupportedSchema("only text can stand here", place=str(expression.place))

    def has_text(self, expression: Computed | Terminal) -> bool:
        if isinstance(expression, Stretch) or _is_word(expression):
            return True
        return self.automaton(expression).size > 0

    def automaton(self, expression: Expression) -> Dfa:
        if expression not in self._automata:
            place = getattr(expression, "place", self._form.rules[self._form.start].place)
            with faults_at(place):
                self._automata[expression] = self._build(expression)
        return self._automata[expression]

    def _build(self, expression: Expression) -> Dfa:
        most = self._limits.pattern_states
        if isinstance(expression, Pattern):
            return self._languages.automaton(
                ((Atom("whole", expression.source), True),), outer=False
            )
        if isinstance(expression, FirstMatch):
            return self._first_match(expression)
        if isinstance(expression, Terminal) and _is_word(expression):
            return _word_automaton(expression.part)
        if isinstance(expression, Terminal) and not expression.lazy:
            if isinstance(expression.part, Computed):
                return self.automaton(expression.part)
            return self._pay(self.blueprint.determinize(self.number(expression.part), False, most))
        if isinstance(expression, Terminal | Shortest):
            return self._pay(self.blueprint.determinize(self.number(expression.part), True, most))
        if isinstance(expression, Complement):
            return self._pay(self.automaton(expression.part).complement())
        if isinstance(expression, Intersection):
            parts = map(self.automaton, expression.parts)
            return reduce(lambda left, right: self._pay(left.intersection(right, most)), parts)
        return self._pay(self.blueprint.determinize(self.number(expression), False, most))

    def _first_match(self, expression: FirstMatch) -> Dfa:
        pattern = joined(expression.part, self._languages, self._work)
        dfa = self._pay(first_match_automaton(pattern, self._limits.pattern_states))
        if self._pay(dfa.intersection(_NOT_EMPTY, self._limits.pattern_states)).size > 0:
            self.literals += _texts_in(expression.part)
            return dfa
        # Python's Lark refuses such a terminal, and llguidance reads on.
        warn(
            "a lazy quantifier with nothing after it in its terminal would match no text, so it "
            f"reads on as a greedy one does (at {expression.place})"
        )
        return self.automaton(expression.part)

    def _pay(self, dfa: Dfa) -> Dfa:
        self._work.charge(_WORK_PER_AUTOMATON, steps=dfa.steps)
        return dfa


def _texts_in(expression: Expression) -> Iterator[str]:
    """Where the names of special tokens are looked for."""
    if isinstance(expression, Pattern):
        yield expression.source.replace("\\", "")
    elif isinstance(expression, Literal):
        yield expression.text
    for part in parts_of(expression):
        yield from _texts_in(part)


def _is_word(expression: Expression) -> bool:
    """Whether it is a fixed run of characters, for which only validation needs an automaton."""
    if not isinstance(expression, Terminal):
        return False
    part = expression.part
    return isinstance(part, Literal) or (
        isinstance(part, Sequence) and all(type(one) is Characters for one in part.parts)
    )


def _word_automaton(word: Expression) -> Dfa:
    if isinstance(word, Literal):
        return Dfa.of_strings([word.text], UNBOUNDED)
    classes = (CharacterClass(one.ranges) for one in parts_of(word) if isinstance(one, Characters))
    pattern = tree.Pattern(tree.Sequence(tuple(classes)), ("rust",), frozenset())
    return automaton(pattern, whole=True, outer=False, max_states=UNBOUNDED)
