"""What a grammar was compiled from, read off the recipe that its pickle would hold."""

import weakref
from functools import cached_property
from typing import Any

from constrain.grammar.grammar import Grammar, recipe_of
from constrain.limits import Limits
from constrain.schema.source import load_schema
from constrain.schema.source.wrappers import PARAMETER_KEYS
from constrain.schema.warning import Collected
from constrain.stored import Recipe


class Subject:
    """A grammar that is neither one JSON document nor a reply with calls counts as bare text."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.is_json = recipe.name == "compile"
        self.is_reply = recipe.name == "compile_tools"
        self.may_have_space = recipe.name == "compile_continuation"
        self.after: str | None = recipe.arguments.get("after")
        limits = recipe.arguments.get("limits")
        self.limits = Limits(**limits.arguments) if limits else Limits()

    @cached_property
    def schemas(self) -> list[Any]:
        """Its JSON Schemas, as documents."""
        arguments = self.recipe.arguments
        given = [arguments["schema"] if self.is_json else arguments.get("response_schema")]
        for tool in arguments["tools"] if self.is_reply else ():
            given += map(tool.get("function", tool).get, PARAMETER_KEYS)
        with Collected(pass_on=False):  # compiling has given these warnings
            return [load_schema(one, self.limits).document for one in given if one is not None]

    @cached_property
    def key_orders(self) -> dict[str | None, list[tuple[str, ...]]]:
        """Each list of declared keys, under the name of the property or definition that has it."""
        orders: dict[str | None, list[tuple[str, ...]]] = {}
        unread: list[tuple[str | None, Any]] = [(None, one) for one in reversed(self.schemas)]
        while unread:
            name, value = unread.pop()
            inner = [(name, one) for one in value] if isinstance(value, list) else []
            for keyword, member in value.items() if isinstance(value, dict) else ():
                if keyword in ("properties", "$defs", "definitions") and isinstance(member, dict):
                    inner += member.items()
                    if keyword == "properties":
                        orders.setdefault(name, []).append(tuple(member))
                elif isinstance(member, dict | list):
                    inner.append((name, member))
            unread += reversed(inner)
        return orders

    @cached_property
    def later_keys(self) -> dict[str, list[tuple[tuple[str, ...], int]]]:
        """For each declared key, the lists that hold it and where they go on."""
        later: dict[str, list[tuple[tuple[str, ...], int]]] = {}
        for orders in self.key_orders.values():
            for keys in orders:
                for index, key in enumerate(keys, start=1):
                    later.setdefault(key, []).append((keys, index))
        return later


_subjects: weakref.WeakKeyDictionary[Grammar, Subject] = weakref.WeakKeyDictionary()


def subject_of(grammar: Grammar) -> Subject:
    if (subject := _subjects.get(grammar)) is None:
        subject = _subjects[grammar] = Subject(recipe_of(grammar))
    return subject
