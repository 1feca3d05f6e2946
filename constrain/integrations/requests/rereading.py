"""Reads a call's arguments as the masks meant them.

Where strings have no quotes, as in XML, only the schema tells `7` from `"7"`. The servers' parsers
guess: they turn the string `null` into null, unescape `&lt;`, or leave an object behind a `$ref` as
text. The client would then get a value that breaks its schema, although the masks held.

So a whole reply is read again. A stream is left to the parser, which is shown plainer schemas.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from constrain.errors import ConstrainError
from constrain.grammar.compiling.tools import compile_tools
from constrain.grammar.grammar import Grammar
from constrain.integrations.requests.request import QUICK_LIMITS
from constrain.replies.calls.formats import CallFormat
from constrain.vocabulary.shared import byte_vocabulary

_MOST_REFERENCES = 200  # Written out, a schema can grow exponentially.


def reread(
    reply: str, form: CallFormat | None, parameters: Mapping[str, Any], names: Iterable[str]
) -> list[str] | None:
    """The arguments as JSON, for the calls whose `names` a server's parser has found.

    None where that parser's reading has to do: they were JSON anyway, or were not constrained.
    """
    names = list(names)
    if not (names and form and form.style and form.opener and form.opener in reply):
        return None
    tools = [{"name": one, "parameters": parameters[one]} for one in parameters if one in names]
    reader = _reader(form, json.dumps(tools))
    try:
        calls = reader.validate(reply[reply.index(form.opener) :]).calls if reader else ()
    except ConstrainError:
        return None
    if [one.name for one in calls] != names:
        return None
    return [one.text for one in calls]


@lru_cache(maxsize=64)
def _reader(form: CallFormat, tools: str) -> Grammar | None:
    try:
        return compile_tools(
            json.loads(tools), byte_vocabulary(), format=form, key_order="any", limits=QUICK_LIMITS
        )
    except ConstrainError:
        return None


def with_plain_types(tool: Any) -> Any:
    """A server's tool, or a copy in whose parameters each local `$ref` is written out."""
    function = getattr(tool, "function", tool)
    root, followed = getattr(function, "parameters", None), 0

    def plain(part: Any, within: tuple[str, ...]) -> Any:
        nonlocal followed
        if isinstance(part, list):
            return [plain(one, within) for one in part]
        if not isinstance(part, dict):
            return part
        if isinstance(parts := part.get("allOf"), list) and len(parts) == 1:
            part = parts[0] | part if isinstance(parts[0], dict) else part
        written = {
            key: one if key in ("$defs", "definitions") else plain(one, within)
            for key, one in part.items()
        }
        reference = part.get("$ref")
        is_local = isinstance(reference, str) and reference.startswith("#")
        # A schema that holds itself is written out twice, so that the inner one has a type too.
        if is_local and within.count(reference) < 2 and followed < _MOST_REFERENCES:
            followed += 1
            with suppress(Unresolvable, TypeError):
                target = _resolver(root).lookup(reference).contents
                written = plain(target, (*within, reference)) | written
                del written["$ref"]
        return written

    written = plain(root, ())
    if not followed:
        return tool
    copy = function.model_copy(update={"parameters": written})
    return copy if function is tool else tool.model_copy(update={"function": copy})


def _resolver(schema: Any) -> Any:
    return Registry().resolver_with_root(Resource.opaque(schema))
