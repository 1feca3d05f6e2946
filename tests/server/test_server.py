"""Chat completions from a real server."""

import copy
import decimal
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pydantic
import pytest
import transformers

import constrain
from benchmarks.server_load import metric
from constrain.cli.models import vocabulary_of
from constrain.cli.stress import Verdict, make_requests, run
from constrain.cli.stress.server import RemoteServer as StressedServer
from tests.support.models import BUNDLED, REVIEW, assert_valid, tiny_encoder_decoder, tiny_model
from tests.support.serving import (
    HELLO,
    TEMPLATE,
    TOOLS,
    WEATHER,
    ask,
    held,
    outcome,
    post,
    serving,
    text_of,
    token,
    wait_for_admitted,
)
from tests.support.vocabularies import tokenizer

BOOLEAN = {"type": "json_schema", "json_schema": {"type": "boolean"}}
TAG = {"type": "structural_tag", "format": {"begin": "<a>", "content": BOOLEAN, "end": "</a>"}}


@pytest.fixture(scope="module")
def client():
    with serving() as client:
        yield client


@pytest.fixture(scope="module")
def byte_client():
    """Its tokens split characters."""
    with serving("smollm2", chat_template=None) as client:
        yield client


@pytest.mark.parametrize("parameters", [[], {"type": "OBJECT", "properties": [], "required": None}])
def test_a_tool_without_parameters_as_other_languages_write_it(client, parameters):
    tools = [{"type": "function", "function": {"name": "clock", "parameters": parameters}}]
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 100}
    [call] = ask(client, tools=tools, **fields).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {}


def test_a_client_gets_the_warnings_every_time(client):
    fields = {"guided_json": {"type": "BOOLEAN"}, "n": 2}
    expected = ["the type 'BOOLEAN' is read as 'boolean' (at #/type)"]
    assert ask(client, **fields).warnings == ask(client, **fields).warnings == expected
    first, *later = ask(client, stream=True, **fields)
    assert first.warnings == expected
    assert not any(hasattr(chunk, "warnings") for chunk in later)
    assert not hasattr(ask(client, guided_json={"type": "boolean"}), "warnings")


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_json": REVIEW},
        {"guided_json": json.dumps(REVIEW)},
        {"structured_outputs": {"json": REVIEW}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": REVIEW}}},
        {"guided_json": REVIEW, "response_format": {"type": "text"}, "guided_regex": None},
        {"guided_json": REVIEW, "tools": TOOLS, "tool_choice": "none"},
        {"guided_json": REVIEW, "response_format": {"type": "json_object"}, "stop": ['"', "}"]},
        {"response_format": {"type": "json_object", "schema": REVIEW}},
        {"guided_json": REVIEW, "verbosity": "low", "prediction": {}, "prompt_cache_options": {}},
        {"guided_json": REVIEW, "logprobs": False, "user": "someone", "stop": None},
    ],
)
def test_every_way_to_give_a_schema(client, fields):
    assert_valid(text_of(client, **fields), REVIEW)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_regex": r" \d{3}-[a-f]+ "}, r" \d{3}-[a-f]+ "),
        ({"structured_outputs": {"regex": r"\d{3}"}}, r"\d{3}"),
        ({"guided_grammar": 'root ::= "(" root ")" | [0-9]'}, r"\(*\d\)*"),
        ({"structured_outputs": {"grammar": 'start: "a" start | /[0-9]/'}}, r"a*\d"),
        ({"response_format": TAG}, "<a>(true|false)</a>"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, "<a>(true|false)</a>"),
        (
            {
                "response_format": {
                    "type": "structural_tag",
                    "format": {"type": "json_schema", "json_schema": {"const": [1, {"a": 2}]}},
                },
                "structured_outputs": {"disable_any_whitespace": True},
            },
            r'\[1,\{"a":2\}\]',
        ),
        (
            {
                "guided_json": {"properties": {"a": {"const": 1}, "b": {"const": 2}}}
                | {"type": "object", "minProperties": 2},
                "key_order": "schema",
            },
            r'(?s) ?\{\s*"a".*"b".*',
        ),
        ({"guided_choice": ["긍정", "부정"]}, "긍정|부정"),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes|no"),
        ({"response_format": {"type": "json_object"}}, r"(?s) ?\{.*\}"),
        ({"structured_outputs": {"json_object": True}}, r"(?s) ?\{.*\}"),
        (
            {"structured_outputs": {"json": REVIEW, "disable_any_whitespace": True}},
            r'\{"answer":(true|false),"descriptions":".*"\}',
        ),
    ],
)
def test_other_constraints(client, fields, pattern):
    assert re.fullmatch(pattern, outcome(client, **fields).message.content)


def test_there_are_no_extra_keys_by_default(client):
    schema = {"type": "object", "properties": {"a": {"type": "null"}}}
    choices = ask(client, guided_json=schema, n=8, logit_bias={token(","): 100}).choices
    assert all(json.loads(choice.message.content).keys() <= {"a"} for choice in choices)


def test_parse_gives_a_pydantic_instance(client):
    class Verdict(pydantic.BaseModel):
        good: bool
        why: str = pydantic.Field(max_length=5)

    completion = client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Verdict, seed=0
    )
    assert isinstance(completion.choices[0].message.parsed, Verdict)


def test_the_finish_reason_says_whether_the_limit_shaped_the_reply(client):
    rambling = {"logit_bias": {token("x"): 100}}
    shaped = outcome(client, guided_json=REVIEW, **rambling)
    assert_valid(shaped.message.content, REVIEW)
    assert shaped.finish_reason == outcome(client, **rambling).finish_reason == "length"
    assert shaped.forced == ["/descriptions"]
    assert outcome(client, guided_choice=["yes"]).finish_reason == "stop"
    assert outcome(client, guided_choice=["y", "n"], max_tokens=1).finish_reason == "stop"
    with serving(forced_finish_reason="stop") as lenient:
        shaped = outcome(lenient, guided_json=REVIEW, **rambling)
        assert (shaped.finish_reason, shaped.forced) == ("stop", ["/descriptions"])
        assert outcome(lenient, **rambling).finish_reason == "length"

    # The limit rules out the model's choice, and the other ends with tokens to spare.
    diverted = ask(client, guided_choice=["x" * 60, "y"], **rambling)
    assert diverted.usage.completion_tokens < 5
    assert (diverted.choices[0].message.content, diverted.choices[0].finish_reason) == (
        "y",
        "length",
    )


def test_a_stream_never_splits_a_character(byte_client):
    fields = {"guided_regex": "[🎉語種이름]{6}"}
    content = outcome(byte_client, **fields).message.content
    assert re.fullmatch(fields["guided_regex"], content)
    assert ask(byte_client, **fields).usage.completion_tokens > 12
    lead_byte = {token("ð", "smollm2"): 100}
    assert "\ufffd" not in outcome(byte_client, max_tokens=7, logit_bias=lead_byte).message.content


def test_usage_and_several_choices(client):
    fields = {"n": 3, "max_tokens": None, "max_completion_tokens": 6, "guided_regex": "[a-z]{6,}"}
    whole = ask(client, **fields)
    *chunks, last = ask(client, stream=True, stream_options={"include_usage": True}, **fields)

    texts = ["", "", ""]
    for chunk in chunks:
        texts[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert texts == [choice.message.content for choice in whole.choices]
    assert len(set(texts)) == 3
    assert (last.choices, last.usage) == ([], whole.usage)
    prompt = tokenizer("metaspace-bpe").encode("user: Hello\nassistant:", add_special_tokens=False)
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), 18)


def test_a_stop_string_ends_free_text(client):
    text = text_of(client)
    stop = text[10:14]
    choice = outcome(client, stop=[stop, text[2:5] + "\0"])
    assert (choice.message.content, choice.finish_reason) == (text[: text.index(stop)], "stop")


def test_sampling_settings(client):
    greedy = text_of(client, temperature=0)
    for narrowest in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-30}):
        assert text_of(client, **narrowest) == greedy
    assert len({greedy, *(text_of(client, seed=seed) for seed in (0, -1, 2**70 + 1, None))}) == 5
    for name in ("presence_penalty", "frequency_penalty", "repetition_penalty"):
        assert text_of(client, temperature=0, **{name: 2}) != greedy


def test_greedy_text_is_that_of_generate(client):
    model, source = tiny_model("metaspace-bpe", context=2048), tokenizer("metaspace-bpe")
    prompt = source("user: Hello\nassistant:", add_special_tokens=False, return_tensors="pt")
    known = vocabulary_of(model, source)
    textless = [each for each in range(known.size) if not known.decode([each, each])]
    banned = sorted({*textless} - {*known.eos})
    output = model.generate(**prompt, max_new_tokens=8, suppress_tokens=banned)
    expected = known.decode(output[0, prompt.input_ids.shape[1] :])
    assert text_of(client, temperature=0, max_tokens=8) == expected


def test_requests_share_batches_and_get_what_they_get_alone():
    """The small cache evicts requests, and resumes them."""
    requests = [
        {"guided_json": REVIEW, "seed": 1, "max_tokens": 70},
        {"guided_json": WEATHER, "temperature": 0},
        {"guided_regex": "[a-z]{60}", "top_k": 5, "max_tokens": 70},
        {"guided_regex": "[0-9]{60}", "top_p": 0.7, "temperature": 2, "max_tokens": 70},
        {"frequency_penalty": 1},
    ]
    model = tiny_model("metaspace-bpe", context=2048)
    with serving(cache_tokens=160) as client, ThreadPoolExecutor(5) as pool:
        with held(model):
            together = pool.map(lambda fields: text_of(client, **fields), requests)
            wait_for_admitted(client, 5)
        together = list(together)
        rows = metric(client, "constrain_batch_rows_sum")
        assert rows > 1.5 * metric(client, "constrain_batch_rows_count")
        assert together == [text_of(client, **fields) for fields in requests]


@pytest.mark.parametrize("call_format", ["hermes", "llama3", "mistral", "harmony"])
def test_tool_calls(call_format):
    named = {"type": "function", "function": {"name": "weather"}}
    fields = {"tools": TOOLS, "max_tokens": 250, "parallel_tool_calls": False}
    with serving(call_format=call_format) as client:
        choice = outcome(client, tool_choice=named, **fields)
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert call.function.name == "weather"
        assert_valid(call.function.arguments, WEATHER)

        parts = [{"type": "text", "text": "Sunny"}]
        result = {"role": "tool", "tool_call_id": call.id, "content": parts}
        answer = client.chat.completions.create(
            model="tiny", messages=[*HELLO, choice.message, result], tools=TOOLS, max_tokens=60
        )
        assert answer.choices[0].finish_reason


def test_tool_choices(client):
    fields = {"tools": TOOLS, "max_tokens": 80}
    assert outcome(client, tool_choice="required", **fields).message.tool_calls
    assert not outcome(client, tool_choice="none", tools=TOOLS, max_tokens=5).message.tool_calls
    assert outcome(client, tools=TOOLS, max_tokens=20).message.content
    for opening, is_call in (("<", True), ("{", False)):
        bias = {token(opening): 100}
        message = outcome(client, guided_json=WEATHER, logit_bias=bias, **fields).message
        assert bool(message.tool_calls) == is_call != bool(message.content)
    assert_valid(message.content, WEATHER)


def test_allowed_tools_and_stops_beside_tools(client):
    listed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "clock"}}]}
    tools = [one | {"cache_control": {"type": "ephemeral"}} for one in TOOLS]
    choice = {"type": "allowed_tools", "allowed_tools": listed}
    reply = ask(client, tools=tools, tool_choice=choice, stop=['"'], n=4, max_tokens=80)
    assert {call.function.name for one in reply.choices for call in one.message.tool_calls} == {
        "clock"
    }
    text = text_of(client, tools=TOOLS)
    stopped = outcome(client, tools=TOOLS, stop=text[10:14])
    assert (stopped.message.content, stopped.finish_reason) == (
        text[: text.index(text[10:14])],
        "stop",
    )


def test_log_probabilities_are_those_under_the_mask(byte_client):
    fields = {"guided_regex": "[ab]é", "logprobs": True, "top_logprobs": 20}
    choice = ask(byte_client, **fields).choices[0]
    tokens = choice.logprobs.content
    assert b"".join(bytes(one.bytes) for one in tokens).decode() == choice.message.content
    assert {one.token for one in tokens[0].top_logprobs} == {"a", "b"}
    assert sum(math.exp(one.logprob) for one in tokens[0].top_logprobs) == pytest.approx(1)
    chunks = [chunk.choices[0].logprobs for chunk in ask(byte_client, stream=True, **fields)]
    assert [one.bytes for chunk in filter(None, chunks) for one in chunk.content] == [
        one.bytes for one in tokens
    ]


def test_an_exported_schema_gives_replies_that_load_into_its_type(client):
    class Price(pydantic.BaseModel):
        amount: decimal.Decimal
        code: str = pydantic.Field(pattern=r"^\w{2}$")

    for seed in range(6):
        text = text_of(client, guided_json=constrain.json_schema(Price), temperature=1, seed=seed)
        assert Price.model_validate_json(text).amount.is_finite()


def test_describe_shows_the_model_the_schema(client):
    with serving(describe=True) as describing:
        for fields, is_longer in (({"guided_json": REVIEW}, True), ({}, False)):
            plain, shown = (ask(one, **fields).usage.prompt_tokens for one in (client, describing))
            assert (shown > plain + 10) == is_longer


def test_a_template_that_closes_the_reasoning_needs_no_marker():
    template = TEMPLATE + "{% if enable_thinking is false %}</think>\n{% endif %}"
    with serving(reasoning_marker="</think>", chat_template=template) as client:
        reply = ask(client, guided_choice=["y"], max_tokens=1, reasoning_effort="none")
        assert reply.choices[0].message.content == "y" and not hasattr(reply, "warnings")
        unread = ask(client, chat_template_kwargs={"mood": False}).warnings
        assert unread == ["the chat template has no option 'mood'"]


def test_reasoning_is_kept_apart():
    with serving(reasoning_marker="</think>") as client:
        document = outcome(client, guided_json=REVIEW, max_tokens=55).message
        choice = outcome(client, guided_choice=[" yes", " no"], max_tokens=20).message
        call = ask(client, tools=TOOLS, tool_choice="required", max_tokens=90).choices[0].message
        free = outcome(client, max_tokens=20).message
    assert_valid(document.content, REVIEW)
    assert choice.content in (" yes", " no")
    assert call.tool_calls
    for message in (document, choice, call, free):
        assert message.reasoning_content and "</think>" not in message.reasoning_content


def test_the_reasoning_marker_may_be_a_special_token():
    with serving(reasoning_marker="<mask>") as client:
        choice = outcome(client, guided_choice=["yes"], max_tokens=8)
    assert choice.message.reasoning_content
    assert (choice.message.content, choice.finish_reason) == ("yes", "length")


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_CALL = {"id": "1", "function": {"name": "clock", "arguments": 5}}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"guided_json": {"type": "text"}}, "guided_json"),
        ({"guided_json": False}, "guided_json"),
        ({"guided_json": ""}, "guided_json"),
        ({"guided_json": [REVIEW]}, "guided_json"),
        ({"guided_json": {"$ref": "other.json"}}, "guided_json"),
        ({"guided_regex": r"(a)\1"}, "guided_regex"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_grammar": "root ::= a"}, "guided_grammar"),
        ({"guided_whitespace_pattern": " "}, "guided_whitespace_pattern"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
        ({"structured_outputs": {}}, "structured_outputs"),
        ({"structured_outputs": {"json": {}, "regex": "a"}}, "structured_outputs.regex"),
        ({"response_format": {"type": "structural_tag"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "guided_regex": "a"}, "guided_regex"),
        ({"guided_json": REVIEW, "max_tokens": 2}, "max_tokens"),
        ({"tools": TOOLS, "guided_regex": "a"}, "guided_regex"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "tools"),
        ({"tools": TOOLS * 2}, "tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"temperature": -1}, "temperature"),
        ({"n": 0}, "n"),
        ({"max_tokens": 5, "max_completion_tokens": 6}, "max_tokens"),
        ({"max_tokens": 2048}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages.0"),
        ({"messages": [{"role": "user", "content": "a b " * 2048}]}, "messages"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages.0.content"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [BAD_CALL]}]},
            "messages.0.tool_calls.0.function.arguments",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, fields, param):
    response = post(client, content=json.dumps({"messages": HELLO, "stream": True, **fields}))
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param), error
    assert error["type"] == "invalid_request_error"


def test_a_schema_is_never_a_path(client, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(REVIEW))
    for schema in (str(path), json.dumps(str(path)), {"$ref": path.as_uri()}):
        with pytest.raises(openai.BadRequestError):
            ask(client, guided_json=schema)


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"seed": NaN}', b"[" * 100_000], ids=len)
def test_a_malformed_body_is_refused(client, body):
    assert post(client, content=body).status_code == 400


def test_a_large_body_is_refused_with_or_without_its_length(client):
    for content in (b" " * 2_000_001, iter([b" " * 100_000] * 21)):
        response = post(client, content=content)
        assert (response.status_code, response.json()["error"]["code"]) == (
            413,
            "request_too_large",
        )


def test_models_and_routes(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tiny").id]
    with pytest.raises(openai.NotFoundError, match="'tiny', not 'other'") as raised:
        ask(client, model="other")
    assert raised.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match="POST /v1/embeddings"):
        client.embeddings.create(model="tiny", input="Hello")


def test_an_api_key_guards_all_but_health():
    with serving(api_key="key") as client:
        assert text_of(client)
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="wrong"))
        statuses = [
            httpx2.get(client.base_url.join(path)).status_code
            for path in ("/health", "/metrics", "/v1/models")
        ]
    assert statuses == [200, 401, 401]


def test_a_model_with_an_encoder_is_served():
    with serving(model=tiny_encoder_decoder("metaspace-bpe")) as client:
        assert_valid(outcome(client, guided_json=REVIEW).message.content, REVIEW)
        assert client.models.retrieve("tiny").max_model_len == 128


def test_the_model_s_own_sampling_defaults_hold_unless_a_request_sets_others(client):
    model = copy.deepcopy(tiny_model("metaspace-bpe", context=2048))
    own = {"temperature": 0.6, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.4}
    model.generation_config.update(do_sample=True, **own)
    with serving(model=model) as tuned:
        assert text_of(tuned) == text_of(client, **own) != text_of(client)
        neutral = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}
        assert text_of(tuned, **neutral) == text_of(client)
        assert tuned.responses.create(input="Hello", max_output_tokens=2).temperature == 0.6
    model.generation_config = transformers.GenerationConfig(do_sample=False)
    with serving(model=model) as greedy:
        assert text_of(greedy) == text_of(client, temperature=0)


def test_the_stress_harness_finds_nothing(byte_client):
    schemas = {"review": REVIEW, "weather": WEATHER, "tree": BUNDLED["tree"]}
    asked = make_requests(schemas, count=33, seed=0, max_tokens=24)
    with StressedServer(str(byte_client.base_url), bad_requests=0.3, disconnects=0.3) as target:
        finished = run(target, asked, concurrency=32, sequential=False)

    assert [each.reason for each in finished.concurrent if each.verdict != Verdict.VALID] == []
    assert min(target.disturbances.values()) > 0
    wait_for_admitted(byte_client, 0)
    assert metric(byte_client, "constrain_invalid_replies_total") == 0
