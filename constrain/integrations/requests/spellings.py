"""The tokens that could complete the text of the marker that ends reasoning.

A server's reasoning parser reads token ids where masks are made, but text where the reply is sent.
If a model wrote the marker in unusual tokens, what the masks left free would be sent as the answer.
So the text may be completed only by a token at which the parser of ids ends reasoning too.
"""

from collections.abc import Sequence


class Spellings:
    def __init__(self, tokens: Sequence[bytes | None], marker: str) -> None:
        self._texts = tokens
        self._marker = text = marker.encode()
        texts = [(token, data) for token, data in enumerate(tokens) if data and text]
        self._after_prefix = {
            text[:length]: [token for token, data in texts if data.startswith(text[length:])]
            for length in range(1, len(text))
        }
        self._after_prefix[b""] = [token for token, data in texts if text in data]

    def completing(self, history: Sequence[int]) -> set[int]:
        recent = history[-len(self._marker) - 1 :]
        tail = b"".join(self._texts[token] or b"" for token in recent if token < len(self._texts))
        return {
            token
            for prefix, tokens in self._after_prefix.items()
            if tail.endswith(prefix)
            for token in tokens
        }
