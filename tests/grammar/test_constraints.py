"""Constraint objects stand wherever a schema does."""

import pickle
import re

import pytest

import constrain
from constrain.grammar.compiling import compile_continuation
from constrain.vocabulary import byte_vocabulary

BYTES = byte_vocabulary()


def takes(grammar, text):
    """Whether the masks take the text, once final validation is seen to agree."""
    matcher = grammar.matcher()
    taken = all(map(matcher.accept, text.encode())) and matcher.is_complete
    if taken:
        grammar.validate(text)
    else:
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate(text)
    return taken


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        (constrain.Choice(iter(["yes", "no"])), "no", '"no"'),
        (constrain.Regex(r"\d+"), "12", "12 "),
        (re.compile(r"a . b  # free spacing", re.I | re.S | re.X), "A\nB", "a . b"),
        (constrain.Regex(re.compile(r"\w", re.ASCII)), "e", "é"),
        (re.compile(r"\w"), "é", "-"),
    ],
)
def test_a_constraint_compiles_like_a_schema_and_pickles(constraint, good, bad):
    for each in (constraint, pickle.loads(pickle.dumps(constraint))):
        grammar = pickle.loads(pickle.dumps(constrain.compile(each, BYTES, extra_keys=False)))
        assert takes(grammar, good)
        assert not takes(grammar, bad)
        assert not takes(grammar, " " + good)
    assert constrain.compile(constraint, BYTES, after="!").validate("Hm!" + good) == good


@pytest.mark.parametrize("constraint", [constrain.Choice(["a b"]), constrain.Regex("a[ b]+")])
def test_a_continuation_may_open_with_one_space_that_is_not_in_its_value(constraint):
    grammar = pickle.loads(pickle.dumps(compile_continuation(constraint, BYTES)))

    assert [takes(grammar, gap + "a b") for gap in ("", " ", "  ")] == [True, True, False]
    assert grammar.validate(" a b") == grammar.validate("a b") == "a b"


def test_a_grammar_shows_what_it_was_compiled_from():
    shown = "<Grammar compile_choice(['a', 'b'], after='!') for 257 tokens>"
    assert repr(constrain.compile_choice(["a", "b"], BYTES, after="!")) == shown
    assert "compile(<class 'int'>)" in repr(constrain.compile(int, BYTES))
    assert len(repr(constrain.compile({"enum": list(range(999))}, BYTES))) < 300


def test_labels_with_spaces_of_their_own_are_left_as_they_are():
    grammar = compile_continuation(constrain.Choice([" a", "a"]), BYTES)
    assert grammar.validate(" a") == " a"
    assert not takes(grammar, "  a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: constrain.Choice("yes"), "a list of strings"),
        (lambda: constrain.Choice([1, 2]), "a list of strings"),
        (lambda: constrain.Choice(None), "a list of strings"),
        (lambda: constrain.Regex(re.compile(b"a")), "a string, not bytes"),
        (lambda: constrain.compile(["yes", "no"], BYTES), r"constrain\.Choice"),
        (lambda: constrain.compile('["yes", "no"]', BYTES), r"constrain\.Choice"),
        (lambda: constrain.compile(r"\d+", BYTES), r"constrain\.Regex"),
        (lambda: constrain.compile("[A-Z]{3}", BYTES), r"constrain\.Regex"),
    ],
)
def test_a_mistake_points_to_the_right_form(make, message):
    with pytest.raises(constrain.InvalidSchema, match=message):
        make()
