"""Both real servers with constrain as their backend, as an unchanged `openai` client sees them."""

# ruff: noqa: E402

import ast
import functools
import json
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.stacks import PERSON, SMOLLM2, require

require("vllm", "test-stacks")

import jsonschema
import openai

from tests.stacks.cases import AUTOMATIC_CALL, CASES, Outline, document, response_format
from tests.stacks.live import running, streamed, together

GENEROUS = 64
EOS = 2
ROOT = Path(__file__).parents[2]
REVIEW = json.loads((ROOT / "grammars/review.json").read_text("utf-8"))
REVIEWS = [
    "Отличный магазин, доставили быстро, всё работает.",
    "Чайник сломался через два дня, деньги не вернули.",
    "Ноутбук хороший, но батарея садится за три часа.",
    "Курьер опоздал, коробка помята, больше не закажу.",
    "Пользуюсь полгода — ни одной жалобы, «пять звёзд»!",
]
QUESTION = [{"role": "user", "content": "Tell a story."}]
THINKING = {"chat_template_kwargs": {"thinking": True}}
# SGLang's parser reasons when a request asks. The one of vLLM's that needs no special tokens
# always does, so it gets a server of its own, in which the model also drafts for itself.
VLLM_REASONING = [
    *("--reasoning-parser", "olmo3"),
    *("--logits-processors", "constrain.integrations.vllm:LogitsProcessor"),
    "--speculative-config",
    json.dumps({"method": "draft_model", "model": SMOLLM2, "num_speculative_tokens": 3}),
]


@pytest.fixture
def server(request, servers):
    arguments = VLLM_REASONING if request.param == "reasoning" else []
    return servers("sglang" if request.param == "sglang" else "vllm", *arguments)


@pytest.fixture(scope="module")
def servers():
    """One runs at a time. conftest.py orders the tests so that each starts once."""
    with ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def start(*arguments):
            stack.close()
            return stack.enter_context(running(*arguments))

        yield start


def on(*names):
    return pytest.mark.parametrize("server", names, indirect=True)


def reasoning_of(message):
    return message.model_extra.get("reasoning") or message.model_extra.get("reasoning_content")


@on("vllm", "sglang")
@pytest.mark.parametrize("spare", [0, 5, GENEROUS])
def test_every_kind_is_valid_down_to_the_least_limit(server, spare):
    def check(name):
        request, judge = CASES[name]
        limit = min(server.least_limit(**request) + spare, GENEROUS)
        reply = server.chat(**request, max_tokens=limit, n=2)
        assert len(reply.choices) == 2
        for choice in reply.choices:
            judge(choice.message)

    together(check, CASES)


@on("vllm", "sglang")
def test_streams_are_valid(server):
    def check(job):
        (request, judge), spare = job
        limit = server.least_limit(**request) + spare
        judge(streamed(server.chat(**request, max_tokens=limit, stream=True)))

    kinds = [CASES[name] for name in ("person", "Lark", "required call", "named call")]
    together(check, [(case, spare) for case in kinds for spare in (0, 20)])


@on("vllm", "sglang")
def test_an_automatic_call_is_valid_or_not_begun(server):
    request, judge = AUTOMATIC_CALL
    least = server.least_limit(**CASES["required call"].request)
    roomy, tight, too_tight, stream = together(
        lambda options: server.chat(**request, **options),
        [
            *({"max_tokens": limit} for limit in (GENEROUS, least + 6, 12)),
            {"max_tokens": GENEROUS, "stream": True},
        ],
    )
    for message in (roomy.choices[0].message, tight.choices[0].message, streamed(stream)):
        judge(message)
    assert not too_tight.choices[0].message.tool_calls
    assert "<tool_call>" not in too_tight.choices[0].message.content


@on("vllm", "sglang")
def test_a_stop_string_ends_free_text_beside_tools_but_no_call(server):
    request, judge = AUTOMATIC_CALL
    prose = {**request, "prompt": "Describe a cat."}
    whole, cut, stream, call = together(
        lambda options: server.chat(
            **options, max_tokens=GENEROUS if "," in options["stop"] else 9
        ),
        [
            {**prose, "stop": ["~"]},
            {**prose, "stop": [" cat"]},
            {**prose, "stop": [" cat"], "stream": True},
            {**request, "stop": [",", "}"]},
        ],
    )
    before, found, _ = whole.choices[0].message.content.partition(" cat")
    assert found
    assert (whole.choices[0].finish_reason, cut.choices[0].finish_reason) == ("length", "stop")
    assert cut.choices[0].message.content == streamed(stream).content == before
    judge(call.choices[0].message)


@on("vllm", "sglang")
def test_a_document_that_ends_at_the_limit_is_kept_by_parse(server):
    least = server.least_limit(**CASES["recursive model"].request)
    reply = server.client.chat.completions.parse(
        model=SMOLLM2, messages=QUESTION, response_format=Outline, max_tokens=least
    )
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (least, "stop")
    assert isinstance(reply.choices[0].message.parsed, Outline)


@on("vllm", "sglang")
def test_no_route_drops_a_constraint(server):
    form = response_format(PERSON)
    for route, body in {
        "/v1/responses": {"input": "A cat", "response_format": form},
        "/v1/messages": {"messages": QUESTION, "max_tokens": 5, "output_format": form},
        "/v1/completions": {"prompt": "A cat", "grammar": 'root ::= "a"'},
    }.items():
        with pytest.raises(openai.BadRequestError, match="would ignore the constraint"):
            server.post(route, **body)
    tag = CASES["structural tag"]
    fields = [{"guided_json_object": True}, {"structural_tag": tag.request["response_format"]}]
    if server.stack == "sglang":
        for extra in [*fields, {"guided_json": PERSON}, {"regex": ""}]:
            assert "would ignore" in server.refusal(extra=extra)
        return
    replies = together(lambda extra: server.chat(extra=extra, max_tokens=32), fields)
    for case, reply in zip([CASES["any object"], tag], replies, strict=True):
        case.judge(reply.choices[0].message)
    anything = {"format": {"type": "json_schema", "schema": {}}}
    reply = server.post("/v1/messages", messages=QUESTION, max_tokens=5, output_config=anything)
    json.loads(reply["content"][0]["text"])


@on("reasoning")
def test_a_raw_prompt_is_answered_at_once(server):
    extra = {"structured_outputs": {"choice": ["yes", "no"]}}
    reply = server.client.completions.create(
        model=SMOLLM2, prompt="Is it?", max_tokens=500, extra_body=extra
    )
    assert reply.choices[0].text in ("yes", "no")


@on("vllm", "sglang")
def test_the_clients_own_parser_takes_a_recursive_model(server):
    reply = server.client.chat.completions.parse(
        model=SMOLLM2,
        messages=[{"role": "user", "content": 'Repeat: {"title": "Cats", "sections": []}'}],
        response_format=Outline,
        temperature=0,
        max_tokens=GENEROUS,
    )
    assert isinstance(reply.choices[0].message.parsed, Outline)


@on("vllm", "sglang")
@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_cannot_be_met_gets_a_400_and_the_next_is_served(server, stream):
    for reason, options in {
        "UnsatisfiableSchema": document({"type": "integer", "minimum": 2, "maximum": 1}).request,
        "UnsupportedSchema": {"extra": {"regex": r"(a)\1"}},
        "InvalidSchema": document({"$ref": "#/$defs/absent"}).request,
        "'a' is not defined": {"extra": {"grammar": "root ::= a"}},
        "but the limit is 3": {**CASES["person"].request, "max_tokens": 3},
        "would ignore the constraint": {"extra": {"json_schema": PERSON}},
    }.items():
        assert reason in server.refusal(**options, stream=stream)
    assert "limit is 3" in server.refusal(
        **CASES["person"].request, max_tokens=3, n=2, stream=stream
    )
    request, judge = CASES["choice"]
    judge(server.chat(**request).choices[0].message)  # It has no limit but the context.


@on("vllm", "sglang")
def test_other_settings_do_not_break_a_document(server):
    request, judge = CASES["person"]

    def check(options):
        judge(server.chat(**request, **options, max_tokens=30).choices[0].message)

    settings = [
        {"stop": ['"', "}"]},
        {"extra": {"ignore_eos": True}, "logit_bias": {ord('"') - 16: 5}},
        {"extra": {"stop_token_ids": [1]}, "logit_bias": {1: 100}},
        {"logit_bias": {EOS: 100}},
        {"logprobs": True, "frequency_penalty": 2, "temperature": 2},
    ]
    if server.stack == "vllm":
        settings.append({"extra": {"min_tokens": 30}})
    together(check, settings)


@on("vllm", "sglang")
def test_the_end_of_the_context_is_a_limit(server):
    request, judge = document({"type": "string", "minLength": 1}, "Tell a story." + " a" * 975)
    reply = server.chat(**request, logit_bias={ord("a") - 16: 100})
    judge(reply.choices[0].message)
    assert reply.choices[0].message.content.count("a") > 5


@on("vllm", "sglang")
def test_the_caller_is_told_when_the_limit_had_a_say(server):
    def is_told(request):
        extra = {"return_meta_info": True} if server.stack == "sglang" else {}
        fields = server.chat(**request, extra=extra).choices[0].model_extra
        if server.stack == "vllm":
            return fields["stop_reason"] == "token_limit"
        return any(fields["meta_info"].get("token_limit", ()))

    tight = {**CASES["person"].request, "max_tokens": 24}
    roomy = {**document({"const": "cat"}).request, "max_tokens": 500}
    assert together(is_told, [tight, roomy]) == [True, False]


@on("sglang", "reasoning")
def test_a_document_follows_reasoning(server):
    def check(job):
        name, spare, options = job
        request, judge = CASES[name]
        request = {**request, "extra": request.get("extra", {}) | THINKING}
        limit = server.least_limit(**request) + spare
        reply = server.chat(**request, **options, max_tokens=limit)
        if options.get("stream"):
            judge(streamed(reply))
        else:
            judge(reply.choices[0].message)
            # A call may begin at once, which SGLang's parser takes as the end of reasoning.
            assert reasoning_of(reply.choices[0].message) or not spare or "call" in name

    jobs = [
        (name, spare, {})
        for name in ("person", "choice", "GBNF", "required call")
        for spare in (0, 16)
    ]
    jobs += [("person", 16, {"logit_bias": {EOS: 100}}), ("person", 16, {"stream": True})]
    together(check, jobs)


@on("reasoning")
def test_the_logits_processor_works_beside_the_plugin(server):
    def ask(arguments):
        extra = {"vllm_xargs": {f"constrain_{name}": value for name, value in arguments.items()}}
        return server.chat(extra=extra, max_tokens=26).choices[0].message.content

    person, choice = together(ask, [{"schema": json.dumps(PERSON)}, {"choice": ["yes", "no"]}])
    jsonschema.validate(json.loads(person), PERSON)
    assert choice in ("yes", "no")
    assert "not JSON" in server.refusal(extra={"vllm_xargs": {"constrain_schema": "{"}})


@on("vllm")
def test_options_are_honoured_or_refused(server):
    schema = {"const": {"a": [1, 2]}}
    options = {
        "json": schema,
        "disable_any_whitespace": True,
        "disable_additional_properties": True,
    }
    reply = server.chat(extra={"structured_outputs": options}, logit_bias={216: 100}, max_tokens=60)
    assert json.loads(reply.choices[0].message.content) == schema["const"]
    assert " " not in reply.choices[0].message.content

    repetition = {"max_pattern_size": 2, "min_count": 2}
    for reason, extra in {
        "whitespace_pattern": {"structured_outputs": {"json": schema, "whitespace_pattern": " *"}},
        "beam search": {"regex": "a", "use_beam_search": True},
        "repetition_detection": {"regex": "a", "repetition_detection": repetition},
        "another constraint": {"regex": "a", "guided_regex": "b"},
        "valid string": {"guided_regex": 5},
        "--logits-processors": {"vllm_xargs": {"constrain_regex": "a"}},
    }.items():
        assert reason in server.refusal(extra=extra, max_tokens=5)


@on("vllm")
def test_the_other_routes(server):
    schema = CASES["unique items"].request["response_format"]["json_schema"]["schema"]
    options = {"model": SMOLLM2, "prompt": "Letters:"}
    options["extra_body"] = {"response_format": response_format(schema)}
    completion = server.client.completions.create(**options, max_tokens=16)
    jsonschema.validate(json.loads(completion.choices[0].text), schema)
    with pytest.raises(openai.BadRequestError, match="the limit is 2"):
        server.client.completions.create(**options, max_tokens=2, stream=True)

    respond = functools.partial(
        server.client.responses.create,
        model=SMOLLM2,
        input="Name four letters.",
        text={"format": {"type": "json_schema", "name": "letters", "schema": schema}},
    )
    jsonschema.validate(json.loads(respond(max_output_tokens=16).output_text), schema)
    events = list(respond(max_output_tokens=16, stream=True))
    assert events[0].type == "response.created"
    parts = [event.delta for event in events if event.type == "response.output_text.delta"]
    jsonschema.validate(json.loads("".join(parts)), schema)
    with pytest.raises(openai.BadRequestError, match="the limit is 2"):
        respond(max_output_tokens=2, stream=True)


@on("vllm")
def test_a_batch_of_chats_takes_the_guided_fields(server):
    body = {"messages": [QUESTION, QUESTION], "guided_regex": "[0-9]{3}", "max_tokens": 4}
    choices = server.post("/v1/chat/completions/batch", **body)["choices"]
    assert [choice["message"]["content"].isdigit() for choice in choices] == [True, True]
    with pytest.raises(openai.BadRequestError, match="another constraint"):
        server.post("/v1/chat/completions/batch", **body, response_format={"type": "json_object"})


@on("vllm")
def test_the_messages_route(server):
    schema = {"enum": ["a", "a very long and winding sentence that goes on and on and on"]}
    ask = functools.partial(
        server.post,
        "/v1/messages",
        messages=QUESTION,
        output_config={"format": {"type": "json_schema", "schema": schema}},
        temperature=0,
    )
    reply = ask(max_tokens=9)
    assert json.loads(reply["content"][0]["text"]) == "a"
    assert reply["stop_reason"] == "end_turn"
    assert '"stop_reason":"end_turn"' in ask(max_tokens=9, stream=True)
    with pytest.raises(openai.BadRequestError, match="the limit is 1"):
        ask(max_tokens=1, stream=True)


@on("sglang")
def test_the_ollama_routes_refuse_the_format_that_they_would_drop(server):
    for route, body in {"chat": {"messages": QUESTION}, "generate": {"prompt": "A cat"}}.items():
        ask = functools.partial(server.post, f"/api/{route}", **body, options={"num_predict": 2})
        assert ask(stream=False)["done"]
        with pytest.raises(openai.BadRequestError, match="use response_format"):
            ask(format="json")


@on("vllm", "sglang")
def test_the_example_client(server, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["vllm_client.py", str(server.client.base_url)])
    example = runpy.run_path(str(ROOT / "examples/vllm_client.py"))
    jsonschema.validate(ast.literal_eval(capsys.readouterr().out), example["schema"])


@on("vllm")
def test_five_reviews_at_once_twenty_times_over(server):
    def check(job):
        seed, review = job
        # Clients written for an older vLLM send the schema as `guided_json`.
        field = {"extra": {"guided_json": REVIEW}} if seed % 2 else document(REVIEW).request
        prompt = f"Положительный ли это отзыв? Ответь в JSON и обоснуй.\n\n{review}"
        reply = server.chat(**{**field, "prompt": prompt}, seed=seed, max_tokens=32)
        jsonschema.validate(json.loads(reply.choices[0].message.content), REVIEW)

    for first_seed in range(0, 100, 5):
        together(check, enumerate(REVIEWS, first_seed))
