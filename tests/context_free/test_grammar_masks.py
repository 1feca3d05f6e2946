"""The masks of random grammars, against a brute-force reference."""

import itertools
import os
import random
from functools import cache

import pytest

import constrain
from constrain.schema.validation import matches_whole
from tests.support import vocabularies
from tests.support.grammar_reference import RandomGrammar, texts_up_to
from tests.support.walks import (
    accepts,
    allowed,
    allowed_by_accept,
    byte_vocabulary,
    is_valid,
    needed,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GRAMMARS = 2000 if os.environ.get("CONSTRAIN_LONG") else 60
WORDS = ["a", "b", "é", " ", "aa", "ab", "ba", " a", "b ", "aé", "éb", "aba", "a b", "bbb"]
# The last ones end or begin within a character.
TOKENS = [*(word.encode() for word in WORDS), b"\xc3", b"\xa9", b"a\xc3", b"\xa9b"]
EOS = len(TOKENS)


@cache
def vocabulary(cache_bytes=2**24):
    return constrain.Vocabulary([*TOKENS, None], eos=EOS, cache_bytes=cache_bytes)


def text_of(tokens):
    """An unfinished character can only become é. None if the bytes are no text."""
    data = b"".join(TOKENS[token] for token in tokens)
    try:
        return (data + b"\xa9" * data.endswith(b"\xc3")).decode()
    except UnicodeDecodeError:
        return None


def check_grammar(reference, below, cache_bytes=2**24):
    short = [text for text in texts_up_to(3) if reference.accepts(text)]
    try:
        grammar = constrain.compile_grammar(reference.text, vocabulary(cache_bytes))
    except (constrain.UnsatisfiableSchema, constrain.LimitExceeded):
        assert not short
        assert reference.syntax == "lark" or not reference.begins("")
        return
    assert [text for text in texts_up_to(3) if is_valid(grammar, text)] == short
    if (least := needed(grammar)) > 12:
        return
    for limit in (None, least, least + 1, least + 4):
        matcher, tokens = grammar.matcher(max_tokens=limit), []
        while len(tokens) < (5 if limit is None else limit) and not matcher.is_terminated:
            options = allowed(matcher, grammar.vocabulary).tolist()
            assert options == allowed_by_accept(matcher, grammar.vocabulary)
            if len(tokens) < 5:
                check_mask(reference, matcher, tokens, options, limit)
            tokens.append(options[below(len(options))])
            assert matcher.accept(tokens[-1])
        assert limit is None or matcher.is_complete
        if matcher.is_complete:
            text = grammar.vocabulary.decode(tokens)
            assert reference.accepts(text) and is_valid(grammar, text), text


def check_mask(reference, matcher, tokens, options, limit):
    is_whole = not b"".join(TOKENS[token] for token in tokens).endswith(b"\xc3")
    assert (EOS in options) == (is_whole and reference.accepts(text_of(tokens))), tokens
    for token in range(EOS):
        text = text_of([*tokens, token])
        left = 1000 if limit is None else limit - len(tokens) - 1
        if text is None:
            assert token not in options
        elif reference.syntax == "gbnf" and limit is None:
            assert (token in options) == reference.begins(text), (text, token)
        elif token in options:
            # Whatever is allowed has an ending, and in time.
            after = matcher.fork()
            assert after.accept(token)
            ending = after._ending()
            assert after._cost() <= left and reference.accepts(text_of([*tokens, token, *ending]))
        elif reference.syntax == "gbnf" or limit is None:
            # Whatever can end in time is allowed, counting a token for each byte.
            left -= TOKENS[token].endswith(b"\xc3")
            tails = (tail for tail in texts_up_to(1) if len(tail.encode()) <= left)
            assert not any(reference.accepts(text + tail) for tail in tails), (text, left)


@pytest.mark.parametrize("syntax", ["gbnf", "lark"])
def test_masks_and_validation_equal_the_reference(syntax):
    for seed in range(GRAMMARS):
        below = random.Random(seed).randrange
        reference = RandomGrammar(below, syntax)
        try:
            # With a tiny cache, every step starts from new tables.
            check_grammar(reference, below, 2**12 if seed % 5 == 0 else 2**24)
        except AssertionError as error:
            error.add_note(f"seed {seed}:\n{reference.text}")
            raise


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ('root ::= TagDispatch(("<call>", rest))\nrest ::= "{" [a-z]+ "}"', "So <call>{"),
        ('start: ("select" | "set" | NAME ";")+\nNAME: /[a-zA-Z_]+/\n%ignore " "', "set name; se"),
        ('root ::= ([^.]{1,40} "."?){1,2} "!" root?', "This one is about as long as a line can be"),
    ],
    ids=["free text", "keywords", "counted"],
)
def test_the_mask_equals_accept_where_whole_subtrees_of_a_real_vocabulary_are_taken(text, start):
    known = vocabularies.vocabulary("smollm2")
    matcher = constrain.compile_grammar(text, known).matcher()
    for token in known._encode(start):
        assert allowed(matcher, known).tolist() == allowed_by_accept(matcher, known)
        assert matcher.accept(token)


def counted(below, depth):
    """An expression that reads alike in GBNF and, without its quotes and spaces, as a pattern."""
    kind = below(6 if depth else 1)
    if kind == 0:
        return ('"a"', '"b"', "[ab]", '"a"+', '"b"?')[below(5)]
    if kind < 3:
        return f"({counted(below, depth - 1)}{(' ', ' | ')[kind - 1]}{counted(below, depth - 1)})"
    least = below(3)
    return f"({counted(below, depth - 1)}){{{least},{least + below(4)}}}"


def test_counted_repeats_lose_no_text_with_the_parses_that_have_fewer_left():
    texts = ["".join(one) for size in range(8) for one in itertools.product("ab", repeat=size)]
    for seed in range(GRAMMARS):
        written = counted(random.Random(seed).randrange, 3)
        pattern = written.replace('"', "").replace(" ", "")
        expected = [text for text in texts if matches_whole(pattern, text)]
        grammar = constrain.compile_grammar(f"root ::= {written}", byte_vocabulary())
        assert [text for text in texts if accepts(grammar, text)] == expected, written
        assert [text for text in texts if is_valid(grammar, text)] == expected, written
        automaton = constrain.compile_regex(pattern, byte_vocabulary())
        assert [text for text in texts if accepts(automaton, text)] == expected, written


def test_a_pattern_may_count_words_that_need_no_space_between_them():
    grammar = constrain.compile_regex("([a-z]+ ?){1,2000}", byte_vocabulary())
    assert accepts(grammar, "word " * 2000) and not accepts(grammar, "word " * 2000 + "s")
