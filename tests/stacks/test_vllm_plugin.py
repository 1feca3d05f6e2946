"""The plugin under vLLM's own front end and structured-output manager, with random choices.

These are the cases that the live server cannot show: drafts, parsers that need special tokens,
every model's format for calls, and failures.
"""

# ruff: noqa: E402

import asyncio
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

import numpy as np
from vllm import envs
from vllm.config import ModelConfig, StructuredOutputsConfig, VllmConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.tool_parsers import structural_tag_registry as registry
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine.detokenizer import IncrementalDetokenizer
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

import constrain
from constrain.integrations.requests.calls import Offer, Parsing
from constrain.integrations.vllm import plugin, routes, seam
from constrain.replies.calls.formats import FORMATS
from tests.stacks.cases import TOOLS, vocabulary_for_tag

END, WIDTH, CONTEXT, DRAFT_LENGTH = 0, 330, 120, 3
CALL = {"type": "tag", "begin": "<tool_call>", "end": "."}
CALL["content"] = {"type": "json_schema", "json_schema": PERSON}


class Engine:
    def __init__(self, folder, **settings):
        config = VllmConfig(
            model_config=ModelConfig(model=str(folder), max_model_len=CONTEXT, dtype="float32"),
            structured_outputs_config=StructuredOutputsConfig(**settings),
        )
        self.front_end, self.manager = InputProcessor(config), StructuredOutputManager(config)
        self.tokenizer = self.manager.tokenizer
        self.parser_options, self.prompt = {}, (40, 41)

    def add(self, constraint, prompt=None, *, is_chat=True, **options):
        parameters = SamplingParams(
            structured_outputs=StructuredOutputsParams(**constraint), **options
        )
        rendered = {"type": "token", "prompt_token_ids": list(prompt or self.prompt)}
        sent = self.front_end.process_inputs("0", rendered, parameters, ("generate",))
        if is_chat:
            sent.reasoning_parser_kwargs = self.parser_options
        self.sent = sent
        request = Request.from_engine_core_request(sent, None)
        self.manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        return request

    def allowed(self, request, draft=()):
        """The tokens allowed now, and after each token of the draft."""
        rows = self.manager.grammar_bitmask({"0": request}, ["0"], {"0": list(draft)})
        bits = np.unpackbits(rows.view(np.uint8), axis=1, bitorder="little")[:, :WIDTH]
        return [set(np.flatnonzero(row).tolist()) for row in bits]

    def commit(self, request, token):
        request.append_output_token_ids(token)
        check_stop(request, CONTEXT)
        return self.manager.accept_tokens(request, [token])

    def run(self, request, wish=""):
        """The model writes its wish where it may, and else any allowed token."""
        wish, generator = self.tokenizer.encode(wish), random.Random(0)
        while not request.is_finished():
            allowed, position = self.allowed(request)[0], request.num_output_tokens
            wanted = allowed.intersection(wish[position : position + 1])
            assert self.commit(request, generator.choice(sorted(wanted or allowed)))
        return self.text(request)

    def text(self, request):
        return self.tokenizer.decode(list(request.output_token_ids), skip_special_tokens=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONSTRAIN_VLLM", "1")
        patch.setattr("vllm.plugins.plugins_loaded", False)
        load_general_plugins()  # This finds the plugin by its entry point.
        patch.setattr(VllmConfig, "num_spec_tokens_for_verification", DRAFT_LENGTH)
        folder = tmp_path_factory.mktemp("model")
        save_small_model(folder)
        yield folder


@pytest.fixture(scope="module")
def engine(folder):
    return Engine(folder)


@pytest.fixture(scope="module")
def reasoner(folder):
    engine = Engine(folder, reasoning_parser="qwen3")
    engine.prompt = engine.tokenizer.encode("X<think>")
    return engine


def assert_person(text):
    jsonschema.validate(json.loads(text), PERSON)


@pytest.mark.parametrize("parser", ["", "qwen3", "deepseek_r1"])
@pytest.mark.parametrize("seed", range(4))
def test_drafts_get_the_masks_of_plain_decoding_and_leave_no_trace(folder, parser, seed):
    engine, generator = Engine(folder, reasoning_parser=parser), random.Random(seed)
    constraint = {"grammar": 'root ::= ("AB" | "C" | "<tool_call>") root?'}
    likely = [END, END, *engine.tokenizer.encode("AABBCCX</think><tool_call>")]
    request = engine.add(constraint, max_tokens=9)
    while not request.is_finished():
        for _ in range(8):
            draft = generator.choices(likely, k=DRAFT_LENGTH)
            plain = engine.add(constraint, max_tokens=9)
            for token in request.output_token_ids:
                assert engine.commit(plain, token)
            valid = request.structured_output_request.grammar.validate_tokens(draft)
            for position, row in enumerate(engine.allowed(request, draft)):
                assert row == engine.allowed(plain)[0]
                if position == len(draft) or draft[position] not in row:
                    assert valid == draft[:position]
                    break
                assert engine.commit(plain, draft[position])
        allowed = engine.allowed(request)[0]
        assert engine.commit(request, generator.choice([one for one in likely if one in allowed]))
    pattern = "(AB|C|<tool_call>)+"
    assert re.search(f"(^|</think>|(?=<tool_call>)){pattern}$", engine.text(request))


@pytest.mark.parametrize(
    "wish", ["Hm}</think>", "X" * 99, "X<|end|>", "X" * 9 + '</think>{"name":"' + "X" * 99]
)
def test_reasoning_comes_first_and_leaves_room(reasoner, wish):
    request = reasoner.add({"json": PERSON}, max_tokens=50)
    thought, _, document = reasoner.run(request, wish).partition("</think>")
    assert thought.startswith(wish[0])
    assert_person(document)


def test_reasoning_leaves_the_document_a_choice(reasoner):
    request = reasoner.add({"regex": "[XY]+"}, max_tokens=42)
    assert reasoner.run(request, "X" * 99) == "X" * 20 + "</think>" + "X" * 21
    assert request.stop_reason == "token_limit"


def test_a_prompt_that_ends_reasoning_gets_none(reasoner):
    prompt = reasoner.tokenizer.encode("<think></think>")
    assert reasoner.run(reasoner.add({"choice": ["AB"]}, prompt, max_tokens=2), "XX") == "AB"


def test_a_call_ends_reasoning_only_where_it_may_begin_the_answer(reasoner):
    tag = json.dumps({"type": "structural_tag", "format": CALL})
    text = reasoner.run(reasoner.add({"structural_tag": tag}, max_tokens=30), "X<tool_call>")
    assert_person(text.removeprefix("X<tool_call>").removesuffix("."))
    text = reasoner.run(reasoner.add({"choice": ["AB"]}, max_tokens=9), "X<tool_call>")
    assert "<tool_call>" not in text


def test_the_end_of_reasoning_cannot_be_spelled_behind_the_parsers_back(reasoner):
    request = reasoner.add({"choice": ["AB"]}, max_tokens=60)
    *start, last = reasoner.tokenizer.convert_tokens_to_ids(list("</think>"))
    assert last in reasoner.allowed(request)[0]
    for token in start:
        assert reasoner.commit(request, token)
    assert last not in reasoner.allowed(request)[0]


def test_a_stop_id_that_is_text_stays_out_of_the_document(engine):
    letter = engine.tokenizer.convert_tokens_to_ids("A")
    stopping = engine.add({"regex": "[AB]{3}"}, stop_token_ids=[letter], max_tokens=3)
    assert engine.run(stopping, "AAA") == "BBB"
    assert engine.run(engine.add({"regex": "[AB]{3}"}), "AAA") == "AAA"


FREE_TEXT = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": [CALL]}


def as_tag(form):
    return {"structural_tag": json.dumps({"type": "structural_tag", "format": form})}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Yes, and no", "Yes"),
        ('Hm<tool_call>{"name": "A,B", "age": 3, "tags": []}.', None),
        ("So,<tool_call>", "So"),
    ],
)
@pytest.mark.parametrize("step", [1, 99])
def test_a_stop_string_ends_free_text_and_no_call(engine, text, shown, step):
    engine.add(as_tag(FREE_TEXT), stop=[","], max_tokens=99)
    detokenizer = IncrementalDetokenizer.from_new_request(engine.tokenizer, engine.sent)
    tokens = engine.tokenizer.encode(text)
    any(detokenizer.update(tokens[at : at + step], False) for at in range(0, len(tokens), step))
    assert detokenizer.output_text == (shown or text)


def test_calls_in_a_format_of_ours_pass_the_front_end_and_follow_a_thought(reasoner):
    offer = Offer(parameters={"f": PERSON}, choice="auto", is_parallel=False)
    tag = offer.better_tag(None, Parsing(FORMATS["pythonic"], "pythonic"), "")
    request = reasoner.add({"structural_tag": json.dumps(tag)}, stop=["~"], max_tokens=80)
    assert request.sampling_params.stop == ["~"]
    text = reasoner.run(request, 'X</think>[f(name="A", age=999')
    assert re.match(r'X</think>\[f\(name="A", age=99\D', text)


def test_stop_strings_are_otherwise_set_aside_or_refused(engine):
    assert engine.add(as_tag(CALL), stop=[","], max_tokens=99).sampling_params.stop == []
    with pytest.raises(ValueError, match="could cut a call"):
        engine.add(as_tag({"type": "sequence", "elements": [FREE_TEXT]}), stop=["\n"])


def test_only_a_reply_that_was_broken_off_has_reached_its_length(engine):
    for constraint, status in [
        ({"json": {"type": "string"}}, RequestStatus.FINISHED_STOPPED),
        (as_tag(FREE_TEXT), RequestStatus.FINISHED_LENGTH_CAPPED),
    ]:
        request = engine.add(constraint, max_tokens=4)
        engine.run(request, '"XX"')
        assert (request.num_output_tokens, request.status) == (4, status)
        detokenizer = IncrementalDetokenizer.from_new_request(engine.tokenizer, engine.sent)
        detokenizer.update(list(request.output_token_ids), status == RequestStatus.FINISHED_STOPPED)
        assert detokenizer.output_text == '"XX"'


def test_a_raw_prompt_has_a_thought_only_if_it_opens_one(reasoner):
    request = reasoner.add({"choice": ["AB"]}, (40, 41), is_chat=False, max_tokens=99)
    assert reasoner.run(request, "XX") == "AB"
    prompt = reasoner.tokenizer.encode("<think>Hm")
    request = reasoner.add({"choice": ["AB"]}, prompt, is_chat=False, max_tokens=99)
    assert reasoner.run(request, "XX</think>") == "XX</think>AB"


@pytest.mark.parametrize(
    ("parser", "opener", "closer", "switch"),
    [
        ("gemma4", "<|channel>", "<channel|>", {"enable_thinking": True}),
        ("mistral", "[THINK]", "[/THINK]", {}),
        ("minimax_m3", "<mm:think>", "</mm:think>", {}),
    ],
)
def test_a_model_may_think_or_answer_at_once(folder, tmp_path, parser, opener, closer, switch):
    save_small_model(tmp_path, opener, closer, "[TOOL_CALLS]")
    engine = Engine(tmp_path, reasoning_parser=parser)
    engine.parser_options = {"chat_template_kwargs": switch}
    for wish in ("AB", f"{opener}XX{closer}AB"):
        request = engine.add({"choice": ["AB"]}, max_tokens=99)
        assert engine.run(request, wish) == wish
    request = engine.add({"choice": ["AB"]}, max_tokens=99)
    assert engine.tokenizer.convert_tokens_to_ids("X") not in engine.allowed(request)[0]


def test_the_callers_parameters_are_left_for_another_request(engine):
    options = StructuredOutputsParams(choice=["A"])
    parameters = SamplingParams(structured_outputs=options, stop=["A"], skip_clone=True)
    rendered = {"type": "token", "prompt_token_ids": [40]}
    for _ in range(2):
        engine.front_end.process_inputs("0", rendered, parameters, ("generate",))
    assert (parameters.stop, options.choice) == (["A"], ["A"])


def test_a_prefill_server_leaves_the_limit_to_the_decode_server(engine):
    arguments = {"kv_transfer_params": {"do_remote_decode": True}}
    assert engine.run(engine.add({"json": PERSON}, max_tokens=1, extra_args=arguments), "{") == "{"
    with pytest.raises(ValueError, match="the limit is 3"):  # No proxy has lowered this one.
        engine.add({"json": PERSON}, max_tokens=3, extra_args=arguments)


def test_the_servers_settings(folder):
    engine = Engine(folder, backend="xgrammar", disable_any_whitespace=True)
    assert engine.run(engine.add({"json": {"const": [1, 2]}}), "[1, 2]") == "[1,2]"
    engine = Engine(folder, reasoning_parser="qwen3", enable_in_reasoning=True)
    assert engine.run(engine.add({"choice": ["AB"]}), "XX") == "AB"
    with pytest.raises(ValueError, match="guidance"):
        Engine(folder, backend="guidance")


@pytest.mark.parametrize("method", ["fill_mask", "accept"])
def test_an_exception_fails_only_its_request(engine, monkeypatch, method):
    def fail(*_):
        raise MemoryError

    broken = type("Broken", (constrain.Matcher,), {"__slots__": (), method: fail})
    with monkeypatch.context() as patch:
        patch.setattr("constrain.grammar.matcher.Matcher", broken)
        request = engine.add({"regex": "A{5}"})
    assert not engine.commit(request, min(engine.allowed(request)[0]))
    assert engine.run(engine.add({"regex": "A{5}"})) == "AAAAA"


@pytest.mark.parametrize("model", sorted(registry.SUPPORTED_STRUCTURAL_TAG_MODELS - {"ergo"}))
def test_every_format_of_calls_compiles(model):
    named = {"type": "function", "function": {"name": "weather"}}
    for choice in ("auto", "required", named):
        request = ChatCompletionRequest(messages=[], tools=TOOLS, tool_choice=choice)
        tag = registry.get_model_structural_tag(
            model, request.tools, request.tool_choice, False, strict_level=ToolStrictLevel.PARAMETER
        ).model_dump()
        grammar = constrain.compile_structural_tag(tag, vocabulary_for_tag(tag))
        assert not grammar.matcher(max_tokens=500).is_complete or choice == "auto"


def test_a_stream_that_is_slow_to_begin_is_kept_alive_and_loses_nothing():
    async def read():
        begin = asyncio.Event()

        async def events():
            await begin.wait()
            yield "first"
            yield "second"

        stream = await routes._started(events(), keep_alive=0.01)
        begin.set()
        return [event async for event in stream]

    assert asyncio.run(read()) == ["first", "second"]


def test_the_rust_front_end_is_never_chosen(folder, monkeypatch):
    monkeypatch.setenv("CONSTRAIN_VLLM", "1")
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "auto")
    plugin.register()
    assert envs.VLLM_USE_RUST_FRONTEND is False
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(RuntimeError, match="Python front end"):
        plugin.register()


def test_a_changed_function_stops_the_server(monkeypatch):
    monkeypatch.setenv("CONSTRAIN_VLLM", "yes")
    with pytest.raises(ValueError, match="must be 0 or 1"):
        plugin.register()
    for name in ("grammar_init", "absent"):
        with pytest.raises(RuntimeError, match=f"StructuredOutputManager.{name} has changed"):
            seam.wrap(StructuredOutputManager, name, print, "self other")
