"""Tokens and partial values while a document is being written."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch

from constrain.generation.loop.rows import News, Row
from constrain.grammar.grammar import Grammar, reader_of
from constrain.replies.reading.reader import NOTHING


class Columns:
    """As transformers does, it gives a streamer the prompts, then a token of each row at a time."""

    def __init__(self, streamer: Any, rows: Sequence[Row], padding: int | None) -> None:
        self._streamer = streamer
        self._eos = rows[0].caller.eos[0]
        self._padding = self._eos if padding is None else padding
        self._unsent: dict[Row, deque[int]] = {row: deque() for row in rows}
        self._ended: set[Row] = set()
        self._has_begun = False

    def take(self, news: News) -> None:
        row, unsent = news.row, self._unsent
        unsent[row] += (step.token for step in news.steps)
        if news.has_ended:
            self._ended.add(row)
        while any(unsent.values()) and all(unsent[one] or one in self._ended for one in unsent):
            if not self._has_begun:
                self._send_prompts()
            column = [tokens.popleft() if tokens else self._eos for tokens in unsent.values()]
            self._streamer.put(torch.tensor(column))
        if len(self._ended) == len(unsent):
            self._streamer.end()

    def _send_prompts(self) -> None:
        """A decoder's prompt is known only once its row has begun."""
        prompts = [row.tokens[: row.start].tolist() for row in self._unsent]
        width = max(map(len, prompts))
        padded = [[self._padding] * (width - len(prompt)) + prompt for prompt in prompts]
        self._streamer.put(torch.tensor(padded))
        self._has_begun = True


class Tap:
    """A streamer that keeps the tokens of one sequence for another thread, and wakes that."""

    def __init__(self) -> None:
        self.tokens: deque[int] = deque()
        self.wake: Callable[[], object] = lambda: None
        self._has_seen_prompt = False

    def put(self, tokens: torch.Tensor) -> None:
        if self._has_seen_prompt:
            self.tokens += tokens.flatten().tolist()
            self.wake()
        self._has_seen_prompt = True

    def end(self) -> None:
        pass


class PartialValues:
    def __init__(self, tap: Tap, grammar: Grammar | None, tokenizer: Any) -> None:
        self._tap = tap
        self._reader = None if grammar is None else reader_of(grammar)
        self._eos = () if grammar is None else grammar.vocabulary.eos
        self._tokenizer = tokenizer
        self._tokens: list[int] = []
        self._last_spelling = ""

    def new(self) -> list[Any]:
        """The value after each of the tap's new tokens that made it grow."""
        values = []
        while self._tap.tokens:
            value = self._value_after(self._tap.tokens.popleft())
            # The reader may change the value that it was given, so only its spelling is kept.
            if value is not NOTHING and (spelling := repr(value)) != self._last_spelling:
                self._last_spelling = spelling
                values.append(value)
        return values

    def _value_after(self, token: int) -> Any:
        if self._reader is not None:
            self._reader.feed([token])
            return self._reader.value_so_far(is_whole=token in self._eos)
        self._tokens.append(token)
        text = self._tokenizer.decode(
            self._tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text.rstrip("\ufffd") or NOTHING
