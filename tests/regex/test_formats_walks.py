"""Random walks through the masks of formats and Python types."""

import json
import random

import numpy as np
import pytest

import constrain
from constrain.regex.formats import FORMATS
from constrain.schema.source import load_schema
from constrain.schema.validation.formats import CHECKERS
from tests.regex.test_formats import EXAMPLES, stock_accepts
from tests.schema.test_python_types import CASES

EOS = 256
VOCABULARY = constrain.Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos=[EOS])


def walks(grammar, count, starts=(b"",)):
    """Each follows a part of one of the starts for as long as it may, and goes on at random."""
    generator = random.Random(0)
    mask = constrain.allocate_mask(1, VOCABULARY)
    for _ in range(count):
        matcher = grammar.matcher(max_tokens=generator.choice([120, 300]))
        start = generator.choice(starts)
        tokens = list(start[: generator.randint(0, min(len(start), 60))])
        del tokens[matcher.count_valid(tokens) :]
        assert all(map(matcher.accept, tokens))
        # Letters and digits are many, so favour whatever else is allowed.
        weights = np.array([1 if chr(byte).isalnum() or byte > 127 else 4 for byte in range(257)])
        while not matcher.is_terminated:
            matcher.fill_mask(mask, 0)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            tokens += generator.choices(allowed.tolist(), weights[allowed])
            assert matcher.accept(tokens[-1])
        yield bytes(tokens[:-1]).decode()


def spell(value):
    return json.dumps(value, ensure_ascii=False).encode()


def allows(grammar, value):
    tokens = [*spell(value), EOS]
    return grammar.matcher().count_valid(tokens) == len(tokens)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_format(name):
    grammar = constrain.compile({"type": "string", "format": name}, VOCABULARY)
    assert bool(grammar.narrowings) == bool(FORMATS[name].narrowing)
    assert all(allows(grammar, example) for example in EXAMPLES[name])
    count = 5 if name.startswith("iri") else 30  # Their stock checker is slow.
    for text in walks(grammar, count, [spell(example) for example in EXAMPLES[name]]):
        assert stock_accepts(name, grammar.validate(text)), text


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_complement_of_a_format(name):
    grammar = constrain.compile({"type": "string", "not": {"format": name}}, VOCABULARY)
    for text in walks(grammar, 20, [spell(example) for example in EXAMPLES[name]]):
        assert not CHECKERS[name](json.loads(text)), text
        assert not stock_accepts(name, json.loads(text)), text


@pytest.mark.parametrize(("kind", "usual"), [case[:2] for case in CASES], ids=lambda x: str(x)[:30])
def test_a_python_type(kind, usual):
    grammar = constrain.compile(kind, VOCABULARY)
    convert = load_schema(kind).convert
    assert allows(grammar, usual)
    for text in walks(grammar, 10, [spell(usual)]):
        assert grammar.validate(text) == convert(text), text
