"""No client, slow compile or failure of a real server harms another request."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import torch

import constrain
from benchmarks.server_load import metric
from tests.support.models import REVIEW, assert_valid, tiny_model
from tests.support.serving import (
    ENDLESS,
    HELLO,
    ask,
    held,
    serving,
    text_of,
    wait_for_admitted,
    wait_until,
)


@pytest.fixture(scope="module")
def client():
    with serving() as client:
        yield client


def test_a_full_queue_refuses_while_the_model_is_busy():
    model = tiny_model("metaspace-bpe", context=2048)
    with serving(batch_size=1, queue_size=1) as client, ThreadPoolExecutor() as pool:
        with held(model):
            waiting = [pool.submit(text_of, client) for _ in range(2)]
            wait_for_admitted(client, 2)
            with pytest.raises(openai.RateLimitError, match="queue is full"):
                ask(client)
        assert [each.result() for each in waiting] == [text_of(client)] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_place(stream):
    model = tiny_model("metaspace-bpe", context=2048)
    body = json.dumps({"messages": HELLO, "stream": stream, **ENDLESS})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    with serving(batch_size=1, queue_size=0) as client:
        with held(model):
            for sent in (body[:10], body):
                with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
                    connection.sendall((head + sent).encode())
                    wait_for_admitted(client, sent == body)
            wait_for_admitted(client, 0)
        assert text_of(client, guided_choice=["yes"]) == "yes"
        assert metric(client, "constrain_batch_rows_count") < 10
        assert metric(client, "constrain_requests_total", status="499") == 2


def test_a_request_with_many_choices_leaves_places_for_others():
    with serving(batch_size=4) as client, ask(client, stream=True, n=8, **ENDLESS) as many:
        next(many)
        assert text_of(client, guided_choice=["yes"]) == "yes"
        assert metric(client, "constrain_admitted_choices") >= 8
        assert metric(client, "constrain_replies_total", finish_reason="stop") == 1


def test_an_evicted_request_resumes_when_the_other_hangs_up():
    fields = {"guided_regex": "x{200}", "max_tokens": 220, "stream": True}
    with serving(cache_tokens=256) as client:
        with held(tiny_model("metaspace-bpe", context=2048)):
            older, newer = ask(client, **fields), ask(client, **fields)
        # Each has about 90 tokens to go when the cache is full, so one of them waits.
        wait_until(lambda: metric(client, "constrain_completion_tokens_total") > 240)
        older.close()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in newer) == "x" * 200


def test_a_slow_compile_holds_up_nobody():
    entered, released = threading.Semaphore(0), threading.Event()

    def pause(frame, event, argument):
        if event == "call" and frame.f_code is constrain.compile_choice.__wrapped__.__code__:
            entered.release()
            released.wait(60)

    with serving() as client, ThreadPoolExecutor(8) as pool:
        threading.setprofile(pause)
        try:
            slow = [pool.submit(text_of, client, guided_choice=["slow"]) for _ in range(8)]
            assert all(entered.acquire(timeout=60) for _ in slow)
            assert text_of(client, guided_regex="fast") == "fast"
            assert not any(each.done() for each in slow)
        finally:
            threading.setprofile(None)
            released.set()
        assert {each.result() for each in slow} == {"slow"}


def test_logits_that_are_not_numbers_fail_only_their_request(client):
    def spoil(module, arguments, logits):
        return logits * torch.nan

    with tiny_model("metaspace-bpe", context=2048).lm_head.register_forward_hook(spoil):
        with pytest.raises(openai.InternalServerError):
            ask(client, guided_json=REVIEW)
        with pytest.raises(openai.APIError, match="could not be sampled"):
            list(ask(client, guided_json=REVIEW, stream=True))
    assert_valid(text_of(client, guided_json=REVIEW), REVIEW)


def test_a_model_that_crashes_fails_its_requests_and_its_health():
    model = tiny_model("metaspace-bpe", context=2048)
    with serving() as client, model.register_forward_pre_hook(lambda *arguments: 1 / 0):
        for _ in range(2):
            with pytest.raises(openai.InternalServerError):
                ask(client)
        wait_until(lambda: httpx2.get(client.base_url.join("/health")).status_code == 503)


def test_shutting_down_lets_requests_finish_or_tells_them():
    model = tiny_model("metaspace-bpe", context=2048)
    with serving(shutdown_seconds=60) as client:
        with held(model):
            stream = ask(client, stream=True, guided_regex="x{60}", max_tokens=100)
            client.stop()
        assert list(stream)[-1].choices[0].finish_reason == "stop"
    with serving(shutdown_seconds=0) as client, held(model):
        stream = ask(client, stream=True)
        client.stop()
        with pytest.raises(openai.APIError, match="has stopped"):
            list(stream)


def test_a_stream_that_nobody_reads_frees_its_places():
    fields = {"messages": HELLO, "stream": True, "n": 4, "top_logprobs": 20, **ENDLESS}
    body = json.dumps(fields | {"guided_regex": "[a-z]{1500}"})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    with serving(stall_seconds=0.2) as client, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect(("127.0.0.1", client.base_url.port))
        connection.sendall((head + body).encode())
        wait_until(lambda: metric(client, "constrain_requests_total", status="499") == 1)
        wait_for_admitted(client, 0)


def test_health_fails_while_steps_have_stopped():
    def health():
        return httpx2.get(client.base_url.join("/health")).status_code

    with serving(stall_seconds=0.2) as client:
        with held(tiny_model("metaspace-bpe", context=2048)):
            stream = ask(client, stream=True)
            wait_until(lambda: health() == 503)
            stream.close()
            wait_for_admitted(client, 0)
            assert health() == 503
        wait_until(lambda: health() == 200)


def test_a_row_that_rests_sits_out_only_the_steps_of_others():
    with serving() as client:
        with held(tiny_model("metaspace-bpe", context=2048)):
            resting = ask(client, stream=True, guided_regex="x{60}", max_tokens=100)
            wait_until(lambda: client.loop._pooled.rows)
            client.loop._pooled.rows[0].caller.rests_until = time.monotonic() + 3600
            other = ask(client, stream=True, guided_regex="y{60}", max_tokens=100)
        texts = [
            "".join(chunk.choices[0].delta.content or "" for chunk in one)
            for one in (other, resting)
        ]
        assert texts == ["y" * 60, "x" * 60]
        assert metric(client, "constrain_batch_rows_sum") == metric(
            client, "constrain_batch_rows_count"
        )
