"""Number shapes as closed intervals, which hold both exactly and after parsing to a double."""

import math
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from constrain.core._native import NumberRule
from constrain.errors import UnsupportedSchema
from constrain.schema.normal_form.context import Context
from constrain.schema.normal_form.form import Number, NumberShape, terms
from constrain.support.caching import cached

_LARGEST = sys.float_info.max
_SMALLEST = 5e-324  # The least double above zero.
EXACT_INTEGERS = 2**53
"""Up to here, an integer and the double that it parses to are the same number."""
# Building a rule is mostly rational arithmetic, which is slow. A number that a double does not hold
# exactly takes as much of it as a whole rule.
_WORK_PER_RULE, _WORK_PER_TERM = 40, 8

Value = TypeVar("Value", int, float)
DecimalRow = tuple[str, int]
IntervalRows = list[tuple[DecimalRow, DecimalRow]]


def exactly(number: Number) -> Fraction:
    """A number as it was written, which for a float is not quite its binary value."""
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)


def _double(number: Number) -> float:
    return float(number) if abs(number) <= _LARGEST else math.inf if number > 0 else -math.inf


def _least_whole(bound: Number, exclusive: bool) -> int:
    if abs(bound) < EXACT_INTEGERS:
        return math.floor(bound) + 1 if exclusive else math.ceil(bound)
    least = math.ceil(max(exactly(bound), Fraction(bound)))
    above = math.nextafter(_double(bound), math.inf)
    if not exclusive:
        return least
    return max(least + 1, int(above)) if math.isfinite(above) else max(least, int(_LARGEST)) + 1


def _least_real(bound: Number, exclusive: bool) -> float:
    least = _double(bound)
    too_low = (
        isinstance(bound, int)
        and EXACT_INTEGERS <= abs(least) < math.inf
        and min(Fraction(least), exactly(least)) < bound
    )
    return math.nextafter(least, math.inf) if exclusive or too_low else least


def _intervals(
    shape: NumberShape, least: Callable[[Number, bool], Value], largest: Value
) -> list[tuple[Value, Value]]:
    low, high = -largest, largest
    for sign, bound in shape.bounds:
        if sign[0] == ">":
            low = max(low, least(bound, sign == ">"))
        else:
            high = min(high, -least(-bound, sign == "<"))
    excluded: list[Number] = sorted(shape.excluded)
    if shape.values is not None:
        values = sorted(shape.values - shape.excluded)
        parts = [(least(value, False), -least(-value, False)) for value in values]
    else:
        starts = [low] + [least(value, True) for value in excluded]
        ends = [-least(-value, True) for value in excluded] + [high]
        parts = list(zip(starts, ends, strict=True))
    clipped = ((max(start, low), min(end, high)) for start, end in parts)
    return [(start, end) for start, end in clipped if start <= end]


def _decimal(number: Number) -> DecimalRow:
    """A positive number's digits, and the power of ten that puts the point before them."""
    mantissa, _, exponent = repr(number).partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).lstrip("0")
    return digits.rstrip("0"), len(digits) - len(fraction) + int(exponent or 0)


def _ranges(
    intervals: list[tuple[Value, Value]], smallest: Value
) -> tuple[IntervalRows, IntervalRows, bool]:
    positive = [(max(low, smallest), high) for low, high in intervals if high > 0]
    negative = [(max(-high, smallest), -low) for low, high in reversed(intervals) if low < 0]
    rows = [
        [(_decimal(low), _decimal(high)) for low, high in side] for side in (positive, negative)
    ]
    return rows[0], rows[1], any(low <= 0 <= high for low, high in intervals)


def _modulus(value: Fraction) -> tuple[int, int]:
    # The denominator has no factors but 2 and 5, so it divides this power of ten.
    places = value.denominator.bit_length()
    digits = f"{Decimal(value.numerator * 10**places // value.denominator):f}"
    factor = digits.rstrip("0")
    if len(factor) > 18:
        raise UnsupportedSchema("multipleOf, with any others that apply, has more than 18 digits")
    return int(factor), len(digits) - len(factor) - places


def _needs_exponent(low: float, high: float) -> bool:
    """Whether Python writes some double in the interval with an exponent."""
    return max(-low, high) >= 1e16 or (low < 1e-4 and high > -1e-4 and (low, high) != (0, 0))


def _work_to_build(shape: NumberShape) -> int:
    large = sum(
        abs(number) >= EXACT_INTEGERS for number in (*(shape.values or ()), *shape.excluded)
    )
    return _WORK_PER_RULE * (1 + large) + _WORK_PER_TERM * terms(shape)


def number_rule(shape: NumberShape, context: Context) -> NumberRule:
    """The numbers to generate. A compilation pays once for each rule, cached or not."""
    rule = context.number_rules.get(shape)
    if rule is None:
        context.work.charge(_work_to_build(shape))
        rule = context.number_rules[shape] = _number_rule(shape, context.limits.number_digits)
        context.work.charge(steps=rule.steps)
    return rule


@cached(lambda _, shape, digits: 1000 + 400 * terms(shape))
def _number_rule(shape: NumberShape, digits: int) -> NumberRule:
    """Integers have at most `digits` digits, unless more are needed."""
    multiples = [Fraction(written) for written in shape.multiples]
    multiple = None
    if multiples:
        multiple = Fraction(
            math.lcm(*(value.numerator for value in multiples)),
            math.gcd(*(value.denominator for value in multiples)),
        )
    sizes = [bound if sign[0] == ">" else -bound for sign, bound in shape.bounds]
    needed = math.ceil(max([0, multiple or 0, *sizes, *map(abs, shape.values or ())]))
    needed = min(needed, int(_LARGEST))
    digits = min(max(digits, len(str(needed)) + 1), len(str(int(_LARGEST))))

    # Validators divide in floating point unless both numbers are integers, which is exact only
    # while the numbers are small.
    moduli = (shape.multiples | shape.non_multiples) - {"1", "1.0"}
    whole_moduli = [written for written in moduli if Fraction(written).denominator == 1]
    largest_whole = min(10**digits - 1, int(_LARGEST))
    if needed < EXACT_INTEGERS and not all(map(str.isdigit, whole_moduli)):
        largest_whole = min(largest_whole, EXACT_INTEGERS)
    largest_real = float(EXACT_INTEGERS) if whole_moduli else _LARGEST

    real = [] if shape.integer else _intervals(shape, _least_real, largest_real)
    return NumberRule(
        _ranges(_intervals(shape, _least_whole, largest_whole), 1),
        _ranges(real, _SMALLEST),
        any(_needs_exponent(low, high) for low, high in real),
        digits,
        _modulus(multiple) if multiple else None,
        [_modulus(Fraction(written)) for written in sorted(shape.non_multiples)],
    )
