"""Load a real `constrain serve` through the official client and the stress harness.

Run with `python -m benchmarks.server_load`. The exit status is 1 if a check fails.
"""

import argparse
import itertools
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources import files
from typing import Any

import httpx2
import jsonschema
import openai
import pydantic
from prometheus_client.parser import text_string_to_metric_families

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = [sys.executable, "-m", "constrain.cli"]
REVIEW = json.loads((files("constrain") / "grammars" / "review.json").read_bytes())
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
REVIEWS = (
    "The battery lasts for days",
    "It broke within a week",
    "Отличный магазин, доставили быстро",
    'The "deluxe" kettle leaks',
)
LEVEL_GROWTH = 0.03  # of resident memory, over the second half of the rounds
_ALTERNATIVES = [{"oneOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(100)]
_AMBIGUOUS = 'root ::= ([a-z ] | [a-z ] [a-z ] | "e" root "t"){60,2000} "NUMBER"?'
_WILDLY_AMBIGUOUS = 'root ::= "NUMBER" r{40}\nr ::= [a-z ] | r{9999} (r{2,3} r)? r | (" " r)+'
SLOW = {
    "a schema that uses up its work": {"guided_json": {"title": "NUMBER", "allOf": _ALTERNATIVES}},
    "a pattern with too many states": {"guided_regex": "(a|b)*a(a|b){40}NUMBER"},
    "a grammar of 10,000 rules": {
        "guided_grammar": "\n".join(
            [
                'root ::= "NUMBER" r0',
                *(f'r{n} ::= "a" | "(" r{n + 1} ")" root' for n in range(10_000)),
                'r10000 ::= "b"',
            ]
        )
    },
    "a grammar with slow masks": {"guided_grammar": _AMBIGUOUS},
    "a grammar whose masks use up their work": {"guided_grammar": _WILDLY_AMBIGUOUS},
}


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    is_large: bool


@contextmanager
def served(model: str, *options: str) -> Iterator[openai.OpenAI]:
    """A server in a process of its own, which has to exit cleanly on SIGTERM."""
    command = [*COMMAND, "serve", model, "--port", "0", "--model-name", "served", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().rpartition(" ")[2].strip()
            if not url:
                raise RuntimeError("the server did not start")
            with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
                yield client
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"the server exited with {process.returncode}")


def metric(client: openai.OpenAI, name: str, **labels: str) -> float:
    text = client.get(str(client.base_url.join("/metrics")), cast_to=httpx2.Response).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return sum(each.value for each in samples if (each.name, each.labels) == (name, labels))


def ask(client: openai.OpenAI, prompt: str, **fields: Any) -> Any:
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model="served", messages=messages, **fields)


def ask_review(client: openai.OpenAI, index: int, max_tokens: int, **fields: Any) -> Any:
    prompt = f'{index}. Is "{REVIEWS[index % len(REVIEWS)]}" a positive review? Answer in JSON.'
    guided = {"guided_json": REVIEW}
    return ask(client, prompt, max_tokens=max_tokens, seed=index, extra_body=guided, **fields)


def check_client(client: openai.OpenAI, requests: int, max_tokens: int) -> bool:
    """Raises at the first reply that stock `jsonschema` or the client refuses."""
    started = time.perf_counter()
    with ThreadPoolExecutor(5) as pool:
        replies = pool.map(lambda index: ask_review(client, index, max_tokens), range(requests))
        choices = [reply.choices[0] for reply in replies]
    for choice in choices:
        jsonschema.validate(json.loads(choice.message.content), REVIEW)
    reasons = dict(Counter(choice.finish_reason for choice in choices))
    print(f"{requests} valid reviews in {time.perf_counter() - started:.0f} s: {reasons}")

    messages = [{"role": "user", "content": "Name the capital of France, in JSON."}]
    completion = client.chat.completions.parse(
        model="served", messages=messages, response_format=Capital, temperature=0
    )
    print(f"parse: {completion.choices[0].message.parsed!r}")

    chunks = list(ask_review(client, 2, max_tokens, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    jsonschema.validate(json.loads(text), REVIEW)
    print(f"stream, in {len(chunks)} chunks: {text!r}")

    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": WEATHER}}]
    fields = {"tools": tools, "tool_choice": "required", "temperature": 0, "max_tokens": 48}
    calls = ask(client, "What is the weather in Paris?", **fields).choices[0].message.tool_calls
    for call in calls:
        jsonschema.validate(json.loads(call.function.arguments), WEATHER)
        print(f"required call: {call.function.name}({call.function.arguments})")
    return bool(calls)


def check_stress(client: openai.OpenAI, rounds: int, requests: int, max_tokens: int) -> bool:
    memory = [metric(client, "process_resident_memory_bytes")]
    print(f"before the stress: {memory[0] / 1e6:.0f} MB")
    passed = True
    for seed in range(rounds):
        options = {
            "--url": client.base_url,
            "--concurrency": 32,
            "--requests": requests,
            "--max-tokens": max_tokens,
            "--bad-requests": 0.25,
            "--disconnects": 0.25,
            "--timeout": 600,
            "--seed": seed,
        }
        words = [f"{name}={value}" for name, value in options.items()]
        command = [*COMMAND, "stress", "--no-sequential", "--json", *words]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        memory.append(metric(client, "process_resident_memory_bytes"))
        passed &= report["passed"]
        print(
            f"round {seed + 1}: {report['concurrent']['valid']} of {requests} valid, "
            f"{report['bad_requests']} bad requests, {report['disconnects']} disconnects, "
            f"{report['seconds']:.0f} s, {memory[-1] / 1e6:.0f} MB, "
            f"of which masks {metric(client, 'constrain_mask_cache_bytes') / 1e6:.0f} MB"
        )
    if not memory[0]:
        print("memory is reported only on Linux")
        return passed
    growth = memory[-1] / memory[(rounds + 1) // 2] - 1
    print(f"memory grew by {growth:.1%} over the second half")
    return passed and growth < LEVEL_GROWTH


def check_throughput(client: openai.OpenAI, requests_each: int, max_tokens: int) -> bool:
    def tokens_a_second(clients: int, first: int) -> float:
        # New indices make new prompts, so that neither run finds the other's in the cache.
        indices = range(first, first + clients * requests_each)
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            replies = list(pool.map(lambda index: ask_review(client, index, max_tokens), indices))
        tokens = sum(reply.usage.completion_tokens for reply in replies)
        return tokens / (time.perf_counter() - started)

    ask_review(client, 0, max_tokens)
    one, eight = tokens_a_second(1, 10_000), tokens_a_second(8, 20_000)
    print(f"tokens a second: {one:.1f} for 1 client, {eight:.1f} for 8 ({eight / one:.2f} times)")
    return eight >= 2 * one


def check_isolation(client: openai.OpenAI, seconds: float, max_tokens: int) -> bool:
    """One client's speed beside each kind of neighbour, who sends one request after another."""
    indices = itertools.count(30_000)

    def normal() -> int:
        return ask_review(client, next(indices), max_tokens).usage.completion_tokens

    def slow(fields: dict[str, Any]) -> None:
        # Each differs from the last, so that no cache helps it.
        fresh = json.loads(json.dumps(fields).replace("NUMBER", str(next(indices))))
        with suppress(openai.BadRequestError):
            ask(client, "Write something.", max_tokens=60, extra_body=fresh)

    def tokens_a_second(neighbour: Callable[[], object]) -> float:
        started, tokens, is_over = time.perf_counter(), 0, threading.Event()

        def repeat() -> None:
            while not is_over.is_set():
                neighbour()

        with ThreadPoolExecutor(1) as pool:
            repeating = pool.submit(repeat)
            while time.perf_counter() - started < seconds:
                tokens += normal()
            speed = tokens / (time.perf_counter() - started)
            is_over.set()
        repeating.result()
        return speed

    normal()
    usual, shares = tokens_a_second(normal), []
    print(f"beside a normal client: {usual:.1f} tokens a second")
    for name, fields in SLOW.items():
        shares.append(tokens_a_second(partial(slow, fields)) / usual)
        print(f"beside {name}: {shares[-1]:.2f} of that")
    return min(shares) >= 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--only", choices=["client", "isolation", "stress", "throughput"])
    parser.add_argument("--requests", type=int, default=200, help="reviews, five at a time")
    parser.add_argument("--max-tokens", type=int, default=32, help="of a review")
    parser.add_argument("--stress-rounds", type=int, default=6)
    parser.add_argument("--stress-requests", type=int, default=48, help="in a round")
    parser.add_argument("--stress-max-tokens", type=int, default=64)
    parser.add_argument("--requests-each", type=int, default=6, help="for a client's throughput")
    parser.add_argument("--seconds", type=float, default=30, help="beside each neighbour")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    checks = {
        "throughput": (check_throughput, given.requests_each, given.max_tokens),
        "isolation": (check_isolation, given.seconds, given.max_tokens),
        "client": (check_client, given.requests, given.max_tokens),
        "stress": (
            check_stress,
            given.stress_rounds,
            given.stress_requests,
            given.stress_max_tokens,
        ),
    }
    with served(given.model) as client:
        failed = [
            name
            for name, (check, *sizes) in checks.items()
            if given.only in (None, name) and not check(client, *sizes)
        ]
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
