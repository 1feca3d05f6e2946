"""A small random model of any architecture, and what transformers' own loop makes it write."""

import functools
import inspect

import torch
import transformers

import constrain
from tests.support.answer_models import small_tokenizer

# Each config gets those that it has a field for. Windows and caps are small enough to matter.
_SIZES = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "embed_dim", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["intermediate_size", "ffn_dim", "ffn_hidden_size", "d_ff", "dff"], 32),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 16),
    **dict.fromkeys(["intermediate_size_mlp", "shared_intermediate_size"], 16),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "expert_ffn_hidden_size"], 16),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 4),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(
        ["num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"], 4
    ),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "global_head_dim", "v_head_dim", "d_kv"], 8),
    **dict.fromkeys(["qk_nope_head_dim", "qk_rope_head_dim", "kv_lora_rank", "q_lora_rank"], 8),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "mamba_d_state"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "rotary_dim"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["num_experts_per_tok", "num_key_value_heads", "moe_topk", "moe_k"], 2),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace"], 1),
    **dict.fromkeys(["sliding_window", "attention_chunk_size", "window_size"], 24),
    **dict.fromkeys(["initializer_range", "init_std"], 0.25),
    **dict.fromkeys(["use_sliding_window", "is_decoder"], True),
    "max_window_layers": 2,
    "hidden_size_per_layer_input": 8,
    "attn_logit_softcapping": 2.0,
    "query_pre_attn_scalar": 8,
    "num_kv_shared_layers": 0,
    "state_size": 4,
    "floor_scale": 80,
    "mamba_n_heads": 8,
    "mamba_chunk_size": 8,
}
_MIXED = ["sliding_attention", "full_attention"] * 2
_OWN_SETTINGS = {
    "bart": {"is_decoder": False, "forced_eos_token_id": None},
    "t5": {"is_decoder": False, "decoder_start_token_id": 0, "num_layers": 2},
    "gemma3_text": {"layer_types": _MIXED},
    "gemma3n_text": {"layer_types": _MIXED, "num_kv_shared_layers": 2, "laurel_rank": 4},
    "gemma4_text": {"layer_types": _MIXED, "num_kv_shared_layers": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mamba2": {"num_heads": 8, "n_groups": 1, "chunk_size": 8},
    "recurrent_gemma": {"lru_width": 32},
}


@functools.cache
def tiny(kind):
    """In float32. It is shared between tests: change only a copy."""
    return build(kind)


def build(kind, **settings):
    config_class = transformers.CONFIG_MAPPING[kind]
    fields, size = inspect.signature(config_class).parameters, len(small_tokenizer())
    sizes = _SIZES | {"vocab_size": size, "vocab_size_per_layer_input": size}
    sizes = {name: value for name, value in sizes.items() if name in fields}
    if "kv_lora_rank" in fields:  # Latent attention has a key head for each head.
        sizes["num_key_value_heads"] = 4
    tokens = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
    config = config_class(**sizes | tokens | _OWN_SETTINGS.get(kind, {}) | settings)
    auto = transformers.AutoModelForSeq2SeqLM
    auto = auto if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        assert auto.from_config(config).num_parameters() < 10**7, "some size is still large"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto.from_config(config).eval().float()


def plain_tokens(model, prompt, schema, limit, **options):
    """The reference: one prompt in `model.generate`, under the logits processor."""
    source = small_tokenizer()
    processor = constrain.LogitsProcessor(schema, source, max_new_tokens=limit, reserve=True)
    inputs = source(prompt, return_tensors="pt", return_token_type_ids=False).to(model.device)
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=limit, **options)
    start = 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1]
    return [token for token in output[0, start:].tolist() if token != source.eos_token_id]
