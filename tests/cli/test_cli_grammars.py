"""Grammars on the command line."""

import pytest

from tests.cli import test_cli
from tests.cli.test_cli import write

command, model = test_cli.command, test_cli.model
SUMS = '# Sums.\nstart: NUMBER ("+" NUMBER)*\nNUMBER: /[0-9]+/\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_shows_where_a_text_leaves_a_grammar(command, tmp_path, encoding):
    grammar = write(tmp_path / "sums.lark", SUMS.replace("\n", "\r\n").encode(encoding))
    assert command("check", grammar, "-", stdin=b"1+2\r\n").output.endswith("-: valid\n")
    finished = command("check", grammar, "-", stdin=b"1+x\n")
    assert finished.status == 1
    assert "column 3, expected NUMBER, but found 'x'" in finished.output


@pytest.mark.parametrize("name", ["arithmetic", "csv", "sqlite_select"])
def test_bundled_grammars_compile_without_a_warning(command, name):
    assert command("check", name).output == f"{name}: compiles exactly\n"


def test_a_faulty_grammar_is_named_with_its_line(command, tmp_path):
    finished = command("check", write(tmp_path / "bad.gbnf", "root ::= a\n"))
    assert finished.status == 2
    assert "bad.gbnf" in finished.errors and "line 1, column 10" in finished.errors


def test_generate_and_stress(command, model, tmp_path):
    grammar = write(tmp_path / "sums.lark", SUMS)
    finished = command(
        "generate", "--model", model, "--grammar", grammar, "--max-new-tokens", 9, "a"
    )
    assert all(map(str.isdigit, finished.output.strip().split("+")))
    assert command("stress", "--grammar", grammar, "--grammar", "csv", "--requests", 16).status == 0
