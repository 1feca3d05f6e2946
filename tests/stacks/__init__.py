"""Support for the tests that need another project's package."""

import importlib.util
import os
import re

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1},
        "age": {"type": "integer", "minimum": 0, "maximum": 130},
        "tags": {"type": "array", "items": {"enum": ["a", "é", "b c"]}, "uniqueItems": True},
    },
    "required": ["name", "age", "tags"],
}


def require(package, target):
    """Skip the calling module without the package, unless it was meant to be installed."""
    if importlib.util.find_spec(package) is None:
        reason = f"needs {package}, which `make {target}` installs"
        if os.environ.get("CONSTRAIN_NO_SKIP"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


def save_small_model(folder, *markers):
    """The configuration and tokenizer of a reasoning model with 330 logits. It has no weights."""
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=310,
        special_tokens=["<|end|>", "<|turn|>", "<|other|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    lines = ['{"name": "Ann", "age": 30, "tags": ["a", "é"]} yes no maybe true false null']
    backend.train_from_iterator(lines, trainer)
    backend.add_tokens(["<think>", "</think>", "<tool_call>", *markers])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
    tokenizer.save_pretrained(folder)
    transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"], vocab_size=330, bos_token_id=None, eos_token_id=0
    ).save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=[0, 1]).save_pretrained(folder)
    return tokenizer


def tokenizer_for_parsers(*folders):
    """All bytes, and a token for each marker that the sources name, so that any parser starts."""
    import tokenizers
    import transformers

    sources = "".join(path.read_text() for one in folders for path in sorted(one.rglob("*.py")))
    markers = re.findall(r"""["'](<[^<>\s"'{}()\\]{2,40}>|\[/?[A-Z_]{4,}\]|<\|"\|>)["']""", sources)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = tokenizers.models.BPE({one: token for token, one in enumerate(alphabet)}, [])
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(["<|the end|>"])
    backend.add_tokens(sorted(set(markers)))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|the end|>")
