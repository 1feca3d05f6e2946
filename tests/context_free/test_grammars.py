"""Lark and GBNF: their syntax, their errors, and the whole promise on real grammars."""

import json
import lzma
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files

import pytest

import constrain
from tests.support import vocabularies
from tests.support.walks import (
    accepts,
    allowed,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
    needed,
    walk,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONG = os.environ.get("CONSTRAIN_LONG") == "1"
SUMS = 'start: start "+" start | "(" start ")" | /[0-9]+/'


def bundled(name):
    return (files("constrain") / "grammars" / name).read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "valid", "invalid"),
    [
        ('root ::= root "a" | ', ["", "aa"], ["b"]),
        ('root ::= [^a-c] . "\\x41\\u00e9"{2} # note', ["d\nAéAé"], ["a\nAéAé", "d\nAé"]),
        ('root ::= a{2,} \n a ::= "x" |\n "y"', ["xy", "xyx"], ["x"]),
        ('root ::= [a-z]+ "a"', ["ba", "aa"], ["a", "ab"]),
        ('root ::= Regex("a+", flags="i") Substring("x", "y")', ["Aa", "axy", "ay"], ["ayx"]),
        ('root ::= TagDispatch(("<", b), excludes=("!",))\nb ::= ">"', ["", "a<>b"], ["<a", "!"]),
        ('root ::= ("a" | root root?){0,1}{99999} "b"?', ["", "aab", "abb"], ["c"]),
        ('root ::= ("a" root)?', ["", "a"], ["b"]),
        ("root ::= root?", [""], ["b"]),
        (SUMS, ["1+(22+3)"], ["1+", "()"]),
        ('start: WORD+\n%import common.WORD\n%ignore " "', ["a b", "a b "], [" a", "1"]),
        ('start: "a"i "0".."3"~2..3 ["!"]', ["A01", "a012!"], ["a0", "a04"]),
        ('start: "=" %json {"type": "array", "uniqueItems": true} ";"', ["=[1, 2];"], ["=[1, 1];"]),
        ('start: a "b"\na[lazy]: /.*;/', ["x;b"], ["x;y;b"]),
        ('start: a "b"\na[suffix="END"]: /.*/', ["xENDb"], ["xb", "ENDENDb"]),
        ("start: A\nA: /[a-z]+/ & ~/.*no.*/", ["on"], ["snow", ""]),
        ('start: %regex {"substring_words": "a b c"}', ["a b", "b c"], ["a c"]),
        ('start: list{N}\nlist{x}: x ("," x)* -> items\nN.2: /[0-9]/', ["1,2"], ["1,"]),
        ('start: INT ".." INT | FLOAT\n%import common (INT, FLOAT)', ["1.5"], ["1..2"]),
        ('\ufeffstart: a\r\na: "x"\r\n  | "y"\r\n', ["x", "y"], [""]),
    ],
)
def test_syntax(text, valid, invalid):
    grammar = constrain.compile_grammar(text, awkward_vocabulary())
    for each in valid + invalid:
        assert accepts(grammar, each) == is_valid(grammar, each) == (each in valid), each
    assert check_walks(grammar, [0], slack=(0, 8), check=mask_equals_accept(grammar.vocabulary))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (
            'start: "a"\n  | trem',
            constrain.InvalidSchema,
            "'trem' is not defined .*line 2, column 5, in start",
        ),
        ('root ::= "a', constrain.InvalidSchema, "line 1, column 10"),
        ('start: a\na: "x" a', constrain.UnsatisfiableSchema, "never finish.*line"),
        ("start: A B\nA: /a+/\nB: /a/", constrain.UnsatisfiableSchema, "A.*B"),
        ("start: /ab/ | x start\nx[lazy]: /a*b/", constrain.UnsatisfiableSchema, "lazy.* x "),
        ('start: a\na[stop="x"]: /.*/', constrain.UnsupportedSchema, "stop"),
        ("start: a\na[max_tokens=3]: /.*/", constrain.UnsupportedSchema, "max_tokens"),
        ("%declare A\nstart: A", constrain.UnsupportedSchema, "%declare"),
        ('start: a::0\na::_ : "x"', constrain.UnsupportedSchema, "parametric"),
        ('start: %json {"minimum": "1"}', constrain.InvalidSchema, "line 1.*minimum"),
        ("start: <nothing>", constrain.UnsupportedTokenizer, "<nothing>"),
        ("start: (/b/){2,3}{99999}", constrain.LimitExceeded, "Limits"),
        ("root ::= " + "(" * 5000, constrain.LimitExceeded, "nest"),
        ('root ::= (("a"{9999} root?){9999}){9999}', constrain.LimitExceeded, "grammar_size"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors(text, error, message):
    with pytest.raises(error, match=f"(?i){message}"):
        constrain.compile_grammar(text, byte_vocabulary())


def test_a_terminal_is_still_written_where_a_lazy_one_claims_its_cheapest_word():
    text = "start: a (start | a) /[ab]+/\na[lazy]: /a/"
    grammar = constrain.compile_grammar(text, byte_vocabulary())
    assert needed(grammar) == 3 and accepts(grammar, "aab") and not accepts(grammar, "aaa")
    check_walks(grammar, range(5))


def test_a_whole_token_ends_a_greedy_terminal():
    known = vocabularies.vocabulary("smollm2")
    grammar = constrain.compile_grammar('start: /(.|\\n)+/ <|im_start|> "!"', known)
    tokens = walk(grammar, 0, max_tokens=9)
    assert tokens[-2] == known._special["<|im_start|>"]
    assert grammar.validate(grammar.vocabulary.decode(tokens)).endswith("<|im_start|>!")


WILDLY_AMBIGUOUS = [
    'root ::= "é" | "b" | root | c | " "* c "a" | "  "\nc ::= (root root " ")* "    "',
    'root ::= "a" | "b" | root{999} (root{2,3} root)? root | ("é " | " " root)+',
]


@pytest.mark.parametrize("cache_bytes", [2**26, 2**12], ids=["kept", "rebuilt"])
@pytest.mark.parametrize("text", WILDLY_AMBIGUOUS, ids=["nested", "counted"])
def test_a_wildly_ambiguous_grammar_runs_out_of_work_and_still_ends_valid(text, cache_bytes):
    known = constrain.Vocabulary(
        awkward_vocabulary()._spelling.tokens, eos=256, cache_bytes=cache_bytes
    )
    grammar = constrain.compile_grammar(text, known, limits=constrain.Limits(mask_work=300))
    partial = []
    texts = check_walks(
        grammar,
        range(4),
        slack=(0, 6, 12),
        check=lambda matcher, *_: partial.append(matcher.mask_is_partial),
    )
    assert len(texts) == 12 and any(partial)


@pytest.mark.parametrize("cache_bytes", [2**26, 2**12], ids=["kept", "rebuilt"])
def test_a_long_walk_through_a_wildly_ambiguous_grammar_ends_in_time(cache_bytes):
    known = constrain.Vocabulary(
        awkward_vocabulary()._spelling.tokens, eos=256, cache_bytes=cache_bytes
    )
    limits = constrain.Limits(mask_work=300)
    grammar = constrain.compile_grammar(WILDLY_AMBIGUOUS[0], known, limits=limits)
    for seed in range(8):
        generator, matcher, tokens = random.Random(seed), grammar.matcher(max_tokens=90), []
        while options := [token for token in allowed(matcher, known) if token != 256]:
            tokens.append(generator.choice(options))
            assert matcher.accept(tokens[-1])
        assert matcher.is_complete and matcher.accept(256)
        grammar.validate(known.decode(tokens))
        matcher.rollback(2)
        assert matcher.count_valid([tokens[-1], 256]) == 2


def test_a_token_that_ends_within_a_character_which_only_a_longer_token_finishes():
    known = constrain.Vocabulary([b"\xc3", b"\xa9a", None], eos=2)
    grammar = constrain.compile_grammar('root ::= "éa"', known)
    assert check_walks(grammar, [0], check=mask_equals_accept(known)) == ["éa"] * 4


def test_a_mask_from_the_cache_is_the_one_that_was_built():
    """Masks of SQL unite many large sets, so most are stored as changes to an earlier one."""
    known = vocabularies.vocabulary("smollm2")
    grammar = constrain.compile_grammar(bundled("sqlite_select.lark") + "\n// from cold", known)

    def masks():
        seen = []
        for seed in range(6):
            walk(grammar, seed, max_tokens=40, check=lambda _, mask, __: seen.append(mask.tolist()))
        return seen

    assert masks() == masks()


def test_validation_says_where_a_text_leaves_the_grammar():
    with pytest.raises(
        constrain.InvalidOutput, match=r'column 5, expected "\)" or "\+", but found \'x\''
    ):
        constrain.compile_grammar(SUMS, byte_vocabulary()).validate("(1+2x")


@pytest.mark.parametrize("family", vocabularies.FAMILIES)
def test_every_tokenizer_family(family):
    known = vocabularies.vocabulary(family)
    for name in ("arithmetic.lark", "sqlite_select.lark"):
        assert check_walks(constrain.compile_grammar(bundled(name), known), [0], slack=(0, 12))


def test_rollback_forks_forced_tokens_pickles_and_reasoning():
    known = vocabularies.vocabulary("smollm2")
    grammar = constrain.compile(
        constrain.ContextFree('start: "The total is " sum\n' + SUMS.replace("start", "sum")),
        known,
        after="</think>",
    )
    grammar = pickle.loads(pickle.dumps(grammar))
    tokens = walk(grammar, 0, max_tokens=30)
    assert grammar.validate(known.decode(tokens)).startswith("The total is ")
    matcher, masks = grammar.matcher(max_tokens=30), []
    for token in tokens:
        masks.append((matcher.fork(), allowed(matcher, known).tolist()))
        assert matcher.accept(token)
    for fork, mask in reversed(masks):
        matcher.rollback(1)
        assert allowed(matcher, known).tolist() == allowed(fork, known).tolist() == mask
    assert all(map(matcher.accept, known._encode("</think>The")))
    assert known.decode(matcher.forced_tokens()) == " total is"


def test_threads_get_what_they_get_alone():
    def compiled(cache_bytes):
        known = constrain.Vocabulary(
            awkward_vocabulary()._spelling.tokens, eos=256, cache_bytes=cache_bytes
        )
        return constrain.compile_grammar(bundled("sqlite_select.lark"), known)

    alone, shared = compiled(2**26), compiled(2**21)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda seed: walk(shared, seed, max_tokens=50), range(32)))
    assert together == [walk(alone, seed, max_tokens=50) for seed in range(32)]


def corpus(folder):
    with lzma.open(folder / "grammars.jsonl.xz") as lines:
        return [json.loads(line) for line in lines]


def compiled_case(case, known):
    if case["syntax"] == "structural_tag":
        return constrain.compile_structural_tag(case["grammar"], known)
    return constrain.compile_grammar(case["grammar"], known, syntax=case["syntax"])


@pytest.mark.parametrize(
    ("syntaxes", "share"), [(("lark", "gbnf"), 0.95), (("structural_tag",), 0.9)]
)
def test_the_corpus(shared_data, syntaxes, share):
    cases, misses = [case for case in corpus(shared_data) if case["syntax"] in syntaxes], []
    for case in cases:
        try:
            grammar = compiled_case(case, byte_vocabulary())
        except (constrain.UnsupportedSchema, constrain.UnsupportedTokenizer):
            misses.append(case)
            continue
        for text in case["reject"]:
            assert not accepts(grammar, text), (case["id"], text)
            # As with any schema, validation takes other spellings of a valid value.
            assert "%json" in case["grammar"] or not is_valid(grammar, text), (case["id"], text)
        if not all(accepts(grammar, text) and is_valid(grammar, text) for text in case["accept"]):
            misses.append(case)
    print(f"{len(cases) - len(misses)} of {len(cases)} pass; not {[case['id'] for case in misses]}")
    assert len(misses) <= (1 - share) * len(cases) and not any(case.get("timed") for case in misses)


def outside_judges(case):
    """Each makes a function that says whether another engine takes a text."""
    import lark
    import llguidance
    import xgrammar

    def by_xgrammar():
        read = xgrammar.Grammar.from_ebnf
        compiled = xgrammar.GrammarCompiler(
            xgrammar.TokenizerInfo([]), max_threads=1
        ).compile_grammar(read(case["grammar"]))

        def takes(text):
            matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
            return matcher.accept_string(text) and matcher.is_completed()

        return takes

    def by_llguidance():
        def takes(text):
            matcher = llguidance.LLMatcher(
                llguidance.LLTokenizer("byte"), case["grammar"], log_level=0
            )
            return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

        return takes

    def by_lark():
        parser = lark.Lark(case["grammar"], lexer="dynamic_complete")
        return lambda text: parser.parse(text) is not None

    return [by_llguidance, by_lark] if case["syntax"] == "lark" else [by_xgrammar]


@pytest.mark.parametrize("shard", range(4))
def test_another_parser_takes_every_walk_through_the_corpus(shared_data, shard):
    pytest.importorskip("xgrammar", reason="`make test-long` installs the other engines")
    cases = [case for case in corpus(shared_data) if case["syntax"] != "structural_tag"]
    refused, walked = [], 0
    for case in cases[shard :: 4 if LONG else 40]:
        try:
            grammar = compiled_case(case, vocabularies.vocabulary("smollm2"))
        except constrain.ConstrainError:
            continue
        if needed(grammar) > 2000:
            continue
        texts = set(
            check_walks(grammar, random.Random(shard).sample(range(999), 2), slack=(0, 1, 5, 30))
        )
        walked += len(texts)
        for make in outside_judges(case):
            with suppress(Exception):  # It cannot read the grammar.
                takes = make() if texts else None
                texts = {text for text in texts if not takes(text)}
        refused += [(case["id"], min(texts, key=len)[:200])] if texts else []
    print(f"{walked} passed to the judges")
    assert walked and not refused, refused


def test_a_token_is_refused_without_a_mask():
    grammar = constrain.compile_grammar(SUMS + "\n// from cold", awkward_vocabulary())
    assert not grammar.matcher(max_tokens=9).accept(ord("+"))
    assert grammar._automaton.masks_computed == 0
