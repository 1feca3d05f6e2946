"""Drafts save passes of the model, and never change what it writes."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers

import constrain
from constrain.generation.models import pace
from tests.generation.test_generate import Collector
from tests.support.answer_models import (
    T5,
    Copier,
    answer,
    counted_passes,
    small_model,
    small_tokenizer,
)
from tests.support.models import BUNDLED

FORM = {
    "type": "object",
    "properties": {
        "wanted": {"type": "boolean"},
        "colour": {"enum": ["crimson", "violet", "olive green"]},
        "note": {"type": "string", "maxLength": 4},
        "size": {"type": "integer", "minimum": 0, "maximum": 99},
    },
    "required": ["wanted", "colour", "note", "size"],
}
PROMPTS = ["One:", "And now a longer one, with 12 in it:", "Three?"]
SCHEMAS = [FORM, constrain.Regex(r"\d{2}-abcdefgh-\d-ijklmnop[xy]{3}"), BUNDLED["product"]]


@pytest.fixture(autouse=True)
def cheap_positions(monkeypatch):
    """As on a GPU, so that even poor guesses are tried and taken back."""
    monkeypatch.setattr(pace, "_CPU", replace(pace._CPU, pass_cost=500, rows=256))


def both_ways(model, prompts, schemas, **options):
    """The passes with drafts and without, once the results are seen to be the same."""
    options = {"max_new_tokens": 90, "on_limit": "accept", "whitespace": "compact", **options}
    outcomes = []
    for draft in (True, False):
        with counted_passes(model) as passes:
            results = constrain.generate(
                model, small_tokenizer(), prompts, schemas, draft=draft, **options
            )
        outcomes.append((results, len(passes)))
    (drafted, fewer), (plain, more) = outcomes
    assert drafted == plain
    for one, other in zip(drafted, plain, strict=True):
        assert one.confidence == pytest.approx(other.confidence, rel=1e-3)
    return fewer, more


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "seed": 1, "top_p": 0.9, "num_return_sequences": 2},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 4, "min_new_tokens": 9},
        {"canonical_tokens": False},
    ],
)
def test_a_batch_is_the_same_in_fewer_passes(options):
    fewer, more = both_ways(small_model(), PROMPTS, SCHEMAS, **options)
    assert fewer < more


def test_penalties_act_as_they_do_in_the_loop_of_transformers():
    model, source = small_model(), small_tokenizer()
    options = {"max_new_tokens": 90, "repetition_penalty": 1.5, "no_repeat_ngram_size": 4}
    ours = constrain.generate(model, source, PROMPTS, FORM, on_limit="accept", **options)

    for prompt, result in zip(PROMPTS, ours, strict=True):
        processor = constrain.LogitsProcessor(FORM, source, max_new_tokens=90, reserve=True)
        inputs = source(prompt, return_tensors="pt")
        output = model.generate(**inputs, logits_processor=[processor], **options)
        assert source.decode(output[0, inputs.input_ids.shape[1] :], True) == result.text


@pytest.mark.parametrize(
    ("kind", "settings", "has_drafts"),
    [
        ("gpt2", {}, True),
        ("bloom", {}, True),
        ("mistral", {"sliding_window": 5}, True),
        ("t5", T5, True),
        ("mamba", {"state_size": 4}, False),
    ],
)
def test_other_architectures_are_drafted_where_their_cache_allows(kind, settings, has_drafts):
    model = small_model(kind, **settings)
    fewer, more = both_ways(model, PROMPTS[0], SCHEMAS[1])
    assert (fewer < more - 1) is has_drafts
    both_ways(model, PROMPTS[:2], [SCHEMAS[1], constrain.Choice(["abcdef", "ghi"])])


@pytest.mark.parametrize("options", [{"use_cache": False}, {"cache_implementation": "static"}])
def test_without_a_cache_that_can_be_cropped_there_are_no_drafts(options):
    fewer, more = both_ways(small_model(), PROMPTS[0], SCHEMAS[1], **options)
    assert fewer >= more - 1


def test_a_caller_s_cache_holds_no_wrong_guess():
    model, source = small_model(), small_tokenizer()
    cache = transformers.DynamicCache(config=model.config)
    [result] = constrain.generate(model, source, "Go", FORM, max_new_tokens=200, cache=cache)

    whole = model(torch.tensor([source.encode("Go") + result.token_ids])).cache
    kept = cache.layers[0].keys
    assert kept.shape[2] >= 1 + len(result.token_ids)
    assert torch.allclose(kept, whole.layers[0].keys[:, :, : kept.shape[2]])


def test_a_caller_s_processor_sees_each_position_once_and_in_order():
    lengths, copier = [], Copier('{\n  "wanted": true,\n  "colour": "violet",\n  "note": "ab')

    def watcher(input_ids, scores):
        lengths.append(input_ids.shape[1])
        return copier(input_ids, scores)

    result = answer(FORM, watcher)
    assert lengths == list(range(lengths[0], lengths[0] + len(lengths)))
    assert len(lengths) >= len(result.token_ids)


def test_a_streamer_gets_the_same_columns():
    chunks = []
    for draft in (True, False):
        options = {"draft": draft, "streamer": (streamer := Collector()), "on_limit": "accept"}
        constrain.generate(
            small_model(), small_tokenizer(), PROMPTS, SCHEMAS, max_new_tokens=90, **options
        )
        chunks.append(streamer.chunks)
    assert chunks[0] == chunks[1]


def test_sampling_keeps_its_distribution():
    """Counts of whole texts, against probabilities that are worked out token by token."""
    model, source = small_model(initializer_range=0.2), small_tokenizer()
    grammar = constrain.compile_regex("[ab]-[ab]-[ab]", constrain.Vocabulary.from_tokenizer(source))
    prompt, count, temperature = "a-a-a-a-a-a-", 2000, 0.7

    def probability(text):
        tokens, matcher, product = source.encode(prompt), grammar.matcher(), 1.0
        for token in source.encode(text):
            legal = torch.tensor([matcher.count_valid([each]) > 0 for each in range(len(source))])
            logits = model(torch.tensor([tokens])).logits[0, -1].detach() / temperature
            product *= logits.masked_fill(~legal, -torch.inf).softmax(0)[token].item()
            matcher.accept(token)
            tokens.append(token)
        return product

    sampling = {"do_sample": True, "top_k": 0, "temperature": temperature, "seed": 0}
    with counted_passes(model) as passes:
        results = constrain.generate(
            model, source, prompt, grammar, num_return_sequences=count, **sampling
        )

    counts = Counter(result.text for result in results)
    expected = {text: count * probability(text) for text in counts}
    assert len(passes) < count / 20 and len(counts) == 8
    # Seven degrees of freedom pass this once in a thousand times.
    assert sum((counts[text] - mean) ** 2 / mean for text, mean in expected.items()) < 24.3


def test_a_seed_fixes_each_prompt_s_sample_whatever_shares_its_batch():
    def texts(prompts, **options):
        options = {"do_sample": True, "max_new_tokens": 9, "on_limit": "accept", **options}
        results = constrain.generate(small_model(), small_tokenizer(), prompts, str, **options)
        return [result.text for result in results]

    state = torch.get_rng_state()
    first, second, again = texts(["a", "bcd", "a"], seed=5)
    assert texts(["bcd", "a"], seed=5) == [second, first]
    assert first not in (again, *texts("a", seed=6))
    assert texts("a", seed=5, num_beams=2) == texts("a", seed=5, num_beams=2)
    assert torch.equal(state, torch.get_rng_state())
