"""Prompts and schemas in, validated results out."""

import hashlib
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, get_args

import torch

from constrain.answers.descriptions import describe_grammar, shown_tools
from constrain.answers.subject import subject_of
from constrain.answers.transcript import Step
from constrain.constraints import Tools
from constrain.errors import TokenLimitTooSmall
from constrain.framing.call_text import describe_tools
from constrain.framing.formats import named_format
from constrain.grammar import Grammar
from constrain.integrations.transformers.media import tokenizer_of
from constrain.integrations.transformers.models import (
    check_inputs,
    ending_tokens,
    logits_width,
    model_vocabulary,
)
from constrain.integrations.transformers.prompts import (
    Encoded,
    Offer,
    Prompt,
    encode_prompts,
    list_prompts,
    runs_on,
    with_description,
)
from constrain.integrations.transformers.results import (
    OnLimit,
    Result,
    document_result,
    report_limits,
    text_result,
)
from constrain.integrations.transformers.running import Request, Runner
from constrain.integrations.transformers.schemas import (
    COMPILE_OPTIONS,
    check_token_limits,
    compile_schemas,
    list_schemas,
    with_call_formats,
)
from constrain.integrations.transformers.settings import Settings
from constrain.limits import Limits
from constrain.schema.warning import warn
from constrain.vocabulary import token_list


def generate(
    model: Any,
    tokenizer: Any,
    prompts: Any,
    schema: Any,
    *,
    draft: bool = True,
    reserve: bool = True,
    canonical_tokens: bool = False,
    on_limit: OnLimit = "warn",
    describe: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **options: Any,
) -> list[Result]:
    """Generate documents that are complete within the token limit and valid under `schema`.

    Args:
        tokenizer: The model's tokenizer, or for images and audio its processor.
        prompts: A string, a list of chat messages, or a list of either.
        schema: Anything that `compile` takes or returns, or a list with one for each prompt (None
            for free text).
        draft: Guess ahead from the grammar, and check the guess. It never changes what is chosen.
        reserve: Near the token limit, keep room for the values that are still to come.
        canonical_tokens: Write what the grammar forces, such as a key, in the tokenizer's own
            tokens. A model that has not seen the schema then answers better.
        on_limit: Whether to "warn", "raise" or "accept" when a limit overruled the model.
        describe: Show the model the schema, with its descriptions.
        chat_template_kwargs: Options of the chat template, such as `enable_thinking`.
        seed: Makes sampling repeatable.
        options: Those of `compile`, with `extra_keys=False` by default, and of `model.generate`.

    Returns:
        The results, in the order of their prompts.
    """
    check_on_limit(on_limit)
    call = Call(
        model,
        tokenizer,
        prompts,
        schema,
        draft=draft,
        reserve=reserve,
        canonical_tokens=canonical_tokens,
        describe=describe,
        chat_template_kwargs=chat_template_kwargs,
        seed=seed,
        **options,
    )
    results = call.run()
    report_limits(results, on_limit)
    return results


def check_on_limit(on_limit: object) -> None:
    if on_limit not in get_args(OnLimit):
        raise ValueError(f"on_limit is 'warn', 'raise' or 'accept', not {on_limit!r:.60}")


class Call:
    """Finds every fault of the arguments before the model runs."""

    def __init__(
        self,
        model: Any,
        preprocessor: Any,
        prompts: Any,
        schema: Any,
        *,
        draft: bool = True,
        reserve: bool = True,
        canonical_tokens: bool = False,
        describe: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        listed = list_prompts(prompts, preprocessor)
        schemas = with_call_formats(list_schemas(schema, len(listed)), preprocessor)
        compile_options = {name: options.pop(name) for name in COMPILE_OPTIONS if name in options}
        self.settings = settings = Settings(model, options)
        self.requests: list[Request] = []
        if not listed:
            return

        tokenizer, template_options = tokenizer_of(preprocessor), chat_template_kwargs or {}
        if template_options and all(isinstance(prompt, str) for prompt in listed):
            raise ValueError("chat_template_kwargs needs messages: a string skips the template")
        offers = _offers(schemas, compile_options.get("limits"))
        encoded = encode_prompts(preprocessor, listed, template_options, offers)
        check_inputs(model, encoded)
        width, model_eos = logits_width(model), token_list(settings["eos_token_id"])
        grammars = compile_schemas(
            schemas,
            tokenizer,
            width=width,
            eos=model_eos,
            options=compile_options,
            run_on=[runs_on(prompt, preprocessor, template_options) for prompt in listed],
        )
        if describe:
            described = list(_described(listed, grammars, offers, tokenizer))
            encoded = encode_prompts(preprocessor, described, template_options, offers)
        limits = settings.token_limits([len(prompt.tokens) for prompt in encoded])
        if settings.is_tied_to_batch:
            limits = [min(limits)] * len(limits)
            if len({prompt.form for prompt in encoded}) > 1:
                raise ValueError(
                    "a streamer or a callback needs one batch, but the media differ in shape"
                )
        check_token_limits(grammars, limits)
        if 0 in limits:
            raise TokenLimitTooSmall(0, 1)
        vocabularies = [grammar.vocabulary for grammar in grammars if grammar is not None]
        eos = ending_tokens(vocabularies or [model_vocabulary(tokenizer, width, model_eos)], width)

        seeds = _seeds(seed, encoded, is_sampled=bool(settings["do_sample"]))
        self.requests = [
            Request(index=index, prompt=prompt, grammar=grammar, limit=limit, seed=own_seed)
            for index, (prompt, grammar, limit, own_seed) in enumerate(
                zip(encoded, grammars, limits, seeds, strict=True)
            )
        ]
        self._runner = Runner(
            model=model,
            tokenizer=tokenizer,
            settings=settings,
            eos=eos,
            draft=draft,
            reserve=reserve,
            canonical_tokens=canonical_tokens,
            is_seeded=seed is not None,
        )

    def run(self) -> list[Result]:
        results = [
            result
            for batch in self._batches()
            for request, sequences in zip(batch, self._runner.run(batch), strict=True)
            for result in self._results(request, sequences)
        ]
        return sorted(results, key=lambda result: result.prompt_index)

    def _batches(self) -> list[list[Request]]:
        if self.settings.is_assisted and not self.settings.is_tied_to_batch:
            return [[request] for request in self.requests]  # transformers assists one at a time
        # A prompt that nearly fills the context runs apart, so that it does not cut others short.
        batches = defaultdict(list)
        for request in self.requests:
            batches[request.limit, request.prompt.form].append(request)
        return list(batches.values())

    def _results(self, request: Request, sequences: Sequence[Sequence[Step]]) -> list[Result]:
        grammar, runner = request.grammar, self._runner
        if any(step.had_nan for steps in sequences for step in steps):
            warn(f"the logits of prompt {request.index} held NaN, so its answer is not the model's")
        place: dict[str, Any] = {
            "prompt_index": request.index,
            "limit": request.limit,
            "eos": runner.eos,
        }
        results = (
            text_result(runner.tokenizer, steps, **place)
            if grammar is None
            else document_result(grammar, steps, **place)
            for steps in sequences
        )
        if not self.settings.uses_beams:
            return list(results)
        # Beams may cut one text into tokens in several ways, or differ in the space before it.
        is_bare = grammar is not None and subject_of(grammar).after is None
        distinct: dict[Hashable, Result] = {}
        for result in results:
            is_label = is_bare and result.error is None and isinstance(result.value, str)
            distinct.setdefault(result.value if is_label else result.text, result)
            if len(distinct) == (self.settings["num_return_sequences"] or 1):
                break
        return list(distinct.values())


def _offers(schemas: Sequence[Any], limits: Limits | None) -> list[Offer | None]:
    """What each prompt has to show of its tools."""
    distinct = {one for one in schemas if isinstance(one, Tools)}
    offers = {
        id(one): Offer(shown_tools(one, limits), named_format(one.format or "")) for one in distinct
    }
    return [offers.get(id(one)) for one in schemas]


def _described(
    prompts: Sequence[Prompt],
    grammars: Sequence[Grammar | None],
    offers: Sequence[Offer | None],
    tokenizer: Any,
) -> Iterator[Prompt]:
    describe = cache(describe_grammar)
    for prompt, grammar, offer in zip(prompts, grammars, offers, strict=True):
        if offer is None:
            yield with_description(prompt, describe(grammar), tokenizer) if grammar else prompt
        elif isinstance(prompt, str) and offer.tools:
            yield with_description(prompt, describe_tools(*offer), tokenizer)
        else:  # A chat shows its tools in any case.
            yield prompt


def _seeds(seed: int | None, prompts: Sequence[Encoded], *, is_sampled: bool) -> list[int]:
    """A prompt's seed depends on nothing else in the batch, but its repeats each get another."""
    if seed is None:  # `torch.manual_seed` then decides
        seed = int(torch.randint(2**62, ())) if is_sampled else 0
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer, not {seed!r:.60}") from None
    repeats: Counter[tuple[int, ...]] = Counter()
    seeds = []
    for prompt in prompts:
        repeats[tokens := tuple(prompt.tokens)] += 1
        digest = hashlib.blake2b(repr((seed, repeats[tokens], tokens)).encode(), digest_size=7)
        seeds.append(int.from_bytes(digest.digest()))
    return seeds
