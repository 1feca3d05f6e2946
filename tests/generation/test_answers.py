"""What a result says of itself: the values that a limit forced, and the model's confidence."""

import json
import math
import pickle
import re
import threading
import warnings
from typing import Literal

import pydantic
import pytest
import torch

import constrain
from constrain.grammar.grammar import reader_of
from constrain.replies.reading.cursor import Cursor
from constrain.vocabulary import byte_vocabulary
from tests.support.answer_models import (
    T5,
    Copier,
    Wishes,
    answer,
    counted_passes,
    small_model,
    small_tokenizer,
)
from tests.support.schemas import SCHEMAS
from tests.support.walks import SINGLE_BYTES, walk

INVOICE = {
    "type": "object",
    "properties": {
        "note": {"type": "string"},
        "currency": {"enum": ["EUR", "RUB", "Swiss francs"]},
        "total": {"type": "integer"},
    },
    "required": ["note", "currency", "total"],
}
RAMBLING = {"note": "x" * 300, "currency": "Swiss francs", "total": 1452}
FILLED = {"type": "array", "minItems": 1}
A = "/calls/0/arguments/a"
OTHER_LOOPS = [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 3}]


@pytest.mark.parametrize("options", OTHER_LOOPS)
def test_the_values_after_a_long_string_keep_their_room(options):
    result = answer(INVOICE, Copier(json.dumps(RAMBLING)), max_new_tokens=120, **options)

    assert result.value == {**RAMBLING, "note": result.value["note"]}
    assert (result.forced, result.closed_early) == (("/note",), True)


def test_the_reserve_leaves_the_space_before_a_number():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    grammar = constrain.compile(schema, byte_vocabulary())
    for limit in range(8, 30):
        matcher = grammar.matcher(max_tokens=limit, reserve=True)
        assert matcher.accept(ord("{"))
        while any(map(matcher.accept, b"\n ")):  # It wastes all that the reserve lets it.
            pass
        assert matcher.count_valid(b'"a":') == 4
        assert matcher.count_valid(b'"a": 3}') == 7 or matcher.count_valid(b'"a":-3}') < 7, limit


def test_a_number_that_was_guessed_without_its_space_is_named():
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 2}
    result = answer(
        schema,
        Wishes("[", "1", ",", {" ": 0.9, "2": 0.04, "3": 0.03, "4": 0.03}, "]"),
        max_new_tokens=5,
    )
    assert (result.text, result.forced) == ("[1,2]", ("/1",))


@pytest.mark.parametrize(
    ("schema", "wishes", "limit", "text", "forced"),
    [
        # The space alone comes before a digit, so the model did not want the word.
        (FILLED, ["[", {" ": 0.99, " true": 0.01}, "]"], 3, "[ true]", ["/0"]),
        (FILLED, ["[", {" ": 0.99, "true": 0.01}, "]"], 3, "[true]", []),
        # Whitespace ends a number as the bracket does.
        ({"type": "array"}, ["[", "3", {" ": 0.7, "4": 0.2, "]": 0.1}], 3, "[3]", []),
        ({"type": "array"}, ["[", "3", {"4": 0.7, " ": 0.2, "]": 0.1}], 3, "[3]", ["/0"]),
        # Here it is not spacing.
        (constrain.Choice(["a", "  b"]), [" "], 2, "a", [""]),
        (constrain.Regex(" *x"), [" ", " ", "x"], 2, " x", [""]),
        ({"type": "object"}, ['{"', "a", {" ": 0.9, '":': 0.1}, "1", "}"], 5, '{"a":1}', [""]),
    ],
)
def test_denied_whitespace_counts_where_it_may_have_changed_a_value(
    schema, wishes, limit, text, forced
):
    result = answer(schema, Wishes(*wishes), max_new_tokens=limit, reserve=False)
    assert (result.text, list(result.forced)) == (text, forced)


@pytest.mark.parametrize("others", [{" yes": 0.01}, {"4": 0.006, "8": 0.004}])
def test_a_label_that_was_chosen_without_the_space_before_a_digit_is_named(others):
    labels = constrain.Choice(["4", "8", "yes"])
    options = {"max_new_tokens": 1, "logits_processor": [Wishes({" ": 0.99, **others})]}
    with pytest.raises(constrain.LimitExceeded):
        constrain.generate(
            small_model(), small_tokenizer(), "So:", labels, on_limit="raise", **options
        )


def test_a_label_that_is_not_text_is_refused():
    with pytest.raises(constrain.InvalidSchema, match="lone surrogate"):
        constrain.classify(small_model(), small_tokenizer(), "So:", ["yes", "\ud800"])


@pytest.mark.parametrize(
    ("format", "text", "denied", "forced"),
    [
        ("hermes", '<tool_call>{"name":"f","arguments":{"a":"x"}}</tool_call>', 0, []),
        ("pythonic", '[f(a="x" )]', 1, []),
        ("glm", '"Ok<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value>\n</tool_call>', 1, []),
        ("glm", "<tool_call>f<arg_key>a</arg_key><arg_value> </arg_value></tool_call>", 1, [A]),
        ("harmony", "<|channel|>final<|message|> <|return|>", 1, ["/content"]),
    ],
)
def test_whitespace_in_a_reply_counts_only_within_a_value(format, text, denied, forced):
    parameters = {"properties": {"a": {"type": "string"}}, "required": ["a"]}
    tools = constrain.Tools(
        [{"name": "f", "parameters": parameters}], format=format, parallel_tool_calls=False
    )
    result = answer(tools, Copier(text), max_new_tokens=len(text) - denied, reserve=False)
    assert list(result.forced) == forced
    assert len(result.text) == len(text) - denied


def test_reasoning_that_was_cut_at_a_space_is_named():
    wishes = Wishes("a", {" ": 0.9, "#": 0.1}, "true")
    result = answer(bool, wishes, max_new_tokens=3, after="#", reserve=False)
    assert (result.text, result.forced) == ("a#true", ("/reasoning",))


@pytest.mark.parametrize(
    ("options", "last", "pointer"),
    [
        ({}, "final<|message|>7<|return|>", "/content"),
        ({"response_schema": {"type": "integer"}}, "final<|message|>7<|return|>", "/value"),
        ({}, 'commentary to=functions.f json<|message|>{"n":7}<|call|>', "/calls/0/arguments/n"),
    ],
)
def test_a_part_of_a_reply_is_not_mistaken_for_a_quotation_in_the_reasoning(options, last, pointer):
    tool = {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}
    text = '<|channel|>analysis<|message|>{"n":7}?<|end|><|start|>assistant<|channel|>' + last
    steps = [{character: 1} for character in text]
    steps[text.rindex("7")] = {"7": 0.6, "8": 0.4}
    steps[text.index("?")] = {"?": 0.7, "!": 0.3}

    result = answer(
        constrain.Tools([tool], format="harmony", **options), Wishes(*steps), canonical_tokens=False
    )
    assert result.confidence == pytest.approx({"/reasoning": 0.7, pointer: 0.6}, rel=1e-4)


@pytest.mark.parametrize("tool", [{"name": "f"}, {"type": "custom", "name": "f"}])
def test_a_call_is_placed_though_the_limit_left_out_its_last_marker(tool):
    known = constrain.Vocabulary([*SINGLE_BYTES, None], eos=256, special={"<|call|>": 256})
    grammar = constrain.compile_tools([tool], known, format="harmony", tool_choice="required")
    for seed in range(5):
        tokens = [token for token in walk(grammar, seed, max_tokens=150) if token != 256]
        reply = grammar.validate(grammar.vocabulary.decode(tokens))
        (reader := reader_of(grammar)).feed(tokens)
        assert "/calls/0/arguments" in [span.pointer for span in reader.spans(reply)]


def test_a_number_that_a_stopping_criterion_cut_short_is_named():
    result = answer({"type": "integer"}, Wishes("1", "9", "4", "5"), stop_strings=["9"])
    assert (result.value, result.forced) == (19, ("",))


def test_without_the_reserve_each_invented_value_is_named():
    result = answer(INVOICE, Copier(json.dumps(RAMBLING)), max_new_tokens=120, reserve=False)

    changed = [f"/{key}" for key in RAMBLING if result.value[key] != RAMBLING[key]]
    assert list(result.forced) == changed == ["/note", "/currency", "/total"]


@pytest.mark.parametrize(
    ("schema", "text", "limit", "forced"),
    [
        ({"type": "array"}, "[1, 2, 3, 4, 5, 6, 7, 8, 9]", 9, [""]),
        ({"properties": {"a/b": {}}}, '{"a/b": [[7, 7, 7, 7, 7, 7, 7, 7, 7, 7]]}', 22, ["/a~1b/0"]),
        ({"type": "array", "minItems": 3}, "[7, 8, 9]", 7, []),  # only spaces were denied
        ({"type": "integer"}, "34567", 3, [""]),
        (constrain.Regex("a+"), "aaaaa", 3, [""]),
        (constrain.Choice(["a", "b"]), "b", 1, []),
        (None, "abcdef", 3, [""]),
        (None, "ab", 4, []),
    ],
)
def test_what_the_token_limit_changed_is_named(schema, text, limit, forced):
    assert list(answer(schema, Copier(text), max_new_tokens=limit, reserve=False).forced) == forced


@pytest.mark.parametrize(
    ("text", "limits", "forced"),
    [
        ("[7," + "8" * 50 + "]", {}, ["/1"]),
        ("[7," + "8" * 40 + "]", {}, []),
        ("[7,8888]", {"number_digits": 3}, ["/1"]),
        ("[0." + "8" * 30 + "]", {}, ["/0"]),
        ("[[[7]]]", {"output_depth": 3}, []),
        ("[7,[[[7]]]]", {"output_depth": 3}, ["/1/0"]),
    ],
)
def test_the_caps_on_digits_and_depth_are_named(text, limits, forced):
    closers = small_tokenizer().encode("]")
    copier = Copier(text)

    def wishes(input_ids, scores):
        scores = copier(input_ids, scores)
        scores[:, closers] = scores[:, closers].clamp(min=-5)
        return scores

    result = answer({"type": "array"}, wishes, limits=constrain.Limits(**limits))
    assert list(result.forced) == forced
    assert result.closed_early is bool(forced) is (result.text != text)


def test_a_mask_that_ran_out_of_work_is_reported():
    def run(**options):
        return answer(SCHEMAS["unique points"] | {"minItems": 2}, Copier(text), **options)

    text = '[{"a":0,"b":0},{"a":0,"b":1}]'
    assert (run().text, run().forced) == (text, ())
    with pytest.warns(UserWarning, match="mask_work"):
        result = run(limits=constrain.Limits(mask_work=1), on_limit="warn")
    assert result.forced and result.text != text


def test_logits_that_hold_nan_are_reported():
    with pytest.warns(UserWarning, match="prompt 0 held NaN"):
        assert answer(bool, lambda input_ids, scores: scores * torch.nan).error is None


def test_a_reply_s_pointers_lead_to_its_calls():
    tool = {"name": "note", "parameters": {"properties": {"text": {"type": "string"}}}}
    vocabulary = constrain.Vocabulary.from_tokenizer(small_tokenizer())
    grammar = constrain.compile_tools([tool], vocabulary, tool_choice="required")
    text = '<tool_call>{"name":"note","arguments":{"text":"' + "z" * 99 + '"}}</tool_call>'

    result = answer(grammar, Copier(text), max_new_tokens=80)
    assert result.forced == ("/calls/0/arguments/text",) == tuple(result.confidence)


def test_on_limit_warns_raises_or_accepts():
    def run(on_limit):
        return answer(INVOICE, Copier(json.dumps(RAMBLING)), max_new_tokens=120, on_limit=on_limit)

    with pytest.warns(UserWarning, match="'/note'.*raise max_new_tokens") as caught:
        run("warn")
    assert len(caught) == 1
    with pytest.raises(constrain.LimitExceeded, match="'/note'"):
        run("raise")
    with warnings.catch_warnings(action="error"):
        assert "forced=('/note',)" in repr(run("accept"))
        answer(bool, Copier("true"), on_limit="warn")
    with pytest.raises(ValueError, match="on_limit is 'warn'"):
        run("ignore")


@pytest.mark.parametrize("options", OTHER_LOOPS)
def test_confidence_is_in_the_value_and_not_in_its_punctuation(options):
    wishes = Wishes(
        "[",
        {" true": 0.5, "true": 0.3, "false": 0.1, "x": 0.1},
        {",": 0.6, "]": 0.4},
        {' "': 0.7, '"': 0.3},
        {"a": 0.8, "b": 0.2},
        {'",': 0.5, '"': 0.25, "c": 0.25},
        {"7": 0.9, "8": 0.1},
        {"]": 0.6, ",": 0.2, "0": 0.2},
    )
    result = answer({"type": "array"}, wishes, **options)

    assert result.value == [True, "a", 7]
    expected = {"/0": 0.8 / 0.9, "/1": 0.8 * 0.75, "/2": 0.9 * 0.8}
    assert result.confidence == pytest.approx(expected, rel=1e-4)


def test_the_confidence_of_bare_text_takes_in_its_space_and_its_end():
    wishes = Wishes({" yes": 0.6, "yes": 0.2, "n": 0.2}, {"</s>": 0.9, "!": 0.1})
    [result] = constrain.generate(
        small_model(), small_tokenizer(), "So:", re.compile("yes!?|no"), logits_processor=[wishes]
    )
    assert (result.text, result.value) == (" yes", "yes")
    assert result.confidence == pytest.approx({"": 0.8 * 0.9}, rel=1e-4)


def test_beams_return_each_text_once():
    labels = constrain.Choice(["yes", "true"])
    options = {"num_beams": 12, "num_return_sequences": 12}
    results = constrain.generate(small_model(), small_tokenizer(), "So:", labels, **options)
    assert sorted(result.value for result in results) == ["true", "yes"]


def slow_probabilities(model, source, prompt, labels):
    """The definition of `classify`, one spelling at a time and without a cache."""
    cases = (str, str.lower, str.capitalize, str.title)
    spellings = {gap + case(one): one for one in labels for gap in ("", " ") for case in cases}
    cuts = [source.encode(text) for text in spellings]
    totals = dict.fromkeys(labels, 0.0)
    for label, cut in zip(spellings.values(), cuts, strict=True):
        start = source.encode(prompt)
        if model.config.is_encoder_decoder:
            inputs = {"decoder_input_ids": torch.tensor([[0, *cut]])}
            logits = model(torch.tensor([start]), **inputs).logits[0]
        else:
            logits = model(torch.tensor([start + cut])).logits[0, -len(cut) - 1 :]
        chances = logits.softmax(dim=1).tolist()
        longer = {other[len(cut)] for other in cuts if other[:-1][: len(cut)] == cut}
        ending = sum(
            chance
            for token, chance in enumerate(chances[-1])
            if token not in longer and not re.match("[0-9A-Za-z]", source.decode(token))
        )
        totals[label] += ending * math.prod(chances[at][token] for at, token in enumerate(cut))
    return {label: total / sum(totals.values()) for label, total in totals.items()}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("llama", {}), ("t5", T5), ("mamba", {"state_size": 4})],
)
def test_classify_equals_its_definition(kind, settings):
    model, source = small_model(kind, **settings), small_tokenizer()
    prompts, labels = ["A longer one:", "So:"], ["yes", "1", "12", "1 2", "no", *"abcdef"]

    answers = constrain.classify(model, source, prompts, labels)

    for prompt, probabilities in zip(prompts, answers, strict=True):
        assert list(probabilities) == labels
        expected = slow_probabilities(model, source, prompt, labels)
        assert probabilities == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("labels", [[], ["a", ""], "ab"])
def test_classify_needs_labels(labels):
    with pytest.raises(constrain.InvalidSchema):
        constrain.classify(small_model(), small_tokenizer(), "So:", labels)


def streamed(schema, text, **options):
    options["logits_processor"] = [Copier(text)]
    return constrain.stream(small_model(), small_tokenizer(), "Go:\n", schema, **options)


def test_stream_yields_growing_values_and_last_the_result():
    class Note(pydantic.BaseModel):
        text: str
        sizes: list[float]

    *values, result = streamed(Note, r'{"text": "7\"\u0041", "sizes": [345, -6.5]}')

    assert values == [
        {},
        *({"text": text} for text in ("", "7", '7"', '7"A')),
        *({"text": '7"A', "sizes": sizes} for sizes in ([], [345], [345, -6.5])),
    ]
    assert result.value == Note(text='7"A', sizes=[345, -6.5])


@pytest.mark.parametrize(
    ("schema", "text", "options", "values"),
    [
        (int, "345", {}, [345]),
        (bool, "Hm!false", {"after": "!"}, [False]),
        (constrain.Regex("ab"), "Hm!\nab", {"after": "!"}, ["a", "ab"]),
        (None, "ab", {}, ["a", "ab"]),
    ],
)
def test_stream_shows_only_what_is_part_of_the_value(schema, text, options, values):
    assert list(streamed(schema, text, **options))[:-1] == values


def test_closing_a_stream_stops_the_model_and_faults_reach_the_reader():
    threads = threading.active_count()
    with counted_passes(small_model()) as passes:
        values = streamed(str, '"' + "a" * 999, max_new_tokens=1000)
        next(values)
        values.close()
    assert len(passes) < 500 and threading.active_count() == threads

    with pytest.raises(constrain.LimitExceeded):
        list(streamed(str, '"abcdefgh"', max_new_tokens=4, on_limit="raise"))
    with pytest.raises(ValueError, match="not used by the model"):
        list(streamed(str, '""', misspelt=1))
    with pytest.raises(ValueError, match="one prompt"):
        constrain.stream(small_model(), small_tokenizer(), ["a", "b"], str)


def shown_to_model(prompt, schema, **options):
    seen = []

    def watcher(input_ids, scores):
        seen.append(small_tokenizer().decode(input_ids[0]))
        return scores

    options |= {"logits_processor": [watcher], "max_new_tokens": 40, "on_limit": "accept"}
    constrain.generate(small_model(), small_tokenizer(), prompt, schema, **options)
    return seen[0]


def test_describe_outlines_a_nested_schema_that_holds_itself():
    class Part(pydantic.BaseModel):
        """A piece of a machine."""

        kind: Literal["bolt", "nut"]
        size: int = pydantic.Field(1, le=9)
        finish: Literal["zinc", "paint"] | None = None
        parts: list["Part"] = []

    assert shown_to_model("So:", list[Part], describe=True) == (
        'Answer with JSON. A list, each with A piece of a machine; keys: kind ("bolt" or "nut"); '
        "possible keys: size (at most 9), finish, parts (a list, each with A piece of a machine)."
        "\n\nSo:"
    )


def test_describe_shows_descriptions_and_patterns_as_they_were_written():
    class Car(pydantic.BaseModel):
        plate: str = pydantic.Field(description="Госномер", pattern="^[A-Z]+$")

    chat = [{"role": "user", "content": "Which?"}]
    assert "Госномер" not in shown_to_model(chat, Car)
    shown = shown_to_model(chat, Car, describe=True)
    assert re.fullmatch(r"\(user Which\?\n\n.*Госномер.*\)", shown, re.DOTALL)
    assert "Keys: plate (Госномер; matching ^[A-Z]+$)." in shown
    assert chat == [{"role": "user", "content": "Which?"}]

    assert shown_to_model("So:", constrain.Choice(["a", "b"]), describe=True).endswith(
        "a\nb\n\nSo:"
    )
    assert "\n(?i)a+\n" in shown_to_model("So:", re.compile("a+", re.I), describe=True)
    registry = {"urn:other": {"type": "null", "description": "Far away"}}
    assert "Far away" in shown_to_model(
        chat, {"$ref": "urn:other"}, registry=registry, describe=True
    )


def test_the_template_gets_its_options():
    chat, options = [{"role": "user", "content": "Hi"}], {"enable_thinking": False}
    assert shown_to_model(chat, bool, chat_template_kwargs=options) == "(user Hi)(no thinking)"
    with pytest.raises(ValueError, match="needs messages"):
        shown_to_model("Hi", bool, chat_template_kwargs=options)


@pytest.mark.parametrize("prompts", ["One", ["One", "Two"]])
def test_a_list_of_labels_points_to_choice(prompts):
    with pytest.raises((ValueError, constrain.InvalidSchema), match=r"constrain\.Choice"):
        constrain.generate(small_model(), small_tokenizer(), prompts, ["yes", "no"])


def test_a_result_shows_its_value_and_pickles():
    result = answer({"type": "array"}, Copier("[7]"))
    assert repr(result) == "Result(value=[7], prompt_index=0)"
    assert pickle.loads(pickle.dumps(result)).confidence == result.confidence != {}


def test_the_cursor_reads_a_document_in_any_pieces():
    data = json.dumps({'a"': [1.5e30, {"b": None}, []], "é": "\\"}, indent=1).encode()
    whole, cursor = Cursor().feed(data), Cursor()

    assert [each for byte in data for each in cursor.feed(bytes([byte]))] == whole
    scalars = [each for each in whole if each.kind in ("string", "number", "literal")]
    assert {each.path: json.loads(data[each.start : each.end]) for each in scalars} == {
        ('a"', 0): 1.5e30,
        ('a"', 1, "b"): None,
        ("é",): "\\",
    }
