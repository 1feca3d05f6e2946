"""Strict JSON, and JSON's own ideas of equality and divisibility."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal
from typing import Any, NoReturn

from constrain.errors import InvalidOutput, LimitExceeded
from constrain.support.pausing import may_pause

_MAYBE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
# As long as compiling may take, and more for a long document.
_SECONDS = 5.0
_SECONDS_PER_CHARACTER = 1e-4
_CHECKS_BETWEEN_CLOCKS = 16  # Reading the clock takes as long as most steps.


class Parsed:
    """A parsed text that remembers how its fractions were spelled."""

    def __init__(self, text: str) -> None:
        self._spellings: dict[int, str] = {}
        self._checks = 0
        self._deadline = time.thread_time() + _SECONDS + _SECONDS_PER_CHARACTER * len(text)
        try:
            self.value = json.loads(
                text,
                object_pairs_hook=_parse_object,
                parse_float=self._parse_float,
                parse_constant=_refuse_constant,
            )
            if _MAYBE_SURROGATE.search(text):
                json.dumps(self.value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InvalidOutput("not JSON: a string holds a lone surrogate") from None
        except RecursionError:
            raise InvalidOutput("the document is nested too deeply to read") from None
        except ValueError as error:
            raise InvalidOutput(f"not JSON: {error}") from None

    def check_time(self) -> None:
        """A large schema can apply all of itself to each value. Only this thread's work counts."""
        self._checks += 1
        if self._checks % _CHECKS_BETWEEN_CLOCKS:
            return
        may_pause()
        if time.thread_time() > self._deadline:
            raise LimitExceeded("the document takes too long to validate under this schema")

    def is_multiple(self, number: float, divisor: float) -> bool:
        """Divide a number of this document, as it was written, by the `repr` of the divisor."""
        digits, exponent = _digits_and_exponent(self._spellings.get(id(number), repr(number)))
        divisor_digits, divisor_exponent = _digits_and_exponent(repr(divisor))
        shift = exponent - divisor_exponent
        # Never build the power of ten for an exponent as large as a text can name.
        if shift >= 0:
            return digits * pow(10, shift, divisor_digits) % divisor_digits == 0
        if -shift > digits.bit_length():
            return digits == 0
        return not digits % (divisor_digits * 10**-shift)

    def _parse_float(self, spelling: str) -> float:
        number = float(spelling)
        if math.isinf(number):
            raise ValueError(f"{spelling[:40]} is too large for a double")
        self._spellings[id(number)] = spelling
        return number


def comparable(value: Any) -> Hashable:
    """A form that is equal for equal JSON values. Unlike in Python, true is not 1."""
    if isinstance(value, dict):
        return frozenset([(key, comparable(each)) for key, each in value.items()])
    if isinstance(value, list | tuple):
        return tuple([comparable(each) for each in value])
    return (bool, value) if isinstance(value, bool) else value


def _digits_and_exponent(spelling: str) -> tuple[int, int]:
    mantissa, _, exponent = spelling.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    # Decimal, because `int` refuses strings of several thousand digits.
    return int(Decimal(whole + fraction)), int(Decimal(exponent or 0)) - len(fraction)


def _parse_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
