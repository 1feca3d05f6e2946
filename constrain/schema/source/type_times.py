"""Patterns for the dates, times and durations that Pydantic loads, within their bounds.

A time or a duration is a number in a mixed radix: hours, minutes, seconds, and a last digit that
says whether a fraction follows. So a range of them is a few rows, each with a range for each digit.
"""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import SchemaValidator

from constrain.regex.formats import FORMATS
from constrain.schema.source.type_patterns import naturals, sorting_from, sorting_until

Core = Mapping[str, Any]
Row = list[tuple[int, int]]

_SECOND = datetime.timedelta(seconds=1)
# What a day, an hour, a minute, a second and a fraction count for, in half seconds.
_WEIGHTS = (2 * 86_400, 2 * 3600, 2 * 60, 2, 1)
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
# More digits could overflow a duration's days, or its 32 bits of seconds.
_DATE_DIGITS = {"Y": 6, "M": 6, "W": 6, "D": 8}
_TIME_DIGITS = {"H": 5, "M": 7, "S": 9}
_SHORT_FRACTION = r"\.[0-9]{1,6}"


def date_limits(core: Core, margin: int) -> list[str]:
    """Patterns that keep a date within its bounds, and `margin` days inside those with a time."""
    bounds = _bounds(core)
    if "now_op" in core:
        # Tomorrow may arrive before the output is complete.
        today = datetime.date.today()
        future = {"gt": today + datetime.timedelta(days=1)}
        bounds |= {"lt": today} if core["now_op"] == "past" else future
    first, last = 1, datetime.date.max.toordinal()
    for name, bound in bounds.items():
        days = margin or name.endswith("t")
        if name.startswith("g"):
            first = max(first, bound.toordinal() + days)
        else:
            last = min(last, bound.toordinal() - days)
    if not bounds or first > last:
        return []
    start, end = (datetime.date.fromordinal(day).isoformat() for day in (first, last))
    return [sorting_from(start), sorting_until(end)]


def date_and_time(core: Core) -> str:
    clock = _clock(core, 0, _WEIGHTS[0] - 1)
    return f"^{FORMATS['date'].inner}[Tt ]{clock}{_offset(core.get('tz_constraint'))}$"


def time(core: Core) -> str:
    bounds, zone = _bounds(core), core.get("tz_constraint")
    # Pydantic compares the clocks alone unless both times have an offset.
    offsets = {bound.utcoffset() // _SECOND for bound in bounds.values() if bound.tzinfo}
    if offsets and zone != "naive":
        zone = zone if isinstance(zone, int) else min(offsets)
    since_midnight = {}
    for name, bound in bounds.items():
        elapsed = datetime.datetime.combine(datetime.date.min, bound, None) - datetime.datetime.min
        if bound.tzinfo and isinstance(zone, int):
            elapsed += zone * _SECOND - bound.utcoffset()
        since_midnight[name] = elapsed
    return f"^{_clock(core, *_half_seconds(since_midnight, _WEIGHTS[0] - 1))}{_offset(zone)}$"


def duration(core: Core) -> str:
    """ISO 8601, as far as Pydantic reads it."""
    bounds, longest = _bounds(core), 10 ** _DATE_DIGITS["D"] * _WEIGHTS[0] - 1
    mirrored = {"lg"[name[0] == "l"] + name[1]: -bound for name, bound in bounds.items()}
    signs = {"": _half_seconds(bounds, longest), "-": _half_seconds(mirrored, longest)}
    choices = []
    for sign, (low, high) in signs.items():
        if high == longest and low <= 2:
            whole_days, days = _amounts(_DATE_DIGITS)
            # A sum is at least a second if some number is at least one.
            not_zero = r"(?=[^.]*[1-9])" if low else ""
            choices.append(f"{sign}P{not_zero}(?:{days}|{whole_days}T{_amounts(_TIME_DIGITS)[1]})")
        elif low <= high:
            choices.append(f"{sign}P{_any_of([*_carried(low, high), *_in_one_unit(low, high)])}")
    return f"^{_any_of(choices)}$"


def _bounds(core: Core) -> dict[str, Any]:
    """Pydantic also takes a bound as a string or a number."""
    load = SchemaValidator({"type": core["type"]}).validate_python
    names = (name for name in ("ge", "gt", "le", "lt") if core.get(name) is not None)
    return {name: load(core[name]) for name in names}


def _half_seconds(bounds: Mapping[str, datetime.timedelta], most: int) -> tuple[int, int]:
    """The first and last number within the bounds. An odd one is a second and any fraction."""
    low, high = 0, most
    for name, bound in bounds.items():
        seconds, rest = divmod(bound, _SECOND)
        if name.startswith("g"):
            low = max(low, 2 * (seconds + (bool(rest) or name == "gt")))
        else:
            high = min(high, 2 * seconds - (not rest and name == "lt"))
    return low, high


def _rows(low: int, high: int, weights: Sequence[int]) -> Iterator[Row]:
    if not weights:
        yield []
        return
    weight, *later = weights
    while low <= high:
        digit, start = divmod(low, weight)
        count = 1 if start else max(1, (high - low + 1) // weight)
        end = min(weight - 1, high - digit * weight)
        yield from ([(digit, digit + count - 1), *row] for row in _rows(start, end, later))
        low = (digit + count) * weight


def _any_of(choices: Sequence[str]) -> str:
    return f"(?:{'|'.join(choices) or '(?!)'})"


def _with_fraction(digit: tuple[int, int], fraction: str) -> str:
    return {(0, 0): r"(?:\.0{1,6})?", (0, 1): f"(?:{fraction})?", (1, 1): fraction}[digit]


def _clock(core: Core, low: int, high: int) -> str:
    fraction = _SHORT_FRACTION if core.get("microseconds_precision") == "error" else r"\.[0-9]+"

    def padded(first: int, last: int) -> str:
        return _any_of(
            [f"0{each}" for each in naturals(first, min(last, 9))] + naturals(max(first, 10), last)
        )

    choices = []
    for hours, minutes, seconds, rest in _rows(low, high, _WEIGHTS[1:]):
        tail = f"(?::{padded(*seconds)}{_with_fraction(rest, fraction)})"
        optional = "?" if seconds[0] == rest[0] == 0 else ""
        choices.append(f"{padded(*hours)}:{padded(*minutes)}{tail}{optional}")
    return _any_of(choices)


def _offset(zone: str | int | None) -> str:
    """For a time that is "naive", "aware", at an offset in seconds, or any of them."""
    if zone == 0:
        return r"(?:[Zz]|\+00:00)"
    if isinstance(zone, int):
        return f"[{'-' if zone < 0 else '+'}]{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}"
    return "" if zone == "naive" else f"(?:[Zz]|[+-]{_CLOCK}){'' if zone else '?'}"


def _amounts(digits: Mapping[str, int]) -> tuple[str, str]:
    """Any of the units in order, as whole numbers; and one or more, the last with any fraction."""
    whole, endings = "", []
    for unit, most in digits.items():
        endings.append(f"{whole}[0-9]{{1,{most}}}(?:{_SHORT_FRACTION})?{unit}")
        whole += f"(?:[0-9]{{1,{most}}}{unit})?"
    return whole, _any_of(endings)


def _carried(low: int, high: int) -> Iterator[str]:
    """Durations whose hours are below 24, and whose minutes and seconds are below 60."""

    def amount(digit: tuple[int, int], unit: str, *, needed: bool = False) -> str:
        return f"(?:{_any_of(naturals(*digit))}{unit}){'' if digit[0] or needed else '?'}"

    for days, hours, minutes, seconds, rest in _rows(low, high, _WEIGHTS):
        last = amount(seconds, f"{_with_fraction(rest, _SHORT_FRACTION)}S", needed=rest[0] > 0)
        optional = "" if hours[0] or minutes[0] or seconds[0] or rest[0] else "?"
        clock = f"T(?=[0-9]){amount(hours, 'H')}{amount(minutes, 'M')}{last}"
        yield f"(?=[0-9T]){amount(days, 'D')}(?:{clock}){optional}"


def _in_one_unit(low: int, high: int) -> Iterator[str]:
    weights = zip(_TIME_DIGITS.items(), _WEIGHTS[1:], strict=False)
    units = [("T", unit, digits, weight) for (unit, digits), weight in weights]
    for prefix, unit, digits, weight in [*units, ("", "W", _DATE_DIGITS["W"], 7 * _WEIGHTS[0])]:
        if blocks := naturals(math.ceil(low / weight), min(high // weight, 10**digits - 1)):
            yield f"{prefix}{_any_of(blocks)}{unit}"
