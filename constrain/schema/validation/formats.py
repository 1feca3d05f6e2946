"""Checkers for the formats of draft 2020-12, written apart from the patterns that generate them."""

import datetime
import ipaddress
import re
from collections.abc import Callable
from functools import partial

from constrain.regex.formats import FORMATS, Format
from constrain.schema.validation.hostnames import is_hostname, is_international_hostname
from constrain.schema.validation.patterns import is_pattern, matches_whole

_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)", re.ASCII)
_TIME = re.compile(r"(\d\d):(\d\d):(\d\d)(?:\.\d+)?(?:[Zz]|[+-](\d\d):(\d\d))", re.ASCII)
_DURATION = re.compile(r"P((?:\d+[YMDW])*)(?:T((?:\d+[HMS])+))?", re.ASCII)
_UUID = re.compile(r"[\da-fA-F]{8}-(?:[\da-fA-F]{4}-){3}[\da-fA-F]{12}", re.ASCII)
_ATOM = re.compile(r"[\w!#$%&'*+/=?^`{|}~\x80-\U0010ffff-]+", re.ASCII)
_QUOTED = re.compile(r'"(?:[^\x00-\x1f\x7f"\\]|\\[ -~])*"')
_SUBDOMAIN = re.compile(r"(?!-)[a-zA-Z0-9\x80-\U0010ffff-]+(?<!-)")
# RFC 3986, appendix B: this splits any string, and the parts are checked afterwards.
_URI_PARTS = re.compile(r"(?:([^:/?#]*):)?(?://([^/?#]*))?([^?#]*)(?:\?([^#]*))?(?:#(.*))?", re.S)
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*")
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::[0-9]*)?")
_FUTURE_ADDRESS = re.compile(r"v[0-9a-fA-F]+\.[\w.~!$&'()*+,;=:-]+", re.ASCII)
_ALWAYS_ALLOWED = re.compile(r"[\w.~!$&'()*+,;=-]+|%[0-9a-fA-F]{2}", re.ASCII)
_EXPRESSION = re.compile(r"\{[+#./;?&]?([^{}]*)\}")
_VARIABLE = re.compile(r"([^*:]+)(?:\*|:[1-9][0-9]{0,3})?")
_NAME_PART = re.compile(r"(?:\w|%[0-9a-fA-F]{2})+", re.ASCII)
_LEVELS = re.compile(r"0|[1-9][0-9]*")


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text)) and _parses(datetime.date.fromisoformat, text)


def _is_time(text: str) -> bool:
    match = _TIME.fullmatch(text)
    bounds = (24, 60, 60, 24, 60)
    return match is not None and all(
        int(field) < bound for field, bound in zip(match.groups("0"), bounds, strict=True)
    )


def _is_date_time(text: str) -> bool:
    return _is_date(text[:10]) and text[10:11] in ("T", "t") and _is_time(text[11:])


def _is_duration(text: str) -> bool:
    match = _DURATION.fullmatch(text)
    if match is None or text == "P":
        return False
    days, hours = (re.sub("[0-9]", "", part) for part in match.groups(""))
    # Units come in order and none is skipped, so they form a substring.
    return (days in "YMD" and hours in "HMS") or (days, hours) == ("W", "")


def _is_ipv4(text: str) -> bool:
    return _parses(ipaddress.IPv4Address, text)


def _is_ipv6(text: str) -> bool:
    return "%" not in text and _parses(ipaddress.IPv6Address, text)


def _is_international_email(text: str) -> bool:
    local, _, domain = text.rpartition("@")
    if not (_QUOTED.fullmatch(local) or all(map(_ATOM.fullmatch, local.split(".")))):
        return False
    if domain.startswith("[") and domain.endswith("]"):
        address = domain[1:-1]
        return _is_ipv6(address[5:]) if address.startswith("IPv6:") else _is_ipv4(address)
    return all(map(_SUBDOMAIN.fullmatch, domain.split(".")))


def _is_email(text: str) -> bool:
    return text.isascii() and _is_international_email(text)


def _is_international(code: int, *, private: bool) -> bool:
    """RFC 3987's `ucschar`, and its `iprivate` where that is allowed."""
    if code & 0xFFFF > 0xFFFD:
        return False
    if 0xE000 <= code <= 0xF8FF or code >= 0xF0000:
        return private
    gaps = ((0, 0x9F), (0xD800, 0xDFFF), (0xFDD0, 0xFDEF), (0xFFF0, 0xFFFF), (0xE0000, 0xE0FFF))
    return not any(low <= code <= high for low, high in gaps)


def _is_component(text: str, delimiters: str, *, private: bool = False) -> bool:
    return all(
        character in delimiters or _is_international(ord(character), private=private)
        for character in _ALWAYS_ALLOWED.sub("", text)
    )


def _is_authority(text: str) -> bool:
    user, _, rest = text.rpartition("@")
    match = _HOST_AND_PORT.fullmatch(rest)
    if match is None or not _is_component(user, ":"):
        return False
    address, name = match.groups()
    if address is None:
        return _is_component(name, "")
    return _is_ipv6(address) or bool(_FUTURE_ADDRESS.fullmatch(address))


def _is_identifier(text: str, *, relative: bool, international: bool) -> bool:
    match = _URI_PARTS.fullmatch(text)
    if match is None or not (international or text.isascii()):
        return False
    scheme, authority, path, query, fragment = match.groups()
    return (
        (relative if scheme is None else bool(_SCHEME.fullmatch(scheme)))
        and _is_authority(authority or "")
        and _is_component(path, ":@/")
        and _is_component(query or "", ":@/?", private=True)
        and _is_component(fragment or "", ":@/?")
    )


def _is_variable(text: str) -> bool:
    match = _VARIABLE.fullmatch(text)
    return match is not None and all(map(_NAME_PART.fullmatch, match[1].split(".")))


def _is_uri_template(text: str) -> bool:
    parts = _EXPRESSION.split(text)
    return all(_is_component(literal, ":/?#[]@", private=True) for literal in parts[::2]) and all(
        _is_variable(variable) for expression in parts[1::2] for variable in expression.split(",")
    )


def _is_pointer(text: str) -> bool:
    return text[:1] in ("", "/") and text.count("~") == text.count("~0") + text.count("~1")


def _is_relative_pointer(text: str) -> bool:
    match = _LEVELS.match(text)
    return match is not None and ((rest := text[match.end() :]) == "#" or _is_pointer(rest))


def _has_pattern_of(format: Format, text: str) -> bool:
    return len(text) <= (format.max_length or len(text)) and matches_whole(format.inner, text)


CHECKERS: dict[str, Callable[[str], bool]] = {
    # A format that has no checker below is its pattern, which is read here as any `pattern` is.
    **{name: partial(_has_pattern_of, format) for name, format in FORMATS.items()},
    "date": _is_date,
    "time": _is_time,
    "date-time": _is_date_time,
    "duration": _is_duration,
    "email": _is_email,
    "idn-email": _is_international_email,
    "hostname": is_hostname,
    "idn-hostname": is_international_hostname,
    "ipv4": _is_ipv4,
    "ipv6": _is_ipv6,
    "uri": partial(_is_identifier, relative=False, international=False),
    "uri-reference": partial(_is_identifier, relative=True, international=False),
    "iri": partial(_is_identifier, relative=False, international=True),
    "iri-reference": partial(_is_identifier, relative=True, international=True),
    "uri-template": _is_uri_template,
    "uuid": lambda text: bool(_UUID.fullmatch(text)),
    "json-pointer": _is_pointer,
    "relative-json-pointer": _is_relative_pointer,
    "regex": is_pattern,
}
