"""The vLLM processor, inside vLLM's own front end and samplers. run.sh runs this."""

# ruff: noqa: E402

import json
import os
import random
import re

import jsonschema
import pytest

from tests.stacks import PERSON, require, save_small_model

require("vllm", "test-stacks")
if not os.environ.get("TRITON_INTERPRET"):
    pytest.skip("needs the environment that `make test-stacks` sets", allow_module_level=True)

from vllm.config import ModelConfig, VllmConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.engine.input_processor import InputProcessor

import constrain
from constrain.integrations import vllm as integration
from tests.stacks.vllm_engine import Engine

SCHEMA = json.dumps(PERSON)
DOCUMENT = '{"name": "Ann", "age": 30, "tags": ["a", "é"]}'
END, TURN, OTHER = 0, 1, 2


def load(folder):
    config = VllmConfig(
        model_config=ModelConfig(
            model=str(folder),
            max_model_len=80,
            dtype="float32",
            logits_processors=["constrain.integrations.vllm:LogitsProcessor"],
        )
    )
    return config, InputProcessor(config)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return save_small_model(folder), *load(folder)


@pytest.fixture
def tokenizer(model):
    return model[0]


@pytest.fixture
def engine(model):
    return Engine(*model[1:])


@pytest.fixture
def text(tokenizer):
    """The reply as vLLM gives it: without special tokens or the token that stopped it."""

    def decode(request):
        tokens = request.output[:-1] if request.finish_reason == "stop" else request.output
        return tokenizer.decode(tokens, skip_special_tokens=True)

    return decode


def parameters(arguments, **options):
    """Sampling parameters as the HTTP server makes them from a request's body."""
    body = {
        "messages": [{"role": "user", "content": "Hello"}],
        "vllm_xargs": {f"constrain_{name}": value for name, value in arguments.items()},
        "seed": 0,
        **options,
    }
    request = ChatCompletionRequest.model_validate_json(json.dumps(body))
    return request.to_sampling_params(options.get("max_tokens", 40), {})


def assert_person(text):
    jsonschema.validate(json.loads(text), PERSON)


def test_a_valid_reply_is_left_alone(engine, tokenizer, text):
    request = engine.add(SamplingParams(max_tokens=60, extra_args={"constrain_schema": PERSON}))
    request.favourite = [*tokenizer.encode(DOCUMENT), END]
    engine.run()
    assert request.output == request.favourite


def test_options_arrive_over_http(engine, tokenizer, text):
    schema = json.dumps({"properties": {"a": {"const": ""}, "b": {"const": ""}}, "type": "object"})
    wanted = '{"b":"","c":3,"a":""}'
    options = {"whitespace": "compact", "key_order": "any", "exact": True}
    open_object = engine.add(parameters({"schema": schema, **options, "extra_keys": True}))
    closed_object = engine.add(parameters({"schema": schema, **options}))
    open_object.favourite = closed_object.favourite = tokenizer.encode(wanted)
    engine.run()
    assert text(open_object) == wanted
    assert text(closed_object) in ('{"b":"","a":""}', '{"b":""}')


@pytest.mark.parametrize("seed", range(3))
def test_reordering_slot_reuse_preemption_chunks_and_drafts(engine, text, seed):
    choose = random.Random(seed)
    kinds = [{"schema": SCHEMA}, {"regex": "(ab)+c"}, {}, {"choice": ["maybe", "no no"]}] * 2
    kinds[5] = {"grammar": 'start: "ab" start | "abc"'}
    requests = [
        engine.admit(
            parameters(kind, max_tokens=28 if "schema" in kind else 6, seed=seed),
            prompt=choose.choices(range(3, 300), k=choose.randint(1, 20)),
        )
        for kind in kinds
    ]
    waiting, preemptions = list(requests), 0
    while waiting or engine.running:
        while waiting and len(engine.running) < 4:
            engine.schedule(waiting.pop(0))
        batch = choose.sample(engine.running, choose.randint(1, len(engine.running)))
        drafts = {
            request: choose.choices(range(300), k=choose.randint(0, 3))
            for request in batch
            if request.output and request.computed == len(request.tokens) - 1 and seed
        }
        engine.step(batch, drafts=drafts, chunk=12)
        if engine.running and choose.random() < 0.15:
            waiting.append(choose.choice(engine.running))
            engine.remove(waiting[-1])
            preemptions += bool(waiting[-1].output)
    assert preemptions
    for person, pattern, _, choice in (requests[:4], requests[4:]):
        assert_person(text(person))
        assert re.fullmatch("(ab)+c", text(pattern))
        assert text(choice) in ("maybe", "no no")


def test_a_free_request_inherits_nothing_with_its_slot(engine):
    first = engine.add(parameters({"choice": ["yes"]}))
    slot = engine.slot(first)
    engine.step()
    engine.remove(first)
    free = engine.add(parameters({}, max_tokens=2, temperature=0.5))
    assert engine.slot(free) == slot
    engine.add(parameters({"choice": ["no"]}))
    free.favourite = [100, 101]
    engine.run()
    assert free.output == [100, 101]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_draft_is_kept_as_far_as_it_is_valid(engine, tokenizer, text, temperature):
    a, b, c, x = tokenizer.convert_tokens_to_ids(list("ABCX"))
    request = engine.add(parameters({"regex": "(ABC)+"}, temperature=temperature, max_tokens=11))
    request.favourite = [a, b, c, a, b, c, x, b, c, a, b]
    engine.step()
    engine.step(drafts={request: [b, c, a]})
    assert text(request) == "ABCAB"
    request.favourite[5:] = [x, a, b, c, a, b]  # The model and the draft agree on a wrong token.
    engine.step(drafts={request: [x, a, b]})
    assert text(request) == "ABCABC"
    engine.step(drafts={request: [a, -1, -1]})
    assert text(request) == "ABCABCAB"
    engine.step(drafts={request: [c, a, b]})  # Another ABC would pass the limit.
    assert (text(request), request.finish_reason) == ("ABCABCABC", "stop")


def test_the_document_ends_within_max_tokens_and_within_the_context(engine, tokenizer, text):
    limited = engine.add(parameters({"schema": SCHEMA}, max_tokens=27))
    cramped = engine.add(parameters({"schema": SCHEMA}, max_tokens=75), prompt=[40] * 52)
    limited.favourite = cramped.favourite = tokenizer.encode('{"name":"' + "X" * 70)
    engine.run()
    for request, length in ((limited, 27), (cramped, 28)):
        assert len(request.output) <= length
        assert "X" in text(request)
        assert_person(text(request))


def test_a_rambling_string_leaves_room_for_the_later_values(engine, tokenizer, text):
    properties = {"a": {"type": "string"}, "b": {"enum": ["", "YYYYYYYY"]}}
    schema = {"type": "object", "properties": properties, "required": ["a", "b"]}
    arguments = {"schema": json.dumps(schema), "whitespace": "compact"}
    rambling = engine.add(parameters(arguments, max_tokens=50))
    rambling.favourite = tokenizer.encode('{"a":"' + "X" * 70)
    engine.run()
    wanted = json.dumps(json.loads(text(rambling)) | {"b": "YYYYYYYY"}, separators=(",", ":"))
    request = engine.add(parameters(arguments, max_tokens=50))
    request.favourite = tokenizer.encode(wanted)
    engine.run()
    assert text(request) == wanted


@pytest.mark.parametrize("first", ["<tool_call>", "<|other|>"])
@pytest.mark.parametrize("form", ["text", "name", "id"])
def test_a_structural_tag_may_name_the_models_tokens(engine, tokenizer, first, form):
    token = tokenizer.convert_tokens_to_ids(first) if form == "id" else first
    begin = first if form == "text" else {"type": "token", "token": token}
    content = {"type": "json_schema", "json_schema": {"const": [True, None]}}
    tag = json.dumps({"format": {"type": "tag", "begin": begin, "content": content, "end": "."}})
    request = engine.add(parameters({"structural_tag": tag, "whitespace": "compact"}))
    request.favourite = tokenizer.encode(first + "[true, null].")
    engine.run()
    assert tokenizer.decode(request.output[:-1]) == first + "[true,null]."


def test_a_token_that_the_model_lacks_gives_an_empty_reply(engine):
    tag = json.dumps({"format": {"type": "token", "token": "<|absent|>"}})
    request = engine.add(parameters({"structural_tag": tag}))
    engine.run()
    assert request.output == [END]


def test_a_limit_that_fits_no_document_gives_an_empty_reply(engine, text):
    request = engine.add(parameters({"schema": SCHEMA}, max_tokens=3))
    neighbour = engine.add(parameters({"choice": ["yes"]}))
    engine.run()
    assert request.output == [END]
    assert text(neighbour) == "yes"


@pytest.mark.parametrize("stop", [END, TURN, OTHER])
def test_every_stop_id_waits_for_the_end(engine, text, stop):
    options = {"stop_token_ids": [OTHER]} if stop == OTHER else {}
    request = engine.add(parameters({"regex": "[A-Z]{3,9}"}, **options))
    request.favourite = [stop] * 9
    engine.run()
    assert (len(text(request)), request.output[-1]) == (3, stop)


def test_a_stop_id_that_is_text_stays_out_of_the_document(engine, tokenizer, text):
    letter = tokenizer.convert_tokens_to_ids("A")
    stopping = engine.add(parameters({"regex": "[AB]{3}"}, stop_token_ids=[letter]))
    neighbour = engine.add(parameters({"regex": "[AB]{3}"}))
    stopping.favourite = neighbour.favourite = [letter] * 4
    engine.run()
    assert (text(stopping), text(neighbour)) == ("BBB", "AAA")


@pytest.mark.parametrize(
    "bans",
    [{"min_tokens": 6}, {"allowed_token_ids": [100]}, {"bad_words": ["X"]}, {"ignore_eos": True}],
)
def test_the_constraint_outranks_the_requests_bans(engine, text, bans):
    request = engine.add(parameters({"choice": ["XY"]}, max_tokens=8, **bans))
    engine.run()
    assert text(request) == "XY"


def test_bans_hold_while_there_is_another_way(engine, tokenizer, text):
    request = engine.add(parameters({"regex": "[XY]{4}"}, bad_words=["X"]))
    request.favourite = tokenizer.encode("XXXX")
    engine.run()
    assert text(request) == "YYYY"


def test_reasoning_comes_first_and_leaves_room(engine, tokenizer, text):
    arguments = {"schema": SCHEMA, "after": "</think>"}
    brief = engine.add(parameters(arguments))
    endless = engine.add(parameters(arguments))
    choice = engine.add(parameters({"choice": ["yes"], "after": "</think>"}))
    brief.favourite = choice.favourite = tokenizer.encode("Hm}</think>")
    endless.favourite = tokenizer.encode("X" * 40)
    engine.run()
    for request, start in ((brief, "Hm}"), (endless, "XXXX")):
        thought, _, document = text(request).partition("</think>")
        assert thought.startswith(start)
        assert_person(document)
    assert text(choice).partition("</think>")[2].strip() == "yes"


def test_a_token_forced_past_the_mask_ends_only_its_request(engine, tokenizer, text):
    spoiled = engine.admit(parameters({"regex": "A{5}"}))
    spoiled.output = tokenizer.encode("AX")
    engine.schedule(spoiled)
    neighbour = engine.add(parameters({"regex": "A{5}"}))
    engine.run()
    assert spoiled.output[2:] == [END]
    assert text(neighbour) == "AAAAA"


@pytest.mark.parametrize("method", ["fill_mask", "accept"])
def test_an_exception_ends_only_its_request(engine, text, monkeypatch, method):
    def fail(*_):
        raise MemoryError

    class Broken(constrain.Matcher):
        __slots__ = ()

    setattr(Broken, method, fail)
    with monkeypatch.context() as patch:
        patch.setattr("constrain.grammar.matcher.Matcher", Broken)
        broken = engine.add(parameters({"regex": "A{5}"}))
    neighbour = engine.add(parameters({"regex": "A{5}"}))
    engine.run()
    assert broken.output[-1] == END
    assert len(broken.output) <= 2
    assert text(neighbour) == "AAAAA"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"schema": "{"}, {}, "not JSON"),
        ({"schema": '{"type": "text"}'}, {}, "InvalidSchema.*#/type"),
        ({"schema": "false"}, {}, "UnsatisfiableSchema"),
        ({"schema": 3}, {}, "cannot be of type int"),
        ({"regex": r"(a)\1"}, {}, "UnsupportedSchema"),
        ({"regex": "[ab]*a[ab]{15}"}, {}, "LimitExceeded"),
        ({"schema": json.dumps({"title": "x" * 300_000})}, {}, "LimitExceeded"),
        ({"choice": "yes"}, {}, "cannot be of type str"),
        ({"choice": [1, 2]}, {}, "list of strings"),
        ({"choice": []}, {}, "UnsatisfiableSchema"),
        ({"structural_tag": "{}"}, {}, "'format' is missing"),
        ({"shema": SCHEMA}, {}, "constrain_shema is unknown"),
        ({"after": "</think>"}, {}, "exactly one"),
        ({"schema": SCHEMA, "regex": "a"}, {}, "exactly one"),
        ({"schema": SCHEMA, "whitespace": "none"}, {}, "whitespace"),
        ({"regex": "a", "whitespace": "compact"}, {}, "applies only to"),
        ({"regex": "a"}, {"stop": ["a"]}, "stop cannot be combined"),
    ],
)
def test_admission_refuses(engine, arguments, options, message):
    with pytest.raises(VLLMValidationError, match=message):
        engine.admit(parameters(arguments, **options))


@pytest.mark.parametrize(
    "options",
    [{"structured_outputs": StructuredOutputsParams(regex="b")}, {"thinking_token_budget": 5}],
)
def test_admission_refuses_another_feature_that_forces_tokens(options):
    request = SamplingParams(extra_args={"constrain_regex": "a"}, **options)
    with pytest.raises(ValueError, match=next(iter(options))):
        integration.LogitsProcessor.validate_params(request)


def test_a_schema_is_never_read_from_a_path(engine, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(SCHEMA)
    for schema in (str(path), path, json.dumps({"$ref": path.as_uri()})):
        with pytest.raises(VLLMValidationError):
            engine.admit(SamplingParams(extra_args={"constrain_schema": schema}))


def test_a_subclass_sets_the_limits():
    class Patient(integration.LogitsProcessor):
        limits = constrain.Limits()

    Patient.validate_params(parameters({"schema": json.dumps({"title": "x" * 300_000})}))


def test_the_first_token_keeps_its_space_as_in_vllms_detokenizer(tmp_path):
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

    from tests.support.vocabularies import tokenizer as family

    save_small_model(tmp_path)
    tokenizer = family("metaspace-bpe")
    tokenizer.save_pretrained(tmp_path)
    for name in ("config.json", "generation_config.json"):
        settings = json.loads((tmp_path / name).read_text())
        settings |= {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
        (tmp_path / name).write_text(json.dumps(settings))
    engine = Engine(*load(tmp_path))
    prompt, options = tokenizer.encode("a b"), parameters({"choice": ["true"]})
    request = engine.add(options, prompt)
    request.favourite = tokenizer.encode("true", add_special_tokens=False)
    assert tokenizer.convert_ids_to_tokens(request.favourite[0]).startswith("▁")
    engine.run()

    rendered = {"type": "token", "prompt_token_ids": prompt}
    sent = engine.admission.process_inputs("0", rendered, options, ("generate",))
    detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, sent)
    detokenizer.update(request.output, True)
    assert detokenizer.output_text == "true"
