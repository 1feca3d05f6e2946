"""Find the schemas that a command names, with the files that they refer to."""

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
from referencing.jsonschema import DRAFT202012, specification_with

from constrain.cli.terminal import CommandError, complain
from constrain.compiler import compile
from constrain.errors import ConstrainError, InvalidSchema
from constrain.grammar import Grammar
from constrain.schema.source import load_schema
from constrain.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class NamedSchema:
    name: str
    document: Any
    registry: Registry[Any] | None = None
    _warned: set[str] = field(default_factory=set, init=False)

    def compile(self, vocabulary: Vocabulary, **options: Any) -> Grammar:
        """A command may compile a schema several times, and gives each warning once."""
        with naming(self.name), warnings.catch_warnings(action="always"):
            warnings.showwarning = self._warn
            return compile(self.document, vocabulary, registry=self.registry, **options)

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


def find_schema(name: str, *, folder: Path = Path()) -> NamedSchema:
    """The schema that `name` spells out, or is the file of, or is the bundled name of."""
    if name.lstrip().startswith("{"):
        with naming("the schema"):
            return NamedSchema("the schema", load_schema(name).document)
    path = folder / name
    if path.exists() and not path.is_dir():
        with naming(name):
            document = load_schema(path).document
        return NamedSchema(name, document, _files_beside(path, document))
    if name.removesuffix(".json") in bundled_names():
        return bundled_schema(name.removesuffix(".json"))
    raise CommandError(
        f"{name} is neither a file nor a bundled schema ({', '.join(bundled_names())})"
    )


def _files_beside(path: Path, document: Any) -> Registry[Any]:
    """Resolves references to the files in and below the schema's folder, and to nothing else."""
    keywords = document if isinstance(document, dict) else {}
    specification = specification_with(str(keywords.get("$schema")), default=DRAFT202012)
    identifier = keywords.get("$id", keywords.get("id"))
    base = urljoin(identifier, "_")[:-1] if isinstance(identifier, str) else ""

    @cache
    def retrieve(uri: str) -> Resource[Any]:
        relative = Path(unquote(uri.removeprefix(base)))
        is_elsewhere = not uri.startswith(base) or urlsplit(uri.removeprefix(base)).scheme
        if is_elsewhere:
            raise NoSuchResource(uri)
        if relative.anchor or ".." in relative.parts:
            raise InvalidSchema("a file outside the schema's folder is never fetched")
        contents = load_schema(path.parent / relative, unwrap=False).document
        return Resource.from_contents(contents, default_specification=specification)

    return Registry(retrieve=retrieve)  # type: ignore[call-arg]
