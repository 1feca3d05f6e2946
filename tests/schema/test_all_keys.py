"""With `all_keys`, a model has to write each optional key that may be null."""

import pickle

import pytest

import constrain
from constrain.vocabulary import byte_vocabulary

NODE = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"]},
        "size": {"type": "integer"},
        "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    },
}


@pytest.mark.parametrize(
    ("text", "is_allowed"),
    [
        ('{"name":null,"next":null}', True),
        ('{"size":1,"name":"a","next":{"name":null,"next":null}}', True),
        ('{"name":null,"next":{}}', False),
        ('{"name":"a","size":1}', False),
    ],
)
def test_keys_that_may_be_null_are_written(text, is_allowed):
    grammar = constrain.compile(NODE, byte_vocabulary(), all_keys=True)
    for one in (grammar, pickle.loads(pickle.dumps(grammar))):
        assert (one.matcher().count_valid(text.encode()) == len(text)) == is_allowed
    assert constrain.compile(NODE, byte_vocabulary()).matcher().count_valid(text.encode()) == len(
        text
    )
