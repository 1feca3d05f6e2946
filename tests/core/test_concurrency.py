"""A request's output is the same on 64 threads as alone. CONSTRAIN_LONG=1 runs the full sizes."""

import copy
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest
import torch

import constrain
from tests.support.models import BUNDLED, REVIEW, assert_valid, tiny_model
from tests.support.vocabularies import tokenizer, vocabulary
from tests.support.walks import AWKWARD_TOKENS, EOS, SINGLE_BYTES, needed

LONG = os.environ.get("CONSTRAIN_LONG") == "1"
THREADS = 64
MATCHER_REQUESTS = 100_000 if LONG else 1_000
MIXED_REQUESTS = 1_000_000 if LONG else 1_000
PROCESSOR_REQUESTS = 2_000 if LONG else 64
SCHEMAS = list(BUNDLED.values())


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def together_and_alone(request, count):
    """The threads go first, so that they race to fill the caches."""
    with ThreadPoolExecutor(THREADS) as pool:
        together = list(pool.map(request, range(count)))
    assert together == list(map(request, range(count)))
    return together


def awkward_tokens(source):
    """Tokens with part of a character, an escape or JSON's punctuation."""
    texts = (source.decode([token]) for token in range(source.size))
    return np.array([not set(text).isdisjoint('\ufffd\\"{}[],') for text in texts])


def test_matchers_of_shared_grammars():
    tekken = constrain.Vocabulary.from_tokenizer(tokenizer("tekken"))
    grammars = [constrain.compile(schema, tekken) for schema in SCHEMAS]
    shortest = list(map(needed, grammars))
    awkward = np.packbits(awkward_tokens(tekken), bitorder="little").view(np.uint32)

    def request(seed):
        generator = random.Random(seed)
        kind = seed % len(grammars)
        limit = shortest[kind] + generator.randrange(30)
        matcher = grammars[kind].matcher(max_tokens=limit)
        mask = constrain.allocate_mask(1, tekken)
        output = []
        while len(output) < limit and not matcher.is_terminated:
            matcher.fill_mask(mask, 0)
            words = mask[0].view(np.uint32)
            if generator.random() < 0.6 and (favoured := words & awkward).any():
                words = favoured
            word = int(generator.choice(np.flatnonzero(words != 0)))
            bits = int(words[word])
            output.append(32 * word + generator.choice([b for b in range(32) if bits >> b & 1]))
            assert matcher.accept(output[-1])
        return tekken.decode(output)

    texts = together_and_alone(request, MATCHER_REQUESTS)

    assert len(set(texts)) > MATCHER_REQUESTS // 2
    for seed, text in enumerate(texts):
        assert_valid(text, SCHEMAS[seed % len(SCHEMAS)])


def mixed_grammars(known):
    tools = [{"name": name, "parameters": BUNDLED[name]} for name in ("review", "product")]
    bundled = (files("constrain") / "grammars").iterdir()
    return [
        *(constrain.compile(schema, known) for schema in SCHEMAS),
        *(
            constrain.compile_grammar(file.read_text("utf-8"), known)
            for file in sorted(bundled, key=str)
            if file.name.endswith((".lark", ".gbnf"))
        ),
        *(
            constrain.compile_tools(tools, known, format=format, tool_choice="required")
            for format in ("hermes", "qwen_xml", "pythonic")
        ),
        constrain.compile(REVIEW, known, after="</think>"),
    ]


def test_schemas_grammars_and_tools_that_share_one_cache():
    """The vocabulary is small, so that very many requests can run."""
    known = constrain.Vocabulary([*SINGLE_BYTES, None, *AWKWARD_TOKENS], eos=[EOS])
    grammars = mixed_grammars(known)
    shortest = list(map(needed, grammars))

    def request(seed):
        generator = random.Random(seed)
        kind = seed % len(grammars)
        limit = shortest[kind] + generator.randrange(12)
        matcher = grammars[kind].matcher(max_tokens=limit, reserve=seed % 2)
        mask = constrain.allocate_mask(1, known)
        output = []
        while not matcher.is_terminated:
            matcher.fill_mask(mask, 0)
            # The first allowed token from some place on, or else the very first.
            bits, start = int.from_bytes(mask, "little"), int(generator.random() * known.size)
            bits = bits >> start << start or bits
            output.append((bits & -bits).bit_length() - 1)
            assert matcher.accept(output[-1])
        assert len(output) <= limit + 1
        return known.decode(output)

    texts = together_and_alone(request, MIXED_REQUESTS)

    assert len(set(texts)) > MIXED_REQUESTS // 4
    for seed in range(0, MIXED_REQUESTS, 50 if LONG else 1):
        grammars[seed % len(grammars)].validate(texts[seed])


def test_one_shared_processor():
    tekken, limit = vocabulary("tekken"), 24
    processor = constrain.LogitsProcessor(REVIEW, tokenizer("tekken"), max_new_tokens=limit)
    bias = 3 * torch.from_numpy(awkward_tokens(tekken))

    def request(seed):
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(tekken.size + limit, generator=generator)
        row = torch.full((1, 2 + seed % 3), 2000 + seed % 5)  # many requests share a prompt
        start = row.shape[1]
        for step in range(limit):
            scores = bias + noise[step : step + tekken.size]
            token = processor(row, scores[None]).argmax(dim=1, keepdim=True)
            row = torch.cat([row, token], dim=1)
            if token.item() in tekken.eos:
                break
        return tekken.decode(row[0, start:])

    texts = together_and_alone(request, PROCESSOR_REQUESTS)

    assert len(set(texts)) > PROCESSOR_REQUESTS // 2
    for text in texts:
        assert_valid(text, REVIEW)


def test_generate_beside_threads_that_pad_and_truncate_with_the_same_tokenizer():
    model, source = tiny_model("metaspace-bpe"), copy.deepcopy(tokenizer("metaspace-bpe"))
    schemas = [REVIEW, {"type": "string", "maxLength": 9}]

    def request(seed):
        if seed % 2:
            for _ in range(50):
                source(["name", "value name"], padding="max_length", truncation=True, max_length=3)
            return []
        prompts = ["name value " * (1 + seed % 5), f"answer {seed}"]
        results = constrain.generate(model, source, prompts, schemas, max_new_tokens=36)
        return [result.text for result in results]

    for texts in together_and_alone(request, 24)[::2]:
        for text, schema in zip(texts, schemas, strict=True):
            assert_valid(text, schema)
