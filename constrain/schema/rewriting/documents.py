"""Rewrites whole documents in place, and warns once for each kind of change.

A read-only survey clears nearly all schemas. In the rest, references are mended, then `required`
flags go to their objects, and last the rules are applied.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from referencing import Registry

from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.places import Place, pointer
from constrain.schema.references import Referent, Resources
from constrain.schema.rewriting.pointers import after_moves
from constrain.schema.rewriting.rules import Edit
from constrain.schema.rewriting.survey import Inventory, Link, resource_of
from constrain.schema.source.bulk import Budget
from constrain.schema.source.loading import Source, load_within
from constrain.schema.source.registries import editable_copy
from constrain.schema.warning import Collected, warn
from constrain.support.work import Work

_MOST_WARNINGS = 20  # More would bury the first.
_MOST_HOPS = 16  # No real chain of references is longer, and a loop has to end.
_WORK_PER_EDIT = 4  # The rules are tried on a copy of the schema, and then applied.
# A schema that has none of these, and no registry, has no dynamic reference.
_DYNAMIC_MARKS = (b'Anchor"', b"json-schema.org/draft/20", b"\\u")


class Rewritten(NamedTuple):
    resources: list[Resources]
    """One for each source."""
    registry: Registry[Any] | None
    """The caller's documents are never edited, so this may be a copy."""


def rewrite(
    sources: Sequence[tuple[Source, Place]], registry: Registry[Any] | None, limits: Limits
) -> Rewritten:
    """Edits the documents of the sources. Whatever changes gives a warning."""
    plan = _Plan(sources, registry, limits)
    if not plan.changes_anything():
        plan.warn()
        return Rewritten(plan.resources, registry)
    if registry is not None:
        registry = editable_copy(registry)
        plan = _Plan(sources, registry, limits)
    plan.carry_out()
    plan.warn()
    # What the survey has resolved is out of date.
    return Rewritten(_resources(sources, registry), registry)


def standard_copy(schema: Any, registry: Registry[Any] | None) -> tuple[Any, Registry[Any] | None]:
    """A document and its registry as `compile` reads them, for validation without a grammar."""
    with Collected(pass_on=False):
        source = load_within(schema, Budget(DEFAULT_LIMITS), unwrap=False)
        return source.document, rewrite([(source, None)], registry, DEFAULT_LIMITS).registry


def _resources(
    sources: Iterable[tuple[Source, Place]], registry: Registry[Any] | None
) -> list[Resources]:
    return [
        Resources(
            source.document,
            registry,
            place,
            dynamic=registry is not None or any(map(source.key.__contains__, _DYNAMIC_MARKS)),
        )
        for source, place in sources
    ]


def _flag(schema: Any) -> bool | None:
    """The boolean `required` of draft 3, which stands on the property itself."""
    value = schema.get("required") if type(schema) is dict else None
    if type(value) is str:
        return {"true": True, "false": False}.get(value.lower())
    return value if type(value) is bool else None


class _Plan:
    def __init__(
        self,
        sources: Sequence[tuple[Source, Place]],
        registry: Registry[Any] | None,
        limits: Limits,
    ) -> None:
        self.resources = _resources(sources, registry)
        work = Work(limits.work, "schema", "read")
        self._survey = survey = Inventory(work)
        # Pydantic would refuse a null that only an annotation allows.
        self._of_types = [
            resources
            for resources, (source, _) in zip(self.resources, sources, strict=True)
            if source.convert
        ]
        for resources in self.resources:
            survey.walk(resources)
        self._unusual = list({id(target.schema): target for target in survey.unusual}.values())
        work.charge(_WORK_PER_EDIT * len(self._unusual))
        self._notes: dict[str, list[Place]] = {}
        if survey.has_inner_definitions:
            self._note_hidden_definitions()

    def changes_anything(self) -> bool:
        return any(link.meant != link.holder[link.keyword] for link in self._survey.links) or any(
            _flag(target.schema) is not None or self._edit(target).notes for target in self._unusual
        )

    def carry_out(self) -> None:
        self._mend_references()
        self._lift_flags()
        for target in self._unusual:
            edit = self._edit(target)
            for keyword, message in edit.notes:
                self._note(message, (target.place, keyword))
            target.schema.clear()
            target.schema.update(edit.schema)

    def warn(self) -> None:
        for message, places in list(self._notes.items())[:_MOST_WARNINGS]:
            others = len(places) - 1
            more = f" and {others} more place{'s' * (others > 1)}" if others else ""
            warn(f"{message} (at #{pointer(places[0])}{more})")

    def _note(self, message: str, place: Place) -> None:
        self._notes.setdefault(message, []).append(place)

    def _edit(self, target: Referent) -> Edit:
        resources = target.scope.resources
        is_declared = type(resources.document.get("$schema")) is str
        may_add_null = not is_declared and resources not in self._of_types
        return Edit(target.schema, target.scope.draft, may_add_null=may_add_null)

    def _links(self) -> Iterable[Link]:
        """Each reference once, though the survey may have come to it in several ways."""
        return {(id(link.holder), link.keyword): link for link in self._survey.links}.values()

    def _note_hidden_definitions(self) -> None:
        """A valid reference keeps its meaning, even where its author may have had another."""
        for holder, keyword, scope, place, meant, target in self._links():
            is_local = meant == holder[keyword] and meant.startswith("#/")
            locations = self._survey.locations(scope) if is_local else None
            nearest = locations.around(holder, meant) if locations else None
            if nearest and nearest[1] is not target and nearest[1] != target:
                message = "a reference leads to the root's definition, not to the nearer one"
                self._note(f"{message}; rename one of them", (place, keyword))

    def _mend_references(self) -> None:
        moves = {id(one.schema): moved for one in self._unusual if (moved := self._edit(one).moves)}
        for holder, keyword, scope, place, meant, _ in self._links():
            if meant != holder[keyword]:
                message = "a reference that leads nowhere is read as the schema of that name"
                self._note(message, (place, keyword))
            if moves:
                meant = after_moves(meant, resource_of(scope, meant), moves)
            holder[keyword] = meant

    def _lift_flags(self) -> None:
        flagged = [target for target in self._unusual if _flag(target.schema) is not None]
        if not flagged:
            return
        referred = {id(link.holder): link.target for link in self._survey.links}
        of_properties: set[int] = set()
        required: dict[int, list[str]] = {}
        for parent in self._survey.objects:
            for name, schema in parent["properties"].items():
                chain = _wrapped(schema, referred)
                of_properties.update(map(id, chain))
                if flags := [flag for flag in map(_flag, chain) if flag is not None]:
                    required.setdefault(id(parent), []).extend([name] * flags[0])

        for schema, _, place in flagged:
            if id(schema) in of_properties:
                message = "a boolean 'required' is read as whether the object needs that key"
            elif _flag(schema) and id(schema) not in required and _may_be_object(schema):
                continue  # It may stand for all of the keys or for none, so it is refused.
            else:
                message = "a boolean 'required' is ignored where it is not on a property"
            self._note(message, (place, "required"))
            del schema["required"]

        for parent in self._survey.objects:
            listed = parent.get("required") or []
            if (names := required.pop(id(parent), None)) and type(listed) is list:
                known = {name for name in listed if type(name) is str}
                parent["required"] = listed + [
                    one for one in dict.fromkeys(names) if one not in known
                ]


def _wrapped(schema: Any, referred: Mapping[int, Any]) -> list[Any]:
    """A schema, and those whose flag it has if it has none: by `$ref`, or as its only `allOf`."""
    chain = [schema]
    while type(schema) is dict and len(chain) < _MOST_HOPS:
        parts = [referred[id(schema)]] if id(schema) in referred else schema.get("allOf")
        if type(parts) is not list or len(parts) != 1:
            break
        chain.append(schema := parts[0])
    return chain


def _may_be_object(schema: dict[str, Any]) -> bool:
    return "properties" in schema or schema.get("type") in (None, "object")
