"""Learn from a decoder by running it: for those that are code, and to check any spelling."""

import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary.decoders import byte_level_bytes, fallback_bytes
from constrain.vocabulary.spelling import Spelling

Decode = Callable[[list[int]], str]

_REPLACEMENT = "\ufffd"
_SPLIT_CHARACTER = "東"  # its second byte tells GPT-2's alphabet from Latin-1
# A decoder that looks at neighbours shows it within a few short sequences.
_SAMPLES = 32
_SAMPLE_LENGTH = 8


def probe(pieces: Sequence[str], decode: Decode, *, banned: Collection[int]) -> Spelling:
    """What each token adds to the text, seen by decoding it next to an ordinary token."""
    usable = [token for token in range(len(pieces)) if token not in banned]
    anchor, head, tail = _find_anchor(usable, decode)
    to_bytes = _find_byte_notation(pieces, usable, decode)
    spelling = Spelling([None] * len(pieces), [None] * len(pieces))
    for token in usable:
        if to_bytes and not _is_whole(data := to_bytes(pieces[token])):
            spelling.tokens[token] = spelling.first_tokens[token] = data
            continue
        later = decode([anchor, token, anchor]).removeprefix(head).removesuffix(tail)
        if fallback_bytes(later) != later.encode():
            continue  # the model means a byte by it, but this decoder prints its name
        if later and (_REPLACEMENT not in later or _REPLACEMENT in pieces[token]):
            spelling.tokens[token] = later.encode()
            if (first := decode([token, anchor])).endswith(tail):
                spelling.first_tokens[token] = first.removesuffix(tail).encode()
    _ban_swallowed_starts(spelling, decode)
    return spelling


def verify(spelling: Spelling, decode: Decode, *, unusual: Iterable[int] = ()) -> None:
    """Raise unless `decode` agrees with `spelling` on the `unusual` tokens and on a sample."""
    for sequence in _samples(spelling, unusual):
        expected, actual = spelling.join(sequence).decode(), decode(sequence)
        # Some decoders trim the end of the text, which changes no JSON document.
        if actual not in (expected, expected.rstrip()):
            raise UnsupportedTokenizer(
                "the text of a token is not known in advance: one by one, the tokens "
                f"{sequence} read {expected!r}, but together they decode to {actual!r}"
            )


def _is_whole(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _find_anchor(usable: Iterable[int], decode: Decode) -> tuple[int, str, str]:
    """A token that is a plain word, with its text in first place and in a later one."""
    for token in usable:
        head = decode([token])
        if head.isalnum() and (twice := decode([token, token])).startswith(head) and twice != head:
            return token, head, twice.removeprefix(head)
    raise UnsupportedTokenizer("no token decodes to letters or digits that can be repeated")


def _find_byte_notation(
    pieces: Sequence[str], usable: Sequence[int], decode: Decode
) -> Callable[[str], bytes] | None:
    """How pieces name raw bytes, if they do. Decoding such a piece alone does not show it."""
    for to_bytes in (fallback_bytes, byte_level_bytes, _latin1_bytes):
        by_bytes = {to_bytes(pieces[token]): token for token in usable}
        parts = [bytes([byte]) for byte in _SPLIT_CHARACTER.encode()]
        sequence = [by_bytes[part] for part in parts if part in by_bytes]
        if len(sequence) == len(parts) and decode(sequence) == _SPLIT_CHARACTER:
            return to_bytes
    return None


def _latin1_bytes(piece: str) -> bytes:
    return bytes([ord(piece)]) if len(piece) == 1 and ord(piece) < 256 else piece.encode()


def _ban_swallowed_starts(spelling: Spelling, decode: Decode) -> None:
    """Ban a first token that vanishes if the decoder then goes on to trim the second one."""
    spaced = re.compile(rb" \w+")
    words = (token for token, data in enumerate(spelling.tokens) if data and spaced.fullmatch(data))
    word = next(words, None)
    if word is None:
        return
    for token, data in enumerate(spelling.first_tokens):
        if data == b"" and decode([token, word]).encode() != spelling.tokens[word]:
            spelling.first_tokens[token] = None


def _samples(spelling: Spelling, unusual: Iterable[int]) -> Iterator[list[int]]:
    """Sequences of whole characters, rich in the short tokens that decoders have rules about."""
    generator = random.Random(0)
    tokens = spelling.tokens
    short = [token for token, data in enumerate(tokens) if data and len(data) < 3]
    everything = range(len(tokens))

    def whole(candidates: Iterable[int]) -> list[int]:
        return [token for token in candidates if (data := tokens[token]) and _is_whole(data)]

    sequences = [whole([token, token]) for token in unusual]
    for pool in (short or everything, everything):
        sequences += [whole(generator.choices(pool, k=_SAMPLE_LENGTH)) for _ in range(_SAMPLES)]
    for sequence in sequences:
        if sequence and spelling.first_tokens[sequence[0]] is not None:
            yield sequence
