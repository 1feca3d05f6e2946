"""An engine on a GPU, where its passes are replayed as graphs."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import constrain
from constrain.generation.engine import loop_of
from tests.generation.test_architectures import LIMIT, PROMPTS, SCHEMAS, expected_of
from tests.support.answer_models import counted_passes, small_tokenizer
from tests.support.architectures import build
from tests.support.models import REVIEW, assert_valid

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

DEVICE = "cuda"
SAMPLING = {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2, "on_limit": "accept"}


def on_device(kind, dtype=torch.float32):
    """A short context has few graphs."""
    return build(kind, max_position_embeddings=256).to(DEVICE, dtype)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3_text", "gpt_oss", "qwen3_moe", "lfm2"])
def test_it_writes_what_transformers_does(kind):
    model = on_device(kind)
    with constrain.Engine(model, small_tokenizer(), slots=3) as engine:
        results = engine.generate(PROMPTS, SCHEMAS, max_new_tokens=LIMIT)
    assert [result.token_ids for result in results] == expected_of(model)
    assert torch.rand(1, device=DEVICE).isfinite()  # A failed capture would have broken this.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_graphs_are_replayed_beside_other_threads_that_sample_and_wait(dtype):
    def ask(index):
        torch.rand(9, device=DEVICE).sum().item()
        return engine.generate(f"Review {index}:", REVIEW, max_new_tokens=70, **SAMPLING)[0].text

    model = on_device("llama", dtype)
    with counted_passes(model) as passes, constrain.Engine(model, small_tokenizer()) as engine:
        assert loop_of(engine)._pool._graphs
        passes.clear()
        with ThreadPoolExecutor(64) as pool:
            for text in pool.map(ask, range(256)):
                assert_valid(text, REVIEW)
        assert not passes


def test_generate_never_captures_and_waits_once_in_a_pass(monkeypatch, recwarn):
    model, arguments = on_device("llama"), (small_tokenizer(), ["a", "b"] * 4, REVIEW)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", pytest.fail)
    constrain.generate(model, *arguments, max_new_tokens=70, **SAMPLING)
    warnings.simplefilter("always")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with counted_passes(model) as passes:
            constrain.generate(model, *arguments, max_new_tokens=70, **SAMPLING)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [one for one in recwarn if "synchronizing" in str(one.message)]
    assert len(waits) <= len(passes) + 10  # A call's options are put on the device first.
