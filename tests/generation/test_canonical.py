"""Canonical tokens rule out odd spellings of a document, and never the tokenizer's own."""

import json

import pytest

import constrain
from constrain.grammar.canonical import canonical_masks
from constrain.vocabulary import contents
from tests.support.answer_models import Wishes, answer, small_model, small_tokenizer
from tests.support.vocabularies import tokenizer, vocabulary


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "seed": 1}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 3}],
)
def test_forced_text_can_be_kept_to_the_tokenizer_s_own_tokens(options):
    model, source = small_model(), small_tokenizer()
    text = "yes true false 12"

    def run(**more):
        return constrain.generate(
            model, source, "Go:\n", constrain.Choice([text]), **options, **more
        )

    [plain], [canonical] = run(), run(canonical_tokens=True)
    assert canonical.token_ids == source.encode(text) != plain.token_ids
    assert canonical.forced == ()
    assert canonical.conflicts or canonical.confidence == {"": pytest.approx(1)}


@pytest.mark.parametrize(
    ("items", "text", "tokens"), [(bool, "[ true]", 3), (int, "[ 7]", 4), (bool | int, "[ 7]", 4)]
)
def test_a_space_comes_alone_only_where_the_tokenizer_might_leave_it_so(items, text, tokens):
    wishes = Wishes("[", {" ": 0.9, " true": 0.1}, {"7": 0.9, "]": 0.1}, "]")
    result = answer(tuple[items], wishes, canonical_tokens=True)
    assert (result.text, len(result.token_ids), result.forced) == (text, tokens, ())


@pytest.mark.parametrize("family", ["llama3", "smollm2", "sentencepiece"])
def test_canonical_masks_allow_the_tokenizer_s_cut_of_a_document(family):
    known = vocabulary(family)
    value = {"first name": "Ann 7 б", "is_new": True, "sizes": [1, -2.5, None, "x", {}, []]}
    schema = {"properties": {key: {} for key in value}, "required": list(value)}
    schema["properties"] |= {"first name": {"type": "string"}, "is_new": {"type": "boolean"}}
    mask, narrowed = constrain.allocate_mask(1, known), 0
    for indent in (None, 1, 2, 4):
        matcher = constrain.compile(schema, known, extra_keys=False).matcher()
        for token in contents(known).encode(json.dumps(value, indent=indent, ensure_ascii=False)):
            matcher.fill_mask(mask)
            canonical = canonical_masks(mask, [matcher])
            assert canonical[0, token // 32] >> token % 32 & 1 and not (canonical & ~mask).any()
            narrowed += (canonical != mask).any()
            assert matcher.accept(token)
    assert narrowed >= 16


def test_canonical_tokens_are_the_same_in_the_logits_processor():
    model, source = small_model(), small_tokenizer()
    schemas = [constrain.Regex("[a-c]( true){1,3}=yes,[0-9]+"), constrain.Choice(["yes"])]
    options = {"canonical_tokens": True, "max_new_tokens": 12, "reserve": False}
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
