"""The grammar of a reply: reasoning, free text or a response, and calls in a model's format."""

from collections.abc import Iterable, Mapping

from constrain.context_free.form import (
    ANYTHING,
    EMPTY,
    Alternatives,
    Characters,
    Complement,
    Document,
    Expression,
    Form,
    Intersection,
    Literal,
    Pattern,
    Place,
    Reference,
    Repeat,
    Rule,
    Sequence,
    choice,
    one_of,
    optional,
    triggered,
    until,
    without,
)
from constrain.regex.syntax import in_dialect
from constrain.replies.calls.formats import ARGUMENTS, COLON, JSON_BLANKS, NAME, CallFormat
from constrain.replies.calls.tools import INPUT
from constrain.replies.layout import Layout, Turn
from constrain.schema.tables.options import Options

NOWHERE = Place("", 0, pointer="")
"""For the parts whose errors already say where they are."""
_BLANK = Characters(((0x0A, 0x0A), (0x20, 0x20)))
BLANKS = Repeat(_BLANK, 0, 8)


def before_answer(turn: Turn | None, gap: Expression) -> Expression | None:
    """The thought, and then the gap or the template's own beginning of an answer."""
    if turn is None:
        return None
    begins = [Sequence((BLANKS, Literal(one))) if one else gap for one in turn.begins]
    thought: Expression = until(Literal(turn.closer), NOWHERE) if turn.closer else EMPTY
    if turn.opener:
        thought = optional(Sequence((BLANKS, Literal(turn.opener), thought)))
    return Sequence((thought, choice(begins)))


def whole_answer(answer: Expression, turn: Turn | None) -> Form:
    return form_of(Sequence((answer, one_of(turn.ends))) if turn and any(turn.ends) else answer)


def not_beginning_with(text: Expression, starts: Iterable[str]) -> Expression:
    """Blanks before them make no difference."""
    if not (starts := list(filter(None, starts))):
        return text
    begins = Sequence((Repeat(_BLANK, 0, None), one_of(starts), ANYTHING))
    return Intersection((text, Complement(begins, NOWHERE)), NOWHERE)


def form_of(body: Expression) -> Form:
    return Form({"start": Rule(body, NOWHERE)}, "start")


def reply_form(
    layout: Layout, response: Document | None, tools: Mapping[str, Document], options: Options
) -> Form:
    form = layout.format
    assert form
    calls = _Calls(form, options)
    after_opener = [calls.all(tools, layout)] if layout.names else []
    begin, end = one_of(form.answer_begins), one_of(form.answer_ends)
    bodies: list[Expression] = list(after_opener) if form.bare else []
    if form.opener:
        # Some formats close an empty answer before their calls.
        opener = Sequence(
            (optional(Sequence((begin, one_of(_ends_before_calls(form))))), Literal(form.opener))
        )
        bodies += (Sequence((opener, one)) for one in after_opener)
    if response:
        bodies.append(Sequence((begin, response, end)))
    if layout.free_text:
        bodies += _free_text(form, after_opener)
    text = without(one_of(form.excluded), NOWHERE)
    asides = [
        Sequence((Literal(before), _up_to(after, text), BLANKS))
        for field, before, after in form.asides
        if field == "reasoning" or layout.free_text
    ]
    body = Sequence(
        (BLANKS, Repeat(Alternatives(tuple(asides)), 0, None), Alternatives(tuple(bodies)))
    )
    return Form({"start": Rule(body, NOWHERE), **calls.rules}, "start")


def _up_to(closer: str, text: Expression) -> Expression:
    marker = Literal(closer)
    return Intersection((Sequence((text, marker)), until(marker, NOWHERE)), NOWHERE)


def _ends_before_calls(form: CallFormat) -> list[str]:
    """Those that do not also end the whole message, as a longer one does."""
    return [min(filter(None, form.answer_ends), key=len, default=""), ""]


def _free_text(form: CallFormat, after_opener: list[Expression]) -> list[Expression]:
    openers = [form.opener] if form.opener else []
    excluded = [*form.excluded, *filter(None, form.answer_ends)]
    leads, text = triggered([(one, Sequence(())) for one in openers], excluded, NOWHERE)
    # Text that began as a call or a thought does would pass for one, or hide one.
    starts = (*(form.bare if after_opener else ()), *(begin for _, begin, _ in form.asides))
    if "" in form.answer_begins:
        text, *leads = (not_beginning_with(one, starts) for one in (text, *leads))
    begin = one_of(form.answer_begins)
    closed = _ends_before_calls(form)[0]
    leads += (Sequence((text, Literal(closed + one))) for one in openers if closed)
    calls = (Sequence((begin, lead, one)) for lead in leads for one in after_opener)
    return [Sequence((begin, text, one_of(form.answer_ends))), *calls]


class _Calls:
    """Each pattern is a rule, so that it is one terminal however many tools there are."""

    def __init__(self, form: CallFormat, options: Options) -> None:
        self.rules: dict[str, Rule] = {}
        self._form = form
        self._options = options

    def all(self, documents: Mapping[str, Document], layout: Layout) -> Expression:
        form = self._form
        ways = form.calls + (form.reordered if self._options.key_order == "any" else ())
        tools = {**documents, **{name: self._input(documents[name]) for name in layout.custom}}
        self.rules["call"] = Rule(
            Alternatives(tuple(self._call(way, tools) for way in ways)), NOWHERE
        )
        calls: list[Expression] = [call := Reference("call", NOWHERE)]
        if layout.parallel and form.separator is not None:
            calls.append(Repeat(Sequence((self._pattern(form.separator), call)), 0, None))
        parts = self._pattern(form.begin), *calls, self._pattern(form.end)
        self.rules["calls"] = Rule(Sequence(parts), NOWHERE)
        return Reference("calls", NOWHERE)

    def _input(self, text: Document) -> Expression:
        """The arguments of a custom tool. Its document begins with the text that opens a string."""
        form = self._form
        before, after = form.around_string(INPUT)
        if form.style:
            opening = before[:-1] if form.escapes_strings else ""
            return Sequence((Literal(opening), text, Literal(after)))
        opening, closing = rf'\{{{JSON_BLANKS}"{INPUT}"{COLON}', rf'"{JSON_BLANKS}\}}'
        return Sequence((self._pattern(opening), text, self._pattern(closing)))

    def _call(self, way: str, tools: Mapping[str, Expression]) -> Expression:
        # Patterns and places alternate.
        first, *inner, last = (
            way.replace(NAME, f"\0{NAME}\0").replace(ARGUMENTS, f"\0{ARGUMENTS}\0").split("\0")
        )

        def of_tool(name: str, arguments: Expression) -> Expression:
            filled: dict[str, Expression] = {NAME: Literal(name), ARGUMENTS: arguments}
            return Sequence(tuple(filled.get(part) or self._pattern(part) for part in inner))

        calls = Alternatives(tuple(of_tool(name, arguments) for name, arguments in tools.items()))
        return Sequence((self._pattern(first), calls, self._pattern(last)))

    def _pattern(self, source: str) -> Expression:
        if self._options.whitespace == "compact":
            source = source.replace(f"(?:{JSON_BLANKS}| )", "").replace(JSON_BLANKS, "")
        if not source:
            return Sequence(())
        self.rules.setdefault(source, Rule(Pattern(in_dialect(source, "python"), NOWHERE), NOWHERE))
        return Reference(source, NOWHERE)
