"""What a grammar is, for everything that has to do more with it than fill masks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from referencing import Registry

from constrain.grammar.constraints import Choice, ContextFree, Regex, Sql
from constrain.replies.layout import Layout
from constrain.schema.source.loading import Source
from constrain.schema.tables.build import Translate


@dataclass(frozen=True, kw_only=True)
class Description:
    layout: Layout
    """The parts that an output has."""
    text: Choice | Regex | ContextFree | Sql | None = None
    """What bare text has to be. A structural tag has none."""
    answer: Source | None = None
    """The schema of the document, or of the response in a reply that may also be calls."""
    arguments: Mapping[str, Source] = field(default_factory=dict)
    """The schema of each function that may be called, by its name."""
    registry: Registry[Any] | None = None
    translators: Mapping[str, Translate] = field(default_factory=dict)
    """For the functions whose arguments are written in a style."""

    @property
    def schemas(self) -> list[Source]:
        return [*filter(None, [self.answer]), *self.arguments.values()]
