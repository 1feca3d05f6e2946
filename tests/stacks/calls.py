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
LOOSE = [None, {}, {"properties": {"city": {"type": "string"}}}]
"""Parameters that do not say that the arguments are an object."""


def tools(parameters=TRIP):
    """New ones each time, since the servers change them."""
    function = {"name": "trip", "description": "Plan one.", "parameters": parameters}
    return json.loads(json.dumps([{"type": "function", "function": function}]))


def shortest_reply(tokenizer, served, kind, constraint, choice):
    """The text of one with a call, and the grammar."""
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
    return served.text_of([*start, *ending_of(matcher)]), grammar


def shortest_call(tokenizer, served, kind, constraint, choice):
    """The text of a reply with a call, after a check that a wrong value in it would be masked.

    It would lack an argument, if the masks let it.
    """
    text, grammar = shortest_reply(tokenizer, served, kind, constraint, choice)
    assert "77" in text
    for changed in (text, text.replace("77", "999"), text.replace("Oslo", "Rome")):
        tokens = [*tokenizer.encode(changed), tokenizer.eos_token_id]
        assert (grammar.matcher().count_valid(tokens) == len(tokens)) == (changed == text)
    return text


def awkward_calls(tokenizer, served, constraint_for):
    """Parameters, their only valid arguments, which a parser might misread, and such a reply."""
    inner = {"type": "object", "properties": {"days": {"type": "integer", "const": 7}}}
    inner["required"] = ["days"]
    strings = {f"text{index}": one for index, one in enumerate(["a&lt;", "null", "7", '"a"'])}
    properties = {key: {"type": "string", "enum": [one]} for key, one in strings.items()}
    properties["inner"] = {"$ref": "#/$defs/inner"}
    for arguments in ({"inner": {"days": 7}}, strings):
        parameters = {
            "type": "object",
            "properties": {key: properties[key] for key in arguments},
            "required": list(arguments),
            "$defs": {"inner": inner},
        }
        text, _ = shortest_reply(tokenizer, served, *constraint_for(parameters), "auto")
        yield parameters, arguments, text
