"""Prompts and schemas in, validated results out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import LogitsProcessorList

from constrain.errors import TokenLimitTooSmall
from constrain.grammar import Grammar
from constrain.integrations.transformers.contrastive import contrastive_search
from constrain.integrations.transformers.models import logits_width, model_vocabulary
from constrain.integrations.transformers.pressure import LimitPressure
from constrain.integrations.transformers.processor import LogitsProcessor
from constrain.integrations.transformers.prompts import (
    Prompt,
    encode_prompts,
    list_prompts,
    pad_prompts,
)
from constrain.integrations.transformers.results import (
    Result,
    before_eos,
    document_result,
    living_beams,
    text_result,
)
from constrain.integrations.transformers.schemas import (
    COMPILE_OPTIONS,
    check_token_limits,
    compile_schemas,
)
from constrain.integrations.transformers.settings import Settings
from constrain.vocabulary import token_list

_DEFAULT_TOP_K = 50  # as in transformers


@dataclass(frozen=True)
class _Request:
    index: int
    prompt: list[int]
    grammar: Grammar | None
    limit: int


def generate(
    model: Any, tokenizer: Any, prompts: Prompt | Sequence[Prompt], schema: Any, **options: Any
) -> list[Result]:
    """Generate documents that are complete within the token limit and valid under `schema`.

    `prompts` is a string, a list of chat messages, or a list of either. `schema` is a schema or a
    `Grammar`, or a list with one for each prompt (None for free text). Options are those of
    `compile`, with `extra_keys=False` by default, and those of `model.generate`. The results come
    in the order of their prompts.
    """
    listed = list_prompts(prompts)
    schemas = list(schema) if isinstance(schema, list | tuple) else [schema] * len(listed)
    if len(schemas) != len(listed):
        raise ValueError(f"there are {len(listed)} prompts, but {len(schemas)} schemas")
    compile_options = {name: options.pop(name) for name in COMPILE_OPTIONS if name in options}
    settings = Settings(model, options)
    if not listed:
        return []

    encoded = encode_prompts(tokenizer, listed)
    _check_embeddings(model, encoded)
    limits = settings.token_limits([len(prompt) for prompt in encoded])
    if settings.is_tied_to_batch:
        limits = [min(limits)] * len(limits)
    width, model_eos = logits_width(model), token_list(settings["eos_token_id"])
    grammars = compile_schemas(
        schemas, tokenizer, width=width, eos=model_eos, options=compile_options
    )
    check_token_limits(grammars, limits)
    if 0 in limits:
        raise TokenLimitTooSmall(0, 1)
    # The model has to stop on every EOS that a mask allows, and on no token that is text there.
    vocabularies = [grammar.vocabulary for grammar in grammars if grammar is not None]
    eos = sorted(
        {
            token
            for vocabulary in vocabularies or [model_vocabulary(tokenizer, width, model_eos)]
            for token in vocabulary.eos
            if token < width
        }
    )
    if not eos:
        raise ValueError(f"the grammar's vocabulary has no EOS among the model's {width} logits")

    requests = list(map(_Request, range(len(listed)), encoded, grammars, limits))
    results = [
        result
        for batch in _batches(requests, settings)
        for result in _generate_batch(model, tokenizer, batch, settings, eos)
    ]
    return sorted(results, key=lambda result: result.prompt_index)


def _check_embeddings(model: Any, prompts: Sequence[list[int]]) -> None:
    count = getattr(model.get_input_embeddings(), "num_embeddings", None)
    for index, prompt in enumerate(prompts):
        if count is not None and max(prompt) >= count:
            raise ValueError(
                f"prompt {index} has token {max(prompt)}, but the model knows only {count} tokens; "
                "is the tokenizer the model's own?"
            )


def _batches(requests: Sequence[_Request], settings: Settings) -> list[list[_Request]]:
    if settings.is_assisted and not settings.is_tied_to_batch:
        return [[request] for request in requests]  # transformers assists one row at a time
    # A prompt that nearly fills the context runs apart, so that it does not cut the others short.
    by_limit = defaultdict(list)
    for request in requests:
        by_limit[request.limit].append(request)
    return list(by_limit.values())


def _generate_batch(
    model: Any, tokenizer: Any, requests: Sequence[_Request], settings: Settings, eos: list[int]
) -> Iterator[Result]:
    limit = requests[0].limit
    grammars = [request.grammar for request in requests]
    processor = LogitsProcessor(grammars, max_new_tokens=limit).for_call()
    pressure = processor._pressure = LimitPressure()
    processor._in_place = not settings.is_assisted and not settings["logits_processor"]
    outputs = _run_model(model, tokenizer, requests, settings, eos, processor)

    span = len(outputs) // len(requests)
    for position, request in enumerate(requests):
        own = outputs[position * span : (position + 1) * span]
        if settings.uses_beams:
            own = living_beams(own, request.grammar, eos, limit)
        for output in own:
            token_ids = before_eos(output, eos)
            if request.grammar is None:
                cut = len(token_ids) == limit
                yield text_result(
                    tokenizer, token_ids, prompt_index=request.index, closed_early=cut
                )
            else:
                shaped = pressure.shaped(position, token_ids)
                yield document_result(
                    request.grammar, token_ids, prompt_index=request.index, closed_early=shaped
                )


def _run_model(
    model: Any,
    tokenizer: Any,
    requests: Sequence[_Request],
    settings: Settings,
    eos: list[int],
    processor: LogitsProcessor,
) -> list[list[int]]:
    """The new tokens of each returned sequence."""
    width = logits_width(model)
    padding = tokenizer.pad_token_id
    inputs = pad_prompts(
        [request.prompt for request in requests],
        padding=padding if padding is not None and 0 <= padding < width else eos[0],
        left=not model.config.is_encoder_decoder,
        device=model.device,
    )
    start = inputs["input_ids"].shape[1]
    if model.config.is_encoder_decoder:
        start = settings.decoder_prompt_length

    def mask_main_model(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # An assistant with its own tokenizer drafts freely, and the main model's masks judge that.
        return processor(input_ids, scores) if scores.shape[1] == width else scores

    has_foreign_assistant = settings["assistant_tokenizer"] is not None
    ours: Any = mask_main_model if has_foreign_assistant else processor
    options = settings.options | {
        "logits_processor": LogitsProcessorList([*(settings["logits_processor"] or ()), ours]),
        "max_new_tokens": requests[0].limit,
        "max_length": None,
        "eos_token_id": eos,
        "pad_token_id": eos[0],  # so that padding can never be read as text
        "return_dict_in_generate": True,
    }
    if has_foreign_assistant or settings["stop_strings"]:
        options["tokenizer"] = tokenizer
    if settings.is_assisted and model.config.is_encoder_decoder:
        # Without this mask, transformers feeds the assistant its whole output again each round, on
        # top of its cache, which spoils the drafts and soon overruns the assistant's positions.
        decoder_prompt = settings["decoder_input_ids"]
        length = 1 if decoder_prompt is None else decoder_prompt.shape[1]
        options.setdefault("decoder_attention_mask", inputs["input_ids"].new_ones(1, length))
    if settings.is_contrastive:
        options |= {
            "custom_generate": partial(contrastive_search, streamer=settings["streamer"]),
            "top_k": settings["top_k"] or _DEFAULT_TOP_K,
            "use_cache": True,
            "cache_implementation": None,  # only the default cache can grow by rows
        }
    output = model.generate(**inputs, **options)

    sequences = output if isinstance(output, torch.Tensor) else output.sequences
    outputs: list[list[int]] = sequences[:, start:].tolist()
    if settings.uses_beams:
        lengths = (output.beam_indices >= 0).sum(dim=1).tolist()
        return [tokens[:length] for tokens, length in zip(outputs, lengths, strict=True)]
    return outputs
