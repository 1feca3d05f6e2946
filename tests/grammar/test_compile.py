"""What `compile` makes of its options, of references, and of schemas that it cannot take."""

import itertools
import json

import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT202012

import constrain
from tests.support.schemas import BOOLEAN, INTEGER, STRING, closed, unique
from tests.support.walks import accepts, accepts_value, byte_vocabulary, check_walks


def compiled(schema, **options):
    return constrain.compile(schema, byte_vocabulary(), **options)


def accepted(grammar, *values):
    return [value for value in values if accepts_value(grammar, value)]


def test_whitespace():
    value = {"a": [1, {"b": []}]}
    flexible, compact = compiled(True), compiled(True, whitespace="compact")
    for options in {}, {"indent": 4}, {"indent": "\t"}:
        assert accepts(flexible, json.dumps(value, **options))
        assert not accepts(compact, json.dumps(value, **options))
    assert accepts(compact, json.dumps(value, separators=",:"))
    for gap in "  ", "\n\n", " \n", "\t", "\n \t", "\n" + " " * 65:
        assert not accepts(flexible, f"[{gap}1]")


def test_keys_come_as_properties_then_required_then_others_from_left_to_right():
    schema = {
        "allOf": [{"required": ["z", "c"]}, {"properties": {"b": True}}],
        "properties": {"c": True, "a": True},
    }
    orders = ["bcazx", "cz", "zc", "cbz", "cxz"]
    values = [dict.fromkeys(order, 1) for order in orders]
    assert accepted(compiled(schema, key_order="schema"), *values) == values[:2]
    assert accepted(compiled(schema), *values) == [*values[:2], values[3]]
    assert accepted(compiled(schema, key_order="any"), *values) == values


@pytest.mark.parametrize("required", ["", "b", "bd", "abcd"])
@pytest.mark.parametrize("bounds", [{}, {"minProperties": 3}, {"maxProperties": 4}])
def test_by_default_only_required_keys_keep_their_order(required, bounds):
    schema = {"properties": dict.fromkeys("abcd", True), "required": [*required], **bounds}
    grammar = compiled(schema)
    for keys in (keys for size in range(6) for keys in itertools.permutations("abcdx", size)):
        is_in_order = "".join(key for key in keys if key in required + "x").rstrip("x") == required
        fits = bounds.get("minProperties", 0) <= len(keys) <= bounds.get("maxProperties", 5)
        assert bool(accepted(grammar, dict.fromkeys(keys, 1))) == (is_in_order and fits), keys


@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_no_key_comes_twice_under_any_spelling(key_order):
    grammar = compiled({"properties": {"a": True}}, key_order=key_order)
    for first, second in ("a", "a"), ("a", r"\u0061"), ("é", r"\u00E9"), (r"\ud83d\ude00", "😀"):
        assert not accepts(grammar, f'{{"{first}":1,"{second}":2}}')


@pytest.mark.parametrize(
    ("schema", "takes_other_keys"),
    [
        ({"properties": {"a": True}}, False),
        ({"allOf": [{"properties": {"b": True}}, {"properties": {"a": True}}]}, False),
        ({"properties": {"a": True}, "additionalProperties": True}, True),
        ({"properties": {"a": True}, "patternProperties": {"^x": True}}, True),
        ({"properties": {"a": True}, "minProperties": 2}, True),
        ({"type": "object"}, True),
    ],
)
def test_without_extra_keys(schema, takes_other_keys):
    grammar = compiled(schema, extra_keys=False)
    assert accepts_value(grammar, {"a": 1, "x": 2}) == takes_other_keys
    assert takes_other_keys or accepts_value(grammar, {"a": 1})


FREE_FORM = {"type": "object", "properties": {}}
HEADERS = {"Accept": "text/html"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"properties": {"headers": FREE_FORM}}, {"headers": HEADERS}, HEADERS),
        ({"type": "array", "items": FREE_FORM}, [HEADERS], [1]),
        (closed(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": FREE_FORM}}, {"a": HEADERS}, {}),
        (closed(a={"anyOf": [FREE_FORM, {"type": "null"}]}), {"a": HEADERS}, {}),
        (closed(a=FREE_FORM | {"required": ["b"]}), {"a": {"b": 1} | HEADERS}, {"a": HEADERS}),
        (closed(a={"allOf": [FREE_FORM, {"properties": {"b": True}}]}), {"a": {}}, {"a": HEADERS}),
        (closed(a=FREE_FORM | {"additionalProperties": False}), {"a": {}}, {"a": HEADERS}),
        ({"anyOf": [FREE_FORM, {"type": "array", "items": FREE_FORM}]}, [HEADERS], HEADERS),
        (FREE_FORM, {}, HEADERS),
    ],
)
def test_empty_properties_stay_open_within_a_document(schema, valid, invalid):
    assert accepted(compiled(schema, extra_keys=False), valid, invalid) == [valid]


def test_a_tool_without_parameters_takes_no_keys_beside_one_with_a_free_form_map():
    schemas = {"clock": FREE_FORM, "fetch": closed(headers=FREE_FORM)}
    tools = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    grammar = constrain.compile_tools(tools, byte_vocabulary())

    def takes(name, arguments):
        call = json.dumps({"name": name, "arguments": arguments})
        return accepts(grammar, f"<tool_call>\n{call}\n</tool_call>")

    assert takes("fetch", {"headers": HEADERS})
    assert takes("clock", {})
    assert not takes("clock", HEADERS)


def test_extra_keys_stay_where_unique_items_need_them():
    item = {"type": "object", "properties": {"a": BOOLEAN}, "required": ["a"]}
    assert check_walks(compiled(unique(item, minItems=3), extra_keys=False), range(2), slack=(0, 9))


@pytest.mark.parametrize(("schema", "token"), [(BOOLEAN, b"false"), (INTEGER, b"7")])
def test_a_tiny_vocabulary_writes_what_it_can(schema, token):
    grammar = constrain.compile(schema, constrain.Vocabulary([None, token], eos=[0]))
    assert check_walks(grammar, [0], slack=(0,)) == [token.decode()]


@pytest.mark.parametrize(
    "schema",
    [unique(INTEGER, minItems=10**9), {"type": "array", "contains": True, "minContains": 2**40}],
)
def test_a_search_for_a_huge_document_is_refused(schema):
    with pytest.raises(constrain.LimitExceeded):
        compiled(schema)


def test_a_narrowing_is_reported_and_exact_refuses_it():
    schema = closed(a={"type": "string", "format": "regex"})
    assert [one.pointer for one in compiled(schema).narrowings] == ["/properties/a/format"]
    with pytest.raises(constrain.UnsupportedSchema) as caught:
        compiled(schema, exact=True)
    assert caught.value.pointer == "/properties/a/format"
    assert compiled(unique(STRING), exact=True).narrowings == ()


def test_demands_that_only_a_search_can_meet_are_a_narrowing():
    def has_key(letter):
        return {"not": {"patternProperties": {f"^{letter}": False}}}

    counted = [{"contains": {"multipleOf": factor}, "minContains": 50} for factor in (2, 3, 5)]
    for schema in (
        {"type": "object", "allOf": [has_key("a"), has_key("b")], "maxProperties": 2},
        {"type": "array", "items": INTEGER, "allOf": counted},
    ):
        [narrowing] = compiled(closed(a=schema)).narrowings
        assert narrowing.pointer == "/properties/a"
        assert "bounded search" in narrowing.reason
    assert compiled({"type": "object", "allOf": [has_key("a"), has_key("b")]}).narrowings == ()


def test_too_many_alternatives_are_narrowed_soundly():
    schema = {"type": "object", "dependentRequired": {f"a{n}": [f"b{n}"] for n in range(8)}}
    grammar = compiled(schema, limits=constrain.Limits(alternatives=20))
    assert "Limits.alternatives" in grammar.narrowings[0].reason
    assert check_walks(grammar, range(5))


def test_many_exclusive_keys_need_no_narrowing():
    schema = {
        "oneOf": [{"properties": {f"k{n}": INTEGER}, "required": [f"k{n}"]} for n in range(30)]
    }
    grammar = compiled(schema, exact=True, key_order="any")
    values = {"k3": 1}, {"k3": 1, "k4": "x"}, {"k3": 1, "k4": 1}, {}
    assert accepted(grammar, *values) == list(values[:2])


def test_references_reach_the_registry_and_the_meta_schemas():
    resource = DRAFT202012.create_resource({"$defs": {"n": {"$anchor": "count", **INTEGER}}})
    registry = Registry().with_resource("urn:example:types", resource)
    grammar = compiled({"$ref": "urn:example:types#count"}, registry=registry)
    assert accepted(grammar, 1, "1") == [1]
    assert grammar.validate("1") == 1
    by_uri = {"urn:example:types": resource.contents}
    assert accepted(compiled({"$ref": "urn:example:types#count"}, registry=by_uri), 1, "1") == [1]
    meta = compiled({"$ref": "http://json-schema.org/draft-07/schema#"})
    assert accepted(meta, {"minLength": 1}, {"minLength": -1}) == [{"minLength": 1}]


def test_a_dynamic_reference_follows_the_way_that_led_to_it():
    generic = {
        "$id": "list",
        "items": {"$dynamicRef": "#item"},
        "$defs": {"item": {"$dynamicAnchor": "item"}},
    }

    def list_of(name, item):
        return {"$id": name, "$ref": "list", "$defs": {"item": {"$dynamicAnchor": "item", **item}}}

    schema = {
        "$id": "https://example.org/root",
        "$defs": {"list": generic},
        "properties": {"a": list_of("numbers", INTEGER), "b": list_of("flags", BOOLEAN)},
    }
    values = {"a": [1], "b": [True]}, {"a": [True]}, {"b": [1]}
    assert accepted(compiled(schema), *values) == [values[0]]


def test_the_output_depth_is_enforced_without_a_dead_end():
    tree = {"type": "array", "items": {"anyOf": [{"$ref": "#"}, closed(a=closed(b=INTEGER))]}}
    grammar = compiled(tree, limits=constrain.Limits(output_depth=4))
    assert grammar.matcher().count_valid(b"[[[[[") == 4
    assert grammar.matcher().count_valid(b"[[{") == 3
    assert grammar.matcher().count_valid(b"[[[{") == 3
    assert check_walks(grammar, range(10))


def counted(members, count):
    return {"contains": {"enum": members}, "minContains": count, "maxContains": count}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"prefixItems": [True, {"const": 1}], **counted([1], 1), "minItems": 2}, [2, 1]),
        (
            {"items": {"enum": [1, 2, 3]}, "minItems": 3, "maxItems": 3}
            | {"allOf": [counted([1, 2], 2), counted([2, 3], 2)]},
            [1, 2, 3],
        ),
        (unique({"type": "array", "maxItems": 1, "items": {"const": []}}, minItems=2), [[], [[]]]),
        (
            unique({**INTEGER, "minimum": 10**20, "maximum": 10**20 + 10**6}, minItems=2),
            [10**20, 10**20 + 10**6],
        ),
    ],
)
def test_arrays_whose_first_choices_lead_nowhere(schema, value):
    grammar = compiled({**schema, "type": "array"})
    assert accepts_value(grammar, value)
    assert check_walks(grammar, range(3))


def nested(levels, wrap):
    schema = INTEGER
    for _ in range(levels):
        schema = wrap(schema)
    return schema


@pytest.mark.parametrize(
    ("schema", "error", "place"),
    [
        (closed(a={"type": "text"}), constrain.InvalidSchema, "/properties/a/type"),
        ({"items": {"minLength": -1}}, constrain.InvalidSchema, "/items/minLength"),
        ({"properties": {"a/b": 3}}, constrain.InvalidSchema, "/properties/a~1b"),
        ({"if": 1}, constrain.InvalidSchema, "/if"),
        (
            {"$schema": "http://json-schema.org/draft-03/schema#"},
            constrain.UnsupportedSchema,
            "/$schema",
        ),
        ({"required": True}, constrain.InvalidSchema, "/required"),
        ({"multipleOf": 0}, constrain.InvalidSchema, "/multipleOf"),
        ({"not": {"$ref": "#/$defs/gone"}}, constrain.InvalidSchema, "/not/$ref"),
        ({"$ref": "https://example.org/a.json"}, constrain.UnsupportedSchema, "/$ref"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, constrain.InvalidSchema, "/anyOf"),
        ({"$ref": "#"}, constrain.InvalidSchema, ""),
        (False, constrain.UnsatisfiableSchema, ""),
        (closed(a={"$ref": "#"}), constrain.UnsatisfiableSchema, ""),
        (closed(a=unique(BOOLEAN, minItems=3)), constrain.UnsatisfiableSchema, "/properties/a"),
        (
            closed(a={**INTEGER, "minimum": 1.2, "maximum": 1.8}),
            constrain.UnsatisfiableSchema,
            "/properties/a",
        ),
    ],
)
def test_errors_name_the_place(schema, error, place):
    with pytest.raises(error) as caught:
        compiled(schema)
    assert caught.value.pointer == place


@pytest.mark.parametrize(
    ("schema", "options", "limit"),
    [
        (nested(210, lambda inner: {"items": inner}), {}, "schema_depth"),
        (nested(65, lambda inner: closed(a=inner)), {}, "output_depth"),
        ({"pattern": "(a|b)*a(a|b){40}$"}, {"pattern_states": 2000}, "pattern_states"),
        (
            unique({"type": "array", "maxItems": 1, "items": {"const": {}}}, minItems=2),
            {"output_depth": 2},
            "output_depth",
        ),
        ({"pattern": "(a{1000}){1000}"}, {}, "pattern_states"),
        (closed(**{f"k{n}": {"minimum": n} for n in range(50)}), {"work": 100}, "work"),
    ],
)
def test_limits_are_named(schema, options, limit):
    with pytest.raises(constrain.LimitExceeded, match=f"Limits.{limit}"):
        compiled(schema, limits=constrain.Limits(**options))


def test_counts_are_never_unrolled():
    text = {"type": "string", "maxLength": 10**18}
    grammar = compiled({"type": "array", "items": text, "maxItems": 10**30, "minItems": 1})
    assert accepted(grammar, [], ["a"]) == [["a"]]


def test_lone_surrogates_are_never_written():
    grammar = compiled({"enum": ["\ud800", "a"]})
    assert set(check_walks(grammar, range(5), slack=(0,))) == {'"a"'}
    for text in r'"\ud800"', r'"\udc00"', r'"\ud800\u0041"', '"\ud800"':
        assert not accepts(compiled(STRING), text)


@pytest.mark.parametrize("options", [{"whitespace": "none"}, {"key_order": None}])
def test_an_unknown_option_value_is_an_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        compiled(True, **options)


def test_a_broken_reference_is_found_after_a_part_that_nothing_satisfies():
    with pytest.raises(constrain.InvalidSchema, match="nothing is at"):
        compiled({"not": {"not": {}, "anyOf": [{"$ref": "#/nowhere"}]}})


def tagged(tag, **keywords):
    return {"properties": {"version": {"const": 1}, "kind": {"const": tag}}, **keywords}


@pytest.mark.parametrize(
    ("beside", "branch", "value"),
    [
        ({}, lambda n: {"const": f"c{n}", "title": f"C {n}"}, lambda n: f"c{n}"),
        ({"type": ["integer", "null"]}, lambda n: {"const": n}, lambda n: n),
        (
            {"required": ["version", "kind"]},
            lambda n: tagged(f"c{n}"),
            lambda n: {"version": 1, "kind": f"c{n}"},
        ),
    ],
)
def test_a_labelled_enum_takes_linear_work(beside, branch, value):
    schema = {**beside, "oneOf": [branch(n) for n in (*range(1000), 7)]}
    grammar = compiled(schema, exact=True, limits=constrain.Limits(work=250_000))
    assert accepted(grammar, *map(value, (0, 7, 999, 1000))) == [value(0), value(999)]


@pytest.mark.parametrize(
    ("branches", "valid", "invalid"),
    [
        ([{"const": 1.0}, {"const": True}], [True, 2], [1, 1.0]),
        ([{"const": 2**70}, {"const": 2.0**70}], [1], [2**70, 2.0**70]),
        ([{"type": "integer", "minimum": 18}], [17, 20], [18, 19]),
        ([{"not": {"enum": [3, "a"]}}], [3, "b"], [4, "a"]),
        ([{"anyOf": [{"const": 3}, {"const": "a"}]}], [4, "a"], [3]),
        ([{"type": "object", "required": ["x"]}], [{"kind": 3}], [{"kind": 3, "x": 1}]),
        ([tagged(3.0, type="object")], [{"kind": 4}, {}], [{"kind": 3}]),
    ],
)
def test_a_large_one_of_excludes_what_two_branches_share(branches, valid, invalid):
    constants = [{"const": n} for n in range(20)]
    objects = [tagged(n, type="object", required=["kind"]) for n in range(20)]
    grammar = compiled({"oneOf": constants + objects + branches})
    assert accepted(grammar, *valid, *invalid) == valid
