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
    properties["mixed"] = {"anyOf": [{"const": "1"}, {"type": "array", "minItems": 9}]}
    properties["count"] = {"type": ["integer", "null"], "enum": [7]}
    for arguments in ({"inner": {"days": 7}}, strings, {"mixed": "1", "count": 7}):
        parameters = {
            "type": "object",
            "properties": {key: properties[key] for key in arguments},
            "required": list(arguments),
            "$defs": {"inner": inner},
        }
        text, _ = shortest_reply(tokenizer, served, *constraint_for(parameters), "auto")
        yield parameters, arguments, text


TREE = {"type": "object", "properties": {"next": {"$ref": "#"}}}
HERMES_CALL = '<tool_call>\n{"name": "trip", "arguments": %s}\n</tool_call>'
XML_CALL = (
    "<tool_call>\n<function=trip>\n<parameter=a>\n%s\n</parameter>\n</function>\n</tool_call>"
)
ONE_STRING = {"type": "object", "properties": {"a": {"type": "string"}}}
HARD_REPLIES = [
    ("qwen3_coder", f"So:{XML_CALL % 'null'}\nAnd:\n{XML_CALL % '7'} Done.", ["null", "7"]),
    ("hermes", HERMES_CALL % '{"a": "</tool_call>"}' + "So.", ["</tool_call>"]),
    ("pythonic", '[trip(a="1"),\ntrip(a="2")\n]', ["1", "2"]),
    ("pythonic", '[\ntrip(a="1")]', ["1"]),
]
"""For a parser, a reply that the masks allow with `ONE_STRING`, and the string of each call."""


def joined(pieces):
    """The calls of a stream, from each piece's index, name and arguments."""
    assert [index for index, *_ in pieces] == sorted(index for index, *_ in pieces)
    calls = {}
    for index, name, arguments in pieces:
        earlier = calls.get(index, ("", ""))
        calls[index] = earlier[0] + (name or ""), earlier[1] + (arguments or "")
    return [(name, json.loads(arguments)) for name, arguments in calls.values()]


def check_list_of_trees(tokenizer, served, schema, key="parameters"):
    """In a list of calls in plain JSON, a tool's `#` is its parameters and not the list."""
    grammar = Request("schema", schema).compile(served.vocabulary)
    inner = [{"name": "trip", key: {}}]
    for value, is_valid in [({"next": {}}, True), (inner, False)]:
        text = json.dumps([{"name": "trip", key: {"next": value}}])
        tokens = tokenizer.encode(text)
        assert all(map(grammar.matcher().accept, tokens)) == is_valid


def deltas_of(tokenizer, text):
    """Those of a stream: whole characters and their tokens, and at last EOS."""
    held = []
    for token in tokenizer.encode(text):
        held.append(token)
        if "\ufffd" not in (piece := tokenizer.decode(held)):
            yield piece, held
            held = []
    yield "", [tokenizer.eos_token_id]
