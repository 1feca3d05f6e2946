"""Host names: RFC 1123, and IDNA 2008 (RFC 5891 to 5893) derived from Unicode's own tables."""

import re
import unicodedata

from constrain.schema.validation.patterns import search

_LABEL = re.compile(r"(?!-)[a-zA-Z0-9-]{1,63}(?<!-)")
_DOTS = re.compile("[.\u3002\uff0e\uff61]")
_LETTERS_AND_DIGITS = {"Ll", "Lu", "Lo", "Nd", "Lm", "Mn", "Mc"}
_ALWAYS_VALID = "-\u00df\u03c2\u06fd\u06fe\u0f0b\u3007"
# The listed exceptions, the ignorable characters and blocks, and the old Hangul jamo.
_NEVER_VALID = (
    r"[\u0640\u07FA\u302E\u302F\u3031-\u3035\u303B\p{Default_Ignorable_Code_Point}"
    r"\u20D0-\u20FF\u{1D100}-\u{1D24F}\u1100-\u11FF\uA960-\uA97F\uD7B0-\uD7FF]"
)
_VIRAMA = 9  # Its combining class in Unicode.


def is_hostname(text: str) -> bool:
    return len(text) <= 253 and all(map(_LABEL.fullmatch, text.split(".")))


def is_international_hostname(text: str) -> bool:
    if len(text) > 253:
        return False
    try:
        labels = [_decode(label) for label in _DOTS.split(text)]
    except UnicodeError:
        return False
    if not is_hostname(".".join(map(_encode, labels))) or not all(map(_is_label, labels)):
        return False
    directions = [[unicodedata.bidirectional(character) for character in label] for label in labels]
    if any(direction in ("R", "AL", "AN") for label in directions for direction in label):
        return all(map(_follows_bidi_rule, directions))
    return True


def _encode(label: str) -> str:
    return label if label.isascii() else "xn--" + label.encode("punycode").decode()


def _decode(label: str) -> str:
    if not label.isascii():
        return label
    label = label.lower()
    decoded = label[4:].encode().decode("punycode") if label.startswith("xn--") else label
    if _encode(decoded) != label:
        raise UnicodeError("the label is not canonical Punycode")
    return decoded


def _is_label(label: str) -> bool:
    return (
        unicodedata.is_normalized("NFC", label)
        and "-" not in (label[0], label[-1])
        and label[2:4] != "--"
        and not unicodedata.category(label[0]).startswith("M")
        and all(_is_allowed(label, index) for index in range(len(label)))
    )


def _is_allowed(label: str, index: int) -> bool:
    before, character, after = label[:index][-1:], label[index], label[index + 1 : index + 2]
    if character in "\u200c\u200d":
        if before and unicodedata.combining(before) == _VIRAMA:
            return True
        # Python has no table of joining types, so any two Arabic letters count as joining.
        return character == "\u200c" and search(r"^\p{Script=Arabic}{2}$", before + after)
    if character == "\u00b7":
        return before == after == "l"
    if character == "\u0375":
        return search(r"\p{Script=Greek}", after)
    if character in "\u05f3\u05f4":
        return search(r"\p{Script=Hebrew}", before)
    if character == "\u30fb":
        return search(r"[\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Han}]", label)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    return character in _ALWAYS_VALID or (
        unicodedata.category(character) in _LETTERS_AND_DIGITS
        and folded == character
        and not search(_NEVER_VALID, character)
    )


def _follows_bidi_rule(directions: list[str]) -> bool:
    present = set(directions) - {"ES", "CS", "ET", "ON", "BN", "NSM"}
    last = next(direction for direction in reversed(directions) if direction != "NSM")
    if directions[0] == "L":
        return present <= {"L", "EN"} and last in present
    return (
        directions[0] in ("R", "AL")
        and (present <= {"R", "AL", "EN"} or present <= {"R", "AL", "AN"})
        and last in present
    )
