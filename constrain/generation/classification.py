"""The probability of every label, from one pass over the prompt and one over the labels.

A label's score is the chance that the answer begins with it, with or without a space before it or
capitals, and does not go on to a longer word or label. The scores are then scaled to add up to one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch

from constrain.errors import InvalidSchema, LimitExceeded, UnsupportedTokenizer
from constrain.generation.inputs.descriptions import describe_choice
from constrain.generation.inputs.facts import (
    WHISPER_OPTIONS,
    check_input,
    ending_tokens,
    logits_width,
    model_vocabulary,
    turning_point,
)
from constrain.generation.inputs.faults import AboutPrompt
from constrain.generation.inputs.media import tokenizer_of
from constrain.generation.inputs.prompts import (
    Encoded,
    encode_prompts,
    list_prompts,
    plain_tokens,
    stack_prompts,
    with_description,
)
from constrain.generation.inputs.settings import GenerationOptions
from constrain.generation.inputs.turns import Turns
from constrain.generation.models.passes import Passes, with_passes
from constrain.generation.models.probes import takes_batches
from constrain.grammar.constraints import Choice
from constrain.replies.layout import Turn
from constrain.vocabulary import Vocabulary, contents, token_bytes, token_list

# These bound the copies of the prompts' cache, and the logits of one pass.
_MOST_PROMPTS = 8
_MOST_ROWS = 32
_MOST_CACHED_TOKENS = 2**14
_MOST_POSITIONS = 256

_word_tokens: WeakKeyDictionary[Vocabulary, torch.Tensor] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Spelling:
    label: int
    tokens: tuple[int, ...]
    ends_in_word: bool
    longer: list[int]
    """The tokens with which other labels go on from this one."""


def classify(
    model: Any,
    tokenizer: Any,
    prompts: Any,
    labels: Iterable[str] | Choice,
    *,
    describe: bool = False,
    fetch_urls: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[dict[str, float]]:
    """For each prompt, the probability of each label, in the order of `labels`.

    The prompts and options are as in `generate`. Whisper also takes `language` and `task`.
    """
    if unknown := sorted(options.keys() - set(WHISPER_OPTIONS)):
        raise TypeError(f"classify decodes nothing, and has no option {unknown[0]!r}")
    names = list(dict.fromkeys((labels if isinstance(labels, Choice) else Choice(labels)).strings))
    if not names or not all(names):
        raise InvalidSchema("there must be at least one label, and none may be empty")
    for name in names:
        if name != name.encode(errors="replace").decode():
            raise InvalidSchema(f"the label {name!r:.80} has a lone surrogate, and so is not text")
    preprocessor, tokenizer = tokenizer, tokenizer_of(tokenizer)
    listed = list_prompts(prompts, preprocessor, fetch_urls)
    if describe:
        listed = [with_description(each, describe_choice(names), tokenizer) for each in listed]
    encoded = encode_prompts(preprocessor, listed, chat_template_kwargs or {})
    if not encoded:
        return []
    width, model_eos = logits_width(model), token_list(model.generation_config.eos_token_id)
    vocabulary = model_vocabulary(tokenizer, width, model_eos)
    if turns := Turns(preprocessor, chat_template_kwargs or {}, None):
        encoded = [
            _at_answer(tokens, turns.after(prompt, tokens.tokens), tokenizer)
            for prompt, tokens in zip(listed, encoded, strict=True)
        ]
    for index, prompt in enumerate(encoded):
        check_input(model, prompt, index)
    spellings = _spellings(names, vocabulary)
    longest = max(len(spelling.tokens) for spelling in spellings)
    settings = GenerationOptions(model, {"max_new_tokens": longest})
    for index, room in enumerate(settings.token_limits([len(each.tokens) for each in encoded])):
        if room < longest:
            raise LimitExceeded(
                AboutPrompt(
                    index,
                    f" leaves {room} tokens of the model's context, "
                    f"but the longest label has {longest}",
                )
            )

    eos = ending_tokens([vocabulary], width)
    scoring = _Scoring(spellings, len(names), _continues_word(vocabulary))
    is_padded = len({len(each.tokens) for each in encoded}) > 1
    size = _MOST_PROMPTS if len(encoded) > 1 and takes_batches(model, is_padded) else 1
    by_form = defaultdict(list)
    for index in sorted(range(len(encoded)), key=lambda index: len(encoded[index].tokens)):
        prompt = encoded[index]
        by_form[prompt.form, len(prompt.tokens) + longest > turning_point(model)].append(index)
    answers: dict[int, list[float]] = {}
    for indices in by_form.values():
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            inputs = stack_prompts([encoded[index] for index in batch], model, eos[0])
            probabilities = with_passes(model, inputs, options, longest, scoring.probabilities)
            answers.update(zip(batch, probabilities, strict=True))
    return [dict(zip(names, answers[index], strict=True)) for index in range(len(encoded))]


def _at_answer(prompt: Encoded, turn: Turn | None, tokenizer: Any) -> Encoded:
    """Labels are scored where the answer begins, and not within a thought."""
    if turn is None:
        return prompt
    closing = f"{turn.closer}\n\n" if turn.closer and not turn.opener else ""
    text = closing.strip() + turn.begins[0] if turn.begins[0] else closing
    return prompt.followed_by(plain_tokens(tokenizer, text)) if text else prompt


def _spellings(labels: Sequence[str], vocabulary: Vocabulary) -> list[_Spelling]:
    """Shortest first, so that those of one pass need little padding."""
    encode = contents(vocabulary).encode
    assert encode is not None
    owners: dict[tuple[int, ...], int] = {}
    for gap in ("", " "):  # a label that has the space itself comes first
        for text, index in _cases(labels).items():
            tokens = tuple(encode(gap + text))
            spelled = b"".join(token_bytes(vocabulary, token, 1) for token in tokens)
            if spelled == (gap + text).encode():
                owners.setdefault(tokens, index)
    for index in sorted(set(range(len(labels))) - set(owners.values())):
        raise UnsupportedTokenizer(f"the tokenizer cannot spell the label {labels[index]!r:.80}")
    longer = defaultdict(set)
    for tokens in owners:
        for length in range(1, len(tokens)):
            longer[tokens[:length]].add(tokens[length])
    return [
        _Spelling(index, tokens, _is_word(labels[index].encode()[-1:]), list(longer[tokens]))
        for tokens, index in sorted(owners.items(), key=lambda item: len(item[0]))
    ]


def _cases(labels: Sequence[str]) -> dict[str, int]:
    """The number of the label that each text stands for. Labels may differ only in their case."""
    cases = {label: index for index, label in enumerate(labels)}
    alike = Counter(map(str.lower, labels))
    for index, label in enumerate(labels):
        if alike[label.lower()] == 1:
            cases |= dict.fromkeys((label.lower(), label.capitalize(), label.title()), index)
    return cases


def _is_word(character: bytes) -> bool:
    """Only ASCII counts, since other scripts may have no spaces between their words."""
    return character.isalnum()


def _continues_word(vocabulary: Vocabulary) -> torch.Tensor:
    if (known := _word_tokens.get(vocabulary)) is None:
        starts = [_is_word((data or b"")[:1]) for data in contents(vocabulary).spelling.tokens]
        known = _word_tokens[vocabulary] = torch.tensor(starts)
    return known


class _Scoring:
    def __init__(self, spellings: Sequence[_Spelling], labels: int, words: torch.Tensor) -> None:
        self._spellings = spellings
        self._labels = labels
        self._words = words

    def probabilities(self, passes: Passes) -> list[list[float]]:
        prompts, length = passes.tokens.shape
        first = passes.run([[]] * prompts)[:, 0].log_softmax(dim=-1)
        passes.keep(0)
        longest = len(self._spellings[-1].tokens)
        rows = min(_MOST_ROWS, _MOST_CACHED_TOKENS // length, _MOST_POSITIONS // longest)
        size = max(1, rows // prompts)
        totals = torch.full((prompts, self._labels), -torch.inf, dtype=torch.float64)
        for start in range(0, len(self._spellings), size):
            some = self._spellings[start : start + size]
            scores = self._scores(passes.repeated(len(some)), first, some).cpu().double()
            for spelling, score in zip(some, scores.unbind(dim=1), strict=True):
                totals[:, spelling.label] = totals[:, spelling.label].logaddexp(score)
        return totals.softmax(dim=1).tolist()

    def _scores(
        self, passes: Passes, first: torch.Tensor, some: Sequence[_Spelling]
    ) -> torch.Tensor:
        """The log-probability of each spelling after each prompt."""
        width, prompts = len(some[-1].tokens), len(first)
        padded = [each.tokens + each.tokens[-1:] * (width - len(each.tokens)) for each in some]
        tokens = torch.tensor(padded, device=first.device)
        parts = []
        # A cache of another kind may be able to take only one token at a time.
        for part in torch.split(tokens.repeat(prompts, 1), width if passes.can_guess else 1, 1):
            parts.append(passes.run(part.tolist()).log_softmax(dim=-1))
            passes.keep(part.shape[1])
        later = torch.cat(parts, dim=1).view(prompts, len(some), width, -1)
        scores = []
        for row, spelling in enumerate(some):
            length = len(spelling.tokens)
            own = tokens[row, :length]
            score = first[:, own[0]] + later[:, row, range(length - 1), own[1:]].sum(dim=1)
            goes_on = self._words.to(first.device) & spelling.ends_in_word
            goes_on[spelling.longer] = True
            ending = later[:, row, length - 1, : len(goes_on)].masked_fill(goes_on, -torch.inf)
            scores.append(score + ending.logsumexp(dim=1))
        return torch.stack(scores, dim=1)
