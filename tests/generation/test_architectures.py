"""Every kind of model writes what transformers' own loop makes it write, one prompt at a time."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import constrain
from constrain.generation.models.probes import footprint_of
from constrain.vocabulary import shared_vocabulary
from tests.generation.test_answers import slow_probabilities
from tests.support.answer_models import long_only, small_tokenizer
from tests.support.architectures import build, plain_tokens, tiny
from tests.support.serving import serving

ON_OUR_CACHE = [
    *("llama", "mistral", "ministral3", "qwen2", "qwen3", "phi", "phi3", "granite", "smollm3"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text", "olmo2", "olmo3", "glm4", "cohere2"),
    *("gpt2", "gpt_neox", "opt", "starcoder2", "exaone4"),
    *("mixtral", "qwen3_moe", "gpt_oss", "deepseek_v3"),
]
ON_ITS_OWN_CACHE = [
    *("qwen3_5_text", "lfm2", "llama4_text", "mamba", "jamba", "recurrent_gemma", "rwkv"),
    *("bloom", "falcon", "t5", "bart"),
]
# Rows of different lengths, two of one length, and two with a page in common.
PROMPTS = [
    "One:\n",
    "And now a much longer one, with 12 in it and more:\n",
    "Three?\n",
    "And now a much longer one, with 13 too\n",
    "Two:\n",
]
LONG, SHORT, MIDDLING = "[a-z]{9}-abcdefgh-[0-9]{8}-ijklmnop[a-z]{3}", "[a-z]{5}", "[a-z]{15}==ok"
PATTERNS = [LONG, SHORT, MIDDLING, LONG, SHORT]
SCHEMAS = list(map(constrain.Regex, PATTERNS))
LIMIT = 60


def expected_of(model):
    return [plain_tokens(model, *pair, LIMIT) for pair in zip(PROMPTS, SCHEMAS, strict=True)]


def written_by(model):
    """With three places for five prompts, rows join and leave."""
    with constrain.Engine(model, small_tokenizer(), slots=3) as engine:
        results = engine.generate(PROMPTS, SCHEMAS, max_new_tokens=LIMIT)
    return [result.token_ids for result in results]


@pytest.mark.parametrize("kind", ON_OUR_CACHE + ON_ITS_OWN_CACHE)
def test_the_engine_and_the_server(kind):
    model = tiny(kind)
    expected = expected_of(model)

    assert written_by(model) == expected
    assert (footprint_of(model) is not None) is (kind in ON_OUR_CACHE)

    def ask(prompt, pattern):
        fields = {"max_tokens": LIMIT, "temperature": 0, "extra_body": {"guided_regex": pattern}}
        return client.completions.create(model="tiny", prompt=prompt, **fields).choices[0].text

    with serving(small_tokenizer(), model, batch_size=3) as client, ThreadPoolExecutor(5) as pool:
        texts = list(pool.map(ask, PROMPTS, PATTERNS))
    assert texts == list(map(shared_vocabulary(small_tokenizer()).decode, expected))


@long_only
@pytest.mark.parametrize(
    "kind",
    # In transformers, Moshi's window depends on the size of a pass.
    sorted({*transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES} - {"moshi"}),
)
def test_every_architecture_that_can_be_made_small(kind):
    try:
        expected = expected_of(model := build(kind))
    except Exception as error:
        pytest.skip(f"the general sizes do not suit it: {error!r:.80}")
    assert written_by(model) == expected


def test_a_model_that_reads_one_token_at_a_time_gets_no_drafts():
    sizes = {"num_decoder_layers": 1, "decoder_ffn_dim": 32, "num_decoder_attention_heads": 4}
    model = build("prophetnet", is_encoder_decoder=False, **sizes)
    assert written_by(model) == expected_of(model)


LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 4,
    "long_factor": [5.0] * 4,
    "original_max_position_embeddings": 70,
}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 70}),
        ("llama", {"rope_parameters": LONG_ROPE}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
        ("llama4_text", {"floor_scale": 30, "attn_scale": 3.0}),
    ],
)
def test_a_long_row_does_not_change_the_positions_of_short_ones(kind, settings):
    model = build(kind, **settings)
    assert written_by(model) == expected_of(model)


def test_yarn_stretches_the_context():
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    model = build("qwen3", max_position_embeddings=32, rope_parameters=rope)

    assert written_by(model) == expected_of(model)
    with pytest.raises(constrain.LimitExceeded, match="context of 128"):
        constrain.generate(model, small_tokenizer(), "a" * 128, bool)


def test_a_model_that_also_reads_images_uses_our_cache_for_text():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision = sizes | {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    text = tiny("gemma3_text").config.to_dict()
    model = build("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4)

    assert written_by(model) == expected_of(model) and footprint_of(model)


def adapted(kind, name, **settings):
    peft = pytest.importorskip("peft")
    task = "SEQ_2_SEQ_LM" if tiny(kind).config.is_encoder_decoder else "CAUSAL_LM"
    config = getattr(peft, name)(task_type=task, **settings)
    torch.manual_seed(0)
    return peft.get_peft_model(copy.deepcopy(tiny(kind)), config).eval()


@pytest.mark.parametrize("kind", ["llama", "t5"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LoraConfig", {"init_lora_weights": False}),
        ("PromptTuningConfig", {"num_virtual_tokens": 5}),
        ("PrefixTuningConfig", {"num_virtual_tokens": 5}),
    ],
)
def test_adapters(kind, name, settings):
    model, source = adapted(kind, name, **settings), small_tokenizer()
    expected = expected_of(model)

    assert written_by(model) == expected != expected_of(tiny(kind))
    assert (footprint_of(model) is not None) is (kind == "llama" and name == "LoraConfig")
    labels = ["yes", "no", "abc"]
    for prompt, found in zip(
        PROMPTS, constrain.classify(model, source, PROMPTS, labels), strict=True
    ):
        assert found == pytest.approx(slow_probabilities(model, source, prompt, labels), rel=1e-3)


def test_adapter_names_are_for_their_own_call():
    model = adapted("llama", "LoraConfig", init_lora_weights=False)
    task, beside = {"schema": SCHEMAS[0], "max_new_tokens": LIMIT}, []
    with constrain.Engine(model, small_tokenizer()) as engine:

        def meanwhile(tokens, scores):
            if not beside:
                beside.extend(engine.generate(PROMPTS[0], **task))
            return scores

        options = {"adapter_names": ["__base__"], "num_beams": 2}
        [own] = engine.generate(PROMPTS[0], logits_processor=[meanwhile], **task, **options)

        assert beside == engine.generate(PROMPTS[0], **task)
    assert [own] == constrain.generate(
        tiny("llama"), small_tokenizer(), PROMPTS[0], num_beams=2, **task
    )


def test_rows_leave_a_cache_whose_layers_are_on_other_devices(monkeypatch):
    """There is no second device here, so each layer checks that it is left to move the index."""
    monkeypatch.setattr(transformers.cache_utils.DynamicLayer, "batch_select_indices", pytest.fail)
    model, rows = tiny("falcon"), []
    with model.register_forward_hook(lambda *run: rows.append(len(run[2].logits))):
        results = constrain.generate(
            model, small_tokenizer(), PROMPTS, SCHEMAS, max_new_tokens=LIMIT
        )

    assert [result.token_ids for result in results] == expected_of(model)
    assert {5, 3, 2} <= set(rows)


def test_hooks_see_no_probe_and_may_ask_for_a_row_for_each_prompt():
    model, seen = build("llama"), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0].shape))
    for cache in (None, "dynamic"):
        options = {"max_new_tokens": 1, "cache_implementation": cache, "on_limit": "accept"}
        constrain.generate(model, small_tokenizer(), ["ab", "cde"], None, **options)
    assert seen == [(1, 5), (2, 3)]


def test_a_model_that_is_partly_on_the_disk(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "model")
    parts = dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    parts |= {f"model.layers.{layer}": "disk" if layer % 2 else "cpu" for layer in range(4)}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", device_map=parts, offload_folder=tmp_path / "offloaded"
    )
    assert written_by(model) == expected_of(tiny("llama"))
