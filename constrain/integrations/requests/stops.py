"""Stop strings where a reply may have both free text and calls.

The server matches them itself, and its adapter overrules a match that lies after a call has begun.
"""

import json
import re
from typing import Self

from constrain.integrations.requests.calls import OWN_TYPE
from constrain.replies.calls.probes import MARKER


class FreeText:
    """The part of a reply before its first call."""

    def __init__(self, triggers: list[str], bare: list[str]) -> None:
        # A stop must not part `<tool_call>` from the rest of a longer trigger.
        openers = [found[0] if (found := MARKER.match(one)) else one for one in triggers]
        # A call without an opener stands at the start of a message, or right after a thought.
        starts = [rf"(?:\A|(?<=[>\]])|(?<=>assistant))\s*{re.escape(one)}" for one in bare]
        self._call = re.compile("|".join([*map(re.escape, openers), *starts]))

    @classmethod
    def of(cls, tag: str | None) -> Self | None:
        """None unless the structural tag begins with free text that is a whole reply by itself."""
        try:
            fields = json.loads(tag or "")
            form = fields.get("format") or fields | {"type": "triggered_tags"}
            if form["type"] in ("triggered_tags", OWN_TYPE) and not form.get("at_least_one"):
                return cls(form["triggers"], form.get("bare", []))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass  # The compiler explains what is malformed.
        return None

    def has(self, stop_pattern: str, reply: str) -> bool:
        """Whether a stop that the server has matched lies here. `reply` spells special tokens."""
        call, stop = self._call.search(reply), re.search(stop_pattern, reply)
        return call is None or (stop is not None and stop.start() < call.start())
