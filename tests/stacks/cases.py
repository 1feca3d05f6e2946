"""Requests for the live servers, each with a judge that owes nothing to this package."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

import jsonschema
import lark
import pydantic

import constrain
from tests.stacks import PERSON


class Case(NamedTuple):
    request: dict
    judge: Callable  # It takes the reply's message, and raises if that is not valid.


class Outline(pydantic.BaseModel):
    title: str
    sections: list["Outline"]


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def document(schema, prompt="Describe a cat in JSON."):
    return Case(
        {"prompt": prompt, "response_format": response_format(schema)},
        lambda message: jsonschema.validate(json.loads(message.content), schema),
    )


def text(kind, value, pattern):
    def judge(message):
        assert re.fullmatch(pattern, message.content), message.content

    return Case({"extra": {kind: value}}, judge)


SUMS = 'start: term ("+" term)+\nterm: NUMBER | "(" start ")"\nNUMBER: /[0-9]+/'
LISTS = 'root ::= "[" item ("," item)* "]"\nitem ::= [a-z]+ | root'
LISTS_IN_LARK = 'start: "[" item ("," item)* "]"\nitem: /[a-z]+/ | start'


def grammar(source, in_lark):
    return Case(
        {"extra": {"grammar": source}}, lambda message: lark.Lark(in_lark).parse(message.content)
    )


# Neither says `strict`, without which both servers would leave the arguments free.
PARAMETERS = {
    "weather": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "unit": {"enum": ["kelvin", "réaumur"]}},
        "required": ["city", "unit"],
    },
    "register": PERSON,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in PARAMETERS.items()
]


def _example(city):
    # The model's chat template shows no tools, so it learns of them from calls that lack `unit`.
    call = json.dumps({"name": "weather", "arguments": {"city": city}})
    return [
        {"role": "user", "content": f"Weather in {city}?"},
        {"role": "assistant", "content": f"<tool_call>{call}</tool_call>"},
    ]


WEATHER = [*_example("Rome"), *_example("Lima"), {"role": "user", "content": "Weather in Oslo?"}]


def calls(tool_choice, names, **options):
    def judge(message):
        assert message.tool_calls, message.content
        for call in message.tool_calls:
            assert call.function.name in names
            jsonschema.validate(json.loads(call.function.arguments), PARAMETERS[call.function.name])

    return Case({"prompt": WEATHER, "tools": TOOLS, "tool_choice": tool_choice, **options}, judge)


CASES = {
    "unique items": document(
        {"type": "array", "items": {"enum": list("abcd")}, "uniqueItems": True, "minItems": 4}
    ),
    "person": document(PERSON),
    "recursive model": Case(
        {"response_format": response_format(Outline.model_json_schema())},
        lambda message: Outline.model_validate_json(message.content),
    ),
    "any object": Case(
        {"response_format": {"type": "json_object"}},
        lambda message: jsonschema.validate(json.loads(message.content), {"type": "object"}),
    ),
    "pattern": text("regex", r"[A-Z][a-z ]+: \d{3}\.", r"[A-Z][a-z ]+: [0-9]{3}\."),
    "choice": text("choice", ["a small cat", "кошка"], "a small cat|кошка"),
    "Lark": grammar(SUMS, SUMS),
    "GBNF": grammar(LISTS, LISTS_IN_LARK),
    "structural tag": Case(
        {
            "response_format": {
                "type": "structural_tag",
                "format": {
                    "type": "tag",
                    "begin": "<a>",
                    "content": {"type": "json_schema", "json_schema": PERSON},
                    "end": "</a>",
                },
            }
        },
        lambda message: jsonschema.validate(
            json.loads(re.fullmatch("<a>(.*)</a>", message.content, re.DOTALL)[1]), PERSON
        ),
    ),
    "required call": calls("required", PARAMETERS),
    "named call": calls({"type": "function", "function": {"name": "register"}}, ["register"]),
}
AUTOMATIC_CALL = calls("auto", PARAMETERS, temperature=0)


def vocabulary_for_tag(tag):
    """All bytes, and a special token for each that a model's format asks for by name or by id."""
    text = json.dumps(tag, ensure_ascii=False)
    names = dict.fromkeys(["<eos>", *re.findall(r"<\|[^<>]+\|>", text)])
    special = {name: token for token, name in enumerate(names, 256)}
    special |= {f"<{token}>": int(token) for token in re.findall(r"\b\d{6}\b", text)}
    tokens = [bytes([byte]) for byte in range(256)] + [None] * (max(special.values()) - 255)
    return constrain.Vocabulary(tokens, eos=[256], special=special)
