"""Patterns against `regress`, Python's `re` and `interegular`."""

import itertools
import random
import re

import interegular
import pytest
import regress

import constrain
from tests.support import vocabularies
from tests.support.walks import accepts, accepts_value, byte_vocabulary, check_walks

TEXTS = ["".join(one) for size in range(5) for one in itertools.product("ab1 ", repeat=size)]


def draw_pattern(generator, depth, *, assertions):
    def part():
        return draw_pattern(generator, depth - 1, assertions=assertions)

    if depth == 0:
        atoms = ["a", "b", "1", " ", ".", "[ab]", "[^a]", r"\d", r"\w", r"\W", r"\s", "[a-z1]"]
        checks = ["^", "$", r"\b", r"\B", "(?<=a)", "(?<![ab])", "(?<=^a)"]
        return generator.choice(atoms + checks if assertions else atoms)
    # No loop can match the empty text, since `regress` runs out of memory on some that do.
    forms = ["{}{}", "{}{}{}", "(?:{}|{})", "(?:{}.)*", "(?:.{})+", "({})?", "(?:{}.){{1,2}}", "{}"]
    form = generator.choice([*forms, "(?={}){}", "(?!{}){}"] if assertions else forms)
    return form.format(part(), part(), part())


@pytest.mark.parametrize("seed", range(60))
def test_whole_patterns_agree_with_interegular_and_regress(seed):
    pattern = draw_pattern(random.Random(seed), 3, assertions=False)
    grammar = constrain.compile_regex(pattern, byte_vocabulary())
    machine = interegular.parse_pattern(pattern).to_fsm()
    whole = regress.Regex(f"^(?:{pattern})$", "u")
    for text in TEXTS:
        expected = whole.find(text) is not None
        assert accepts(grammar, text) == expected == machine.accepts(text), (pattern, text)


@pytest.mark.parametrize("seed", range(150))
def test_searches_and_their_complements_agree_with_regress(seed):
    pattern = draw_pattern(random.Random(seed), 2, assertions=True)
    search = regress.Regex(pattern, "u")
    for negated in False, True:
        schema = {"not": {"pattern": pattern}} if negated else {"pattern": pattern}
        grammar = constrain.compile({"anyOf": [{"const": 0}, schema]}, byte_vocabulary())
        for text in TEXTS[1:]:
            expected = (search.find(text) is not None) != negated
            assert accepts_value(grammar, text) == expected, (pattern, negated, text)


@pytest.mark.parametrize(
    "pattern", [r"^\w$", r"^\W$", r"^\d$", r"^\S$", r"^\s$", "^.$", "^a$", r"a\b"]
)
def test_only_what_both_dialects_accept_is_generated(pattern):
    texts = ["a", "é", "٣", "\r", "\u2028", "\ufeff", "\x1c", "\x85", "a\n", "aé", "-", " ", "1"]
    for negated in False, True:
        schema = {"not": {"pattern": pattern}} if negated else {"pattern": pattern}
        grammar = constrain.compile(schema, byte_vocabulary())
        for text in texts:
            verdicts = regress.Regex(pattern, "u").find(text), re.search(pattern, text)
            expected = all((verdict is not None) != negated for verdict in verdicts)
            assert accepts_value(grammar, text) == expected, (negated, text)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (r"\p{Lu}\P{L}", ["Ж1", "A "], ["ж1", "AB"]),
        (r"\p{Script=Greek}+", ["αβ"], ["ab"]),
        (r"\u{1F600}\uD83D\uDE01", ["😀😁"], ["😀"]),
        (r"[\w-.]+\:\x41\cJ", ["a-.:A\n"], ["a,:A\n"]),
        (r"(?<year>\d{2})a{2}?}", ["12aa}"], ["12a}"]),
        ('"\\\\\n', ['"\\\n'], ['\\"\\\\\\n']),
    ],
)
def test_syntax(pattern, matching, others):
    grammar = constrain.compile_regex(pattern, byte_vocabulary())
    assert [text for text in matching + others if accepts(grammar, text)] == matching
    assert check_walks(grammar, range(3))


@pytest.mark.parametrize(
    ("pattern", "error", "cause"),
    [
        (r"(a)\1", constrain.UnsupportedSchema, "back-reference"),
        (r"(?<x>a)\k<x>", constrain.UnsupportedSchema, "back-reference"),
        ("(?<n>a)(?<n>b)", constrain.UnsupportedSchema, "two groups"),
        ("(a", constrain.InvalidSchema, "never closed"),
        ("[a", constrain.InvalidSchema, "never closed"),
        ("a)", constrain.InvalidSchema, "closes nothing"),
        ("a**", constrain.InvalidSchema, "nothing to repeat"),
        ("[b-a]", constrain.InvalidSchema, "out of order"),
        ("(?%a)", constrain.InvalidSchema, "unknown kind of group"),
    ],
)
def test_refusals_name_the_cause_and_the_place(pattern, error, cause):
    with pytest.raises(error, match=cause) as caught:
        constrain.compile({"items": {"pattern": pattern}}, byte_vocabulary())
    assert caught.value.pointer == "/items/pattern"


@pytest.mark.parametrize("family", ["smollm2", "sentencepiece"])
def test_bare_text_with_real_vocabularies(family):
    vocabulary = vocabularies.vocabulary(family)
    for pattern in r"[A-Z][a-z]+( \d{1,3})?", "[а-я]{3}|東.", r'"[^"]*"', "a*":
        assert check_walks(constrain.compile_regex(pattern, vocabulary), range(3))
    choices = ["yes", "yes, but", "нет", "a\nb", '"']
    texts = check_walks(constrain.compile_choice(choices, vocabulary), range(40), slack=(None,))
    assert set(texts) == set(choices)
