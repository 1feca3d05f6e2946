"""Tells from a chat template how its model thinks.

The template is made to write a reply with a thought. What stands before the thought opens it, and
what stands between it and the answer closes it. Many templates drop past thoughts, though. For
those it is enough that a prompt has a marker which is named like one for thoughts.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from constrain.errors import UnsupportedTokenizer
from constrain.replies.calls.detection import format_of_template
from constrain.replies.calls.formats import FORMATS
from constrain.replies.calls.probes import (
    IDENTIFIERS,
    MARKER,
    NAMES,
    QUESTION,
    after_question,
    atoms,
    rendered,
)
from constrain.replies.thoughts.thinking import Thinking
from constrain.vocabulary.markers import END_OF_REASONING
from constrain.vocabulary.templates import Template

_THOUGHT, _ANSWER = "qzthought", "qzanswer"
_SIGN = re.compile("think|thought|reason", re.IGNORECASE)
_SWITCHES = [dict.fromkeys(("enable_thinking", "thinking"), one) for one in (True, False)]
_FIELDS = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
_CALL = {"id": IDENTIFIERS[0], "type": "function", "function": {"name": NAMES[0], "arguments": {}}}
_REPLIES: list[dict[str, Any]] = [
    {**_FIELDS, "content": _ANSWER},
    {"content": [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _ANSWER}]},
    {
        "content": {
            "blocks": [
                {"type": "thoughts", "text": _THOUGHT},
                {"type": "response", "text": _ANSWER},
            ]
        }
    },
    {**_FIELDS, "content": "", "tool_calls": [_CALL]},
]
# Apriel's prompt asks for this after its reasoning, which begins at once.
_FINAL_RESPONSE = "[BEGIN FINAL RESPONSE]"
_ATOMS_OF_A_HEAD = 3  # Those before it belong to the last message, which may be of any role.


class _Written(NamedTuple):
    """A reply with a thought, from the end of the question on."""

    lead: str
    gap: str
    """Between the thought and the answer. Before a call, it is only the first marker."""


@lru_cache(maxsize=32)
def thinking_of(template: Template | None) -> Thinking | None:
    if template is None or not _SIGN.search(template[0]):
        return None
    whole = [rendered(template, [QUESTION], **switch) for switch in (*_SWITCHES, {})]
    prompts = sorted(map(after_question, filter(None, whole)), key=len)
    plain = _reply(template, {"content": _ANSWER})
    written = next(_written_thoughts(template), None)
    if written is None:
        return _by_names(template, "".join(whole) + plain, prompts[0]) if prompts else None

    lead, gap = written
    head = next((one for one in prompts if lead.startswith(one.rstrip())), None)
    head = lead if head is None else head.rstrip()
    opener, last = lead[len(head) :].strip(), (MARKER.findall(lead) or [""])[-1]
    if not opener and lead.rstrip().endswith(last) and _SIGN.search(last):
        opener, head = last, lead.rpartition(last)[0]
    elif not opener:  # The model thinks from the start, and the prompt may say so at length.
        head = next(
            (one for one in prompts if one.startswith(head) and gap.strip() not in one), head
        )
    before, _, after = plain.removeprefix(head).partition(_ANSWER)
    if _ANSWER not in plain or not plain.startswith(head) or gap.strip() in before:
        before = ""
    begin = next(filter(None, _begins(template, before.lstrip(), gap)), "")
    closer = gap.rstrip().removesuffix(begin.rstrip()).strip()
    harmony = FORMATS["harmony"]
    if begin in harmony.answer_begins:
        begins, ends = harmony.answer_begins, (*harmony.answer_ends, "")
    else:
        begins, ends = tuple(dict.fromkeys([begin.strip(), ""])), _ends(after if begin else "")
    return Thinking(
        opener=opener or _last_atoms(head),
        closer=closer,
        may_open=bool(opener),
        head=_last_atoms(head),
        begins=begins,
        ends=ends,
    )


def _reply(template: Template, reply: dict[str, Any]) -> str:
    messages = [QUESTION, {"role": "assistant", **reply}]
    return after_question(rendered(template, messages, **_SWITCHES[0]))


def _written_thoughts(template: Template) -> Iterator[_Written]:
    for reply in _REPLIES:
        lead, is_written, rest = _reply(template, reply).partition(_THOUGHT)
        gap = (
            "".join(MARKER.findall(rest)[:1])
            if "tool_calls" in reply
            else rest.partition(_ANSWER)[0]
        )
        # A template that does not know blocks prints them as Python does.
        is_printed = lead.endswith(("'", '"'))
        if is_written and gap.strip() and not is_printed and rest.lstrip().startswith(gap.strip()):
            yield _Written(lead, gap)


def _begins(template: Template, before_plain: str, gap: str) -> Iterator[str]:
    """What may be the beginning of the answer, rather than the end of the thought."""
    if before_plain.strip() and (gap.endswith(before_plain) or len(atoms(gap)) == 1):
        yield before_plain
    elif len(MARKER.findall(gap)) > 1:
        with suppress(UnsupportedTokenizer):
            begins = format_of_template(template).answer_begins
            yield from (one for one in begins if gap.endswith(one) and one != gap)


def _ends(after_answer: str) -> tuple[str, ...]:
    """EOS may take the place of any of its markers."""
    beginnings = accumulate(atoms(after_answer.rstrip()), initial="")
    return tuple(one for one in beginnings if not one or one.endswith(">"))[::-1]


def _last_atoms(text: str) -> str:
    pieces = atoms(text.strip())
    starts = [index for index, atom in enumerate(pieces) if not atom.isspace()]
    return "".join(pieces[starts[-_ATOMS_OF_A_HEAD:][0] :]) if starts else ""


def _by_names(template: Template, texts: str, prompt: str) -> Thinking | None:
    for match in END_OF_REASONING.finditer(template[0]):
        closer = match[0]
        for opener in (re.sub("/|END", word, closer, count=1) for word in ("", "START", "BEGIN")):
            if opener != closer and opener in texts:
                return Thinking(
                    opener=opener, closer=closer, head=_last_atoms(prompt.partition(opener)[0])
                )
    if _FINAL_RESPONSE in texts and (head := _last_atoms(prompt)):
        ends = _FINAL_RESPONSE.replace("BEGIN", "END"), ""
        return Thinking(opener=head, closer=_FINAL_RESPONSE, may_open=False, head=head, ends=ends)
    return None
