"""The formats of draft 2020-12 as patterns.

Validators disagree at the edges of most formats, so each has two patterns: one inside all of their
readings and one around them. docs/formats.md lists the differences.

To add a format, add it to `FORMATS`. Where there is no doubt, give the same pattern twice.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """Two ECMA-262 patterns (unicode mode), each matched against the whole string.

    Every validator accepts `inner`, up to `max_length` characters, and rejects whatever is outside
    `outer`. `narrowing` says what `inner` leaves out, where final validation accepts more.
    """

    inner: str
    outer: str
    max_length: int | None = None
    narrowing: str | None = None


_HEX = "[0-9A-Fa-f]"
_PERCENT = f"%{_HEX}{{2}}"
_NON_ASCII = r"\u0080-\u{10FFFF}"
# Checkers that end their pattern with Python's `$` let one final newline through.
_NEWLINE = r"\n?"

# Dates and times (RFC 3339). Python has no year 0 and no leap second.
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_MULTIPLE_OF_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"(?:[0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)"
_MONTH_AND_DAY = (
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    "|(?:0[13578]|1[02])-31)"
)
_DATE = f"(?:{_YEAR}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)"
_OUTER_DATE = f"(?:[0-9]{{4}}-{_MONTH_AND_DAY}|(?:{_LEAP_YEAR}|0000)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_FRACTION_AND_OFFSET = rf"(?:\.[0-9]+)?(?:[Zz]|[+\-]{_CLOCK})"
_TIME = f"{_CLOCK}:[0-5][0-9]{_FRACTION_AND_OFFSET}"
_OUTER_TIME = f"{_CLOCK}:(?:[0-5][0-9]|60){_FRACTION_AND_OFFSET}{_NEWLINE}"
_DURATION_TIME = "T[0-9]+(?:H(?:[0-9]+M(?:[0-9]+S)?)?|M(?:[0-9]+S)?|S)"
_DURATION_DATE = "[0-9]+(?:Y(?:[0-9]+M(?:[0-9]+D)?)?|M(?:[0-9]+D)?|D)"
_DURATION = f"P(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_DURATION_TIME}|[0-9]+W)"

# Addresses (RFC 3986).
OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{OCTET}(?:\.{OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"


def _ipv6() -> str:
    def head(most: int) -> str:
        return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?::" if most else "::"

    starts = [f"(?:{_GROUP}:){{6}}"]
    starts += [f"{head(before)}(?:{_GROUP}:){{{5 - before}}}" for before in range(6)]
    return f"(?:(?:{'|'.join(starts)})(?:{_GROUP}:{_GROUP}|{_IPV4})|{head(6)}{_GROUP}|{head(7)})"


_IPV6 = _ipv6()
_UNCOMPRESSED_IPV6 = f"(?:{_GROUP}:){{6}}(?:{_GROUP}:{_GROUP}|{_IPV4})"


# Host names (RFC 1123, RFC 5890) and mailboxes (RFC 5321, RFC 6531).
def _dotted(part: str) -> str:
    return rf"{part}(?:\.{part})*"


def _unbounded_label(letters: str) -> str:
    return f"[{letters}]+(?:-+[{letters}]+)*"


_ALPHANUMERIC = "A-Za-z0-9"
_END = f"[{_ALPHANUMERIC}]"
_MIDDLE = rf"[{_ALPHANUMERIC}\-]"
_LABEL = f"{_END}(?:{_MIDDLE}{{0,61}}{_END})?"
# IDNA reserves hyphens in the third and fourth places for Punycode.
_UNRESERVED_LABEL = (
    f"{_END}(?:{_MIDDLE}?{_END}|{_MIDDLE}{{2}}{_END}"
    f"|{_MIDDLE}(?:{_END}{_MIDDLE}|-{_END}){_MIDDLE}{{0,58}}{_END})?"
)
# Left-to-right letters that IDNA allows in any context: Latin, Greek, Cyrillic, kana, Han, Hangul.
_IDNA_LETTERS = (
    r"\u00DF-\u00F6\u00F8-\u00FF\u03AC-\u03CE\u0430-\u045F\u3041-\u3096\u30A1-\u30FA\u30FC"
    r"\u4E00-\u9FA5\uAC00-\uD7A3"
)
# Ten of them take at most 57 bytes in Punycode, so four labels fit both limits of the DNS.
_SHORT_LABEL = f"[a-z0-9{_IDNA_LETTERS}]{{1,10}}"
_IDN_HOSTNAME = rf"(?:{_dotted(_UNRESERVED_LABEL)}|{_SHORT_LABEL}(?:\.{_SHORT_LABEL}){{0,3}})"
_OUTER_HOSTNAME = _dotted(_unbounded_label(_ALPHANUMERIC + _NON_ASCII)) + rf"\.?{_NEWLINE}"
_OUTER_EMAIL = "[^@]*@[^]*"


def _mailbox(local_letters: str, domain_letters: str) -> str:
    atom = rf"[{_ALPHANUMERIC}!#$%&'*+/=?^_`{{|}}~\-{local_letters}]+"
    quoted = rf'"(?:[ !#-\[\]-~{local_letters}]|\\[ -~])*"'
    domain = _dotted(_unbounded_label(_ALPHANUMERIC + domain_letters))
    return rf"(?:{_dotted(atom)}|{quoted})@(?:{domain}|\[(?:{_IPV4}|IPv6:{_IPV6})\])"


# Resource identifiers (RFC 3986, RFC 3987) and their templates (RFC 6570).
_PLAIN = rf"{_ALPHANUMERIC}._~!$&'()*+,;=\-"
_FUTURE_ADDRESS = rf"v{_HEX}+\.[{_PLAIN}:]+"
_BASIC_PLANE_LETTERS = r"\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF"
_PRIVATE_USE = r"\uE000-\uF8FF"


def _identifier(address: str, letters: str, private: str, *, relative: bool) -> str:
    def character(others: str) -> str:
        return f"(?:[{_PLAIN}{letters}{others}]|{_PERCENT})"

    authority = rf"(?:{character(':')}*@)?(?:\[(?:{address})\]|{character('')}*)(?::[0-9]*)?"
    path = f"{character(':@/')}*"
    rooted = f"//{authority}(?:/{path})?|/(?:{character(':@')}{path})?"
    scheme = rf"[A-Za-z][{_ALPHANUMERIC}+.\-]*:"
    rootless = f"{character(':@')}{path}"
    if relative:
        start = f"(?:(?:{scheme})?(?:{rooted})?|{scheme}{rootless}|{character('@')}+(?:/{path})?)"
    else:
        start = f"{scheme}(?:{rooted}|{rootless})?"
    return rf"{start}(?:\?{character(':@/?' + private)}*)?(?:#{character(':@/?')}*)?"


def _uri(*, relative: bool) -> Format:
    return Format(
        _identifier(f"{_IPV6}|{_FUTURE_ADDRESS}", "", "", relative=relative),
        _identifier(f"[{_PLAIN}:]+", "", "", relative=relative) + _NEWLINE,
    )


def _iri(*, relative: bool) -> Format:
    address = f"{_UNCOMPRESSED_IPV6}|{_FUTURE_ADDRESS}"
    return Format(
        _identifier(address, _BASIC_PLANE_LETTERS, _PRIVATE_USE, relative=relative),
        _identifier(f"[{_PLAIN}:]+", _NON_ASCII, "", relative=relative) + _NEWLINE,
        narrowing="no characters past U+FFFF and no '::' in an IPv6 host",
    )


def _uri_template() -> str:
    planes = "".join(rf"\u{{{plane:X}0000}}-\u{{{plane:X}FFFD}}" for plane in (1, 2, 3))
    literal = rf"[!#$&-;=?-\[\]_a-z~{_BASIC_PLANE_LETTERS}{_PRIVATE_USE}{planes}]|{_PERCENT}"
    letter = f"[{_ALPHANUMERIC}_]"
    variable = rf"{letter}(?:\.?(?:{letter}|{_PERCENT}))*(?:\*|:[1-9][0-9]{{0,2}})?"
    return rf"(?:{literal}|\{{[+#./;?&]?{variable}(?:,{variable})*\}})*"


_POINTER = "(?:/(?:[^~]|~[01])*)?"


def _regex() -> str:
    """Patterns that both ECMA-262 and Python read, with groups three deep."""

    def ordered(alphabet: str, separator: str) -> str:
        return "|".join(f"{first}{separator}[{first}-{alphabet[-1]}]" for first in alphabet)

    digits = "0123456789"
    escape = rf"\\(?:[dDsSwWfnrtv$()*+./?\[\\\]^{{|}}]|x{_HEX}{{2}})"
    ranges = f"{ordered(digits, '-')}|a-[a-z]|A-[A-Z]"
    # Python warns of a doubled &, | or ~ in a class, which it may one day read as an operator.
    member = rf"(?:[^&|~\[\\\]\^\-]|{escape}|\\-|{ranges})"
    members = f"{member}(?:[&|~^]?{member})*[&|~^]?"
    character_class = rf"\[\^?(?:-?{members}|{members}-)\]"
    atom = rf"[^$()*+?\[\\\]^{{|}}]|{escape}|{character_class}"
    count = f"[0-9]{{1,3}},?|{ordered(digits, ',')}|[0-9],[1-9][0-9]{{1,2}}"
    quantifier = rf"(?:(?:[*+?]|\{{(?:{count})\}})\??)?"
    assertion = r"[$^|]|\\[bB]"
    flat = f"(?:(?:{atom}){quantifier}|{assertion})*"
    nested = flat
    for _ in range(3):
        term = rf"(?:{atom}|\((?:\?:)?{nested}\)){quantifier}|{assertion}"
        nested = f"(?:{term})*"
    return rf"(?:{term}|\(\?[=!]{flat}\))*"


FORMATS: dict[str, Format] = {
    "date": Format(_DATE, _OUTER_DATE),
    "time": Format(_TIME, _OUTER_TIME),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}", f"{_OUTER_DATE}[Tt]{_OUTER_TIME}"),
    "duration": Format(_DURATION, r"[+\-]?P[^]*[DHMSWY]"),
    "email": Format(_mailbox("", ""), _OUTER_EMAIL),
    "idn-email": Format(
        _mailbox(_NON_ASCII, _IDNA_LETTERS),
        _OUTER_EMAIL,
        narrowing="only the common letters of six scripts in the domain",
    ),
    "hostname": Format(_dotted(_LABEL), _OUTER_HOSTNAME, max_length=253),
    "idn-hostname": Format(
        _IDN_HOSTNAME,
        _OUTER_HOSTNAME,
        max_length=253,
        narrowing="ASCII without Punycode, or up to four labels of ten common letters",
    ),
    "ipv4": Format(_IPV4, _IPV4),
    "ipv6": Format(_IPV6, _IPV6),
    "uri": _uri(relative=False),
    "uri-reference": _uri(relative=True),
    "iri": _iri(relative=False),
    "iri-reference": _iri(relative=True),
    "uri-template": Format(
        _uri_template(),
        r"(?:[^{}]|\{[^}]+\})*",
        narrowing="no prefix past 999, no name that starts with '%' and no characters past U+3FFFD",
    ),
    "uuid": Format(
        f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", "[^]{8}(?:-[^]{4}){3}-[^]{12,}"
    ),
    "json-pointer": Format(_POINTER, _POINTER),
    "relative-json-pointer": Format(
        f"(?:0|[1-9]{{1,9}}0?)(?:#|{_POINTER})",
        rf"[0-9{_NON_ASCII}]+(?:[+\-][0-9]+)?(?:#|{_POINTER})",
        narrowing="at most ten digits of levels, with a zero only as the last",
    ),
    "regex": Format(
        _regex(),
        "(?:[^)*+?][^]*)?",
        max_length=1000,
        narrowing="common syntax only, with groups at most three deep",
    ),
}
