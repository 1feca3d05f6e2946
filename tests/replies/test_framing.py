"""Text around documents: reasoning before a marker, and tool calls in each format."""

import itertools
import json
import pickle
import random
from functools import cache

import pydantic
import pytest

import constrain
from tests.support import vocabularies
from tests.support.schemas import SCHEMAS, STRING, closed
from tests.support.walks import (
    AWKWARD_TOKENS,
    EOS,
    SINGLE_BYTES,
    accepts,
    allowed,
    byte_vocabulary,
    check_walks,
    mask_equals_accept,
    needed,
    walk,
)

# Pieces of markers, and tokens that cross from a marker into a document and back.
PIECES = b"""
    </ </t think hink> </think> </think>{ think>{" k>\n\n >1 >" a</think>t <tool _call> <tool_call>
    <tool_call>{"name" }}</tool_call> }</ </tool_call><tool_call> <| python_tag |>{ }; };{ }};{"
    [TOOL_ CALLS] CALLS][{ }}] }},{ [ARGS]{ [1 [T get_ weather "name": "arguments": "parameters":
""".split(b" ")
PIECES = [piece.strip(b"\n") or b"\n\n" for piece in PIECES if piece]
MARKERS = ["</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "<pad>"]

WEATHER = closed(city=STRING, days={"type": "integer", "minimum": 1, "maximum": 9})
TAGS = {
    "properties": {"tags": {"$ref": "#/$defs/tags"}},
    "required": ["tags"],
    "$defs": {"tags": {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}},
}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "get"}},
]
NAMED = {"type": "function", "function": {"name": "get_weather"}}
ARGUMENTS = '{"city": "Oslo", "days": 2}'
CALLS = {
    "hermes": f'<tool_call>\n{{"name": "get_weather", "arguments": {ARGUMENTS}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>',
    "llama3": f'{{"name": "get_weather", "parameters": {ARGUMENTS}}}; '
    '{"type": "function", "name": "get", "parameters": {}}',
    "mistral": f'[TOOL_CALLS][{{"name": "get_weather", "arguments": {ARGUMENTS}}}, '
    '{"name": "get", "arguments": {}, "id": "a1b2c3d4e"}]',
}


@cache
def vocabulary_with(*special, missing=()):
    tokens = [None if text in missing else text for text in SINGLE_BYTES]
    tokens += [None, *AWKWARD_TOKENS, *PIECES]
    ids = {name: len(tokens) + index for index, name in enumerate(special)}
    return constrain.Vocabulary([*tokens, *[None] * len(special)], eos=[EOS], special=ids)


each_vocabulary = pytest.mark.parametrize(
    "special", [(), tuple(MARKERS), (*MARKERS, "[ARGS]")], ids=["text", "special", "infix"]
)


@pytest.mark.parametrize("name", list(SCHEMAS)[::3])
@pytest.mark.parametrize("special", [(), ("</think>", "<pad>")], ids=["text", "special"])
def test_reasoning_then_a_document(name, special):
    vocabulary = vocabulary_with(*special)
    grammar = constrain.compile(SCHEMAS[name], vocabulary, after="</think>")
    plain = constrain.compile(SCHEMAS[name], vocabulary)
    texts = check_walks(grammar, range(2), slack=(0, 1, 25), check=mask_equals_accept(vocabulary))
    for text in texts:
        assert grammar.validate(text) == plain.validate(text.partition("</think>")[2])


@pytest.mark.parametrize("marker", ["a", "aab", "abab", "é", "aéa", "éaé"])
def test_the_first_marker_ends_the_free_text(marker):
    grammar = constrain.compile_choice(["", "b", marker], byte_vocabulary(), after=marker)
    for length in range(7):
        for text in map("".join, itertools.product("abé", repeat=length)):
            _, found, rest = text.partition(marker)
            assert accepts(grammar, text) == (bool(found) and rest in ("", "b", marker)), text


def test_free_text_is_well_formed():
    grammar = constrain.compile(True, byte_vocabulary(), after="|")
    generator = random.Random(0)
    edges = b"a\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff"
    for _ in range(5000):
        data = bytes(generator.choices(edges, k=generator.randint(1, 4)))
        well_formed = data.decode(errors="ignore").encode() == data
        assert (grammar.matcher().count_valid(data + b"|") > len(data)) == well_formed, data


@pytest.mark.parametrize(
    ("marker", "gaps"), [("|", ["\n\n", "\n", ""]), ("|\n", ["\n", ""]), ("|\n\n\n", [""])]
)
@pytest.mark.parametrize(
    "texts",
    [
        ["a", " a", ""],
        ["\n\na", "\nb", "b"],
        *(r"^a+$", r"(?i)\A[A ]*\Z", r"\n\na", r"[\s\S]{2}", r"(?m)(^a\n)+", r"\ba\b ?", r"\B ?"),
        *(r"(?<!\n)a|(?<=\n)b", r"\n?(?<=^\n)a", r"\s*(?<!^)b", r"(?=^a)\w+"),
    ],
    ids=repr,
)
def test_a_blank_line_may_come_before_bare_text_and_is_not_part_of_it(texts, marker, gaps):
    compile = constrain.compile_regex if isinstance(texts, str) else constrain.compile_choice
    plain = compile(texts, byte_vocabulary())
    grammar = compile(texts, byte_vocabulary(), after=marker)
    is_value = cache(lambda text: accepts(plain, text))
    for length in range(5):
        for text in map("".join, itertools.product("ab \n", repeat=length)):
            rests = (text.removeprefix(gap) for gap in gaps if text.startswith(gap))
            values = list(filter(is_value, rests))
            assert accepts(grammar, marker + text) == bool(values), text
            if values:
                assert grammar.validate(marker + text) == values[0]


def test_a_choice_after_reasoning_as_qwen_3_writes_it():
    vocabulary = vocabulary_with("</think>")
    grammar = constrain.compile_choice(["yes", "no"], vocabulary, after="</think>")
    tokens, matcher = [*b"Hm.\n", vocabulary.size - 1, *b"\n\nyes"], grammar.matcher()
    assert all(map(matcher.accept, tokens)) and matcher.is_complete
    assert grammar.validate(vocabulary.decode(tokens)) == "yes"
    for rest in ("\n\n\nyes", " yes", "\n\n", "\n\nyes\n"):
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate("</think>" + rest)


def test_the_blank_line_does_not_count_against_the_limit_on_states():
    limits = constrain.Limits(pattern_states=120)
    grammar = constrain.compile_regex("a{100}", byte_vocabulary(), limits=limits, after="|")
    assert accepts(grammar, "|\n\n" + "a" * 100)


@pytest.mark.parametrize("pattern", ["[a-z]{2,5}", "(1|東)*"])
def test_reasoning_then_bare_text(pattern):
    vocabulary = vocabulary_with()
    grammar = constrain.compile_regex(pattern, vocabulary, after="</think>")
    assert check_walks(grammar, range(6), slack=(0, 9), check=mask_equals_accept(vocabulary))


@pytest.mark.parametrize("after", ["</think>", "</think>\n\n"])
def test_near_the_limit_a_special_marker_is_forced(after):
    vocabulary = vocabulary_with("</think>", "<pad>", missing=(b"<",))
    marker, padding = vocabulary.size - 2, vocabulary.size - 1
    grammar = constrain.compile({"const": 1}, vocabulary, after=after)
    matcher = grammar.matcher(max_tokens=needed(grammar) + 2)
    assert padding not in allowed(matcher, vocabulary)
    assert matcher.accept(ord("x")) and matcher.accept(ord("y"))
    assert marker in allowed(matcher, vocabulary)
    assert not matcher.accept(ord("z")) and not matcher.accept(EOS)
    assert matcher.accept(marker)
    assert marker not in allowed(matcher, vocabulary)
    assert vocabulary.decode([ord("x"), marker, padding, EOS]) == "x</think>"


def test_whitespace_after_the_marker_is_bounded():
    flexible = constrain.compile(True, byte_vocabulary(), after="|")
    compact = constrain.compile(True, byte_vocabulary(), after="|", whitespace="compact")
    assert accepts(flexible, "|\n\n1") and not accepts(flexible, "|" + " " * 9 + "1")
    assert accepts(compact, "|1") and not accepts(compact, "| 1")


@each_vocabulary
@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize("choice", ["auto", "required", "none", NAMED], ids=str)
@pytest.mark.parametrize("response", [None, {"type": ["array", "object", "integer"]}], ids=bool)
def test_walks_through_tools(special, format, choice, response):
    vocabulary = vocabulary_with(*special)
    for seed in range(4):
        grammar = constrain.compile_tools(
            [*TOOLS, {"name": "tag", "input_schema": TAGS}] if seed == 3 else TOOLS,
            vocabulary,
            format=format,
            tool_choice=choice,
            parallel_tool_calls=seed != 1,
            response_schema=response,
            after="</think>" if seed == 2 else None,
            key_order="any" if seed == 3 else "required",
        )
        check = mask_equals_accept(vocabulary)
        for text in check_walks(grammar, [seed], slack=(0, 3, 70), check=check):
            calls = grammar.validate(text).calls
            assert calls or choice in ("auto", "none")
            assert not calls or choice != "none"
            assert choice != NAMED or [call.name for call in calls] == ["get_weather"]


@pytest.mark.parametrize("format", CALLS)
def test_calls_as_models_write_them(format):
    grammar = constrain.compile_tools(TOOLS, byte_vocabulary(), format=format, after="</think>")
    text = "Hm.</think>\n\n" + CALLS[format]
    assert accepts(grammar, text)
    assert grammar.validate(text) == constrain.Reply(
        reasoning="Hm.",
        calls=(
            constrain.ToolCall(name="get_weather", arguments=json.loads(ARGUMENTS), text=ARGUMENTS),
            constrain.ToolCall(name="get", arguments={}, text="{}"),
        ),
    )
    assert accepts(grammar, "</think>No {call}.")
    assert grammar.validate("</think>No {call}.").content == "No {call}."

    single = constrain.compile_tools(
        TOOLS, byte_vocabulary(), format=format, parallel_tool_calls=False, after="</think>"
    )
    for checked, wrong in [
        (single, text),
        (grammar, text.replace("2", "0")),
        (grammar, text.replace('"get"', '"put"')),
        (grammar, text.replace("{}", '{"city": "Oslo"}')),
        (grammar, text + "and more"),
        (grammar, text[:-1]),
        (grammar, CALLS[format]),
    ]:
        assert not accepts(checked, wrong), wrong
        with pytest.raises(constrain.InvalidOutput):
            checked.validate(wrong)


def test_text_may_come_before_a_call_unless_one_is_required():
    text = "Let me look.\n" + CALLS["hermes"]
    automatic = constrain.compile_tools(TOOLS, byte_vocabulary())
    assert accepts(automatic, text)
    assert automatic.validate(text).content == "Let me look."
    for choice in "required", "none":
        grammar = constrain.compile_tools(TOOLS, byte_vocabulary(), tool_choice=choice)
        assert not accepts(grammar, text)
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate(text)


@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize(
    "text",
    [
        '["<tool_call>", "[TOOL_CALLS]"]',
        "[]",
        '{"name": 1}',
        "7",
        '{"type": "person", "name": "get", "parameters": {}}',
    ],
)
def test_a_response_beside_tools(format, text):
    grammar = constrain.compile_tools(TOOLS, byte_vocabulary(), format=format, response_schema={})
    assert accepts(grammar, text) and not accepts(grammar, "Hello")
    assert grammar.validate(text) == constrain.Reply(content=text, value=json.loads(text))
    calls = "<|python_tag|>" * (format == "llama3") + CALLS[format]
    assert accepts(grammar, calls) and len(grammar.validate(calls).calls) == 2


def test_newer_mistral_vocabularies_write_the_name_bare():
    grammar = constrain.compile_tools(TOOLS, vocabulary_with("[ARGS]"), format="mistral")
    text = f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}[TOOL_CALLS]get[ARGS]{{}}"
    assert accepts(grammar, text) and not accepts(grammar, f"[TOOL_CALLS]get[ARGS]{ARGUMENTS}")
    assert [call.name for call in grammar.validate(text).calls] == ["get_weather", "get"]


@pytest.mark.parametrize(
    ("family", "format", "marker"),
    [
        ("llama3", "llama3", "<|python_tag|>"),
        ("tekken", "mistral", "[TOOL_CALLS]"),
        ("smollm2", "hermes", ""),
        ("sentencepiece", "mistral", ""),
    ],
)
def test_real_tokenizers(family, format, marker):
    vocabulary, tokenizer = vocabularies.vocabulary(family), vocabularies.tokenizer(family)
    grammar = constrain.compile_tools(TOOLS, vocabulary, format=format, tool_choice="required")
    text = marker * (format == "llama3") + CALLS[format]
    tokens = tokenizer.encode(text, add_special_tokens=False)
    assert not marker or tokens[0] == tokenizer.convert_tokens_to_ids(marker)
    assert grammar.matcher(max_tokens=len(tokens)).count_valid(tokens) == len(tokens)
    assert vocabulary.decode(tokens) == text
    assert check_walks(grammar, range(3), slack=(0, 1, 40))
    thinking = constrain.compile(WEATHER, vocabulary, after="</think>")
    assert check_walks(thinking, range(3), slack=(0, 1, 40))


def test_a_vocabulary_without_single_bytes_has_no_dead_end():
    vocabulary = vocabulary_with(missing=(b"\\", b"\x80", b"k", b"_"))
    grammar = constrain.compile_tools(TOOLS, vocabulary, after="</think>", tool_choice="required")
    assert check_walks(grammar, range(6), slack=(0, 30), check=mask_equals_accept(vocabulary))
    with pytest.raises(constrain.UnsupportedTokenizer, match="'~'"):
        constrain.compile(True, vocabulary_with(missing=(b"~",)), after="~")


class Weather(pydantic.BaseModel):
    city: str


def test_types_and_pickles():
    tools = [{"name": "look", "parameters": Weather}]
    grammar = constrain.compile_tools(
        tools, vocabulary_with(*MARKERS), tool_choice="required", after="</think>"
    )
    copy = pickle.loads(pickle.dumps(grammar))
    text = copy.vocabulary.decode(walk(copy, 0, max_tokens=needed(copy)))
    assert copy.validate(text).calls[0].arguments == Weather(city="")


@pytest.mark.parametrize(
    ("tools", "options", "error", "pointer"),
    [
        (TOOLS[0], {}, constrain.InvalidSchema, "/tools"),
        ([1], {}, constrain.InvalidSchema, "/tools/0"),
        ([{"type": "custom"}], {}, constrain.InvalidSchema, "/tools/0"),
        ([{"function": {"name": "a b"}}], {}, constrain.InvalidSchema, "/tools/0/function/name"),
        ([*TOOLS, TOOLS[0]], {}, constrain.InvalidSchema, "/tools/2"),
        ([{"name": "a", "parameters": 1}], {}, constrain.InvalidSchema, "/tools/0/parameters"),
        (
            [
                *TOOLS,
                {"name": "a", "parameters": {"$ref": "#/$defs/b", "$defs": {"b": {"type": 1}}}},
            ],
            {},
            constrain.InvalidSchema,
            "/tools/2/parameters/$defs/b/type",
        ),
        (
            [*TOOLS, {"name": "a", "parameters": STRING}],
            {},
            constrain.UnsatisfiableSchema,
            "/tools/2/parameters",
        ),
        (
            TOOLS,
            {"response_schema": {"minimum": "1"}},
            constrain.InvalidSchema,
            "/response_schema/minimum",
        ),
        (TOOLS, {"response_schema": False}, constrain.UnsatisfiableSchema, "/response_schema"),
        ([], {"tool_choice": "required"}, constrain.InvalidSchema, "/tools"),
        (TOOLS, {"tool_choice": "get"}, constrain.InvalidSchema, "/tool_choice"),
        (TOOLS[1:], {"tool_choice": NAMED}, constrain.InvalidSchema, "/tool_choice"),
    ],
)
def test_faulty_tools(tools, options, error, pointer):
    with pytest.raises(error) as caught:
        constrain.compile_tools(tools, byte_vocabulary(), **options)
    assert caught.value.pointer == pointer


@pytest.mark.parametrize("after", ["", "x" * 201, "\ud800", 7])
def test_faulty_markers(after):
    with pytest.raises((TypeError, ValueError)):
        constrain.compile(True, byte_vocabulary(), after=after)


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        *((name, True) for name in ("</think>", "[/THINK]", "</seed:think>", "<|END_THINKING|>")),
        *((name, True) for name in MARKERS[1:-1]),
        ("[ARGS]", True),
        *((name, False) for name in ("</s>", "<s>", "<pad>", "[/INST]", "<|im_start|>", "<|x|>")),
    ],
)
def test_compiling_leaves_the_vocabulary_as_it_was(name, spelled):
    vocabulary = vocabulary_with(name)
    tokens = [ord("a"), vocabulary.size - 1, ord("1")]
    before = vocabulary.decode(tokens)
    assert before == (f"a{name}1" if spelled else "a1")
    for _ in ("built", "from the cache"):
        grammar = constrain.compile({"const": 1}, vocabulary, after=name)
        assert vocabulary.decode(tokens) == before
        assert (grammar.vocabulary is vocabulary) == spelled
        assert grammar.vocabulary._lexicon is vocabulary._lexicon
        assert grammar.matcher().count_valid(tokens) == 3
        assert grammar.validate(grammar.vocabulary.decode(tokens)) == 1
