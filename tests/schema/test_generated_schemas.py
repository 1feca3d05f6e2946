"""Schemas drawn from all keywords, checked in both directions against stock `jsonschema`.

`make test-long` draws many more, from a fresh seed.
"""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import constrain
from tests.support.walks import (
    accepts_value,
    awkward_vocabulary,
    check_walks,
    mask_equals_accept,
    stock_validator,
)

EXAMPLES = int(os.environ.get("CONSTRAIN_EXAMPLES", "0"))

# Small pools make keywords and values meet often.
names = st.sampled_from(["a", "b", "ab", "c", "", "é"])
strings = names | st.sampled_from(["aa", "abc", "1", 'q"', "2020-02-29", "1.2.3.4", "😀"])
numbers = st.sampled_from([0, 1, 2, 3, 4, 6, 10, -1, -2, 0.5, 1.5, 2.25, -0.5, 1e-7])
values = st.recursive(
    st.none() | st.booleans() | numbers | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)
counts = st.integers(0, 3)
patterns = st.sampled_from(["^a", "b", "^[a-c]*$", "^(?!ab)", "^a?$", "[0-9]", "^[^a]{1,2}$"])
types = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
name_lists = st.lists(names, max_size=2, unique=True)

ASSERTIONS = {
    "type": types | st.lists(types, min_size=1, max_size=3, unique=True),
    "enum": st.lists(values, min_size=1, max_size=4),
    "const": values,
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], numbers),
    "multipleOf": st.sampled_from([1, 2, 3, 0.5, 0.25]),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], counts),
    **dict.fromkeys(["minProperties", "maxProperties", "minContains", "maxContains"], counts),
    "pattern": patterns,
    "format": st.sampled_from(["date", "ipv4"]),
    "uniqueItems": st.booleans(),
    "required": name_lists,
    "dependentRequired": st.dictionaries(names, name_lists, max_size=2),
}
GROUPS = [
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
    ["minLength", "maxLength", "pattern", "format"],
    ["items", "prefixItems", "minItems", "maxItems", "uniqueItems", "unevaluatedItems"],
    ["items", "contains", "minContains", "maxContains", "minItems", "maxItems", "uniqueItems"],
    ["properties", "required", "additionalProperties", "patternProperties", "propertyNames"],
    ["properties", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"],
    ["properties", "unevaluatedProperties", "allOf", "anyOf", "oneOf"],
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "enum", "const"],
]


@st.composite
def schemas(draw, depth=3, inside=False):
    """A reference is drawn only `inside` a container, where it cannot loop."""
    if draw(st.integers(0, 9)) == 0:
        return draw(st.sampled_from([True, False, {"$ref": "#"} if inside else {}]))
    same, member = schemas(depth - 1, inside), schemas(depth - 1, True)
    applicators = {
        **dict.fromkeys(["not", "if", "then", "else"], same),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(same, min_size=1, max_size=3)),
        "dependentSchemas": st.dictionaries(names, same, max_size=2),
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], member),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], member),
        "prefixItems": st.lists(member, min_size=1, max_size=2),
        "properties": st.dictionaries(names, member, max_size=3),
        "patternProperties": st.dictionaries(patterns, member, max_size=2),
    }
    known = ASSERTIONS | applicators if depth else ASSERTIONS
    pool = ["type", *draw(st.sampled_from(GROUPS)), *draw(st.sampled_from(GROUPS))]
    pool = [keyword for keyword in pool if keyword in known]
    keywords = draw(st.lists(st.sampled_from(pool), min_size=1, max_size=4, unique=True))
    return {keyword: draw(known[keyword]) for keyword in keywords}


@settings(
    max_examples=EXAMPLES or 250,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(schemas(), st.lists(values, min_size=15, max_size=15), st.integers(0, 1000))
def test_masks_and_jsonschema_agree(schema, samples, seed):
    check_schema(schema, samples, seed)


def check_schema(schema, samples, seed):
    stock = stock_validator(schema)
    vocabulary = awkward_vocabulary()
    valid = [stock.is_valid(sample) for sample in samples]
    try:
        grammar = constrain.compile(schema, vocabulary, key_order="any")
    except constrain.UnsatisfiableSchema:
        assert not any(valid)
        return
    except (constrain.UnsupportedSchema, constrain.LimitExceeded):
        return

    for sample, is_valid in zip(samples, valid, strict=True):
        accepted = accepts_value(grammar, sample)
        assert accepted == is_valid or (grammar.narrowings and not accepted), sample

    check_walks(grammar, [seed], stock=stock, slack=(None, 0, 25))
    check_walks(grammar, [seed], stock=stock, slack=(6,), check=mask_equals_accept(vocabulary))
    try:
        ordered = constrain.compile(schema, vocabulary, extra_keys=False)
    except (constrain.UnsupportedSchema, constrain.LimitExceeded):
        return
    check_walks(ordered, [seed], stock=stock, slack=(None, 12))
