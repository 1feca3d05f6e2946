"""From a schema document to a formula."""

import re
from collections.abc import Iterator
from typing import Any

from constrain.errors import InvalidSchema, LimitExceeded, UnsupportedSchema
from constrain.schema.drafts import LOCAL_KEYWORDS, REFERENCES
from constrain.schema.normal_form.form import (
    ANYTHING,
    NOTHING,
    WHOLE_KINDS,
    ArrayShape,
    Deferred,
    Formula,
    NumberShape,
    ObjectShape,
    Shape,
    StringShape,
)
from constrain.schema.places import Place, pointer
from constrain.schema.reading.ignored import MISPLACED, Ignored
from constrain.schema.reading.keywords import TYPES, Keywords, ReadingContext, Written
from constrain.schema.reading.loops import Loops
from constrain.schema.reading.unevaluated import unevaluated
from constrain.schema.references import Referent, Resources, Scope

_NOT_OBJECTS = tuple(shape for shape in ANYTHING.shapes if shape.kind != "object")
_ANCIENT = re.compile(r"https?://json-schema\.org/draft-0[0-3]/.*")
_TYPE = frozenset({"type"})
_BARE = _TYPE | {"title", "description", "default"}
_REFERENCE = frozenset({"$ref"})
# Resolving a pointer and setting its schema aside.
_WORK_PER_TARGET = 12
# Final validation follows each reference that applies to the same value, and is slow at it.
_WORK_PER_FOLLOWED_REFERENCE = 60


class Reader:
    def __init__(self, resources: Resources, context: ReadingContext) -> None:
        self._resources = resources
        self._context = context
        self._formulas = context.formulas
        self._dynamic = resources.dynamic
        self._max_depth = context.limits.schema_depth
        self._types: dict[str, Formula] = {}
        self._targets: dict[object, Deferred] = {}
        self._unread: list[Deferred] = []
        self._source: Deferred | None = None
        self._loops = Loops()
        self._ignored = Ignored(context)
        self._whole_documents = [(resources.document, resources.draft, resources.place)]

    def root(self) -> Formula:
        """Reads all that validation could reach, so that any fault in it is found now."""
        resources = self._resources
        root = self._deferred(Referent(resources.document, resources.root, resources.place))
        try:
            while self._unread:
                self._source = self._unread.pop()
                self._source.read()
        except RecursionError:
            raise LimitExceeded("the schema nests deeper than Python's recursion limit") from None
        self._source = None
        self._loops.check()
        for document in self._whole_documents:
            self._ignored.check_document(*document)
        self._context.documents[root] = Written(
            resources.document, resources.root, resources.place, self.read, root
        )
        return root

    def read(
        self, schema: Any, scope: Scope, place: Place, depth: int, resolved: bool = False
    ) -> Formula:
        self._context.work.charge()
        if type(schema) is not dict:
            if type(schema) is not bool:
                raise InvalidSchema(
                    f"a schema is an object or a boolean, not {schema!r:.60}", pointer(place)
                )
            return ANYTHING if schema else NOTHING
        if _BARE.issuperset(schema):
            name = schema.get("type")
            if type(name) is str and name in self._types:
                return self._types[name]
        elif "$schema" in schema or scope.draft.identifier in schema:
            if _ANCIENT.fullmatch(str(schema.get("$schema"))):
                raise UnsupportedSchema(
                    "drafts before 4 are not supported", pointer((place, "$schema"))
                )
            scope = scope.enter(schema, place, resolved=resolved)
        present = scope.draft.keywords.intersection(schema)
        if not scope.draft.familiar.issuperset(schema):
            self._ignored.check_names(schema, scope.draft, place)
        # Most schemas are a bare type or a reference.
        if present == _TYPE and type(name := schema["type"]) is str and name in TYPES:
            if name not in self._types:
                self._types[name] = self._formulas.local(TYPES[name], place)
            return self._types[name]
        if "$ref" in present and (scope.draft.ref_stands_alone or present == _REFERENCE):
            if len(present) > 1:
                self._ignored.check_beside_reference(schema, scope.draft, place)
            return self._reference(scope, "$ref", schema["$ref"], place)
        if depth > self._max_depth:
            raise LimitExceeded(
                f"the schema nests deeper than Limits.schema_depth ({self._max_depth})"
            )

        name = schema.get("type")
        if type(name) is str and not present.isdisjoint(MISPLACED.get(name, ())):
            self._ignored.check_misplaced(schema, scope.draft, place)
        keywords = Keywords(schema, present, scope, place, depth, self._context, self.read)
        if present <= LOCAL_KEYWORDS:
            return self._formulas.local(keywords.shapes(), place)
        if present == {"type", "enum"} and schema["type"] == "string":
            return self._enumeration(self._members(keywords), place, depth, only_strings=True)
        # Every part is read, even after one that nothing satisfies: validation may still reach it.
        return self._formulas.all_of(list(self._parts(keywords)), place)

    def _reference(self, scope: Scope, keyword: str, reference: Any, place: Place) -> Formula:
        target = scope.resolve(keyword, reference, place)
        if target.scope is not self._resources.root:
            self._context.work.charge(target.scope.lookup_work)
            if "#" not in reference[:-1] and reference != "#":
                self._whole_documents.append((target.schema, target.scope.draft, target.place))
        formula = self._deferred(target)
        if self._source is not None and self._loops.note(self._source, place, formula):
            self._context.work.charge(_WORK_PER_FOLLOWED_REFERENCE)
        return formula

    def _deferred(self, target: Referent) -> Deferred:
        schema, scope, place = target
        key = id(schema), scope.draft, scope.dynamic_path() if self._dynamic else ()
        if key not in self._targets:
            self._targets[key] = Deferred(lambda: self.read(schema, scope, place, 0, True), place)
            self._unread.append(self._targets[key])
            self._context.work.charge(_WORK_PER_TARGET)
        return self._targets[key]

    def _parts(self, keywords: Keywords) -> Iterator[Formula]:
        """The conjuncts of a schema, in the order in which their keys are written."""
        formulas, schema, place = self._formulas, keywords.schema, keywords.place
        first_local = "properties" if "properties" in keywords.present else None
        if not first_local:
            yield formulas.local(keywords.shapes(), place)
        for keyword, value in schema.items():
            here = place, keyword
            if keyword == first_local:
                yield formulas.local(keywords.shapes(), place)
            elif keyword in LOCAL_KEYWORDS or keyword not in keywords.present:
                continue
            elif keyword in REFERENCES:
                yield self._reference(keywords.scope, keyword, value, place)
            elif keyword == "enum":
                yield self._enumeration(self._members(keywords), here, keywords.depth)
            elif keyword == "const":
                keywords.note_mistyped(keyword, [value])
                yield self._enumeration([value], here, keywords.depth)
            elif keyword == "allOf":
                yield from keywords.subschema_list(keyword)
            elif keyword == "anyOf":
                yield formulas.any_of(keywords.subschema_list(keyword), here)
            elif keyword == "oneOf":
                yield formulas.one_of(keywords.subschema_list(keyword), here)
            elif keyword == "not":
                yield formulas.negation(keywords.subschema(keyword))
            elif keyword == "if":
                yield self._conditional(keywords)
            elif keyword.startswith("dependen"):
                yield from self._dependencies(keywords, keyword)
            else:
                yield unevaluated(keywords, keyword)

    def _conditional(self, keywords: Keywords) -> Formula:
        formulas = self._formulas
        then, otherwise = keywords.subschema("then"), keywords.subschema("else")
        condition = keywords.subschema("if")
        if then is otherwise:
            return then
        branches = (condition, then), (formulas.negation(condition), otherwise)
        return formulas.any_of(map(formulas.all_of, branches), (keywords.place, "if"))

    def _dependencies(self, keywords: Keywords, keyword: str) -> Iterator[Formula]:
        formulas = self._formulas
        for name, value in keywords.mapping(keyword).items():
            here = keywords.place, keyword, name
            required: tuple[str, ...] = (name,)
            needed: Formula = ANYTHING
            if keyword == "dependentRequired" or (
                keyword == "dependencies" and type(value) is list
            ):
                required = tuple(dict.fromkeys((name, *keywords.names(keyword, value))))
            else:
                needed = self.read(value, keywords.scope, here, keywords.depth + 1)
            if len(required) == 1 and needed is ANYTHING:
                continue
            absent = formulas.local(
                (*_NOT_OBJECTS, ObjectShape(properties=((name, NOTHING),))), here
            )
            present = formulas.local((ObjectShape(required=required),), here)
            yield formulas.any_of([absent, formulas.all_of([present, needed])], here)

    @staticmethod
    def _members(keywords: Keywords) -> list[Any]:
        members = keywords.schema["enum"]
        if type(members) is not list:
            keywords.fail("enum", "a list")
        keywords.note_mistyped("enum", members)
        keywords.check_null(members)
        return members

    def _enumeration(
        self, members: list[Any], place: Place, depth: int, *, only_strings: bool = False
    ) -> Formula:
        if depth > self._max_depth:
            raise LimitExceeded(
                f"a value nests deeper than Limits.schema_depth ({self._max_depth})"
            )
        formulas = self._formulas
        self._context.work.charge(members=len(members))
        strings = frozenset([member for member in members if type(member) is str])
        scalars: list[Shape] = [StringShape(values=strings)] if strings else []
        if only_strings or len(strings) == len(members):
            return formulas.local(tuple(scalars), place)

        if numbers := frozenset(member for member in members if type(member) in (int, float)):
            scalars.append(NumberShape(values=numbers))
        for kind, constant in (("true", True), ("false", False), ("null", None)):
            if any(member is constant for member in members):
                scalars.append(WHOLE_KINDS[kind])
        alternatives = [formulas.local(tuple(scalars), place)]
        for member in members:
            shape: Shape
            if type(member) is list:
                items = tuple(self._enumeration([item], place, depth + 1) for item in member)
                shape = ArrayShape(prefix=items, minimum=len(items), maximum=len(items))
            elif type(member) is dict:
                names = tuple(member)
                values = (self._enumeration([member[name]], place, depth + 1) for name in names)
                properties = tuple(zip(names, values, strict=True))
                shape = ObjectShape(
                    properties=properties, required=names, maximum=len(names), listed=(((), names),)
                )
            else:
                continue
            alternatives.append(formulas.local((shape,), place))
        return formulas.any_of(alternatives, place)
