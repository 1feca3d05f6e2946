"""Whole families in SGLang: a request goes through its route, the masks and its parser."""

# ruff: noqa: E402

import asyncio
import functools
import json
from types import SimpleNamespace

import pytest

from tests.stacks import require
from tests.stacks.stand_ins import sglang_stand_ins

require("sglang", "test-stacks")
sglang_stand_ins.install()

from sglang.srt.entrypoints.anthropic.protocol import AnthropicCountTokensRequest
from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
from sglang.srt.entrypoints.openai.protocol import (
    ChatCompletionRequest,
    ResponsesRequest,
    TokenizeRequest,
)
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.entrypoints.openai.serving_tokenize import OpenAIServingTokenize
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.tokenizer.ergo_tokenizer import ErgoTokenizer
from starlette.requests import Request
from transformers import AutoConfig, AutoTokenizer

from tests.stacks.calls import ARGUMENTS, TRIP, tools
from tests.stacks.families import FAMILIES, PARSED_IN_SGLANG, save_family, tokens_of, wrong_calls
from tests.stacks.test_sglang import Scheduler

QUESTION = [{"role": "user", "content": "Go."}]


class Server:
    """It stands in for the tokenizer manager, between SGLang's routes and its grammar manager."""

    is_generation, num_reserved_tokens, max_req_len = True, 0, 100_000

    def __init__(self, folder, family, **settings):
        self.family, self.settings, self.model_path = family, settings, str(folder)
        self.served_model_name, self.processor = "default", None
        self.server_args = get_context().server_args
        load = ErgoTokenizer if family == "ergo" else AutoTokenizer
        self.tokenizer = load.from_pretrained(str(folder))
        config = AutoConfig.from_pretrained(folder)
        self.model_config = SimpleNamespace(
            hf_config=config,
            vocab_size=config.vocab_size,
            is_multimodal=False,
            context_len=self.max_req_len,
            get_default_sampling_params=dict,
        )
        self.request_logger = SimpleNamespace(log_requests=False)
        self.templates = TemplateManager()
        self.templates.load_chat_template(self, None, str(folder))
        self.chat = OpenAIServingChat(self, self.templates)
        arguments = get_context().override_server_args(grammar_backend="constrain", **settings)
        with arguments, get_parallel().override(pp_rank=0, pp_size=1):
            self.scheduler = Scheduler(self.tokenizer, config.vocab_size, config.eos_token_id)

    def config_value(self, name):
        return {"grammar_backend": "constrain", **self.settings}.get(name)

    def create_abort_task(self, _):
        return None

    async def generate_request(self, sent, _=None):
        self.sent = sent
        tokens = tokens_of(self.reply, self.family, self.tokenizer)
        ending = {"type": "stop", "matched": tokens[-1]}
        counts = {"prompt_tokens": 1, "completion_tokens": len(tokens), "cached_tokens": 0}
        text = self.tokenizer.decode(tokens if self.reply.endswith("<|call|>") else tokens[:-1])
        meta = {"id": "0", "finish_reason": ending, "weight_version": "0", **counts}
        yield {"text": text, "output_ids": tokens, "meta_info": meta}

    def calls_in(self, reply, request):
        """Those that the client gets if the model writes this."""
        self.reply = reply
        if isinstance(request, ResponsesRequest):
            route = OpenAIServingResponses(self, self.templates)
            response = asyncio.run(route.create_responses(request))
            assert hasattr(response, "output"), response.body
            calls = [one for one in response.output if one.type == "function_call"]
        else:
            response = asyncio.run(self.chat.handle_request(request, None))
            assert hasattr(response, "choices"), response.body
            calls = [one.function for one in response.choices[0].message.tool_calls or ()]
        return [(one.name, json.loads(one.arguments)) for one in calls]

    def allows(self, reply):
        """Whether the masks of the last request do."""
        sampling = self.sent.sampling_params | {"max_new_tokens": 300}
        request = self.scheduler.add(reasoning=self.sent.require_reasoning, **sampling)
        grammar = request.grammar
        assert grammar is not None, request.to_finish
        for token in tokens_of(reply, self.family, self.tokenizer):
            mask = grammar.allocate_vocab_mask(self.model_config.hf_config.vocab_size, 1, "cpu")
            grammar.fill_vocab_mask(mask, 0)
            if not int(mask[0, token // 32]) >> token % 32 & 1:
                return False
            grammar.accept_token(token)
        return True


@pytest.fixture(scope="module")
def serve(tmp_path_factory, downloaded):
    @functools.cache
    def start(family, tool_parser, reasoning_parser):
        folder = tmp_path_factory.mktemp(family)
        save_family(family, folder, downloaded)
        return Server(
            folder, family, tool_call_parser=tool_parser, reasoning_parser=reasoning_parser
        )

    load_plugins()
    with get_context().override_server_args(grammar_backend="constrain"):
        yield start


def request_for(route, choice):
    switches = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
    if route == "responses":
        choice = {"type": "function", "name": "trip"} if choice == "named" else choice
        tool = {"type": "function", **tools()[0]["function"]}
        return ResponsesRequest(
            model="default", tools=[tool], input="Go.", tool_choice=choice, **switches
        )
    choice = {"type": "function", "function": {"name": "trip"}} if choice == "named" else choice
    return ChatCompletionRequest(tools=tools(), messages=QUESTION, tool_choice=choice, **switches)


@pytest.mark.parametrize("choice", ["auto", "required", "named"])
@pytest.mark.parametrize("route", ["chat", "responses"])
@pytest.mark.parametrize("name", PARSED_IN_SGLANG)
def test_a_call_is_held_to_its_schema_and_read(serve, name, route, choice):
    family, reasoning_parser = PARSED_IN_SGLANG[name]
    server, call, answer = serve(family, name, reasoning_parser), *FAMILIES[family][:2]
    if (name, route) == ("gpt-oss", "responses") and choice != "auto":
        with pytest.raises(AssertionError, match="cannot (require|restrict)"):
            server.calls_in(call, request_for(route, choice))
        return
    server.calls_in(call, request_for(route, choice))
    if server.sent.sampling_params.get("json_schema"):  # SGLang asks for plain JSON.
        thought = call.partition("<|tool_call>")[0]
        call = thought + json.dumps([{"name": "trip", "parameters": ARGUMENTS}])
    assert server.calls_in(call, request_for(route, choice)) == [("trip", ARGUMENTS)]
    assert server.allows(call)
    assert server.allows(answer) == (choice == "auto")
    for wrong in wrong_calls(call):
        assert not server.allows(wrong)
        # Without the thought. Where the masks take it for one, the parser has to as well.
        reply = wrong.split("Hm.")[1].removeprefix("<|end|><|start|>assistant")
        reply = reply.removeprefix("<channel|>")
        assert not (server.allows(reply) and server.calls_in(reply, request_for(route, choice)))


@pytest.mark.parametrize("start", ["", "<think>Hm.</think>"])
def test_a_chat_may_be_answered_without_a_thought(serve, start):
    server = serve("qwen3", "qwen", "qwen3")
    server.reply = start + "Yes"
    request = ChatCompletionRequest(messages=QUESTION, regex="Yes")
    message = asyncio.run(server.chat.handle_request(request, None)).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm." if start else None, "Yes")
    assert server.allows(start + "Yes")
    assert not server.allows(start + "Perhaps</think>Yes")

    call = FAMILIES["qwen3"].call
    assert server.calls_in(start + call, request_for("chat", "auto")) == [("trip", ARGUMENTS)]
    assert all(server.allows(start + one) for one in ("Hello.", call))
    assert not any(server.allows(start + one) for one in wrong_calls(call))


def test_a_property_named_strict_stays_in_its_schema(serve):
    server = serve("qwen3", "qwen", "qwen3")
    schema = {"type": "object", "properties": {"strict": {"type": "boolean"}}}
    body = {"messages": QUESTION, "response_format": {"type": "json_schema", "schema": schema}}

    async def ask():
        async def receive():
            return {"type": "http.request", "body": json.dumps(body).encode()}

        raw = Request(
            {"type": "http", "headers": [(b"content-type", b"application/json")]}, receive
        )
        await server.chat.handle_request(ChatCompletionRequest(**await raw.json()), raw)

    server.reply = "{}"
    asyncio.run(ask())
    assert json.loads(server.sent.sampling_params["json_schema"]) == schema


def test_counting_tokens_needs_no_constraint(serve):
    server = serve("qwen3", "step3", None)
    with pytest.raises(AssertionError, match="cannot be enforced"):
        server.calls_in("Hello.", request_for("chat", "auto"))
    counted = OpenAIServingTokenize(server, server.templates).handle_request(
        TokenizeRequest(messages=QUESTION, tools=tools(), temperature=1, guided_regex="a"), None
    )
    assert asyncio.run(counted).count > 100
    request = AnthropicCountTokensRequest(
        model="default", messages=QUESTION, tools=[{"name": "trip", "input_schema": TRIP}]
    )
    response = asyncio.run(AnthropicServing(server.chat).handle_count_tokens(request, None))
    assert json.loads(response.body)["input_tokens"] > 100


def test_a_call_that_beams_parser_misreads_is_read_again(serve):
    server, call = serve("beam", "beam", "beam"), FAMILIES["beam"].call.replace("77", "77.0")
    request = request_for("chat", "auto")
    request.tools[0].function.parameters["properties"]["days"] = {"enum": ["a", 77]}
    assert server.calls_in(call, request) == [("trip", ARGUMENTS)]
    assert server.allows(call)
