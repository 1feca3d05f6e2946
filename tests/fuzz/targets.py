"""What the fuzzer runs. A target fails on any error but a `ConstrainError`, and on its oracles."""

import json
from contextlib import suppress
from dataclasses import replace

import constrain
from constrain.replies.calls.formats import FORMATS
from constrain.schema.rewriting import standard_copy
from constrain.schema.validation import Validator
from tests.context_free.test_grammar_masks import check_grammar
from tests.support.grammar_reference import RandomGrammar
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    accepts,
    accepts_value,
    allowed,
    allowed_by_accept,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    needed,
)

# Low limits keep each run short, and take the fuzzer to the code that enforces them.
LIMITS = constrain.Limits(pattern_states=1000, work=100_000, alternatives=40)
LONGEST_WALK = 100
# ECMA-262 and Python read these alike.
PLAIN_CHARACTERS = 'ab1 -z"\\A_{'


def is_valid(validate, text):
    try:
        validate(text)
    except constrain.InvalidOutput:
        return False
    return True


def compiled(compile, *arguments, limits=LIMITS, **options):
    with suppress(constrain.ConstrainError):
        return compile(*arguments, limits=limits, **options)


def walks_end_valid(grammar, seed):
    with suppress(constrain.LimitExceeded, constrain.UnsupportedTokenizer):
        if needed(grammar) <= LONGEST_WALK:
            check_walks(grammar, [seed], slack=(0, 12))


def pattern(draw):
    """The automata of a pattern and of its complement agree with final validation."""
    source = draw.pattern(malformed=draw.one_in(2))
    texts = ["".join(draw.several(lambda: draw.choice(PLAIN_CHARACTERS), 5, 1)) for _ in range(6)]
    draw.note(source, texts)
    if grammar := compiled(constrain.compile_regex, source, byte_vocabulary()):
        for text in texts:
            assert accepts(grammar, text) == is_valid(grammar.validate, text), (source, text)
        walks_end_valid(grammar, draw.below(256))

    search = {"not": {"pattern": source}} if draw.one_in(2) else {"pattern": source}
    document = {"type": "string", "minLength": draw.below(3), **search}
    if grammar := compiled(constrain.compile, document, byte_vocabulary()):
        for text in map(json.dumps, texts):
            assert accepts(grammar, text) == is_valid(grammar.validate, text), (document, text)
        walks_end_valid(grammar, draw.below(256))


def schema(draw):
    """A grammar takes no invalid value, and unless it is narrowed, every valid one."""
    document = draw.schema()
    values = [draw.value() for _ in range(4)]
    draw.note(document, values)
    try:
        grammar = constrain.compile(document, byte_vocabulary(), key_order="any", limits=LIMITS)
    except constrain.UnsatisfiableSchema:
        # The validator may meet a fault in a part that the compiler had no need to read.
        with suppress(constrain.InvalidSchema):
            validate = Validator(*standard_copy(document, None)).validate
            assert not any(is_valid(validate, json.dumps(value)) for value in values), document
        return
    except constrain.ConstrainError:
        return
    for value in values:
        if accepts_value(grammar, value):
            grammar.validate(json.dumps(value))
        elif not grammar.narrowings and r"\\B" not in repr(document):  # Dialects differ on "".
            with suppress(constrain.InvalidSchema):
                assert not is_valid(grammar.validate, json.dumps(value)), (document, value)
    walks_end_valid(grammar, draw.below(256))


def draw_vocabulary(draw):
    kind = draw.below(4)
    if kind < 2:
        return awkward_vocabulary()
    pieces = [*AWKWARD_TOKENS, *SINGLE_BYTES[32:127]]
    tokens = [*SINGLE_BYTES, None]
    tokens += draw.several(lambda: b"".join(draw.several(lambda: draw.choice(pieces), 3)), 12)
    for _ in range(draw.below(6) if kind == 3 else 0):
        tokens[draw.choice(b'"\\{}[],:0123-. abtne\xc3')] = None
    draw.note([token for token in SINGLE_BYTES if token not in tokens], tokens[EOS + 1 :])
    return constrain.Vocabulary(tokens, eos=[EOS], cache_bytes=draw.choice([2**24, 2**12]))


def matcher(draw):
    """Whatever is done to a matcher, its mask equals `accept` and it can end in a valid text."""
    vocabulary = draw_vocabulary(draw)
    options = {
        "key_order": draw.choice(["required", "schema", "any"]),
        "whitespace": draw.choice(["compact", "flexible"]),
        "extra_keys": not draw.one_in(3),
    }
    slack = draw.choice([None, 0, 1, 3, 8, 20])
    # The moves come first, so that a change of the schema leaves them as they are.
    moves = [(draw.below(12), draw.below(256)) for _ in range(12)]
    if draw.one_in(8):
        source = draw.pattern()
        draw.note(source, slack, moves)
        grammar = compiled(constrain.compile_regex, source, vocabulary)
    else:
        source = draw.schema()
        if draw.one_in(6):
            options["limits"] = replace(LIMITS, mask_work=draw.choice([2, 10, 50]))
        draw.note(source, options, slack, moves)
        grammar = compiled(constrain.compile, source, vocabulary, **options)
    try:
        if grammar is None or (least := needed(grammar)) > LONGEST_WALK:
            return
    except (constrain.LimitExceeded, constrain.UnsupportedTokenizer):
        return
    _drive(grammar, None if slack is None else least + slack, moves, draw)


def _drive(grammar, limit, moves, draw):
    vocabulary = grammar.vocabulary
    current = grammar.matcher(max_tokens=limit)
    tokens, masks = [], []
    for move, number in moves:
        options = allowed(current, vocabulary).tolist()
        draw.note(vocabulary.decode(tokens), tokens)
        assert options, "a dead end"
        if len(masks) > len(tokens):
            assert options == masks[-1], "the mask differs when its state is reached again"
        else:
            assert options == allowed_by_accept(current, vocabulary), "the mask is not accept"
            masks.append(options)
        assert current.is_complete == (EOS in options)
        if current.is_complete:
            grammar.validate(vocabulary.decode(tokens))

        if move == 11:
            count = number % (len(tokens) + 1)
            current.rollback(count)
            del tokens[len(tokens) - count :], masks[len(tokens) + 1 :]
        elif move == 10:
            original, current = current, current.fork()
            original.reset()
        elif move == 9 and number not in options:
            assert not current.accept(number) and not current.accept(-1 - number)
        else:
            # Tokens of several bytes come last, and reach further in the few moves that there are.
            longer = [token for token in options if token > EOS] if move < 4 else []
            tokens.append((longer or options)[number % len(longer or options)])
            assert current.accept(tokens[-1])

    while limit is not None and not current.is_complete:
        options = allowed(current, vocabulary).tolist()
        assert options and len(tokens) < limit, "no ending within the limit"
        tokens.append(draw.choice(options))
        assert current.accept(tokens[-1])
    if current.is_complete:
        grammar.validate(vocabulary.decode(tokens))


def _reader(syntax, seeds, pieces):
    def target(draw):
        """Whatever text is read, it is refused, or gives a grammar whose walks end valid."""
        text = draw.choice(seeds) if draw.one_in(2) else RandomGrammar(draw.below, syntax).text
        for _ in range(draw.below(5)):
            start = draw.below(256) * (len(text) + 1) // 256
            text = text[:start] + draw.choice(pieces) + text[start + draw.below(4) :]
        draw.note(text)
        if grammar := compiled(
            constrain.compile_grammar, text, awkward_vocabulary(), syntax=syntax
        ):
            walks_end_valid(grammar, draw.below(256))

    return target


_SHARED_PIECES = [
    *'()[]{}|*+?"\\\n #-,^!~<>é\0',
    "",
    "{2,3}",
    "{99999}",
    '""',
    "<[97]>",
    "<[1-300]>",
    '"\\u00',
    "\\x",
]
gbnf = _reader(
    "gbnf",
    [
        'root ::= (a | [^x-z]{1,2}) root? | .\na[lazy] ::= [a-c]* "b" (= "c")',
        'root ::= TagDispatch(("<a", a), excludes=("x",))\n'
        'a ::= Regex("a|b+") Substring("x", "y") !<[97]>',
        'root ::= TokenTagDispatch((97, a)) ExcludeToken(98)\na[max_chars=2] ::= "é"+',
    ],
    [*_SHARED_PIECES, "::=", "root", "\nb ::= ", "[^]", "Token(97)", "."],
)
lark = _reader(
    "lark",
    [
        'start: a+ B~1..2 | %json {"enum": [1, "a"]} start\n'
        'a[lazy]: /.*;/\nB: "b"i & ~"B"\n%ignore " "',
        'start: l{N} [s]\nl{x}: x ("," x)*\ns[suffix="!"]: /a*/\n'
        '%import common.NUMBER -> N\n%extend s: "a".."c"',
        'start: %lark { start: "a" <[^97]> } %regex {"substring_chars": "aé"}\n'
        '%llguidance {"ignore_once": true}',
    ],
    [
        *_SHARED_PIECES,
        *":/&",
        "start",
        "\nA: ",
        "\n%ignore ",
        " A ",
        "/a*/",
        "%json {}",
        "~3",
        ".2",
        "[lazy]",
    ],
)


def machine(draw):
    """The masks of a small grammar equal those of the brute-force reference."""
    reference = RandomGrammar(draw.below, draw.choice(["gbnf", "lark"]))
    draw.note(reference.text)
    check_grammar(reference, draw.below, draw.choice([2**24, 2**12]))


def calls(draw):
    """As `matcher`, with the schema as an argument in some model's format."""
    slack, format = draw.choice([0, 1, 3, 20]), draw.choice(list(FORMATS))
    moves = [(draw.below(12), draw.below(256)) for _ in range(3)]
    tools = [{"name": "f", "parameters": {"properties": {"a": draw.schema()}, "required": ["a"]}}]
    draw.note(tools, format, slack, moves)
    grammar = compiled(
        constrain.compile_tools,
        tools,
        awkward_vocabulary(),
        format=format,
        tool_choice="required",
        extra_keys=draw.one_in(3),
    )
    if grammar and (least := needed(grammar)) <= 2 * LONGEST_WALK:
        _drive(grammar, least + slack, moves, draw)
        walks_end_valid(grammar, draw.below(256))


TARGETS = {
    "pattern": pattern,
    "schema": schema,
    "matcher": matcher,
    "gbnf": gbnf,
    "lark": lark,
    "machine": machine,
    "calls": calls,
}
