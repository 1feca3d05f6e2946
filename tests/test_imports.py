"""The package's structure is as the architecture page says."""

import ast
import inspect
import re
from pathlib import Path

import constrain

PACKAGE = Path(__file__).parents[1] / "constrain"
# Each may import from those before it.
LAYERS = [
    *("errors", "limits", "stored", "support", "core", "vocabulary", "regex", "schema", "replies"),
    *("context_free", "sql", "grammar", "stored_version1", "generation", "integrations", "server"),
    *("cli", "__init__"),
]
# Names of ours that are also read from the objects of other libraries.
SAME_AS_OTHER_LIBRARIES = {
    "_fields",
    "_replace",
    "_retrieve",
    "_specification",
    "_model",
    "_tokenizer",
    "_config",
    "_backend",
}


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


def test_the_normal_form_knows_nothing_of_reading():
    paths = PACKAGE.glob("schema/normal_form/*.py")
    names = {name for path in paths for name in imported(path)}
    assert names
    assert not {name for name in names if name.startswith("constrain.schema.reading")}


def test_final_validation_shares_no_code_with_the_compiler():
    names = {name for path in PACKAGE.glob("schema/validation/*.py") for name in imported(path)}
    assert names
    for name in names:
        # The table of formats is data, as a schema is. A pause decides nothing.
        shared = ("constrain.errors.", "constrain.regex.formats.", "constrain.support.pausing.")
        assert name.startswith((*shared, "constrain.schema.validation.")), name


def private_names(tree):
    """Those that a module's classes define, and those that it reads from other objects."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            (defined if is_own else used).add(node.attr)
    return ({name for name in names if re.match("_[a-z]", name)} for names in (defined, used))


def test_no_module_uses_the_private_names_of_another():
    modules = {
        path: tuple(private_names(ast.parse(path.read_text("utf-8"))))
        for path in PACKAGE.rglob("*.py")
    }
    ours = set().union(*(defined for defined, _ in modules.values()))
    for path, (defined, used) in modules.items():
        assert not (used & ours) - defined - SAME_AS_OTHER_LIBRARIES, path
        for name in imported(path):
            assert not re.search(r"\._(?!native)", name), f"{path} imports {name}"


def test_everything_public_has_a_docstring_at_run_time():
    for name in constrain.__all__:
        value = getattr(constrain, name)
        assert inspect.getdoc(value), name
        for owner in value.__mro__ if inspect.isclass(value) else ():
            for key, member in vars(owner).items():
                is_method = callable(member) or isinstance(member, property | classmethod)
                if owner.__module__.startswith("constrain") and key[0] != "_" and is_method:
                    # The core gives a signature alone where there is no sentence.
                    assert inspect.getdoc(getattr(value, key)).rstrip()[-1] == ".", (name, key)
