"""Schemas that are meant to hurt, and a server's life with each.

`python -m tests.fuzz.hostile [NAME...]` measures each at the default limits, in its own process,
with the tokens of Llama 3.
"""

import base64
import json
import os
import sys
import time
import warnings
from contextlib import suppress
from importlib.resources import files

import constrain
from tests.support.walks import EOS, SINGLE_BYTES, allowed, byte_vocabulary


def nested(wrap, levels, innermost):
    for _ in range(levels):
        innermost = wrap(innermost)
    return innermost


def reference(name):
    return {"$ref": f"#/$defs/{name}"}


def chain(link, length, last=None, **keywords):
    """Definitions that each lead to the next. `link` takes a reference to it, and its number."""
    definitions = {str(level): link(reference(level + 1), level) for level in range(length)}
    definitions[str(length)] = last or {"type": "integer"}
    return {"$defs": definitions, **reference(0), **keywords}


def record(values, **keywords):
    properties = {f"k{index}": value for index, value in enumerate(values)}
    return {"type": "object", "properties": properties, **keywords}


def full_record(values):
    schema = record(values)
    return {**schema, "required": list(schema["properties"])}


def text(pattern, **keywords):
    return {"type": "string", "pattern": pattern, **keywords}


def unique(items, least):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least}


def words(count):
    return [f"w{index}" for index in range(count)]


def ideographs(count):
    return [chr(0x20000 + 2 * index) for index in range(count)]


def having(*keys):
    return {"required": list(map(str, keys))}


def each(make, count):
    return [make(index) for index in range(count)]


# Each is a function, since some take many megabytes.
REFERENCES = {
    "a reference to itself": lambda: {"$ref": "#"},
    "a cycle of two references": lambda: chain(lambda next, _: next, 1, reference(0)),
    "a cycle of 20,000 references": lambda: chain(lambda next, _: next, 20_000, reference(0)),
    "a cycle through allOf": lambda: {"type": "null", "allOf": [{"$ref": "#"}]},
    "a cycle through anyOf": lambda: {"anyOf": [True, {"$ref": "#"}]},
    "a cycle through not": lambda: {"not": {"$ref": "#"}},
    "a cycle through if": lambda: {"if": {"$ref": "#"}},
    "a dynamic cycle": lambda: {"$dynamicAnchor": "a", "$dynamicRef": "#a", "type": "null"},
    "a recursion without an end": lambda: full_record([{"$ref": "#"}]),
    "a chain of 100,000 references": lambda: chain(lambda next, _: next, 100_000),
    "a chain of 20,000 references": lambda: chain(lambda next, _: next, 20_000),
    "a chain of 10,000 allOf": lambda: chain(lambda next, n: {"minimum": n, **next}, 10_000),
    "a chain of 10,000 arrays": lambda: chain(lambda next, _: full_record([next]), 10_000),
    "a long chain that is used often": lambda: chain(
        lambda next, _: next, 40_000, properties=record(each(reference, 40_000))["properties"]
    ),
    "a reference to no file": lambda: {"$ref": "file:///no/such/schema.json"},
    "40,000 anchors": lambda: record(
        each(lambda n: {"$anchor": f"a{n}", "items": {"$ref": f"#a{n // 2}"}}, 40_000)
    ),
    "a long base for many identifiers": lambda: {
        "$id": f"urn:{'a' * 500_000}/",
        "$defs": {name: {"$id": name} for name in words(30_000)},
    },
    "a long base for many references": lambda: record(
        each(lambda n: {"$ref": f"x{n % 9}"}, 40_000),
        **{"$id": f"http://a.invalid/{'a/' * 200_000}"},
        **{"$defs": {str(n): {"$id": f"x{n}"} for n in range(9)}},
    ),
    "dynamic scopes in every order": lambda: {
        "$ref": "0",
        "$defs": {
            str(n): record(
                each(lambda m: {"$ref": str(m)}, 12), **{"$id": str(n), "$dynamicAnchor": "a"}
            )
            for n in range(12)
        },
    },
    "a million unused definitions": lambda: {"$defs": dict.fromkeys(words(1_000_000), {})},
    "90,000 unused definitions": lambda: {
        "$defs": {name: {"$anchor": name} for name in words(90_000)},
        "$ref": "#w1",
    },
}
NESTING = {
    "10,000 levels of items": lambda: nested(lambda inner: {"items": inner}, 10_000, {}),
    "10,000 levels of not": lambda: nested(lambda inner: {"not": inner}, 10_000, {}),
    "10,000 levels as text": lambda: '{"allOf":[' * 10_000 + "{}" + "]}" * 10_000,
    "10,000 levels in a constant": lambda: {"const": nested(lambda inner: [inner], 10_000, 0)},
    "10,000 levels of groups": lambda: text("(" * 10_000 + ")" * 10_000),
    "199 levels of oneOf": lambda: nested(lambda inner: {"oneOf": [inner, having("a")]}, 199, {}),
    "100 levels of unevaluated": lambda: nested(
        lambda inner: {"anyOf": [inner, record([{}])], "unevaluatedProperties": False}, 100, {}
    ),
    "60 levels of unique arrays": lambda: nested(lambda inner: unique(inner, 2), 60, {}),
    "60 levels of contains": lambda: nested(
        lambda inner: {"type": "array", "contains": inner, "maxContains": 1, "minItems": 2}, 60, {}
    ),
    "groups and schemas both deep": lambda: nested(
        lambda inner: {"items": inner}, 120, text("(?=a" * 99 + ")" * 99)
    ),
}
DOUBLING = {
    "doubling properties": lambda: chain(lambda next, _: full_record([next, next]), 60),
    "doubling optional properties": lambda: chain(lambda next, _: record([next, next]), 60),
    "doubling allOf": lambda: chain(lambda next, _: {"allOf": [next, {**next, "minimum": 0}]}, 60),
    "doubling anyOf": lambda: chain(lambda next, n: {"anyOf": [next, {**next, "minimum": n}]}, 60),
    "doubling oneOf": lambda: chain(lambda next, _: {"oneOf": [next, {"not": next}]}, 60),
    "doubling equal branches": lambda: chain(lambda next, _: {"oneOf": [next, next]}, 60),
    "doubling if": lambda: chain(lambda next, _: {"if": next, "then": next, "else": False}, 60),
    "doubling unevaluated": lambda: chain(
        lambda next, _: {"anyOf": [next, next]}, 60, record([{}]), unevaluatedProperties=False
    ),
    "doubling Python objects": lambda: nested(lambda inner: {"allOf": [inner, inner]}, 60, {}),
    "doubling items": lambda: nested(
        lambda inner: {"type": "array", "items": inner, "minItems": 2}, 60, {"const": 0}
    ),
    "subsets of recursive definitions": lambda: chain(
        lambda next, _: record([next, next]),
        30,
        allOf=[record([{"allOf": [{"$ref": "#"}, reference(0)]}, {"$ref": "#"}])],
    ),
}
PRODUCTS = {
    "a product of oneOf": lambda: {
        "allOf": each(lambda n: {"oneOf": [having(f"a{n}"), having(f"b{n}")]}, 100)
    },
    "a product of not": lambda: {
        "allOf": each(lambda n: {"not": having(f"a{n}", f"b{n}", f"c{n}")}, 100)
    },
    "a product of oneOf under not": lambda: {
        "not": {"oneOf": each(lambda n: {"oneOf": each(lambda m: having(n, m + 30), 30)}, 30)}
    },
    "a product of numbers": lambda: {"oneOf": each(lambda n: {"multipleOf": n + 2}, 40)},
    "a product of patterns": lambda: {"oneOf": each(lambda n: text(f"a{n}b"), 200)},
    "a product of formats": lambda: {
        "oneOf": [
            {"format": name} for name in ("uri", "iri", "email", "date-time", "ipv6", "regex")
        ]
    },
    "a product of dependencies": lambda: {"dependentRequired": {w: [w + "x"] for w in words(5000)}},
    "a product of demands": lambda: {
        "type": "object",
        "allOf": each(lambda n: {"not": {"additionalProperties": {"not": {"const": n}}}}, 29),
    },
    "unique points": lambda: unique(full_record([{"type": "number"}] * 2), 20),
    "overlapping key patterns and a minimum": lambda: {
        "type": "object",
        "patternProperties": {letter: {"minimum": ord(letter)} for letter in "abcdefgh"},
        "minProperties": 5,
    },
    "a product of contains": lambda: {
        "type": "array",
        "allOf": each(lambda n: {"contains": {"multipleOf": n + 2}, "maxContains": 2}, 25),
    },
    "a product of key patterns": lambda: {
        "patternProperties": {letter: {"minimum": ord(letter)} for letter in "abcdefghijklmnopqrst"}
    },
    "a product of tuples": lambda: {
        "type": "array",
        "allOf": each(lambda n: {"not": {"prefixItems": [{"const": n}] * 300}}, 5),
    },
    "20,000 branches of oneOf": lambda: {"oneOf": each(lambda n: {"const": n}, 20_000)},
    "20,000 branches of anyOf": lambda: {
        "anyOf": each(lambda n: full_record([{"const": n}]), 20_000)
    },
    "wide unions that share nothing": lambda: {
        "allOf": [
            {"anyOf": each(lambda n: {"type": "string", "maxLength": n}, 30_000)},
            {"anyOf": each(lambda n: {"type": "array", "maxItems": n}, 30_000)},
        ]
    },
    "60,000 parts of allOf": lambda: {"allOf": each(having, 60_000)},
    "60,000 bounds": lambda: {"allOf": each(lambda n: {"minimum": n}, 60_000)},
    "30,000 rules for other keys": lambda: {
        "allOf": each(lambda n: {"additionalProperties": {"maxLength": n}}, 30_000)
    },
    "a large object in many branches": lambda: {
        **having(*words(200_000)),
        "anyOf": each(lambda n: {"minProperties": n}, 5000),
    },
    "a large object that is used often": lambda: {
        "$defs": {"a": having(*words(300_000))},
        **record(each(lambda n: {**reference("a"), "minProperties": n}, 5000)),
    },
    "a large object under not": lambda: {"not": record([{"type": "null"}] * 30_000)},
    "a long tuple under not": lambda: {"not": {"prefixItems": [{"type": "null"}] * 50_000}},
}
PATTERNS = {
    "an exponential automaton": lambda: text("(a|b)*a(a|b){40}"),
    "a million repeats": lambda: text("(a{1000}){1000}"),
    "a million anchored repeats": lambda: text("^(a{1000}){1000}$"),
    "empty repeats": lambda: text("(((){99999}){99999}){99999}"),
    "a count of 10^17": lambda: text("a{100000000000000000}"),
    "a backtracking pattern": lambda: text("^(a+)+$", minLength=200),
    "a backtracking pattern under not": lambda: {
        **text("^a{60}b$"),
        "not": {"pattern": "^(a|a?)+$"},
    },
    "a backtracking key pattern": lambda: {
        **having("a" * 80 + "!"),
        "type": "object",
        "patternProperties": {"^(a*)*$": False},
    },
    "a backtracking pattern with a legacy escape": lambda: {
        **text("^a{60}b$"),
        "not": {"pattern": r"^(a+)+\01?$"},
    },
    "many large automata": lambda: record(each(lambda n: text(f"^[ab]*a[ab]{{14}}{n}$"), 2000)),
    "many automata that end up small": lambda: record(
        each(lambda n: text(f"^[ab]*a[ab]{{14}}{n}$|^[ab0-9]*$"), 2000)
    ),
    "many wide automata": lambda: record(
        each(lambda n: text(f"^{''.join(ideographs(1500))}{n}$"), 500)
    ),
    "many minimum lengths": lambda: record(
        each(lambda n: text("^(a{3000})*$", minLength=3000 + n), 2000)
    ),
    "many patterns for a long constant": lambda: {
        "const": "a" * 4_000_000,
        "allOf": each(lambda n: {"pattern": f"a|{n}"}, 5000),
    },
    "20,000 key patterns": lambda: {
        "patternProperties": {f"^{name}$": {} for name in words(20_000)},
        "additionalProperties": False,
    },
    "a pattern of 15 MB": lambda: text("a" * 15_000_000),
    "long patterns": lambda: record(each(lambda n: text(f"^{'a|' * 200_000}{n}"), 30)),
    "a pattern with 50,000 branches": lambda: text(f"^(?:{'|'.join(words(50_000))})$"),
    "100,000 look-aheads": lambda: text("^" + "(?=.a)" * 80_000),
    "nested look-aheads": lambda: text("(?:.(?!" * 40 + "a" + "))*b" * 40),
    "many look-behinds": lambda: text("".join(each(lambda n: f"(?<!a.{{{n}}})", 29))),
    "overlapping classes": lambda: text("".join(f"[^{one}]" for one in ideographs(30_000))),
    "classes with escapes": lambda: text("".join(rf"[\w{one}]" for one in ideographs(30_000))),
    "classes with properties": lambda: text(
        "".join(rf"[\p{{L}}{one}]" for one in ideographs(30_000))
    ),
    "one property many times": lambda: text("^" + r"\p{L}|" * 80_000),
    "wide classes that Python reads": lambda: text("(?<a>a)" + "[!-\uffff]" * 50_000),
    "wide classes in any case": lambda: text(
        "(?i)" + "".join(f"[!-{one}]" for one in ideographs(30_000))
    ),
    "letters in any case": lambda: text("(?i)" + "".join(ideographs(30_000))),
    "properties in any case": lambda: text(
        "(?i)" + "".join(rf"[\pL\P{{Greek}}{one}]" for one in ideographs(3000))
    ),
    "one wide class in many patterns": lambda: record(each(lambda n: text(rf"\w\d{n}"), 50_000)),
}
SIZES = {
    "an enum of 200,000 strings": lambda: {"enum": words(200_000)},
    "an enum of 200,000 numbers": lambda: {"enum": each(lambda n: 3 * n + 0.5, 200_000)},
    "an enum of 200,000 integers": lambda: {"enum": each(lambda n: 3 * n, 200_000)},
    "an enum of 200,000 objects": lambda: {"enum": each(lambda n: {"a": n}, 200_000)},
    "an enum of 200,000 under not": lambda: {"type": "string", "not": {"enum": words(200_000)}},
    "an enum of huge numbers": lambda: {"enum": each(lambda n: (n + 1) * 1e300, 200_000)},
    "an enum of empty lists": lambda: {"enum": [[]] * 5_000_000},
    "a large enum for unique items": lambda: unique({"enum": words(200_000)}, 20_000),
    "a large enum for keys": lambda: {"propertyNames": {"enum": words(200_000)}},
    "a large enum for many items": lambda: {
        "type": "array",
        "items": {"enum": each(lambda n: n, 100_000)[::-1]},
        "minItems": 1000,
    },
    "a large enum in many unions": lambda: {
        "$defs": {"a": {"enum": words(200_000)}},
        **record(each(lambda n: {"anyOf": [reference("a"), {"const": str(n)}]}, 5000)),
    },
    "a long constant in many unions": lambda: {
        "$defs": {"a": {"const": "a" * 8_000_000}},
        **record(each(lambda n: {"anyOf": [reference("a"), {"const": str(n)}]}, 5000)),
    },
    "a long key in many objects": lambda: {
        **having("a" * 8_000_000),
        "anyOf": each(lambda n: {"minProperties": n}, 5000),
    },
    "a long key above many narrowings": lambda: {
        "properties": {"a" * 8_000_000: record([{"format": "regex"}] * 5000)}
    },
    "a constant of 15 MB": lambda: {"const": "a" * 15_000_000},
    "500,000 properties": lambda: record([True] * 500_000),
    "100,000 required properties": lambda: full_record([True] * 100_000),
    "a tuple of 2,000,000": lambda: {"prefixItems": [True] * 2_000_000},
    "a million unknown keywords": lambda: dict.fromkeys(words(1_000_000), 0),
    "17 MB of description": lambda: {"description": "a" * 17_000_000},
}
COUNTS = {
    **{
        f"{keyword} of 10^18": lambda keyword=keyword, kind=kind: {"type": kind, keyword: 10**18}
        for kind, noun in (("string", "Length"), ("array", "Items"), ("object", "Properties"))
        for keyword in (f"min{noun}", f"max{noun}")
    },
    "minContains of 10^18": lambda: {"type": "array", "contains": {}, "minContains": 10**18},
    "10^18 unique items": lambda: unique({}, 10**18),
    "100,000 unique items": lambda: unique({"type": "integer"}, 100_000),
    "10,000 unique arrays": lambda: unique({"type": "array"}, 10_000),
    "one unique item too many": lambda: unique(full_record([{"type": "boolean"}] * 10), 1025),
    "100,000 keys": lambda: {"type": "object", "minProperties": 100_000},
    "10^18 keys in one alternative": lambda: {
        "not": {"additionalProperties": {"not": {"minProperties": 10**18}}}
    },
    "one key too many": lambda: {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]{12}$"},
        "minProperties": 4097,
    },
    "one key too many of few": lambda: {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]{9}$"},
        "minProperties": 513,
    },
    "many long searches": lambda: record(each(lambda n: unique({}, 1000 + n), 2000)),
    "many hopeless searches": lambda: record(
        each(lambda n: unique(full_record([{"type": "boolean"}] * 5), 33 + n), 5000)
    ),
    "a length of 10^18 with a pattern": lambda: text("^(abc)+$", minLength=10**18),
}
NUMBERS = {
    "multipleOf of 1e-300": lambda: {"type": "number", "multipleOf": 1e-300},
    "multipleOf of 5e-324": lambda: {"type": "integer", "multipleOf": 5e-324},
    "multipleOf of 1e308": lambda: {"type": "number", "multipleOf": 1e308, "minimum": 1},
    "multipleOf of 10^4000": lambda: {"type": "number", "multipleOf": 10**4000},
    "no multiple of 1e-300": lambda: {"type": "number", "not": {"multipleOf": 1e-300}},
    "many numbers that are hard to find": lambda: record(
        each(lambda n: {"type": "number", "minimum": n, "not": {"multipleOf": 1e-40}}, 20_000)
    ),
    "many tiny multiples": lambda: record(each(lambda n: {"multipleOf": (n + 1) * 5e-324}, 30_000)),
    "many huge multiples": lambda: {"allOf": each(lambda n: {"multipleOf": 10**4000}, 3000)},
    "bounds of 4,000 digits": lambda: {"minimum": 10**4000, "maximum": 10**4001},
    "a bound of 100,000 digits": lambda: f'{{"minimum": {"9" * 100_000}}}',
    "an exponent of 10^9": lambda: '{"minimum": 1e1000000000}',
    "NaN": lambda: {"minimum": float("nan")},
    "NaN as text": lambda: '{"enum": [NaN, Infinity]}',
}
SURROGATES = {
    "a surrogate in a constant": lambda: {"const": "\ud800"},
    "a surrogate in an enum": lambda: {"enum": ["\udc00", ["\ud800"], {"\ud800": 1}, "a"]},
    "a surrogate in keys": lambda: record(
        [{}], **having("\ud800"), propertyNames={"const": "\udc00"}
    ),
    "a surrogate in a pattern": lambda: text("^[\ud800-\udbff]|a\udc00?"),
    "a surrogate in a property": lambda: text("\\p{\ud800}"),
    "a surrogate in a reference": lambda: {"$ref": "#/$defs/\ud800", "$defs": {"\ud800": {}}},
    "a surrogate in an identifier": lambda: {"$id": "\ud800", "$ref": "\ud800#a", "$anchor": "a"},
}
HOSTILE = REFERENCES | NESTING | DOUBLING | PRODUCTS | PATTERNS | SIZES | COUNTS | NUMBERS
HOSTILE |= SURROGATES

_FIRST_MASKS = 6


def serve(schema, limits=None, stage=lambda name: None, vocabulary=None):
    """Does what a request would. Returns the error that refused the schema, if any."""
    vocabulary = vocabulary or byte_vocabulary()
    try:
        with warnings.catch_warnings(action="ignore"):
            grammar = constrain.compile(schema, vocabulary, limits=limits)
    except constrain.ConstrainError as error:
        return error
    finally:
        stage("compile")
    _write(grammar, grammar.matcher(), _FIRST_MASKS)
    stage("masks")
    try:
        written = _write(grammar, matcher := grammar.matcher(max_tokens=250), 250)
    except (constrain.TokenLimitTooSmall, constrain.LimitExceeded):
        matcher = None
    stage("limit")
    if matcher:
        grammar.validate(written)
    for other in ("{}", "[0]", json.dumps("a" * 60 + "!")):
        with suppress(constrain.InvalidOutput, constrain.LimitExceeded):
            grammar.validate(other)
    stage("validate")
    return None


def _write(grammar, matcher, most):
    """Opens what can be opened for the first few tokens, and then closes it."""
    vocabulary, tokens = grammar.vocabulary, []
    while len(tokens) < most and not matcher.is_complete:
        options = allowed(matcher, vocabulary)
        liked = b'{["a' if len(tokens) < _FIRST_MASKS else b'"]}:,0a'
        tokens.append(next((token for token in liked if token in options), options[-1]))
        assert matcher.accept(tokens[-1])
    return vocabulary.decode(tokens)


def serves_the_next_request():
    grammar = constrain.compile(text("^[a-c]{2}$"), byte_vocabulary())
    return grammar.validate(_write(grammar, grammar.matcher(), 10)) == "aa"


def _real_vocabulary():
    """Llama 3's tokens, with the single bytes first, where `_write` looks for them."""
    lines = (files("llama_models") / "llama3" / "tokenizer.model").read_bytes().splitlines()
    tokens = [base64.b64decode(line.split()[0]) for line in lines]
    longer = [token for token in tokens if len(token) > 1]
    return constrain.Vocabulary([*SINGLE_BYTES, None, *longer], eos=EOS)


def _measure(name, vocabulary):
    import resource  # Windows lacks it, and the tests import this module there too.

    resource.setrlimit(resource.RLIMIT_CPU, (12, 12))
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    schema = HOSTILE[name]()
    marks = [time.process_time()]

    def stage(title):
        marks.append(time.process_time())
        print(f" {title} {marks[-1] - marks[-2]:.1f} s,", end="", flush=True)

    error = serve(schema, stage=stage, vocabulary=vocabulary)
    assert serves_the_next_request()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    print(f" {peak} MB", ascii(error)[:90] if error else "", flush=True)


if __name__ == "__main__":
    vocabulary = _real_vocabulary()
    for name in sys.argv[1:] or HOSTILE:
        print(f"{name}:", end="", flush=True)
        if os.fork() == 0:
            _measure(name, vocabulary)
            os._exit(0)
        if status := os.wait()[1]:
            print(f" FAILED with status {status}", flush=True)
