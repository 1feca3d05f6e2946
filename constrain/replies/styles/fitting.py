"""Fits a JSON machine to a style: which strings it may write, and what the style costs."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from constrain.core._native import UNBOUNDED, JsonMachine, Quoting, StyledMachine
from constrain.errors import UnsupportedTokenizer
from constrain.regex.languages import Atom
from constrain.regex.syntax import in_dialect
from constrain.replies.styles.losses import losses_of
from constrain.replies.styles.program import program_of
from constrain.replies.styles.style import GAP, KEY, LONGEST_REPEATED_KEY, Level, Style
from constrain.schema.normal_form.form import StringShape
from constrain.schema.tables.options import Embedding, Writable
from constrain.vocabulary import Vocabulary, contents

_NEEDED_BYTES = (ord("\n"), *range(0x20, 0x7F), *range(0x80, 0xC0))
_CONTROLS, _RARE_LEADS = (*range(0x20), 0x7F), tuple(range(0xC2, 0xF5))
_IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"
# The fewest bytes of JSON for a member, as in `"":0,`, and for an item.
_MEMBER_BYTES, _ITEM_BYTES = 5, 2
# The quotes or the padding of a key and a value, which are no part of their wrappings.
_QUOTE_TOKENS = 4


class Writing(NamedTuple):
    """How a document is written within a grammar."""

    is_object: bool = False
    style: Style | None = None
    excluded: tuple[str, ...] = ()
    """Texts that no string or key may hold."""
    escapes_any: bool = True
    """Whether `\\u` may write any character, or only those that have to be escaped."""
    is_in_tag: bool = False
    """Then the order of keys, their set and the whitespace are a part of what is valid. A key
    without quotes, of which the schema says nothing, has to be an identifier."""
    unread: tuple[str, ...] = ()
    """Those of the call format."""


def embedding_of(writing: Writing, vocabulary: Vocabulary) -> Embedding:
    style = writing.style
    is_call = writing.is_object and not writing.is_in_tag
    return Embedding(
        writing.is_object,
        Quoting.ESCAPED if writing.escapes_any else Quoting.PLAIN,
        _writable_strings(writing, vocabulary),
        None if style is None else partial(_styled_machine, style),
        partial(losses_of, style, writing.unread)
        if is_call and (style or writing.unread)
        else None,
    )


def _writable_strings(writing: Writing, vocabulary: Vocabulary) -> Writable:
    style = writing.style
    banned = [*map(re.escape, writing.excluded), style.closer_pattern if style else ""]
    if style or not writing.escapes_any:
        # Without escapes, a character can be written only in the vocabulary's own bytes.
        has_single, rare = (
            contents(vocabulary).lexicon.has_single,
            _RARE_LEADS + _CONTROLS * bool(style),
        )
        banned += (_characters_from(byte) for byte in rare if not has_single(byte))

    def without(patterns: list[str]) -> StringShape | None:
        pattern = "|".join(filter(None, patterns))
        atom = Atom("pattern", in_dialect(pattern, "python"))
        return StringShape(language=((atom, False),)) if pattern else None

    strings = without(banned)
    if style is None:
        return Writable(strings, strings, strings, strings)

    def matching(pattern: str) -> StringShape:
        whole = Atom("whole", in_dialect(pattern, "python")), True
        return StringShape(language=(*(strings.language if strings else ()), whole))

    # A guarded string that had to go on with a guard would be a dead end.
    prescribed = without([*banned, *map(re.escape, style.guards)])
    keys = matching(style.raw_key)
    made_up_key = _IDENTIFIER if writing.is_in_tag else style.made_up_key
    made_up = matching(made_up_key) if made_up_key else None
    is_raw = style.object.keys[0].kind == "raw"
    return Writable(
        prescribed, strings, keys, keys if is_raw else strings, made_up, made_up if is_raw else None
    )


def has_needed_bytes(vocabulary: Vocabulary) -> bool:
    return all(map(contents(vocabulary).lexicon.has_single, _NEEDED_BYTES))


def _characters_from(byte: int) -> str:
    following = 0 if byte < 0x80 else 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
    first = (byte & 0x3F >> following if following else byte) << 6 * following
    last = min(first + 64**following - 1, 0x10FFFF)
    return rf"[\U{max(first, (0, 0x80, 0x800, 0x10000)[following]):08x}-\U{last:08x}]"


class _Prices(NamedTuple):
    markers: list[tuple[int, str]]
    value_tokens: int
    byte_tokens: int


_prices: WeakKeyDictionary[Vocabulary, dict[Style, _Prices]] = WeakKeyDictionary()


def _styled_machine(style: Style, vocabulary: Vocabulary, machine: JsonMachine) -> StyledMachine:
    known = _prices.setdefault(vocabulary, {})
    prices = known.get(style) or known.setdefault(style, _price(style, vocabulary))
    return StyledMachine(
        contents(vocabulary).lexicon, machine, program_of(style), **prices._asdict()
    )


def _price(style: Style, vocabulary: Vocabulary) -> _Prices:
    pieces = set(style.pieces())
    text = GAP.join(pieces)
    markers = [
        (token, name)
        for name, token in contents(vocabulary).usable_special.items()
        if name and name in text
    ]
    names = sorted((name for _, name in markers), key=len, reverse=True)
    joints = re.compile(f"({'|'.join(map(re.escape, [*names, KEY]))})")

    def tokens(piece: str) -> int:
        """The most for any rest of the piece, since an output may stop anywhere within it."""
        piece = piece.replace(GAP, "")
        return max(sum(counts(piece[start:])) for start in range(len(piece) + 1))

    def counts(text: str) -> Iterator[int]:
        for index, part in enumerate(joints.split(text)):
            yield 1 if index % 2 else contents(vocabulary).lexicon.count_tokens(part)

    known = {piece: tokens(piece) for piece in pieces}

    def dearest(level: Level) -> int:
        wrappings = (
            max((known[one.before] + known[one.after] for one in part), default=0)
            for part in (level.keys, level.values)
        )
        return known[level.separator] + sum(wrappings) + (_QUOTE_TOKENS if level.keys else 0)

    members, items = max(dearest(style.top), dearest(style.object)), dearest(style.array)
    if not has_needed_bytes(vocabulary) or max(members, items) >= UNBOUNDED:
        raise UnsupportedTokenizer(
            "arguments that are not JSON need a tokenizer with a token for each byte, such as a "
            "byte-level one or one with byte fallback"
        )
    repeats_keys = KEY in text
    most = max(members, items + _QUOTE_TOKENS) + LONGEST_REPEATED_KEY * repeats_keys
    for_each_byte = max(-(-members // _MEMBER_BYTES), -(-items // _ITEM_BYTES))
    return _Prices(markers, most, 1 + repeats_keys + for_each_byte)
