"""Where the source of a quote comes from, in each way to run a model."""

import json

import openai
import pytest

import constrain
from tests.support.answer_models import small_model, small_tokenizer
from tests.support.serving import serving, text_of

QUOTE = {"type": "string", "x-quote": True, "minLength": 3}
SCHEMA = {"type": "array", "items": QUOTE, "minItems": 2, "maxItems": 2}
OPTIONS = {"max_new_tokens": 40, "on_limit": "accept"}
CHAT = [
    {"role": "user", "content": "first"},
    {"role": "assistant", "content": "reply"},
    {"role": "user", "content": [{"type": "text", "text": 'é "last"'}]},
]


def assert_quotes(results, sources):
    for result, source in zip(results, sources, strict=True):
        assert list(result.spans) == ["/0", "/1"]
        assert [source[start:end] for start, end in result.spans.values()] == result.value


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"describe": True}])
def test_each_prompt_is_its_own_source(options):
    prompts = ["0123456", CHAT, "ABCDEFG"]
    results = constrain.generate(
        small_model(), small_tokenizer(), prompts, SCHEMA, **OPTIONS, **options
    )
    assert_quotes(results, ["0123456", 'é "last"', "ABCDEFG"])


def test_a_given_source_comes_first():
    model, tokenizer = small_model(), small_tokenizer()
    grammar = constrain.compile(
        SCHEMA, constrain.Vocabulary.from_tokenizer(tokenizer), source="own"
    )
    with constrain.Engine(model, tokenizer, slots=2) as engine:
        results = engine.generate(["a", "bcde"], SCHEMA, source=["12345", None], **OPTIONS)
        assert_quotes(results, ["12345", "bcde"])
        assert_quotes(engine.generate("abcd", grammar, **OPTIONS), ["own"])
        assert_quotes(engine.generate("abcd", grammar, source="other", **OPTIONS), ["other"])
        assert engine.generate("abcd", bool, source="other", **OPTIONS)[0].spans == {}
        with pytest.raises(ValueError, match="2 prompts, but 1 sources"):
            engine.generate(["a", "b"], SCHEMA, source=["12345"])
        with pytest.raises(constrain.UnsupportedSchema, match="needs a source"):
            engine.generate(["abc", [{"role": "system", "content": "abc"}]], SCHEMA)
    *_, last = constrain.stream(model, tokenizer, "a", SCHEMA, source="12345", **OPTIONS)
    assert_quotes([last], ["12345"])


def test_the_logits_processor_takes_a_source_for_each_prompt():
    tokenizer, sources = small_tokenizer(), ["12345", "vwxyz"]
    processor = constrain.LogitsProcessor(QUOTE, tokenizer, source=sources, max_new_tokens=12)
    inputs = tokenizer(["a", "b"], return_tensors="pt")
    rows = small_model().generate(**inputs, logits_processor=[processor], max_new_tokens=12)
    for row, source in zip(rows, sources, strict=True):
        assert json.loads(tokenizer.decode(row[1:], skip_special_tokens=True)) in source


def test_the_server():
    fields = {"guided_json": QUOTE}
    with serving() as client:
        assert json.loads(text_of(client, **fields)) in "Hello"
        assert json.loads(text_of(client, **fields, source="12345")) in "12345"
        complete = client.completions.create
        [choice] = complete(model="tiny", prompt="abcde", max_tokens=20, extra_body=fields).choices
        assert json.loads(choice.text) == "abcde"[slice(*choice.spans[""])]
        response = client.responses.create(
            model="tiny",
            input="Hello",
            text={"format": {"type": "json_schema", "name": "quote", "schema": QUOTE}},
            max_output_tokens=20,
            extra_body={"source": "12345"},
        )
        assert json.loads(response.output_text) in "12345"
        with pytest.raises(openai.BadRequestError, match="needs a source"):
            complete(model="tiny", prompt=["abc", "def"], extra_body=fields)
        with pytest.raises(openai.BadRequestError, match="no quote of length 3"):
            text_of(client, **fields, source="a")
