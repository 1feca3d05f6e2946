"""Drawn patterns in many syntaxes, against Python's `re` and the Rust engine inside Pydantic."""

import os
import random
import re
import warnings
from collections import Counter
from contextlib import suppress

import pytest
from pydantic_core import SchemaError, SchemaValidator

from constrain.errors import InvalidSchema, UnsupportedSchema
from constrain.regex.syntax import in_dialect, parse
from constrain.regex.translation import automaton
from constrain.schema.validation.patterns import search

SEEDS = range(40 if os.environ.get("CONSTRAIN_LONG") == "1" else 2)
SHARED_ATOMS = [*"aabkKsi1 -é#.]}", r"\.", r"\-", r"\ ", r"\#", r"\n", r"\a", r"\v", r"\x41"]
SHARED_ATOMS += [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\u00C9", r"\U0001F600", "ſ", "ß", "σ"]
OTHER_ATOMS = [r"\pL", r"\PL", r"\p{Lu}", r"\P{Ll}", r"\p{Greek}", r"\P{Han}", r"\x{e9}", r"\u{6B}"]
OTHER_ATOMS += [r"\h", r"\H", r"\R", r"\N", r"\Qa.\E", r"\141", r"\N{DIGIT ONE}", r"\<", r"\y", "{"]
MEMBERS = [*"abK1_é #^-", "a-z", "A-Z", "0-9", "à-ÿ", r"\]", r"\[", r"\-", r"\n", r"\x41-\x4B"]
MEMBERS += [r"\w", r"\W", r"\d", r"\s", r"\S", r"\U0001F600-\U0001F64F"]
OTHER_MEMBERS = ["[:alpha:]", "[:^digit:]", "[:upper:]", "[:punct:]", "[:space:]", "[:^lower:]"]
OTHER_MEMBERS += [r"\pN", r"\P{Lu}", r"\h", r"\Q]-\E", "[", "[ab]", "&&", "--", "~~", r"\x{3c3}"]
ASSERTIONS = ["^", "$", r"\A", r"\b", r"\B"]
OTHER_ASSERTIONS = [r"\z", r"\Z", "(?i)", "(?-i)", "(?x)", "(?#a)", "(?=a)", r"(?!\w)", "(?<!k)"]
GROUPS = ["(", "(?:", "(?P<NAME>", "(?i:", "(?-i:", "(?s:", "(?m:", "(?x:", "(?is-m:", "(?u:"]
OTHER_GROUPS = ["(?<NAME>", "(?-u:", "(?U:", "(?!", "(?=", "(?>"]
QUANTIFIERS = ["?", "*", "+", "*?", "{2}", "{1,2}", "{0,}", " ?"]
OTHER_QUANTIFIERS = ["{,2}", "{,}", "{1, 2}", "++", "{1}{2}"]
FLAGS = ["", "", "(?i)", "(?i)", "(?s)", "(?m)", "(?x)", "(?u)", "(?iu)", "(?imsx)", "(?ai)"]

PLAIN = "aaabbAKksSiI1 -_.#]\t😀"
LETTERS = "éÉσςΣßẞſ\u212a٣你"
# Python and Rust differ on these, or ECMA-262 differs from both.
DISPUTED = "İı\u0301²\x1c\x85\r\u2028\ufeff、"


def draw_pattern(generator):
    def pick(shared, other):
        return generator.choice(other if generator.random() < 0.12 else shared)

    def term(depth):
        kind = generator.random()
        if kind < 0.12:
            return pick(ASSERTIONS, OTHER_ASSERTIONS)
        if kind < 0.55:
            text = pick(SHARED_ATOMS, OTHER_ATOMS)
        elif kind < 0.8 or not depth:
            members = (pick(MEMBERS, OTHER_MEMBERS) for _ in range(generator.randint(1, 3)))
            text = f"[{generator.choice(['', '', '', '^', '^', ']', '^]'])}{''.join(members)}]"
        else:
            opening = pick(GROUPS, OTHER_GROUPS).replace("NAME", f"n{generator.getrandbits(32)}")
            text = f"{opening}{choice(depth - 1)})"
        return text + (pick(QUANTIFIERS, OTHER_QUANTIFIERS) if generator.random() < 0.35 else "")

    def choice(depth):
        sizes = [generator.randint(1, 3) for _ in range(generator.choice([1, 1, 2]))]
        return "|".join("".join(term(depth) for _ in range(size)) for size in sizes)

    return generator.choice(FLAGS) + generator.choice(["{}", "^(?:{})$"]).format(choice(2))


def draw_text(generator):
    alphabet = generator.choice([PLAIN, PLAIN + "\n\n\n", PLAIN + LETTERS, LETTERS + DISPUTED])
    return "".join(generator.choices(alphabet, k=generator.choice([0, 1, 1, 1, 2, 2, 3, 4])))


def engines_of(pattern):
    """The searches of those engines that read the pattern."""
    engines = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(pattern)
        # `search` skips ahead by the outer flags, and so misses some matches of `(?u:\w)`.
        engines["python"] = lambda text: any(
            compiled.match(text, start) for start in range(len(text) + 1)
        )
    except re.error:
        pass
    with suppress(SchemaError):
        engines["rust"] = SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python
    return engines


def verdicts_of(pattern):
    """A function from a text to "surely", "valid" and "possibly", or None for a refusal."""
    try:
        parsed = parse(pattern)
    except (InvalidSchema, UnsupportedSchema):
        return None
    inner, outer = (
        automaton(parsed, whole=False, outer=outer, max_states=100_000) for outer in (False, True)
    )
    return lambda text: (inner.matches(text), search(pattern, text), outer.matches(text))


def is_undisputed(pattern, text):
    """Whether all dialects, ECMA-262 and PCRE included, read each step of the match alike."""
    if re.search(r"\\[wWdDbB]", pattern) and not re.match(r"\(\?i?u\)", pattern):
        return is_undisputed("", text) and set(text).isdisjoint(LETTERS) and bool(text)
    ends_unclearly = text.endswith("\n") or (not text and r"\B" in pattern)
    return set(text).isdisjoint(DISPUTED) and not ends_unclearly


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_both_engines_where_they_agree(seed):
    generator, seen = random.Random(seed), Counter()
    for _ in range(300):
        pattern = draw_pattern(generator)
        engines, verdicts = engines_of(pattern), verdicts_of(pattern)
        seen["both engines read it"] += len(engines) == 2
        seen["compared"] += len(engines) == 2 and verdicts is not None
        for text in (draw_text(generator) for _ in range(25) if verdicts):
            surely, valid, possibly = verdicts(text)
            assert surely <= valid <= possibly, (pattern, text)
            expected = {engine(text) for engine in engines.values()}
            if len(engines) == 2 and len(expected) == 1:
                seen[verdict := expected.pop()] += 1
                if is_undisputed(pattern, text):
                    assert surely == valid == possibly == verdict, (pattern, text)
                elif parse(pattern).readings[0] != "ecma":
                    assert surely <= verdict <= possibly, (pattern, text)
    assert seen["compared"] > 0.8 * seen["both engines read it"] > 80
    assert min(seen[True], seen[False]) > 300


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("dialect", ["python", "rust"])
def test_a_named_dialect_agrees_with_its_engine(dialect, seed):
    generator, compared = random.Random(f"{dialect}{seed}"), 0
    for _ in range(300):
        pattern = draw_pattern(generator)
        engine = engines_of(pattern).get(dialect)
        if not engine or not (verdicts := verdicts_of(in_dialect(pattern, dialect))):
            continue
        compared += 1
        for text in (draw_text(generator) for _ in range(25)):
            surely, valid, possibly = verdicts(text)
            assert surely <= engine(text) <= possibly, (pattern, text)
            assert surely <= valid <= possibly, (pattern, text)
            # Python's `$` may match before a final newline, and its `\B` in an empty text.
            if dialect == "rust" or text[-1:] not in ("", "\n"):
                assert surely == possibly, (pattern, text)
    assert compared > 100
