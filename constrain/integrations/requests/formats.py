"""The call formats that a server's parser is tried with: the package's, and a few more."""

import re
from dataclasses import replace
from itertools import product

from constrain.replies.calls.formats import ARGUMENTS, BLANKS, FORMATS, NAME, CallFormat
from constrain.replies.styles.style import STYLES, Style, flat_style


def _stopping_at(style: Style, *others: str) -> Style:
    """For a parser that also ends a string at these texts."""
    return style._replace(real_closer="|".join(map(re.escape, (style.closer, *others))))


def _plamo(*markers: str) -> str:
    return "".join(
        f"<|plamo:{one}:plamo|>" if "_" in one else f"<|plamo:{one}|>" for one in markers
    )


_V4, _HARMONY, _MINIMAX = FORMATS["deepseek_v4"], FORMATS["harmony"], FORMATS["minimax"]
_BEAM_KEY, _NEXT_MESSAGE = '<rfl:parameter name="', "<|end|><|start|>assistant"
TRIED = {
    **FORMATS,
    "deepseek_v4_1": replace(
        _V4,
        name="deepseek_v4_1",
        opener="<｜DSML｜ calls>",
        calls=tuple(one.replace("｜invoke", "｜ invoke") for one in _V4.calls),
        end=_V4.end.replace("｜tool_calls", "｜ calls"),
        style=STYLES["deepseek_v4_1_xml"],
    ),
    "ernie": replace(
        _MINIMAX,
        name="ernie",
        opener="<ernie:tool_call>",
        end=_MINIMAX.end.replace("minimax", "ernie"),
    ),
    "plamo": CallFormat(
        name="plamo",
        opener=_plamo("begin_tool_requests"),
        calls=(
            re.escape(
                _plamo("begin_tool_request", "begin_tool_name")
                + NAME
                + _plamo("end_tool_name", "begin_tool_arguments", "constrain")
                + f"json{_plamo('msg')}{ARGUMENTS}"
                + _plamo("end_tool_arguments", "end_tool_request")
            ),
        ),
        separator=BLANKS,
        end=re.escape(_plamo("end_tool_requests")),
    ),
    "beam": replace(
        _HARMONY,
        name="beam",
        bare=("to=",),
        calls=(rf" to={NAME}<\|channel\|>analysis <\|constrain\|>xml<\|message\|>{ARGUMENTS}",),
        separator=re.escape(_NEXT_MESSAGE),
        style=_stopping_at(
            flat_style(_BEAM_KEY, '">\n', "\n</rfl:parameter>"),
            *(f"\n{_BEAM_KEY}", _NEXT_MESSAGE, "<|call|>"),
        ),
        sorts_keys=True,
        asides=_HARMONY.asides[:1],
        answer_begins=_HARMONY.answer_begins[:1],
    ),
}

UNPADDED = CallFormat(
    name="unpadded_xml",
    opener="<tool_call>",
    begin=BLANKS,
    calls=(f"<function={NAME}>{BLANKS}{ARGUMENTS}{BLANKS}</function>",),
    separator=f"{BLANKS}</tool_call>{BLANKS}<tool_call>{BLANKS}",
    end=f"{BLANKS}</tool_call>{BLANKS}",
    style=_stopping_at(
        flat_style("<parameter=", ">", "</parameter>"), "</function>", "</tool_call>"
    ),
)
"""Qwen's XML, for a parser that takes the newlines around a string for a part of it."""

_HOSTED_BEGINS = (
    f"{header}{kind}<|message|>"
    for tool in ("python", "browser.search", "browser.open", "browser.find", "container.exec")
    for channel in ("<|channel|>analysis", "<|channel|>commentary")
    for header, kind in product(
        (f"{channel} to={tool}", f"to={tool}{channel}"),
        ("", " code", " json", " <|constrain|>json", "<|constrain|>json"),
    )
)
HOSTED_HARMONY = replace(
    _HARMONY,
    name="hosted_harmony",
    answer_begins=(*_HARMONY.answer_begins, *_HOSTED_BEGINS),
    answer_ends=(*_HARMONY.answer_ends, "<|call|>"),
)
"""gpt-oss may also address the tools that the server runs. Such a message is free text."""

PLAIN_HARMONY = replace(
    _HARMONY,
    name="plain_harmony",
    calls=(
        rf"<\|channel\|>commentary to=functions\.{NAME}"
        rf" ?<\|constrain\|>json<\|message\|>{ARGUMENTS}",
    ),
    answer_begins=_HARMONY.answer_begins[:1],
)
"""With the only way to write a call that SGLang's tool parser reads."""

BY_NAME = TRIED | {one.name: one for one in (UNPADDED, HOSTED_HARMONY, PLAIN_HARMONY)}
