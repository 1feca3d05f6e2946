"""What `generate` takes, what it returns and what it refuses."""

import copy
import json
import pickle

import pydantic
import pytest
import torch
import transformers

import constrain
from constrain.errors import InvalidOutput, InvalidSchema, LimitExceeded, TokenLimitTooSmall
from constrain.generation.inputs.prompts import encode_prompts, list_prompts
from tests.support.models import (
    BUNDLED,
    REVIEW,
    assert_valid,
    tiny_encoder_decoder,
    tiny_gpt2,
    tiny_model,
)
from tests.support.vocabularies import FAMILIES, tokenizer, vocabulary
from tests.support.walks import needed

FAMILY = "metaspace-bpe"
BOOLEAN = {"type": "boolean"}
STRING = {"type": "string"}


def generate(prompts, schema, *, model=None, **options):
    if "max_length" not in options and "generation_config" not in options:
        options.setdefault("max_new_tokens", 48)
    model = model or tiny_model(FAMILY)
    return constrain.generate(model, tokenizer(FAMILY), prompts, schema, **options)


class Script:
    """Makes the model want the characters of `text`, and then EOS."""

    def __init__(self, text):
        source = tokenizer(FAMILY)
        self.tokens = [*source.convert_tokens_to_ids(list(text)), source.eos_token_id]
        self.start = None

    def __call__(self, input_ids, scores):
        self.start = self.start or input_ids.shape[1]
        scores = scores.clone()
        scores[:, self.tokens[min(input_ids.shape[1] - self.start, len(self.tokens) - 1)]] += 100
        return scores


def test_results_come_prompt_by_prompt_with_their_values():
    torch.manual_seed(0)
    results = generate(["name", "value"], [REVIEW, BOOLEAN], do_sample=True, num_return_sequences=3)

    assert [result.prompt_index for result in results] == [0, 0, 0, 1, 1, 1]
    for result in results:
        assert result.value == json.loads(result.text)
        assert vocabulary(FAMILY).decode(result.token_ids) == result.text
    assert generate([], REVIEW) == []


def test_chat_messages_go_through_the_template_and_strings_do_not():
    source = tokenizer("smollm2")
    chat = [{"role": "user", "content": "Hello"}]
    rendered = source.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)

    def run(prompts):
        model = tiny_model("smollm2")
        results = constrain.generate(model, source, prompts, STRING, max_new_tokens=6)
        return [result.text for result in results]

    templated, plain = run([rendered, "Hello"])
    assert run(chat) == [templated] != [plain]
    assert run([chat, "Hello"]) == [templated, plain]


def test_none_is_free_text_as_the_model_alone_would_write_it():
    model, source = tiny_model(FAMILY), tokenizer(FAMILY)
    inputs = source("name", return_tensors="pt")
    alone = model.generate(**inputs, max_new_tokens=48)[0, inputs.input_ids.shape[1] :]

    free, document = generate(["name", "value"], [None, REVIEW])

    assert free.value == free.text == source.decode(alone, skip_special_tokens=True)
    assert generate("name", None) == [free]
    assert_valid(document.text, REVIEW)


def test_a_result_does_not_depend_on_the_rest_of_its_batch():
    prompts = ["name", "오늘 날씨가 좋습니다 answer value", "name"]
    schemas = [REVIEW, BUNDLED["tree"], STRING]
    for options in ({}, {"num_beams": 3}):
        alone = [generate(*pair, **options)[0].text for pair in zip(prompts, schemas, strict=True)]
        assert [result.text for result in generate(prompts, schemas, **options)] == alone


def test_a_python_type_gives_its_instance_and_a_failing_validator_costs_one_row():
    class Verdict(pydantic.BaseModel):
        answer: bool

    class Picky(Verdict):
        @pydantic.field_validator("answer")
        @classmethod
        def refuse(cls, answer):
            raise KeyError("never good enough")

    good, bad = generate(["name", "name"], [Verdict, Picky])

    assert isinstance(good.value, Verdict)
    assert bad.text == good.text
    with pytest.raises(InvalidOutput, match="never good enough"):
        _ = bad.value


def test_compile_options_pass_through_and_extra_keys_are_off_by_default():
    schema = {"type": "object", "properties": {"a": BOOLEAN, "b": BOOLEAN}}

    def follows(text, **options):
        options |= {"logits_processor": [Script(text)], "canonical_tokens": False}
        return generate("name", schema, **options)[0].text == text

    assert not follows('{"c":1}')
    assert follows('{"c":1}', extra_keys=True)
    assert follows('{"b":true,"a":true}')
    assert not follows('{"b":true,"a":true}', key_order="schema")


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 3}])
@pytest.mark.parametrize(
    ("length", "limit", "closed_early"), [(3, 40, False), (30, 20, True), (10, 14, False)]
)
def test_closed_early_says_whether_the_limit_shaped_the_ending(
    length, limit, closed_early, options
):
    text = '"' + "a" * length + '"'

    [result] = generate(
        "name", STRING, max_new_tokens=limit, logits_processor=[Script(text)], **options
    )

    assert result.closed_early is closed_early
    assert (result.text != text) is closed_early


def test_a_limit_that_only_bans_what_the_model_did_not_want_is_not_reported():
    schema = {"enum": [1, "x" * 60]}

    def run(text):
        return generate("name", schema, max_new_tokens=10, logits_processor=[Script(text)])[0]

    assert (run("1").value, run("1").closed_early) == (1, False)
    assert (run('"xxx').value, run('"xxx').closed_early) == (1, True)


@pytest.mark.parametrize("name", BUNDLED)
def test_the_smallest_limit_is_enough_and_one_less_raises_before_the_model_runs(name):
    grammar = constrain.compile(BUNDLED[name], vocabulary(FAMILY))
    limit = needed(grammar)

    [result] = generate("name", grammar, max_new_tokens=limit)
    assert_valid(result.text, BUNDLED[name])
    assert result.closed_early

    with pytest.raises(TokenLimitTooSmall) as raised:
        generate("name", grammar, max_new_tokens=limit - 1, logits_processor=[pytest.fail])
    assert raised.value.needed == limit


def test_the_limit_comes_from_max_length_or_a_generation_config():
    endless = [Script('"' + "a" * 99)]
    prompt_length = len(tokenizer(FAMILY).encode("name"))
    config = transformers.GenerationConfig(max_new_tokens=9)

    [by_length] = generate("name", STRING, max_length=prompt_length + 7, logits_processor=endless)
    [by_config] = generate("name", STRING, generation_config=config, logits_processor=endless)

    assert (len(by_length.token_ids), by_length.error) == (7, None)
    assert (len(by_config.token_ids), by_config.error) == (9, None)
    with pytest.raises(LimitExceeded, match="max_length is 2"):
        generate("name value name", STRING, max_length=2)


def test_a_prompt_near_the_context_size_shortens_only_its_own_answer():
    model = tiny_gpt2(FAMILY, context=40)
    long, short = "!" * 29, "!"
    lengths = [len(tokenizer(FAMILY).encode(prompt)) for prompt in (long, short)]
    digits = constrain.compile_regex("[!?]{5,}", vocabulary(FAMILY))

    results = generate([long, short], digits, model=model, max_new_tokens=25, min_new_tokens=9)
    assert [result.error for result in results] == [None, None]
    assert len(results[0].token_ids) <= 40 - lengths[0]

    twenty = constrain.compile_regex("[!?]{20}", vocabulary(FAMILY))
    assert len(generate([long, short], [digits, twenty], model=model)[1].text) == 20
    with pytest.raises(LimitExceeded, match="prompt 1 has 51 tokens.*context of 40"):
        generate([short, "!" * 50], BOOLEAN, model=model)
    with pytest.raises(LimitExceeded, match="context of 128"):
        generate("!" * 200, BOOLEAN, model=tiny_encoder_decoder(FAMILY))


def test_a_decoder_prompt_is_not_part_of_the_document():
    prefix = torch.tensor([tokenizer(FAMILY).encode("name")])
    [result] = generate(
        "name", REVIEW, model=tiny_encoder_decoder(FAMILY), decoder_input_ids=prefix
    )
    assert_valid(result.text, REVIEW)


@pytest.mark.parametrize("do_sample", [False, True])
def test_dead_and_duplicate_beams_are_dropped(do_sample):
    torch.manual_seed(0)
    grammar = constrain.compile_choice(["!", "?"], vocabulary(FAMILY))

    results = generate("name", grammar, num_beams=12, num_return_sequences=12, do_sample=do_sample)

    assert {result.value for result in results} == {"!", "?"}
    assert len({tuple(result.token_ids) for result in results}) == len(results) < 12


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}])
def test_max_time_gives_an_error_not_a_fragment(options):
    [result] = generate("name", REVIEW, max_time=0.0, **options)

    assert isinstance(result.error, InvalidOutput)
    with pytest.raises(InvalidOutput, match="max_time"):
        _ = result.value


def test_a_stop_string_costs_only_its_row():
    stopped, whole = generate(["name", "name"], [REVIEW, BOOLEAN], stop_strings=["answer"])

    assert stopped.error is not None
    assert whole.value in (True, False)


def test_every_eos_ends_the_document_and_padded_logits_are_banned():
    source = tokenizer(FAMILY)
    model = tiny_model(FAMILY, extra_logits=77)
    other_eos = source.convert_tokens_to_ids("<unused0>")
    bias = [[[other_eos], 50.0], [[len(source) + 5], 99.0]]

    for banned in (other_eos, source.eos_token_id):
        streamer = Collector()
        options = {"eos_token_id": other_eos, "sequence_bias": bias, "suppress_tokens": [banned]}
        [result] = generate("name", BOOLEAN, model=model, streamer=streamer, **options)
        assert result.value in (True, False)
        assert {streamer.chunks[-1][0], banned} == {other_eos, source.eos_token_id}


class Collector(transformers.generation.BaseStreamer):
    def __init__(self):
        self.chunks, self.ended = [], False

    def put(self, value):
        self.chunks.append(value.flatten().tolist())

    def end(self):
        self.ended = True


@pytest.mark.parametrize(
    "options", [{}, {"penalty_alpha": 0.5, "top_k": 3}, {"prompt_lookup_num_tokens": 3}]
)
def test_a_streamer_sees_the_document(options):
    streamer = Collector()
    [result] = generate("name", REVIEW, streamer=streamer, **options)

    assert streamer.ended
    assert vocabulary(FAMILY).decode(sum(streamer.chunks[1:], [])) == result.text


@pytest.mark.parametrize(
    "options",
    [
        {"cache_implementation": "paged"},
        {"custom_generate": "somewhere/else"},
        {"token_healing": True},
        {"dola_layers": "high"},
        {"num_beam_groups": 2, "num_beams": 2},
        {"force_words_ids": [[5]]},
        {"max_new_tokens": -1},
        {"max_new_tokens": 2.5},
    ],
)
def test_options_that_cannot_work_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        generate("name", REVIEW, **options)


@pytest.mark.parametrize(
    ("prompts", "schema", "kind", "message"),
    [
        (["a", "b"], [REVIEW], ValueError, "2 prompts, but 1 schemas"),
        (["a", 7], REVIEW, TypeError, "prompt 1 is neither"),
        (None, REVIEW, TypeError, "prompts must be"),
        ([{"content": "a"}], REVIEW, ValueError, "without a role"),
        (["a", "\ud800"], REVIEW, ValueError, "prompt 1 has a lone surrogate"),
        (["a", "b"], [REVIEW, {"type": "thing"}], InvalidSchema, "schema of prompt 1"),
    ],
)
def test_bad_input_is_named(prompts, schema, kind, message):
    with pytest.raises(kind, match=message):
        generate(prompts, schema)


def test_a_tokenizer_from_another_model_is_named():
    with pytest.raises(ValueError, match="the model's own"):
        constrain.generate(tiny_model(FAMILY), tokenizer("gpt2"), "Hello", BOOLEAN)


def test_the_tokenizer_and_the_model_are_left_as_they_were():
    source, model = copy.deepcopy(tokenizer(FAMILY)), tiny_model(FAMILY)
    source.pad_token = None
    source.backend_tokenizer.enable_truncation(4)
    source.backend_tokenizer.enable_padding(length=9)
    prompts = ["name", "오늘 날씨가 좋습니다 answer value name value"]

    def state():
        settings = source.backend_tokenizer.to_str(), source.pad_token, source.padding_side
        return settings, model.generation_config.to_dict(), model.config.to_dict()

    before = state()
    results = constrain.generate(model, source, prompts, REVIEW, max_new_tokens=48)

    assert state() == before
    assert results == generate(prompts, REVIEW)


@pytest.mark.parametrize("family", FAMILIES)
def test_prompts_are_encoded_as_the_tokenizer_would(family):
    source = tokenizer(family)
    prompts = ["name", '東京の天気 {"이름": true}']
    encoded = [prompt.tokens for prompt in encode_prompts(source, prompts)]
    assert encoded == [source.encode(prompt) for prompt in prompts]


def test_a_prompt_gets_one_bos_even_if_it_is_empty_or_has_its_own():
    source = copy.deepcopy(tokenizer("sentencepiece"))
    source.add_bos_token = True
    for prompt in encode_prompts(source, ["", "Hello", "<s>Hello"]):
        assert prompt.tokens.count(source.bos_token_id) == 1


def test_an_error_knows_its_prompt():
    with pytest.raises(TypeError, match="^prompt 1 is neither") as caught:
        list_prompts(["a", 7])
    [message] = pickle.loads(pickle.dumps(caught.value)).args
    assert message.prompt_index == 1
    assert message.calling_it("line 9").startswith("line 9 is neither")
