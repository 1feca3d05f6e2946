"""Ways to drive a matcher, and judges of what comes out."""

import json
import random
from functools import cache

import jsonschema
import numpy as np

import constrain

EOS = 256
SINGLE_BYTES = [bytes([byte]) for byte in range(256)]

# Tokens that cross every kind of boundary, as few real ones do.
_CROSSING = r"""
    {" ":" ", "," "} "] "}] }, },{" ]} ]] }}} [[ [{" [" {} [] "" "": ":1,"a": ":1," "a" "a": a" a":
    a","a" ","b"] "a","a"] b":2,"b" \" \\ \n \u \u00 \u0061 \u0061" \ud83d \ude00 \ud83d\ude00
    true false null tr ue, ull} 10 00 25 1, 1] 2} 0.5 .0 e1 e- -1 1,1 1,2] ab abc aa the ing name
    é éé 東 東京" ж 😀 2020 -01 Z" :{ :[ :"a
"""
AWKWARD_TOKENS = [
    *_CROSSING.encode().split(),
    *(b" " + tail for tail in (b'"', b'"a', b"{", b"[", b"1", b"a", b"true", b" ", b"   ", b"}")),
    *(b"\n" + tail for tail in (b" ", b"  ", b"\t", b'  "', b"}", b"\n")),
    *(b'": ', b'": "', b'", "', b",\n", b'",\n', b"}\n"),
    *(
        b"\xe6\x9d",
        b"\xb1\xe4",
        b'\xb1"',
        b"\xf0\x9f",
        b"\x98\x80",
        b"a\xc3",
        b"\xa9a",
        b"\xed\xa0",
    ),
]


@cache
def byte_vocabulary():
    return constrain.Vocabulary([*SINGLE_BYTES, None], eos=[EOS])


@cache
def awkward_vocabulary():
    return constrain.Vocabulary([*SINGLE_BYTES, None, *AWKWARD_TOKENS], eos=[EOS])


def accepts(grammar, text):
    """Whether a grammar over one of the vocabularies above takes the text, byte by byte."""
    tokens = [*text.encode("utf-8", "surrogatepass"), EOS]
    return grammar.matcher().count_valid(tokens) == len(tokens)


def accepts_value(grammar, value):
    return accepts(grammar, json.dumps(value, ensure_ascii=False))


def allowed(matcher, vocabulary):
    mask = constrain.allocate_mask(1, vocabulary)
    matcher.fill_mask(mask, 0)
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))


def allowed_by_accept(matcher, vocabulary):
    """The reference for a mask: every token tried on its own."""
    return [token for token in range(vocabulary.size) if matcher.count_valid((token,))]


@cache
def _structural(vocabulary):
    texts = (vocabulary.decode([vocabulary.eos[0], token]) for token in range(vocabulary.size))
    return np.array([any(mark in text for mark in '"]},') for text in texts])


def walk(grammar, seed, *, max_tokens=None, reserve=False, patience=60, check=None):
    """The tokens of a random document, without its EOS.

    Without a limit, a walk that has run for `patience` tokens prefers tokens that close things, and
    gives None if it has still not ended long after. It fails on a dead end.
    """
    vocabulary = grammar.vocabulary
    generator = random.Random(seed)
    structural = _structural(vocabulary)
    matcher = grammar.matcher(max_tokens=max_tokens, reserve=reserve)
    tokens = []
    while max_tokens is not None or len(tokens) < 10 * patience:
        options = allowed(matcher, vocabulary)
        assert len(options), f"dead end after {vocabulary.decode(tokens)!r}"
        if check:
            check(matcher, options, tokens)
        hurried = max_tokens is None and len(tokens) > patience
        if matcher.is_complete and (hurried or generator.random() < 0.3):
            break
        if generator.random() < (0.9 if hurried else 0.35) and structural[options].any():
            options = options[structural[options]]
        token = int(options[generator.randrange(len(options))])
        assert matcher.accept(token), f"{token} is in the mask after {vocabulary.decode(tokens)!r}"
        if matcher.is_terminated:
            break
        tokens.append(token)
    else:
        return None
    assert max_tokens is None or len(tokens) <= max_tokens
    return tokens


def needed(grammar):
    try:
        grammar.matcher(max_tokens=0)
    except constrain.TokenLimitTooSmall as error:
        return error.needed
    return 0


def stock_validator(schema):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return validator(schema, format_checker=validator.FORMAT_CHECKER)


def check_walks(grammar, seeds, *, stock=None, slack=(None, 0, 1, 20), check=None):
    """Walks with each slack beyond the tokens needed, and validates. Returns the texts."""
    least = needed(grammar)
    texts = []
    for seed in seeds:
        for extra in slack:
            limit = None if extra is None else least + extra
            if (tokens := walk(grammar, seed, max_tokens=limit, check=check)) is None:
                continue
            texts.append(text := grammar.vocabulary.decode(tokens))
            try:
                grammar.validate(text)
            except constrain.InvalidOutput as error:
                raise AssertionError(f"the masks let {text!r} through: {error}") from None
            assert stock is None or stock.is_valid(json.loads(text)), text
    return texts


def mask_equals_accept(vocabulary):
    """A `check` for `walk`."""

    def check(matcher, options, tokens):
        reference = allowed_by_accept(matcher, vocabulary)
        if options.tolist() != reference:
            differing = sorted(set(options.tolist()) ^ set(reference))[:8]
            shown = [(vocabulary.decode([token]), token in reference) for token in differing]
            raise AssertionError(f"after {vocabulary.decode(tokens)!r}, accept says {shown}")

    return check


def is_valid(grammar, text):
    try:
        grammar.validate(text)
    except constrain.InvalidOutput:
        return False
    return True
