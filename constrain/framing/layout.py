"""The order of the parts of an output, and its outline for one vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

from constrain.core import _native
from constrain.framing.calls import CallFormat
from constrain.framing.outline import Builder, State, either, finish, gap

LONGEST_MARKER = 200


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Reasoning up to `after`, and then calls, or else a response document or free text.

    The documents are numbered: the response, if there is one, and then the calls. Those are one
    document, or one for each of `names` if the format has an infix.
    """

    after: str | None = None
    spaced: bool = True
    """Whether whitespace may come between the reasoning and what follows."""
    response: bool = True
    free_text: bool = False
    format: CallFormat | None = None
    names: tuple[str, ...] = ()
    """The tools that may be called."""
    parallel: bool = False

    def __post_init__(self) -> None:
        after = self.after
        if after is not None and not isinstance(after, str):
            raise TypeError(f"after must be a string, not {type(after).__name__}")
        if after is not None and not 0 < len(after.encode()) <= LONGEST_MARKER:
            raise ValueError(f"after must be from 1 to {LONGEST_MARKER} bytes long")

    @property
    def response_may_be_call(self) -> bool:
        """Whether both begin alike, so that the first document is the union of the two."""
        return self.response and bool(self.names and self.format and self.format.separator)


def frame(
    layout: Layout, special: Mapping[str, int]
) -> tuple[_native.Outline | None, dict[str, int]]:
    """The outline, unless a document is all the output, and the special tokens that it reads."""
    if layout.after is None and layout.format is None:
        return None, {}
    texts = (layout.after or "", *(layout.format.markers if layout.format else ()))
    names = [name for name in special if name and any(name in text for text in texts)]
    if not (layout.format and layout.format.infix):
        # The outline does not spell the names, so other tools can share it and its masks.
        layout = replace(layout, names=("",) * bool(layout.names))
    return _outline(layout, tuple(names)), {name: special[name] for name in names}


@lru_cache(maxsize=64)
def _outline(layout: Layout, special: tuple[str, ...]) -> _native.Outline:
    builder = Builder(special)
    body = _reply(builder, layout, layout.format) if layout.format else State(document=0)
    if layout.spaced:
        body = gap(body)
    if layout.after is not None:
        body = builder.prose(layout.after, body, accepting=False)
    return finish(body)


def _reply(builder: Builder, layout: Layout, form: CallFormat) -> State:
    calls = _calls(builder, layout, form) if layout.names else None
    if layout.free_text:
        start = builder.prose(form.opener, calls, accepting=True)
    else:
        start = builder.literal(form.opener, calls) if calls else State()
    if layout.response:
        return either(start, State(document=0))
    if calls and form.separator:
        edges = {byte: target for byte, target in start.edges.items() if byte != ord("{")}
        return replace(start, edges=edges, document=calls.document, resume=calls.resume)
    return start


def _calls(builder: Builder, layout: Layout, form: CallFormat) -> State:
    """All that follows the first opener."""
    first = int(layout.response)
    ended = State()
    resume = gap(builder.literal(form.closer, ended)) if form.closer else ended
    if form.infix:
        named = (
            builder.literal(name + form.infix, gap(State(document=number, resume=resume)))
            for number, name in enumerate(layout.names, start=first)
        )
        call = reduce(either, named)
    else:
        call = gap(State(document=first, resume=resume))
    more = State()
    if layout.parallel and not form.listed:
        more = builder.literal(form.separator or form.opener, call)
    ended.become(gap(replace(more, accepting=True)))
    return call
