"""From the form to the core's rules and terminals.

Each longest stretch of regular text becomes one terminal, so a grammar that spells out its strings
character by character runs as if it had a lexer. Such a terminal may end at any match.
"""

from itertools import groupby

from constrain.context_free.analysis import Analysis
from constrain.context_free.documents import Documents
from constrain.context_free.form import (
    Alternatives,
    Document,
    Expression,
    Form,
    Ignoring,
    Reference,
    Repeat,
    Sequence,
    Terminal,
    Token,
    parts_of,
)
from constrain.context_free.texts import Texts
from constrain.context_free.tokens import Tokens
from constrain.support.pausing import may_pause

# The parser keeps a thread for each rule that may be called next. A wider choice than this becomes
# a rule, within which its branches share one.
_WIDEST_CHOICE = 8
_COMBINED, _LEAVES = (Sequence, Alternatives, Repeat), (Terminal, Token, Document)


class RuleLowering:
    def __init__(
        self,
        form: Form,
        analysis: Analysis,
        texts: Texts,
        tokens: Tokens,
        documents: Documents,
    ) -> None:
        self.origins: dict[int, Expression] = {}
        """What each terminal stands for, if the grammar spells it as one."""
        self.prefix: int | None = None
        """The terminal before the start."""
        self._form = form
        self._analysis = analysis
        self._texts = texts
        self._draft = texts.blueprint
        self._tokens = tokens
        self._documents = documents
        self._terminals: dict[object, int] = {}
        self._ignored: dict[Ignoring | None, list[int]] = {None: []}
        self._is_text: dict[Expression, bool] = {}
        self._rules: dict[str, int] = {}
        self._waiting: list[str] = []

    def lower(self, prefix: Expression | None) -> None:
        """The prefix is text before the start, after which nothing may be ignored."""
        blueprint = self._draft
        top = blueprint.add_rule()
        parts = [
            self._symbol(Reference(self._form.start, self._form.rules[self._form.start].place))
        ]
        if prefix is not None:
            tight = not self._form.may_begin_ignored
            self.prefix = blueprint.add_terminal(self._texts.number(prefix), tight=tight)
            parts.insert(0, blueprint.terminal(self.prefix))
        blueprint.define_rule(top, blueprint.sequence(parts))
        while self._waiting:
            name = self._waiting.pop()
            blueprint.define_rule(
                self._rules[name], self._symbol(self._form.rules[name].body, True)
            )

    def _holds_only_text(self, expression: Expression) -> bool:
        if (known := self._is_text.get(expression)) is not None:
            return known
        if isinstance(expression, Reference):
            known = self._analysis.is_small(expression.name)
        elif isinstance(expression, _COMBINED):
            known = all(map(self._holds_only_text, parts_of(expression)))
        else:
            known = not isinstance(expression, _LEAVES)
        return self._is_text.setdefault(expression, known)

    def _symbol(self, expression: Expression, is_body: bool = False) -> int:
        may_pause()
        blueprint = self._draft
        if isinstance(expression, _LEAVES):
            if expression not in self._terminals:
                self._terminals[expression] = self._terminal(expression)
            return self._terminals[expression]
        if isinstance(expression, Reference) and expression.name not in self._analysis.sizes:
            if expression.name not in self._rules:
                self._rules[expression.name] = blueprint.add_rule()
                self._waiting.append(expression.name)
            return blueprint.rule(self._rules[expression.name])
        if isinstance(expression, Reference) or self._holds_only_text(expression):
            return self._text(self._texts.number(expression))
        if isinstance(expression, Repeat):
            part = self._symbol(expression.part)
            return blueprint.repeat(part, expression.minimum, expression.maximum)
        assert isinstance(expression, Sequence | Alternatives)
        join, parts = blueprint.sequence, expression.parts
        if isinstance(expression, Alternatives):
            join, parts = blueprint.choice, tuple(sorted(parts, key=self._holds_only_text))
        symbols = []
        for is_text, run in groupby(parts, self._holds_only_text):
            if is_text:
                symbols.append(self._text(join([self._texts.number(part) for part in run])))
            else:
                symbols += map(self._symbol, run)
        if isinstance(expression, Sequence) or is_body or len(symbols) <= _WIDEST_CHOICE:
            return join(symbols)
        rule = blueprint.add_rule()
        blueprint.define_rule(rule, join(symbols))
        return blueprint.rule(rule)

    def _text(self, body: int) -> int:
        if body not in self._terminals:
            self._terminals[body] = self._draft.terminal(self._draft.add_terminal(body))
        return self._terminals[body]

    def _terminal(self, expression: Terminal | Token | Document) -> int:
        blueprint, ignored = self._draft, self._ignored_before(expression.ignoring)
        if isinstance(expression, Terminal):
            body = self._texts.number(expression)
            number = blueprint.add_terminal(body, greedy=True, lazy=expression.lazy, after=ignored)
        elif isinstance(expression, Document):
            if (automaton := self._documents.automaton(expression)) is None:
                return self._text(blueprint.choice([]))
            number = blueprint.add_document(automaton, ignored)
        else:
            number = blueprint.add_tokens(
                self._tokens.lexicon, list(self._tokens.ids(expression)), ignored
            )
        self.origins[number] = expression
        symbol = blueprint.terminal(number)
        is_optional = (isinstance(expression, Token) and self._tokens.is_eos(expression)) or (
            isinstance(expression, Document) and self._documents.may_be_empty(expression)
        )
        return blueprint.repeat(symbol, 0, 1) if is_optional else symbol

    def _ignored_before(self, ignoring: Ignoring | None) -> list[int]:
        if ignoring is not None and ignoring not in self._ignored:
            self._ignored[ignoring] = []
            for terminal in ignoring.terminals:
                body = self._texts.number(terminal)
                number = self._draft.add_terminal(
                    body, greedy=True, ignored=True, tight=ignoring.once
                )
                self._ignored[ignoring].append(number)
                self.origins[number] = terminal
        return self._ignored[ignoring]
