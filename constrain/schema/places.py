"""Where a part of a schema stands. A place is cheap to make, and is spelled out only for errors."""

from typing import Any

Place = tuple[Any, ...] | None
"""Its parent's place and then the keys from there, or None for the root."""


def pointer(place: Place) -> str:
    text = ""
    while place:
        keys = (str(key).replace("~", "~0").replace("/", "~1") for key in place[1:])
        text = "".join(f"/{key}" for key in keys) + text
        place = place[0]
    return text
