"""Our cache gives a model's own logits, however its rows are cut into passes."""

import functools
import logging
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import constrain
from constrain.generation import engine
from constrain.generation.loop.loop import Loop
from constrain.generation.models import graphs
from constrain.generation.models.attention import CachedModel
from constrain.generation.models.layout import Block, Piece, Shape, lay_out, smallest_shape
from constrain.generation.models.pages import PAGE_TOKENS, Lease, Pages, numbers
from tests.generation.test_architectures import (
    LIMIT,
    PROMPTS,
    SCHEMAS,
    adapted,
    expected_of,
    written_by,
)
from tests.support.answer_models import counted_passes, small_tokenizer
from tests.support.architectures import build, plain_tokens, tiny

SHAPES = {
    "exact": lambda pieces: smallest_shape(pieces, 8, is_rounded=False),
    "rounded": lambda pieces: smallest_shape(pieces, 64, is_rounded=True),
    "padded": lambda pieces: Shape(1024, 1024, (Block(80, 16, 1024),)),
}


@pytest.mark.parametrize("shape_of", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", ["llama", "gpt_oss", "gemma2"])
@torch.no_grad()
def test_any_pieces_give_the_logits_of_a_plain_pass(kind, shape_of):
    model, draw = tiny(kind), random.Random(0)
    texts = [numbers(draw.choices(range(1, 250), k=length)) for length in (700, 40, 3, 90)]
    expected = [model(torch.tensor([text])).logits[0] for text in texts]
    pages = draw.sample(range(1, 201), 200)
    cached, starts = CachedModel(model, 200), [0] * 4
    cached.forward(torch.zeros(sum((shape := SHAPES["padded"](())).sizes), dtype=int), shape)
    for store in cached.stores:
        store[0].by_token.fill_(torch.nan), store[1].by_token.fill_(torch.nan)

    while rows := [row for row in range(4) if starts[row] < len(texts[row])]:
        pieces, wanted = [], []
        for row in draw.sample(rows, draw.randint(1, len(rows))):
            start, count = starts[row], draw.choice([1, 3, 17] if row else [1, 300])
            right, wrong = texts[row][start : start + count], numbers([9] * draw.randrange(3))
            own_pages = numbers(pages[50 * row : 50 * row + 50])
            pieces.append(Piece(right + wrong, start, own_pages, len(right + wrong)))
            wanted += [*expected[row][start : start + count], *[None] * len(wrong)]
            starts[row] += len(right)
        shape = shape_of(pieces)
        logits = cached.forward(torch.from_numpy(lay_out(pieces, shape)), shape)
        pairs = [pair for pair in zip(logits, wanted, strict=False) if pair[1] is not None]
        torch.testing.assert_close(*map(torch.stack, zip(*pairs, strict=True)), rtol=0, atol=2e-3)


def test_pages_are_shared_only_between_equal_beginnings_and_none_is_lost():
    draw, pages, held = random.Random(0), Pages(12), []
    written = {}  # by page: all tokens up to its end, when it was written

    for _ in range(3000):
        tokens = [token for token in draw.choices([1, 2], k=4) for _ in range(PAGE_TOKENS)]
        tokens = numbers(tokens[: draw.randint(1, 64)])
        while held and (pages.available < 4 or draw.random() < 0.3):
            pages.release(held.pop(draw.randrange(len(held)))[0])
        if draw.random() < 0.01:
            pages.forget()
        pages.adopt(lease := Lease(), tokens)
        assert lease.read < len(tokens)
        adopted = len(lease.pages)
        pages.extend(lease, len(tokens))
        for index in range(adopted, len(lease.pages)):
            written[lease.pages[index]] = tokens[: (index + 1) * PAGE_TOKENS]
        lease.read = len(tokens)
        pages.file(lease, tokens)
        held.append((lease, tokens))
        for lease, tokens in held:
            for index, page in enumerate(lease.pages):
                assert written[page] == tokens[: (index + 1) * PAGE_TOKENS]

    for lease, _ in held:
        pages.release(lease)
    assert pages.available == 12


@pytest.fixture
def capturing(monkeypatch):
    """Engines capture on the CPU too. It gives a list that gains an entry at each replay."""

    def traced(work):
        """As a CUDA graph does, it repeats the operations on the same tensors, and no Python."""
        graph = functools.cache(make_fx(work))
        return lambda: replays.append(graph()())

    prepare, replays = Loop.prepare, []
    monkeypatch.setattr(engine.Loop, "prepare", lambda loop, capture: prepare(loop, traced))
    monkeypatch.setattr(graphs, "_TOKENS", (16, 64))
    return replays


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_replayed_passes_write_the_same(kind, capturing):
    model = build(kind, max_position_embeddings=256)
    assert written_by(model) == expected_of(model)
    assert len(capturing) > 15


def test_a_model_that_waits_for_its_device_is_not_captured(capturing, caplog):
    model = build("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    with caplog.at_level(logging.WARNING):
        assert written_by(model) == expected_of(model)
    assert "without CUDA graphs: it waits" in caplog.text and not capturing


def negate(model):
    model.get_input_embeddings().weight.data.neg_()


def train(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.3, fused=True)
    model(input_ids=(tokens := torch.arange(30)[None]), labels=tokens).loss.backward()
    optimizer.step()


def scale(model):
    for layer in model.modules():
        if hasattr(layer, "set_scale"):
            layer.set_scale("default", 0.1)


@pytest.mark.parametrize(
    "change",
    [
        negate,
        train,
        scale,
        lambda model: model.merge_adapter(),
        lambda model: model.disable_adapter_layers(),
        lambda model: model.double(),
    ],
)
def test_an_engine_follows_its_model_between_calls(change, capturing):
    model = adapted("llama", "LoraConfig", init_lora_weights=False)
    with constrain.Engine(model, small_tokenizer(), slots=1, cache_tokens=256) as running:
        running.generate(PROMPTS[1], SCHEMAS[0], max_new_tokens=LIMIT)
        change(model)
        [result] = running.generate(PROMPTS[1], SCHEMAS[0], max_new_tokens=LIMIT)
    assert result.token_ids == plain_tokens(model, PROMPTS[1], SCHEMAS[0], LIMIT)


def test_an_engine_notices_a_hook_that_takes_the_place_of_another():
    model = build("llama")
    with constrain.Engine(model, small_tokenizer()) as running:
        for hook in (lambda *run: run[2] * 2, lambda *run: -run[2]):
            with model.get_input_embeddings().register_forward_hook(hook):
                [result] = running.generate(PROMPTS[1], SCHEMAS[0], max_new_tokens=LIMIT)
                assert result.token_ids == plain_tokens(model, PROMPTS[1], SCHEMAS[0], LIMIT)


def test_an_engine_that_was_made_in_inference_mode(capturing):
    model = build("llama", max_position_embeddings=256)
    with torch.inference_mode():
        written = written_by(model)
    assert written == expected_of(model) and capturing


def test_a_hook_that_is_added_after_the_capture_is_run(capturing):
    model = build("llama", max_position_embeddings=256)
    with constrain.Engine(model, small_tokenizer()) as running:
        for _ in range(2):
            with counted_passes(model) as passes:
                running.generate("a\n", constrain.Regex("[a-d]{9}"), draft=False)
            assert len(passes) >= 9
            replays = len(capturing)
            running.generate("a\n", bool)
            assert len(capturing) > replays


@pytest.mark.parametrize("slots", [1, 32, 64, 256])
def test_a_graph_fits_every_pass_over_short_rows_and_there_are_few(slots):
    shapes = graphs.graph_shapes(slots, 512, 8192)
    assert len(shapes) < 130
    for rows in range(1, slots + 1):
        lanes = rows + 1536 // 16 * (rows < slots)
        assert any(
            shape.tokens >= min(16 * rows, 512) + 1536 * (rows < slots)
            and shape.blocks[0].lanes >= lanes
            for shape in shapes
        )
