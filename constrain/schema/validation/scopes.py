"""Where references lead. Indexing a schema takes longer than most validations, so it waits for a
reference that is more than a plain pointer."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from referencing.exceptions import Unresolvable
from referencing.jsonschema import lookup_recursive_ref

from constrain.schema.validation.dialects import Dialect


class Target(NamedTuple):
    schema: Any
    scope: "Scope"


class Scope:
    """A base URI, with the resources that led to it. Threads may work out the same thing twice."""

    def __init__(
        self,
        resolve: Callable[[], Any],
        resource: Any = None,
        known: dict[Hashable, "Scope"] | None = None,
    ) -> None:
        self.resource = resource
        """The document at that URI, if that has been looked up."""
        self._resolve = resolve
        self._resolver: Any = None
        self._known = {} if known is None else known
        self._inner: dict[Hashable, Scope] = {}
        self._targets: dict[str | None, Target] = {}

    def within(self, schema: Any, dialect: Dialect) -> "Scope":
        """For a subschema that may have an identifier."""
        key = id(schema), dialect
        if key not in self._inner:
            resource = dialect.specification.create_resource(schema)
            inner = Scope(lambda: self.resolver.in_subresource(resource), None, self._known)
            self._inner[key] = self if resource.id() is None else inner
        return self._inner[key]

    def target(self, reference: str | None) -> Target:
        """None stands for `$recursiveRef`."""
        if reference not in self._targets:
            schema = _plainly_at(reference, self.resource) if reference else None
            found = self._look_up(reference) if schema is None else Target(schema, self)
            self._targets[reference] = found
        return self._targets[reference]

    @property
    def resolver(self) -> Any:
        self._resolver = self._resolver or self._resolve()
        return self._resolver

    def _look_up(self, reference: str | None) -> Target:
        own = self.resolver
        found = lookup_recursive_ref(own) if reference is None else own.lookup(reference)
        try:
            resource = found.resolver.lookup("#").contents
        except Unresolvable:
            resource = None
        # Dynamic references see only the order in which resources were first entered. So a
        # recursion comes back to a scope that is known.
        entered = dict.fromkeys(reversed([uri for uri, _ in found.resolver.dynamic_scope()]))
        key = id(found.contents if resource is None else resource), *entered
        scope = Scope(lambda: found.resolver, resource, self._known)
        return Target(found.contents, self._known.setdefault(key, scope))


def _plainly_at(reference: str, resource: Any) -> Any:
    """None unless it is a pointer without escapes, through objects without identifiers."""
    start, *names = reference.split("/")
    if start != "#" or "%" in reference or "~" in reference:
        return None
    for name in names:
        resource = resource.get(name) if isinstance(resource, dict) else None
        if isinstance(resource, dict) and str in (type(resource.get(key)) for key in ("$id", "id")):
            return None
    return resource
