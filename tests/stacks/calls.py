"""The same questions for every tool parser of either server."""

import json

from constrain.grammar.matcher import ending_of
from constrain.integrations.requests import Request

TRIP = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["Oslo"]},
        "days": {"type": "integer", "minimum": 77, "maximum": 77},
    },
    "required": ["city", "days"],
}
ARGUMENTS = {"city": "Oslo", "days": 77}


def tools():
    """New ones each time, since the servers change them."""
    return json.loads(
        json.dumps([{"type": "function", "function": {"name": "trip", "parameters": TRIP}}])
    )


def shortest_call(tokenizer, served, kind, constraint, choice):
    """The text of a reply with a call, after a check that a wrong value in it would be masked.

    It would lack an argument, if the masks let it.
    """
    opener = ""
    if kind == "structural_tag":
        fields = json.loads(constraint)
        fields = fields.get("format") or fields
        triggers = fields.get("bare") or fields.get("triggers")
        if choice == "auto" and triggers:
            opener = triggers[0]
        elif fields["type"] == "tags_with_separator":
            opener = fields["tags"][0]["begin"]
        kind, constraint = served.constraint_of_tag(constraint)
    grammar = Request(kind, constraint).compile(served.vocabulary)
    matcher, start = grammar.matcher(), tokenizer.encode(opener)
    assert all(map(matcher.accept, start))
    text = served.text_of([*start, *ending_of(matcher)])
    assert "77" in text
    for changed in (text, text.replace("77", "999"), text.replace("Oslo", "Rome")):
        tokens = [*tokenizer.encode(changed), tokenizer.eos_token_id]
        assert (grammar.matcher().count_valid(tokens) == len(tokens)) == (changed == text)
    return text
