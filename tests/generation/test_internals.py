"""The private names of transformers stand in one module, and work in all releases that we allow."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_imports import PACKAGE, private_names

ROOT = PACKAGE.parent
# Between them, these reach every function of `internals.py` but Whisper's.
CHECKS = [
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[llama]",
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[gemma3_text]",
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[gpt_oss]",
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[lfm2]",
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[falcon]",
    "tests/generation/test_architectures.py::test_the_engine_and_the_server[t5]",
    "tests/generation/test_architectures.py::test_adapters",
    "tests/generation/test_answers.py::test_classify_equals_its_definition",
    "tests/generation/test_drafts.py::test_penalties_act_as_they_do_in_the_loop_of_transformers",
    "tests/generation/test_generate_modes.py::test_contrastive_search_equals_its_definition",
    "tests/generation/test_media.py",
]


def test_no_other_module_of_generation_or_the_server_uses_one():
    folders = ("generation", "server", "integrations/transformers")
    for path in (path for folder in folders for path in (PACKAGE / folder).rglob("*.py")):
        defined, used = private_names(ast.parse(path.read_text("utf-8")))
        foreign = (
            used - defined - {"_asdict", "_fields", "_replace", "_causes", "_content", "_exit"}
        )
        assert not foreign or path.name == "internals.py", path


def test_the_oldest_release():
    """The other tests run with the newest."""
    folder = ROOT / "build" / "oldest-transformers"
    if not folder.is_dir():
        pytest.skip("needs the release that `make test` installs")
    oldest = re.search(r'"transformers>=([\d.]+)"', Path(ROOT / "pyproject.toml").read_text())[1]
    program = f"""
import sys, pytest, transformers
assert transformers.__version__.startswith("{oldest}."), transformers.__version__
sys.exit(pytest.main(["--quiet", "-Wdefault", "--disable-warnings", *{CHECKS}]))
"""
    finished = subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
