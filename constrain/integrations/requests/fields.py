"""Fields that carry a constraint in some server's API, and that another would silently drop."""

from collections.abc import Container, Mapping
from typing import Any

_FIELDS = (
    *("response_format", "output_format", "structured_outputs", "structural_tag", "json_schema"),
    *("regex", "ebnf", "grammar", "guided_json", "guided_json_object", "guided_regex"),
    *("guided_choice", "guided_grammar"),
)


def refuse_dropped(body: Mapping[str, Any], read: Container[str], remedy: str) -> None:
    """Raise a `ValueError` if the body has a constraint in a field that is not `read`."""
    for name in _FIELDS:
        asks_nothing = body.get(name) in (None, False, "", {"type": "text"})
        if name not in read and not asks_nothing:
            raise ValueError(f"this route would ignore the constraint in `{name}`; use {remedy}")
