"""Concurrent batched generation on a GPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import constrain
from tests.support.models import BUNDLED, REVIEW, assert_valid, decoding_modes, tiny_model
from tests.support.vocabularies import tokenizer

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

DEVICE = "cuda"
FAMILY = "llama3"  # It needs no download.
SCHEMAS = list(BUNDLED.values())


def test_the_server():
    from tests.support.serving import TOOLS, outcome, serving, text_of

    model = copy.deepcopy(tiny_model("metaspace-bpe", context=2048)).to(DEVICE)
    with serving(model=model) as client, ThreadPoolExecutor(8) as pool:
        fields = {"guided_json": REVIEW, "top_p": 0.9, "frequency_penalty": 1}
        for text in pool.map(lambda seed: text_of(client, seed=seed, **fields), range(32)):
            assert_valid(text, REVIEW)
        assert outcome(
            client, tools=TOOLS, tool_choice="required", max_tokens=90
        ).message.tool_calls
        with (
            model.lm_head.register_forward_hook(lambda _, inputs, logits: logits * torch.nan),
            pytest.raises(Exception, match="NaN"),
        ):
            text_of(client)
        assert_valid(text_of(client, guided_json=REVIEW), REVIEW)


def on_own_streams(task, count):
    def run(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            return task(index)

    torch.cuda.synchronize()
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(run, range(count)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_concurrent_batches_are_valid_in_every_mode(dtype):
    model, source = copy.deepcopy(tiny_model(FAMILY)).to(DEVICE, dtype), tokenizer(FAMILY)
    modes = [mode for mode in decoding_modes(source).values() if "assistant_model" not in mode]
    prompts = ["Say it " * (index + 1) for index in range(len(SCHEMAS))]
    torch.manual_seed(0)

    def task(index):
        options = modes[index % len(modes)]
        return constrain.generate(model, source, prompts, SCHEMAS, max_new_tokens=60, **options)

    for results in on_own_streams(task, 2 * len(modes)):
        for result in results:
            assert_valid(result.text, SCHEMAS[result.prompt_index])


def test_a_shared_processor_gives_each_thread_its_sequential_output():
    model, source = copy.deepcopy(tiny_model(FAMILY)).to(DEVICE), tokenizer(FAMILY)
    processor = constrain.LogitsProcessor(SCHEMAS, source, max_new_tokens=60, model=model)

    def task(index):
        prompts = torch.arange(4 * len(SCHEMAS), device=DEVICE).view(-1, 4) + 100 * (index + 1)
        output = model.generate(prompts, logits_processor=[processor], max_new_tokens=60)
        return output[:, 4:].tolist()

    together = on_own_streams(task, 16)

    assert together == [task(index) for index in range(16)]
    for rows in together:
        for row, schema in zip(rows, SCHEMAS, strict=True):
            assert_valid(source.decode(row, skip_special_tokens=True), schema)


def test_a_step_waits_for_the_device_only_to_read_the_tokens():
    source = tokenizer(FAMILY)
    processor = constrain.LogitsProcessor(REVIEW, source, max_new_tokens=200).for_call()
    scores = torch.zeros(4, len(source), device=DEVICE)
    rows = torch.ones(4, 1, dtype=torch.long)  # on the host, which takes the one wait away
    processor(rows, scores)  # compiles the kernel and allocates its buffers
    for _ in range(10):
        torch.cuda.set_sync_debug_mode("error")
        try:
            masked = processor(rows, scores)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert masked.isfinite().any(dim=1).all()
        rows = torch.cat([rows, masked.argmax(dim=1, keepdim=True).cpu()], dim=1)
