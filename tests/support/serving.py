"""Starts a real server on the loopback, and talks to it through the official client."""

import threading
import time
from contextlib import contextmanager

import httpx2
import openai
import pytest

from benchmarks.server_load import metric
from constrain.cli.models import vocabulary_of
from constrain.server import Server, Settings, bind
from tests.support.models import tiny_model
from tests.support.vocabularies import tokenizer

HELLO = [{"role": "user", "content": "Hello"}]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 4}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "clock", "description": "The time."}},
]
# It goes on for longer than any test, unless it is cancelled.
ENDLESS = {"guided_regex": "a{1500}b*", "max_tokens": 1600}


@contextmanager
def serving(family="metaspace-bpe", model=None, **options):
    """Gives a client. Its `stop()` begins the shutdown early. `family` may be a tokenizer."""
    model = model or tiny_model(family, context=2048)
    settings = Settings(**{"model_name": "tiny", "chat_template": TEMPLATE, **options})
    ready = threading.Event()
    source = tokenizer(family) if isinstance(family, str) else family
    server = Server(model, source, vocabulary_of(model, source), settings, on_ready=ready.set)
    with bind("127.0.0.1", 0) as claimed:
        url = f"http://127.0.0.1:{claimed.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=([claimed],))
        thread.start()
        try:
            assert ready.wait(60)
            with openai.OpenAI(base_url=url, api_key="key", max_retries=0, timeout=60) as client:
                client.stop = lambda: setattr(server, "should_exit", True)
                client.loop = server._service._loop
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def held(model):
    """Until the event is set, the model waits in its next step."""
    released = threading.Event()
    with model.register_forward_pre_hook(lambda *arguments: released.wait(60) and None):
        try:
            yield released
        finally:
            released.set()


def ask(client, *, stream=False, **fields):
    body = {"max_tokens": 40, "seed": 0, **fields}
    return client.chat.completions.create(
        model="tiny", messages=HELLO, stream=stream, extra_body=body
    )


def text_of(client, **fields):
    return ask(client, **fields).choices[0].message.content


def outcome(client, **fields):
    """The first choice, once it is known that streaming it gives the same."""
    choice = ask(client, **fields).choices[0]
    chunks = [chunk.choices[0] for chunk in ask(client, stream=True, **fields)]
    for name in ("content", "reasoning", "reasoning_content"):
        pieces = (getattr(chunk.delta, name, None) or "" for chunk in chunks)
        assert "".join(pieces) == (getattr(choice.message, name, None) or "")
    streamed = {}
    for call in (call for chunk in chunks for call in chunk.delta.tool_calls or []):
        assert bool(call.id) == bool(call.function.name) == (call.index not in streamed)
        streamed.setdefault(call.index, [call.function.name, ""])[1] += call.function.arguments
    assert list(streamed.items()) == [
        (index, [call.function.name, call.function.arguments])
        for index, call in enumerate(choice.message.tool_calls or [])
    ]
    reasons = [chunk.finish_reason for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + [choice.finish_reason]
    return choice


def post(client, **options):
    return httpx2.post(f"{client.base_url}chat/completions", timeout=60, **options)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def wait_for_admitted(client, count):
    wait_until(lambda: metric(client, "constrain_admitted_choices") == count)


def token(text, family="metaspace-bpe"):
    return str(tokenizer(family).convert_tokens_to_ids(text))
