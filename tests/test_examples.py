"""Each file of `examples/` runs as it is written, and prints the answer that it should."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.answer_models import long_only
from tests.support.serving import serving

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("demo.py", ["Prompt: Anna", "name='Anna', age=34, city='Oslo'", "to be trusted"]),
        ("extraction.py", ["seller='Nordic Paper', total=1452, currency='EUR'"]),
        ("classification.py", ["positive (", "negative ("]),
        ("text_to_sql.py", ["SELECT", "'Anna'"]),
        ("tool_loop.py", ["get_weather({'city': 'Oslo'})", "city='Oslo', degrees=-4"]),
        ("decoding_loop.py", ["['green', 'blue']"]),
        pytest.param("image.py", ["total=7.75"], marks=long_only),
    ],
)
def test_a_script(run, name, printed):
    output = run(name)
    assert all(part in output for part in printed), output


def test_the_batch_file():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output([EXAMPLES / "batch_file.sh"], env=os.environ | {"PATH": path})
    values = [json.loads(line)["value"] for line in output.splitlines()]
    assert values == [{"name": "Anna", "age": 34}, {"name": "Ben", "age": 22}, [1, 2, 3]]


def test_the_client_on_our_own_server(run):
    """`make test-stacks` runs it on vLLM."""
    with serving() as client:
        colours = json.loads(run("vllm_client.py", str(client.base_url)).replace("'", '"'))
    assert len(set(colours)) == len(colours) >= 2
