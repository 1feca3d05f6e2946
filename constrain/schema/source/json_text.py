"""A schema's JSON text, written and read strictly, with the cause of any fault."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from constrain.errors import InvalidSchema
from constrain.schema.places import Place, pointer
from constrain.schema.source.bulk import Budget


def _refuse_number(spelling: str) -> NoReturn:
    raise ValueError(f"{spelling[:40]} is not a finite number")


def _parse_float(spelling: str) -> float:
    number = float(spelling)
    return number if math.isfinite(number) else _refuse_number(spelling)


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")


def without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if members[key] is not value and _differ(members[key], value):
            raise InvalidSchema(f"the key {key!r:.80} is given twice, with different values")
    return members


def _differ(one: Any, other: Any) -> bool:
    # To Python, 1 equals True.
    return one != other or json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True)


_DECODER = json.JSONDecoder(parse_float=_parse_float, parse_constant=_refuse_number)
_WARY_DECODER = json.JSONDecoder(
    parse_float=_parse_float, parse_constant=_refuse_number, object_pairs_hook=without_conflicts
)
_ENCODER = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,
    allow_nan=False,
    separators=(",", ":"),
    default=_as_dict,
)


def parse_json(text: str, *, may_repeat_keys: bool = False) -> Any:
    try:
        return (_WARY_DECODER if may_repeat_keys else _DECODER).decode(text)
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        if cause := _likely_cause(text, error.pos):
            reason += f"; {cause}"
    except ValueError as error:
        reason = str(error)
    raise InvalidSchema(f"the schema is not JSON: {reason}")


def _likely_cause(text: str, position: int) -> str | None:
    if not text.strip():
        return "it is empty"
    if text.endswith((".json", ".yaml", ".yml")):
        return "to read a file, pass a pathlib.Path"
    # From version 3.13 on, Python names this one itself.
    if text[:position].rstrip().endswith(",") and text.startswith(("}", "]"), position):
        return "JSON allows no trailing comma"
    cause = next((cause for mark, cause in _NOT_JSON if text.startswith(mark, position)), None)
    if cause is None and "\n" not in text.strip() and not _OPENS_JSON.match(text):
        return "for bare text, pass constrain.Regex(pattern) or constrain.Choice(labels)"
    return cause


_OPENS_JSON = re.compile(r"\s*(?:\{|\[\s*[{\"])")
_NOT_JSON = (
    ("```", "remove the Markdown fence"),
    (("//", "/*", "#"), "JSON has no comments"),
    (("'", "“", "”"), "JSON strings take straight double quotes"),
    (("True", "False", "None"), "JSON has true, false and null"),
)


def write_json(value: Any, budget: Budget) -> str:
    budget.admit_value(value)
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise _locate(value, None) or InvalidSchema(f"the schema is not JSON: {error}") from None


def _locate(value: Any, place: Place) -> InvalidSchema | None:
    """Find the value that the encoder refused."""
    if isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            if error := _locate(each, (place, key)):
                return error
    elif isinstance(value, float) and not math.isfinite(value):
        return InvalidSchema(f"{value} is not a finite number", pointer(place))
    elif not isinstance(value, str | int | float | None):
        return InvalidSchema(f"{type(value).__name__} is not a JSON type", pointer(place))
    return None
