"""Sees to it that a server's tool calls are held to their schemas.

A server has a parser for each family of models, and for some it describes their calls in a
structural tag. Where that tag is missing or loose, one of our own call formats takes its place: the
first in which the server's parser reads a sample call. It travels to the engine as a structural tag
of a type that only this package knows.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from constrain.errors import InvalidSchema, UnsupportedTokenizer
from constrain.grammar.constraints import Tools
from constrain.integrations.requests.formats import BY_NAME, HOSTED_HARMONY, TRIED, UNPADDED
from constrain.replies.calls.detection import call_format
from constrain.replies.calls.formats import BLANKS, FORMATS, NAME, CallFormat
from constrain.replies.styles.writing import write_object

OWN_TYPE = "constrain_tools"

_SAMPLE_NAME, _SAMPLE_VALUES = "sample", {"city": "New York", "days": 3}
SAMPLE_TOOL = {
    "type": "function",
    "function": {
        "name": _SAMPLE_NAME,
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        },
    },
}
_ANNOTATIONS = {"title", "description", "default", "examples"}
_OF_A_FLAT_OBJECT = {"type", "properties", "required", "additionalProperties", *_ANNOTATIONS}
# What `spaced` makes of a line break.
_LOOSE_BREAK = re.compile(re.escape(f"(?:{BLANKS}|") + r"((?:\\\s)+)\)")
# Inkling's parser sees a call at either of these, whatever came before.
_INKLING_HEADS = "<|content_invoke_tool_json|>", "<|content_invoke_tool_text|>"

IS_COUNTING = ContextVar("is_counting", default=False)
"""Whether the request only asks how many tokens its prompt has. Then no call needs enforcing."""

Parse = Callable[[str], list[tuple[str, str]]]
"""A server's parser, given `SAMPLE_TOOL`: from a reply to each call's name and arguments."""


class Parsing(NamedTuple):
    """What the server's parser reads."""

    format: CallFormat | None = None
    name: str | None = None
    """That of the format, or None for the one of the tokenizer's chat template."""
    heads: tuple[str, ...] = ()
    """Texts such as `<function=`, where it sees a call although no opener came right before."""
    thought: tuple[str, str] | None = None
    """The markers of a thought that may come first, where the server leaves that to the grammar."""
    readable: CallFormat | None = None
    """A format that it reads, even if the model may not know that one's opener."""


async def only_counting(
    original: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any
) -> Any:
    """It goes around a route that counts tokens."""
    token = IS_COUNTING.set(True)
    try:
        return await original(*arguments, **options)
    finally:
        IS_COUNTING.reset(token)


def harmony_parsing(tools: Iterable[Any]) -> Parsing:
    """For gpt-oss, whose replies both servers read with OpenAI's library."""
    has_hosted = any(one.type not in ("function", "custom", "namespace") for one in tools)
    form = HOSTED_HARMONY if has_hosted else FORMATS["harmony"]
    return Parsing(form, form.name)


def parsing_of(parse: Parse, tokenizer: Any) -> Parsing:
    def reads(text: str, count: int = 1, **changed: str) -> bool:
        with suppress(Exception):  # Parsers raise all kinds for text in another format.
            calls = [(name, json.loads(arguments)) for name, arguments in parse(text)]
            return calls == [(_SAMPLE_NAME, _SAMPLE_VALUES | changed)] * count
        return False

    if reads(_sample(FORMATS["qwen_xml"]), city=f"\n{_SAMPLE_VALUES['city']}\n"):
        return Parsing(UNPADDED, UNPADDED.name, ("<function=",), readable=UNPADDED)
    own = None
    with suppress(UnsupportedTokenizer):
        own = call_format(tokenizer)
    payload = json.dumps({"name": _SAMPLE_NAME, "args": _SAMPLE_VALUES})
    is_inkling = reads(f"{_INKLING_HEADS[0]}{payload}<|end_message|>") and not reads(payload)
    heads, fitting, readable = set(_INKLING_HEADS if is_inkling else ()), [], []
    for name, form in [(None, own), *TRIED.items()] if own else TRIED.items():
        text = _sample(form)
        inner = text.removeprefix(form.opener).lstrip()
        needs_opener = bool(form.bare) or not reads(inner)
        head, _, rest = inner.partition(_SAMPLE_NAME)
        if head.startswith("<") and (not needs_opener or reads(text + inner, 2)):
            heads.add(head)
        elif head.startswith("<") and text != form.opener + inner:
            gaps = [gap for gap in ("", " ", " \n") if reads(form.opener + gap + inner)]
            heads.update(form.opener + gap + head for gap in gaps)
        elif form.bare and not form.asides and reads(f"Look: {text}"):
            heads.add(head + NAME + rest[0])
        # A parser that does not need the opener may be meant for a model that writes another one.
        may_be_meant = name is None or (needs_opener and not (own and own.opener == form.opener))
        if reads(text):
            readable.append(form)
            fitting += [Parsing(form, name)] * may_be_meant
    best = next(iter(fitting), Parsing())
    return best._replace(
        heads=tuple(sorted(heads)), readable=best.format or next(iter(readable), None)
    )


def _sample(form: CallFormat) -> str:
    style = form.style
    arguments = write_object(style, _SAMPLE_VALUES) if style else json.dumps(_SAMPLE_VALUES)
    return form.written([(_SAMPLE_NAME, arguments)])


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The tools of a request."""

    parameters: Mapping[str, Any]
    """The schema of each, or None, by its name."""
    choice: str
    """It is "auto", "required" or "named". With the last, only the named tool is offered."""
    is_parallel: bool
    response_schema: Any = None
    is_spelled_out: bool = False
    """Whether the server's tag is known to keep track of the required keys by itself."""

    def better_tag(
        self, tag: Mapping[str, Any] | None, parsing: Parsing, remedy: str
    ) -> dict[str, Any] | None:
        """What is to take the place of the server's tag, or None if that will do.

        Raises:
            ValueError: Neither the tag nor a format can hold the calls to their schemas.
        """
        form = parsing.format
        heads = [head.replace(NAME, name) for head in parsing.heads for name in self.parameters]
        parsing = parsing._replace(heads=tuple(dict.fromkeys(heads)))
        # No tag has a style for strings without padding.
        if tag is not None and parsing.name != UNPADDED.name and self._has_every_schema(tag):
            # A legacy tag knows one way to begin a call, and takes any other for free text. Any
            # tag allows text around a call without an opener, which hides it from the parser.
            misses_calls = "format" not in tag or (form and form.bare)
            if form is None or form.asides or not misses_calls:
                return _with_heads(tag, parsing.heads)
        if form is None:
            raise ValueError(
                f"the arguments of tool calls cannot be enforced with tool_choice {self.choice!r}: "
                "the server does not describe them for this tool parser, and the parser reads "
                f"neither the calls of the chat template nor a known format. {remedy}"
            )
        if form is HOSTED_HARMONY and self.response_schema is not None:
            raise ValueError(
                "the arguments of tool calls cannot be enforced beside both hosted tools and a "
                f"response format. {remedy}"
            )
        return {"type": "structural_tag", "format": self._in_own_type(form, parsing)}

    def _has_every_schema(self, tag: Mapping[str, Any]) -> bool:
        schemas = list(_schemas_in(tag))

        def is_spelled_out(schema: Any) -> bool:
            is_flat = schema.keys() <= _OF_A_FLAT_OBJECT and not schema.get("additionalProperties")
            members = schema.get("properties", {}).values()
            return is_flat and all(one in schemas or _is_plain_string(one) for one in members)

        return all(
            not one or one in schemas or (self.is_spelled_out and is_spelled_out(one))
            for one in self.parameters.values()
        )

    def _in_own_type(self, form: CallFormat, parsing: Parsing) -> dict[str, Any]:
        tools = [{"name": name, "parameters": one} for name, one in self.parameters.items()]
        fields = {
            "type": OWN_TYPE,
            "tools": tools,
            "tool_choice": {"name": tools[0]["name"]} if self.choice == "named" else self.choice,
            "parallel_tool_calls": self.is_parallel,
            "response_schema": self.response_schema,
            "call_format": parsing.name,
            "thought": parsing.thought,
            "excludes": [one for one in parsing.heads if not one.startswith(form.opener)],
        }
        if self.choice == "auto" and self.response_schema is None:  # These are for `stops.py`.
            fields |= {"triggers": [form.opener] * bool(form.opener), "bare": list(form.bare)}
        return fields


def _with_heads(tag: Mapping[str, Any], heads: tuple[str, ...]) -> dict[str, Any] | None:
    """Free text must not hold one. It begins a call if the tag shows how, and else it is banned."""
    form = dict(tag.get("format") or _from_legacy(tag))
    if not heads or form.get("type") != "triggered_tags":
        return None
    for head in heads:
        if head.startswith(tuple(form["triggers"])) or head in form.get("excludes", ()):
            continue
        tags = [
            one | {"begin": begin[begin.index(head) :]}
            for one in form["tags"]
            if isinstance(begin := one["begin"], str) and head in begin
        ]
        if tags:
            form |= {"triggers": [*form["triggers"], head], "tags": form["tags"] + tags}
        else:
            form["excludes"] = [*form.get("excludes", ()), head]
    return {"type": "structural_tag", "format": form}


def _from_legacy(tag: Mapping[str, Any]) -> dict[str, Any]:
    tags = [
        {"type": "tag", "begin": one["begin"], "end": one["end"]}
        | {"content": {"type": "json_schema", "json_schema": one["schema"]}}
        for one in tag["structures"]
    ]
    options = {name: tag[name] for name in ("triggers", "at_least_one") if name in tag}
    return {"type": "triggered_tags", "tags": tags, **options}


def _is_plain_string(schema: Any) -> bool:
    is_string = isinstance(schema, dict) and schema.get("type") == "string"
    return is_string and schema.keys() <= {"type", "enum", *_ANNOTATIONS}


def _schemas_in(part: Any) -> Iterator[Any]:
    for name, inner in part.items() if isinstance(part, Mapping) else ():
        if name in ("json_schema", "schema"):
            yield inner
        else:
            for one in inner if isinstance(inner, list) else [inner]:
                yield from _schemas_in(one)


def tools_in(tag: str, tokenizer: Any) -> Tools | None:
    """Those of a tag of our own type. None for any other."""
    if OWN_TYPE not in tag:
        return None
    try:
        fields = json.loads(tag)["format"]
        if fields["type"] != OWN_TYPE:
            return None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None  # The compiler of tags explains what is wrong.
    name = fields.get("call_format")
    if name not in (None, *BY_NAME):
        raise InvalidSchema(f"no call format is named {name!r:.60}", "/format/call_format")
    form = _with_exact_breaks(call_format(tokenizer) if name is None else BY_NAME[name])
    excludes = fields.get("excludes", [])
    if not (isinstance(excludes, list) and all(one and isinstance(one, str) for one in excludes)):
        raise InvalidSchema("excludes is a list of texts", "/format/excludes")
    match fields.get("thought"):
        case [str(opener), str(closer)] if opener and closer and not form.asides:
            form = replace(form, asides=(("reasoning", opener, closer),))
    return Tools(
        fields.get("tools"),
        fields.get("tool_choice"),
        format=replace(form, excluded=(*form.excluded, *excludes)),
        parallel_tool_calls=fields.get("parallel_tool_calls"),
        response_schema=fields.get("response_schema"),
    )


def _with_exact_breaks(form: CallFormat) -> CallFormat:
    """Some parsers miss a call unless its lines are broken as the template breaks them."""

    def exact(pattern: str) -> str:
        return _LOOSE_BREAK.sub(r"\1", pattern)

    return replace(
        form,
        begin=exact(form.begin),
        calls=tuple(map(exact, form.calls)),
        reordered=(),
        separator=form.separator and exact(form.separator),
        end=exact(form.end),
    )
