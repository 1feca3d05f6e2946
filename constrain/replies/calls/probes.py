"""Makes a chat template write calls, and cuts them out of the conversation.

The same conversation is rendered with a plain answer and with calls. What the two have in common
at each end belongs to the turn, and the rest is what the model would write.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from typing import Any, NamedTuple

from constrain.vocabulary.templates import Template

NAMES = ("qzfirst", "qzsecond")
IDENTIFIERS = ("qzid00000", "qzid00001")  # Mistral's templates take only nine characters.
# In the order of the alphabet, since some templates sort them.
VALUES: dict[str, Any] = {"qza": 'qz "café" x', "qzb": 4817, "qzc": True, "qzd": ["qzitem", 5]}
# Each takes the place of the first value, to show how a template escapes and nests.
AWKWARD_VALUES: tuple[Any, ...] = (
    "one\ntwo\tthree",
    "<b>qz & more</b>",
    "it's C:\\new",
    " spaced\n",
    None,
    False,
    [True, None, "it's\n", 1.5],
    {"qz key": {"inner": [False, None, "<b>"]}},
)

MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]")
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|\s+|.", re.DOTALL)
_ANSWER = "qzanswer"
QUESTION = {"role": "user", "content": "qzquestion"}
_PROPERTIES: dict[str, dict[str, Any]] = {
    "qza": {"type": "string"},
    "qzb": {"type": "integer"},
    "qzc": {"type": "boolean"},
    "qzd": {"type": "array", "items": {"type": "string"}},
}
_PARAMETERS = {
    "type": "object",
    "properties": {key: {**one, "description": "A value."} for key, one in _PROPERTIES.items()},
    "required": list(VALUES),
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "A tool.", "parameters": _PARAMETERS},
    }
    for name in NAMES
]


class Manner(NamedTuple):
    """Some templates insist on reasoning, on empty content or none, or on arguments as text."""

    calls: int
    has_reasoning: bool
    content: str | None
    is_text: bool


class Probe(NamedTuple):
    text: str
    """From where the calls begin to the end of the conversation."""
    names: tuple[str, ...]
    """Those of the calls that it holds."""
    before_answer: str
    """What a plain answer has before it that the calls have not."""
    after_answer: str
    """All that follows a plain answer."""
    manner: Manner


def atoms(text: str) -> list[str]:
    """Its markers, words, runs of blanks and other characters. Texts are compared by these."""
    return _ATOM.findall(text)


def common_start(one: str, other: str) -> str:
    return "".join(_shared(atoms(one), atoms(other)))


def common_end(one: str, other: str) -> str:
    return "".join(_shared(atoms(one)[::-1], atoms(other)[::-1])[::-1])


def _shared(one: Sequence[str], other: Sequence[str]) -> list[str]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return [atom for atom, _ in pairs]


def shows_tools(template: Template) -> bool:
    return NAMES[0] in rendered(template, [QUESTION], tools=_TOOLS)


def sorts_keys(template: Template, probe: Probe) -> bool:
    """Whether it writes arguments in an order of its own, and so teaches the model that one."""
    backwards = dict(reversed(VALUES.items()))
    return probe_of(template, probe.manner, backwards).text == probe.text


def probes(template: Template) -> Iterator[Probe]:
    """One for each manner that the template takes, with two calls and then with one."""
    for fields in product((2, 1), (False, True), ("", None), (False, True)):
        probe = probe_of(template, Manner(*fields), VALUES)
        # Jinja spells out content that is null, and that is no part of a call.
        if str(VALUES["qzb"]) in probe.text and "None" not in probe.text:
            yield probe


def probe_of(template: Template, manner: Manner, values: dict[str, Any]) -> Probe:
    arguments = json.dumps(values, ensure_ascii=False) if manner.is_text else values
    calls = [
        {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}
        for identifier, name in zip(IDENTIFIERS, NAMES[: manner.calls], strict=False)
    ]
    extra = {"thinking": "", "reasoning_content": ""} if manner.has_reasoning else {}
    reply = {"role": "assistant", **extra}
    called = _with_tools(template, {**reply, "content": manner.content, "tool_calls": calls})
    prompt = _with_tools(template)
    before, _, after = _with_tools(template, {**reply, "content": _ANSWER}).partition(_ANSWER)
    start = len(common_start(before, called))
    lead = before[start:]
    # The prompt may hold more than an answer has before it, such as empty reasoning.
    start = max(start, len(prompt) if called.startswith(prompt) else 0)
    names = tuple(name for name in NAMES if name in called[start:])
    return Probe(called[start:], names, lead, after, manner)


def _with_tools(template: Template, *replies: dict[str, Any]) -> str:
    return after_question(rendered(template, [QUESTION, *replies], tools=_TOOLS))


def after_question(text: str) -> str:
    return text.rpartition(QUESTION["content"])[2]


def rendered(template: Template, messages: list[dict[str, Any]], **options: Any) -> str:
    """Nothing, if the template refuses."""
    from transformers.utils.chat_template_utils import render_jinja_template

    text, tokens = template
    variables: dict[str, Any] = {"bos_token": "", "eos_token": "", **dict(tokens), **options}
    variables["add_generation_prompt"] = messages[-1] is QUESTION
    try:
        return str(render_jinja_template([messages], chat_template=text, **variables)[0][0])
    except Exception:  # templates raise whatever they like
        return ""
