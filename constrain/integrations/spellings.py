"""The tokens that could complete the text of the marker that ends reasoning.

A server's reasoning parser reads token ids where masks are made, but text where the reply is sent.
If a model wrote the marker in unusual tokens, what the masks left free would be sent as the answer.
So the text may be completed only by a token at which the parser of ids ends reasoning too.
"""

from collections.abc import Sequence

from constrain.integrations.serving import ServedTokenizer


class Spellings:
    def __init__(self, tokenizer: ServedTokenizer, marker: str) -> None:
        self._tokenizer = tokenizer
        self._marker = text = marker.encode()
        tokens = [(token, data) for token, data in enumerate(tokenizer.tokens) if data and text]
        self._after_prefix = {
            text[:length]: [token for token, data in tokens if data.startswith(text[length:])]
            for length in range(1, len(text))
        }
        self._after_prefix[b""] = [token for token, data in tokens if text in data]

    def completing(self, history: Sequence[int]) -> set[int]:
        tail = b"".join(map(self._tokenizer.text_of, history[-len(self._marker) - 1 :]))
        return {
            token
            for prefix, tokens in self._after_prefix.items()
            if tail.endswith(prefix)
            for token in tokens
        }
