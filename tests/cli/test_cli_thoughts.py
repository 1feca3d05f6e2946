"""`generate` with a model that thinks, and the options that it passes on."""

import json

import pytest

from constrain.stored import Recipe
from tests.cli import test_cli
from tests.cli.test_cli import write
from tests.generation.test_thoughts import ANALYSIS, CHANNELS, FINAL, LEFT, OPEN
from tests.support.reciting_model import RecitingModel, tokenizer_with

command = test_cli.command


@pytest.fixture
def generate(command, monkeypatch):
    def run(text, chat_template, *arguments, **options):
        tokenizer = tokenizer_with(chat_template, special=True)
        loaded = RecitingModel(tokenizer).recite(text), tokenizer
        monkeypatch.setattr("constrain.cli.writer.load_model", lambda *_: loaded)
        return command("generate", "-m", "reciting", *arguments, **options)

    return run


@pytest.mark.parametrize(
    ("chat_template", "shape"),
    [
        (OPEN, "Hm.\n</think>\n\n%s"),
        (LEFT, "[THINK]Hm.[/THINK]%s"),
        (CHANNELS, f"{ANALYSIS}{FINAL}%s<|return|>"),
    ],
    ids=range(3),
)
def test_the_value_is_the_answer_alone(generate, tmp_path, chat_template, shape):
    write(tmp_path / "s.json", '{"$ref": "part.json"}')
    write(tmp_path / "part.json", '{"type": "array"}')
    write(tmp_path / "s.sql", "CREATE TABLE t (a);")
    for arguments, text, value in [
        (("-s", "s.json"), "[7]", [7]),
        (("-s", '{"type": "string", "x-quote": true}'), '"many"', "many"),
        (("--choice", "technical,billing"), "billing", "billing"),
        (("--sql", "s.sql"), "SELECT a FROM t", "SELECT a FROM t"),
    ]:
        given = shape % text, chat_template, *arguments
        assert generate(*given, "How many?").output == f"{text}\n"
        [record] = generate(*given, "-i", "-", stdin=b'"How many?"').records
        assert (record["value"], record["forced"]) == (value, [])
    free = b'{"prompt": "How many?", "schema": null}'
    [record] = generate(shape % "Six.", chat_template, "-i", "-", stdin=free).records
    assert record["value"] == "Six."


def test_the_schema_is_fitted_to_the_thought_once(generate, monkeypatch, tmp_path):
    made, make = [], Recipe.make
    monkeypatch.setattr(Recipe, "make", lambda recipe: made.append(recipe) or make(recipe))
    write(tmp_path / "s.json", '{"type": "null"}')

    def compiles(rows):
        made.clear()
        arguments = "-s", "s.json", "-i", "-", "--batch-size", 1
        finished = generate("</think>null", OPEN, *arguments, stdin=b'"How?"\n' * rows)
        assert finished.status == 0
        return len(made)

    assert 0 < compiles(12) <= 3 * compiles(1)  # The first three batches begin together.


def test_reasoning_tokens(generate):
    given = "A long thought.\n</think>\n\n7", OPEN, "-s", '{"type": "integer"}', "-i", "-"
    [whole] = generate(*given, stdin=b'"How?"').records
    [cut] = generate(*given, "--reasoning-tokens", 3, stdin=b'"How?"').records
    assert (whole["value"], whole["forced"]) == (7, [])
    assert (cut["value"], cut["forced"]) == (7, ["/reasoning"])


def test_all_keys(generate, command):
    schema = '{"type": "object", "properties": {"a": {"type": "null"}}}'
    given = "</think>{}", OPEN, "-s", schema
    assert json.loads(generate(*given, "How?").output) == {}
    assert json.loads(generate(*given, "How?", "--all-keys").output) == {"a": None}
    assert "column 2" in command("check", schema, "-", "--all-keys", stdin=b"{}").output

    given = *given, "-i", "-", "-o", "out.jsonl"
    generate(*given, stdin=b'"How?"')
    for option in (["--all-keys"], ["--reasoning-tokens", 0]):
        assert f"another {option[0]}" in generate(*given, *option, stdin=b'"How?"').errors
