"""The command line, as a user meets it."""

import copy
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from constrain.cli import main
from tests.cli.test_stress import VALID_REVIEW, completion, serving
from tests.support.answer_models import long_only
from tests.support.models import BUNDLED, REVIEW, SMOLLM2, assert_valid, tiny_model
from tests.support.vocabularies import tokenizer


@dataclass
class Finished:
    status: int
    output: str
    errors: str

    @property
    def records(self):
        return [json.loads(line) for line in self.output.split("\n") if line]


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["constrain", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as raised:
            main()
        return Finished(raised.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    source = copy.deepcopy(tokenizer("metaspace-bpe"))
    source.chat_template = "{% for message in messages %}<s>{{ message.content }}{% endfor %}:"
    source.save_pretrained(folder)
    tiny_model("metaspace-bpe").save_pretrained(folder)
    return folder


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_schemas_compile_exactly(command, name):
    assert command("check", name) == Finished(0, f"{name}: compiles exactly\n", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_takes_files_as_they_are_saved(command, tmp_path, encoding):
    def saved(name, value):
        text = "\n " + json.dumps(value, indent=2, ensure_ascii=False) + "\n\n"
        return write(tmp_path / name, text.replace("\n", "\r\n").encode(encoding))

    finished = command("check", saved("s.json", REVIEW), saved("d.json", json.loads(VALID_REVIEW)))

    assert finished.status == 0
    assert finished.output.endswith("d.json: valid\n")


@pytest.mark.parametrize(
    ("schema", "document", "message"),
    [
        (
            "review",
            '{\n\t"answer" : "yes"}',
            'line 2, column 13: found `"`, expected `false` or `true`',
        ),
        ("review", '{"descriptions": "да", "answer": 1}', "line 1, column 34: found `1`"),
        ("review", '{"answer": true}', "column 16: found `}`, expected `,`"),
        ("review", '{"answer": tr ue}', "column 14: found ' ', expected `ue`"),
        ("review", '{"answer": true, "descr', 'found the end of the text, expected `iptions"'),
        ("review", "", "line 1, column 1: found the end of the text, expected `{`"),
        ("extraction", '{"言語": "日曜"}', 'column 10: found `曜`, expected `本語"`'),
        ("product", '{"code": "a', "found `a`, expected `A` to `Z`"),
        ('{"enum": ["[red]x"]}', '"[/bold]"', 'found `/`, expected `red]x"`'),
    ],
)
def test_check_points_at_the_fault(command, schema, document, message):
    finished = command("check", schema, "-", stdin=document.encode())

    assert finished.status == 1
    assert message in finished.output


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{"descriptions": "", "answer": true}', "--key-order any"),
        ('{"answer":    true, "descriptions": ""}', "whitespace"),
    ],
)
def test_check_tells_a_spelling_from_a_fault(command, document, cause):
    finished = command("check", "review", "-", stdin=document.encode())

    assert finished.status == 0
    assert "valid, but the masks would not produce it" in finished.output
    assert cause in finished.output


def test_a_typo_is_one_warning_with_its_file_and_place(command, tmp_path):
    write(tmp_path / "s.json", '{"items": {"maxlength": 3, "type": "string"}}')

    finished = command("check", "s.json", "-", stdin=b"[1]")

    assert finished.errors == (
        "warning: s.json: 'maxlength' is no keyword and is ignored; did you mean 'maxLength'? "
        "(at #/items/maxlength)\n"
    )


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        ('{"type": "OBJECT"}', "the type 'OBJECT' is read as 'object' (at #/type)"),
        ('{"properties": {"a": {"type": "integer", "enum": ["1"]}}}', "'a' is never written"),
        ('{"name": "f", "schema": {"type": "null"}, "type": "function", "not": {}}', "move it"),
    ],
)
def test_check_gives_its_warnings_every_time(command, schema, warning):
    for _ in range(2):
        finished = command("check", schema)
        assert (finished.status, finished.output) == (0, "the schema: compiles with 1 warning\n")
        assert warning in finished.errors


def test_references_reach_files_beside_the_schema_and_no_further(command, tmp_path):
    (tmp_path / "schemas" / "parts").mkdir(parents=True)
    write(tmp_path / "outside.json", '{"type": "null"}')
    write(tmp_path / "schemas/parts/age.yaml", "type: integer\nmaximum: 9\n")
    write(tmp_path / "schemas/parts/ages.json", '{"type": "array", "items": {"$ref": "age.yaml"}}')
    inside = write(tmp_path / "schemas/inside.json", '{"$ref": "parts/ages.json"}')
    outside = write(tmp_path / "schemas/escape.json", '{"$ref": "../outside.json"}')

    assert command("check", inside, "-", stdin=b"[9]").status == 0
    assert command("check", inside, "-", stdin=b"[10]").status == 1
    assert "../outside.json" in command("check", outside).errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "[red]nowhere"], "[red]nowhere is neither a file nor a bundled schema"),
        (["check", "broken.json"], "broken.json: the schema is not JSON"),
        (["check", '{"properties": {"a": {"type": "thing"}}}'], "#/properties/a"),
        (["check", "review", "nowhere.json"], "nowhere.json: No such file"),
        (["check", "review", "latin.json"], "latin.json, line 2: the text is not utf-8"),
        (["generate", "-m", "MODEL", "-s", "review"], "either a prompt or --input"),
        (["generate", "-m", "MODEL", "Hello"], "--schema"),
        (["generate", "-m", "./no/model", "-s", "review", "Hello"], "cannot load the model"),
        (["generate", "-m", "MODEL", "-s", "review", "--device", "abacus", "Hi"], "abacus"),
        (["generate", "-m", "MODEL", "-s", "review", "--max-new-tokens", "2", "Hi"], "limit is 2"),
        (["generate", "-m", "MODEL", "-s", "review", "!" * 600], "context of 512"),
        (["generate", "-m", "MODEL", "-s", "review", "-i", "broken.json"], "line 1: not JSON"),
        (["stress", "--max-tokens", "2"], "limit is 2"),
        (["stress", "--replay", "broken.json"], "not a saved failure"),
    ],
)
def test_an_error_is_one_line(command, model, tmp_path, arguments, message):
    write(tmp_path / "broken.json", '{"type":')
    write(tmp_path / "latin.json", '[\n"é"]'.encode("latin-1"))

    finished = command(*(model if each == "MODEL" else each for each in arguments))

    assert finished.status == 2
    assert message in finished.errors
    assert finished.errors.count("\n") == 1


def test_check_and_help_load_neither_torch_nor_transformers():
    for arguments in (["check", "review"], ["--help"]):
        finished = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "constrain.cli", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        modules = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
        assert "typer" in modules
        assert not modules & {"torch", "transformers"}


@long_only
def test_a_russian_review_from_a_real_model_in_an_ascii_locale():
    prompt = "Отзыв: «Отличный магазин». Он положительный? Ответь в JSON."
    arguments = ["generate", "--model", SMOLLM2, "--schema", "review", "--max-new-tokens", "30"]
    finished = subprocess.run(
        [sys.executable, "-m", "constrain.cli", *arguments, prompt],
        capture_output=True,
        check=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii", "OMP_NUM_THREADS": "1"},
    )
    assert_valid(finished.stdout.decode(), REVIEW)


def test_generate_follows_its_prompt_options_and_seed(command, model):
    def document(*arguments, **options):
        common = ["-m", model, "-s", "review", "--max-new-tokens", 45]
        finished = command("generate", *common, *arguments, **options)
        assert_valid(finished.output, REVIEW)
        return finished.output

    sampling = ["name", "--temperature", 2, "--seed"]
    assert document("-", stdin=b"name\r\n") == document("name") == document("--raw", "<s>name:")
    assert document("name", "--system", "value") == document("--raw", "<s>value<s>name:")
    assert document(*sampling, 1) == document(*sampling, 1) != document(*sampling, 2)


def test_generate_takes_labels_or_a_pattern_and_reports_what_a_limit_forced(command, model):
    def run(*arguments, **options):
        return command("generate", "-m", model, *arguments, **options)

    labels = run("--choice", "name", "--choice", "a,b", "--describe", "--raw", "Which:")
    assert (labels.output in ("name\n", "a,b\n"), labels.errors) == (True, "")
    assert run("--choice", "name, value", "Which?").output in ("name\n", "value\n")
    assert "only one of" in run("--regex", "a", "-s", "review", "Hi").errors

    cut = ("--regex", "!{2}|!{9}[?]", "--max-new-tokens", 2)
    single, lines = run(*cut, "Hi"), run(*cut, "-i", "-", stdin=b'"Hi"')
    assert single.output == "!!\n"
    assert "overruled the model" in single.errors and "--max-new-tokens" in single.errors
    assert lines.records == [{"line": 1, "value": "!!", "closed_early": True, "forced": [""]}]
    assert "line 1: a limit overruled" in lines.errors


def test_input_lines_have_their_own_schemas_and_fail_alone(command, model, tmp_path):
    write(tmp_path / "flag.yaml", "type: boolean")
    lines = [
        '"name\u2028value"',
        "",
        '{"id": "b", "prompt": "name", "schema": {"type": "integer"}}',
        '{"messages": [{"role": "user", "content": "name"}], "schema": "flag.yaml"}',
        "plain text",
        '{"prompt": "name", "schema": {"type": "thing"}}',
        '{"prompt": "name", "shcema": "tree"}',
        json.dumps("!" * 600),
        '{"prompt": "name", "schema": null}',
        '{"prompt": "name", "schema": "tree"}',
    ]
    path = write(tmp_path / "prompts.jsonl", "\r\n".join(lines).encode("utf-8-sig"))

    finished = command("generate", "-m", model, "-s", "review", "-i", path, "--max-new-tokens", 45)

    records = {record["line"]: record for record in finished.records}
    assert finished.status == 1
    assert list(records) == [1, *range(3, 11)]
    assert [line for line, record in records.items() if "error" in record] == [5, 6, 8]
    assert "'shcema' passes through; did you mean 'schema'?" in finished.errors
    assert "prompts.jsonl, line 8: the prompt has 60" in finished.errors
    assert_valid(json.dumps(records[1]["value"]), REVIEW)
    assert_valid(json.dumps(records[10]["value"]), BUNDLED["tree"])
    assert [type(records[line]["value"]) for line in (3, 4, 9)] == [int, bool, str]
    assert records[3]["id"] == "b"


def test_an_interrupted_run_keeps_its_finished_lines(command, model, tmp_path, monkeypatch):
    prompts, results = write(tmp_path / "in.jsonl", '"name"\n' * 6), tmp_path / "out.jsonl"

    def interrupt_once_written(self, count):
        if results.exists() and results.read_text().count("\n") == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("constrain.support.progress.Progress.advance", interrupt_once_written)
    arguments = ["-s", '{"type": "boolean"}', "-i", prompts, "-o", results, "--batch-size", 2]

    assert command("generate", "-m", model, *arguments).status == 130
    assert [json.loads(line)["line"] for line in results.read_text().splitlines()] == [1, 2]


def test_stress_with_random_logits(command, tmp_path):
    finished = command("stress", "--requests", 24)

    assert finished.status == 0
    assert all(word in finished.output for word in (*BUNDLED, "p99", "All 24 replies are valid"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--model", "--tokenizer"])
def test_stress_with_a_model_or_its_tokenizer(command, model, option):
    finished = command("stress", option, model, "-n", 2, "-s", "tree", "--max-tokens", 40, "--json")

    report = json.loads(finished.output)
    assert finished.status == 0
    assert report["concurrent"]["valid"] == report["sequential"]["valid"] == 2


def test_stress_reports_a_server_that_ignores_the_schema_and_replays_it(command, tmp_path):
    def respond(body):
        return completion(VALID_REVIEW if "response_format" in body else "[/bold] Certainly!")

    with serving(respond) as (url, _):
        target = ["stress", "--url", url, "--api-key", "secret"]
        ignored = command(*target, "-s", "review", "-n", 3, "--field", "guided_json", "--json")
        report = json.loads(ignored.output)
        again = command(*target, "--replay", report["saved"][0], "--field", "guided_json")
        mended = command(*target, "--replay", report["saved"][0])

    assert (ignored.status, again.status, mended.status) == (1, 1, 0)
    assert report["concurrent"]["not_json"] == len(report["saved"]) == 3
    assert "request 0 (review), not JSON" in again.output
    assert "secret" not in (tmp_path / report["saved"][0]).read_text(encoding="utf-8")


def test_generate_prints_only_what_follows_the_reasoning(command, model):
    options = ["--schema", "review", "--after", "</think>", "--max-new-tokens", 60]
    finished = command("generate", "--model", model, *options, "Hello")
    assert finished.status == 0
    assert_valid(finished.output, REVIEW)


def test_a_file_that_is_no_schema_gets_a_warning(command):
    assert "every document is valid" in command("check", '{"tools": []}').errors


def test_referenced_files_are_read_as_they_are(command, tmp_path):
    write(tmp_path / "s.json", '{"$ref": "parts.json#/name"}')
    write(tmp_path / "parts.json", '{"name": {"type": "null"}, "schema": {}}')
    assert command("check", "s.json").status == 0
    write(tmp_path / "parts.json", '{"name": {},}')
    assert "trailing comma" in command("check", "s.json").errors


def test_a_failure_destroys_no_file(command, model, tmp_path):
    kept = write(tmp_path / "s.json", "{}")
    for options in ["--schema", "s.json"], ["--schema", "event", "--max-new-tokens", 2]:
        assert command("generate", "--model", model, *options, "-o", kept, "Hi").status == 2
        assert kept.read_text() == "{}"


@pytest.mark.parametrize(
    "schema",
    [
        {"$id": "a.json", "$ref": "../x.json"},
        {"$id": "a.json", "items": {"$ref": "../a.json"}},
        {"$id": "schemas/a.json", "$ref": "../x.json"},
        {"$id": "https://example.com/a.json", "$ref": "../x.json"},
        {"$ref": "sub/up.json"},
        {"$ref": "sub/%2e%2e/%2e%2e/x.json"},
    ],
)
def test_surplus_dots_lead_to_no_other_file(command, tmp_path, schema):
    (tmp_path / "my dir/sub").mkdir(parents=True)
    write(tmp_path / "x.json", '{"type": "integer"}')
    write(tmp_path / "my dir/x.json", '{"type": "string"}')
    write(tmp_path / "my dir/sub/up.json", '{"$ref": "../../x.json"}')
    write(tmp_path / "my dir/a.json", json.dumps(schema))
    assert "outside the schema's folder" in command("check", "my dir/a.json").errors


@pytest.mark.parametrize("heading", [{}, {"$id": "a.json"}, {"$id": "https://example.com/s/a"}])
@pytest.mark.parametrize("reference", ["sub/up.json", "sub/../x.json"])
def test_dots_within_the_folder_are_followed(command, tmp_path, heading, reference):
    (tmp_path / "sub").mkdir()
    write(tmp_path / "x.json", '{"type": "string"}')
    write(tmp_path / "sub/up.json", '{"$ref": "../x.json"}')
    write(tmp_path / "a.json", json.dumps({**heading, "$ref": reference}))
    statuses = [command("check", "a.json", "-", stdin=text).status for text in (b'""', b"1")]
    assert statuses == [0, 1]


@pytest.mark.parametrize(
    ("sibling", "warning"),
    [
        ('{"name": "a", "schema": {"type": "null"}}', "use that schema itself (at #/items/$ref/"),
        ('{"$defs": {"a": {"type": "null"}}}', "every value is valid (at #/items/$ref)"),
    ],
)
def test_a_referenced_file_that_asserts_nothing_gets_a_warning(command, tmp_path, sibling, warning):
    write(tmp_path / "s.json", '{"items": {"$ref": "part.json"}}')
    write(tmp_path / "part.json", sibling)
    (line,) = command("check", "s.json").errors.splitlines()
    assert warning in line


def test_a_bundled_schema_in_place_of_a_missing_file_gets_a_note(command):
    note = "note: there is no file review.json; using the bundled schema review\n"
    assert command("check", "review.json") == Finished(0, "review: compiles exactly\n", note)


def test_each_fault_of_a_line_is_named_and_ends_nothing(command, model, tmp_path):
    write(tmp_path / "id.json", '{"$id": "https://[your-domain]/s.json", "type": "null"}')
    write(tmp_path / "tag.yaml", "const: !!bool maybe")
    call = '{"role": "assistant", "content": null, "tool_calls": [{}]}'
    errors = {
        '[{"role": "user", "content": "Hi"}]': "expected a string or an object",
        '{"prompt": "Hi", "schema": "id.json"}': "id.json: 'https://[your-domain]/s.json' is not",
        '{"prompt": "Hi", "schema": "tag.yaml"}': "tag.yaml: the schema is not YAML",
        '{"prompt": "Hi", "schema": {"const": 1, "const": true}}': "'const' is given twice",
        '{"messages": [{"role": "user", "content": null}]}': "message 1 is null",
        '{"messages": [{"role": "user", "content": "", "images": ["a.png"]}]}': "1: only text",
        '{"messages": [{"role": "user", "content": [{"type": "image"}]}]}': "1: only text",
        '{"messages": [' + call + "]}": "",
        '\ufeff"Hi"': "",
    }
    write(tmp_path / "p.jsonl", "\n".join(errors))

    finished = command("generate", "-m", model, "-s", '{"type": "null"}', "-i", "p.jsonl")

    for record, error in zip(finished.records, errors.values(), strict=True):
        assert error in record["error"] if error else "value" in record


def test_odd_lines_of_input(command, model, tmp_path):
    arguments = "generate", "--model", model, "--schema", '{"type": "null"}', "--input", "p.jsonl"
    parts = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}
    write(tmp_path / "p.jsonl", json.dumps(parts) + '\n{"prompt": "Hi", "id": NaN}')
    assert ["value" in record for record in command(*arguments).records] == [True, False]
    write(tmp_path / "p.jsonl", json.dumps(["a", "b"], indent=1))
    assert "is a JSON array" in command(*arguments).errors
