"""Visits the schemas that validation can reach, and lists what may need rewriting.

It changes nothing and refuses nothing: the compiler reports what is malformed. Most large schemas
pay for this walk, so a schema that is in order costs only a look at each of its keywords.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]

from constrain.errors import SchemaError
from constrain.schema.drafts import HOLD_A_LIST, HOLD_A_MAP, HOLD_A_SCHEMA, REFERENCES
from constrain.schema.places import Place
from constrain.schema.reading.keywords import TYPES
from constrain.schema.references import Referent, Resources, Scope
from constrain.schema.rewriting.pointers import Locations
from constrain.schema.rewriting.rules import PLAIN_TYPES
from constrain.support.work import Work

_DEFINITIONS = ("$defs", "definitions")
_LEAD_ON = (HOLD_A_LIST | HOLD_A_MAP | HOLD_A_SCHEMA | REFERENCES) - {"contentSchema"}


class Link(NamedTuple):
    """A reference. `meant` differs from what is written if that leads nowhere."""

    holder: dict[str, Any]
    keyword: str
    scope: Scope
    place: Place
    meant: str
    target: Any


class Inventory:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._locations: dict[int, Locations] = {}
        self._targets: list[Referent] = []
        self._seen: set[object] = set()
        self.unusual: list[Referent] = []
        """The schemas to which a rule may apply."""
        self.objects: list[dict[str, Any]] = []
        """The schemas that have `properties`."""
        self.links: list[Link] = []
        self.has_inner_definitions = False

    def walk(self, resources: Resources) -> None:
        self._seen.clear()
        self._reach(Referent(resources.document, resources.root, resources.place))
        # The list grows as references are met.
        for target in self._targets:
            self._walk_from(target)
        self._targets.clear()

    def _reach(self, target: Referent) -> None:
        schema, scope, _ = target
        key = id(schema), scope.draft, scope.dynamic_path() if scope.resources.dynamic else ()
        if type(schema) is dict and key not in self._seen:
            self._seen.add(key)
            self._targets.append(target)

    def _walk_from(self, start: Referent) -> None:
        waiting: list[tuple[Any, Scope, Place]] = [start]
        plain_types = PLAIN_TYPES.get
        for schema, scope, place in waiting:
            if "$schema" in schema or scope.draft.identifier in schema:
                with suppress(SchemaError):
                    scope = scope.enter(schema, place, resolved=schema is start.schema)
            is_plain = True
            for keyword, value in schema.items():
                plain = plain_types(keyword)
                if plain is None:
                    continue
                if type(value) not in plain:
                    is_plain = False
                elif keyword == "type" and (type(value) is list or value not in TYPES):
                    is_plain &= _are_standard_types(value)
                if keyword in _LEAD_ON:
                    is_plain &= self._descend(schema, keyword, scope, place, waiting)
            if not is_plain:
                self.unusual.append(Referent(schema, scope, place))
        self._work.charge(len(waiting))

    def _descend(
        self, schema: dict[str, Any], keyword: str, scope: Scope, place: Place, waiting: list[Any]
    ) -> bool:
        """Adds the keyword's subschemas to `waiting`. Returns whether none is a list."""
        value = schema[keyword]
        if keyword in _DEFINITIONS:
            self.has_inner_definitions |= schema is not scope.resources.document
            return type(value) is not dict or list not in map(type, value.values())
        if type(value) is str:
            if keyword in REFERENCES and keyword in scope.draft.keywords:
                self._follow(schema, keyword, scope, place)
            return True
        if scope.draft.ref_stands_alone and schema.get("$ref") is not None:
            return True
        members: Any = ()
        if type(value) is dict and keyword in HOLD_A_MAP:
            members = value.items()
            if keyword == "properties":
                self.objects.append(schema)
        elif type(value) is dict:
            waiting.append((value, scope, (place, keyword)))
        elif type(value) is list and keyword in HOLD_A_LIST:
            members = enumerate(value)
        is_plain = True
        for key, member in members:
            if type(member) is dict:
                waiting.append((member, scope, (place, keyword, key)))
            elif type(member) is list:
                is_plain = False
        return is_plain

    def _follow(self, holder: dict[str, Any], keyword: str, scope: Scope, place: Place) -> None:
        meant = holder[keyword]
        target = _resolved(scope, keyword, meant, place)
        if target is None and keyword == "$ref" and (locations := self.locations(scope)):
            found = None
            if meant.startswith("#"):
                found = locations.around(holder, meant) or locations.from_former_root(holder, meant)
            if found := found or locations.anywhere(meant):
                meant = found[0]
                target = _resolved(scope, keyword, meant, place)
        if target is None:
            return
        if target.scope is not scope.resources.root:
            self._work.charge(target.scope.lookup_work)
            # The whole process shares the meta-schemas.
            known = META_SCHEMAS.get(target.scope.base_uri)
            if known is not None and known.contents is resource_of(target.scope):
                return
        self.links.append(Link(holder, keyword, scope, place, meant, target.schema))
        self._reach(target)

    def locations(self, scope: Scope) -> Locations | None:
        resource = resource_of(scope)
        if type(resource) is dict and id(resource) not in self._locations:
            self._locations[id(resource)] = Locations(resource, self._work)
        return self._locations.get(id(resource))


def _are_standard_types(names: str | list[Any]) -> bool:
    return type(names) is list and all(type(name) is str and name in TYPES for name in names)


def _resolved(scope: Scope, keyword: str, reference: str, place: Place) -> Referent | None:
    try:
        return scope.resolve(keyword, reference, place)
    except SchemaError:
        return None


def resource_of(scope: Scope, reference: str = "") -> Any:
    """The schema from which the pointer of a reference starts."""
    target = _resolved(scope, "$ref", reference.partition("#")[0] + "#", None)
    return target and target.schema
