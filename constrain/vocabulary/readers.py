"""Read the tokenizer objects of each library into one form, without importing the libraries."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary import encoders
from constrain.vocabulary.decoders import Step, flatten, spell
from constrain.vocabulary.folders import configured_eos, load_backend, tokenizer_file
from constrain.vocabulary.markers import conventional_eos, is_bracketed, is_placeholder
from constrain.vocabulary.probing import Decode, probe, verify
from constrain.vocabulary.spelling import Spelling


@dataclass(frozen=True)
class Reading:
    """All that a vocabulary needs to know of a tokenizer."""

    spelling: Spelling
    special: dict[str, int]
    eos: list[int]
    encode: encoders.Encode | None


def read(tokenizer: Any, *, needs_eos: bool = True) -> Reading:
    if isinstance(tokenizer, str | os.PathLike):
        return _read_file(tokenizer_file(Path(tokenizer)), needs_eos=needs_eos)
    if _is(tokenizer, "transformers", "MistralCommonBackend"):
        tokenizer = tokenizer.tokenizer
    if _is(tokenizer, "mistral_common", "MistralTokenizer"):
        tokenizer = tokenizer.instruct_tokenizer
    if _is(tokenizer, "mistral_common", "InstructTokenizer"):
        tokenizer = tokenizer.tokenizer
    if _is(tokenizer, "mistral_common", "SentencePieceTokenizer"):
        tokenizer = tokenizer._model  # the wrapper does not tell byte or unused pieces apart
    if _is(tokenizer, "tokenizers", "BaseTokenizer"):
        tokenizer = tokenizer._tokenizer

    if _is(tokenizer, "transformers", "PreTrainedTokenizerBase"):
        return _read_transformers(tokenizer)
    if _is(tokenizer, "tokenizers", "Tokenizer"):
        return _read_backend(tokenizer, partial(tokenizer.decode, skip_special_tokens=False))
    if _is(tokenizer, "tiktoken", "Encoding"):
        return _read_tiktoken(tokenizer)
    if _is(tokenizer, "sentencepiece", "SentencePieceProcessor"):
        return _read_sentencepiece(tokenizer)
    if _is(tokenizer, "mistral_common", "Tekkenizer"):
        return _read_tekken(tokenizer)
    raise UnsupportedTokenizer(
        f"cannot read a {type(tokenizer).__name__}: expected a tokenizer of transformers, "
        "tokenizers, tiktoken, sentencepiece or mistral-common, or the path of a tokenizer.json; "
        "for any other, pass the bytes of its tokens to Vocabulary(tokens, eos=...)"
    )


def is_mistral(tokenizer: object) -> bool:
    """Whether it is one of Mistral's own, which have code in place of a chat template."""
    is_own = _is(tokenizer, "mistral_common", "MistralTokenizer")
    return is_own or _is(tokenizer, "transformers", "MistralCommonBackend")


def _is(value: object, package: str, name: str) -> bool:
    return any(
        base.__name__ == name and base.__module__.partition(".")[0] == package
        for base in type(value).__mro__
    )


def _read_file(path: Path, *, needs_eos: bool) -> Reading:
    backend = load_backend(path)
    reading = read(backend)
    eos = configured_eos(path, backend, set(reading.special.values())) if needs_eos else []
    return replace(reading, eos=eos or reading.eos)


def _read_transformers(tokenizer: Any) -> Reading:
    decode = partial(
        tokenizer.decode, skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
    flagged = [token for token in tokenizer.all_special_ids if token is not None]
    if hasattr(tokenizer, "backend_tokenizer"):
        reading = _read_backend(tokenizer.backend_tokenizer, decode, flagged)
    else:
        reading = _read_slow(tokenizer, decode, flagged)
    declared = [getattr(tokenizer, name, None) for name in ("eos_token_id", "sep_token_id")]
    eos = [token for token in declared if token is not None][:1]
    return Reading(reading.spelling, reading.special, eos or reading.eos, reading.encode)


def _read_backend(backend: Any, decode: Decode, flagged: Iterable[int] = ()) -> Reading:
    added = backend.get_added_tokens_decoder()
    pieces = _backend_pieces(backend, added)
    if not pieces:
        raise UnsupportedTokenizer("the tokenizer has no tokens; has it been trained?")
    try:
        decoder = _configuration(backend.decoder)
    except Exception as error:
        raise UnsupportedTokenizer(f"the tokenizer's decoder cannot be read: {error}") from error
    # A byte-level vocabulary is learned from text, so `<pad>` in it is text, too.
    learned = any(step["type"] == "ByteLevel" for step in flatten(decoder))
    banned = {*flagged, *_backend_unknown(backend)}
    banned |= {token for token, entry in added.items() if entry.special}
    banned |= _placeholders(pieces, added if learned else range(len(pieces)))
    special = _names(pieces, banned)

    spelling = spell(pieces, decoder)
    spelling.ban(banned)
    spelling.ban(token for token, piece in enumerate(pieces) if not piece)
    added_text = {token: entry for token, entry in added.items() if token not in banned}
    verify(spelling, decode, unusual=added_text)

    encode = None
    with contextlib.suppress(Exception):  # a step written in Python has no configuration
        normalizer, splitter = map(_configuration, (backend.normalizer, backend.pre_tokenizer))
        encode = encoders.BackendEncoder(backend.model, normalizer, splitter, added_text)
    return Reading(spelling, special, conventional_eos(special), encode)


def _configuration(component: Any) -> Step | None:
    """One component as `tokenizer.json` has it. Serializing the whole tokenizer is slow."""
    return None if component is None else dict(json.loads(component.__getstate__()))


def _backend_pieces(backend: Any, added: Iterable[int]) -> list[str]:
    """The piece of each id, and an empty string for an id that has none."""
    count = max(backend.get_vocab_size(with_added_tokens=False), max(added, default=-1) + 1)
    pieces = list(map(backend.id_to_token, range(count)))
    if None not in pieces:
        return pieces
    count = max(backend.get_vocab().values()) + 1
    return [backend.id_to_token(token) or "" for token in range(count)]


def _backend_unknown(backend: Any) -> list[int]:
    if type(backend.model).__name__ == "Unigram":  # it shows the id only in its state
        match = re.search(rb'"unk_id":(\d+)', backend.model.__getstate__())
        return [int(match[1])] if match else []
    name = getattr(backend.model, "unk_token", None)
    token = backend.token_to_id(name) if name else None
    return [] if token is None else [token]


def _read_slow(tokenizer: Any, decode: Decode, flagged: Iterable[int]) -> Reading:
    by_id = {token: piece for piece, token in tokenizer.get_vocab().items()}
    known = set(by_id)
    pieces: list[Any] = [by_id.get(token, "") for token in range(max(known, default=-1) + 1)]
    for token in known:
        if not isinstance(pieces[token], bytes):
            pieces[token] = tokenizer.convert_ids_to_tokens(token)
    added = tokenizer.added_tokens_decoder
    banned = {*flagged, *(token for token, entry in added.items() if entry.special)}
    if any(isinstance(piece, bytes) for piece in pieces):
        return _read_byte_pieces(tokenizer, pieces, decode, banned)
    banned |= _placeholders(pieces, known)
    if processor := getattr(tokenizer, "sp_model", None):  # its ids may be shifted
        markers = set(processor.id_to_piece(_sentencepiece_markers(processor)))
        banned |= {token for token in known if pieces[token] in markers}
    special = _names(pieces, banned)

    def join(token_ids: list[int]) -> str:  # the core of `decode`, at a fraction of its cost
        return str(tokenizer.convert_tokens_to_string([pieces[token] for token in token_ids]))

    spelling = probe(pieces, join, banned=banned | (set(range(len(pieces))) - known))
    verify(spelling, decode, unusual=added)
    return Reading(spelling, special, conventional_eos(special), None)


def _read_byte_pieces(
    tokenizer: Any, listed: Sequence[bytes | str], decode: Decode, flagged: set[int]
) -> Reading:
    """A wrapper of tiktoken. Learned pieces are bytes, and special or added ones are strings."""
    added = tokenizer.added_tokens_decoder
    # Qwen 1 leaves its special tokens out of `get_vocab`, and flags none of them.
    count = max(len(listed), len(tokenizer), max(added, default=-1) + 1)
    pieces = [*listed, *[""] * (count - len(listed))]
    for token in range(count):
        if not pieces[token]:
            with contextlib.suppress(LookupError, ValueError, NotImplementedError):  # no such id
                pieces[token] = tokenizer.convert_ids_to_tokens(token) or ""

    tokens: list[bytes | None] = [None] * count
    special = {}
    for token, piece in enumerate(pieces):
        if isinstance(piece, bytes) and token not in flagged:
            tokens[token] = piece or None
        elif isinstance(piece, bytes):
            special[piece.decode(errors="replace")] = token
        elif token in flagged or (is_placeholder if token in added else is_bracketed)(piece):
            special[piece] = token
        elif piece:
            with contextlib.suppress(LookupError):  # tiktoken has not heard of an added token
                tokens[token] = piece.encode() if decode([token]) == piece else None
    spelling = Spelling(tokens, tokens[:])
    verify(spelling, decode, unusual=added)
    return Reading(spelling, special, conventional_eos(special), None)


def _read_sentencepiece(processor: Any) -> Reading:
    token_ids = range(processor.get_piece_size())
    if not token_ids:
        raise UnsupportedTokenizer("the SentencePieceProcessor has no model loaded")
    pieces = processor.id_to_piece(list(token_ids))
    banned = {*_sentencepiece_markers(processor), *_placeholders(pieces, token_ids)}
    special = _names(pieces, banned)
    spelling = probe(pieces, processor.decode, banned=banned)
    verify(spelling, processor.decode)
    eos = [processor.eos_id()] if processor.eos_id() >= 0 else conventional_eos(special)
    return Reading(spelling, special, eos, encoders.SentencePieceEncoder(processor))


def _sentencepiece_markers(processor: Any) -> list[int]:
    kinds = (processor.is_control, processor.is_unknown, processor.is_unused)
    return [token for is_kind in kinds for token in filter(is_kind, range(len(processor)))]


def _read_tiktoken(encoding: Any) -> Reading:
    tokens: list[bytes | None] = [None] * encoding.n_vocab
    for data in encoding.token_byte_values():
        tokens[encoding.encode_single_token(data)] = data
    special = {
        name: encoding.encode(name, allowed_special="all")[0]
        for name in sorted(encoding.special_tokens_set)
    }
    spelling = Spelling(tokens, tokens[:])
    return Reading(
        spelling, special, conventional_eos(special), encoders.tiktoken_encoder(encoding)
    )


def _read_tekken(tokenizer: Any) -> Reading:
    markers = range(tokenizer.num_special_tokens)
    tokens: list[bytes | None] = [None] * len(markers)
    tokens += map(tokenizer.id_to_byte_piece, range(len(markers), tokenizer.n_words))
    special = {tokenizer.id_to_piece(token): token for token in markers}
    spelling = Spelling(tokens, tokens[:])
    return Reading(spelling, special, [tokenizer.eos_id], encoders.TekkenEncoder(tokenizer))


def _placeholders(pieces: Sequence[str], candidates: Iterable[int]) -> set[int]:
    return {token for token in candidates if is_placeholder(pieces[token])}


def _names(pieces: Sequence[str], token_ids: Iterable[int]) -> dict[str, int]:
    return {pieces[token]: token for token in sorted(token_ids) if 0 <= token < len(pieces)}
