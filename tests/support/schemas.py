"""Schemas that between them reach every path of the core."""

import json
from pathlib import Path

REPORTED_FAULTS = json.loads((Path(__file__).parent / "reported-faults.json").read_bytes())

INTEGER = {"type": "integer"}
STRING = {"type": "string"}
BOOLEAN = {"type": "boolean"}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def unique(items, **counts):
    return {"type": "array", "items": items, "uniqueItems": True, **counts}


def keyed(pattern, values=INTEGER, **counts):
    keywords = {"patternProperties": {pattern: values}, "additionalProperties": False}
    return {"type": "object", **keywords, **counts}


SCHEMAS = {
    "anything": True,
    "open object": {"type": "object", "properties": {"a": INTEGER, "ab": STRING, "": BOOLEAN}},
    "map": {"type": "object", "additionalProperties": INTEGER, "minProperties": 3},
    "counted properties": {
        "type": "object",
        "properties": {"a": INTEGER, "b": STRING, "name": BOOLEAN, "é": INTEGER},
        "required": ["b"],
        "additionalProperties": False,
        "minProperties": 2,
        "maxProperties": 3,
    },
    "few keys": keyed("^[ab]{1,2}$"),
    "all of few keys": keyed("^[ab]{1,2}$", minProperties=6),
    "bounded keys": keyed("^[a-z]{1,12}$", STRING),
    "keys of any character": {
        "type": "object",
        "properties": {"abc": BOOLEAN},
        "propertyNames": {"maxLength": 4},
        "additionalProperties": INTEGER,
    },
    "endless keys": keyed("^a+$", minProperties=3),
    "no keys": {
        "type": "object",
        "propertyNames": {"anyOf": [{"pattern": "[]"}, {"format": "date", "maxLength": 8}]},
    },
    "no keys by length": {"type": "object", "propertyNames": {"minLength": 3, "maxLength": 2}},
    "named keys": {"type": "object", "propertyNames": {"enum": ["a", "b", "東京"]}},
    "demanded key": {"type": "object", "not": {"additionalProperties": STRING}},
    "two demanded keys": {
        "type": "object",
        "allOf": [{"not": {"patternProperties": {key: {"const": 1}}}} for key in ("^b$", "^a")],
    },
    "many unique integers": unique(INTEGER, minItems=14),
    "unique strings": unique(STRING, minItems=3),
    "unique few strings": unique({"type": "string", "pattern": "^[ab]?$"}),
    "unique enum": unique({"enum": ["a", "ab", "b", 1, None]}, minItems=4),
    "unique integers": unique({"type": "integer", "minimum": 0, "maximum": 2}),
    "unique numbers": unique({"type": "number", "minimum": 1, "maximum": 2}, minItems=2),
    "unique objects": unique(closed(a=BOOLEAN, b=BOOLEAN), minItems=3),
    "unique points": unique(closed(a={"type": "number"}, b=INTEGER), minItems=4),
    "unique pairs of few numbers": unique(
        {"type": "array", "items": {"enum": [0, 1, 10]}, "minItems": 2, "maxItems": 2}, minItems=6
    ),
    "unique lists of unique numbers": unique(unique(INTEGER, minItems=2), minItems=3),
    "unique anything": unique(True, minItems=2),
    "unique tuples": unique(unique(BOOLEAN), minItems=5),
    "contains": {"type": "array", "contains": {"const": 1}, "minContains": 2, "maxContains": 3},
    "unique with a member": {"type": "array", "contains": {"const": "a"}, "uniqueItems": True},
    "unique records": unique(closed(a=STRING, b=unique(STRING, maxItems=2)), minItems=2),
    "unique with optional keys": unique(
        {
            "type": "object",
            "properties": {"a": STRING, "b": {"const": 1}},
            "additionalProperties": False,
        }
    ),
    "unique open objects": unique({"type": "object", "properties": {"a": unique(BOOLEAN)}}),
    "unique with a demanded key": unique(
        {"type": "object", "maxProperties": 2, "not": {"propertyNames": {"maxLength": 1}}}
    ),
    "tuple": {"type": "array", "prefixItems": [STRING, INTEGER], "items": BOOLEAN, "maxItems": 4},
    "lengths": {"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 4}},
    "pattern and lengths": {
        "type": "string",
        "pattern": "^(ab|c)+$",
        "minLength": 5,
        "maxLength": 7,
    },
    "words": closed(
        a={"type": "string", "pattern": "^[a-z]+( [a-z]+)*$", "maxLength": 9},
        b={"type": "string", "pattern": "^\\S{3,6}$"},
        c={"type": "string", "pattern": "^[A-Z][\\w-]*\\.json$"},
        d={"type": "string", "pattern": "^.{2,20}$"},
    ),
    "formats": closed(
        at={"type": "string", "format": "date-time"},
        to={"type": "string", "format": "email"},
        link={"type": "string", "format": "uri"},
    ),
    "string union": {
        "anyOf": [{"enum": ["a", "東京", 'q"\n\x01']}, {"type": "string", "pattern": "^[0-9😀]+$"}]
    },
    "numbers": closed(
        a={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        b={"type": "integer", "minimum": -25, "maximum": 1000, "multipleOf": 7},
        c={"type": "number", "not": INTEGER},
        d={"enum": [1, 10, 2.5, -1e-7]},
    ),
    "discriminated": {
        "oneOf": [
            closed(kind={"const": "a"}, value=INTEGER),
            closed(kind={"const": "ab"}, value=STRING, more=closed(x=BOOLEAN)),
            {"type": "object", "required": ["name"], "additionalProperties": BOOLEAN},
        ]
    },
    # The shorter ending in bytes is the longer one in tokens.
    "overlapping strings": {
        "anyOf": [
            closed(a={"type": "string", "pattern": "a"}, xyz={"const": 1}),
            closed(a=STRING, name={"const": True}),
            closed(a={"type": "number", "maximum": 5}, xyz={"const": 1}),
            closed(a=INTEGER, name={"const": True}),
        ]
    },
    "tree": {
        "type": "object",
        "properties": {"a": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}, "b": STRING},
        "required": ["b"],
        "additionalProperties": False,
    },
}
