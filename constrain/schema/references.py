"""Where references lead: within the document, to the meta-schemas or into the caller's registry."""

import posixpath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import NoSuchAnchor, PointerToNowhere, Unresolvable
from referencing.jsonschema import lookup_recursive_ref

from constrain.errors import InvalidSchema, LimitExceeded, SchemaError, UnsupportedSchema
from constrain.schema.drafts import UNDECLARED, Standard, draft_of
from constrain.schema.places import Place, pointer

OUTSIDE_THE_FOLDER = "a file outside the schema's folder is never fetched"
_WORK_PER_LOOKUP = 30  # `referencing` joins URIs and makes a new resolver.


def check_uri(uri: str, place: Place) -> None:
    # Only these can fail, and parsing every identifier would be slow.
    if "[" in uri or "]" in uri or not uri.isascii():
        try:
            urlsplit(uri)
        except ValueError:
            raise InvalidSchema(f"{uri!r:.200} is not a valid URI", pointer(place)) from None


def _climbs_out(base: str, reference: str) -> bool:
    """Whether joining them would drop a `..`, and so name another document than was meant."""
    if not base or urlsplit(reference).netloc:
        return False
    folder = posixpath.dirname(urlsplit(base).path).lstrip("/")
    path = posixpath.normpath(posixpath.join(folder, urlsplit(reference).path))
    return path.partition("/")[0] == ".."


class Referent(NamedTuple):
    schema: Any
    scope: "Scope"
    place: Place


class Resources:
    """The document and the registry. Indexing them is slow, and most schemas never need it."""

    def __init__(
        self, document: Any, registry: Registry[Any] | None, place: Place, *, dynamic: bool
    ) -> None:
        self.dynamic = dynamic
        """Whether a dynamic reference may occur."""
        self.document = document
        self.place = place
        self.registry = registry
        """It holds the meta-schemas too."""
        self.draft = draft_of(document, UNDECLARED)
        self.root = Scope(self, self.draft)

    def resolver(self) -> Any:
        """Indexes them. The root scope keeps the result."""
        known = META_SCHEMAS if self.registry is None else self.registry
        root = self.draft.specification.create_resource(self.document)
        uri = root.id() or ""
        known = known.with_resource(uri, root)
        try:
            # A subschema that repeats the document's identifier does not take its place.
            return known.crawl().combine(Registry({uri: root})).resolver(uri)  # type: ignore[call-arg]
        except (AttributeError, TypeError, ValueError):
            return known.resolver(uri)


class Scope:
    """A draft and a base URI."""

    def __init__(
        self,
        resources: Resources,
        draft: Standard,
        parent: "Scope | None" = None,
        schema: Any = None,
        resolver: Any = None,
        hops: int = 0,
    ) -> None:
        self.resources = resources
        self.draft = draft
        self.hops = hops
        """The references on the way here that needed the index. `dynamic_path` takes that long."""
        self._parent = parent
        self._schema = schema
        self._resolver = resolver
        self._targets: dict[str, Referent] = {}

    def enter(
        self, schema: dict[str, Any], place: Place = None, *, resolved: bool = False
    ) -> "Scope":
        """The scope within a schema. If a reference `resolved` to it, its identifier is applied."""
        draft = draft_of(schema, self.draft)
        identifier = draft.specification.id_of(schema)
        if identifier is not None:
            check_uri(identifier, (place, draft.identifier))
        identified = not resolved and identifier is not None
        if not identified and draft is self.draft:
            return self
        return Scope(self.resources, draft, self, schema if identified else None, hops=self.hops)

    @property
    def resolver(self) -> Any:
        if self._resolver is None:
            self._resolver = self._parent.resolver if self._parent else self.resources.resolver()
            if self._schema is not None:
                resource = self.draft.specification.create_resource(self._schema)
                self._resolver = self._resolver.in_subresource(resource)
        return self._resolver

    @property
    def lookup_work(self) -> int:
        """What it took to get here through the index."""
        return _WORK_PER_LOOKUP + self.hops

    @property
    def base_uri(self) -> str:
        return str(self.resolver._base_uri)

    def dynamic_path(self) -> tuple[str, ...]:
        """The resources that were entered on the way here, which dynamic references depend on."""
        if self is self.resources.root:
            return ()
        return tuple(dict.fromkeys(reversed([uri for uri, _ in self.resolver.dynamic_scope()])))

    def resolve(self, keyword: str, reference: Any, place: Place) -> Referent:
        here = place, keyword
        if not isinstance(reference, str):
            raise InvalidSchema(f"{keyword} must be a string", pointer(here))
        if keyword == "$ref" and reference in self._targets:
            return self._targets[reference]
        try:
            target = self._look_up(keyword, reference, here)
        except (PointerToNowhere, NoSuchAnchor, AttributeError, TypeError, ValueError):
            raise InvalidSchema(f"nothing is at {reference!r}", pointer(here)) from None
        except Unresolvable as error:
            # A registry's `retrieve` raises within two of the library's own errors.
            cause = error.__cause__ and error.__cause__.__cause__
            if isinstance(cause, LimitExceeded):
                raise LimitExceeded(f"with {reference!r}, {cause}") from None
            if isinstance(cause, SchemaError):
                raise InvalidSchema(f"in {reference!r}: {cause.reason}", pointer(here)) from None
            raise UnsupportedSchema(
                f"{reference!r} is neither in the schema nor in the registry, and is never fetched",
                pointer(here),
            ) from None
        if keyword == "$ref":
            self._targets[reference] = target
        return target

    def _look_up(self, keyword: str, reference: str, here: Place) -> Referent:
        resources = self.resources
        if self is resources.root and keyword == "$ref" and reference[:2] in ("#", "#/"):
            keys = [
                key.replace("~1", "/").replace("~0", "~") for key in unquote(reference).split("/")
            ]
            here = resources.place, *keys[1:]
            # Most references name a definition in the same resource, and need no index.
            schema = resources.document
            for key in keys[1:]:
                schema = schema.get(key) if type(schema) is dict else None
                if schema is None or self.draft.specification.id_of(schema) is not None:
                    break
            else:
                return Referent(schema, self, here)
        may_leave = resources.registry is not None and ".." in reference
        if may_leave and _climbs_out(self.base_uri, reference):
            raise InvalidSchema(f"in {reference!r}: {OUTSIDE_THE_FOLDER}", pointer(here))
        if keyword == "$recursiveRef":
            found = lookup_recursive_ref(self.resolver)
        else:
            found = self.resolver.lookup(reference)
        try:
            draft = draft_of(found.resolver.lookup("#").contents, self.draft)
        except Unresolvable:
            draft = self.draft
        scope = Scope(resources, draft, resolver=found.resolver, hops=self.hops + 1)
        return Referent(found.contents, scope, here)
