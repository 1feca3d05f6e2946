"""Cases that were written after public reports about calls, tags and grammars."""

import json
import re
from pathlib import Path

import pytest

import constrain
from tests.replies.test_chat_templates import tokenizer_with
from tests.support import vocabularies
from tests.support.walks import SINGLE_BYTES, allowed, is_valid

CASES = json.loads(Path(__file__).with_name("call-faults.json").read_text("utf-8"))


def with_special(names, eos):
    """SmolLM2's vocabulary with more special tokens, and a function that encodes for it."""
    source, known = vocabularies.tokenizer("smollm2"), vocabularies.vocabulary("smollm2")
    if not names:
        return known, source.encode
    ids = {name: 256 + index for index, name in enumerate(names)}
    tokens = [*SINGLE_BYTES, *[None] * len(names)]

    def encode(text):
        parts = re.split(f"({'|'.join(map(re.escape, names))})", text)
        return [one for part in parts for one in ([ids[part]] if part in ids else part.encode())]

    return constrain.Vocabulary(tokens, eos=[ids[name] for name in eos], special=ids), encode


def takes(grammar, tokens):
    matcher = grammar.matcher()
    is_each_allowed = all(
        token in allowed(matcher, grammar.vocabulary) and matcher.accept(token) for token in tokens
    )
    return is_each_allowed and matcher.is_complete


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_reported_fault_is_not_ours(case, request):
    known, encode = with_special(case.get("special_tokens"), case.get("eos"))
    if case["kind"] == "tools":
        format = case["format"]
        if name := format.partition("template:")[2]:
            path = request.getfixturevalue("downloaded") / "templates" / name
            format = constrain.call_format(tokenizer_with(path.read_text("utf-8")))
        grammar = constrain.compile_tools(case["input"], known, format=format)
    elif case["kind"] == "lark":
        grammar = constrain.compile_grammar(case["input"], known)
    else:
        grammar = constrain.compile_structural_tag(case["input"], known)
    assert not grammar.warnings
    for index, text in enumerate(case["accept"]):
        assert takes(grammar, tokens := encode(text))
        value = grammar.validate(grammar.vocabulary.decode(tokens))
        if "arguments" in case:
            assert [call.arguments for call in value.calls] == case["arguments"][index]
        else:
            assert value == text
    for text in case["reject"]:
        assert not takes(grammar, encode(text)) and not is_valid(grammar, text)


@pytest.mark.parametrize(
    ("format", "is_free"),
    [
        ({"type": "any_text"}, True),
        ({"type": "any_tokens"}, True),
        ({"type": "dispatch", "rules": [["<a>", {"type": "const_string", "value": "b"}]]}, True),
        ({"type": "regex", "pattern": ".*"}, False),
    ],
)
def test_only_free_text_takes_special_tokens_that_the_tag_does_not_name(format, is_free):
    known, encode = with_special(["<|start|>", "<|reserved_1|>", "<|stop|>"], ["<|stop|>"])
    grammar = constrain.compile_structural_tag({"format": format}, known)
    assert takes(grammar, tokens := encode("a<|start|>b")) == is_free
    assert not is_free or grammar.validate(grammar.vocabulary.decode(tokens)) == "a<|start|>b"
    assert not takes(grammar, encode("a<|reserved_1|>b"))


def test_what_a_tag_excludes_is_excluded_as_a_special_token_too():
    known, encode = with_special(["<think>", "<|stop|>"], ["<|stop|>"])
    tag = {"format": {"type": "any_text", "excludes": ["<think>"]}}
    assert not takes(constrain.compile_structural_tag(tag, known), encode("a<think>"))
