"""The bytes of each token, worked out from the steps of a `tokenizers` decoder.

A decoder maps a list of pieces to a list of pieces, step by step. While a step treats each piece
alone, it is applied here to the whole vocabulary twice: as first piece and as a later one. Once
a step has merged pieces, the only steps allowed are those that cannot see the seams.

Pieces stay `str` throughout; a byte of a split character is held as a surrogate escape.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary.spelling import Spelling

Step = Mapping[str, Any]


def _byte_level_table() -> dict[int, int]:
    """GPT-2's alphabet: a visible Latin-1 byte is itself, and the others count up from U+0100."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = sorted(set(range(256)) - set(visible))
    return {byte: byte for byte in visible} | dict(enumerate(hidden, start=0x100))


_BYTE_LEVEL = _byte_level_table()
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# What `WordPiece(cleanup=True)` does inside each piece. No option of `decode` turns it off.
_WORDPIECE_CLEANUP = (
    *((f" {tail}", tail) for tail in ".?!,"),
    (" ' ", "'"),
    *((f" {tail}", tail) for tail in ("n't", "'m")),
    (" do not", " don't"),
    *((f" {tail}", tail) for tail in ("'s", "'ve", "'re")),
)


def byte_level_bytes(piece: str) -> bytes:
    """The bytes of a piece in GPT-2's alphabet. A piece outside the alphabet is plain text."""
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_LEVEL)[0]
    except UnicodeEncodeError:
        return piece.encode()


def fallback_bytes(piece: str) -> bytes:
    """The byte that a piece like `<0x0A>` names. Any other piece is plain text."""
    match = _FALLBACK_BYTE.fullmatch(piece)
    return bytes.fromhex(match[1]) if match else piece.encode()


def flatten(component: Step | None) -> Iterator[Step]:
    """The steps of a decoder, normalizer or pre-tokenizer, with nested sequences undone."""
    if component is None:
        return
    if component["type"] != "Sequence":
        yield component
        return
    for key in ("decoders", "normalizers", "pretokenizers"):
        for step in component.get(key, ()):
            yield from flatten(step)


def spell(pieces: Sequence[str], decoder: Step | None) -> Spelling:
    """What each piece decodes to, under a decoder in the form that `tokenizer.json` gives it."""
    state = _Pieces(list(pieces))
    if decoder is None:
        state.apply(first=str, later=lambda piece: " " + piece)
    for step in flatten(decoder):
        if step["type"] not in _STEPS:
            _refuse(step, "depends on the tokens around it")
        _STEPS[step["type"]](state, step)
    return state.finish()


class _Pieces:
    """The vocabulary, part of the way through a decoder."""

    def __init__(self, pieces: list[str]) -> None:
        self.first = self.later = pieces  # one list, for as long as position makes no difference
        self.merged = False  # the decoder has joined some neighbours,
        self.fused = False  # or all of them
        self.has_bytes = False  # a character can be split between pieces
        self.banned: set[int] = set()
        self.banned_first: set[int] = set()

    def apply(self, later: Callable[[str], str], first: Callable[[str], str] | None = None) -> None:
        alike = first is None and self.first is self.later
        self.later = list(map(later, self.later))
        self.first = self.later if alike else list(map(first or later, self.first))

    def ban_split(self, character: str) -> None:
        """Make sure that `character` cannot be put together from several tokens' bytes."""
        if self.has_bytes and not character.isascii():
            lead = _escape(character.encode()[:1])
            self.banned.update(token for token, piece in enumerate(self.later) if lead in piece)

    def finish(self) -> Spelling:
        def encode(pieces: list[str]) -> list[bytes | None]:
            return [piece.encode("utf-8", "surrogateescape") for piece in pieces]

        tokens = encode(self.later)
        spelling = Spelling(tokens, tokens[:] if self.first is self.later else encode(self.first))
        spelling.ban(self.banned)
        for token in self.banned_first:
            spelling.first_tokens[token] = None
        return spelling


def _escape(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _refuse(step: Step, reason: str) -> NoReturn:
    raise UnsupportedTokenizer(
        f"the text of a token is not known in advance: the decoder's {step['type']} step {reason}"
    )


def _require_separate(pieces: _Pieces, step: Step) -> None:
    if pieces.merged:
        _refuse(step, "follows one that joins tokens")


def _byte_level(pieces: _Pieces, step: Step) -> None:
    _require_separate(pieces, step)
    pieces.apply(lambda piece: _escape(byte_level_bytes(piece)))
    pieces.merged = pieces.fused = pieces.has_bytes = True


def _byte_fallback(pieces: _Pieces, step: Step) -> None:
    _require_separate(pieces, step)
    pieces.apply(lambda piece: _escape(fallback_bytes(piece)) if piece[:3] == "<0x" else piece)
    pieces.merged = pieces.has_bytes = True


def _fuse(pieces: _Pieces, step: Step) -> None:
    pieces.merged = pieces.fused = True


def _replace(pieces: _Pieces, step: Step) -> None:
    old, new = step["pattern"].get("String"), step["content"]
    if not old:
        _refuse(step, "has a regular expression or an empty pattern")
    if len(old) > 1:
        _require_separate(pieces, step)
    pieces.ban_split(old)
    pieces.apply(lambda piece: piece.replace(old, new))


def _metaspace(pieces: _Pieces, step: Step) -> None:
    mark = step["replacement"]
    if pieces.fused:
        _require_separate(pieces, step)
    pieces.ban_split(mark)
    # The first piece loses every mark, not just a leading one.
    first = " " if step["prepend_scheme"] == "never" else ""
    pieces.apply(
        first=lambda piece: piece.replace(mark, first), later=lambda piece: piece.replace(mark, " ")
    )


def _strip(pieces: _Pieces, step: Step) -> None:
    character, start, stop = step["content"], step["start"], step["stop"]

    def strip(piece: str) -> str:
        piece = piece[:start].lstrip(character) + piece[start:]
        kept = max(len(piece) - stop, 0)
        return piece[:kept] + piece[kept:].rstrip(character)

    if not pieces.fused:
        _require_separate(pieces, step)
        pieces.apply(strip)
        return
    if stop:
        _refuse(step, "trims the end of the text")
    pieces.ban_split(character)
    # After a first piece that is used up too soon, the second would be stripped as well.
    pieces.banned_first.update(
        token
        for token, piece in enumerate(pieces.first)
        if len(piece) < start and not piece.strip(character)
    )
    pieces.apply(first=strip, later=str)


def _wordpiece(pieces: _Pieces, step: Step) -> None:
    _require_separate(pieces, step)
    prefix = step["prefix"]
    pieces.apply(
        first=str,
        later=lambda piece: piece[len(prefix) :] if piece.startswith(prefix) else " " + piece,
    )
    if step["cleanup"]:
        dirty = re.compile("|".join(re.escape(old) for old, _ in _WORDPIECE_CLEANUP))
        pieces.apply(lambda piece: _clean_up(piece) if dirty.search(piece) else piece)


def _clean_up(piece: str) -> str:
    for old, new in _WORDPIECE_CLEANUP:
        piece = piece.replace(old, new)
    return piece


_STEPS: dict[str, Callable[[_Pieces, Step], None]] = {
    "ByteLevel": _byte_level,
    "ByteFallback": _byte_fallback,
    "Fuse": _fuse,
    "Replace": _replace,
    "Metaspace": _metaspace,
    "Strip": _strip,
    "WordPiece": _wordpiece,
}
