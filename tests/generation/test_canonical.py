"""Canonical tokens rule out odd spellings of a document, and never the tokenizer's own."""

import json

import numpy as np
import pytest
import torch

import constrain
from constrain.grammar.matcher import keep_canonical
from constrain.vocabulary import contents
from tests.support.answer_models import Wishes, answer, small_model, small_tokenizer
from tests.support.vocabularies import tokenizer, vocabulary


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "seed": 1}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 3}],
)
def test_forced_text_is_kept_to_the_tokenizer_s_own_tokens(options):
    model, source = small_model(), small_tokenizer()
    text = "yes true false 12"

    def run(**more):
        return constrain.generate(
            model, source, "Go:\n", constrain.Choice([text]), **options, **more
        )

    [plain], [canonical] = run(canonical_tokens=False), run()
    assert canonical.token_ids == source.encode(text) != plain.token_ids
    assert canonical.forced == ()
    assert canonical.conflicts or canonical.confidence == {"": pytest.approx(1)}


@pytest.mark.parametrize(
    ("items", "text", "tokens"), [(bool, "[ true]", 3), (int, "[ 7]", 4), (bool | int, "[ 7]", 4)]
)
def test_a_space_comes_alone_only_where_the_tokenizer_might_leave_it_so(items, text, tokens):
    wishes = Wishes("[", {" ": 0.9, " true": 0.1}, {"7": 0.9, "]": 0.1}, "]")
    result = answer(tuple[items], wishes)
    assert (result.text, len(result.token_ids), result.forced) == (text, tokens, ())


def test_a_space_may_come_alone_before_a_special_token():
    known = vocabulary("llama3")
    grammar = constrain.compile_grammar(
        'root ::= "a" (" json" | " <|python_tag|>" | " <b>")', known
    )
    tokens = [contents(known).encode(text)[0] for text in ("a", " ")]
    matcher, mask = grammar.matcher(), constrain.allocate_mask(1, known)
    assert matcher.accept(tokens[0])
    matcher.fill_mask(mask, 0)
    keep_canonical([matcher], mask[0])
    assert mask[0, tokens[1] // 32] >> tokens[1] % 32 & 1


@pytest.mark.parametrize("family", ["llama3", "smollm2", "sentencepiece"])
def test_canonical_masks_allow_the_tokenizer_s_cut_of_a_document(family):
    known = vocabulary(family)
    value = {"_id": 1, "$ref": 2, "first name": "Ann 7 б", "is_new": True}
    value["sizes"] = [1, -2.5, None, "x", {}, []]
    schema = {"properties": {key: {} for key in value}, "required": list(value)}
    schema["properties"] |= {"first name": {"type": "string"}, "is_new": {"type": "boolean"}}
    mask, narrowed = constrain.allocate_mask(1, known), 0
    for indent in (None, 1, 2, 4):
        matcher = constrain.compile(schema, known, extra_keys=False).matcher()
        for token in contents(known).encode(json.dumps(value, indent=indent, ensure_ascii=False)):
            matcher.fill_mask(mask)
            keep_canonical([matcher], canonical := mask.copy())
            assert canonical[0, token // 32] >> token % 32 & 1 and not (canonical & ~mask).any()
            narrowed += (canonical != mask).any()
            assert matcher.accept(token)
    assert narrowed >= 16


WORDS = [
    "type",
    "time",
    "timeline",
    "t",
    "typing_speed",
    "Zürich",
    "New York",
    "2024-01",
    "2024-02",
]


@pytest.mark.parametrize("family", ["llama3", "smollm2", "sentencepiece"])
@pytest.mark.parametrize("limit", [None, 3])
def test_canonical_masks_lose_spellings_and_no_text(family, limit):
    known = vocabulary(family)
    grammar = constrain.compile_choice(WORDS, known)

    def outputs(matcher, is_canonical, tokens=()):
        matcher.fill_mask(mask := constrain.allocate_mask(1, known))
        keep_canonical([matcher] * is_canonical, mask)
        for token in np.unpackbits(mask.view(np.uint8), bitorder="little").nonzero()[0].tolist():
            if token in known.eos:
                yield known.decode(tokens)
            elif (ahead := matcher.fork()).accept(token):
                yield from outputs(ahead, is_canonical, (*tokens, token))

    texts = list(outputs(grammar.matcher(max_tokens=limit), True))
    assert set(texts) == set(outputs(grammar.matcher(max_tokens=3), False) if limit else WORDS)


def test_a_token_that_makes_a_choice_stays_and_its_word_goes_on_in_one_piece():
    known = vocabulary("smollm2")
    matcher = constrain.compile_choice(["Paris", "Cairo"], known).matcher()
    for expected, token in [({"P", "C", "Paris"}, "P"), ({"aris"}, "aris")]:
        matcher.fill_mask(mask := constrain.allocate_mask(1, known))
        keep_canonical([matcher], mask)
        tokens = np.unpackbits(mask.view(np.uint8), bitorder="little").nonzero()[0]
        texts = {known.decode([token]) for token in tokens}
        assert texts >= expected and "a" not in texts
        assert matcher.accept(*contents(known).encode(token))


@pytest.mark.parametrize(
    ("first", "value"),
    [({"I": 0.4, "y": 0.3, "true": 0.2}, "true"), ({"y": 0.6, "true": 0.4}, "yes")],
)
def test_a_piece_of_a_label_counts_only_as_the_model_s_first_choice(first, value):
    assert (
        answer(constrain.Choice(["yes", "true"]), Wishes(first), on_conflict="accept").value
        == value
    )


@pytest.mark.parametrize("wanted", ["Technical", "Water"])
def test_the_logits_processor_takes_a_label_in_another_case(wanted):
    source = tokenizer("llama3")
    processor = constrain.LogitsProcessor(constrain.Choice(["technical", "water", "other"]), source)
    scores = torch.zeros(1, len(source))
    scores[0, source.encode("other", add_special_tokens=False)] = 5
    [token] = source.encode(wanted, add_special_tokens=False)
    scores[0, token] = 9
    best = processor(torch.tensor([[1]]), scores).argmax()
    assert source.decode(best) == wanted.lower()


def test_canonical_tokens_are_the_same_in_the_logits_processor():
    model, source = small_model(), small_tokenizer()
    schemas = [constrain.Regex("[a-c]( true){1,3}=yes,[0-9]+"), constrain.Choice(["yes"])]
    options = {"max_new_tokens": 12, "reserve": False}
    ours = constrain.generate(model, source, ["a\n", "b\n"], schemas, on_limit="accept", **options)

    processor = constrain.LogitsProcessor(schemas, source, **options)
    inputs = source(["a\n", "b\n"], return_tensors="pt")
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=12)
    rows = [[token for token in row if token] for row in output[:, 2:].tolist()]
    assert rows == [result.token_ids for result in ours]


@pytest.mark.parametrize("family", ["sentencepiece", "smollm2"])
def test_forced_text_at_the_start_is_cut_as_the_tokenizer_cuts_a_text(family):
    known, text = vocabulary(family), "very good day"
    expected = tokenizer(family).encode(text, add_special_tokens=False)
    matcher = constrain.compile_choice([text], known).matcher()
    assert matcher.forced_tokens() == expected
    assert matcher.accept(expected[0]) and matcher.forced_tokens() == expected[1:]
