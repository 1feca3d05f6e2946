"""Imports point one way, as the architecture page says."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "constrain"
# Each may import from those before it.
LAYERS = [
    *("errors", "limits", "caching", "forking", "stored", "core", "masking", "vocabulary", "regex"),
    *("schema", "styles", "framing", "constraints", "automaton", "context_free", "matcher"),
    *("grammar", "compiler", "stored_version1", "answers", "integrations", "server", "stress"),
    *("cli", "__init__"),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name for name in names if name.partition(".")[0] == "constrain")


def test_imports_point_towards_the_core():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported(path):
            target = [*name.split("."), "__init__"][1]
            assert LAYERS.index(target) <= LAYERS.index(layer), f"{path} imports {name}"


def test_final_validation_shares_no_code_with_the_compiler():
    names = {name for path in PACKAGE.glob("schema/validation/*.py") for name in imported(path)}
    assert names
    for name in names:
        assert name.startswith(("constrain.errors.", "constrain.schema.validation.")), name
