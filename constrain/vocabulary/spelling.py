"""The form that every kind of tokenizer is read into."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Spelling:
    """The bytes of each token, or None where it may not be used.

    A sequence reads as the `first_tokens` entry of its first token, followed by the `tokens`
    entries of the others.
    """

    tokens: list[bytes | None]
    first_tokens: list[bytes | None]
    markers: dict[int, bytes] = field(default_factory=dict)
    """The names of the special tokens that stand in the text as markers."""

    @cached_property
    def first_differs(self) -> bool:
        """Ask only once it is finished."""
        return self.distinct_first_tokens() is not None

    def distinct_first_tokens(self) -> list[bytes | None] | None:
        """None if every token reads the same at the start."""
        return None if self.first_tokens == self.tokens else self.first_tokens

    def ban(self, token_ids: Iterable[int]) -> None:
        for token in token_ids:
            if 0 <= token < len(self.tokens):
                self.tokens[token] = self.first_tokens[token] = None

    def join(self, token_ids: Iterable[int]) -> bytes:
        """The bytes of a sequence. Tokens that are not text give nothing and take no position."""
        table = self.first_tokens
        parts = []
        for token in token_ids:
            part = self.markers.get(token, table[token])
            if part is not None:
                parts.append(part)
                table = self.tokens
        return b"".join(parts)
