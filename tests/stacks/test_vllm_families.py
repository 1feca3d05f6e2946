"""Whole families in vLLM: a request goes through its renderer, the masks and its parser."""

# ruff: noqa: E402

import asyncio
import functools
import json
import os

import pytest

from tests.stacks import require

require("vllm", "test-stacks")
if not os.environ.get("TRITON_INTERPRET"):
    pytest.skip("needs the environment that `make test-stacks` sets", allow_module_level=True)

import torch
from vllm.config import ModelConfig, StructuredOutputsConfig, VllmConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.renderers import renderer_from_config
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from constrain.integrations.vllm import plugin
from tests.stacks.calls import ARGUMENTS, TRIP, tools
from tests.stacks.families import FAMILIES, PARSED_IN_VLLM, save_family, tokens_of, wrong_calls

QUESTION = [{"role": "user", "content": "Go."}]
TOOL = {"type": "function", "name": "trip", "parameters": TRIP}


class Server:
    def __init__(self, folder, family, tool_parser, reasoning_parser):
        self.family = family
        mode = "ergo" if family == "ergo" else "auto"
        model = ModelConfig(model=str(folder), tokenizer_mode=mode)
        settings = StructuredOutputsConfig(reasoning_parser=reasoning_parser or "")
        config = VllmConfig(model_config=model, structured_outputs_config=settings)
        renderer = renderer_from_config(config)
        self.tokenizer = renderer.tokenizer
        self.online = OnlineRenderer(
            model,
            renderer,
            request_logger=None,
            enable_auto_tools=tool_parser is not None,
            tool_parser=tool_parser,
            reasoning_parser=reasoning_parser,
        )
        self.front_end = InputProcessor(config, renderer)
        self.manager = StructuredOutputManager(config)

    def send(self, request):
        if isinstance(request, ResponsesRequest):
            rendered = asyncio.run(self.online.render_responses(request)).engine_input
        else:
            [rendered] = asyncio.run(self.online.render_chat(request))[1]
        self.request, self.prompt = request, list(rendered["prompt_token_ids"])
        sampling = request.to_sampling_params(300, {})
        sent = self.front_end.process_inputs("0", rendered, sampling, ("generate",))
        sent.reasoning_parser_kwargs = {"chat_template_kwargs": self.switches}
        sent.reasoning_ended = True if request._grammar_from_parser else None
        self.scheduled = Request.from_engine_core_request(sent, None)
        self.manager.grammar_init(self.scheduled)
        self.grammar = self.scheduled.structured_output_request._grammar.result()

    @property
    def switches(self):
        return self.online.effective_chat_template_kwargs(self.request)

    def allows(self, text):
        self.grammar.reset()
        words = -(-self.online.model_config.get_vocab_size() // 32)
        mask = torch.zeros((1, words), dtype=torch.int32)
        for token in tokens_of(text, self.family, self.tokenizer):
            self.grammar.fill_bitmask(mask, 0)
            if not int(mask[0, token // 32]) >> token % 32 & 1:
                return False
            assert self.grammar.accept_tokens("0", [token])
        return True

    def parser(self):
        parser = self.online.parser(
            self.tokenizer,
            self.request.tools,
            chat_template_kwargs=self.switches,
            model_config=self.online.model_config,
        )
        parser.set_prompt_token_ids(self.prompt)
        return parser

    def read(self, text):
        """The reasoning, the content and the calls, which a stream has to agree with."""
        tokens = tokens_of(text, self.family, self.tokenizer)
        pieces = [*map(self.tokenizer.decode, ([one] for one in tokens[:-1])), ""]
        reasoning, content, calls = self.parser().parse("".join(pieces), self.request, True, tokens)
        parser, streamed, arguments = self.parser(), "", ""
        for index, (piece, token) in enumerate(zip(pieces, tokens, strict=True), 1):
            is_last = index == len(tokens)
            delta = parser.parse_delta(piece, [token], self.request, self.prompt, finished=is_last)
            if delta:
                streamed += delta.content or ""
                arguments += "".join(one.function.arguments or "" for one in delta.tool_calls)
        calls = [(one.name, json.loads(one.arguments)) for one in calls or ()]
        assert streamed.strip() == (content or "").strip()
        assert [one for _, one in calls] == ([json.loads(arguments)] if arguments else [])
        return reasoning, content, calls


@pytest.fixture(scope="module")
def serve(tmp_path_factory, downloaded):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONSTRAIN_VLLM", "1")
        plugin.register()

    @functools.cache
    def start(family, tool_parser, reasoning_parser):
        folder = tmp_path_factory.mktemp(family)
        save_family(family, folder, downloaded)
        return Server(folder, family, tool_parser, reasoning_parser)

    return start


def request_for(route, choice, **fields):
    switches = {"chat_template_kwargs": {"enable_thinking": True}}
    if route == "responses":
        choice = {"type": "function", "name": "trip"} if choice == "named" else choice
        fields = {"tools": [TOOL], "input": "Go.", "tool_choice": choice, **switches, **fields}
        return ResponsesRequest(**fields)
    choice = {"type": "function", "function": {"name": "trip"}} if choice == "named" else choice
    fields = {"tools": tools(), "messages": QUESTION, "tool_choice": choice, **switches, **fields}
    return ChatCompletionRequest(**fields)


@pytest.mark.parametrize("choice", ["auto", "required", "named"])
@pytest.mark.parametrize("route", ["chat", "responses"])
@pytest.mark.parametrize("name", PARSED_IN_VLLM)
def test_a_call_is_held_to_its_schema_and_read(serve, name, route, choice):
    if name.startswith("hy_") and route == "responses":
        pytest.skip("vLLM's parser raises for the tools of this route, with any backend")
    family, reasoning_parser = PARSED_IN_VLLM[name]
    server, call, answer = serve(family, name, reasoning_parser), *FAMILIES[family][:2]
    server.send(request_for(route, choice))
    if server.request.extract_structured_outputs().json:  # vLLM asks for plain JSON.
        listed = [{"name": "trip", "parameters": ARGUMENTS}]
        call = json.dumps(ARGUMENTS if choice == "named" else listed)
    assert server.allows(call)
    assert server.read(call)[2] == [("trip", ARGUMENTS)]
    assert server.allows(answer) == (choice == "auto")
    ended = answer.removesuffix("<|return|>") + "<|end|><|start|>assistant" * ("<|ret" in answer)
    for wrong in wrong_calls(call):
        assert not server.allows(wrong)
        # Where the masks take it for free text, the parser has to as well.
        for reply in (ended + wrong, wrong.partition("Hm.")[2]):
            assert not (reply and server.allows(reply) and server.read(reply)[2]), reply


@pytest.mark.parametrize("tool_parser", ["openai", None])
@pytest.mark.parametrize("choice", ["auto", {"type": "code_interpreter"}])
def test_gpt_oss_may_call_hosted_tools_beside_functions(serve, tool_parser, choice):
    server, call = serve("gpt_oss", tool_parser, "openai_gptoss"), FAMILIES["gpt_oss"].call
    hosted = {"type": "code_interpreter", "container": {"type": "auto"}}
    server.send(request_for("responses", choice, tools=[TOOL, hosted]))
    assert server.allows("<|channel|>analysis to=python code<|message|>print(1)<|call|>")
    assert server.allows(call)
    assert not any(map(server.allows, wrong_calls(call)))


def test_a_turn_that_has_begun_is_refused_where_the_format_is_a_whole_turn(serve):
    messages = [*QUESTION, {"role": "assistant", "content": "Well"}]
    request = request_for(
        "chat", "auto", messages=messages, continue_final_message=True, add_generation_prompt=False
    )
    with pytest.raises(VLLMValidationError, match="continue_final_message"):
        serve("beam", "beam", "beam").send(request)


def test_free_text_cannot_take_the_place_of_a_document_for_cohere(serve):
    server = serve("command_r", "cohere_command3", "cohere_command3")
    form = {"type": "json_schema", "json_schema": {"name": "trip", "schema": TRIP}}
    server.send(ChatCompletionRequest(messages=QUESTION, response_format=form))
    assert server.allows(f"<|START_RESPONSE|>{json.dumps(ARGUMENTS)}<|END_RESPONSE|>")
    assert not server.allows("Hello.")


@pytest.mark.parametrize("start", ["", "\n", "<think>Hm.</think>", "\n<think>Hm.</think>"])
@pytest.mark.parametrize("reasoning_parser", ["qwen3", "deepseek_r1"])
def test_a_chat_may_be_answered_without_a_thought(serve, reasoning_parser, start):
    server = serve("qwen3", "hermes", reasoning_parser)
    server.send(ChatCompletionRequest(messages=QUESTION, structured_outputs={"choice": ["Yes"]}))
    assert server.allows(start + "Yes")
    assert not server.allows(start + "Perhaps</think>Yes")
    assert server.read(start + "Yes") == ("Hm." if "Hm" in start else None, "Yes", [])

    server.send(request_for("chat", "auto"))
    call = FAMILIES["qwen3"].call
    assert all(server.allows(start + one) for one in ("Hello.", call))
    assert not any(server.allows(start + one) for one in wrong_calls(call))
    assert server.read(start + "Hello.")[1:] == ("Hello.", [])
    assert server.read(start + call)[2] == [("trip", ARGUMENTS)]


@pytest.mark.parametrize(
    ("name", "old", "new"), [("beam", "77", "77.0"), ("hf", "{city:", "{\ncity :")]
)
def test_a_call_that_the_parser_misreads_is_read_again(serve, name, old, new):
    family, reasoning_parser = PARSED_IN_VLLM[name]
    server, call = serve(family, name, reasoning_parser), FAMILIES[family].call.replace(old, new)
    parameters = TRIP | {"properties": TRIP["properties"] | {"days": {"enum": ["a", 77]}}}
    server.send(request_for("chat", "auto", tools=tools(parameters)))
    assert server.allows(call)
    assert server.read(call)[2] == [("trip", ARGUMENTS)]
