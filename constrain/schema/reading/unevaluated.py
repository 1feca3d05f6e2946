"""`unevaluatedProperties` and `unevaluatedItems`, as a union of cases.

Which keys or items count as evaluated depends on which optional subschemas hold. Each case names
some that do, and applies the keyword to whatever they leave. Evaluating more only ever helps, so a
value satisfies the keyword exactly if it satisfies some case.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from constrain.errors import InvalidSchema
from constrain.regex.languages import Atom
from constrain.schema.drafts import REFERENCES
from constrain.schema.normal_form.form import (
    ANYTHING,
    ArrayShape,
    Deferred,
    Formula,
    KeyRule,
    ObjectShape,
    Shape,
)
from constrain.schema.places import Place, pointer
from constrain.schema.reading.keywords import Keywords
from constrain.schema.references import Scope

_WORK_PER_CASE = 10  # Joining its fields, and later making a formula of them.


class _Case(NamedTuple):
    conditions: tuple[Formula, ...] = ()
    names: frozenset[str] = frozenset()
    patterns: tuple[Atom, ...] = ()
    prefix: int = 0
    contained: tuple[Formula, ...] = ()
    everything: bool = False

    def joined(self, other: "_Case") -> "_Case":
        return _Case(
            self.conditions + other.conditions,
            self.names | other.names,
            tuple(dict.fromkeys(self.patterns + other.patterns)),
            max(self.prefix, other.prefix),
            self.contained + other.contained,
            self.everything or other.everything,
        )

    def bulk(self) -> int:
        """The members that joining it to another case copies, or that applying it adds."""
        return (
            sum(map(len, (self.conditions, self.names, self.patterns, self.contained)))
            + self.prefix
        )

    def evaluates(self) -> bool:
        return self[1:] != _Case()[1:]


def _product(left: list[_Case], right: list[_Case], keywords: Keywords) -> list[_Case]:
    members = sum(map(_Case.bulk, left)) * len(right) + sum(map(_Case.bulk, right)) * len(left)
    keywords.context.work.charge(_WORK_PER_CASE * len(left) * len(right), members=members)
    return [one.joined(other) for one in left for other in right]


def unevaluated(keywords: Keywords, keyword: str) -> Formula:
    formulas = keywords.context.formulas
    place = keywords.place, keyword
    kind = "object" if keyword == "unevaluatedProperties" else "array"
    value = keywords.subschema(keyword)

    def with_other_kinds(shape: Shape) -> Formula:
        shapes = tuple(shape if other.kind == kind else other for other in ANYTHING.shapes)
        return formulas.local(shapes, place)

    def applied(case: _Case) -> Formula:
        shape: Shape
        if case.everything:
            shape = ObjectShape() if kind == "object" else ArrayShape()
        elif kind == "object":
            rule = KeyRule(value, tuple((atom, False) for atom in case.patterns), case.names)
            shape = ObjectShape(rules=(rule,))
        else:
            rest = formulas.any_of([value, *case.contained], place)
            shape = ArrayShape(prefix=(ANYTHING,) * case.prefix, rest=rest)
        return formulas.all_of([*case.conditions, with_other_kinds(shape)], place)

    def read() -> Formula:
        cases = [] if value is ANYTHING else _Cases(keyword).of(keywords, own=True)
        union = formulas.any_of([applied(case) for case in cases] or [ANYTHING], place)
        if kind == "array":
            return union
        return formulas.all_of([with_other_kinds(ObjectShape(mentions_others=True)), union], place)

    return Deferred(read, place)


class _Cases:
    def __init__(self, keyword: str) -> None:
        self.keyword = keyword
        self.entered: set[int] = set()

    def of(self, keywords: Keywords, *, own: bool = False) -> list[_Case]:
        """What a schema evaluates, given that it holds."""
        if id(keywords.schema) in self.entered:
            raise InvalidSchema("references loop without reading anything", pointer(keywords.place))
        if self.keyword in keywords.present and not own:
            return [_Case(everything=True)]
        cases = [self.direct(keywords)]
        if cases[0].everything:
            return cases
        self.entered.add(id(keywords.schema))
        for options in self.choices(keywords):
            if any(option.evaluates() for option in options):
                cases = _product(cases, options, keywords)
        self.entered.remove(id(keywords.schema))
        return cases

    def direct(self, keywords: Keywords) -> _Case:
        schema, present = keywords.schema, keywords.present
        if self.keyword == "unevaluatedProperties":
            names, sources = (
                keywords.mapping(keyword) if keyword in present else {}
                for keyword in ("properties", "patternProperties")
            )
            patterns = tuple(keywords.pattern(one, "patternProperties", one) for one in sources)
            return _Case(
                (), frozenset(names), patterns, everything="additionalProperties" in present
            )
        first, rest = keywords.tuple_keywords()
        # `contains` evaluates items from draft 2020-12 on.
        contains = "contains" in present and "prefixItems" in keywords.scope.draft.keywords
        return _Case(
            prefix=len(schema[first]) if first and type(schema[first]) is list else 0,
            contained=(keywords.subschema("contains"),) if contains else (),
            everything=rest is not None,
        )

    def choices(self, keywords: Keywords) -> Iterator[list[_Case]]:
        """For each subschema that applies in place, the cases of which one holds."""
        schema, present, scope, place = (
            keywords.schema,
            keywords.present,
            keywords.scope,
            keywords.place,
        )
        formulas = keywords.context.formulas

        def within(member: Any, *keys: str | int, given: Formula | None = None) -> list[_Case]:
            here = place, *keys
            condition = given or keywords.read(member, scope, here, keywords.depth + 1)
            cases = self.within(keywords, member, scope, here, resolved=False)
            return _product([_Case((condition,))], cases, keywords)

        for keyword in sorted(present & REFERENCES):
            yield self.within(
                keywords, *scope.resolve(keyword, schema[keyword], place), resolved=True
            )
        for keyword in sorted(present & {"allOf", "anyOf", "oneOf"}):
            members = enumerate(keywords.subschema_list(keyword))
            branches = [
                within(
                    schema[keyword][index],
                    keyword,
                    index,
                    given=ANYTHING if keyword == "allOf" else one,
                )
                for index, one in members
            ]
            if keyword == "oneOf":
                yield [case for branch in branches for case in branch]
            else:
                yield from (
                    branch if keyword == "allOf" else [_Case(), *branch] for branch in branches
                )
        if "if" in present:
            fails = formulas.negation(keywords.subschema("if"))
            then = within(schema.get("then", True), "then", given=ANYTHING)
            held = _product(within(schema["if"], "if"), then, keywords)
            yield held + within(schema.get("else", True), "else", given=fails)
        for keyword in sorted(present & {"dependentSchemas", "dependencies"}):
            for name, member in keywords.mapping(keyword).items():
                has_key = formulas.local((ObjectShape(required=(name,)),), place)
                yield [_Case(), *within(member, keyword, name, given=has_key)]

    def within(
        self, outer: Keywords, schema: Any, scope: Scope, place: Place, *, resolved: bool
    ) -> list[_Case]:
        if type(schema) is not dict:
            return [_Case()]
        scope = scope.enter(schema, resolved=resolved)
        present = scope.draft.keywords.intersection(schema)
        if "$ref" in present and scope.draft.ref_stands_alone:
            present = frozenset({"$ref"})
        return self.of(Keywords(schema, present, scope, place, 0, outer.context, outer.read))
