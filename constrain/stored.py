"""The format of pickles, which every later release has to open.

A pickle holds no object of ours. It holds a *recipe*: a version, the name of a public function, and
the arguments to call it with. So `load` is the only name of ours in it, and all else is free to
change. When the meaning of an argument changes, raise `VERSION` and keep a maker for the old one.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

VERSION = 2

Maker = TypeVar("Maker", bound=Callable[..., Any])

_makers: dict[tuple[int, str], Callable[..., Any]] = {}


class Recipe:
    """Unpickles as what the maker of that name returns for the arguments."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name = name
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (VERSION, self.name, self.arguments)

    def make(self) -> Any:
        """What unpickling it would give."""
        made = {
            name: value.make() if isinstance(value, Recipe) else value
            for name, value in self.arguments.items()
        }
        return load(VERSION, self.name, made)


def makes(name: str, version: int = VERSION) -> Callable[[Maker], Maker]:
    """Registers the function that follows the recipes of that name."""

    def register(maker: Maker) -> Maker:
        _makers[version, name] = maker
        return maker

    return register


def load(version: int, name: str, arguments: dict[str, Any]) -> Any:
    """Pickles name this function, so it keeps its module, its name and its parameters."""
    maker = _makers.get((version, name))
    if maker is None:
        raise pickle.UnpicklingError(
            f"a later release of constrain stored this ({name!r}, version {version}); upgrade"
        )
    return maker(**arguments)
