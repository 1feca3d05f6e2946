"""The keys that a grammar's schemas declare, in the forms that a guess needs."""

from typing import Any
from weakref import WeakKeyDictionary

from constrain.grammar.grammar import Grammar, description_of

Keys = tuple[str, ...]


class DeclaredKeys:
    def __init__(self, schemas: list[Any]) -> None:
        self.by_owner: dict[str | None, list[Keys]] = {}
        """Each list of declared keys, under the name of the property or definition that has it."""
        self.after: dict[str, list[tuple[Keys, int]]] = {}
        """For each declared key, the lists that hold it and where they go on."""
        unread: list[tuple[str | None, Any]] = [(None, one) for one in reversed(schemas)]
        while unread:
            name, value = unread.pop()
            inner = [(name, one) for one in value] if isinstance(value, list) else []
            for keyword, member in value.items() if isinstance(value, dict) else ():
                if keyword in ("properties", "$defs", "definitions") and isinstance(member, dict):
                    inner += member.items()
                    if keyword == "properties":
                        self.by_owner.setdefault(name, []).append(tuple(member))
                elif isinstance(member, dict | list):
                    inner.append((name, member))
            unread += reversed(inner)
        for lists in self.by_owner.values():
            for keys in lists:
                for index, key in enumerate(keys, start=1):
                    self.after.setdefault(key, []).append((keys, index))


_known: WeakKeyDictionary[Grammar, DeclaredKeys] = WeakKeyDictionary()


def declared_keys(grammar: Grammar) -> DeclaredKeys:
    if (keys := _known.get(grammar)) is None:
        schemas = [source.document for source in description_of(grammar).schemas]
        keys = _known[grammar] = DeclaredKeys(schemas)
    return keys
