"""Find the schemas that a command names, with the files that they refer to."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from referencing import Registry, Resource
from referencing.exceptions import NoSuchResource

from constrain.cli.files import read_text
from constrain.cli.terminal import CommandError, complain
from constrain.errors import ConstrainError, InvalidSchema, UnsupportedTokenizer
from constrain.grammar.compiling import compile, compile_continuation
from constrain.grammar.constraints import ContextFree
from constrain.grammar.grammar import Grammar
from constrain.limits import DEFAULT_LIMITS
from constrain.schema.drafts import UNDECLARED, draft_of
from constrain.schema.references import OUTSIDE_THE_FOLDER, check_uri
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_schema, load_within
from constrain.schema.source.registries import load_resource
from constrain.vocabulary import Vocabulary, byte_vocabulary

GRAMMAR_SUFFIXES = (".lark", ".gbnf", ".ebnf")


@dataclass(frozen=True, eq=False)
class NamedSchema:
    name: str
    document: Any
    registry: Registry[Any] | None = None
    _warned: set[str] = field(default_factory=set, init=False)

    def compile(self, vocabulary: Vocabulary, *, runs_on: bool = False, **options: Any) -> Grammar:
        """A command may compile a schema several times, and gives each warning once."""
        with naming(self.name), warnings.catch_warnings(action="always"):
            warnings.showwarning = self._warn
            compiler: Any = compile_continuation if runs_on else compile
            grammar: Grammar = compiler(
                self.document, vocabulary, registry=self.registry, **options
            )
            return grammar

    def try_out(self, **options: Any) -> None:
        """Finds the faults that need no tokenizer. A grammar may name tokens that it must have."""
        try:
            self.compile(byte_vocabulary(), **options)
        except CommandError as error:
            if not isinstance(error.__cause__, UnsupportedTokenizer):
                raise

    def _warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in self._warned:
            self._warned.add(str(message))
            complain(f"{self.name}: {message}", level="warning")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a schema's name before the errors that it causes."""
    try:
        yield
    except ConstrainError as error:
        raise CommandError(f"{name}: {error}") from error


def bundled_names() -> list[str]:
    names = (file.name for file in (files("constrain") / "grammars").iterdir())
    return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))


def bundled_schema(name: str) -> NamedSchema:
    data = (files("constrain") / "grammars" / f"{name}.json").read_bytes()
    return NamedSchema(name, load_schema(data).document)


def _bundled_grammars() -> dict[str, str]:
    names = sorted(file.name for file in (files("constrain") / "grammars").iterdir())
    return {Path(name).stem: name for name in names if name.endswith(GRAMMAR_SUFFIXES)}


def find_grammar(name: str, *, folder: Path = Path()) -> NamedSchema:
    """The Lark or GBNF grammar that `name` is the file of, or is the bundled name of."""
    path = folder / name
    if path.exists() and not path.is_dir():
        return NamedSchema(name, ContextFree(read_text(path)))
    bundled = _bundled_grammars()
    if name not in (*bundled, *bundled.values()):
        raise CommandError(f"{name} is neither a file nor a bundled grammar ({', '.join(bundled)})")
    if name not in bundled:
        complain(f"there is no file {path}; using the bundled grammar {path.stem}", level="note")
    text = (files("constrain") / "grammars" / bundled[path.stem]).read_text("utf-8")
    return NamedSchema(path.stem, ContextFree(text))


def find_schema(name: str, *, folder: Path = Path()) -> NamedSchema:
    """The schema that `name` spells out, or is the file of, or is the bundled name of.

    It is a grammar if its name says so.
    """
    if name.lstrip().startswith("{"):
        with naming("the schema"):
            return NamedSchema("the schema", load_schema(name).document)
    path = folder / name
    if name.lower().endswith(GRAMMAR_SUFFIXES) or (
        name in _bundled_grammars() and not path.is_file()
    ):
        return find_grammar(name, folder=folder)
    if path.exists() and not path.is_dir():
        budget = Budget(DEFAULT_LIMITS)
        with naming(name):
            document = load_within(path, budget).document
            return NamedSchema(name, document, _files_beside(path, document, budget))
    if (bundled := name.removesuffix(".json")) in bundled_names():
        if bundled != name:
            complain(f"there is no file {path}; using the bundled schema {bundled}", level="note")
        return bundled_schema(bundled)
    raise CommandError(
        f"{name} is neither a file nor a bundled schema ({', '.join(bundled_names())})"
    )


def _files_beside(path: Path, document: Any, budget: Budget) -> Registry[Any]:
    """Resolves references to the files in and below the schema's folder, and to nothing else."""
    draft = draft_of(document, UNDECLARED)
    identifier = draft.specification.id_of(document) or ""
    check_uri(identifier, (None, draft.identifier))
    base = urljoin(identifier, "_")[:-1]

    @cache
    def load(relative: Path) -> Resource[Any]:
        return load_resource(path.parent / relative, draft, budget)

    def retrieve(uri: str) -> Resource[Any]:
        if urlsplit(uri)[:2] != urlsplit(base)[:2]:
            raise NoSuchResource(uri)
        relative = Path(os.path.normpath(unquote(uri.removeprefix(base))))
        if not uri.startswith(base) or relative.anchor or ".." in relative.parts:
            raise InvalidSchema(OUTSIDE_THE_FOLDER)
        return load(relative)

    return Registry(retrieve=retrieve)  # type: ignore[call-arg]
