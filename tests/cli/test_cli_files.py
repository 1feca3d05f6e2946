"""`generate --input`: files in and out, templates, resuming, quotes and databases."""

import copy
import csv
import io
import json
import random
import sqlite3
import sys
from contextlib import closing

import pytest

from constrain.cli.batch.fields import Fields, fields_of
from constrain.cli.batch.formats import Table
from constrain.cli.batch.jobs import Job
from constrain.cli.batch.outputs import Output
from constrain.cli.batch.rows import InputFile
from constrain.cli.schemas import NamedSchema
from constrain.cli.writer import Writer
from tests.cli import test_cli
from tests.cli.test_cli import write
from tests.generation.test_inventions import LedModel, optional
from tests.support.answer_models import small_tokenizer

command, model = test_cli.command, test_cli.model

ROWS = [
    ["id", "text"],
    ["007", 'name, "value"'],
    ["-1.50", "two\nlines"],
    ["", "café"],
]
PAIR = json.dumps(
    {
        "type": "object",
        "properties": {"text": {"const": "=1+1"}, "tags": {"const": [1]}, "n": {"const": -2}},
        "required": ["text", "tags", "n"],
    }
)


@pytest.fixture
def generate(command, model):
    return lambda *arguments, **options: command("generate", "-m", model, *arguments, **options)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def cells(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


def read(path, delimiter=",", encoding=None):
    return list(InputFile(path.name, path, encoding, delimiter).rows())


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (table(ROWS).encode("utf-8-sig"), {}),
        (table(ROWS, quoting=csv.QUOTE_ALL).encode("utf-8-sig"), {}),
        (table(ROWS, lineterminator="\n").rstrip().encode(), {}),
        (table(ROWS, delimiter="\t").encode("utf-16"), {"delimiter": "\t"}),
        (table(ROWS, delimiter=";").encode("cp1252"), {"delimiter": ";", "encoding": "cp1252"}),
        (table([[], ["", ""], *ROWS[:2], [" ", ""], *ROWS[2:], []]).encode(), {}),
        (table(ROWS[:2]).encode() + table([ROWS[0], *ROWS[2:]]).encode("utf-8-sig"), {}),
    ],
    ids=range(7),
)
def test_a_table_as_people_save_it(tmp_path, saved, options):
    rows = read(write(tmp_path / "in.csv", saved), **options)
    assert [(row.fields, row.error) for row in rows] == [
        ({"id": number, "text": text}, None) for number, text in ROWS[1:]
    ]


def test_a_bad_row_of_a_table_fails_alone(tmp_path):
    lines = [
        b"id,text",
        b'1,"never closed',
        b"2,caf\xe9",
        b'3,"a\nb"',
        b"4,a,b",
        b"5",
        b'6,5" nail',
    ]
    rows = read(write(tmp_path / "in.csv", b"\n".join(lines)))
    faults = ['begins with "', "not utf-8", "", "3 cells", "1 cell", ""]
    assert [row.line for row in rows] == [2, 3, 4, 6, 7, 8]
    for row, fault in zip(rows, faults, strict=True):
        assert fault in row.error if fault else row.error is None
    rows = read(write(tmp_path / "in.tsv", 'id\ttext\n1\t"Good" kettle\n2\t"a\tb"'), "\t")
    assert [row.fields["text"] for row in rows] == ['"Good" kettle', "a\tb"]


@pytest.mark.parametrize(
    ("name", "content", "arguments", "message"),
    [
        ("in.csv", "id,text\n1,a", ["-t", "{Text}"], "no such column; did you mean {text}?"),
        ("in.csv", "id,text\n1,a", ["-t", "{text}", "--source", "{x}"], "--source has {x}"),
        ("in.csv", "id,text\n1,a", ["-t", "Review:"], "needs a column in braces"),
        ("in.csv", "id,text\n1,a", [], "give --template"),
        ("in.csv", "id;text\n1;a", ["-t", "{text}"], "give --delimiter ';'"),
        ("in.tsv", "id;text\n1;a", ["-t", "{text}"], "give a .csv file and --delimiter ';'"),
        ("in.csv", "text,text\n1,a", ["-t", "{text}"], "line 1: the header has the column 'text'"),
        ("in.csv", "id,text\n1,a", ["-t", "{text}", "--encoding", "latin-99"], "latin-99"),
        ("in.csv", "id,text\n", ["-t", "{text}"], "holds no prompts"),
        ("in.jsonl", '{"text": "a"}', ["-t", '{text} {"a": 1}'], "write {{ and }} for a brace"),
        ("in.jsonl", '{\n"prompt": "a"\n}', [], "over several lines"),
        ("in.jsonl", '"a"', ["-o", "nowhere/out.csv"], "there is no folder nowhere"),
        ("in.jsonl", '"a"', ["--score", "--reasoning-tokens", 9], "or --reasoning-tokens"),
        ("in.xlsx", "", [], "use CSV, TSV or JSON Lines"),
    ],
)
def test_faults_before_the_model_loads(command, tmp_path, name, content, arguments, message):
    write(tmp_path / name, content)
    finished = command("generate", "-m", "./none", "--choice", "a,b", "-i", name, *arguments)
    assert (finished.status, finished.errors.count("\n")) == (2, 1)
    assert message in finished.errors


def test_columns_pass_through_and_text_stays_text(generate, tmp_path):
    write(tmp_path / "in.csv", table([*ROWS, ["@x", "=SUM(A1)"], ["9", " "]]))
    finished = generate("-s", PAIR, "-t", "{{{text}}}", "-i", "in.csv", "-o", "out.tsv")

    header, *rows, empty = cells(tmp_path / "out.tsv", delimiter="\t")
    assert header == [
        "id",
        "text",
        "result_text",
        "tags",
        "n",
        "line",
        "forced",
        "conflicts",
        "left_out",
        "error",
    ]
    assert [row[:2] for row in rows] == [*ROWS[1:], ["@x", "'=SUM(A1)"]]
    assert [row[2:6] for row in rows] == [["'=1+1", "[1]", "-2", line] for line in "2356"]
    assert "'text' is empty" in empty[-1]
    assert finished.status == 1
    assert "in.csv, line 7: 'text' is empty" in finished.errors
    assert "5 of 5 rows" in finished.errors and "1 failed" in finished.errors


def test_a_row_has_the_members_that_were_left_out(generate, monkeypatch, tmp_path):
    source = copy.deepcopy(small_tokenizer())
    source.chat_template = "{{ messages[0].content }}{{ '\\n' }}"
    loaded = LedModel('{"who": "Ann", "?job": "~cook"}'), source
    monkeypatch.setattr("constrain.cli.writer.load_model", lambda *_: loaded)
    write(tmp_path / "in.csv", "text\nAnn")
    arguments = "-s", json.dumps(optional()), "-t", "{text}", "-i", "in.csv"

    [record] = generate(*arguments).records
    assert (record["value"], record["left_out"]) == ({"who": "Ann"}, {"/job": "cook"})
    assert generate(*arguments, "-o", "out.csv").status == 0
    row = dict(zip(*cells(tmp_path / "out.csv"), strict=True))
    assert (row["job"], json.loads(row["left_out"])) == ("", {"/job": "cook"})


def test_a_cell_that_passes_through_is_changed_only_if_it_could_run_something():
    harmless = ["@anna hi!", "+1 (555) 123-4567", "- item", "-A1", "a=SUM(A1)"]
    harmful = ["=A1", " =A1", "@SUM(A1)", "-1+LOG10 (2)", "+cmd|'/c x'!A0", "+'other.xls'!A1"]
    form = Table(["@id"], "\t", Fields([], True), has_spans=False, has_confidence=False, labels=[])
    assert form.header.startswith(b"@id\t")
    for text in harmless + harmful:
        row = form.written(Job(columns={"@id": text}), {"value": "@x"}).decode().split("\t")
        assert row[:2] == ["'" * (text in harmful) + text, "'@x"]


def test_json_lines_keep_their_columns_and_a_bad_byte_fails_alone(generate, tmp_path):
    good = b'{"text": "name", "value": 19.90, "more": {"a": [1e400]}}\n'
    write(tmp_path / "in.jsonl", good + b'{"text": "caf\xe9"}\n{"other": 1}\n' + good)
    finished = generate("--choice", "name", "-t", "{text}", "-i", "in.jsonl")

    lines = finished.output.splitlines()
    assert lines[0].startswith('{"line": 1, ' + good.decode()[1:-2] + ', "result_value": "name"')
    errors = [record.get("error", "") for record in finished.records]
    assert "not utf-8" in errors[1] and "no 'text'" in errors[2] and not errors[3]


@pytest.mark.parametrize(
    ("schema", "names", "may_be_more"),
    [
        ({"type": "string"}, "", True),
        ({"type": "object"}, "", True),
        ({"type": ["object", "null"], "properties": {"a": {}}}, "a", True),
        ({"type": "object", "properties": {"a": {}}, "additionalProperties": {}}, "a", True),
        (
            {"$ref": "#/$defs/x", "$defs": {"x": {"type": "object", "properties": {"a": {}}}}},
            "a",
            False,
        ),
        ({"anyOf": [{"type": "object", "properties": {key: {}}} for key in "ab"]}, "ab", False),
    ],
)
def test_the_fields_of_a_schema(schema, names, may_be_more):
    assert fields_of(NamedSchema("s", schema), extra_keys=False) == (list(names), may_be_more)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_run_that_is_cut_anywhere_ends_as_an_unbroken_one(generate, tmp_path, name):
    write(tmp_path / "in.csv", table([*ROWS, ["8"], *ROWS[1:] * 2]))
    arguments = "--regex", '[a-z\n"]{3}', "-t", "{text}", "--temperature", 5, "-i", "in.csv"
    output = tmp_path / name
    generate(*arguments, "-o", name)
    whole = output.read_bytes()
    assert whole.count(b"caf") == 3

    for end in (1, len(whole) - 1, len(whole), *random.Random(0).sample(range(1, len(whole)), 5)):
        write(output, whole[:end])
        finished = generate(*arguments, "-o", name, "--batch-size", 1 + end % 3)
        assert output.read_bytes() == whole
        assert finished.status == 1 and "10 of 10 rows" in finished.errors


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_rows_that_failed_in_the_model_are_tried_again(generate, monkeypatch, tmp_path, name):
    write(tmp_path / "in.csv", table([*ROWS, ["8"], *ROWS[1:] * 2]))
    arguments = "--regex", '[a-z\n"]{3}', "-t", "{text}", "--temperature", 5, "--seed", 1
    arguments += "-i", "in.csv", "-o"
    generate(*arguments, f"whole-{name}")
    generated, asked = Writer._generated, []

    def run_out_of_memory(writer, jobs, engine):
        if jobs[0].prompt != ROWS[2][1]:
            raise MemoryError("out of memory")
        return generated(writer, jobs, engine)

    def record(writer, jobs, engine):
        asked.extend(job.line for job in jobs)
        return generated(writer, jobs, engine)

    monkeypatch.setattr(Writer, "_generated", run_out_of_memory)
    assert "7 failed" in generate(*arguments, name).errors
    output = tmp_path / name
    write(output, output.read_bytes()[:-3]).chmod(0o600)
    monkeypatch.setattr(Writer, "_generated", record)
    assert "10 of 10 rows" in (errors := generate(*arguments, name).errors) and "1 failed" in errors

    assert output.read_bytes() == (tmp_path / f"whole-{name}").read_bytes()
    assert sorted(asked) == [2, 5, 7, 10, 11, 14]
    assert output.stat().st_mode & 0o077 == 0 or sys.platform == "win32"
    assert not list(tmp_path.glob("*.new"))


def test_finished_rows_are_lost_only_on_request(generate, command, tmp_path):
    source, output = write(tmp_path / "in.jsonl", '"name"\n"value"'), tmp_path / "out.jsonl"
    write(tmp_path / "s.json", '{"$ref": "part.json"}')
    write(tmp_path / "part.json", '{"type": "null"}')
    arguments = "-s", "s.json", "-i", "in.jsonl", "-o", "out.jsonl"
    assert generate(*arguments).status == 0
    first = output.read_bytes()

    def refusal(*arguments):
        before, finished = output.read_bytes(), generate(*arguments)
        assert finished.status == 2 and output.read_bytes() == before
        return finished.errors

    assert "another --max-new-tokens (256)" in refusal(*arguments, "--max-new-tokens", 9)
    assert "another --template" in refusal(*arguments, "-t", "{prompt}!")
    assert "holds the rows of a run" in refusal("-s", "s.json", "-o", "out.jsonl", "Hi")
    assert "cannot load" in refusal(*arguments, "--overwrite", "-m", "./none")
    with Output(output, overwrite=False) as other:
        other.read_origin()
        assert "being written by another run" in refusal(*arguments)

    write(source, '"name"\n"value"\n"more"\n')
    assert "already has 2 rows" in generate(*arguments).errors
    assert output.read_bytes().startswith(first) and output.read_text().count("\n") == 3

    write(output, first.partition(b"\n")[2])
    assert "changed at its row 1" in refusal(*arguments)
    write(tmp_path / "part.json", '{"type": "boolean"}')
    assert "out.jsonl was written with another schema" in refusal(*arguments)
    write(source, '"other"\n"value"\n"more"\n')
    assert "out.jsonl belongs to another input: in.jsonl" in refusal(*arguments)
    (tmp_path / "out.jsonl.run").unlink()
    assert "out.jsonl already exists" in refusal(*arguments)
    assert generate(*arguments, "--overwrite").status == 0
    assert output.read_text().count('"line"') == 3


def test_progress_goes_to_a_log(generate, monkeypatch):
    monkeypatch.setattr("constrain.cli.batch.tally._FIRST_PAUSE", 0)
    cut = "--regex", "!{2}|!{9}[?]", "--max-new-tokens", 2
    errors = generate(*cut, "-i", "-", stdin=b'"Hi"\n1\n').errors.splitlines()
    assert errors[1].startswith("progress: 1 of 2 rows, ") and errors[1].endswith(" left")
    assert errors[-1].endswith("rows/s; 1 failed, 1 need a look")


def test_scores_and_confidence(generate, tmp_path):
    write(tmp_path / "in.csv", table(ROWS))
    arguments = "--choice", "name,value", "-t", "{text}", "-i", "in.csv", "--confidence"
    generate(*arguments, "--score", "-o", "out.csv")
    header, *rows = cells(tmp_path / "out.csv")
    assert header[2:6] == ["value", "confidence", "score_name", "score_value"]
    for _, _, label, confidence, *scores in (row[:6] for row in rows):
        scores = dict(zip(("name", "value"), map(float, scores), strict=True))
        assert sum(scores.values()) == pytest.approx(1, abs=1e-3)
        assert scores[label] == max(scores.values()) == float(confidence)
    assert all(0 < record["confidence"][""] <= 1 for record in generate(*arguments).records)


def test_quotes_come_from_the_prompt_or_a_source(generate, command, tmp_path):
    schema = '{"type": "string", "x-quote": true, "minLength": 4, "maxLength": 4}'
    write(tmp_path / "in.csv", "text\nname\nvalue\nno")
    arguments = "-s", schema, "-t", "!!!!{text}", "-i", "in.csv"
    for record in generate(*arguments).records:
        start, end = record["spans"][""]
        assert f"!!!!{record['text']}"[start:end] == record["value"]

    generate(*arguments, "--source", "{text}", "-o", "out.csv")
    header, *rows = cells(tmp_path / "out.csv")
    first, _, last = (dict(zip(header, row, strict=True)) for row in rows)
    assert (first["value"], first["spans"]) == ("name", '{"": [0, 4]}')
    assert "no quote of length 4" in last["error"]
    assert json.loads(generate("-s", schema, "--source", "name", "Hi").output) == "name"

    assert command("check", schema).status == 0
    assert "--source" in command("check", schema, "-", stdin=b'"name"').errors
    statuses = [
        command("check", schema, "-", "--source", "in.csv", stdin=text).status
        for text in (b'"name"', b'"game"')
    ]
    assert statuses == [0, 1]


def test_a_database_from_a_file(generate, command, tmp_path):
    script = 'CREATE TABLE "order" (name, value);'
    write(tmp_path / "shop.sql", script)
    with closing(sqlite3.connect(tmp_path / "my shop?.db")) as database:
        database.executescript(script)
        for name in ("shop.sql", "my shop?.db"):
            finished = generate("--sql", name, "--max-new-tokens", 12, "-i", "-", stdin=b'"a"\n"b"')
            assert len(finished.records) == 2
            for record in finished.records:
                assert "SQLite" in record.get("error", "") or database.execute(record["value"])

    assert command("check", "shop.sql", "-", stdin=b'SELECT name FROM "order";\n').status == 0
    assert "no such column: x" in command("check", "shop.sql", "-", stdin=b"SELECT x").output
    assert "no such file" in generate("--sql", "new.db", "Hi").errors
    assert "not a database" in generate("--sql", write(tmp_path / "a.db", "text" * 99), "Hi").errors
    write(tmp_path / "other.sql", "ATTACH 'new.db' AS new; CREATE TABLE new.t (a);")
    assert generate("--sql", "other.sql", "Hi").status == 2
    assert not (tmp_path / "new.db").exists()


def test_quotes_in_two_rows_of_tsv_do_not_join_them(tmp_path):
    texts = ['"I love it', "fine", 'it is 5"']
    lines = "".join(f"{number}\t{text}\n" for number, text in enumerate(["text", *texts]))
    rows = read(write(tmp_path / "in.tsv", f'{lines}4\t"two\nlines"\n'), "\t")
    assert [row.fields["text"] for row in rows] == [*texts, "two\nlines"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("out.jsonl", lambda _: b'[{"my": "own work"}]'),
        ("out.csv", lambda _: b"my own work"),
        ("out.csv", lambda saved: saved.replace(b"\r\n", b"\r")),
        ("out.csv", lambda saved: saved.replace(b"007", b'5" nail')),
    ],
)
def test_only_a_row_that_was_cut_off_is_dropped(generate, tmp_path, name, change):
    write(tmp_path / "in.csv", table([*ROWS[:2], ROWS[3]]))
    arguments = "--choice", "a,b", "-t", "{text}", "-i", "in.csv", "-o", name
    generate(*arguments)
    output = tmp_path / name
    changed = write(output, change(output.read_bytes())).read_bytes()
    assert "did not write" in generate(*arguments).errors
    assert output.read_bytes() == changed


@pytest.mark.parametrize("delimiter", ",\t]^é")
def test_a_table_may_be_cut_at_any_byte(delimiter):
    form = Table(
        "abcde", delimiter, Fields([], True), has_spans=False, has_confidence=False, labels=[]
    )
    columns = dict(zip("abcde", ['"', "a\r\nb", "", 'é,"\t', "é"], strict=True))
    row = form.written(Job(columns=columns), {"value": "ü"})
    assert all(form.may_begin_a_row(row[:end]) for end in range(len(row)))


@pytest.mark.parametrize("rows", ['"a"\n', '"a"\n"c"\n'])
def test_an_input_that_changes_during_the_run(generate, monkeypatch, tmp_path, rows):
    source = write(tmp_path / "in.jsonl", '"a"\n"b"\n')
    monkeypatch.setattr(Writer, "check_token_limit", lambda _: write(source, rows))
    finished = generate("--choice", "a,b", "-i", "in.jsonl")
    assert finished.status == 2 and "in.jsonl was changed during the run" in finished.errors


def test_a_value_with_no_column_counts_as_a_failure(generate, tmp_path):
    closed = {"type": "object", "properties": {"a": {}}, "required": ["a"], "not": {}}
    other = {"type": "object", "required": ["b"], "not": {"maxProperties": 1}}
    write(tmp_path / "in.jsonl", '"a"')
    schema = json.dumps({"anyOf": [closed, other]})
    finished = generate("-s", schema, "--max-new-tokens", 20, "-i", "in.jsonl", "-o", "out.csv")
    assert "no column" in cells(tmp_path / "out.csv")[1][-1]
    assert finished.status == 1 and "1 failed" in finished.errors


@pytest.mark.skipif(sys.platform != "linux", reason="It needs the devices of Linux.")
def test_outputs_that_are_no_ordinary_files(generate, command, tmp_path):
    write(tmp_path / "in.jsonl", '"a"')
    arguments = "--choice", "a,b", "-i", "in.jsonl", "-o"
    assert len(generate(*arguments, "-").records) == 1
    assert "/dev/full: No space left" in generate(*arguments, "/dev/full").errors
    with write(tmp_path / "log", "earlier\n").open("ab") as log:
        assert generate(*arguments, f"/dev/fd/{log.fileno()}").status == 0
    assert (tmp_path / "log").read_text().startswith('earlier\n{"line": 1')
    for name, message in {".": "is a folder", "no/out": "no folder no"}.items():
        early = command("generate", "-m", "./none", "--choice", "a,b", "Hi", "-o", name)
        assert message in early.errors
