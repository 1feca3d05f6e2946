"""Drafts for a server's requests. Each learns from its own prompt and output alone."""

from collections.abc import Sequence

from constrain.grammar.drafts import Drafter, draft_all
from constrain.integrations.requests.follower import Follower
from constrain.integrations.requests.tokenizer import ServedTokenizer

_LEAST_CHANCE = 0.1
_MOST_CONTEXT = 16_384  # tokens. They are read while other requests wait.


class Drafting:
    """That of one request. `context` has the tokens before those that the follower takes."""

    def __init__(
        self, follower: Follower, context: Sequence[int], tokenizer: ServedTokenizer
    ) -> None:
        self.follower = follower
        self._context = list(context[-_MOST_CONTEXT:])
        self._tokenizer = tokenizer
        self._drafter: Drafter | None = None

    def caught_up(self) -> Drafter | None:
        """None while the model reasons, and after the end."""
        follower = self.follower
        if follower.matcher is None or follower.is_terminated:
            return None
        if self._drafter is None:
            # An answer often repeats parts of the thought.
            context = self._context + follower.tokens[: follower.answer_start]
            text = self._tokenizer.text_of(context[-_MOST_CONTEXT:])
            self._drafter = Drafter(follower.grammar, text)
        self._drafter.catch_up(follower.tokens[follower.answer_start :])
        return self._drafter


def drafts_of(rows: Sequence[Drafting | None], most: int) -> list[list[int]]:
    drafters = [row.caught_up() if row else None for row in rows]
    matchers = [row.follower.matcher if row else None for row in rows]
    drafts = draft_all(drafters, matchers, most=[most] * len(rows), least_chance=_LEAST_CHANCE)
    return [tokens for tokens, *_ in drafts]
