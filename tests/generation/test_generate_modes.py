"""Every decoding mode gives valid documents, with every tokenizer family."""

import pytest
import torch
import transformers

import constrain
from tests.support.answer_models import long_only
from tests.support.models import (
    BUNDLED,
    REVIEW,
    assert_valid,
    decoding_modes,
    smollm2,
    tiny_encoder_decoder,
    tiny_model,
)
from tests.support.vocabularies import FAMILIES, tokenizer, vocabulary
from tests.support.walks import needed

MODES = list(decoding_modes(tokenizer("metaspace-bpe")))
SMALL = "metaspace-bpe"
WITHOUT_BRACES = {"enum": [True, False, 12, "yes", "not at all"]}


def options_for(mode, family, assistant):
    options = decoding_modes(tokenizer(family))[mode]
    torch.manual_seed(0)
    return options | {"assistant_model": assistant} if "assistant_model" in options else options


def assert_all_valid(results, schemas, limit):
    assert {result.prompt_index for result in results} == set(range(len(schemas)))
    for result in results:
        assert result.error is None
        assert len(result.token_ids) <= limit
        assert_valid(result.text, schemas[result.prompt_index])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", FAMILIES)
def test_mode_with_family(family, mode):
    schema = WITHOUT_BRACES if family == "flan-t5" else REVIEW
    grammar = constrain.compile(schema, vocabulary(family))
    limit = needed(grammar) + 4
    options = options_for(mode, family, tiny_model(family, seed=1))
    prompt = 'name {"answer": true, "value": 1} name'
    source = tokenizer(family)

    results = constrain.generate(
        tiny_model(family), source, prompt, grammar, max_new_tokens=limit, **options
    )

    assert_all_valid(results, [schema], limit)
    for result in results:
        assert result.text == source.decode(result.token_ids, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("build", [tiny_model, tiny_encoder_decoder])
def test_mode_with_a_padded_batch_of_different_schemas(build, mode):
    schemas = [BUNDLED["tree"], {"type": "boolean"}, BUNDLED["product"]]
    prompts = ["name", "오늘 날씨가 좋습니다 answer value", "이름 나이"]
    options = options_for(mode, SMALL, build(SMALL, seed=1))

    results = constrain.generate(
        build(SMALL), tokenizer(SMALL), prompts, schemas, max_new_tokens=64, **options
    )

    assert_all_valid(results, schemas, 64)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "contrastive"])
def test_mode_with_the_plug_in(mode):
    model, source = tiny_model(SMALL), tokenizer(SMALL)
    processor = constrain.LogitsProcessor(REVIEW, source, max_new_tokens=45)
    options = options_for(mode, SMALL, tiny_model(SMALL, seed=1))

    for prompt in ("name", '{"answer": true, "value": 1} name', "name"):
        inputs = source(prompt, return_tensors="pt")
        output = model.generate(
            **inputs, logits_processor=[processor], max_new_tokens=45, **options
        )
        for row in output[:, inputs.input_ids.shape[1] :]:
            assert_valid(source.decode(row, skip_special_tokens=True), REVIEW)


@long_only
@pytest.mark.parametrize("mode", MODES)
def test_mode_on_a_real_model(mode):
    options = options_for(mode, "smollm2", tiny_model("smollm2"))
    if "assistant_model" in options:
        options["num_assistant_tokens"] = 2
    messages = [{"role": "user", "content": 'Is "Great kettle!" positive? Reply briefly in JSON.'}]

    results = constrain.generate(
        smollm2(), tokenizer("smollm2"), messages, REVIEW, max_new_tokens=50, **options
    )

    assert_all_valid(results, [REVIEW], 50)


def test_eight_prompts_with_a_schema_each_on_a_real_model():
    schemas = [*BUNDLED.values(), {"type": "integer", "maximum": 9}, {"enum": ["да", "нет"]}]
    prompts = [f"Example {index} in JSON:" for index in range(8)]

    results = constrain.generate(
        smollm2(), tokenizer("smollm2"), prompts, schemas[:8], max_new_tokens=50
    )

    assert_all_valid(results, schemas[:8], 50)


def test_a_real_encoder_decoder_answers_without_braces():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    prompts = ["True or false: ice is cold.", "Is the review 'Awful.' positive or negative?"]
    schemas = [{"type": "boolean"}, {"enum": ["positive", "negative"]}]

    results = constrain.generate(model, tokenizer("flan-t5"), prompts, schemas, max_new_tokens=8)

    assert_all_valid(results, schemas, 8)


@pytest.mark.parametrize("options", [{}, {"prompt_lookup_num_tokens": 4}, {"assistant_model": 1}])
def test_drafts_and_shared_processors_leave_greedy_output_as_it_is(options):
    model, source = tiny_model(SMALL), tokenizer(SMALL)
    prompt = '{"answer": true, "descriptions": "name"}'
    if "assistant_model" in options:
        options = {"assistant_model": tiny_model(SMALL, seed=1)}
    [plain] = constrain.generate(model, source, prompt, REVIEW, max_new_tokens=60)

    [drafted] = constrain.generate(model, source, prompt, REVIEW, max_new_tokens=60, **options)
    inputs = source(prompt, return_tensors="pt")
    processor = constrain.LogitsProcessor(REVIEW, source, max_new_tokens=60, reserve=True)
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=60, **options)

    assert drafted == plain
    assert source.decode(output[0, inputs.input_ids.shape[1] :], True) == plain.text


@pytest.mark.parametrize("do_sample", [False, True])
def test_an_assistant_with_another_tokenizer(do_sample):
    # Uncached, because transformers prunes the head of an assistant that samples.
    assistant = tiny_model.__wrapped__("gpt2")
    options = {"assistant_model": assistant, "assistant_tokenizer": tokenizer("gpt2")}
    model, source = tiny_model("smollm2"), tokenizer("smollm2")
    options |= {"max_new_tokens": 14, "do_sample": do_sample}
    assistant.generation_config.num_assistant_tokens = 3
    torch.manual_seed(0)

    results = constrain.generate(model, source, "Say it", REVIEW, **options)
    inputs = source("Say it", return_tensors="pt")
    processor = constrain.LogitsProcessor(REVIEW, source, max_new_tokens=14, model=model)
    output = model.generate(**inputs, logits_processor=[processor], tokenizer=source, **options)

    assert_all_valid(results, [REVIEW], 14)
    assert_valid(source.decode(output[0, inputs.input_ids.shape[1] :], True), REVIEW)


def slow_contrastive_search(model, prompt, matcher, width, *, limit, alpha, top_k):
    """The definition, one candidate at a time and without a cache."""
    tokens = list(prompt)
    while len(tokens) < len(prompt) + limit and not matcher.is_terminated:
        logits = model(torch.tensor([tokens])).logits[0, -1]
        legal = torch.tensor([bool(matcher.count_valid([token])) for token in range(width)])
        likeliest = logits.masked_fill(~legal, -torch.inf).softmax(0).topk(top_k)
        ranking = {}
        for probability, token in zip(*(each.tolist() for each in likeliest), strict=True):
            output = model(torch.tensor([[*tokens, token]]), output_hidden_states=True)
            states = output.hidden_states[-1][0]
            penalty = torch.cosine_similarity(states[:-1], states[-1:]).max()
            if legal[token]:
                ranking[token] = (1 - alpha) * probability - alpha * penalty
        tokens.append(max(ranking, key=ranking.get))
        assert matcher.accept(tokens[-1])
    return tokens[len(prompt) : len(tokens) - matcher.is_terminated]


def test_contrastive_search_equals_its_definition():
    model, source = tiny_model(SMALL), tokenizer(SMALL)
    grammar = constrain.compile(REVIEW, vocabulary(SMALL))
    prompts = ["name", "오늘 날씨가 좋습니다 answer value"]

    def run(**options):
        results = constrain.generate(
            model, source, prompts, grammar, max_new_tokens=45, canonical_tokens=False, **options
        )
        return [result.token_ids for result in results]

    expected = [
        slow_contrastive_search(
            model,
            source.encode(prompt),
            grammar.matcher(max_tokens=45, reserve=True),
            len(source),
            limit=45,
            alpha=0.6,
            top_k=4,
        )
        for prompt in prompts
    ]
    assert run(penalty_alpha=0.6, top_k=4) == expected != run()
