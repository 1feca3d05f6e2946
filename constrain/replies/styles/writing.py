"""Writes an object in a style, for examples in prompts."""

import json
from collections.abc import Mapping
from typing import Any

from constrain.replies.styles.style import GAP, KEY, Level, Style, Wrapping

_STRINGS = ("raw", "padded", '"', "'")


def string_kind(style: Style) -> str:
    """That of the arguments that `write_object` writes."""
    return next(one.kind for one in style.top.values if one.kind in _STRINGS)


def write_object(style: Style, value: Mapping[str, Any]) -> str:
    return _plain(style.opening) + _members(style, style.top, value) + _plain(style.closing)


def _plain(piece: str, key: str = "") -> str:
    return piece.replace(GAP, "").replace(KEY, key)


def _members(style: Style, level: Level, value: Any) -> str:
    if not level.keys:
        return _plain(level.separator).join(_wrapped(style, level.values, one) for one in value)
    return _plain(level.separator).join(
        _wrapped(style, level.keys, key) + _wrapped(style, level.values, one, key)
        for key, one in value.items()
    )


def _wrapped(style: Style, wrappings: tuple[Wrapping, ...], value: Any, key: str = "") -> str:
    kinds: tuple[str, ...]
    if isinstance(value, Mapping):
        kinds, text = ("object",), _members(style, style.object, value)
    elif isinstance(value, list | tuple):
        kinds, text = ("array",), _members(style, style.array, value)
    elif isinstance(value, bool | None):
        kinds, text = (json.dumps(value),), ""
    else:
        kinds = _STRINGS if isinstance(value, str) else ("number",)
        text = json.dumps(value, ensure_ascii=False)
    kind, before, after = next(one for one in wrappings if one.kind in kinds)
    if kind == "'":
        text = "'" + text[1:-1].replace("'", "\\'") + "'"
    text = {"raw": str(value), "padded": f"\n{value}\n"}.get(kind, text)
    return _plain(before) + text + _plain(after, key)
