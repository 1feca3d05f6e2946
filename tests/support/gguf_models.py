"""Write Llama models of transformers as GGUF files."""

import json

import gguf
import numpy as np
import sentencepiece
import torch
import transformers

from tests.stacks import SMOLLM2
from tests.support.vocabularies import SENTENCEPIECE_FILE


def write_smollm2(path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    ids = range(len(tokenizer))
    special = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    _finish(writer, transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2))


def write_random_model(path):
    """Mistral's SentencePiece vocabulary, markers for reasoning, and weights that mean nothing."""
    source = sentencepiece.SentencePieceProcessor(model_file=str(SENTENCEPIECE_FILE))
    kinds = gguf.TokenType
    tests = {kinds.CONTROL: source.is_control, kinds.UNKNOWN: source.is_unknown}
    tests[kinds.BYTE] = source.is_byte
    entries = [
        (
            source.id_to_piece(token),
            source.get_score(token),
            next((kind for kind, test in tests.items() if test(token)), kinds.NORMAL),
        )
        for token in range(source.get_piece_size())
    ]
    entries += [("</think>", 0.0, kinds.USER_DEFINED), ("[/THINK]", 0.0, kinds.CONTROL)]
    pieces, scores, types = zip(*entries, strict=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    config = transformers.LlamaConfig(
        vocab_size=len(pieces),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    _finish(writer, transformers.LlamaForCausalLM(config))


def _finish(writer, model):
    config = model.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        if "q_proj" in name or "k_proj" in name:
            # Rotary positions pair a head's two halves in transformers, and neighbours here.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.transpose(0, 2, 1, 3).reshape(values.shape)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)),
            values.astype(np.float16 if values.ndim == 2 else np.float32),
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
