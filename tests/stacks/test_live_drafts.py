"""Each real server without drafts and then with them. The texts must not differ."""

# ruff: noqa: E402

import json
import re

import pytest

from tests.stacks import SMOLLM2, require

require("vllm", "test-stacks")

import httpx
import jsonschema
from transformers import AutoTokenizer

from tests.stacks.cases import AUTOMATIC_CALL, CASES, response_format
from tests.stacks.live import running, streamed, together

CALL_COUNT, LIMIT = 30, 80
# A pass over several tokens rounds differently, which in bfloat16 can change the likeliest.
SETTINGS = {
    "vllm": ["--dtype", "float32", "--reasoning-parser", "olmo3"],
    "sglang": ["--dtype", "float32"],
}
DRAFTS = {
    "vllm": ["--speculative-config", '{"method": "constrain", "num_speculative_tokens": 8}'],
    "sglang": ["--speculative-algorithm", "constrain", "--speculative-num-draft-tokens", "9"],
}


@pytest.fixture(scope="module")
def calls(shared_data):
    """Raw prompts, in which no model reasons, with their schemas."""
    lines = (shared_data / "function-calls.jsonl").read_text("utf-8").splitlines()
    tokenizer, jobs = AutoTokenizer.from_pretrained(SMOLLM2), []
    for call in map(json.loads, lines[:: len(lines) // CALL_COUNT][:CALL_COUNT]):
        task = f"Function: {call['name']}. {call['description']}\nRequest: {call['question']}\n"
        chat = [{"role": "user", "content": f"{task}Write the function's arguments as JSON."}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        jobs.append((prompt, call["schema"]))
    return jobs


def complete(server, jobs):
    """The texts, the tokens in them, and the passes that the server has counted for them."""
    if server.stack == "sglang":

        def generate(job):
            options = {"temperature": 0, "max_new_tokens": LIMIT if job[1] else 8}
            options["json_schema"] = job[1] and json.dumps(job[1])
            return server.post("/generate", text=job[0], sampling_params=options)

        replies = together(generate, jobs)
        counts = [reply["meta_info"] for reply in replies]
        tokens = sum(one["completion_tokens"] for one in counts)
        # The pass over the prompt gives a token too.
        passes = sum(one.get("spec_verify_ct", one["completion_tokens"] - 1) + 1 for one in counts)
        return [reply["text"] for reply in replies], tokens, passes

    def counters():
        text = httpx.get(str(server.client.base_url.join("/metrics")), trust_env=False).text
        return [
            sum(map(float, re.findall(rf"^vllm:{name}_total\S* (\S+)", text, re.MULTILINE)))
            for name in ("generation_tokens", "spec_decode_num_accepted_tokens")
        ]

    def create(job):
        extra = {"response_format": response_format(job[1])} if job[1] else {}
        options = {"temperature": 0, "max_tokens": LIMIT if job[1] else 8, "extra_body": extra}
        return server.client.completions.create(model=SMOLLM2, prompt=job[0], **options)

    before, replies = counters(), together(create, jobs)
    tokens, accepted = (new - old for new, old in zip(counters(), before, strict=True))
    return [reply.choices[0].text for reply in replies], tokens, tokens - accepted


def chats(server):
    """Reasoning, `n=2`, streams and tight limits, in one batch with unconstrained requests."""

    def ask(job):
        (request, judge), options = job
        reply = server.chat(**{"temperature": 0, "max_tokens": 48, **request, **options})
        messages = (
            [streamed(reply)] if options.get("stream") else [one.message for one in reply.choices]
        )
        for message in messages if judge else ():
            judge(message)
        return [
            (message.content, [call.function.arguments for call in message.tool_calls or ()])
            for message in messages
        ]

    thinking = {"extra": {"chat_template_kwargs": {"thinking": True}}}
    least = server.least_limit(**CASES["person"].request)
    jobs = [
        (CASES["person"], thinking),
        # vLLM takes `n=2` only with a temperature.
        (CASES["person"], {"n": 2, "temperature": 0.01 if server.stack == "vllm" else 0}),
        (CASES["person"], {"stream": True}),
        (CASES["person"], {"max_tokens": least + 2}),
        (CASES["required call"], {"max_tokens": 64}),
        (CASES["named call"], {"max_tokens": 64, "stream": True}),
        (CASES["GBNF"], {"max_tokens": 20}),
        ((AUTOMATIC_CALL.request, None), {}),
        (({}, None), {"max_tokens": 24}),
    ]
    return together(ask, jobs)


@pytest.mark.parametrize("stack", ["sglang", "vllm"])
def test_drafts_save_passes_and_change_no_text(stack, calls):
    with running(stack, *SETTINGS[stack]) as server:
        expected, tokens, passes = complete(server, calls)
        expected_chats = chats(server)
    assert passes == tokens
    with running(stack, *SETTINGS[stack], *DRAFTS[stack]) as server:
        texts, tokens, passes = complete(server, calls)
        print(f"{stack}: {tokens:.0f} tokens in {passes:.0f} passes")
        assert chats(server) == expected_chats
        _, free_tokens, free_passes = complete(server, [(calls[0][0], None)])
    assert texts == expected
    for text, (_, schema) in zip(texts, calls, strict=True):
        jsonschema.validate(json.loads(text), schema)
    assert free_passes == free_tokens
    assert tokens / passes >= 2.2
