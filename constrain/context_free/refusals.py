"""Explains why a grammar has no output, and warns of the parts that have none."""

from collections.abc import Callable, Iterable

from constrain.context_free.analysis import Analysis, Productivity
from constrain.context_free.form import (
    Alternatives,
    Document,
    Expression,
    Form,
    Reference,
    Repeat,
    Sequence,
    Terminal,
    Token,
)
from constrain.core._native import ContextFreeMachine
from constrain.errors import (
    ConstrainError,
    LimitExceeded,
    UnsatisfiableSchema,
    UnsupportedSchema,
    UnsupportedTokenizer,
)
from constrain.limits import Limits
from constrain.schema.warning import warn
from constrain.vocabulary import Vocabulary, contents

_MOST_WARNINGS = 10  # More would bury the first.


def check_finishes(form: Form, analysis: Analysis, productivity: Productivity) -> None:
    # Callees come first, so the first of these is a cause and not a consequence.
    names = [name for group in analysis.groups for name in group if name not in productivity.rules]
    reason = "this rule can never finish: each of its alternatives recurs or matches nothing"
    if form.start not in productivity.rules:
        causes = _needed(form, productivity)
        name = next(name for name in names if name in causes)
        raise UnsatisfiableSchema(reason, place=str(form.rules[name].place))
    for name in names[:_MOST_WARNINGS]:
        warn(f"{reason} (at {form.rules[name].place})")


def _needed(form: Form, productivity: Productivity) -> set[str]:
    """The rules for lack of which the start has no text."""
    needed, waiting = {form.start}, [form.rules[form.start].body]
    while waiting:
        if productivity.of(expression := waiting.pop()):
            continue
        if isinstance(expression, Sequence | Alternatives):
            waiting += expression.parts
        elif isinstance(expression, Repeat):
            waiting.append(expression.part)
        elif isinstance(expression, Reference) and expression.name not in needed:
            needed.add(expression.name)
            waiting.append(form.rules[expression.name].body)
    return needed


def check_ends(form: Form, is_eos: Callable[[Token], bool]) -> None:
    """An EOS token ends the output, so a grammar may name one only where nothing follows."""
    waiting: list[tuple[Expression, bool]] = [(form.rules[form.start].body, True)]
    seen = set()
    while waiting:
        if (entry := waiting.pop()) in seen:
            continue
        seen.add(entry)
        expression, is_last = entry
        if isinstance(expression, Token) and not is_last and is_eos(expression):
            raise UnsupportedSchema(
                "this token ends the output, so nothing may follow it; to go on after it, "
                "leave it out of the vocabulary's `eos`",
                place=str(expression.place),
            )
        if isinstance(expression, Reference):
            waiting.append((form.rules[expression.name].body, is_last))
        elif isinstance(expression, Repeat):
            waiting.append((expression.part, is_last and expression.maximum == 1))
        elif isinstance(expression, Alternatives):
            waiting += ((part, is_last) for part in expression.parts)
        elif isinstance(expression, Sequence):
            waiting += ((part, False) for part in expression.parts[:-1])
            waiting += ((part, is_last) for part in expression.parts[-1:])


def check_only_text(terminals: Iterable[Expression]) -> None:
    for terminal in terminals:
        if isinstance(terminal, Token | Document):
            raise UnsupportedSchema(
                "%json and whole tokens cannot be written within a quoted string",
                place=str(terminal.place),
            )


def why_no_output(
    machine: ContextFreeMachine,
    origins: dict[int, Expression],
    vocabulary: Vocabulary,
    limits: Limits,
) -> ConstrainError:
    """The error for a grammar whose rules can finish, though no tokens were found that do."""
    example = machine.example()
    if example is None:
        return LimitExceeded("the grammar's shortest text is longer than a megabyte")
    if lacking := sorted({one for one in example if contents(vocabulary).lexicon.lacks(ord(one))}):
        return UnsupportedTokenizer(
            f"the vocabulary cannot write a valid text such as {example[:80]!r}: "
            f"it has no token for {', '.join(map(repr, lacking))}"
        )
    swallowed, is_too_ambiguous, gave_up = machine.diagnose()
    if swallowed and isinstance(first := origins.get(swallowed[0]), Terminal):
        second = getattr(origins.get(swallowed[1]), "name", "text")
        return UnsatisfiableSchema(
            f"the terminal {first.name:.80} swallows the {second:.80} after it, because it reads "
            "on while it can; put something between them, join them in one terminal, or end the "
            "first with [lazy] or [suffix=...]",
            place=str(first.place),
        )
    if is_too_ambiguous:
        return LimitExceeded(
            f"the grammar is more ambiguous than Limits.ambiguity ({limits.ambiguity:,}) allows"
        )
    if gave_up:
        return LimitExceeded(
            f"the search for a valid text takes more than Limits.mask_work ({limits.mask_work:,})"
        )
    lazy = [one for one in origins.values() if isinstance(one, Terminal) and one.lazy]
    if lazy and all(map(contents(vocabulary).lexicon.has_single, example.encode())):
        return UnsatisfiableSchema(
            f"no valid text was found: {example[:80]!r} follows the rules, but is read otherwise, "
            f"since a lazy terminal such as {lazy[0].name:.80} wins wherever it matches",
            place=str(lazy[0].place),
        )
    return UnsupportedTokenizer(
        f"no valid text was found that the vocabulary can write, not even {example[:80]!r}"
    )
