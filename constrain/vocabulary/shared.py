"""Vocabularies that are built once, so that repeated calls share their index and cached masks."""

import threading
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from constrain.support.forking import after_fork
from constrain.vocabulary.vocabulary import Vocabulary, eos_ids

_VARIANTS_PER_TOKENIZER = 4  # Enough for a model and its assistant, each with two sets of EOS ids.


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    fingerprint: Hashable = None
    vocabularies: dict[Hashable, Vocabulary] = field(default_factory=dict)


_entries: weakref.WeakKeyDictionary[Any, _Entry] = weakref.WeakKeyDictionary()


def _renew_locks() -> None:
    for entry in _entries.values():
        entry.lock = threading.Lock()


after_fork(_renew_locks)


@cache
def byte_vocabulary() -> Vocabulary:
    """Token n is byte n. It spells everything, so what fails with it fails with any tokenizer."""
    return Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos=256)


def shared_vocabulary(
    tokenizer: Any, *, size: int | None = None, eos: int | Iterable[int] | None = None
) -> Vocabulary:
    """`Vocabulary.from_tokenizer`, remembered while the tokenizer lives and gains no tokens.

    Threads that ask for the same vocabulary wait for one build.
    """
    ids = None if eos is None else eos_ids(eos)
    entry = _entry(tokenizer)
    with entry.lock:
        fingerprint = _fingerprint(tokenizer)
        if fingerprint != entry.fingerprint:
            entry.fingerprint, entry.vocabularies = fingerprint, {}
        known = entry.vocabularies
        # Taken out and put back, so that the first one is the least recently used.
        vocabulary = known.pop((size, ids), None)
        if vocabulary is None:
            vocabulary = Vocabulary.from_tokenizer(tokenizer, size=size, eos=ids)
        known[size, ids] = vocabulary
        if len(known) > _VARIANTS_PER_TOKENIZER:
            del known[next(iter(known))]
        return vocabulary


def _entry(tokenizer: Any) -> _Entry:
    try:
        return _entries.setdefault(tokenizer, _Entry())
    except TypeError:  # a path, or another object whose end cannot be noticed
        return _Entry()


def _fingerprint(tokenizer: Any) -> Hashable:
    """The parts of a tokenizer that its interface lets a caller change."""
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        added, roles = tokenizer.get_added_tokens_decoder(), None
    elif hasattr(tokenizer, "backend_tokenizer") or hasattr(tokenizer, "_added_tokens_decoder"):
        added = tokenizer.added_tokens_decoder
        roles = (tokenizer.eos_token, tokenizer.sep_token, *tokenizer.all_special_tokens)
    else:
        return None
    return roles, tuple((token, entry.content, entry.special) for token, entry in added.items())
