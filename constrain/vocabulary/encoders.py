"""Cut text from the middle of a document into tokens.

Each encoder here has state of its own, so other users of the tokenizer cannot change its results,
and a cached vocabulary does not keep the tokenizer alive.
"""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from constrain.stored import Recipe, makes
from constrain.vocabulary.decoders import Step, flatten

Encode = Callable[[str], list[int]]

LEAD = "\U0010fffd"
"""It merges with nothing, and takes the space that SentencePiece puts before a text."""


@makes("exact encoder")
class ExactEncoder:
    """Cuts as `preferred` does where that spells the text exactly, and else by longest match.

    Longest match is WordPiece's own rule. It stops at the first character that no token holds.
    """

    def __init__(self, tokens: Sequence[bytes | None], preferred: Encode | None) -> None:
        self._tokens = tokens
        self._preferred = preferred
        # Not a `cached_property`, whose lock in Python 3.11 a fork could leave held.
        self._table: tuple[dict[bytes, int], int] | None = None

    def __call__(self, text: str) -> list[int]:
        data = text.encode()
        if self._preferred is not None:
            token_ids = self._preferred(text)
            parts = [self._tokens[token] for token in token_ids if token < len(self._tokens)]
            spelled = [part for part in parts if part]
            if len(spelled) == len(token_ids) and b"".join(spelled) == data:
                return token_ids
        return self._longest_match(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("exact encoder", tokens=self._tokens, preferred=self._preferred).__reduce__()

    def _longest_match(self, data: bytes) -> list[int]:
        if self._table is None:
            # Byte fallback tokens come early, so an ordinary token with the same bytes wins.
            by_bytes = {piece: token for token, piece in enumerate(self._tokens) if piece}
            self._table = by_bytes, max(map(len, by_bytes), default=0)
        by_bytes, longest = self._table
        token_ids = []
        start = 0
        while start < len(data):
            ends = range(min(start + longest, len(data)), start, -1)
            end = next((end for end in ends if data[start:end] in by_bytes), None)
            if end is None:
                break
            token_ids.append(by_bytes[data[start:end]])
            start = end
        return token_ids


class BackendEncoder:
    """The model of a `tokenizers.Tokenizer`, with no prefix space, padding or special tokens."""

    def __init__(
        self, model: Any, normalizer: Step | None, splitter: Step | None, added: Mapping[int, Any]
    ) -> None:
        from tokenizers import Tokenizer

        # Other normalizers either change nothing or lose the exact text.
        replacements = [step for step in flatten(normalizer) if step["type"] == "Replace"]
        configuration = {
            "normalizer": {"type": "Sequence", "normalizers": replacements},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": _without_prefix(splitter)},
            "model": {"type": "BPE", "vocab": {}, "merges": []},
        }
        self._backend = Tokenizer.from_str(json.dumps(configuration))
        self._backend.model = model  # shared, not copied
        self._backend.add_tokens(list(added.values()))
        self._original_ids = {
            self._backend.token_to_id(entry.content): token for token, entry in added.items()
        }

    def __call__(self, text: str) -> list[int]:
        try:
            token_ids = self._backend.encode(text, add_special_tokens=False).ids
        except Exception:  # the library's only type; here, an unknown character and no token for it
            return []
        return [self._original_ids.get(token, token) for token in token_ids]

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = Recipe("tokenizers encoder", tokenizer=self._backend, ids=self._original_ids)
        return recipe.__reduce__()


@makes("tokenizers encoder")
def _restored_backend(tokenizer: Any, ids: dict[Any, int]) -> BackendEncoder:
    encoder = object.__new__(BackendEncoder)
    encoder._backend, encoder._original_ids = tokenizer, ids
    return encoder


def _without_prefix(splitter: Step | None) -> list[Step]:
    changes: dict[str, Step] = {
        "ByteLevel": {"add_prefix_space": False},
        "Metaspace": {"prepend_scheme": "never"},
    }
    return [
        {**step, **changes.get(step["type"], {})}
        for step in flatten(splitter)
        if step["type"] != "WhitespaceSplit"  # it drops spaces, for a prefix to put them back
    ]


@makes("sentencepiece encoder")
class SentencePieceEncoder:
    """A SentencePiece model, without the space that it puts before a text."""

    def __init__(self, processor: Any) -> None:
        self._processor = type(processor)(model_proto=processor.serialized_model_proto())
        self._lead_length = len(self._processor.encode(LEAD))

    def __call__(self, text: str) -> list[int]:
        return list(self._processor.encode(LEAD + text)[self._lead_length :])

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("sentencepiece encoder", processor=self._processor).__reduce__()


def tiktoken_encoder(encoding: Any) -> Encode:
    # `copy.copy` would build the native tables again.
    twin = object.__new__(type(encoding))
    vars(twin).update(vars(encoding))
    encode: Encode = twin.encode_ordinary
    return encode


@makes("tekken encoder")
class TekkenEncoder:
    """Mistral's Tekken tokenizer, without BOS and EOS."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = copy.copy(tokenizer)

    def __call__(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, bos=False, eos=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe("tekken encoder", tokenizer=self._tokenizer).__reduce__()
