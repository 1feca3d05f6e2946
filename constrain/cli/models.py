"""Load models and tokenizers by name."""

import sys
from pathlib import Path
from typing import Any

from constrain.cli.terminal import CommandError
from constrain.vocabulary import Vocabulary, token_list


def choose_device(name: str | None) -> str:
    import torch

    device = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        raise CommandError(f"cannot use the device {device}: {_first_line(error)}") from error
    return device


def load_tokenizer(name: str) -> Any:
    import transformers

    try:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot load the tokenizer {name}: {_first_line(error)}") from error


def load_model(name: str, device_name: str | None) -> tuple[Any, Any]:
    """The model and its tokenizer. Code from the model's repository is never run."""
    import torch
    import transformers

    device = choose_device(device_name)
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind: Any = (
            transformers.AutoModelForSeq2SeqLM
            if config.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
        # Most CPUs emulate the half precision that checkpoints are saved in.
        dtype = torch.float32 if device == "cpu" else "auto"
        model = kind.from_pretrained(name, dtype=dtype, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot load the model {name}: {_first_line(error)}") from error
    return model.to(device), load_tokenizer(name)


def load_vocabulary(name: str) -> Vocabulary:
    """That of a `tokenizer.json`, or of a model's name or folder."""
    return Vocabulary.from_tokenizer(Path(name) if Path(name).is_file() else load_tokenizer(name))


def vocabulary_of(model: Any, tokenizer: Any) -> Vocabulary:
    from constrain.generation.inputs.facts import logits_width, model_vocabulary

    eos = token_list(model.generation_config.eos_token_id)
    return model_vocabulary(tokenizer, logits_width(model), eos)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
