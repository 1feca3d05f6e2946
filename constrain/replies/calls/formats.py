"""How each family of models writes tool calls.

A format is one value. The masks, the parsed reply and the deltas of a stream all come from it, so
to add a format, add it to `_KNOWN`. Its parts are patterns in Python's syntax, in which `NAME` and
`ARGUMENTS` mark the places of those two.
"""

import json
import re
import secrets
from collections.abc import Container
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from constrain.regex import tree
from constrain.regex.characters import CharacterClass
from constrain.regex.syntax import in_dialect, parse
from constrain.replies.styles.style import (
    PYTHON,
    STYLES,
    Style,
    flat_style,
    gemma_style,
    with_closer_in_lines,
)
from constrain.replies.styles.writing import string_kind, write_object
from constrain.stored import Recipe, makes

NAME, ARGUMENTS = "\ue000", "\ue001"
BLANKS = r"[ \n]{0,8}"
JSON_BLANKS = r"(?: |\n(?: {0,16}|\t{0,16}))?"
COUNTER = "[0-9]{1,4}"

Field = Literal["reasoning", "content"]


@dataclass(frozen=True, kw_only=True, repr=False)
class CallFormat:
    """How one model writes tool calls. `constrain.call_format` reads it from a chat template.

    A reply is any `asides`, then an answer, or calls, or both. Calls are the `opener`, `begin`,
    the first call, any others after a `separator`, and `end`.
    """

    name: str
    opener: str = ""
    """This text begins the calls, wherever it stands in an answer."""
    bare: tuple[str, ...] = ()
    """A reply that starts with one of these texts is calls, with no opener."""
    begin: str = ""
    calls: tuple[str, ...]
    """The ways to write one."""
    reordered: tuple[str, ...] = ()
    """Further ways, for `key_order="any"`."""
    separator: str | None = None
    """None if a reply has only one call."""
    end: str = BLANKS
    style: Style | None = None
    """That of the arguments, unless they are JSON."""
    sorts_keys: bool = False
    """Then the model may not know the schema's order, so arguments may come in any."""
    asides: tuple[tuple[Field, str, str], ...] = ()
    """Messages that may come first: what each one is, and the texts before and after it."""
    answer_begins: tuple[str, ...] = ("",)
    answer_ends: tuple[str, ...] = ("",)
    excluded: tuple[str, ...] = ()
    """Texts that free text may not hold."""
    identifier: str = "call_{letters}"
    """The id of a call. Some templates take back only their own kind."""
    unread: tuple[str, ...] = ()
    """Values, as JSON, that are not read back as the template writes them."""

    @property
    def escapes_strings(self) -> bool:
        """Whether an argument that is a string may be written as in JSON."""
        return self.style is None or string_kind(self.style) == '"'

    def new_identifier(self, name: str, index: int) -> str:
        """`index` is the number of earlier calls in the conversation."""
        return self.identifier.format(letters=secrets.token_hex(12), name=name, index=index)

    def written(self, calls: list[tuple[str, str]]) -> str:
        """The usual text for these names and arguments, which are already in the style."""
        call = example_of(self.calls[0])
        texts = [
            call.replace(NAME, name).replace(ARGUMENTS, arguments) for name, arguments in calls
        ]
        opener = "" if self.bare else self.opener
        joined = example_of(self.separator or "\n").join(texts)
        return opener + example_of(self.begin) + joined + example_of(self.end)

    def around_string(self, key: str) -> tuple[str, str]:
        """What stands before and after the text of arguments that are one string."""
        value = {key: ARGUMENTS}
        text = (
            write_object(self.style, value) if self.style else json.dumps(value, ensure_ascii=False)
        )
        before, _, after = text.partition(ARGUMENTS)
        return before, after

    def __repr__(self) -> str:
        arguments = "{...}" if self.style is None else "..."
        return f"<CallFormat {self.name}: {self.written([('name', arguments)])!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return Recipe(
            "CallFormat", **given | {"style": self.style and self.style.as_tuples()}
        ).__reduce__()


@makes("CallFormat")
def _restored(style: tuple[Any, ...] | None, **others: Any) -> CallFormat:
    return CallFormat(style=Style.from_tuples(style) if style else None, **others)


def example_of(pattern: str) -> str:
    """The text of each last alternative, with as few repeats as may be."""

    def text(part: tree.Tree) -> str:
        if isinstance(part, tree.Sequence):
            return "".join(map(text, part.parts))
        if isinstance(part, tree.Alternation):
            return text(part.branches[-1])
        if isinstance(part, tree.Repeat):
            return text(part.part) * part.minimum
        return chr(part.ranges[0][0]) if isinstance(part, CharacterClass) else ""

    return text(parse(in_dialect(pattern, "python")).tree)


def spaced(text: str) -> str:
    """A pattern for the text, in which a few blanks may take the place of each line break."""
    parts = re.split(r"([ \t]*\n\s*)", text)
    return "".join(
        f"(?:{BLANKS}|{re.escape(part)})" if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )


def optional(pattern: str) -> str:
    return f"(?:{pattern})?"


_COMMA, COLON = (f"{JSON_BLANKS}{mark}(?:{JSON_BLANKS}| )" for mark in ",:")
_NINE_LETTERS = "[0-9A-Za-z]{9}"


def _envelope(key: str, first: str = "", last: str = "") -> dict[str, Any]:
    """A call as a JSON object, with its arguments under `key`. The other two may be left out."""
    members = [f'"name"{COLON}"{NAME}"', f'"{key}"{COLON}{ARGUMENTS}']
    before = r"\{" + JSON_BLANKS + (optional(first + _COMMA) if first else "")
    after = (optional(_COMMA + last) if last else "") + JSON_BLANKS + r"\}"
    return {
        "calls": (before + _COMMA.join(members) + after,),
        "reordered": (before + _COMMA.join(reversed(members)) + after,),
    }


def _each_in(opener: str, closer: str, inside: str = "\n", between: str = "\n") -> dict[str, Any]:
    """For a format in which each call has tags of its own."""
    begin = spaced(inside) if inside else ""
    end = (spaced(inside) if inside else "") + re.escape(closer)
    separator = end + (spaced(between) if between else BLANKS) + re.escape(opener) + begin
    return {"opener": opener, "begin": begin, "separator": separator, "end": end + BLANKS}


def _all_in(opener: str, call: str, closer: str, between: str = "\n") -> dict[str, Any]:
    """For a format in which one pair of tags holds all calls. `call` is a pattern."""
    gap = spaced(between) if between else BLANKS
    end = gap + re.escape(closer) + BLANKS
    return {"opener": opener, "begin": gap, "calls": (call,), "separator": gap, "end": end}


def _deepseek(name: str, call: str, between: str) -> CallFormat:
    call = spaced(f"<｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜>")
    return CallFormat(
        name=name, **_all_in("<｜tool▁calls▁begin｜>", call, "<｜tool▁calls▁end｜>", between)
    )


def _dsml(name: str, outer: str) -> CallFormat:
    call = spaced(f'<｜DSML｜invoke name="{NAME}">\n{ARGUMENTS}\n</｜DSML｜invoke>')
    tags = _all_in(f"<｜DSML｜{outer}>", call, f"</｜DSML｜{outer}>")
    return CallFormat(name=name, style=STYLES["deepseek_xml"], **tags)


def _named_mistral(name: str, identifier: str) -> CallFormat:
    return CallFormat(
        name=name,
        opener="[TOOL_CALLS]",
        begin=BLANKS,
        calls=(rf"{NAME}{identifier}\[ARGS\]{BLANKS}{ARGUMENTS}",),
        separator=rf"{BLANKS}\[TOOL_CALLS\]{BLANKS}",
        identifier="{letters:.9}",
    )


def _gemma(name: str, opener: str, closer: str, quote: str, result: str) -> CallFormat:
    tags = _each_in(opener, closer, inside="", between="")
    # The model's turn ends by opening the tool's.
    tags["end"] += optional(re.escape(result))
    return CallFormat(
        name=name,
        calls=(f"call:{NAME}{ARGUMENTS}",),
        style=gemma_style(quote),
        sorts_keys=True,
        **tags,
    )


def _harmony() -> CallFormat:
    channel, recipient = r"<\|channel\|>(?:analysis|commentary)", rf"to=functions\.{NAME}"
    message = r"(?: json| code|| ?<\|constrain\|> ?(?:code|json))<\|message\|>" + ARGUMENTS
    next_message = "<|end|><|start|>assistant"
    return CallFormat(
        name="harmony",
        bare=("to=", "<|channel|>commentary to=", "<|channel|>analysis to="),
        calls=(f"{channel} {recipient}{message}", f"{recipient}{channel}{message}"),
        end=re.escape("<|call|>"),
        asides=(
            ("reasoning", "<|channel|>analysis<|message|>", next_message),
            ("content", "<|channel|>commentary<|message|>", next_message),
        ),
        answer_begins=(
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
        ),
        answer_ends=("<|return|>",),
        excluded=tuple(
            f"<|{name}|>"
            for name in ["start", "end", "channel", "message", "constrain", "call", "return"]
        ),
    )


def _kimi_k3() -> CallFormat:
    head = re.escape(f'<|open|>call tool="{NAME}" index="') + COUNTER + re.escape('"<|sep|>')
    call = head + ARGUMENTS + re.escape("<|close|>call<|sep|>")
    tags = _all_in("<|open|>tools<|sep|>", call, "<|close|>tools<|sep|>", "")
    answered, finished = "<|close|>response<|sep|>", "<|close|>message<|sep|>"
    tags["end"] += optional(re.escape(finished))
    return CallFormat(
        name="kimi_k3",
        style=STYLES["kimi_k3_xml"],
        answer_begins=("<|open|>response<|sep|>", ""),
        answer_ends=(answered + finished, answered, ""),
        excluded=("<|close|>",),
        **tags,
    )


_M3 = "]<]minimax[>["
_CALL_ID = rf"\[CALL_ID\]{_NINE_LETTERS}"
_KNOWN = (
    CallFormat(name="hermes", **_each_in("<tool_call>", "</tool_call>"), **_envelope("arguments")),
    CallFormat(
        name="llama3",
        opener="<|python_tag|>",
        bare=("{",),
        begin=BLANKS,
        separator=f"{BLANKS};(?:{BLANKS}| )",
        **_envelope("parameters", first=f'"type"{COLON}"function"'),
    ),
    CallFormat(
        name="pythonic",
        opener="<|python_start|>",
        bare=("[",),
        begin=r"\[" + BLANKS,
        calls=(NAME + ARGUMENTS,),
        separator=f",(?:{BLANKS}| )",
        end=BLANKS + r"\]" + optional(re.escape("<|python_end|>")),
        style=PYTHON,
    ),
    CallFormat(
        name="mistral",
        opener="[TOOL_CALLS]",
        begin=rf"{BLANKS}\[{JSON_BLANKS}",
        separator=_COMMA,
        end=rf"{JSON_BLANKS}\]{BLANKS}",
        identifier="{letters:.9}",
        **_envelope("arguments", last=f'"id"{COLON}"{_NINE_LETTERS}"'),
    ),
    _named_mistral("mistral_v13", ""),
    _named_mistral("mistral_v11", optional(_CALL_ID)),
    CallFormat(
        name="qwen_xml",
        calls=(spaced(f"<function={NAME}>\n{ARGUMENTS}\n</function>"),),
        style=with_closer_in_lines(
            flat_style("<parameter=", ">", "</parameter>", padded=True, python="words"),
            "</function>",
        ),
        **_each_in("<tool_call>", "</tool_call>"),
    ),
    CallFormat(
        name="glm",
        calls=(NAME + BLANKS + ARGUMENTS + BLANKS,),
        style=STYLES["glm_xml"],
        **_each_in("<tool_call>", "</tool_call>", inside="", between=""),
    ),
    _harmony(),
    _deepseek("deepseek_v3", f"function<｜tool▁sep｜>{NAME}\n```json\n{ARGUMENTS}\n```", "\n"),
    _deepseek("deepseek_v3_1", f"{NAME}<｜tool▁sep｜>{ARGUMENTS}", ""),
    _dsml("deepseek_v3_2", "function_calls"),
    _dsml("deepseek_v4", "tool_calls"),
    CallFormat(
        name="kimi",
        identifier="functions.{name}:{index}",
        **_all_in(
            "<|tool_calls_section_begin|>",
            re.escape(f"<|tool_call_begin|>functions.{NAME}:")
            + COUNTER
            + re.escape(f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>"),
            "<|tool_calls_section_end|>",
            "",
        ),
    ),
    _kimi_k3(),
    CallFormat(
        name="minimax",
        style=with_closer_in_lines(STYLES["minimax_xml"], "</invoke>"),
        **_all_in(
            "<minimax:tool_call>",
            spaced(f'<invoke name="{NAME}">\n{ARGUMENTS}\n</invoke>'),
            "</minimax:tool_call>",
        ),
    ),
    CallFormat(
        name="minimax_m3",
        style=STYLES["minimax_m3_xml"],
        **_all_in(
            f"{_M3}<tool_call>",
            spaced(f'{_M3}<invoke name="{NAME}">{ARGUMENTS}{_M3}</invoke>'),
            f"{_M3}</tool_call>",
        ),
    ),
    _gemma("gemma", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"),
    _gemma(
        "functiongemma",
        "<start_function_call>",
        "<end_function_call>",
        "<escape>",
        "<start_function_response>",
    ),
)
FORMATS = {one.name: one for one in _KNOWN}


def named_format(name: str | CallFormat, special: Container[str] = ()) -> CallFormat:
    """The format of that name. Which "mistral" is meant depends on the special tokens."""
    if isinstance(name, CallFormat):
        return name
    if not isinstance(name, str) or name not in FORMATS:
        raise ValueError(
            f"format must be one of {', '.join(map(repr, FORMATS))}, or what call_format returns, "
            f"not {name!r:.80}"
        )
    if name == "mistral" and "[ARGS]" in special:
        name = "mistral_v11" if "[CALL_ID]" in special else "mistral_v13"
    return FORMATS[name]


def with_one_call(format: CallFormat) -> CallFormat:
    return replace(format, separator=None)
