"""Models and schemas for the tests of generation."""

import functools
import json
from importlib.resources import files

import jsonschema
import torch
import transformers

from tests.support.vocabularies import tokenizer, vocabulary

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The models are too small to gain from threads, and test processes share the cores.
torch.set_num_threads(1)

BUNDLED = {
    file.name.removesuffix(".json"): json.loads(file.read_bytes())
    for file in sorted((files("constrain") / "grammars").iterdir(), key=str)
    if file.name.endswith(".json")
}
REVIEW = BUNDLED["review"]


def assert_valid(text, schema):
    """The opinion of stock `jsonschema`, which owes nothing to this package."""
    kind = jsonschema.Draft202012Validator
    kind(schema, format_checker=kind.FORMAT_CHECKER).validate(json.loads(text))


def _seeded(kind, config, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return kind(config).eval()


@functools.cache
def tiny_model(family, *, seed=0, extra_logits=0, context=512):
    """A random Llama for a tokenizer family. It is shared between tests: change only a copy."""
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer(family)) + extra_logits,
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=context,
        initializer_range=0.5,
        bos_token_id=None,
        eos_token_id=vocabulary(family).eos[0],
    )
    return _seeded(transformers.LlamaForCausalLM, config, seed)


@functools.cache
def tiny_gpt2(family, *, context):
    """Its positions are a table, so a step past the context raises."""
    eos = vocabulary(family).eos[0]
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer(family)),
        n_embd=8,
        n_layer=1,
        n_head=2,
        n_positions=context,
        initializer_range=0.5,
        bos_token_id=eos,
        eos_token_id=eos,
    )
    return _seeded(transformers.GPT2LMHeadModel, config, 0)


@functools.cache
def tiny_encoder_decoder(family, *, seed=0):
    """A random BART that, like the real one, forces BOS first and EOS last."""
    source = tokenizer(family)
    config = transformers.BartConfig(
        vocab_size=len(source),
        d_model=8,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        max_position_embeddings=128,
        init_std=0.5,
        bos_token_id=source.bos_token_id,
        eos_token_id=source.eos_token_id,
        pad_token_id=source.pad_token_id,
        decoder_start_token_id=source.eos_token_id,
    )
    model = _seeded(transformers.BartForConditionalGeneration, config, seed)
    model.generation_config.forced_bos_token_id = source.bos_token_id
    model.generation_config.forced_eos_token_id = source.eos_token_id
    return model


@functools.cache
def smollm2():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)


def decoding_modes(source):
    """Options of `generate` by name. Assistants are added where the model is known."""
    punctuation = [source.encode(text, add_special_tokens=False)[-1:] for text in '"},']
    bans = {
        "repetition_penalty": 1.8,
        "no_repeat_ngram_size": 1,
        "min_new_tokens": 8,
        "bad_words_ids": [tokens for tokens in punctuation if tokens],
    }
    sampling = {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 1.5}
    return {
        "greedy": {},
        "sampling": {**sampling, "num_return_sequences": 2},
        "uniform": {"do_sample": True, "top_k": 0, "temperature": 1e8},
        "beams": {"num_beams": 3, "num_return_sequences": 3},
        "beam sampling": {"num_beams": 2, "num_return_sequences": 2, "do_sample": True},
        "bans": bans,
        "everything": {**bans, **sampling, "num_beams": 2, "remove_invalid_values": True},
        "contrastive": {"penalty_alpha": 0.6, "top_k": 4},
        "prompt lookup": {"prompt_lookup_num_tokens": 4},
        "assistant": {"assistant_model": None},
        "sampled assistant": {"assistant_model": None, "do_sample": True},
    }
