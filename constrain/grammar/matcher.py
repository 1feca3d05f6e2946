"""One request's way through a grammar."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from constrain.core import _native
from constrain.core.masking import StagedMask, allocate_mask
from constrain.replies.layout import Thought
from constrain.vocabulary import Vocabulary, contents, marker_names, token_bytes, tokens_of


class Matcher(_native.Matcher):
    """Follows one document, token by token. Get one from `Grammar.matcher`.

    The methods that run at every step are inherited from the core.
    A matcher belongs to one thread at a time.
    """

    __slots__ = ("_vocabulary",)
    _vocabulary: Vocabulary

    def fork(self) -> Self:
        """An independent matcher in the same state. It takes the same time at any length."""
        copy = type(self)(self)
        copy._vocabulary = self._vocabulary
        return copy

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def forced_tokens(self) -> list[int]:
        """The tokens of the text that must come next, cut as the tokenizer would cut it.

        Tokens at the end that might merge with what follows are left for the model to choose.
        The state does not change. Without an `encode` function, the vocabulary forces nothing.
        """
        forced, is_first = self._forced_bytes(), self._is_at_start()
        tokens = _cut(self, forced, is_first)
        del tokens[self.count_valid(tokens) :]
        ahead, offset = self.fork(), 0
        for count, token in enumerate(tokens):
            if ahead._allows_longer_than(forced[offset:]):
                return tokens[:count]
            ahead.accept(token)
            offset += len(token_bytes(self._vocabulary, token, count + (not is_first)))
        return tokens


def _cut(matcher: Matcher, data: bytes, is_first: bool) -> list[int]:
    """The tokenizer's tokens for the bytes, up to any character that they leave unfinished."""
    vocabulary, whole = matcher._vocabulary, data.decode(errors="ignore").encode()
    if not data.startswith(whole):
        return []
    # SentencePiece begins a text with a space, which only a first token can have and not show.
    has_hidden_space = is_first and contents(vocabulary).spelling.first_differs
    for text in [b" " + whole] * has_hidden_space + [whole]:
        tokens = tokens_of(vocabulary, text)
        if not has_hidden_space or vocabulary.decode(tokens).encode() == whole:
            return tokens
    return []


def _sure_cut(matcher: Matcher, data: bytes, is_first: bool) -> list[int]:
    """No tokens where a special one may part the text, as it parts ` <` in ` <|constrain|>`."""
    if (start := data.find(b"<", 1)) > 0:
        rest = data[start:].decode(errors="ignore")
        names = contents(matcher._vocabulary).usable_special
        if any(name.startswith(rest) or rest.startswith(name) for name in names):
            return []
    return _cut(matcher, data, is_first)


class Doubts(NamedTuple):
    """What only the model's scores can settle."""

    pieces: list[tuple[int, int]]
    """A row, and an odd token that stays in it because it would choose among values."""
    cases: list[tuple[int, int, int]]
    """A row, a token that begins a value there, and a banned one that differs only in its case."""


def keep_canonical(matchers: Iterable[Matcher | None], mask: Any) -> Doubts:
    """Takes out of their filled rows the tokens with which the tokenizer would not begin the text.

    No row becomes empty, and `accept` still takes those tokens.
    """
    return Doubts(*_native.remove_odd_tokens(matchers, mask, _sure_cut))


def start_matcher(
    automaton: _native.Grammar, vocabulary: Vocabulary, limit: int, reserve: bool
) -> Matcher:
    matcher = Matcher(automaton, limit, reserve)
    matcher._vocabulary = vocabulary
    return matcher


def follow_thought(
    matcher: Matcher, thought: Thought, tokens: int, latest_end: int, within: _native.Grammar | None
) -> None:
    """For a new matcher. `core/matching/thought.hpp` explains the arguments."""
    matcher._follow_thought(*thought, marker_names(matcher._vocabulary), tokens, latest_end, within)


def vocabulary_of(matcher: Matcher) -> Vocabulary:
    return matcher._vocabulary


def forced_bytes(matcher: Matcher) -> bytes:
    """The bytes that every ending begins with."""
    return matcher._forced_bytes()


def ending_of(matcher: Matcher) -> list[int] | None:
    """The tokens of a short ending."""
    return matcher._ending()


def why_banned(matcher: Matcher, token: int) -> _native.Ban:
    """What keeps the token out here: the grammar, the limit, the reserve or one of the caps."""
    return matcher._why_banned(token)


def leaves_value_open(matcher: Matcher, token: int) -> bool:
    ahead = matcher.fork()
    return ahead.accept(token) and ahead._is_within_value()


def lacks_point(matcher: Matcher) -> bool:
    """Whether the last token ended in a digit of a value that cannot go on with a point."""
    return matcher._lacks_point()


def could_go_on(matcher: Matcher) -> bool:
    """Whether anything but EOS could follow, were there no token limit."""
    vocabulary = matcher._vocabulary
    mask = allocate_mask(1, vocabulary)
    matcher.fill_mask(mask, 0, ignore_limit=True)
    # So many words hold more tokens than there are endings, if that many hold any.
    words = mask[mask != 0][: len(vocabulary.eos) + 1]
    allowed = int.from_bytes(words.tobytes()).bit_count()
    return allowed > len(vocabulary.eos) * matcher.is_complete


def fill_masks(matchers: Iterable[Matcher | None], mask: Any) -> None:
    """Fill row i of the mask from `matchers[i]`, without the GIL. None allows every token."""
    _native.fill_masks(matchers, mask)


def mask_logits(logits: Any, matchers: Iterable[Matcher | None]) -> None:
    """Set to minus infinity, in place, each logit of `logits[i]` that `matchers[i]` does not allow.

    None leaves its row as it is. This is `fill_masks` and `apply_mask` in one call, and on a GPU it
    is the faster way, since the masks are written where the device can fetch them.
    """
    matchers = list(matchers)
    mask = StagedMask(logits, mask_width(matchers))
    if len(matchers) != len(mask.words):
        raise ValueError(
            f"the logits have {len(mask.words)} rows, but there are {len(matchers)} matchers"
        )
    fill_rows(matchers, mask)
    mask.apply()


def fill_rows(matchers: Sequence[Matcher | None], mask: StagedMask) -> None:
    _native.fill_masks(matchers, mask.words)
    if None in matchers:  # The logits may be wider than any vocabulary.
        mask.words[[matcher is None for matcher in matchers]] = -1


def mask_width(matchers: Sequence[Matcher | None]) -> int:
    """The words that a row of their masks needs."""
    vocabularies = {one._vocabulary for one in matchers if isinstance(one, Matcher)}
    return max((-(-vocabulary.size // 32) for vocabulary in vocabularies), default=0)
