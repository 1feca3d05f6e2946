"""The input of a custom tool follows its grammar, whether the format escapes it or not."""

import json
import pickle
import random

import pytest

import constrain
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS
from tests.replies.test_call_formats import SPECIAL, TOOLS, check_stream, vocabulary
from tests.support import vocabularies
from tests.support.walks import (
    accepts,
    allowed,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
)

# A line is greedy and takes `\\`, so it would swallow the start of a `\\n` if it saw escapes.
PATCH = r"""
start: "*** Begin" LF line+ "*** End" LF?
line: ("+" | "\"") /(.+)/? LF
%import common.LF
"""


def custom(definition, syntax="lark"):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "run", "format": format}


def call_of(text, format, count=1):
    return write_calls([{"name": "run", "arguments": {"input": text}}] * count, FORMATS[format])


@pytest.mark.parametrize("format", ["hermes", "mistral", "qwen_xml", "gemma", "harmony"])
def test_a_custom_tool_takes_text_of_its_grammar(format):
    nested = {"syntax": "lark", "definition": 'start: "(" start ")" | "\\"}" | "</parameter>"'}
    tool = {"name": "run", "format": {"type": "grammar", "grammar": nested}}
    listed = {"mode": "required", "tools": [{"type": "custom", "custom": {"name": "run"}}]}
    grammar = constrain.compile_tools(
        [*TOOLS, {"type": "custom", "custom": tool}],
        vocabulary(),
        format=format,
        tool_choice={"type": "allowed_tools", "allowed_tools": listed},
    )
    grammar = pickle.loads(pickle.dumps(grammar))
    for text in check_walks(grammar, range(4), slack=(0, 20)):
        for call in grammar.validate(text).calls:
            assert call.arguments["input"].strip("()") in ('"}', "</parameter>")
    assert is_valid(grammar, call_of('("})', format))
    assert not is_valid(grammar, call_of("(", format))


@pytest.mark.parametrize("format", ["hermes", "mistral_v13", "pythonic", "glm"])
@pytest.mark.parametrize(("syntax", "definition"), [("regex", "(?s).+"), ("lark", "start: /.+/s")])
def test_open_ended_input_does_not_swallow_the_rest_of_the_reply(format, syntax, definition):
    grammar = constrain.compile_tools(
        [custom(definition, syntax)], vocabulary(SPECIAL), format=format, tool_choice="required"
    )
    for count in (1, 2):
        assert accepts(grammar, text := call_of("a", format, count))
        assert [call.arguments for call in grammar.validate(text).calls] == [{"input": "a"}] * count
    assert check_walks(grammar, [0], slack=(0, 12), check=mask_equals_accept(grammar.vocabulary))


@pytest.mark.parametrize("format", ["hermes", "qwen_xml", "gemma"])
def test_custom_calls_stand_among_others(format):
    tools = [*TOOLS, custom("(?s)a.*", "regex")]
    grammar = constrain.compile_tools(tools, byte_vocabulary(), format=format)
    plan, run = {"name": "plan", "arguments": {}}, {"name": "run", "arguments": {"input": "a\nb"}}
    assert accepts(grammar, text := write_calls([plan, run, run, plan], FORMATS[format]))
    calls = grammar.validate(text).calls
    assert [{"name": one.name, "arguments": one.arguments} for one in calls] == [
        plan,
        run,
        run,
        plan,
    ]
    check_stream(grammar, text)
    wrong = write_calls([run, run | {"arguments": {"input": "b"}}], FORMATS[format])
    assert accepts(grammar, wrong) == is_valid(grammar, wrong) == (format != "hermes")
    assert format == "hermes" or len(grammar.validate(wrong).calls) == 1


@pytest.mark.parametrize("format", ["hermes", "pythonic"])
def test_escaped_input_is_valid_just_where_the_text_itself_is(format):
    plain = constrain.compile_grammar(PATCH, byte_vocabulary())
    grammar = constrain.compile_tools([custom(PATCH)], vocabulary(), format=format)
    generator, verdicts = random.Random(0), set()
    pieces = ["\n+", "\n+", '\n"', "\n", "a", '"', "\\", "n", "\t", "é", "😀", "\x01", "/"]
    for _ in range(150):
        text = "*** Begin\n+" + "".join(generator.choices(pieces, k=5)) + "\n*** End"
        written = call_of("", format).replace('""', json.dumps(text, ensure_ascii=_ % 2))
        verdicts.add(verdict := accepts(plain, text))
        assert accepts(grammar, written) == is_valid(grammar, written) == verdict, written
        assert not verdict or grammar.validate(written).calls[0].arguments == {"input": text}
    assert verdicts == {False, True}
    assert not accepts(grammar, call_of("*** Begin\n+\n*** End", format).replace("\\n", "\n"))


@pytest.mark.parametrize(
    ("syntax", "definition"),
    [("lark", PATCH), ("gbnf", r'root ::= [\n"\\\x01é]{2,} "\t"'), ("regex", "a*")],
)
def test_the_masks_of_escaped_input_equal_accept_under_any_limit(syntax, definition):
    grammar = constrain.compile_tools(
        [custom(definition, syntax)], vocabulary(), format="llama3", tool_choice="required"
    )
    check = mask_equals_accept(grammar.vocabulary)
    assert check_walks(grammar, range(2), slack=(0, 3, 50), check=check)


def test_a_real_tokenizer_s_own_tokens_write_escaped_input():
    source, known = vocabularies.tokenizer("smollm2"), vocabularies.vocabulary("smollm2")
    grammar = constrain.compile_tools([custom(PATCH)], known, tool_choice="required")
    text = '*** Begin\n+def f():\n+\treturn "a\\b" + r"\\n"\n*** End\n'
    tokens = source.encode(call_of(text, "hermes"))
    matcher = grammar.matcher(max_tokens=len(tokens) + 2)
    for token in tokens:
        assert token in allowed(matcher, known) and matcher.accept(token)
    assert grammar.validate(known.decode(tokens)).calls[0].arguments == {"input": text}


@pytest.mark.parametrize("format", ["qwen_xml", "glm"])
def test_the_end_of_a_raw_input_is_not_sought_in_all_later_calls(format):
    searches = []

    class Text(str):
        def find(self, *arguments):
            searches.append(arguments)
            return super().find(*arguments)

    grammar = constrain.compile_tools([custom("[0-9]+", "regex")], byte_vocabulary(), format=format)
    assert len(grammar.validate(Text(call_of("1", format, 100))).calls) == 100
    assert 100 <= len(searches) <= 400
