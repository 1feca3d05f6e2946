"""What has to be known of a model: its sizes, its endings and its inputs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationMixin

from constrain.integrations.transformers.prompts import Encoded
from constrain.vocabulary import Vocabulary, shared_vocabulary, token_list

WHISPER_OPTIONS = ("language", "task")


def logits_width(model: Any) -> int:
    return int(model.config.get_text_config(decoder=True).vocab_size)


def context_size(config: Any) -> int | None:
    """None for models without one, such as T5 and Mamba."""
    for name in ("max_position_embeddings", "max_seq_len", "max_target_positions"):
        size = getattr(config, name, None)
        if isinstance(size, int) and size > 0:
            return size
    return None


def model_vocabulary(tokenizer: Any, width: int | None, eos: Sequence[int]) -> Vocabulary:
    """The vocabulary that ends on the tokenizer's EOS and on `eos`, as far as the logits go."""
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    if tokenizer is None:
        raise TypeError("a schema needs a tokenizer; only a compiled Grammar can do without")
    ends = {*eos, *token_list(getattr(tokenizer, "eos_token_id", None))} if eos else set()
    reachable = sorted(token for token in ends if width is None or token < width)
    return shared_vocabulary(tokenizer, size=width, eos=reachable or None)


def ending_tokens(vocabularies: Iterable[Vocabulary], width: int) -> list[int]:
    """The model has to stop on every EOS that a mask allows, and on no token that is text there."""
    eos = sorted({token for each in vocabularies for token in each.eos if token < width})
    if not eos:
        raise ValueError(f"the grammar's vocabulary has no EOS among the model's {width} logits")
    return eos


def check_inputs(model: Any, prompts: Sequence[Encoded]) -> None:
    hears = model.main_input_name != "input_ids" and model.config.is_encoder_decoder
    for index, prompt in enumerate(prompts):
        if hears and not prompt.features:
            raise ValueError(
                f"prompt {index} is text, but the model reads {model.main_input_name}; "
                "pass its processor, and an array, an image or a pathlib.Path"
            )
        # The places of an image may have ids past the embeddings.
        embeddings = None if prompt.features else model.get_input_embeddings()
        count = getattr(embeddings, "num_embeddings", None)
        if count is not None and max(prompt.tokens) >= count:
            raise ValueError(
                f"prompt {index} has token {max(prompt.tokens)}, but the model knows only {count} "
                "tokens; is the tokenizer the model's own?"
            )


def is_whisper(model: Any) -> bool:
    return bool(model.config.model_type == "whisper" and model.config.is_encoder_decoder)


def call_generate(model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """`model.generate`, except that Whisper's own, which works in segments, is left out."""
    if not is_whisper(model):
        return model.generate(**inputs, **options)
    options = dict(options)
    config = copy.deepcopy(model.generation_config)
    config.return_timestamps = False
    for name in WHISPER_OPTIONS:
        setattr(config, name, options.pop(name, None) or getattr(config, name, None))
    features = inputs["input_features"]
    # Both finding the language and decoding need the encoder's work.
    with torch.no_grad():
        options["encoder_outputs"] = model.get_encoder()(features)
    if "decoder_input_ids" not in options:
        options["decoder_input_ids"] = model._retrieve_init_tokens(
            None, len(features), config, model.config, features.shape[-1], options
        )
    return GenerationMixin.generate(model, **inputs, **options)
