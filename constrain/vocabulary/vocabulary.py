"""The bytes of each token."""

from collections.abc import Iterable, Sequence
from typing import Any


class Vocabulary:
    def __init__(
        self, tokens: Sequence[bytes | None], *, eos: Iterable[int], size: int | None = None
    ) -> None:
        self.size = len(tokens) if size is None else size
        self.eos = tuple(eos)
        self._tokens = [*tokens[: self.size], *[None] * (self.size - len(tokens))]
        self._first_tokens = None
        self._encode = None
        for token in self.eos:
            self._tokens[token] = None

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, *, size: int | None = None, eos: Iterable[int] | None = None
    ) -> "Vocabulary":
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = [byte for byte in range(256) if byte not in visible]
        table = {256 + index: byte for index, byte in enumerate(hidden)}
        tokens: list[bytes | None] = [None] * len(tokenizer)
        added = tokenizer.added_tokens_decoder
        for piece, token in tokenizer.get_vocab().items():
            if token not in added or not added[token].special:
                tokens[token] = piece.translate(table).encode("latin-1")
        return cls(tokens, eos=eos or [tokenizer.eos_token_id], size=size)

    def decode(self, token_ids: Iterable[int]) -> str:
        return b"".join(self._tokens[token] or b"" for token in token_ids).decode(errors="replace")

    def __len__(self) -> int:
        return self.size
