"""YAML gives the JSON that its author meant, or a message with the line."""

import pytest

from constrain import InvalidSchema, LimitExceeded, Limits
from constrain.schema.source import load_schema


@pytest.fixture
def load(tmp_path):
    def load(text, **limits):
        (tmp_path / "a.yaml").write_bytes(text.encode())
        return load_schema(tmp_path / "a.yaml", Limits(**limits)).document

    return load


@pytest.mark.parametrize(
    ("text", "document"),
    [
        ("1.10: a\n1: b\ntrue: c\n~: d", {"1.10": "a", "1": "b", "true": "c", "~": "d"}),
        ("a: &a 0x10\n*a : 2", {"a": 16, "0x10": 2}),
        ("a: [01, 1e3, -.5, '1', !!str 1, !!float 1]", {"a": ["01", 1e3, -0.5, "1", "1", 1.0]}),
        ('{"a":1, b: , c: http://d/e}', {"a": 1, "b": None, "c": "http://d/e"}),
        ("<<: [{a: 1, b: 1}, {a: 2, c: 2}]\nb: 3\n'<<': 4", {"a": 1, "b": 3, "c": 2, "<<": 4}),
        ("{enum: [/, //], title: a // b}", {"enum": ["/", "//"], "title": "a // b"}),
        ("---\n# A heading.\n---\ntype: string\n---\n", {"type": "string"}),
    ],
)
def test_values(load, text, document):
    assert load(text) == document


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a: !!bool maybe", "the tag !!bool"),
        ("a: !!timestamp foo", "the tag !!timestamp"),
        ("a: !!int ''", "the tag !!int"),
        ("a: !!set {b}", "the tag !!set"),
        ("a: !include b.yaml", "the tag !include"),
        (r'a: "\UFFFFFFFF"', "out of range"),
        ("a: \0", "control character"),
        ("a: &a [*a]", "no finished anchor"),
        ("[a]: 1", "a key is text"),
        ("<<: 1", "takes a mapping"),
        ("a: {type:string}", "space after a colon"),
        ("a: {type: string, maxLength:3}", "'maxLength:3' is a key without a value"),
        ("a: {pattern: b,c}", "quote text that has a comma"),
        ('a: {// A note\n"maxLength":1}', "a comment begins with #"),
        ("a: [b, // A note\n c]", "a comment begins with #"),
        ("/* A note */ maxLength: 1", "a comment begins with #"),
        ("\u00a0\u00a0maxLength: 1", "use plain spaces"),
        ("---\ntype: string", "a second begins"),
    ],
)
def test_a_fault_is_named_with_its_line(load, line, cause):
    with pytest.raises(InvalidSchema, match=f"{cause}.* at line 2"):
        load(f"title: a\n{line}")


@pytest.mark.parametrize(
    "text",
    [
        "enum: [" + "1," * 2000 + "1]",
        "a: &a {" + ",".join(f"k{n}: 1" for n in range(150)) + "}\nb:\n" + "- <<: *a\n" * 150,
        "a: " + "[" * 200 + "]" * 200,
        "a: 1" + "\n" * 20_000,
    ],
    ids=["nodes", "merges", "brackets", "characters"],
)
def test_reading_is_work(load, text):
    assert load(text)
    with pytest.raises(LimitExceeded, match="to read"):
        load(text, work=20_000)
