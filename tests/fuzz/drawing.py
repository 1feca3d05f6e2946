"""Patterns, values and schemas, drawn from a fuzzer's bytes.

Each choice takes one byte, so a small change of the input is a small change of what is drawn. Once
the bytes run out every choice is the first, which is always the simplest.
"""

ATOMS = [*"ab1 -.", "é", "😀", "\n", '"', r"\\", "[ab]", "[^a]", "[a-z]", "[à-ÿ]", r"[\w-]"]
ATOMS += [r"\d", r"\w", r"\s", r"\W", r"\S", r"\D", r"\n", r"\x61", r"\u00e9", r"[^\s\d]"]
ATOMS += ["A", "[[:alpha:]]", "[^]a]", r"\h", r"\R", r"\Qa.\E", r"\pL", r"\x{61}", r"\U00000062"]
ASSERTIONS = ["^", "$", r"\b", r"\B", r"\A", r"\z", r"\Z", "(?i)", "(?x)", "(?#a)"]
GROUPS = ["(?:", "(", "(?=", "(?!", "(?<=", "(?<!", "(?<name>", "(?P<other>"]
GROUPS += ["(?i:", "(?-i:", "(?ms:", "(?u:", "(?x:"]
QUANTIFIERS = ["?", "*", "+", "{2}", "{0}", "{1,3}", "{2,}", "*?", "{0,1}", "{17}", "{,2}"]
FRAGMENTS = [*r"()[]{}|^$*+?\-,<>=!:", "[^", "(?", "[]", "[^]", "{,2}", "{2,1}", "(?i:", "\0"]
FRAGMENTS += [r"\p{L}", r"\P{Nd}", r"\p{", r"\u{61}", r"\u{110000}", r"\ud83d", r"\ude00", "\ud800"]
FRAGMENTS += [r"\0", r"\01", r"\1", r"\k", r"\c", r"\cA", r"\u", r"\x", r"\A", r"\-", r"[\b]"]
FRAGMENTS += ["[:word:]", "&&", "--", "#", r"\Q", r"\E", r"\N", r"\<", r"\p{Han}", "(?#rust)"]

KEYS = ["a", "b", "c", "", "ab", "1", '"', "a\\"]
STRINGS = [*KEYS, "aa", "b1", "a b", "abc", "2020-01-01", "1.2.3.4"]
NUMBERS = [0, 1, 2, 3, -1, 10, 0.5, 1.5, -2.5, 0.1, 100, 7, 0.25]
ODD_NUMBERS = [2.0, -0.0, 1e-7, 1e16, 2**53, 2**53 + 1, 1e308, 5e-324, 1e-300, 10**30, 10**400]
ODD_STRINGS = ["é", "😀", "\n", "\0", "\ud800", "\u2028", "\x7f", "#", "a" * 70]
COUNTS = [0, 1, 2, 3, 1, 2, 4, 5, 12, 2.0, 10**18]
TYPES = ["string", "integer", "object", "array", "number", "boolean", "null"]
FORMATS = ["date", "ipv4", "uuid", "time", "json-pointer", "duration", "unknown"]
REFERENCES = ["#/$defs/a", "#/$defs/b", "#", "#/properties/a", "#/allOf/0", "#node", "inner", "#/x"]
DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)]
DRAFTS += [f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")]


class Draw:
    def __init__(self, data, note=lambda *what: None):
        self._bytes = iter(data)
        self.note = note

    def below(self, bound):
        return next(self._bytes, 0) % bound

    def one_in(self, count):
        return self.below(count) == count - 1

    def choice(self, options):
        return options[self.below(len(options))]

    def several(self, make, most, least=0):
        return [make() for _ in range(least + self.below(most - least + 1))]

    def pattern(self, depth=3, *, malformed=False):
        def term():
            kind = self.below(10)
            if kind == 9 and malformed:
                return chr(self.below(128)) if self.one_in(3) else self.choice(FRAGMENTS)
            if kind == 8:
                return self.choice([*ASSERTIONS, "|"])
            text = self.choice(ATOMS)
            if kind >= 5 and depth:
                inner = self.several(lambda: self.pattern(depth - 1, malformed=malformed), 2, 1)
                text = f"{self.choice(GROUPS)}{'|'.join(inner)})"
            return text + (self.choice(QUANTIFIERS) if self.one_in(3) else "")

        return "".join(self.several(term, 2 + depth, 1))

    def number(self, odd):
        return self.choice(ODD_NUMBERS if odd and self.one_in(6) else NUMBERS)

    def string(self, odd, usual=STRINGS):
        return self.choice(ODD_STRINGS if odd and self.one_in(12) else usual)

    def value(self, depth=2, *, odd=False):
        """Unless it is `odd`, validators agree on it and the masks have no reason to refuse it."""
        kind = self.below(5 if depth else 3)
        if kind < 3:
            scalars = self.number, self.string, lambda _: self.choice([None, True, False])
            return scalars[kind](odd)
        members = self.several(lambda: self.value(depth - 1, odd=odd), 3)
        return members if kind == 3 else {self.string(odd, KEYS): one for one in members}

    def schema(self):
        root = self.subschema(3)
        if isinstance(root, dict):
            if self.one_in(4):
                root["$schema"] = self.choice(DRAFTS)
            root.setdefault("$defs", {"a": self.subschema(2), "b": self.subschema(1)})
        return root

    def subschema(self, depth):
        if self.one_in(12):
            return self.one_in(2)
        schema = {}
        for _ in range(1 + self.below(4)):
            keywords, make = self.choice(_KEYWORDS if depth else _PLAIN_KEYWORDS)
            keyword = self.choice(keywords.split())
            schema[keyword] = self.value(odd=True) if self.one_in(60) else make(self, depth - 1)
        return schema


def _keys(draw):
    return list(dict.fromkeys(draw.several(lambda: draw.string(True, KEYS), 3)))


def _list(draw, depth):
    return draw.several(lambda: draw.subschema(depth), 3, 1)


_PLAIN_KEYWORDS = [
    ("type", lambda draw, _: draw.choice(TYPES)),
    ("type", lambda draw, _: list(dict.fromkeys(draw.several(lambda: draw.choice(TYPES), 3, 1)))),
    ("const", lambda draw, _: draw.value(odd=True)),
    ("enum", lambda draw, _: draw.several(lambda: draw.value(odd=True), 4, 1)),
    ("minimum maximum exclusiveMinimum exclusiveMaximum", lambda draw, _: draw.number(True)),
    ("multipleOf", lambda draw, _: abs(draw.number(True)) or 5),
    ("minLength maxLength minProperties maxProperties", lambda draw, _: draw.choice(COUNTS)),
    ("minItems maxItems minContains maxContains", lambda draw, _: draw.choice(COUNTS)),
    ("pattern", lambda draw, _: draw.pattern(1)),
    ("format", lambda draw, _: draw.choice(FORMATS)),
    ("uniqueItems", lambda draw, _: True),
    ("required", lambda draw, _: _keys(draw)),
    ("dependentRequired dependencies", lambda draw, _: {key: _keys(draw) for key in _keys(draw)}),
    ("$ref $ref $ref $dynamicRef", lambda draw, _: draw.choice(REFERENCES[: 3 + draw.below(6)])),
    ("$anchor $dynamicAnchor $id id", lambda draw, _: draw.choice(["node", "inner", "#node"])),
]
_KEYWORDS = [
    *_PLAIN_KEYWORDS,
    ("allOf anyOf oneOf", _list),
    ("oneOf prefixItems items", _list),
    ("not", Draw.subschema),
    ("if then else", Draw.subschema),
    ("items contains additionalItems unevaluatedItems", Draw.subschema),
    ("additionalProperties propertyNames unevaluatedProperties", Draw.subschema),
    ("properties", lambda draw, depth: {key: draw.subschema(depth) for key in _keys(draw)}),
    (
        "properties dependentSchemas dependencies",
        lambda draw, depth: {key: draw.subschema(depth) for key in _keys(draw)},
    ),
    (
        "patternProperties",
        lambda draw, depth: {draw.pattern(0): one for one in _list(draw, depth)},
    ),
    ("$recursiveRef", lambda draw, _: "#"),
    ("$recursiveAnchor exclusiveMinimum", lambda draw, _: True),
]
