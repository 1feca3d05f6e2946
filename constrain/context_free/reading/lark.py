"""Lark as llguidance reads it, and what grammars for Python's Lark add to that.

This looks up the names. A terminal's parts are put in place, and each use of a template with other
arguments becomes a rule. In a rule, every string and pattern is a terminal of its own.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NoReturn

from constrain.context_free.first_matches import FirstMatches
from constrain.context_free.form import (
    WIDE_CHARACTER,
    Alternatives,
    Complement,
    Document,
    Expression,
    Form,
    Ignoring,
    Intersection,
    Place,
    Reference,
    Repeat,
    Rule,
    Sequence,
    Terminal,
    Token,
)
from constrain.context_free.reading.lark_syntax import (
    Definition,
    Definitions,
    LarkReader,
    Nested,
    TemplateUse,
    is_terminal,
)
from constrain.errors import InvalidSchema
from constrain.limits import Limits

# A template's body is copied for each use, and each copy is a rule that all later stages pay for.
_WORK_PER_PART = 4
_WORK_PER_TEMPLATE_USE = 200

Bindings = dict[str, Expression]


def read_lark(source: str, limits: Limits) -> Form:
    reader = LarkReader(source, limits)
    definitions = reader.definitions()
    resolver = _Resolver(reader)
    start = resolver.enter(definitions, "")
    resolver.finish()
    return Form(resolver.rules, start, bool(definitions.options.get("allow_initial_skip")))


@dataclass(eq=False)
class _Scope:
    """One grammar. Those within others have a prefix for their rules."""

    definitions: dict[str, Definition]
    prefix: str
    ignoring: Ignoring
    leaves: dict[object, Expression] = field(default_factory=dict)
    """What each name, string or pattern is in a rule."""
    regular: dict[str, Expression | None] = field(default_factory=dict)
    """What each name is in a terminal. None while it is being worked out."""


def _fail(fault: str, place: Place) -> NoReturn:
    raise InvalidSchema(fault, place=str(place))


class _Resolver:
    def __init__(self, reader: LarkReader) -> None:
        self.rules: dict[str, Rule] = {}
        self._reader = reader
        self._waiting: deque[tuple[str, Definition, _Scope, Bindings]] = deque()
        self._uses: dict[tuple[object, ...], str] = {}
        self._nested: dict[Expression, str] = {}
        self._first_matches = FirstMatches()

    def enter(self, grammar: Definitions, prefix: str) -> str:
        """Returns the name of the grammar's start."""
        start = grammar.by_name.get("start")
        if start is None or start.parameters:
            place = str(grammar.place) if prefix else ""
            raise InvalidSchema("the grammar has no rule named 'start'", place=place)
        scope = _Scope(grammar.by_name, prefix, Ignoring())
        scope.ignoring.once = bool(grammar.options.get("ignore_once"))
        scope.ignoring.terminals = tuple(
            Terminal(self._text(one, scope), "ignored text", one.place) for one in grammar.ignored
        )
        for name, definition in grammar.by_name.items():
            if is_terminal(name):
                self._regular(Reference(name, definition.place), scope, definition.place)
            elif not definition.parameters:
                self._waiting.append((prefix + name, definition, scope, {}))
        return prefix + "start"

    def finish(self) -> None:
        while self._waiting:
            name, definition, scope, bindings = self._waiting.popleft()
            place = definition.place
            if definition.lazy:
                body: Expression = self._terminal(place.rule, definition, scope)
            else:
                body = self._in_rule(definition.body, scope, bindings, place)
            self.rules[name] = Rule(body, place)

    def _definition(self, reference: Reference, scope: _Scope) -> Definition:
        definition = scope.definitions.get(reference.name)
        if definition is None:
            _fail(f"{reference.name!r:.80} is not defined", reference.place)
        given = len(reference.arguments) if isinstance(reference, TemplateUse) else 0
        if given != (needed := len(definition.parameters)):
            _fail(f"{reference.name!r:.80} takes {needed} arguments, not {given}", reference.place)
        return definition

    def _terminal(self, name: str, definition: Definition, scope: _Scope) -> Terminal:
        part = self._text(definition, scope)
        return Terminal(part, name, definition.place, scope.ignoring, definition.lazy)

    def _text(self, definition: Definition, scope: _Scope) -> Expression:
        part = self._regular(definition.body, scope, definition.place)
        return part if definition.lazy else self._first_matches.marked(part, definition.place)

    def _in_rule(
        self, expression: Expression, scope: _Scope, bindings: Bindings, place: Place
    ) -> Expression:
        if bindings:
            self._reader.work.charge(_WORK_PER_PART)
        if (
            isinstance(expression, Sequence | Alternatives)
            and expression not in self._reader.written
        ):
            parts = [self._in_rule(part, scope, bindings, place) for part in expression.parts]
            return type(expression)(tuple(parts))
        if isinstance(expression, Repeat):
            part = self._in_rule(expression.part, scope, bindings, place)
            return Repeat(part, expression.minimum, expression.maximum)
        if isinstance(expression, Reference):
            return self._name_in_rule(expression, scope, bindings)
        if isinstance(expression, Token | Document):
            return replace(expression, ignoring=scope.ignoring)
        if expression is WIDE_CHARACTER:
            return expression
        if expression not in scope.leaves:
            name, where = self._reader.written.get(expression, ("a pattern", place))
            scope.leaves[expression] = self._terminal(name, Definition(expression, where), scope)
        return scope.leaves[expression]

    def _name_in_rule(self, reference: Reference, scope: _Scope, bindings: Bindings) -> Expression:
        name = reference.name
        if isinstance(reference, Nested):
            if reference not in self._nested:
                prefix = f"{len(self._nested)}:"
                self._nested[reference] = self.enter(reference.grammar, prefix)
            return Reference(self._nested[reference], reference.place)
        if name in bindings and not isinstance(reference, TemplateUse):
            return bindings[name]
        definition = self._definition(reference, scope)
        if isinstance(reference, TemplateUse):
            return self._use(reference, definition, scope, bindings)
        if not is_terminal(name):
            return Reference(scope.prefix + name, reference.place) if scope.prefix else reference
        if name not in scope.leaves:
            scope.leaves[name] = self._terminal(name, definition._replace(body=reference), scope)
        return scope.leaves[name]

    def _use(
        self, use: TemplateUse, definition: Definition, scope: _Scope, bindings: Bindings
    ) -> Reference:
        arguments = [self._in_rule(one, scope, bindings, use.place) for one in use.arguments]
        key = scope, use.name, *(one.name if type(one) is Reference else one for one in arguments)
        if key not in self._uses:
            self._reader.work.charge(_WORK_PER_TEMPLATE_USE)
            name = self._uses[key] = f"{use.name}{{{len(self._uses)}}}"
            given: dict[str, Expression] = {}
            for parameter, argument in zip(definition.parameters, arguments, strict=True):
                # As a rule, it is written once however often it is handed on.
                if isinstance(argument, Sequence | Alternatives | Repeat):
                    self.rules[name + parameter] = Rule(argument, use.place)
                    argument = Reference(name + parameter, use.place)
                given[parameter] = argument
            self._waiting.append((name, definition, scope, given))
        return Reference(self._uses[key], use.place)

    def _regular(self, expression: Expression, scope: _Scope, place: Place) -> Expression:
        if isinstance(expression, Sequence | Alternatives | Intersection):
            parts = tuple(self._regular(part, scope, place) for part in expression.parts)
            return replace(expression, parts=parts)
        if isinstance(expression, Repeat | Complement):
            return replace(expression, part=self._regular(expression.part, scope, place))
        if isinstance(expression, Token | Document | Nested | TemplateUse):
            _fail("a terminal or a lazy rule holds only text and terminals", expression.place)
        if not isinstance(expression, Reference):
            return expression
        name, definition = expression.name, self._definition(expression, scope)
        if not is_terminal(name):
            _fail(f"a terminal or a lazy rule cannot name the rule {name!r:.80}", expression.place)
        if name not in scope.regular:
            scope.regular[name] = None
            scope.regular[name] = self._regular(definition.body, scope, definition.place)
        if (found := scope.regular[name]) is None:
            _fail(f"the terminal {name!r:.80} contains itself; only rules may", expression.place)
        return found
