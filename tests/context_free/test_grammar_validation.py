"""Final validation takes whatever the masks allowed, however long and ambiguous."""

import os
import random

import pytest

import constrain
from constrain.context_free import validation
from constrain.context_free.validation import parser, recognition
from tests.context_free.test_grammar_masks import EOS, vocabulary
from tests.context_free.test_structural_tags import CASES, document, tag, whole
from tests.support import vocabularies
from tests.support.grammar_reference import RandomGrammar, texts_up_to
from tests.support.walks import allowed, byte_vocabulary, is_valid, needed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONG = os.environ.get("CONSTRAIN_LONG") == "1"


@pytest.fixture
def only_the_parser(monkeypatch):
    monkeypatch.setattr(validation, "recognize", lambda *_: pytest.fail("the core was asked"))


@pytest.fixture
def only_the_core(monkeypatch):
    monkeypatch.setattr(parser, "_WORK", -1)


@pytest.mark.parametrize(
    ("text", "valid", "invalid"),
    [
        ('root ::= (.{1,80} "\\n"?){1,40}', "word " * 640, "word " * 640 + "s"),
        ('root ::= ([a-z]+ " "?){1,500}', "word " * 500, "word " * 500 + "s"),
        ('start: sum\nsum: sum "+" sum | /[0-9]+/', "1+" * 2000 + "1", "1+" * 2000),
        (
            'root ::= root [+*] root | "-" root | root "!" | "(" root ")" | [0-9]+',
            "-(1+23*(4)!)+" * 300 + "1",
            "-(1+23*(4)!)+" * 300 + "1)",
        ),
        ('root ::= root root | "a" |', "a" * 3000, "a" * 3000 + "b"),
    ],
    ids=["lines", "words", "sums", "operators", "pairs"],
)
def test_the_parser_keeps_up_with_ordinary_ambiguity(only_the_parser, text, valid, invalid):
    grammar = constrain.compile_grammar(text, byte_vocabulary())
    assert is_valid(grammar, valid) and not is_valid(grammar, invalid)


def test_the_parser_keeps_up_with_many_arguments(only_the_parser):
    given = whole(tag("<f>", document({"type": "object"}, style="qwen_xml"), "</f>"))
    arguments = "".join(f"<parameter=k{number}>\nv\n</parameter>\n" for number in range(1000))
    assert constrain.compile_structural_tag(given, byte_vocabulary()).validate(
        f"<f>{arguments}</f>"
    )


def test_a_document_may_end_before_its_longest_reading(only_the_parser):
    text = 'start: %json {"type": "integer", "maximum": 500} "34"'
    grammar = constrain.compile_grammar(text, byte_vocabulary())
    assert is_valid(grammar, "134") and is_valid(grammar, "12334")
    assert not is_valid(grammar, "99934")


def test_the_core_judges_what_is_too_ambiguous_for_the_parser():
    grammar = constrain.compile_grammar('root ::= "a" root "a" | "aa"', byte_vocabulary())
    assert is_valid(grammar, "a" * 800) and not is_valid(grammar, "a" * 801)
    with pytest.raises(constrain.InvalidOutput, match=r"column 801, .* found 'b'"):
        grammar.validate("a" * 800 + "b")


def test_running_out_of_time_is_no_verdict(only_the_core, monkeypatch):
    monkeypatch.setattr(recognition, "_SECONDS", -1)
    with pytest.raises(constrain.LimitExceeded):
        constrain.compile_grammar('root ::= "a"', byte_vocabulary()).validate("a")


def random_grammars(syntax, count, **options):
    for seed in range(count):
        reference = RandomGrammar(random.Random(seed).randrange, syntax)
        try:
            yield reference, constrain.compile_grammar(reference.text, vocabulary(), **options)
        except (constrain.UnsatisfiableSchema, constrain.LimitExceeded):
            continue


@pytest.mark.parametrize("syntax", ["gbnf", "lark"])
def test_the_core_equals_the_reference(only_the_core, syntax):
    for reference, grammar in random_grammars(syntax, 1000 if LONG else 30):
        for text in texts_up_to(3):
            assert is_valid(grammar, text) == reference.accepts(text), (reference.text, text)


@pytest.mark.parametrize("name", CASES)
def test_the_core_reads_each_kind_of_tag(only_the_core, name):
    given, valid, invalid = CASES[name]
    grammar = constrain.compile_structural_tag(given, byte_vocabulary())
    assert [text for text in valid + invalid if is_valid(grammar, text)] == valid


def test_the_core_reads_whole_tokens_after_reasoning(only_the_core):
    text = 'start: /(.|\\n)+/ <|im_start|> "!"'
    grammar = constrain.compile_grammar(text, vocabularies.vocabulary("smollm2"), after="</think>")
    assert grammar.validate("So.</think>a<|im_start|>!") == "a<|im_start|>!"
    assert not is_valid(grammar, "So.</think>a!")


@pytest.mark.parametrize("syntax", ["gbnf", "lark"])
def test_long_walks_are_valid_and_both_judges_agree_on_their_like(syntax, monkeypatch):
    generator, longest = random.Random(0), 0
    limits = constrain.Limits(mask_work=3000)
    for reference, grammar in random_grammars(syntax, 1000 if LONG else 60, limits=limits):
        matcher, tokens = grammar.matcher(max_tokens=needed(grammar) + 150), []
        while options := [one for one in allowed(matcher, vocabulary()) if one != EOS]:
            tokens.append(generator.choice(options))
            assert matcher.accept(tokens[-1])
        text = vocabulary().decode(tokens)
        longest = max(longest, len(text))
        assert is_valid(grammar, text), (reference.text, text)
        cut = generator.randrange(12)
        others = [text[:cut], text[:cut] + text[-cut:], text[cut : 3 * cut]]
        verdicts = [is_valid(grammar, other) for other in others]
        with monkeypatch.context() as patch:
            patch.setattr(parser, "_WORK", -1)
            assert [is_valid(grammar, other) for other in others] == verdicts, reference.text
    assert longest > 200
