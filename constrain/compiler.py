"""The entry points that make a `Grammar`."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from referencing import Registry

from constrain.automaton.build import Built, Options, build_json, build_text
from constrain.errors import InvalidOutput, InvalidSchema
from constrain.grammar import Grammar
from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.regex.languages import Atom, parsed
from constrain.schema.form import StringShape
from constrain.schema.source import Source, load_schema
from constrain.schema.validation import Validator, matches_whole
from constrain.vocabulary import Vocabulary


def compile(
    schema: Any,
    vocabulary: Vocabulary,
    *,
    whitespace: Literal["flexible", "compact"] = "flexible",
    key_order: Literal["schema", "any"] = "schema",
    extra_keys: bool = True,
    exact: bool = False,
    registry: Registry[Any] | None = None,
    limits: Limits | None = None,
) -> Grammar:
    """Compile a JSON Schema: a dict, a bool, JSON text, a path, a Pydantic model or a Python type.

    Args:
        whitespace: "compact" allows none. "flexible" allows a space, or a newline and an indent.
        key_order: Whether keys come in the schema's order or in any.
        extra_keys: If False, an object that declares properties and says nothing of other keys
            gets no others.
        exact: Refuse a schema where only some of its values could be generated.
        registry: A `referencing.Registry` of the documents that references may lead to.
        limits: Bounds on the cost of the schema.

    Raises:
        InvalidSchema, UnsupportedSchema, UnsatisfiableSchema, LimitExceeded, UnsupportedTokenizer
    """
    options = Options(
        whitespace=whitespace,
        key_order=key_order,
        extra_keys=bool(extra_keys),
        exact=bool(exact),
        limits=DEFAULT_LIMITS if limits is None else limits,
    )
    if registry is not None and not isinstance(registry, Registry):
        raise TypeError(f"registry must be a referencing.Registry, not {type(registry).__name__}")
    return _compile_source(load_schema(schema, options.limits), vocabulary, registry, options)


def _compile_source(
    source: Source, vocabulary: Vocabulary, registry: Registry[Any] | None, options: Options
) -> Grammar:
    def build() -> Built:
        return build_json(source, registry, vocabulary._index, options)

    cache = _cache_of(vocabulary)
    # A registry may retrieve anything at any time, so what was built with one is not kept.
    built = (
        build()
        if registry is not None
        else cache.get((source.key, options), len(source.key), build)
    )
    validator = Validator(source.document, registry)

    def validate(text: str) -> Any:
        value = validator.validate(text)
        return source.convert(text) if source.convert else value

    recompile = partial(_compile_source, source, vocabulary, registry, options)
    return Grammar(built[0], vocabulary, built[1], validate, recompile)


def compile_regex(pattern: str, vocabulary: Vocabulary, *, limits: Limits | None = None) -> Grammar:
    """Compile an ECMA-262 pattern. The output is bare text, and the pattern matches all of it."""
    if not isinstance(pattern, str):
        raise InvalidSchema(f"a pattern is a string, not {type(pattern).__name__}")
    parsed(pattern)

    def validate(text: str) -> str:
        if not matches_whole(pattern, text):
            raise InvalidOutput(f"{text!r:.200} does not match {pattern!r:.200}")
        return text

    shape = StringShape(language=((Atom("whole", pattern), True),))
    automaton, _ = _build_text(shape, len(pattern), vocabulary, limits)
    recompile = partial(compile_regex, pattern, vocabulary, limits=limits)
    return Grammar(automaton, vocabulary, (), validate, recompile)


def compile_choice(
    strings: Iterable[str], vocabulary: Vocabulary, *, limits: Limits | None = None
) -> Grammar:
    """Compile a choice. The output is one of the strings, as bare text."""
    listed = [] if isinstance(strings, str) else list(strings)
    if isinstance(strings, str) or not all(isinstance(one, str) for one in listed):
        raise InvalidSchema("a choice is a list of strings")
    choices = frozenset(listed)

    def validate(text: str) -> str:
        if text not in choices:
            raise InvalidOutput(f"{text!r:.200} is not one of the choices")
        return text

    automaton, _ = _build_text(
        StringShape(values=choices), sum(map(len, listed)), vocabulary, limits
    )
    recompile = partial(compile_choice, listed, vocabulary, limits=limits)
    return Grammar(automaton, vocabulary, (), validate, recompile)


def _build_text(
    shape: StringShape, size: int, vocabulary: Vocabulary, limits: Limits | None
) -> Built:
    bounds = Options(limits=DEFAULT_LIMITS if limits is None else limits).limits
    return _cache_of(vocabulary).get(
        (shape, bounds), size, lambda: build_text(shape, vocabulary._index, bounds)
    )


class _AutomatonCache:
    """The automata last used. Threads that ask for the same one wait for a single build."""

    MOST_ENTRIES = 128
    MOST_SCHEMA_BYTES = 16_000_000

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Future[Built], int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, size: int, build: Callable[[], Built]) -> Built:
        ours: Future[Built] = Future()
        with self._lock:
            future, _ = self._entries.setdefault(key, (ours, size))
            self._entries.move_to_end(key)
            self._bytes += size if future is ours else 0
            while len(self._entries) > self.MOST_ENTRIES or self._bytes > self.MOST_SCHEMA_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]
        if future is not ours:
            # After a failure each thread builds for itself, and so gets an error of its own.
            return build() if future.exception() else future.result()
        try:
            built = build()
        except BaseException as error:
            with self._lock:
                if key in self._entries and self._entries[key][0] is ours:
                    self._bytes -= self._entries.pop(key)[1]
            ours.set_exception(error)
            raise
        ours.set_result(built)
        return built


_caches: WeakKeyDictionary[Vocabulary, _AutomatonCache] = WeakKeyDictionary()


def _cache_of(vocabulary: Vocabulary) -> _AutomatonCache:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}; see Vocabulary.from_tokenizer"
        )
    return _caches.get(vocabulary) or _caches.setdefault(vocabulary, _AutomatonCache())
