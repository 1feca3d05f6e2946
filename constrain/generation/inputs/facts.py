"""What has to be known of a model: its sizes, its endings and its inputs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from constrain.generation.inputs.faults import AboutPrompt
from constrain.generation.inputs.prompts import Encoded
from constrain.vocabulary import Vocabulary, shared_vocabulary, token_list

WHISPER_OPTIONS = ("language", "task")
_ORIGINAL_CONTEXT = "original_max_position_embeddings"


def logits_width(model: Any) -> int:
    return int(model.config.get_text_config(decoder=True).vocab_size)


def context_size(config: Any) -> int | None:
    """None for models without one, such as T5 and Mamba."""
    for name in ("max_position_embeddings", "max_seq_len", "max_target_positions"):
        size = getattr(config, name, None)
        if isinstance(size, int) and size > 0:
            # YaRN stretches the context, but its configs often go on naming the original one.
            stretched = (
                int((rope.get("factor") or 1) * rope.get(_ORIGINAL_CONTEXT, size))
                for rope in _ropes(config)
                if rope.get("rope_type") == "yarn"
            )
            return max(size, min(stretched, default=0))
    return None


def decoder_context(model: Any) -> int | None:
    """How many tokens of the caller's the decoder has room for."""
    size = context_size(model.config.get_text_config(decoder=True))
    return size and size - virtual_tokens(model)


def turning_point(model: Any) -> float:
    """Once any row of a pass is longer than this, the model treats all of its rows differently.

    LongRoPE then changes its frequencies, and Llama 4 the temperature of its attention.
    """
    config = model.config.get_text_config(decoder=True)
    ropes = (rope for rope in _ropes(config) if rope.get("rope_type") == "longrope")
    points = [rope[_ORIGINAL_CONTEXT] for rope in ropes]
    if getattr(config, "attn_temperature_tuning", False):
        points.append(config.floor_scale - 1)
    return min(points, default=math.inf)


def _ropes(config: Any) -> Iterator[Mapping[str, Any]]:
    """The settings of the rotary positions, which may differ by the type of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    yield settings
    yield from (inner for inner in settings.values() if isinstance(inner, Mapping))


def virtual_tokens(model: Any) -> int:
    """How many PEFT's prompt tuning or prefix tuning puts before each prompt."""
    config = getattr(model, "active_peft_config", None)
    return int(config.num_virtual_tokens) if config and config.is_prompt_learning else 0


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


def check_input(model: Any, prompt: Encoded, index: int) -> None:
    hears = model.main_input_name != "input_ids" and model.config.is_encoder_decoder
    if hears and not prompt.features:
        raise ValueError(
            AboutPrompt(
                index,
                f" is text, but the model reads {model.main_input_name}; "
                "pass its processor, and an array, an image or a pathlib.Path",
            )
        )
    # The places of an image may have ids past the embeddings.
    embeddings = None if prompt.features else model.get_input_embeddings()
    count = getattr(embeddings, "num_embeddings", None)
    if count is not None and max(prompt.tokens) >= count:
        raise ValueError(
            AboutPrompt(
                index,
                f" has token {max(prompt.tokens)}, but the model knows only {count} "
                "tokens; is the tokenizer the model's own?",
            )
        )


def is_whisper(model: Any) -> bool:
    return bool(model.config.model_type == "whisper" and model.config.is_encoder_decoder)
