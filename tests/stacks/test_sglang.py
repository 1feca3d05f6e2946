"""The SGLang backend, under SGLang's own grammar manager, requests and mask builders.

These are the cases that the live server cannot show: drafts, retraction, parsers that need special
tokens, every model's format for calls, and the cache.
"""

# ruff: noqa: E402

import json
import random
import re
import threading
from array import array
from contextlib import ExitStack
from types import SimpleNamespace

import jsonschema
import pytest

from tests.stacks import PERSON, require, save_small_model
from tests.stacks.stand_ins import sglang_stand_ins

require("sglang", "test-stacks")

import torch
from transformers import AutoTokenizer

sglang_stand_ins.install()

from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.entrypoints.openai.protocol import Tool, ToolChoice
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.request_list import (
    IndexedReqList,
    ListKind,
    move,
)
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.grammar_mask import (
    build_grammar_mask,
    build_verify_grammar_mask,
)
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_params import SamplingParams

import constrain
from constrain.integrations.requests import Request
from constrain.integrations.sglang.tags import in_standard_form
from tests.stacks.cases import TOOLS, vocabulary_for_tag

SCHEMA = json.dumps(PERSON)
DOCUMENT = '{"name": "Ann", "age": 30, "tags": ["a", "é"]}'
END, TURN, OTHER = 0, 1, 2
WIDTH = 330


class Scheduler:
    """The scheduler's part, around a model that gives random logits."""

    def __init__(self, tokenizer, width=WIDTH, ends=(END, TURN)):
        self.tokenizer = tokenizer
        self.server_args = get_context().server_args
        self.model_config = SimpleNamespace(
            vocab_size=width, hf_eos_token_id=set(ends), think_end_ids=None
        )
        self.dp_tp_group = SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True)
        self.dp_tp_cpu_group = self.pp_group = None
        self.manager = GrammarManager(self)
        self.queue = IndexedReqList(ListKind.WAITING, abort=lambda _: None)
        self.random = torch.Generator().manual_seed(0)

    def submit(self, *, favourite="", reasoning=False, **options):
        """`favourite` is what the model would most like to write, as text or as ids."""
        parameters = SamplingParams(**{"max_new_tokens": 60, **options})
        parameters.normalize(self.tokenizer)
        request = Req(
            "request",
            "",
            array("q", [40, 41]),
            parameters,
            require_reasoning=reasoning,
            eos_token_ids={END, TURN},
            vocab_size=self.model_config.vocab_size,
        )
        request.tokenizer = self.tokenizer
        is_text = isinstance(favourite, str)
        request.favourite = self.tokenizer.encode(favourite) if is_text else favourite
        self.manager.process_req_with_grammar(request)
        return request

    def poll(self):
        move(self.manager.get_ready_grammar_requests(), self.queue)

    def add(self, **options):
        request = self.submit(**options)
        while self.manager.has_waiting_grammars():
            self.poll()
        return request

    def step(self, requests):
        logits = torch.randn((len(requests), WIDTH), generator=self.random)
        for row, request in enumerate(requests):
            logits[row, request.favourite[len(request.output_ids) :][:1]] = 50
        grammars = [request.grammar for request in requests]
        if any(grammars):
            build_grammar_mask(grammars, vocab_size=WIDTH, device="cpu").apply(logits)
        for request, token in zip(requests, logits.argmax(1).tolist(), strict=True):
            self.commit(request, token)

    def commit(self, request, token):
        request.output_ids.append(token)
        if request.grammar:
            request.grammar.accept_token(token)
        request.update_finish_state()
        if request.grammar:
            request.grammar.finished = request.finished()

    def run(self, *requests):
        while running := [request for request in requests if not request.finished()]:
            self.step(running)

    def text(self, request):
        return self.tokenizer.decode(list(request.output_ids), skip_special_tokens=True)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_small_model(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.additional_stop_token_ids = None  # SGLang's loader adds this.
    return tokenizer


@pytest.fixture
def start(tokenizer):
    load_plugins()  # This finds the backend by its entry point.
    with ExitStack() as stack:

        def start(**arguments):
            context = get_context().override_server_args(grammar_backend="constrain", **arguments)
            stack.enter_context(context)
            stack.enter_context(get_parallel().override(pp_rank=0, tp_rank=0))
            return Scheduler(tokenizer)

        yield start


@pytest.fixture
def scheduler(start):
    return start()


def assert_person(text):
    jsonschema.validate(json.loads(text), PERSON)


def refusal(request):
    assert request.grammar is None
    assert request.to_finish.status_code == 400
    return request.to_finish.message


def allowed(row):
    return {token for token in range(WIDTH) if int(row[token // 32]) >> token % 32 & 1}


def allowed_now(grammar):
    return allowed(build_grammar_mask([grammar], vocab_size=WIDTH, device="cpu").vocab_mask[0])


@pytest.mark.parametrize("seed", range(5))
def test_requests_that_share_a_cached_grammar_join_reorder_and_retract(scheduler, seed):
    choose, requests = random.Random(seed), []
    while len(requests) < 12 or not all(request.finished() for request in requests):
        if len(requests) < 12:
            limit = choose.randint(27, 60)
            requests.append(scheduler.add(json_schema=SCHEMA, max_new_tokens=limit))
        running = [request for request in requests if not request.finished()]
        choose.choice(running).reset_for_retract()
        scheduler.step(choose.sample(running, choose.randint(1, len(running))))
    for request in requests:
        assert_person(scheduler.text(request))
    assert len(scheduler.manager.grammar_backend.cache) == 1


def test_a_free_request_shares_a_batch_with_any_json(scheduler):
    free = scheduler.add(favourite=[OTHER, 329, 100], max_new_tokens=3)
    anything = scheduler.add(json_schema="$$ANY$$", favourite=DOCUMENT)
    scheduler.run(free, anything)
    assert (list(free.output_ids), scheduler.text(anything)) == (free.favourite, DOCUMENT)


def test_a_stop_string_or_pattern_never_cuts_a_document(scheduler):
    request = scheduler.add(json_schema=SCHEMA, stop=["Ann"], stop_regex=["3"], favourite=DOCUMENT)
    scheduler.run(request)
    assert scheduler.text(request) == DOCUMENT


@pytest.mark.parametrize("stop", [{"stop": [","]}, {"stop_regex": ["[,;]"]}])
def test_a_stop_ends_free_text_and_no_call(scheduler, tokenizer, stop):
    call = {"begin": "<tool_call>", "schema": PERSON, "end": "."}
    tag = json.dumps({"structures": [call], "triggers": ["<tool_call>"]})
    whole = f"Hm<tool_call>{DOCUMENT}."
    prose, calling = (
        scheduler.add(structural_tag=tag, favourite=[*tokenizer.encode(text), END], **stop)
        for text in ("Yes, and no", whole)
    )
    scheduler.run(prose, calling)
    assert (scheduler.text(prose), scheduler.text(calling)) == ("Yes,", whole)


def test_only_a_reply_that_was_broken_off_has_reached_its_length(scheduler):
    document, prose = (
        scheduler.add(**constraint, favourite='"XX"', max_new_tokens=4)
        for constraint in ({"json_schema": '{"type": "string"}'}, {"regex": ".*"})
    )
    scheduler.run(document, prose)
    reasons = [one.finished_reason.to_json()["type"] for one in (document, prose)]
    assert reasons == ["stop", "length"]


def test_a_hook_that_is_not_in_place_stops_the_server(start, monkeypatch):
    start()
    monkeypatch.setattr(Req, "_check_str_based_finish", Req._check_str_based_finish.__wrapped__)
    with pytest.raises(RuntimeError, match="_check_str_based_finish has changed"):
        start()


@pytest.mark.parametrize(
    "tag",
    [
        {"structures": [{"begin": "A", "schema": None, "end": "B"}], "triggers": ["A"]},
        {"format": {"type": "tag", "begin": "A", "content": {"type": "json_schema"}, "end": "B"}},
    ],
)
def test_a_tag_without_a_schema_takes_any_json(scheduler, tokenizer, tag):
    request = scheduler.add(
        structural_tag=json.dumps(tag), favourite=[*tokenizer.encode("A[1]B"), END]
    )
    scheduler.run(request)
    assert scheduler.text(request) == "A[1]B"


# The first that is left out has no strict form. The others need a model's own tokenizer.
@pytest.mark.parametrize(
    "name",
    sorted(FunctionCallParser.ToolCallParserEnum.keys() - {"beam", "ergo", "response_template"}),
)
@pytest.mark.parametrize("is_strict", [False, True])
def test_every_format_of_calls_compiles(start, tokenizer, monkeypatch, name, is_strict):
    start()
    if not is_strict:
        monkeypatch.setenv("SGLANG_TOOL_STRICT_LEVEL", "0")
    parser = FunctionCallParser([Tool(**tool) for tool in TOOLS], name, tokenizer=tokenizer)
    for choice in ("auto", "required", ToolChoice(function={"name": "weather"})):
        kind, source = parser.get_structure_constraint(choice) or (None, None)
        if kind == "structural_tag":
            tag = json.loads(in_standard_form(source.model_dump_json(by_alias=True)))
            grammar = constrain.compile_structural_tag(tag, vocabulary_for_tag(tag))
        elif kind is not None:
            compiler = constrain.compile if kind == "json_schema" else constrain.compile_grammar
            grammar = compiler(source, vocabulary_for_tag(source))
        else:
            continue
        grammar.matcher(max_tokens=500)
        if name == "hermes":
            assert ("réaumur" in str(tag)) == is_strict


@pytest.mark.parametrize(
    ("keywords", "valid", "invalid"),
    [
        ({"description": "A"}, ["", 'a "b" <c'], ["a</x>"]),
        ({"minLength": 2, "maxLength": 3}, ["ab", "абв"], ["a", "abcd"]),
        ({"enum": ["a", "bc", "def"], "maxLength": 2}, ["a", "bc"], ["def", '"a"']),
        ({"const": "a"}, ["a"], ["b"]),
    ],
)
def test_a_string_in_a_style_is_bare_text(keywords, valid, invalid):
    schema = {"type": "string", **keywords}
    content = {"type": "json_schema", "json_schema": schema, "style": "qwen_xml"}
    tag = {"format": {"type": "tag", "begin": "", "content": content, "end": "</x>"}}
    standard = in_standard_form(json.dumps(tag))
    grammar = constrain.compile_structural_tag(standard, vocabulary_for_tag(tag))
    for text in valid + invalid:
        tokens = [*f"{text}</x>".encode(), *grammar.vocabulary.eos]
        assert (grammar.matcher().count_valid(tokens) == len(tokens)) == (text in valid)


def test_a_prefill_server_leaves_the_limit_to_the_decode_server(start):
    scheduler = start(disaggregation_mode="prefill")
    request = scheduler.add(json_schema=SCHEMA, max_new_tokens=1)
    scheduler.run(request)
    request.grammar.rollback(1)  # As when a parked request is tried again.
    assert scheduler.text(request).lstrip()[:1] in ("", "{")


@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_draft_trees_get_the_masks_of_plain_decoding(start, tokenizer, reasoning, seed):
    scheduler, choose = start(reasoning_parser="qwen3"), random.Random(seed)
    language = {"ebnf": 'root ::= ("AB" | "C") root?'} if seed == 0 else {"regex": "(AB|C)+"}
    options = {**language, "max_new_tokens": 9, "reasoning": reasoning}
    request = scheduler.add(**options)
    tokens = [END, *tokenizer.encode("ABCCX</think></think>")]
    paths = [(), (1,), (2,), (1, 3), (1, 4), (1, 3, 5)]
    children, siblings = [1, 3, -1, 5, -1, -1], [-1, 2, -1, 4, -1, -1]
    while not request.finished():
        for _ in range(5):
            draft = choose.choices(tokens, k=len(paths))
            tree = HostVerifyTree.from_host(
                *(torch.tensor([row, row]) for row in (children, siblings, draft))
            )
            mask = build_verify_grammar_mask(
                grammars=[None, request.grammar], tree=tree, vocab_size=WIDTH, device="cpu"
            )
            logits = torch.zeros((2 * len(paths), WIDTH))
            mask.apply(logits)
            assert logits[: len(paths)].isfinite().all()
            for row, path in zip(logits[len(paths) :], paths, strict=True):
                plain = scheduler.add(**options).grammar
                for token in [*request.output_ids, *(draft[node] for node in path)]:
                    if token not in allowed_now(plain):
                        break
                    plain.accept_token(token)
                else:
                    assert set(row.isfinite().nonzero().flatten().tolist()) == allowed_now(plain)
        possible = allowed_now(request.grammar)
        scheduler.commit(request, choose.choice([t for t in tokens[1:] if t in possible] or [END]))
    assert re.fullmatch("(AB|C)+", scheduler.text(request).split("</think>")[-1])


def test_rejection_and_rollback_leave_no_trace(scheduler, tokenizer):
    a, b, x = tokenizer.encode("ABX")
    grammar = scheduler.add(regex="AB").grammar
    with pytest.raises(ValueError, match="not allowed"):
        grammar.accept_token(x)
    assert not grammar.try_accept_tokens([a, x])
    assert (allowed_now(grammar), grammar.current_token) == ({a}, None)
    assert grammar.try_accept_tokens([a, b, END])
    grammar.accept_token(x)  # The overlapping scheduler's token after the end.
    assert grammar.is_terminated()
    grammar.rollback(3)
    assert allowed_now(grammar) == {b}


@pytest.mark.parametrize("stop", [END, TURN, OTHER])
def test_every_stop_id_waits_for_the_end(scheduler, stop):
    request = scheduler.add(regex="[A-Z]{3,9}", stop_token_ids=[OTHER], favourite=[stop] * 9)
    plain = scheduler.add(regex="[A-Z]{3,9}", favourite=[OTHER] * 10)
    scheduler.run(request, plain)
    assert (len(scheduler.text(request)), request.output_ids[-1]) == (3, stop)
    assert OTHER not in plain.output_ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": "{"}, "not JSON"),
        ({"json_schema": '{"type": "text"}'}, "InvalidSchema.*#/type"),
        ({"json_schema": "false"}, "UnsatisfiableSchema"),
        ({"regex": r"(a)\1"}, "UnsupportedSchema"),
        ({"ebnf": "root ::= a"}, "'a' is not defined"),
        ({"structural_tag": "{}"}, "'format' is missing"),
        ({"json_schema": SCHEMA, "max_new_tokens": 3}, r"needs \d+ tokens, but the limit is 3"),
        ({"json_schema": SCHEMA, "min_new_tokens": 3}, "min_new_tokens"),
        ({"json_schema": SCHEMA, "stop_token_ids": [40]}, "stop token 40"),
    ],
)
def test_a_refused_request_harms_no_other(scheduler, options, message):
    for _ in ("compiled", "cached"):
        assert re.search(message, refusal(scheduler.add(**options)))
    request = scheduler.add(json_schema=SCHEMA)
    scheduler.run(request)
    assert_person(scheduler.text(request))


def test_a_schema_is_never_read_from_a_path(scheduler, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(SCHEMA)
    assert "not JSON" in refusal(scheduler.add(json_schema=str(path)))


def test_a_slow_compile_holds_up_no_other_request(scheduler, monkeypatch):
    release, compile = threading.Event(), Request.compile

    def wait_then_compile(request, vocabulary):
        if request.kind == "regex":
            release.wait(60)
        return compile(request, vocabulary)

    monkeypatch.setattr(Request, "compile", wait_then_compile)
    slow, quick = scheduler.submit(regex="AB"), scheduler.submit(json_schema=SCHEMA)
    while quick not in scheduler.queue:
        scheduler.poll()
    scheduler.run(quick)
    assert slow not in scheduler.queue
    release.set()
    while slow not in scheduler.queue:
        scheduler.poll()
    scheduler.run(slow)
    assert scheduler.text(slow) == "AB"


@pytest.mark.parametrize("parser", [None, "qwen3"])
def test_the_cache_is_charged_and_evicts(start, parser):
    scheduler = start(reasoning_parser=parser)
    backend = scheduler.manager.grammar_backend
    first = scheduler.add(regex="AB")
    small = backend.cache_size_bytes
    scheduler.add(json_schema=json.dumps({"enum": list(range(2000))}))
    assert backend.cache_size_bytes > 3 * small > 0
    backend.cache_limit_bytes = 3 * small
    for count in range(1, 9):
        scheduler.add(regex="C" * count)
    assert len(backend.cache) < 4
    scheduler.manager.clear()
    assert backend.cache_size_bytes == 0
    scheduler.run(first)
    assert scheduler.text(first) == "AB"


def test_whitespace_options(start):
    scheduler = start(constrained_json_disable_any_whitespace=True)
    request = scheduler.add(json_schema='{"const": ["", ""]}', favourite='["", ""]')
    scheduler.run(request)
    assert scheduler.text(request) == '["",""]'
    with pytest.raises(ValueError, match="whitespace"):
        start(constrained_json_whitespace_pattern=" *")


@pytest.mark.parametrize("parser", ["qwen3", "deepseek-r1"])
def test_reasoning_comes_first_and_leaves_room(start, parser):
    scheduler = start(reasoning_parser=parser)
    options = {"json_schema": SCHEMA, "max_new_tokens": 50}
    wishes = ["Hm}</think>", "X" * 60, "X<|end|>", "X" * 9 + '</think>{"name":"' + "X" * 60]
    requests = [
        scheduler.add(**options, reasoning=True, favourite="<think>" + wish) for wish in wishes
    ]
    direct = scheduler.add(**options, favourite="<think>")
    scheduler.run(direct, *requests)
    assert_person(scheduler.text(direct))
    for request, wish in zip(requests, wishes, strict=True):
        thought, _, document = scheduler.text(request).partition("</think>")
        assert thought.startswith("<think>" + wish[0])
        assert_person(document)
    assert "needs" in refusal(scheduler.add(regex="AB", reasoning=True, max_new_tokens=3))


def test_the_end_of_reasoning_cannot_be_spelled_behind_the_parsers_back(start, tokenizer):
    grammar = start(reasoning_parser="deepseek-r1").add(regex="AB", reasoning=True).grammar
    *spelled, last = tokenizer.convert_tokens_to_ids(["<think>", *"</think>"])
    for token in spelled:
        grammar.accept_token(token)
    assert last not in allowed_now(grammar)
    assert tokenizer.convert_tokens_to_ids("</think>") in allowed_now(grammar)
    grammar.rollback(1)
    assert last in allowed_now(grammar)


def test_strict_thinking_budgets_hold_with_and_without_a_grammar(start):
    scheduler = start(reasoning_parser="qwen3", enable_strict_thinking=True)
    options = {"reasoning": True, "custom_params": {"thinking_budget": 3}, "favourite": "X" * 60}
    free = scheduler.add(**options, max_new_tokens=6)
    constrained = scheduler.add(**options, regex="AB")
    scheduler.run(free, constrained)
    assert scheduler.text(free) == "XXX</think>XX"
    assert scheduler.text(constrained) == "XXX</think>AB"
