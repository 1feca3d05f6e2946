"""Says why a schema has no value, in the keywords that its author wrote.

The normal form has forgotten keywords, so the search works on the document. It follows required
keys down to the innermost schema without a value. There it drops one keyword after another, and
keeps those without which there would be a value: they are the ones that conflict.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from constrain.errors import ConstrainError
from constrain.schema.drafts import NUMBER_KEYWORDS
from constrain.schema.normal_form.algebra import resolved
from constrain.schema.normal_form.form import ANYTHING, NOTHING, AllOf, Formula, ObjectShape
from constrain.schema.places import Place, pointer
from constrain.schema.reading.keywords import Keywords, ReadingContext, Written
from constrain.schema.warning import warn

_MOST_WARNINGS = 10  # More would bury the first.
_MOST_KEYWORDS = 60  # Each costs one compilation without it.
# Each of these means something else without the keywords after it, which therefore stay with it.
_LEANS_ON = {
    "additionalProperties": ("properties", "patternProperties"),
    "additionalItems": ("items",),
    "items": ("prefixItems",),
    "contains": ("minContains",),
}
_UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})


class _Part(NamedTuple):
    """One of the schemas that a value has to satisfy, and those of its keywords that are kept."""

    written: Written
    keywords: list[str]


class Conflict(NamedTuple):
    place: Place
    key: str | None
    """The last of the required keys that lead there."""
    cause: str
    """Empty if the search took too long."""
    is_deliberate: bool = False
    """Whether the schema is `false`, or says as much."""


class Conflicts:
    """`is_empty` says whether a formula has no value. It counts its work in the context."""

    def __init__(self, context: ReadingContext, is_empty: Callable[[Formula], bool]) -> None:
        self._formulas = context.formulas
        self._work = context.work
        self._is_empty = is_empty
        self._containers = {id(keywords.schema): keywords for keywords in context.containers}
        self._mistyped = {id(one.schema): (one.place, key) for one, key in context.mistyped}

    def find(self, schemas: Sequence[Written]) -> Conflict:
        """For schemas that have no value in common."""
        conflict = Conflict(schemas[0].place, None, "")
        passed = {resolved(written.formula) for written in schemas}
        with suppress(ConstrainError, RecursionError):
            while True:
                seen: set[int] = set()
                parts = [part for written in schemas for part in self._parts(written, seen)]
                key, schemas = self._blocked_key(parts)
                if not schemas:
                    return self._least(parts, conflict)
                formulas = {resolved(written.formula) for written in schemas}
                if formulas <= passed and NOTHING not in formulas:
                    return conflict._replace(cause="'required' and '$ref' make it nest without end")
                passed |= formulas
                conflict = Conflict(schemas[0].place, key, "")
        return conflict

    def warn_of_members(
        self, empty: set[Formula], alternatives: Iterable[Sequence[tuple[ObjectShape, Any]]]
    ) -> None:
        """Warns of keys and items that are declared, but can never be written.

        `empty` holds the formulas without a value. `alternatives` has, for each formula, its object
        shapes, each with the formulas of its keys.
        """
        messages: dict[str, None] = {}
        for key, schemas, cause in self._dead_members(empty, alternatives):
            conflict = Conflict(schemas[0].place, None, cause) if cause else self.find(schemas)
            if conflict.is_deliberate and conflict.key is None:
                continue
            key = conflict.key or key
            subject = "no item is ever" if key is None else f"the key {key!r:.80} is never"
            cause = conflict.cause or "no value is valid"
            messages[f"{subject} written, because {cause} (at #{pointer(conflict.place)})"] = None
            if len(messages) == _MOST_WARNINGS:
                break
        for place, keyword in islice(self._mistyped.values(), _MOST_WARNINGS - len(messages)):
            cause = f"'type' rules out every value of {keyword!r} other than null"
            messages[f"{cause} (at #{pointer(place)})"] = None
        for message in messages:
            warn(message)

    def _dead_members(
        self, empty: set[Formula], alternatives: Iterable[Sequence[tuple[ObjectShape, Any]]]
    ) -> Iterator[tuple[str | None, list[Written], str]]:
        alive: dict[str | None, list[Written]] = defaultdict(list)
        for keywords in self._containers.values():
            for key, written in _members(keywords):
                if resolved(written.formula) not in empty:
                    alive[key].append(written)
                elif written.schema is not False:
                    yield key, [written], ""

        # One alternative may rule a key out on purpose, so only what all of them do is a fault.
        for objects in alternatives:
            for name in _always_empty(objects, empty):
                shape, values = next(one for one in objects if name in one[1])
                declared = dict(shape.properties).get(name, ANYTHING)
                parts = set(_conjuncts(declared))
                schemas = [one for one in alive[name] if parts.issuperset(_conjuncts(one.formula))]
                if schemas and declared is not values[name] and values[name] is NOTHING:
                    yield name, schemas, "'additionalProperties' or the like forbids it"
                elif len(schemas) > 1 and self._are_surely_empty(schemas):
                    yield name, schemas, ""

    def _are_surely_empty(self, schemas: Sequence[Written]) -> bool:
        with suppress(ConstrainError, RecursionError):
            return self._is_empty(self._formulas.all_of(written.formula for written in schemas))
        return False

    def _parts(
        self, written: Written, seen: set[int], *, referred: bool = False
    ) -> Iterator[_Part]:
        """The schema, and those that `$ref` and `allOf` add to it."""
        schema, scope, place, _, _ = written
        if type(schema) is not dict:
            yield _Part(written, [])
            return
        if id(schema) in seen:
            return
        seen.add(id(schema))
        self._work.charge(len(schema))
        scope = scope.enter(schema, place, resolved=referred or schema is scope.resources.document)
        written = written._replace(scope=scope)
        present = [keyword for keyword in schema if keyword in scope.draft.keywords]
        if "$ref" in present and scope.draft.ref_stands_alone:
            present = ["$ref"]
        followed = ("$ref", "allOf") if _UNEVALUATED.isdisjoint(present) else ()
        yield _Part(written, [keyword for keyword in present if keyword not in followed])
        if followed and "$ref" in present:
            target = scope.resolve("$ref", schema["$ref"], place)
            yield from self._parts(Written(*target, *written[3:]), seen, referred=True)
        for index, part in enumerate(schema["allOf"] if followed and "allOf" in present else ()):
            inner = written._replace(schema=part, place=(place, "allOf", index))
            yield from self._parts(inner, seen)

    def _blocked_key(self, parts: Sequence[_Part]) -> tuple[str | None, list[Written]]:
        """A required key without a value, and its schemas."""
        declared: dict[str | None, list[Written]] = defaultdict(list)
        required: dict[str, None] = {}
        for written, keywords in parts:
            if container := self._containers.get(id(written.schema)):
                for key, member in _members(container):
                    declared[key].append(member)
                if "required" in keywords and container.declared is not None:
                    required.update(dict.fromkeys(written.schema["required"]))
        for name in filter(declared.__contains__, required):
            if self._is_empty(self._formulas.all_of(one.formula for one in declared[name])):
                return name, declared[name]
        return None, []

    def _least(self, parts: list[_Part], conflict: Conflict) -> Conflict:
        if any(written.schema is False for written, _ in parts):
            return conflict._replace(cause="the schema is false", is_deliberate=True)
        parts = [part for part in parts if part.keywords]
        for written, _ in parts:
            self._mistyped.pop(id(written.schema), None)  # One warning is enough.
        if sum(len(part.keywords) for part in parts) > _MOST_KEYWORDS or not self._conflict(parts):
            return conflict
        for _, kept in parts:
            for keyword in sorted(kept, key=_turn):
                if not any(
                    keyword in _LEANS_ON.get(one, ()) or one in _UNEVALUATED
                    for one in kept
                    if one != keyword
                ):
                    position = kept.index(keyword)
                    del kept[position]
                    if not self._conflict(parts):
                        kept.insert(position, keyword)
        left = [(keyword, written.schema[keyword]) for written, kept in parts for keyword in kept]
        is_deliberate = [keyword for keyword, _ in left] == ["not"]
        return conflict._replace(cause=_cause(left), is_deliberate=is_deliberate)

    def _conflict(self, parts: Iterable[_Part]) -> bool:
        formulas = []
        for (schema, scope, place, read, _), kept in parts:
            keywords = (*kept, *(("then", "else") if "if" in kept else ()))
            subset = {keyword: schema[keyword] for keyword in keywords if keyword in schema}
            formulas.append(read(subset, scope, place, 0))
        return self._is_empty(self._formulas.all_of(formulas))


def _turn(keyword: str) -> int:
    """A keyword is tried before those that it leans on."""
    order = [*_UNEVALUATED, *_LEANS_ON]
    return order.index(keyword) if keyword in order else len(order)


def _members(keywords: Keywords) -> Iterator[tuple[str | None, Written]]:
    """The schemas of the declared keys, and under None that of the items."""
    schema, scope, place, read = keywords.schema, keywords.scope, keywords.place, keywords.read
    for name, formula in keywords.declared or ():
        here = place, "properties", name
        yield name, Written(schema["properties"][name], scope, here, read, formula)
    if keywords.items is not None and type(schema.get("items")) is dict:
        yield None, Written(schema["items"], scope, (place, "items"), read, keywords.items)


def _conjuncts(formula: Formula) -> Sequence[Formula]:
    return formula.parts if type(formula) is AllOf else (formula,)


def _always_empty(
    objects: Iterable[tuple[ObjectShape, Mapping[str, Formula]]], empty: set[Formula]
) -> list[str]:
    verdicts: dict[str, bool] = {}
    for _, values in objects:
        for name, value in values.items():
            verdicts[name] = verdicts.get(name, True) and resolved(value) in empty
    return [name for name, is_empty in verdicts.items() if is_empty]


def _cause(keywords: Sequence[tuple[str, Any]]) -> str:
    for keyword, value in keywords:
        numbers = value if type(value) is list else [value]
        if (
            keyword in NUMBER_KEYWORDS | {"const", "enum"}
            and numbers
            and all(map(_is_vast, numbers))
        ):
            return f"{keyword!r} is beyond the limit for numbers, which is a double's 1.8e308"
    *first, last = dict.fromkeys(repr(keyword) for keyword, _ in keywords)
    if first:
        return f"{', '.join(first)} and {last} conflict"
    return f"the uses of {last} conflict" if len(keywords) > 1 else f"{last} allows no value"


def _is_vast(value: Any) -> bool:
    return type(value) is int and abs(value) > sys.float_info.max
