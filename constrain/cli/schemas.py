"""Find the schemas that a command names, with the files that they refer to."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from referencing import Registry, Resource
from referencing.exceptions import NoSuchResource

from constrain.cli.databases import DATABASE_SUFFIXES, read_database
from constrain.cli.files import read_text
from constrain.cli.terminal import CommandError, complain
from constrain.errors import ConstrainError, InvalidSchema, UnsupportedTokenizer
from constrain.grammar.compiling import compile, compile_continuation
from constrain.grammar.constraints import ContextFree, Sql
from constrain.grammar.grammar import Grammar, has_quotes
from constrain.limits import DEFAULT_LIMITS
from constrain.schema.drafts import UNDECLARED, draft_of
from constrain.schema.references import OUTSIDE_THE_FOLDER, check_uri
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import load_schema, load_within
from constrain.schema.source.registries import load_resource
from constrain.schema.warning import Collected
from constrain.vocabulary import Vocabulary, byte_vocabulary

GRAMMAR_SUFFIXES = (".lark", ".gbnf", ".ebnf")
ANY_SOURCE = " ".join(map(str, range(3000)))
"""Stands in for a source that is not known yet. It has enough quotes for any likely schema."""


@dataclass(eq=False)
class NamedSchema:
    name: str
    document: Any
    registry: Registry[Any] | None = None
    referred: dict[Path, Resource[Any]] = field(default_factory=dict)
    """The files that the registry has read."""
    has_quotes: bool = field(default=False, init=False)
    """It is known once the schema has been compiled."""
    _warned: set[str] = field(default_factory=set, init=False)

    def compile(self, vocabulary: Vocabulary, *, runs_on: bool = False, **options: Any) -> Grammar:
        """A command may compile a schema several times, and gives each warning once."""
        compiler: Any = compile_continuation if runs_on else compile
        try:
            with naming(self.name), Collected(pass_on=False) as warnings:
                grammar: Grammar = compiler(
                    self.document, vocabulary, registry=self.registry, **options
                )
        finally:
            for message in warnings:
                if message not in self._warned:
                    self._warned.add(message)
                    complain(f"{self.name}: {message}", level="warning")
        self.has_quotes = has_quotes(grammar)
        return grammar

    def try_out(self, **options: Any) -> None:
        """Finds the faults that need no tokenizer. A grammar may name tokens that it must have."""
        try:
            self.compile(byte_vocabulary(), source=ANY_SOURCE, **options)
        except CommandError as error:
            if not isinstance(error.__cause__, UnsupportedTokenizer):
                raise

    @cached_property
    def identity(self) -> str:
        """A digest of what it says, with the files that it has been found to refer to."""
        # The functions of a database depend on the release of SQLite.
        own = self.document.catalog.tables if isinstance(self.document, Sql) else self.document
        referred = [self.referred[path].contents for path in sorted(self.referred)]
        text = json.dumps([own, referred], default=repr)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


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


def find_database(name: str, *, folder: Path = Path()) -> NamedSchema:
    with naming(name):
        return NamedSchema(name, read_database(folder / name))


def find_schema(name: str, *, folder: Path = Path()) -> NamedSchema:
    """The schema that `name` spells out, or is the file of, or is the bundled name of.

    It is a grammar or a database if its name says so.
    """
    if name.lstrip().startswith("{"):
        with naming("the schema"):
            return NamedSchema("the schema", load_schema(name).document)
    path = folder / name
    if name.lower().endswith(DATABASE_SUFFIXES):
        return find_database(name, folder=folder)
    if name.lower().endswith(GRAMMAR_SUFFIXES) or (
        name in _bundled_grammars() and not path.is_file()
    ):
        return find_grammar(name, folder=folder)
    if path.exists() and not path.is_dir():
        budget = Budget(DEFAULT_LIMITS)
        with naming(name):
            named = NamedSchema(name, load_within(path, budget).document)
            named.registry = _files_beside(path, named.document, budget, named.referred)
            return named
    if (bundled := name.removesuffix(".json")) in bundled_names():
        if bundled != name:
            complain(f"there is no file {path}; using the bundled schema {bundled}", level="note")
        return bundled_schema(bundled)
    raise CommandError(
        f"{name} is neither a file nor a bundled schema ({', '.join(bundled_names())})"
    )


def _files_beside(
    path: Path, document: Any, budget: Budget, loaded: dict[Path, Resource[Any]]
) -> Registry[Any]:
    """Resolves references to the files in and below the schema's folder, and to nothing else."""
    draft = draft_of(document, UNDECLARED)
    identifier = draft.specification.id_of(document) or ""
    check_uri(identifier, (None, draft.identifier))
    base = urljoin(identifier, "_")[:-1]

    def retrieve(uri: str) -> Resource[Any]:
        if urlsplit(uri)[:2] != urlsplit(base)[:2]:
            raise NoSuchResource(uri)
        relative = Path(os.path.normpath(unquote(uri.removeprefix(base))))
        if not uri.startswith(base) or relative.anchor or ".." in relative.parts:
            raise InvalidSchema(OUTSIDE_THE_FOLDER)
        if relative not in loaded:
            loaded[relative] = load_resource(path.parent / relative, draft, budget)
        return loaded[relative]

    return Registry(retrieve=retrieve)  # type: ignore[call-arg]
