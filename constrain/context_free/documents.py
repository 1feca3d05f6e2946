"""The JSON documents within a grammar: their automata, and how validation reads them."""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from constrain.context_free.form import Document
from constrain.context_free.texts import faults_at
from constrain.core import _native
from constrain.errors import InvalidOutput, UnsupportedSchema
from constrain.replies.reading.parts import end_of_json
from constrain.replies.styles.fitting import Writing, embedding_of, has_needed_bytes
from constrain.replies.styles.reading import Value, beginnings, read_object, valid_reading
from constrain.schema.normal_form.context import Narrowing
from constrain.schema.places import Place, pointer
from constrain.schema.references import Resources
from constrain.schema.rewriting import rewrite
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.tables.build import Built, Translate, build_json
from constrain.schema.tables.cache import AutomatonCache, for_each_vocabulary
from constrain.schema.tables.options import Options
from constrain.schema.tables.quotes import SourceRules
from constrain.schema.tables.refusals import NOTHING_LEFT
from constrain.schema.validation import Validator
from constrain.schema.warning import Collected, warn
from constrain.vocabulary import Vocabulary

_NUMBER = re.compile(r"-?[0-9][0-9.eE+-]{0,400}")
_ESCAPE = re.compile(r"\\(?:u(?!00[01]|007[fF])....|/|(.))")

Known = tuple[Built, Writing, Callable[[str], Any] | None]
"""A document's automaton, how it is written, and its validation."""


class _Compiled(NamedTuple):
    built: Built
    validate: Callable[[str], Any] | None
    place: Place

    def moved_to(self, place: Place) -> "_Compiled | None":
        """None if it names its own place in a way that cannot be changed."""
        built = self.built
        if place == self.place:
            return self
        if built.warnings or built.unquoted or not (place and self.place):
            return None
        old, new = pointer(self.place), pointer(place)
        narrowings = tuple(
            Narrowing(new + one.pointer.removeprefix(old), one.reason)
            if one.pointer.startswith(old)
            else one
            for one in built.narrowings
        )
        return _Compiled(built._replace(narrowings=narrowings), self.validate, place)


_cache_of: Callable[[Vocabulary], AutomatonCache[_Compiled]] = for_each_vocabulary(1024)


class DocumentReader:
    """It does not hold the vocabulary, whose cache it goes into."""

    def __init__(self) -> None:
        self.known: dict[Document, Known] = {}

    def may_be_empty(self, document: Document) -> bool:
        return self.known[document][0].automaton.tokens_needed() == 0

    def ends(
        self, document: Document, text: str, start: int
    ) -> Iterator[tuple[int, InvalidOutput | None]]:
        """The longest comes first."""
        built, writing, validate = self.known[document]
        assert validate

        def check(written: str) -> None:
            _check_writing(written, validate(written), writing)

        style = writing.style
        value = read_object(style, text, start) if style else None
        readings = beginnings(style, value) if style and value else ()
        candidates: Iterable[tuple[int, Value | None]] = (
            ((one.end, one) for one in readings)
            if style
            else ((end, None) for end in _json_ends(text, start))
        )
        for end, reading in candidates:
            written = text[start:end].encode(errors="replace").decode()
            try:
                if reading:
                    hint = built.translators[""](written)
                    valid_reading(reading, hint[1], check)
                else:
                    check(text[start:end])
                if writing.is_in_tag and not built.automaton.takes(written):
                    raise InvalidOutput("the tag allows other keys, order or whitespace")
            except InvalidOutput as fault:
                yield end, fault
            else:
                yield end, None


def _json_ends(text: str, start: int) -> range | list[int]:
    if number := _NUMBER.match(text, start):
        return range(number.end(), start, -1)
    end = end_of_json(text, start)
    return [] if end is None else [end]


def _check_writing(text: str, value: Any, writing: Writing) -> None:
    if not writing.escapes_any:
        for match in _ESCAPE.finditer(text):
            if not match[1]:
                raise InvalidOutput(f"the escape {match[0]} is not allowed")
    waiting = [value] if writing.excluded else []
    while waiting:
        if isinstance(one := waiting.pop(), dict | list):
            waiting += [*one, *one.values()] if isinstance(one, dict) else one
        elif isinstance(one, str) and (held := [text for text in writing.excluded if text in one]):
            raise InvalidOutput(f"a string holds the excluded {held[0]!r:.60}")


class Documents:
    """Builds each different one once. They share the limits of their grammar.

    With a `source`, it takes the documents that were built `earlier`, and gives their quotes that.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        earlier: DocumentReader | None = None,
        source: SourceRules | None = None,
    ) -> None:
        self.reader = DocumentReader()
        self.may_be_empty = self.reader.may_be_empty
        self.narrowings: list[Narrowing] = []
        self.translators: dict[str, Translate] = {}
        self.pieces: set[str] = set()
        """The texts of their styles."""
        self.first_quote: str | None = None
        """The pointer of a quote that has no source."""
        self._earlier = earlier.known if earlier else {}
        self._source = source
        self._vocabulary = vocabulary
        self._options = options
        self._budget = Budget(options.limits)
        self._work = 0
        self._firsts: dict[Hashable, Document] = {}
        self._left_out: dict[str, UnsupportedSchema] = {}

    def automaton(self, document: Document) -> _native.Grammar | None:
        """None if it is left out."""
        known = self.reader.known
        first = self._firsts.setdefault(
            (document.schema, document.writing, document.options), document
        )
        if first not in known:
            try:
                with faults_at(document.place):
                    self._build(document)
            except UnsupportedSchema as error:
                if not (document.is_dispensable and error.reason.startswith(NOTHING_LEFT)):
                    raise
                self._left_out[document.label] = error
                return None
        built, _, _ = known[document] = known[first]
        if built.translators:
            self.translators[document.label] = built.translators[""]
        return built.automaton

    def report_left_out(self) -> None:
        is_any_left = any(one.is_dispensable for one in self.reader.known)
        for name, error in self._left_out.items():
            if self._options.exact or not is_any_left:
                raise error
            reason = f"{name} cannot be called, since {error.reason}"
            self.narrowings.append(Narrowing(error.pointer, reason))
            warn(f"{reason} (at #{error.pointer})")

    def _build(self, document: Document) -> None:
        if isinstance(schema := document.schema, _native.Grammar):
            self.pieces.add(document.label)
            self.reader.known[document] = Built(schema, ()), document.writing, None
            return
        built, writing, validate = self._earlier.get(document) or self._compile(document, schema)
        within = document.place.pointer or ""
        if built.unquoted and self._source:
            built = built.unquoted.with_source(self._vocabulary, self._source)
        elif built.unquoted:
            self.first_quote = self.first_quote or within + built.unquoted.pointer
        self.narrowings += (Narrowing(within + one.pointer, one.reason) for one in built.narrowings)
        self.pieces.update(writing.style.pieces() if writing.style else ())
        self.reader.known[document] = built, writing, validate

    def _compile(self, document: Document, schema: str | Resources) -> Known:
        """An agent sends nearly the same tools at every turn, so each is kept by itself."""
        vocabulary, writing = self._vocabulary, document.writing
        if not (writing.escapes_any or has_needed_bytes(vocabulary)):
            writing = writing._replace(escapes_any=True)  # Some characters have no other spelling.
        options = document.options or self._options
        given = load_within(schema, self._budget) if isinstance(schema, str) else schema
        place = given.place if isinstance(given, Resources) else None
        build = partial(_compiled, given, vocabulary, options, writing, self._work)
        if isinstance(given, Resources) and given.registry is not None:
            found = build()  # A registry may retrieve anything at any time.
        else:
            text = given.key if isinstance(given, Source) else json.dumps(given.document)
            key = text, writing, options
            cache = _cache_of(vocabulary)
            moved = cache.get(key, len(text), build).moved_to(place)
            found = moved or cache.get((*key, place), len(text), build)
            if self._work + found.built.work > options.limits.work:
                found = build()  # It raises, just as if nothing had been kept.
        self._work += found.built.work
        for message in found.built.warnings:
            warn(message)
        return found.built, writing, found.validate


def _compiled(
    given: Source | Resources,
    vocabulary: Vocabulary,
    options: Options,
    writing: Writing,
    work_done: int,
) -> _Compiled:
    validate = None
    with Collected() as messages:
        if isinstance(resources := given, Source):
            validate = Validator(resources.document, None).validate
            [resources] = rewrite([(resources, None)], None, options.limits).resources
        embedding = embedding_of(writing, vocabulary)
        built = build_json(resources, vocabulary, options, embedding, work_done=work_done)
    built = built._replace(work=built.work - work_done, warnings=tuple(messages))
    return _Compiled(built, validate, resources.place)
