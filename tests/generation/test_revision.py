"""Where a limit or the schema overrules the model, the loop goes back and does better."""

import json

import pytest

import constrain
from tests.support.answer_models import counted_passes, small_tokenizer
from tests.support.schemas import INTEGER, STRING, closed
from tests.support.scripted_model import ScriptedModel
from tests.support.serving import serving

CURRENCY = {"enum": ["USD", "EUR"]}
LABEL = {"enum": ["billing", "in_progress", "technical"]}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def written(text, schema, prompt="Go:", **options):
    options = {"max_new_tokens": 99, "on_limit": "accept", "on_conflict": "accept", **options}
    arguments = ScriptedModel(text), small_tokenizer(), f"{prompt}\n", schema
    [result] = constrain.generate(*arguments, **options)
    *partial, streamed = constrain.stream(*arguments, **options)
    assert (streamed, streamed.conflicts) == (result, result.conflicts)
    assert partial[-1] == result.value
    return result


OVERRULED = [
    (INTEGER, "19.99", 19),
    (nullable(INTEGER), "19.99", None),
    (INTEGER | {"maximum": 100}, "250", 25),
    (nullable(INTEGER | {"maximum": 100}), "250", None),
    (INTEGER | {"minimum": 0}, "-40", 40),
    (nullable(INTEGER | {"minimum": 0}), "-40", None),
    (CURRENCY, '"GBP"', ...),
    (nullable(CURRENCY), '"GBP"', None),
    (STRING | {"format": "date"}, '"17/03/2024"', ...),
    (STRING | {"maxLength": 7}, '"one and two"', "one and"),
    (STRING | {"pattern": "^[a-z]+$"}, '"ab7"', "ab"),
    (CURRENCY, "null", ...),
    (INTEGER, '"1.000"', ...),
    (nullable(STRING | {"maxLength": 6}), "3 500", None),
    ({"enum": ["MW", "kW"]}, '"mW"', ...),
    (nullable(LABEL), '"billing team"', "billing"),
    (nullable(LABEL), '"technicol"', "technical"),
    (STRING | {"maxLength": 6}, '"little a"', "little"),
    (STRING | {"maxLength": 5}, '"sizess"', "sizes"),
    ({"enum": ["Austria", "Peru"]}, '"Australia"', "Austria"),
    ({"enum": ["http", "ftp"]}, '"https"', "http"),
    (STRING | {"pattern": "^[A-Za-z ]+$", "maxLength": 6}, '"little a"', "little"),
    (INTEGER, "-0.5", 0),
    (INTEGER, '"5 km"', 5),
    (INTEGER, '"12st"', 12),
    (nullable(CURRENCY), '"EUR a or 2"', "EUR"),
    (nullable(CURRENCY), '"EUR 2"', None),
    ({"const": "yes"}, '"yellow"', "yes"),
]
RESPELLED = [
    (INTEGER, '"19"', 19),
    (INTEGER, "19.0", 19),
    (INTEGER, '"14th"', 14),
    (INTEGER, '"22nd"', 22),
    (INTEGER, '"5 a"', 5),
    (nullable(INTEGER), "[5]", 5),
    (STRING, "19", "19"),
    (STRING, "'it'", "it"),
    (LABEL, '"Billing"', "billing"),
    (LABEL, '"In progress"', "in_progress"),
    (CURRENCY, '"eur"', "EUR"),
    ({"type": "boolean"}, "False", False),
    ({"type": "boolean"}, '"No"', False),
    (nullable(INTEGER), "None", None),
    (nullable(LABEL), '"billing a"', "billing"),
    ({"enum": ["city centre", "town"]}, '"city center"', "city centre"),
    ({"type": "array", "items": LABEL}, '"Billing"', ["billing"]),
]


@pytest.mark.parametrize(("schema", "wanted", "value"), OVERRULED)
def test_an_overruled_value_is_reported(schema, wanted, value):
    result = written(f'{{"a": {wanted}, "b": 7}}', closed(a=schema, b=INTEGER))

    assert result.conflicts == {"/a": wanted} and result.confidence["/a"] < 0.1
    assert value is ... or result.value == {"a": value, "b": 7}


@pytest.mark.parametrize(("schema", "wanted", "value"), RESPELLED)
def test_another_spelling_leads_to_its_value(schema, wanted, value):
    result = written(f'{{"a": {wanted}, "b": 7}}', closed(a=schema, b=INTEGER))
    assert (result.value, result.conflicts) == ({"a": value, "b": 7}, {})
    assert min(result.confidence.values()) > 0.5


@pytest.mark.parametrize(
    ("wanted", "is_reported"),
    [(f"York {rest}", False) for rest in ("near here", "in the north")]
    + [(f"York {rest}", True) for rest in ("Times", "2", "or so", "ham", "in part", "near or far")],
)
def test_a_label_after_which_the_model_goes_on_copying(wanted, is_reported):
    schema = closed(a=nullable({"enum": ["York", "Leeds"]}))
    result = written(f'{{"a": "{wanted}"}}', schema, f"In {wanted}.")
    assert bool(result.conflicts) == is_reported
    assert is_reported or result.value == {"a": "York"}


@pytest.mark.parametrize(
    ("key", "unit", "is_reported"),
    [
        ("height_in_cm", "cm", False),
        ("height_in", "in", False),
        ("height_in_cm", "in", True),
        ("hours_per_day", "hours", False),
        ("hours_per_day", "day", True),
    ],
)
def test_a_unit_is_dropped_in_silence_only_if_the_key_counts_it(key, unit, is_reported):
    result = written(f'{{"{key}": "7 {unit}"}}', closed(**{key: INTEGER}))
    assert (result.value, bool(result.conflicts)) == ({key: 7}, is_reported)


def test_a_step_at_which_penalties_banned_every_legal_token_is_reported():
    banned = [[token] for token in small_tokenizer().encode("bit")]
    arguments = ScriptedModel('{"a":"billing"}'), small_tokenizer(), "Go:\n", closed(a=LABEL)
    with pytest.warns(UserWarning, match="'/a'"):
        [result] = constrain.generate(*arguments, bad_words_ids=banned, max_new_tokens=40)
    assert list(result.conflicts) == ["/a"]


@pytest.mark.parametrize(
    ("wanted", "value", "is_reported"),
    [
        ("Billing", "billing", False),
        ("billing.", "billing", False),
        ("Billing. It is late", "billing", False),
        ("No idea", "no", True),
        ("It is a Billing.", "billing", False),
        ("The one is 25!", "25", False),
        ("Sales", ..., True),
        ("2.5", "2", True),
    ],
)
def test_a_bare_label(wanted, value, is_reported):
    result = written(wanted, constrain.Choice(["technical", "billing", "no", "2", "25"]))
    assert result.conflicts == ({"": wanted} if is_reported else {})
    assert value in (..., result.value)


@pytest.mark.parametrize(
    "wanted", ["So it is not b.", "So it isn't b.", "So is it a b?", "So a or b."]
)
def test_a_label_that_a_sentence_doubts_is_not_taken_from_it(wanted):
    assert written(wanted, constrain.Choice(["o", "b", "a"][: 2 + ("or" in wanted)])).value == "o"


@pytest.mark.parametrize(
    ("format", "call"),
    [
        ("glm", "<tool_call>f<arg_key>a</arg_key><arg_value>%s</arg_value></tool_call>"),
        (
            "qwen_xml",
            "<tool_call>\n<function=f>\n<parameter=a>\n%s\n</parameter>\n</function>\n</tool_call>",
        ),
    ],
)
@pytest.mark.parametrize(
    ("schema", "wanted", "value", "is_reported"),
    [
        ({"type": "boolean"}, "yes", True, False),
        (LABEL, "Billing", "billing", False),
        (INTEGER, "19.99", 19, True),
        ({"enum": ["not found", "ok"]}, "not", "not found", True),
    ],
)
def test_arguments_in_a_style(format, call, schema, wanted, value, is_reported):
    tools = [{"name": "f", "parameters": closed(a=schema)}]
    tools = constrain.Tools(tools, "required", format=format, parallel_tool_calls=False)
    grammar = constrain.compile(tools, constrain.Vocabulary.from_tokenizer(small_tokenizer()))
    [result] = constrain.generate(
        ScriptedModel(call % wanted), small_tokenizer(), "Go:\n", grammar, on_conflict="accept"
    )
    assert result.value.calls[0].arguments == {"a": value}
    assert list(result.conflicts) == ["/calls/0/arguments/a"] * is_reported


def test_several_conflicts_in_one_output():
    schema = closed(a=INTEGER, b=LABEL, c=nullable(CURRENCY), d=INTEGER)
    result = written('{"a": 1.5, "b": "BILLING", "c": "GBP", "d": 2.25}', schema)
    assert result.value == {"a": 1, "b": "billing", "c": None, "d": 2}
    assert result.conflicts == {"/a": "1.5", "/c": '"GBP"', "/d": "2.25"}


CANNOT_GO_BACK = [{"num_beams": 2}, {"logits_processor": [lambda tokens, scores: scores]}]


@pytest.mark.parametrize("options", CANNOT_GO_BACK)
@pytest.mark.parametrize(
    ("schema", "wanted", "value", "report"),
    [
        (INTEGER | {"minimum": 0}, "-40", 40, "-"),
        (INTEGER, "19.99", 19, "19."),
        (STRING | {"pattern": r"^\w+$"}, '"Zoë"', "Zo", '"Zo\ufffd'),
    ],
)
def test_a_row_that_cannot_go_back_still_reports(options, schema, wanted, value, report):
    arguments = ScriptedModel(f'{{"a": {wanted}}}'), small_tokenizer(), "Go:\n"
    with pytest.warns(UserWarning, match="schema overruled the model in '/a'"):
        [result] = constrain.generate(*arguments, closed(a=schema), max_new_tokens=20, **options)
    assert (result.value, result.conflicts) == ({"a": value}, {"/a": report})


def test_the_logits_processor_joins_no_digits_across_a_point():
    model, source = ScriptedModel('{"a": 19.99}'), small_tokenizer()
    processor = constrain.LogitsProcessor(closed(a=INTEGER), source, max_new_tokens=20)
    inputs = source("Go:\n", return_tensors="pt")
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=20)
    assert source.decode(output[0], skip_special_tokens=True) == 'Go:\n{"a": 19}'


@pytest.mark.parametrize("options", [{"stop_strings": ["zz"]}, {"min_new_tokens": 2}])
def test_options_without_state_do_not_keep_a_row_from_going_back(options):
    result = written('{"a": "Billing", "b": 1.5}', closed(a=LABEL, b=nullable(INTEGER)), **options)
    assert (result.value, result.conflicts) == ({"a": "billing", "b": None}, {"/b": "1.5"})


def test_a_stop_string_is_no_pause():
    arguments = ScriptedModel('{"a": 1.5, "b": "xzzy"}'), small_tokenizer(), "Go:\n"
    [result] = constrain.generate(*arguments, closed(a=INTEGER, b=STRING), stop_strings=["zz"])
    assert result.text == '{"a": 1, "b": "xzz' and result.error


def test_a_conflict_costs_a_few_passes_however_much_follows_it():
    keys = [f"k{index}" for index in range(12)]
    text, schema = json.dumps(dict.fromkeys(keys, 1.5)), closed(**dict.fromkeys(keys, INTEGER))
    model, options = ScriptedModel(text), {"max_new_tokens": 200, "on_conflict": "accept"}
    with counted_passes(model) as passes:
        [result] = constrain.generate(model, small_tokenizer(), "Go:\n", schema, **options)
    assert result.value == dict.fromkeys(keys, 1) and len(result.conflicts) == len(keys)
    assert len(passes) < len(text) + 34 * len(keys)


def test_a_conflict_may_raise():
    with pytest.raises(constrain.InvalidOutput, match=r"'/a' \(it wanted 1.5\)"):
        written('{"a": 1.5}', closed(a=INTEGER), on_conflict="raise")


NOTE = json.dumps({"note": "abcdefghijklmnopqrstuvwxyz0123456789", "total": 1452})


@pytest.mark.parametrize("spare", [0, 1, 5])
def test_an_answer_that_fits_is_not_changed(spare):
    schema, limit = closed(note=STRING, total=INTEGER), len(NOTE) + spare
    assert written(NOTE, schema, max_new_tokens=limit).text == NOTE


@pytest.mark.parametrize("lacking", [9, 15, 25])
def test_one_that_does_not_fit_loses_only_the_end_of_what_rambles(lacking):
    result = written(NOTE, closed(note=STRING, total=INTEGER), max_new_tokens=len(NOTE) - lacking)
    assert (result.value["total"], result.forced) == (1452, ("/note",))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "limit", "total", "reports"),
    [
        (NOTE, len(NOTE), 1452, {}),
        (NOTE, len(NOTE) - 9, 1452, {"forced": ["/note"]}),
        ('{"note": "a", "total": 19.99}', 50, 19, {"conflicts": {"/total": "19.99"}}),
    ],
)
def test_the_server(text, limit, total, reports, stream):
    fields = {"max_tokens": limit, "temperature": 0, "stream": stream}
    fields["extra_body"] = {"guided_json": closed(note=STRING, total=INTEGER)}
    with serving(small_tokenizer(), ScriptedModel(text)) as client:
        reply = client.completions.create(model="tiny", prompt="Go:\n", **fields)
        choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    assert json.loads("".join(choice.text for choice in choices))["total"] == total
    extra = choices[-1].model_extra
    assert {name: extra[name] for name in extra.keys() & {"forced", "conflicts"}} == reports
