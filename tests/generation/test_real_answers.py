"""What real models write. It runs with CONSTRAIN_LONG=1."""

import json

import pytest
import transformers

import constrain
from tests import test_docs
from tests.support.answer_models import long_only
from tests.support.models import smollm2
from tests.support.vocabularies import tokenizer

pytestmark = long_only

CAPITALS = {
    **{"France": "Paris", "Germany": "Berlin", "Italy": "Rome", "Spain": "Madrid"},
    **{"Japan": "Tokyo", "Russia": "Moscow", "Egypt": "Cairo", "Canada": "Ottawa"},
    **{"China": "Beijing", "Greece": "Athens", "Poland": "Warsaw", "Peru": "Lima"},
}


def test_the_examples_of_the_manual(capsys):
    test_docs.test_examples("docs/answers.md", "('/story',)", capsys)


def test_gpt2_knows_capitals_once_it_may_write_a_space():
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    prompts = [f"Country: {country}\nCapital:" for country in CAPITALS]
    cities = list(CAPITALS.values())

    answers = constrain.classify(model, tokenizer("gpt2"), prompts, cities)
    results = constrain.generate(model, tokenizer("gpt2"), prompts, constrain.Choice(cities))

    assert [max(answer, key=answer.get) for answer in answers] == cities
    assert [result.value for result in results] == cities


@pytest.mark.parametrize("limit", [45, 60, 80])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_copy_that_is_cut_short_keeps_the_values_after_its_long_string(indent, limit):
    note = (
        "The goods were delivered to the northern warehouse on a rainy Tuesday morning, where two "
        "clerks counted every crate, compared the labels with the order, found one box of glass "
        "slightly damaged, photographed it from all sides, and agreed with the driver that the "
        "supplier would send a replacement together with the next regular shipment in the spring, "
        "provided that the roads were open by then and the price of fuel had not risen again."
    )
    document = {"note": note, "currency": "RUB", "total": 1452}
    properties = {
        "note": {"type": "string"},
        "currency": {"enum": ["USD", "EUR", "RUB"]},
        "total": {"type": "integer"},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    text = f"Copy this JSON exactly:\n{json.dumps(document, indent=indent)}"

    with pytest.warns(UserWarning, match="'/note'"):
        [result] = constrain.generate(
            smollm2(),
            tokenizer("smollm2"),
            [{"role": "user", "content": text}],
            schema,
            max_new_tokens=limit,
        )

    assert result.value == {**document, "note": result.value["note"]}
    assert result.forced == ("/note",)
