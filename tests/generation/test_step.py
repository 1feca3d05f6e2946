"""The step from logits to tokens, beside slow references, and what it asks of a device."""

import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import constrain
from constrain.generation.inputs.prompts import Encoded
from constrain.generation.loop.penalties import penalize
from constrain.generation.loop.positions import Positions
from constrain.generation.loop.resting import Rests
from constrain.generation.loop.rows import Caller, Row, Sampling
from constrain.generation.loop.sampling import sample
from constrain.generation.loop.scores import Ranking, padded
from constrain.generation.loop.step import take_steps
from constrain.generation.models.graphs import Waits
from constrain.generation.models.pages import numbers
from constrain.vocabulary import byte_vocabulary
from tests.support.answer_models import counted_passes, small_tokenizer
from tests.support.architectures import tiny
from tests.support.models import REVIEW


def make_row(prompt=(1,), matcher=None, seed=0, **rules):
    caller = Caller(eos=[256], deliver=lambda news: None, **rules)
    prompt = Encoded(list(prompt))
    return Row(caller=caller, prompt=prompt, limit=99, seed=seed, matcher=matcher, drafter=None)


def step(rows, drafts, logits):
    take_steps(rows, drafts, logits, Rests())
    return [row.steps for row in rows]


def test_each_row_gets_a_legal_token_by_its_own_rules():
    grammar = constrain.compile_choice(["a", "b"], byte_vocabulary())
    logits = torch.zeros(5, 257)
    logits[:, ord("z")], logits[:, ord("b")], logits[3], logits[4] = 9, 1, torch.nan, -torch.inf
    rows = [
        make_row(matcher=grammar.matcher()),
        make_row(matcher=grammar.matcher(), bias=(numbers([97]), [5.0])),
        make_row(),
        make_row(matcher=grammar.matcher(), sampling=Sampling(temperature=1)),
        make_row(matcher=grammar.matcher()),
    ]

    steps = [own for [own] in step(rows, [[]] * 5, logits)]

    assert bytes(one.token for one in steps[:3]) == b"baz"
    assert [one.had_nan for one in steps] == [False, False, False, True, False]
    assert [one.banned_favourite for one in steps[:3]] == [ord("z"), ord("z"), None]
    assert bytes(list(steps[0].likeliest)) == b"ba"
    chances = [math.exp(steps[index].log_probability) for index in (0, 3, 4)]
    assert chances == pytest.approx([math.e / (1 + math.e), 0.5, 0.5])
    assert all(row.matcher.is_complete for row in rows if row.matcher)


@pytest.mark.parametrize("width", [5, 128, 700, 9000])
def test_a_ranking_is_argmax_and_topk(width):
    generator = torch.Generator().manual_seed(width)
    logits = torch.randn(9, width, generator=generator)
    logits[:3] = logits[:3].round()  # many ties
    logits[3, 2:] = -torch.inf
    ranking, count = Ranking(padded(logits)), min(20, width)
    scores, tokens = (each[:, :count] for each in ranking.top(20))

    assert torch.equal(ranking.best_token[:, 0], logits.argmax(dim=1))
    assert torch.equal(scores, logits.topk(count).values)
    assert torch.equal(ranking.scores.gather(1, tokens), scores)


def test_penalties_count_the_draft_before_each_position():
    draw = random.Random(0)
    rows, drafts = [], []
    for _ in range(40):
        penalties = [draw.choice([1, 0.5, 1.7]), draw.choice([0, 0.4]), draw.choice([0, -0.3])]
        bias = draw.choice([None, (numbers([3, 7]), [2.0, -1.0])])
        prompt = draw.choices(range(9), k=draw.randint(1, 6))
        row = make_row(prompt, sampling=Sampling(0, 0, 1, 0, *penalties), bias=bias)
        row.steps += (output := draw.choices(range(9), k=draw.randrange(4)))
        row.tokens.extend(output)
        rows.append(row)
        drafts.append(draw.choices(range(9), k=draw.randrange(4)))
    positions = Positions(rows, drafts)
    logits = torch.randn(len(positions.owners), 9, generator=torch.Generator().manual_seed(0))
    scores = padded(logits)

    penalize(scores, positions)

    expected = logits.tolist()
    for own, owner, offset in zip(expected, positions.owners, positions.offsets, strict=True):
        row, rules = rows[owner], rows[owner].caller.sampling
        text = [*row.tokens, *drafts[owner][:offset]]
        for token in set(text):
            own[token] *= rules.repetition_penalty ** (1 if own[token] < 0 else -1)
        for token, count in Counter(text[row.start :]).items():
            own[token] -= rules.presence_penalty + count * rules.frequency_penalty
        for token, amount in zip(*row.caller.bias or ((), ()), strict=True):
            own[token] += amount
    torch.testing.assert_close(scores[:, :9], torch.tensor(expected))


SAMPLINGS = [
    Sampling(1),
    Sampling(0.6, top_k=7),
    Sampling(1.5, top_p=0.8),
    Sampling(1, min_p=0.1),
    Sampling(2, top_k=12, top_p=0.9, min_p=0.2),
    Sampling(1, top_p=0),
]


def warped(logits, sampling):
    """transformers' own distribution."""
    warpers = [transformers.TemperatureLogitsWarper(float(sampling.temperature))]
    warpers += [transformers.TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    warpers += [transformers.TopPLogitsWarper(sampling.top_p)]
    warpers += [transformers.MinPLogitsWarper(sampling.min_p)]
    return transformers.LogitsProcessorList(warpers)(None, logits[None])[0].softmax(0)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("varied", ["seed", "position"])
def test_sampling_has_the_distribution_of_transformers(sampling, varied):
    generator, count = torch.Generator().manual_seed(1), 4000
    logits = torch.full((3200,), -torch.inf)
    # Some share a block, and some do not.
    logits[[*range(120, 132), *range(300, 3200, 250)]] = torch.randn(24, generator=generator)
    rows = [make_row(seed=seed, sampling=sampling) for seed in range(count)]
    positions = Positions(rows, [[]] * count)
    if varied == "position":
        positions = Positions(rows[:1], [[0] * (count - 1)])

    tokens = sample(Ranking(padded(logits.expand(count, -1))), positions)[:, 0]

    expected, counts = warped(logits, sampling) * count, tokens.bincount(minlength=len(logits))
    assert torch.equal(counts > 0, expected > 0)
    # Even with 23 degrees of freedom, chance passes this once in 10,000 times.
    assert ((counts - expected) ** 2 / expected)[expected > 0].sum() < 57


def test_a_sample_does_not_depend_on_the_options_of_other_rows():
    logits = torch.randn(60, 3000, generator=torch.Generator().manual_seed(0))
    options = [*SAMPLINGS, Sampling(), Sampling(1e-60), Sampling(math.inf), Sampling(1, 10**9)]
    rows = [make_row(seed=seed, sampling=options[seed % len(options)]) for seed in range(60)]

    def tokens(rows, logits):
        return sample(Ranking(padded(logits)), Positions(rows, [[]] * len(rows)))[:, 0].tolist()

    alone = [tokens([row], own[None])[0] for row, own in zip(rows, logits, strict=True)]
    assert tokens(rows, logits) == alone
    assert alone[6::10] + alone[7::10] == logits[np.r_[6:60:10, 7:60:10]].argmax(dim=1).tolist()


class Operations(Waits):
    count = 0

    def __torch_dispatch__(self, *arguments):
        self.count += 1
        return super().__torch_dispatch__(*arguments)


def watched(kind, rows, on_start=lambda: None):
    """The operations of a call, and its passes."""
    options = {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2, "on_limit": "accept"}
    prompts, model = [f"Review {index}:" for index in range(rows)], tiny(kind)
    constrain.generate(model, small_tokenizer(), "For the probe", bool)
    operations, started = Operations(), []

    def start(*arguments):  # What comes before the first pass is done once for a call.
        if not started:
            on_start()
            started.append(operations.__enter__())

    with counted_passes(model) as passes, model.register_forward_pre_hook(start):
        constrain.generate(model, small_tokenizer(), prompts, REVIEW, max_new_tokens=70, **options)
    operations.__exit__(None, None, None)
    return operations, len(passes)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3_text", "gpt_oss", "qwen3_moe"])
def test_a_pass_waits_for_the_device_only_to_read_its_table(kind, monkeypatch):
    def noting(read):
        return lambda *arguments, **options: reads.append(read) or read(*arguments, **options)

    reads = []
    for name in ("numpy", "tolist", "cpu", "__array__"):
        monkeypatch.setattr(torch.Tensor, name, noting(getattr(torch.Tensor, name)))

    operations, passes = watched(kind, 5, on_start=reads.clear)

    assert operations.found == []
    assert len(reads) == passes


def test_many_rows_take_hardly_more_operations_than_two():
    (few, few_passes), (many, many_passes) = watched("llama", 2), watched("llama", 48)
    assert many.count / many_passes <= 1.2 * few.count / few_passes
