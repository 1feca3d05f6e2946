"""Validation of a text against a schema, and of a schema against its meta-schema."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

from jsonschema.exceptions import UnknownType, best_match
from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import Unresolvable

from constrain.errors import InvalidOutput, InvalidSchema
from constrain.schema.validation.dialects import UNDECLARED, dialect_of
from constrain.schema.validation.evaluation import Evaluation, Failure, Path, evaluate
from constrain.schema.validation.indexes import Indexes
from constrain.schema.validation.scopes import Scope
from constrain.schema.validation.values import Parsed

_LONGEST_REASON = 300  # A reason quotes the value, which may have any size.
# What a keyword raises when its argument has the wrong type or range.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, UnknownType, ValueError)


class Validator:
    """Checks texts against one schema. Cheap to make, and safe to share between threads."""

    def __init__(
        self, document: Any, registry: Registry[Any] | None = None, source: str | None = None
    ) -> None:
        self._document = document
        self._registry = registry
        self._source = source
        self._scope = Scope(partial(_indexed, document, registry), document)
        self._indexes = Indexes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Validator, (self._document, self._registry, self._source)

    def validate(self, text: str) -> Any:
        """Return the text's value, or raise `InvalidOutput` with the cause and its place."""
        return self._evaluate(text)[0]

    def spans(self, text: str) -> dict[str, tuple[int, int]]:
        """Where each quote of a valid text first stands in the source, by its pointer."""
        value, paths = self._evaluate(text)
        spans = {}
        # Two paths part within one container, so a name is never compared with an index.
        for path in sorted(paths):
            quote = reduce(getitem, path, value)
            start = (self._source or "").index(quote)
            spans[_pointer(path)] = start, start + len(quote)
        return spans

    def _evaluate(self, text: str) -> tuple[Any, list[Path]]:
        document = Parsed(text)
        dialect = dialect_of(self._document, UNDECLARED)
        try:
            # A registry may retrieve new copies without end, which must not pile up.
            is_alone = self._registry is None
            run = Evaluation(document, self._indexes if is_alone else Indexes(), self._source)
            scope = self._scope if is_alone else Scope(lambda: self._scope.resolver, self._document)
            outcome = evaluate(self._document, dialect, scope, run)
        except RecursionError:
            raise InvalidOutput("the document is nested too deeply to compare") from None
        except Unresolvable as error:
            raise InvalidSchema(f"the reference {error.ref!r} cannot be resolved") from error
        except _MALFORMED as error:
            explained = explain_invalid_schema(self._document)
            raise explained or InvalidSchema(f"the schema is malformed: {error}") from error
        if isinstance(outcome, Failure):
            raise InvalidOutput(f"{_shorten(outcome.reason)} (at #{_pointer(outcome.path)})")
        return document.value, outcome


def _indexed(document: Any, given: Registry[Any] | None) -> Any:
    """A resolver at the document."""
    root = dialect_of(document, UNDECLARED).specification.create_resource(document)
    uri = root.id() or ""
    registry = META_SCHEMAS if given is None else META_SCHEMAS.combine(given)
    registry = registry.with_resource(uri, root)
    # Index once, not at every reference. If that fails, plain pointers still resolve.
    with suppress(*_MALFORMED):
        # The document keeps its identifier, even if a subschema repeats it.
        registry = registry.crawl().combine(Registry({uri: root}))  # type: ignore[call-arg]
    return registry.resolver(uri)


def explain_invalid_schema(document: Any) -> InvalidSchema | None:
    """The clearest complaint of the schema's meta-schema, if any. This takes milliseconds."""
    dialect = dialect_of(document, UNDECLARED)
    meta = dialect.stock(dialect.stock.META_SCHEMA, registry=META_SCHEMAS)
    try:
        error = best_match(
            error
            for error in meta.iter_errors(document)
            if not _is_tolerated(error, older_spellings=dialect is UNDECLARED)
        )
    except RecursionError:
        return None
    if error is None:
        return None
    return InvalidSchema(_shorten(error.message), _pointer(error.absolute_path))


def _is_tolerated(error: Any, *, older_spellings: bool) -> bool:
    keyword = error.path[-1] if error.path else None
    if error.validator == "type" and error.validator_value == "array":
        return isinstance(error.instance, tuple)
    return older_spellings and (
        (keyword == "items" and isinstance(error.instance, list | tuple))
        or (keyword in ("exclusiveMinimum", "exclusiveMaximum") and type(error.instance) is bool)
        or (keyword == "$id" and error.validator == "pattern")
    )


def _pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def _shorten(reason: str) -> str:
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]} ... {reason[-half:]}"
