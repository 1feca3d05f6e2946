"""Keywords that apply subschemas, evaluated without recursion.

`jsonschema`'s own walk overflows the stack on deep documents, takes exponential time on recursive
unions, and reads `patternProperties` with Python's `re`. Here a step is a generator: it yields
the steps that it depends on, is sent their outcomes, and returns its own. Most schemas apply no
other, and their step is its outcome from the start.
"""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

from referencing.exceptions import Unresolvable

from constrain.errors import InvalidSchema
from constrain.schema.validation.assertions import complaint, is_plainly_of_type
from constrain.schema.validation.dialects import DRAFT2019, Dialect, dialect_of
from constrain.schema.validation.indexes import SHORT, BranchIndex, Constants, Indexes
from constrain.schema.validation.patterns import search
from constrain.schema.validation.scopes import Scope, Target
from constrain.schema.validation.values import Parsed, comparable

Key = str | int
Path = tuple[Key, ...]
# How many references and `allOf`s may hide a constant from the index of a union.
_INDEX_DEPTH = 3


@dataclass(frozen=True)
class Failure:
    reason: str
    path: Path = ()


# A success is the set of keys or indexes that were evaluated, for the `unevaluated` keywords.
# It also holds the path of each quote within the value, since those too count only on success.
Outcome = Failure | set[Key | Path]
Step = Outcome | Generator[Any, Outcome, Outcome]
Check = Generator[Step, Outcome, Failure | None]


@dataclass
class Evaluation:
    """What all the steps for one document share."""

    document: Parsed
    indexes: Indexes
    source: str | None
    references: dict[Hashable, Outcome | None] = field(default_factory=dict)


@dataclass(slots=True)
class Visit:
    """One schema object applied to one value."""

    run: Evaluation
    dialect: Dialect
    scope: Scope
    schema: Any
    value: Any
    evaluated: set[Key | Path] = field(default_factory=set)

    def get(self, keyword: str, default: Any) -> Any:
        return self.schema.get(keyword, default) if keyword in self.dialect.keywords else default

    def enter(self, schema: Any, value: Any) -> "Visit":
        dialect, scope = self.dialect, self.scope
        if isinstance(schema, dict) and ("$schema" in schema or "$id" in schema or "id" in schema):
            dialect = dialect_of(schema, dialect)
            scope = scope.within(schema, dialect)
        return Visit(self.run, dialect, scope, schema, value)

    def jump(self, target: Target) -> "Visit":
        # As in `jsonschema`, a resource that names no draft is read in that of the reference.
        dialect = dialect_of(target.schema, dialect_of(target.scope.resource, self.dialect))
        return Visit(self.run, dialect, target.scope, target.schema, self.value)

    def step(self, schema: Any, value: Any) -> Step:
        return _evaluate(self.enter(schema, value))

    def absorb(self, outcome: Outcome) -> Failure | None:
        if isinstance(outcome, Failure):
            return outcome
        self.evaluated |= outcome
        return None

    def in_place(self, schemas: Iterable[Any]) -> Check:
        for schema in schemas:
            if failure := self.absorb((yield self.step(schema, self.value))):
                return failure
        return None

    def children(self, keys_and_schemas: Iterable[tuple[Key, Any]]) -> Check:
        for key, schema in keys_and_schemas:
            outcome = yield self.step(schema, self.value[key])
            if isinstance(outcome, Failure):
                return Failure(outcome.reason, (key, *outcome.path))
            self.evaluated.add(key)
            self.keep_quotes(key, outcome)
        return None

    def keep_quotes(self, key: Key, success: set[Key | Path]) -> None:
        if self.run.source is not None:
            self.evaluated.update((key, *path) for path in success if isinstance(path, tuple))


def evaluate(schema: Any, dialect: Dialect, scope: Scope, run: Evaluation) -> Failure | list[Path]:
    """The first failure, or else the paths of the quotes."""
    document = run.document
    stack: list[Generator[Any, Any, Outcome]] = []
    step: Any = _evaluate(Visit(run, dialect, scope, schema, document.value))
    while (is_new := type(step) is GeneratorType) or stack:
        document.check_time()
        if is_new:
            stack.append(step)
        try:
            step = stack[-1].send(None if is_new else step)
        except StopIteration as stop:
            stack.pop()
            step = stop.value
    if isinstance(step, Failure):
        return step
    return [path for path in step if isinstance(path, tuple)]


def _evaluate(visit: Visit) -> Step:
    schema, dialect, value, run = visit.schema, visit.dialect, visit.value, visit.run
    if isinstance(schema, bool):
        return set() if schema else Failure("the schema allows no value here")
    if dialect.ref_stands_alone and "$ref" in schema:
        return _apply(visit, ["$ref"])
    # The compiler reads no keyword of a type that is ruled out, so that may be malformed.
    assertions = [] if is_plainly_of_type(schema, value) else ["type"]
    applicators = []
    for keyword in schema:
        if keyword in dialect.keywords and keyword != "type":
            if keyword not in _APPLICATORS:
                assertions.append(keyword)
            elif isinstance(value, _APPLICATORS[keyword][0]):
                applicators.append(keyword)
    for keyword in assertions:
        if reason := complaint(dialect, schema, keyword, value, run.document, run.indexes):
            return Failure(reason)
    if schema.get("x-quote") is True and isinstance(value, str):
        if run.source is None:
            raise InvalidSchema("a quote cannot be checked without its source")
        if value not in run.source:
            return Failure(f"{value!r} does not stand in the source")
        visit.evaluated.add(())
    return _apply(visit, applicators) if applicators else visit.evaluated


def _apply(visit: Visit, keywords: list[str]) -> Generator[Step, Outcome, Outcome]:
    for keyword in sorted(keywords, key=_ORDER.__getitem__):
        if failure := (yield from _APPLICATORS[keyword][1](visit, visit.schema[keyword])):
            return failure
    return visit.evaluated


def _reference(visit: Visit, reference: str) -> Check:
    if not isinstance(reference, str):
        raise TypeError("a reference is a string")
    return _follow(visit, visit.scope.target(reference))


def _recursive_reference(visit: Visit, _: str) -> Check:
    return _follow(visit, visit.scope.target(None))


def _follow(visit: Visit, target: Target) -> Check:
    run = visit.run
    inner = visit.jump(target)
    key = id(target.schema), target.scope, id(visit.value), inner.dialect
    if key not in run.references:
        run.references[key] = None
        run.references[key] = yield _evaluate(inner)
    outcome = run.references[key]
    if outcome is None:
        raise InvalidSchema("a reference leads back to itself without entering the value")
    return visit.absorb(outcome)


def _conjuncts(visit: Visit, depth: int = _INDEX_DEPTH) -> Iterator[Visit]:
    """Schemas that the value has to satisfy if it satisfies this one, whatever the way here."""
    if not isinstance(visit.schema, dict) or depth < 0:
        return
    visit.run.document.check_time()
    reference = visit.get("$ref", None)
    # An anchor may be dynamic, but a pointer never is.
    if reference is not None and "#/" in reference:
        yield from _conjuncts(visit.jump(visit.scope.target(reference)), depth - 1)
    if reference is None or not visit.dialect.ref_stands_alone:
        yield visit
        for part in visit.get("allOf", ()):
            yield from _conjuncts(visit.enter(part, None), depth - 1)


def _constants(branch: Visit) -> Constants:
    found: Constants = {}

    def note(key: str | None, visit: Visit) -> None:
        if "const" in visit.schema and "const" in visit.dialect.keywords:
            found[key] = frozenset([comparable(visit.schema["const"])])
        elif "enum" in visit.schema:
            found[key] = visit.run.indexes.members(visit.schema["enum"])

    # This looks where no value may ever lead, such as into the `properties` of a string.
    with suppress(AttributeError, TypeError, ValueError, Unresolvable):
        for whole in _conjuncts(branch):
            note(None, whole)
            for key, schema in whole.get("properties", {}).items():
                for member in _conjuncts(whole.enter(schema, None)):
                    note(key, member)
    return found


def _candidates(visit: Visit, branches: Any) -> Any:
    """The branches, less some that must fail. Those add nothing to what is evaluated."""
    if len(branches) <= SHORT:
        return branches
    index = visit.run.indexes.of(
        branches,
        lambda: BranchIndex([_constants(visit.enter(branch, None)) for branch in branches]),
        (visit.dialect, visit.scope),
    )
    return [branches[number] for number in index.candidates(visit.value)]


def _count_matches(visit: Visit, branches: Any) -> Generator[Step, Outcome, tuple[int, Failure]]:
    """Also return the failure that got deepest into the value, as the likeliest cause."""
    matches = 0
    deepest = Failure("the value matches none of the alternatives")
    for branch in _candidates(visit, branches):
        failure = yield from visit.in_place([branch])
        if failure is None:
            matches += 1
        elif len(failure.path) > len(deepest.path):
            deepest = failure
    return matches, deepest


def _any_of(visit: Visit, branches: Any) -> Check:
    matches, failure = yield from _count_matches(visit, branches)
    return None if matches else failure


def _one_of(visit: Visit, branches: Any) -> Check:
    matches, failure = yield from _count_matches(visit, branches)
    if matches > 1:
        return Failure(f"the value matches {matches} alternatives of oneOf")
    return None if matches else failure


def _not(visit: Visit, schema: Any) -> Check:
    outcome = yield visit.step(schema, visit.value)
    return (
        None if isinstance(outcome, Failure) else Failure("the value matches the schema of 'not'")
    )


def _if(visit: Visit, condition: Any) -> Check:
    failure = yield from visit.in_place([condition])
    return (yield from visit.in_place([visit.schema.get("else" if failure else "then", True)]))


def _dependencies(visit: Visit, dependencies: Any) -> Check:
    return visit.in_place(
        {"required": needs} if isinstance(needs, list | tuple) else needs
        for key, needs in dependencies.items()
        if key in visit.value
    )


def _properties(visit: Visit, properties: Any) -> Check:
    return visit.children((key, properties[key]) for key in visit.value if key in properties)


def _pattern_properties(visit: Visit, patterns: Any) -> Check:
    def matching() -> Iterable[tuple[Key, Any]]:
        for pattern, schema in patterns.items():
            for key in visit.value:
                visit.run.document.check_time()
                if search(pattern, key):
                    yield key, schema

    return visit.children(matching())


def _other_properties(visit: Visit, schema: Any) -> Check:
    return visit.children((key, schema) for key in visit.value if key not in visit.evaluated)


def _property_names(visit: Visit, schema: Any) -> Check:
    for key in visit.value:
        outcome = yield visit.step(schema, key)
        if isinstance(outcome, Failure):
            return Failure(f"the key {key!r} is not allowed: {outcome.reason}")
    return None


def _prefix_items(visit: Visit, schemas: Any) -> Check:
    return visit.children(enumerate(schemas[: len(visit.value)]))


def _items(visit: Visit, items: Any) -> Check:
    if isinstance(items, list | tuple):
        failure = yield from _prefix_items(visit, items)
        rest = visit.get("additionalItems", None)
        if failure or rest is None:
            return failure
        items = rest
    return (yield from _other_items(visit, items))


def _other_items(visit: Visit, schema: Any) -> Check:
    indexes = range(len(visit.value))
    return visit.children((index, schema) for index in indexes if index not in visit.evaluated)


def _contains(visit: Visit, schema: Any) -> Check:
    matches = set()
    for index, item in enumerate(visit.value):
        if not isinstance(outcome := (yield visit.step(schema, item)), Failure):
            matches.add(index)
            visit.keep_quotes(index, outcome)
    if len(matches) < visit.get("minContains", 1):
        return Failure(f"too few items match 'contains': {len(matches)}")
    if len(matches) > visit.get("maxContains", len(matches)):
        return Failure(f"too many items match 'contains': {len(matches)}")
    if visit.dialect is not DRAFT2019:
        visit.evaluated |= matches
    return None


# Order matters. `additionalProperties` and `items` take what is not yet evaluated, so only their
# own siblings come before them, while the `unevaluated` keywords come after everything.
_APPLICATORS: dict[str, tuple[type, Callable[[Visit, Any], Check]]] = {
    "properties": (dict, _properties),
    "patternProperties": (dict, _pattern_properties),
    "additionalProperties": (dict, _other_properties),
    "prefixItems": (list, _prefix_items),
    "items": (list, _items),
    "additionalItems": (list, lambda visit, _: visit.in_place(())),  # Applied by `items`.
    "contains": (list, _contains),
    "propertyNames": (dict, _property_names),
    "dependencies": (dict, _dependencies),
    "dependentSchemas": (dict, _dependencies),
    "$ref": (object, _reference),
    "$dynamicRef": (object, _reference),
    "$recursiveRef": (object, _recursive_reference),
    "allOf": (object, Visit.in_place),
    "anyOf": (object, _any_of),
    "oneOf": (object, _one_of),
    "not": (object, _not),
    "if": (object, _if),
    "unevaluatedProperties": (dict, _other_properties),
    "unevaluatedItems": (list, _other_items),
}
_ORDER = {keyword: index for index, keyword in enumerate(_APPLICATORS)}
