"""The tokenizer of vLLM or SGLang, and what requests need made from it."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from constrain.errors import UnsupportedTokenizer
from constrain.integrations.requests.calls import tools_in
from constrain.integrations.requests.request import Kind, Request
from constrain.integrations.requests.spellings import Spellings
from constrain.replies.layout import Turn
from constrain.replies.thoughts.detection import thinking_of
from constrain.replies.thoughts.thinking import Thinking
from constrain.vocabulary import Vocabulary
from constrain.vocabulary.encoders import ExactEncoder
from constrain.vocabulary.readers import read
from constrain.vocabulary.templates import template_of

_MOST_KEPT = 4  # Each takes a pass over all tokens to make, and clients vary little.


class ServedTokenizer:
    """It is read once. `size` is the width of the logits, and `eos` ends every request."""

    def __init__(self, tokenizer: Any, size: int, eos: Iterable[int | None]) -> None:
        if tokenizer is None:
            raise UnsupportedTokenizer("the server was started without a tokenizer")
        ends = sorted({token for token in eos if token is not None and 0 <= token < size})
        if not ends:
            raise UnsupportedTokenizer("neither the model nor its tokenizer names an EOS token")
        reading = read(_readable(tokenizer))
        tokens = reading.spelling.tokens
        # A server decodes the reply as the prompt's continuation, so the first token keeps its
        # leading space: there are no `first_tokens`.
        encode = ExactEncoder(tokens, reading.encode)
        make = partial(Vocabulary, tokens, special=reading.special, encode=encode, size=size)
        self.vocabulary = make(eos=ends)
        self._vocabulary_with = lru_cache(_MOST_KEPT)(make)
        self.spellings = lru_cache(_MOST_KEPT)(partial(Spellings, tokens[:size]))
        """Takes the text of a marker."""
        self._tokenizer = tokenizer
        names = {token: name.encode() for name, token in reading.special.items()}
        self._texts = names | {token: data for token, data in enumerate(tokens) if data}

    def text_of(self, tokens: Iterable[int]) -> str:
        """With the names of special tokens."""
        return b"".join([self._texts.get(token, b"") for token in tokens]).decode(errors="replace")

    def constraint_of_tag(self, tag: str) -> tuple[Kind, Any]:
        tools = tools_in(tag, self._tokenizer)
        return ("structural_tag", tag) if tools is None else ("tools", tools)

    def vocabulary_for(self, request: Request) -> Vocabulary:
        """One in which its stop ids are EOS, so that even those that are text cut no document."""
        ends = request.ending_tokens(self.vocabulary)
        if len(ends) == len(self.vocabulary.eos):
            return self.vocabulary
        return self._vocabulary_with(eos=tuple(sorted(ends)))


def thought_after(
    tokenizer: Any, prompt: str, opener: str, closer: str, *, is_chat: bool
) -> Turn | None:
    """The one that the prompt has opened or leaves to the model, by a parser's markers."""
    thinking = thinking_of(template_of(tokenizer))
    if thinking is None or closer.strip() not in thinking.closer:
        thinking = Thinking(opener=opener, closer=closer, head=opener)
    turn = thinking.turn_after(prompt, is_new=False) or thinking.turn_after(prompt, is_new=is_chat)
    if not (turn and turn.closer):
        return None
    return Turn(opener=turn.opener, closer=turn.closer, again=turn.again if turn.opener else None)


def _readable(tokenizer: Any) -> Any:
    """For Ergo, each server has a class of its own around SentencePiece."""
    if any(one.__name__ == "ErgoTokenizer" for one in type(tokenizer).__mro__):
        return tokenizer.sp if hasattr(tokenizer, "sp") else tokenizer.sp_model
    return tokenizer
