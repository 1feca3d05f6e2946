"""One request for each prompt of a call. Every fault is found before the model runs."""

import hashlib
import operator
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from constrain.errors import TokenLimitTooSmall
from constrain.generation.inputs.descriptions import describe_grammar, shown_tools
from constrain.generation.inputs.facts import (
    check_input,
    ending_tokens,
    logits_width,
    model_vocabulary,
)
from constrain.generation.inputs.media import tokenizer_of
from constrain.generation.inputs.prompts import (
    Encoded,
    Offer,
    Prompt,
    checked_prompt,
    default_source,
    encode_prompts,
    runs_on,
    with_description,
)
from constrain.generation.inputs.schemas import check_token_limits, compile_schemas
from constrain.generation.inputs.settings import GenerationOptions
from constrain.generation.inputs.turns import Turns
from constrain.grammar.constraints import Tools
from constrain.grammar.grammar import Grammar
from constrain.limits import Limits
from constrain.replies.calls.call_text import describe_tools
from constrain.replies.calls.formats import named_format
from constrain.vocabulary import token_list

_MOST_MEDIA_KEPT = 16  # prompts. Those after them are encoded again when their turn comes.


class Task(NamedTuple):
    prompt_index: int
    length: int
    grammar: Grammar | None
    limit: int
    seed: int


class Tasks:
    """It keeps a few bytes for each token of the prompts, so there may be any number of them."""

    def __init__(
        self,
        model: Any,
        preprocessor: Any,
        prompts: Sequence[Any],
        schemas: Sequence[Any],
        *,
        settings: GenerationOptions,
        compile_options: Mapping[str, Any],
        template_options: Mapping[str, Any],
        describe: bool,
        fetch_urls: bool,
        seed: int | None,
    ) -> None:
        if template_options and all(isinstance(prompt, str) for prompt in prompts):
            raise ValueError("chat_template_kwargs needs messages: a string skips the template")
        encode_prompts(preprocessor, [], template_options)  # for its checks of these two
        self._preprocessor = preprocessor
        self._template_options = template_options
        self._prompts = prompts
        self._fetch_urls = fetch_urls
        self._describe = cache(describe_grammar) if describe else None
        self._offers = _offers(schemas, compile_options.get("limits"))
        tokenizer = tokenizer_of(preprocessor)
        width, model_eos = logits_width(model), token_list(settings["eos_token_id"])
        compile_all = partial(
            compile_schemas,
            schemas,
            tokenizer,
            width=width,
            eos=model_eos,
            options=compile_options,
            run_on=[runs_on(prompt, preprocessor, template_options) for prompt in prompts],
            default_sources=list(map(default_source, prompts)),
        )

        turns = Turns(preprocessor, template_options, compile_options.get("after"))
        # The grammars depend on how the prompts end, and those on the grammars that they describe.
        self._grammars = grammars = (
            compile_all() if describe or not turns else [None] * len(schemas)
        )

        self._tokens: list[array[int]] = []
        self._with_media: dict[int, Encoded | None] = {}
        for index in range(len(prompts)):
            prompt = self._encode(index)
            check_input(model, prompt, index)
            self._tokens.append(array("i", prompt.tokens))
            if prompt.features:
                is_kept = len(self._with_media) < _MOST_MEDIA_KEPT or settings.is_tied_to_batch
                self._with_media[index] = prompt if is_kept else None
        if turns:
            grammars = compile_all(turns=list(map(turns.after, prompts, self._tokens)))
        lengths = list(map(len, self._tokens))
        limits = settings.token_limits(lengths)
        if settings.is_tied_to_batch:
            limits = [min(limits)] * len(limits)
            if len({self.prompt(index).form for index in range(len(prompts))}) > 1:
                raise ValueError(
                    "a streamer or a callback needs one batch, but the media differ in shape"
                )
        check_token_limits(grammars, limits)
        if 0 in limits:
            raise TokenLimitTooSmall(0, 1)
        vocabularies = {grammar.vocabulary for grammar in grammars if grammar is not None}
        self.eos = ending_tokens(
            vocabularies or [model_vocabulary(tokenizer, width, model_eos)], width
        )
        seeds = _seeds(seed, self._tokens, is_sampled=bool(settings["do_sample"]))
        self.all = list(map(Task, range(len(prompts)), lengths, grammars, limits, seeds))

    def prompt(self, index: int) -> Encoded:
        if index not in self._with_media:
            return Encoded(self._tokens[index].tolist())
        return self._with_media[index] or self._encode(index)

    def _encode(self, index: int) -> Encoded:
        preprocessor, offer = self._preprocessor, self._offers[index]
        prompt = checked_prompt(self._prompts[index], index, preprocessor, self._fetch_urls)
        if description := self._description(prompt, self._grammars[index], offer):
            prompt = with_description(prompt, description, tokenizer_of(preprocessor))
        return encode_prompts(preprocessor, [prompt], self._template_options, [offer], index)[0]

    def _description(
        self, prompt: Prompt, grammar: Grammar | None, offer: Offer | None
    ) -> str | None:
        if self._describe is None or grammar is None:
            return None
        if offer is None:
            return self._describe(grammar)
        # A chat shows its tools in any case.
        return describe_tools(*offer) if isinstance(prompt, str) and offer.tools else None


def _offers(schemas: Sequence[Any], limits: Limits | None) -> list[Offer | None]:
    """What each prompt has to show of its tools."""
    distinct = {one for one in schemas if isinstance(one, Tools)}
    offers = {
        id(one): Offer(shown_tools(one, limits), named_format(one.format or "")) for one in distinct
    }
    return [offers.get(id(one)) for one in schemas]


def _seeds(seed: int | None, prompts: Sequence["array[int]"], *, is_sampled: bool) -> Iterator[int]:
    """A prompt's seed depends on nothing else in the call, but its repeats each get another."""
    if seed is None:  # `torch.manual_seed` then decides
        seed = int(torch.randint(2**62, ())) if is_sampled else 0
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer, not {seed!r:.60}") from None
    repeats: Counter[int] = Counter()
    for tokens in prompts:
        repeats[key := _digest(tokens.tobytes())] += 1
        yield _digest(repr((seed, repeats[key], key)).encode())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())
