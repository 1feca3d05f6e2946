"""Patterns for the strings that Pydantic can load into a type."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from constrain.errors import UnsupportedSchema
from constrain.regex import formats
from constrain.regex.formats import OCTET
from constrain.regex.syntax import in_dialect, python_source

_NATURAL = "(?:0|[1-9][0-9]{0,17})"
_DECIMAL = rf"{_NATURAL}(?:\.[0-9]{{1,18}})?"
_SPACES = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"

ASCII = r"^[\x00-\x7f]*$"
BYTE_SIZE = r"^[0-9]{1,6}(?:\.[0-9]{1,3})? ?(?:[KMGT]i?)?B$"
DECIMAL = f"^-?{_DECIMAL}$"
COMPLEX = f"^-?{_DECIMAL}(?:[+-]{_DECIMAL}j)?$"
STRIPPED = rf"^[^{_SPACES}](?:[\s\S]*[^{_SPACES}])?$"
# The other characters of a URL are escaped, as in `%E6%9D%B1`, and then count towards its length.
NEVER_ESCAPED = "^[!-&(-~]*$"
LONGEST_ESCAPE = 9  # A character of three bytes, as in %E6%9D%B1.
UNCHANGED_BY = {
    "to_lower": r"^\P{Changes_When_Lowercased}*$",
    "to_upper": r"^\P{Changes_When_Uppercased}*$",
}

# No `xn--`, which has to be Punycode, and no final number, which makes the host an address.
_LABEL_REST = "(?:[_-]*[A-Za-z0-9])*"
_NOT_PUNYCODE = "(?![Xx][Nn]--)"
_DOMAIN = rf"(?:{_NOT_PUNYCODE}[A-Za-z0-9]{_LABEL_REST}\.)*{_NOT_PUNYCODE}[A-Za-z]{_LABEL_REST}"
_IPV4 = formats.FORMATS["ipv4"].inner
_IPV6 = formats.FORMATS["ipv6"].inner
_PORT = "(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_URL_CHARACTER = r"(?:[A-Za-z0-9._~!$&'()*+,;=:@/?\u00a1-\ud7ff-]|%[0-9A-Fa-f]{2})"
_USER = "(?:[A-Za-z0-9._~!$&()*+-]|%[0-9A-Fa-f]{2})+"
# `email-validator` refuses the names that are kept for special uses.
_MAILBOX = (
    r"[A-Za-z0-9](?:[._+'-]?[A-Za-z0-9]){0,30}@(?:[A-Za-z0-9](?:-?[A-Za-z0-9]){0,26}\.){1,3}"
    "(?!(?i:arpa|invalid|local|localhost|onion|test)$)[A-Za-z]{2,18}"
)
# Host bits must be zero, which is simple to say only at the edges of an octet or a group.
_IPV4_NETWORK = rf"{OCTET}\.(?:0\.0\.0/8|{OCTET}\.(?:0\.0/16|{OCTET}\.(?:0/24|{OCTET}/32)))"
_IPV6_NETWORK = "|".join(
    f"(?:[0-9a-f]{{1,4}}:){{1,{groups}}}:/{16 * groups}" for groups in range(1, 5)
)
_IPV4_INTERFACE = f"{_IPV4}(?:/(?:3[0-2]|[12]?[0-9]))?"
_IPV6_INTERFACE = f"{_IPV6}(?:/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"


def as_checked(pattern: str | re.Pattern[str], engine: str) -> str:
    """A field's pattern, marked with the dialect in which Pydantic's `engine` runs it."""
    if isinstance(pattern, str):
        return in_dialect(pattern, "rust" if engine == "rust-regex" else "python")
    return python_source(pattern)


def _whole(*patterns: str) -> dict[str, Any]:
    return {"pattern": f"^(?:{'|'.join(patterns)})$"}


def _base64(extra: str, least: int = 0, most: int | None = None) -> str:
    letter = f"[A-Za-z0-9{extra}]"
    tails = ("", f"{letter}[AQgw]==", f"{letter}{{2}}[AEIMQUYcgkosw048]=")
    choices = []
    for spare, tail in enumerate(tails):
        fewest = max(0, math.ceil((least - spare) / 3))
        if most is None or fewest * 3 + spare <= most:
            limit = "" if most is None else (most - spare) // 3
            choices.append(f"(?:{letter}{{4}}){{{fewest},{limit}}}{tail}")
    return "|".join(choices)


def base64_text(name: str) -> dict[str, Any]:
    """ASCII in "base64" or "base64url": the three bits that start a byte are clear."""
    plus, slash = "+/" if name == "base64" else "-_"
    first, second, third = "[A-Za-f]", "[A-HQ-Xg-nw-z0-3]", "[ABEFIJMNQRUVYZcdghklopstwx014589]"
    tail = f"{first}(?:[AQgw]=|{second}[AEIMQUYcgkosw048])="
    return _whole(f"(?:{first}{second}{third}[{plus}{slash}A-Za-z0-9])*(?:{tail})?")


# What replaces a format that is Pydantic's own, or that Pydantic reads more strictly.
FORMATS: dict[str, dict[str, Any]] = {
    "base64": _whole(_base64("+/")),
    "base64url": _whole(_base64("_-")),
    "email": _whole(_MAILBOX),
    "name-email": _whole(_MAILBOX),
    "fraction": _whole(f"-?(?:{_DECIMAL}|{_NATURAL}/[1-9][0-9]{{0,17}})"),
    "ipvanyaddress": _whole(_IPV4, _IPV6),
    "ipv4interface": _whole(_IPV4_INTERFACE),
    "ipv6interface": _whole(_IPV6_INTERFACE),
    "ipvanyinterface": _whole(_IPV4_INTERFACE, _IPV6_INTERFACE),
    "ipv4network": _whole(_IPV4_NETWORK),
    "ipv6network": _whole(_IPV6_NETWORK),
    "ipvanynetwork": _whole(_IPV4_NETWORK, _IPV6_NETWORK),
}


def encoded(encoding: str, least: int, most: int | None) -> str:
    """From `least` to `most` bytes, in "hex" or "base64"."""
    if encoding == "hex":
        return f"^(?:[0-9a-fA-F]{{2}}){{{least},{'' if most is None else most}}}$"
    return f"^(?:{_base64('_-', least, most)})$"


def uuid(version: int) -> str:
    return f"^[0-9a-fA-F-]{{14}}{version}[0-9a-fA-F]{{3}}-[89abAB]"


def url(schemes: Sequence[str] | None, *, strict: bool) -> str:
    """A URL with a host, or that of a file."""
    names = [re.sub("[+.]", r"[\g<0>]", each) for each in schemes or () if each != "file"]
    character = _URL_CHARACTER if strict else rf"(?:{_URL_CHARACTER}|[\[\]|])"
    user = f"(?:(?:{_USER})?(?::{_USER})?(?<!/)@)?"
    host = f"(?:{_DOMAIN}|{_IPV4})"
    starts = []
    if names or not schemes:
        scheme = "|".join(names) or "(?!file:)[a-z][a-z0-9+.-]*"
        starts.append(f"(?:{scheme})://{user}{host}(?::{_PORT})?")
    if not schemes or "file" in schemes:
        starts.append(f"file://(?:{host}|(?=/))")
    return f"^(?:{'|'.join(starts)})(?:[/?]{character}*)?(?:#{character}*)?$"


def naturals(low: int, high: int) -> list[str]:
    """Cover the range with blocks that share all but their last digits."""
    blocks = []
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        prefix, digit = divmod(low // 10**free, 10)
        last = min(9, digit + (high - low + 1) // 10**free - 1)
        blocks.append(f"{prefix or ''}[{digit}-{last}][0-9]{{{free}}}")
        low += (last - digit + 1) * 10**free
    return blocks


def numeric_key(schema: Mapping[str, Any]) -> str:
    """The spellings of a number schema's values as keys: only integers, if it has bounds."""
    if "multipleOf" in schema or "allOf" in schema:
        raise UnsupportedSchema("a step or a count of digits cannot be enforced on a numeric key")
    limit = 10**15
    low = max(
        math.ceil(schema.get("minimum", -limit)),
        math.floor(schema.get("exclusiveMinimum", -limit)) + 1,
    )
    high = min(
        math.floor(schema.get("maximum", limit)),
        math.ceil(schema.get("exclusiveMaximum", limit)) - 1,
    )
    if schema["type"] == "number" and (low, high) == (1 - limit, limit - 1):
        # No trailing zero and few digits, so that different keys stay different doubles.
        return r"^(?:-?[1-9][0-9]{0,8}|0|-?(?:0|[1-9][0-9]{0,8})\.[0-9]{0,5}[1-9])$"
    negatives = [f"-{block}" for block in naturals(max(1, -high), -low)]
    return f"^(?:{'|'.join([*negatives, *naturals(max(0, low), high)]) or '(?!)'})$"
