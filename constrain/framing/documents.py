"""The formulas of the documents in an output."""

from collections.abc import Callable, Mapping

from constrain.core._native import UNBOUNDED
from constrain.framing.calls import CallFormat
from constrain.framing.layout import Layout
from constrain.schema.form import (
    NOTHING,
    ArrayShape,
    Formula,
    Formulas,
    KeyRule,
    ObjectShape,
    Place,
    StringShape,
)
from constrain.schema.references import Resources
from constrain.schema.source import load_schema

RESPONSE: Place = None, "response_schema"
Read = Callable[[Resources], Formula]


def read_documents(
    layout: Layout,
    response: Resources | None,
    tools: Mapping[str, Resources],
    formulas: Formulas,
    read: Read,
) -> tuple[list[Formula], list[Formula]]:
    """The documents in the layout's order, and the parts of them that must each have a value."""
    form = layout.format
    responses = [read(response)] if response else []
    if form is None or not tools:
        # Free text alone has no document, but an automaton needs one.
        return responses or [formulas.local((StringShape(),), None)], []

    any_object = formulas.local((ObjectShape(),), None)
    arguments = [formulas.all_of([read(tool), any_object], tool.place) for tool in tools.values()]
    parts = responses + arguments
    if form.infix:
        return parts, []

    calls = (
        _call(form, name, value, formulas, read)
        for name, value in zip(tools, arguments, strict=True)
    )
    call = formulas.any_of(calls, None)
    if form.listed:
        most = UNBOUNDED if layout.parallel else 1
        call = formulas.local((ArrayShape(rest=call, minimum=1, maximum=most),), None)
    if layout.response_may_be_call:
        responses = [formulas.any_of([call, *responses], None)]
    return [*responses, call], parts


def _call(
    form: CallFormat, name: str, arguments: Formula, formulas: Formulas, read: Read
) -> Formula:
    def fixed(schema: str) -> Formula:
        return read(Resources(load_schema(schema).document, None, None, dynamic=False))

    members = {
        **{key: fixed(schema) for key, schema in form.before},
        "name": formulas.local((StringShape(values=frozenset([name])),), None),
        form.arguments: arguments,
        **{key: fixed(schema) for key, schema in form.after},
    }
    shape = ObjectShape(
        properties=tuple(members.items()),
        required=("name", form.arguments),
        rules=(KeyRule(NOTHING, excepted=frozenset(members)),),
        mentions_others=True,
        listed=(((), tuple(members)),),
    )
    return formulas.local((shape,), None)
