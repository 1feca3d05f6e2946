"""A terminal with a lazy quantifier has the texts that Python's `re` would match to their end."""

import random
import re
from itertools import product

import pytest

import constrain
from constrain.regex.syntax import in_dialect, parse
from constrain.regex.translation import first_match_automaton
from tests.support.walks import (
    accepts,
    awkward_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
)

TEXTS = ["".join(letters) for size in range(6) for letters in product("abc", repeat=size)]


def pattern_of(generator, depth):
    """It never matches the empty text, on whose repeats engines differ."""
    parts = [generator.choice(["a", "b", "c", ".", "[ab]"])]
    for _ in range(generator.randrange(3) if depth else 0):
        inner = "|".join(pattern_of(generator, depth - 1) for _ in range(generator.randint(1, 2)))
        quantifier = generator.choice(
            ["", "*", "+", "?", "{1,2}", "*?", "*?", "+?", "??", "{0,2}?"]
        )
        look = generator.choice([*[""] * 8, "(?!a)", "(?=b.)", "(?<!a)", "(?!c.*a)"])
        parts.insert(generator.randint(0, len(parts)), f"(?:{inner}){quantifier}{look}")
    return "".join(parts)


def test_the_automaton_agrees_with_re():
    generator = random.Random(0)
    for _ in range(400):
        source = pattern_of(generator, 2)
        dfa, reference = (
            first_match_automaton(parse(in_dialect(source, "python")), 10**5),
            re.compile(source),
        )
        for text in TEXTS:
            match = reference.match(text)
            assert dfa.matches(text) == bool(match and match.end() == len(text)), (source, text)


@pytest.mark.filterwarnings("ignore:a look-around")
@pytest.mark.parametrize(
    ("terminal", "valid", "invalid"),
    [
        (r'/".*?"/', ['"a"', '"a";"b"'], ['"a"b"']),
        (r'/(?U)".*"/', ['"a";""'], ['"a"b"']),
        (r'"/*" /(.|\n)*?/ "*/"', ["/* a\n**/;/**/"], ["/* a */ b */"]),
        (r'/"(?:\\.|.)*?"/', [r'"a\"b";"\\"'], [r'"\\" x "']),
        (r"""/'.*?'/ | /\'\'\'.*?\'\'\'/""".replace("\\", ""), ["'''a'b''';'c'"], ["'a'b'"]),
        (
            '"\\"" BODY "\\""\nBODY: ANY /(?<!\\\\)(\\\\\\\\)*?/\nANY: /.*?/',
            [r'"a\"";"\\"'],
            ['"a"b"'],
        ),
        (r"/<.+?>/ & /[<a>]+/", ["<>>;<a>"], ["<b>", "<a>a>"]),
    ],
)
def test_a_terminal_ends_at_its_first_match(terminal, valid, invalid):
    grammar = constrain.compile_grammar(f'start: T (";" T)*\nT: {terminal}', awkward_vocabulary())
    assert all(accepts(grammar, text) and is_valid(grammar, text) for text in valid)
    assert not any(accepts(grammar, text) or is_valid(grammar, text) for text in invalid)
    assert check_walks(grammar, [0], slack=(0, 9), check=mask_equals_accept(grammar.vocabulary))


def test_an_ignored_comment_does_not_swallow_the_code_after_it():
    text = 'start: "f(" /".*?"/ ")" ";"\n%ignore /\\/\\*.*?\\*\\//s'
    grammar = constrain.compile_grammar(text, awkward_vocabulary())
    assert accepts(grammar, 'f(/* a */"b"/*\n*/);') and not grammar.warnings
    assert not accepts(grammar, 'f(/* a */ c */"b");')


def test_a_lazy_quantifier_that_would_match_nothing_reads_on_with_a_warning():
    with pytest.warns(UserWarning, match="lazy quantifier.*line 1"):
        grammar = constrain.compile_grammar('start: /[a-z]*?/ "!"', awkward_vocabulary())
    assert accepts(grammar, "abc!")
