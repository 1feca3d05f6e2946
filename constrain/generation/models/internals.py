"""Every use of a private name of transformers, or of the modules of torch.

Any release may change these. `tests/generation/test_internals.py` runs them with the oldest release
of transformers that we allow, and with the newest.
"""

import copy
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch
from transformers import GenerationMixin, LogitsProcessorList, PreTrainedConfig


def with_attention(model: Any, name: str) -> Any:
    """A twin of the model that uses the attention of that name. Other threads may be using it.

    It shares its weights and its hooks with the original, so a hook added later runs in both.
    """
    configs: dict[int, Any] = {}

    def twin_config(config: Any) -> Any:
        if id(config) not in configs:
            twin = configs[id(config)] = copy.copy(config)
            vars(twin)["_attn_implementation_internal"] = name
            for key in config.sub_configs:
                if isinstance(inner := getattr(config, key, None), PreTrainedConfig):
                    vars(twin)[key] = twin_config(inner)
        return configs[id(config)]

    def changes(module: Any) -> dict[str, Any]:
        config = vars(module).get("config")
        return {"config": twin_config(config)} if isinstance(config, PreTrainedConfig) else {}

    return _twin(model, changes)


def without_hooks(model: Any) -> Any:
    """A twin for a probe. A caller's hooks are meant for the caller's passes."""

    def changes(module: Any) -> dict[str, Any]:
        return {"_forward_hooks": {}, "_forward_pre_hooks": {}} if hooks(module) else {}

    return _twin(model, changes)


def with_own_adapter_hooks(model: Any) -> Any:
    """A twin for a call with `adapter_names`, which PEFT gives its layers through hooks."""

    def changes(module: Any) -> dict[str, Any]:
        names = ("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs") * is_adapter(module)
        return {name: copy.copy(vars(module)[name]) for name in names}

    return _twin(model, changes)


def is_adapter(module: torch.nn.Module) -> bool:
    """Whether it is a layer of PEFT. Its class is asked, since asking a module is slow."""
    return hasattr(type(module), "disable_adapters")


def _twin(module: Any, changes: Callable[[Any], dict[str, Any]]) -> Any:
    """Copies only the modules that get other attributes, and those above them."""
    if module is None:
        return None
    children = {name: _twin(child, changes) for name, child in module._modules.items()}
    if not (changed := changes(module)) and children == module._modules:
        return module
    twin = copy.copy(module)
    vars(twin).update(changed, _modules=children)
    if getattr(forward := vars(module).get("forward"), "__self__", None) is module:
        twin.forward = MethodType(forward.__func__, twin)
    return twin


def hooks(module: torch.nn.Module) -> tuple[int, ...]:
    """A number for each, which no other hook ever gets."""
    return *module._forward_hooks, *module._forward_pre_hooks


def own_weights(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    """As `parameters(recurse=False)`, which is many times slower."""
    return [weights for weights in module._parameters.values() if weights is not None]


def write_count(weights: torch.Tensor) -> int:
    """It rises when they are changed in place, but not through `.data` or a fused optimizer."""
    return 0 if weights.is_inference() else weights._version


def read_options(model: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The generation config that `model.generate` would use, and the options left for the model."""
    config, for_model = model._prepare_generation_config(None, **options)
    model._prepare_special_tokens(config, True, device=model.device)
    return config, for_model


def logits_processors(
    model: Any, config: Any, length: int, prompt: torch.Tensor | None, **arguments: Any
) -> LogitsProcessorList:
    """Those that `model.generate` would make for one row, whose output begins after `length`."""
    processors: LogitsProcessorList = model._get_logits_processor(
        generation_config=config,
        input_ids_seq_length=length,
        encoder_input_ids=prompt,
        device=model.device,
        model_kwargs={},
        **arguments,
    )
    return processors


def read_prompts(model: Any, tokens: torch.Tensor, config: Any, kwargs: dict[str, Any]) -> Any:
    """The outputs of the first pass."""
    return model._prefill(tokens, config, kwargs)


def with_one_more_token(model: Any, outputs: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    is_encoder_decoder = model.config.is_encoder_decoder
    return dict(
        model._update_model_kwargs_for_generation(outputs, dict(kwargs), is_encoder_decoder)
    )


def adds_tokens_as_usual(model: Any) -> bool:
    usual = GenerationMixin._update_model_kwargs_for_generation
    return type(model)._update_model_kwargs_for_generation is usual


def with_rows_repeated(
    model: Any, times: int, tokens: torch.Tensor | None, kwargs: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The tokens and the model's other inputs, but not its cache."""
    is_encoder_decoder = model.config.is_encoder_decoder
    tokens, kwargs = model._expand_inputs_for_generation(
        expand_size=times, is_encoder_decoder=is_encoder_decoder, input_ids=tokens, **kwargs
    )
    return tokens, dict(kwargs)


def is_from_caller(cache: Any) -> bool:
    return bool(getattr(cache, "_is_user_defined", False))


def whisper_prompt(model: Any, features: torch.Tensor, config: Any, options: dict[str, Any]) -> Any:
    """The tokens that tell Whisper the language and the task."""
    return model._retrieve_init_tokens(
        None, len(features), config, model.config, features.shape[-1], options
    )
