"""How each family of models writes tool calls."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

FormatName = Literal["hermes", "llama3", "mistral"]


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """A call is `opener`, an object with the tool's name and its arguments, and `closer`."""

    opener: str
    closer: str = ""
    arguments: str = "arguments"
    """The key of the arguments."""
    before: tuple[tuple[str, str], ...] = ()
    after: tuple[tuple[str, str], ...] = ()
    """Optional members, as keys and schemas, that models write around those two."""
    separator: str = ""
    """If given, it begins each further call, and the first needs no opener at the very start."""
    listed: bool = False
    """Whether one opener is followed by an array of all the calls."""
    infix: str = ""
    """If given, a call is the opener, the bare name, this, and the arguments."""

    @property
    def markers(self) -> tuple[str, ...]:
        return self.opener, self.closer, self.infix


FORMATS = {
    "hermes": CallFormat(opener="<tool_call>", closer="</tool_call>"),
    "llama3": CallFormat(
        opener="<|python_tag|>",
        arguments="parameters",
        before=(("type", '{"const": "function"}'),),
        separator=";",
    ),
    "mistral": CallFormat(
        opener="[TOOL_CALLS]",
        after=(("id", '{"type": "string", "pattern": "^[a-zA-Z0-9]{9}$"}'),),
        listed=True,
    ),
}

_NEWER_MISTRAL = CallFormat(opener="[TOOL_CALLS]", infix="[ARGS]")


def call_format(name: str, special: Container[str]) -> CallFormat:
    """The format of that name, for a vocabulary with these special tokens."""
    if not isinstance(name, str) or name not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(map(repr, FORMATS))}, not {name!r}")
    newer = name == "mistral" and _NEWER_MISTRAL.infix in special
    return _NEWER_MISTRAL if newer else FORMATS[name]
