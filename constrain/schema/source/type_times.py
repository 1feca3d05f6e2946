"""Patterns for the dates, times and durations that Pydantic loads, within their bounds.

A time or a duration is a number in a mixed radix: hours, minutes, seconds, and a last digit that
says whether a fraction follows. So a range of them is a few rows, each with a range for each digit.
"""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import SchemaValidator

from constrain.regex.formats import FORMATS
from constrain.schema.source.type_patterns import naturals

Core = Mapping[str, Any]
Row = list[tuple[int, int]]

_SECOND = datetime.timedelta(seconds=1)
# What a day, an hour, a minute, a second and a fraction count for, in half seconds.
_WEIGHTS = (2 * 86_400, 2 * 3600, 2 * 60, 2, 1)
_OFFSET = "[+-](?:[01][0-9]|2[0-3]):?[0-5][0-9]"
# Two offsets can differ by almost two days.
_DAYS_FOR_ANY_OFFSET = 3
_LAST_DAY = datetime.date.max.toordinal()
# More digits could overflow a duration's days, or its 32 bits of seconds.
_DATE_DIGITS = {"Y": 6, "M": 6, "W": 6, "D": 8}
_TIME_DIGITS = {"H": 5, "M": 7, "S": 9}
_SHORT_FRACTION = r"\.[0-9]{1,6}"
# Pydantic drops all digits after the sixth, and a small model writes zeros for as long as it may.
_LONG_FRACTION = r"\.[0-9]{1,9}"


def date_limits(core: Core) -> list[str]:
    """Patterns that keep a `date` within its bounds, and a `datetime` in the past or the future."""
    is_date = core["type"] == "date"
    bounds = _bounds(core) if is_date else {}
    margin = 1 if is_date or core.get("tz_constraint") == "naive" else _DAYS_FOR_ANY_OFFSET
    first, last = _days(bounds, margin=0)
    # Tomorrow may arrive before the output is complete.
    today = datetime.date.today().toordinal()
    if core.get("now_op") == "past":
        last = min(last, today - margin)
    elif core.get("now_op"):
        first = max(first, today + 1 + margin)
    return [f"^{_from_day_to_day(first, last)}"] if bounds or core.get("now_op") else []


def date_and_time(core: Core, *, strict: bool) -> list[str]:
    """Patterns that a `datetime` has to match, all of them."""
    bounds, zone = _bounds(core), core.get("tz_constraint")
    rest = f"[Tt ]{_clock(core, 0, _WEIGHTS[0] - 1)}{_offset(zone)}"
    if not (strict or bounds) and zone in (None, "naive"):
        rest = f"(?:{rest})?"  # A date alone is its midnight.
    patterns = [f"^{FORMATS['date'].inner}{rest}$"]
    offsets = {0, *_offsets(bounds)} if zone in (None, "aware") else {zone}
    for name, bound in bounds.items():
        # Pydantic compares the clocks alone unless both times have an offset.
        choices = [_beyond(core, name, bound.replace(tzinfo=None))]
        if bound.tzinfo and zone != "naive":
            choices[0] += "$"
            choices.append(_from_day_to_day(*_days({name: bound}, margin=_DAYS_FOR_ANY_OFFSET)))
            for offset in sorted(offsets):
                with suppress(OverflowError):  # It is beyond the first or last year.
                    there = bound.replace(tzinfo=None) + (offset * _SECOND - bound.utcoffset())
                    choices.append(_beyond(core, name, there) + _offset(offset))
        patterns.append(f"^{_any_of(choices)}")
    return patterns


def _offsets(bounds: Mapping[str, Any]) -> set[int]:
    return {bound.utcoffset() // _SECOND for bound in bounds.values() if bound.tzinfo}


def _days(bounds: Mapping[str, Any], margin: int) -> tuple[int, int]:
    """The first and last day within the bounds, or `margin` days within them."""
    first, last = 1, _LAST_DAY
    for name, bound in bounds.items():
        days = margin or name.endswith("t")
        if name.startswith("g"):
            first = max(first, bound.toordinal() + days)
        else:
            last = min(last, bound.toordinal() - days)
    return first, last


def _from_day_to_day(first: int, last: int) -> str:
    """Eight digits laid out as a date, whether or not the calendar has it."""
    if first > last:
        return _any_of([])
    low, high = (int(str(datetime.date.fromordinal(day)).replace("-", "")) for day in (first, last))
    weights = [10**power for power in range(7, -1, -1)]
    rows = ([f"[{least}-{most}]" for least, most in row] for row in _rows(low, high, weights))
    return _any_of(["{}{}{}{}-{}{}-{}{}".format(*row) for row in rows])


def _beyond(core: Core, name: str, bound: datetime.datetime) -> str:
    """A date and a clock on the right side of one bound: on another day, or on the bound's own."""
    elapsed = bound - datetime.datetime.combine(bound, datetime.time.min)
    clock = _clock(core, *_half_seconds({name: elapsed}, _WEIGHTS[0] - 1))
    other_days = _from_day_to_day(*_days({name: bound}, margin=1))
    # The clock has to be whole, or `10:30` would let `10:30:59` pass for it.
    return f"(?:{other_days}.[0-9:.]+|{bound.date()}.{clock})(?![0-9:.])"


def time(core: Core) -> str:
    bounds, zone = _bounds(core), core.get("tz_constraint")
    # Pydantic compares the clocks alone unless both times have an offset.
    if (offsets := _offsets(bounds)) and zone != "naive":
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
    fraction = _SHORT_FRACTION if core.get("microseconds_precision") == "error" else _LONG_FRACTION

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
    if isinstance(zone, int) and zone % 60:
        return _any_of([])  # No offset is written with seconds.
    if zone == 0:
        return r"(?:[Zz]|\+00:00)"
    if isinstance(zone, int):
        return f"[{'-' if zone < 0 else '+'}]{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}"
    return "" if zone == "naive" else f"(?:[Zz]|{_OFFSET}){'' if zone else '?'}"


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
