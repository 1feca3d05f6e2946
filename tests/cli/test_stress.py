"""The stress harness passes what is sound, and reports each planted fault."""

import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import constrain
from constrain.cli.stress import Verdict, make_requests, run
from constrain.cli.stress.cases import load_case, save_failures
from constrain.cli.stress.local_model import LocalModel
from constrain.cli.stress.random_model import RandomModel, awkward_vocabulary
from constrain.cli.stress.requests import Response
from constrain.cli.stress.server import RemoteServer, SchemaField, ServerError
from constrain.cli.stress.summary import summarize
from constrain.cli.stress.verdicts import judge
from constrain.schema.validation import Validator
from tests.support.models import BUNDLED, REVIEW, tiny_model
from tests.support.vocabularies import tokenizer, vocabulary

VALID_REVIEW = '{"answer": true, "descriptions": "да"}'


def compiled(source):
    return {name: constrain.compile(schema, source) for name, schema in BUNDLED.items()}


def requests(count, schemas=BUNDLED, max_tokens=120):
    return make_requests(schemas, count=count, seed=0, max_tokens=max_tokens)


def verdicts(outcomes):
    return Counter(outcome.verdict for outcome in outcomes)


def test_a_reply_under_a_back_reference_is_not_judged():
    verdict, reason = judge(Response(text='"aa"'), Validator({"pattern": r"(a)\1"}))
    assert verdict is Verdict.ERROR and "back-reference" in reason


def test_requests_depend_only_on_the_seed():
    assert requests(20) == requests(20) != make_requests(BUNDLED, count=20, seed=1, max_tokens=120)


def test_the_random_model_passes_and_writes_awkward_text():
    target = RandomModel(compiled(awkward_vocabulary()))
    finished = run(target, requests(120), concurrency=8, batch_size=4)

    assert verdicts(finished.concurrent) == verdicts(finished.sequential) == {Verdict.VALID: 120}
    text = "".join(outcome.reply.text for outcome in finished.concurrent)
    assert all(piece in text for piece in ('\\"', "\\u", "\\\\", "🎉"))
    assert {outcome.reply.hit_limit for outcome in finished.concurrent} == {True, False}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_replies_are_judged_by_the_schema_as_it_is_compiled():
    schema = {"type": "OBJECT", "properties": {"a": {"type": "int", "required": True}}}
    target = RandomModel({"gemini": constrain.compile(schema, awkward_vocabulary())})
    finished = run(target, requests(4, {"gemini": schema}), concurrency=2, batch_size=2)
    assert verdicts(finished.concurrent) == {Verdict.VALID: 4}


def test_a_local_model_passes_and_follows_each_request_s_seed():
    family = "metaspace-bpe"
    target = LocalModel(tiny_model(family), tokenizer(family), compiled(vocabulary(family)))
    asked = requests(4, {"review": REVIEW}, max_tokens=45)

    first, second = (
        run(target, asked, concurrency=2, batch_size=2, sequential=False) for _ in "12"
    )

    texts = [outcome.reply.text for outcome in first.concurrent]
    assert verdicts(first.concurrent) == {Verdict.VALID: 4}
    assert texts == [outcome.reply.text for outcome in second.concurrent]
    assert len(set(texts)) == 4


def swap_rows(logits, mask):
    constrain.apply_mask(logits, mask[::-1].copy())


def ignore_row_stride(logits, mask):
    constrain.apply_mask(logits.as_strided(logits.shape, (logits.shape[1], 1)), mask)


@pytest.mark.parametrize("fault", [swap_rows, ignore_row_stride])
def test_a_masking_fault_is_blamed_on_concurrency_and_replays(fault, tmp_path):
    target = RandomModel(compiled(awkward_vocabulary()), apply=fault)
    finished = run(target, requests(24), concurrency=2, batch_size=4)

    failed = [outcome for outcome in finished.concurrent if outcome.failed]
    assert failed
    assert verdicts(finished.sequential) == {Verdict.VALID: 24}
    assert "concurrency is the likely cause" in summarize(finished)["diagnosis"]

    paths = save_failures(finished, tmp_path, target="random logits")
    assert len(paths) == len(failed)
    case = load_case(paths[-1])
    again = run(target, case.requests, concurrency=case.concurrency, batch_size=case.batch_size)
    assert (failed[-1].request, failed[-1].reply) in [
        (outcome.request, outcome.reply) for outcome in again.concurrent if outcome.failed
    ]


def test_valid_replies_that_depend_on_their_batch_are_reported():
    def leak(logits, mask):
        logits += logits[0].clone() * (len(logits) - 1)
        constrain.apply_mask(logits, mask)

    target = RandomModel(compiled(awkward_vocabulary()), apply=leak)
    finished = run(target, requests(8), concurrency=2, batch_size=4)

    assert finished.failed
    assert set(verdicts(finished.concurrent)) - {Verdict.VALID} == {Verdict.DIFFERS}


def test_a_target_that_raises_is_reported():
    def crash(logits, mask):
        raise RuntimeError("illegal memory access")

    finished = run(
        RandomModel(compiled(awkward_vocabulary()), apply=crash), requests(3), concurrency=2
    )

    assert verdicts(finished.concurrent) == {Verdict.ERROR: 3}
    assert "illegal memory access" in finished.concurrent[0].reason


def completion(text, finish_reason="stop"):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]}


@contextmanager
def serving(respond):
    """A loopback server. `respond` maps a request's body to a status and a body, or to None."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": "listed-model"}]})

        def do_POST(self):
            try:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            except ValueError:
                return self.send(400, {})
            seen.append((self.path, self.headers["Authorization"], body))
            if response := respond(body):
                self.send(*response)

        def send(self, status, body):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
            thread.join()


def run_against(respond, count=4, **options):
    with serving(respond) as (url, seen), RemoteServer(url, **options) as target:
        return run(target, requests(count, {"review": REVIEW}), concurrency=2), seen


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("guided_json", REVIEW),
        ("structured_outputs", {"json": REVIEW}),
        (
            "response_format",
            {
                "type": "json_schema",
                "json_schema": {"name": "review", "schema": REVIEW, "strict": True},
            },
        ),
    ],
)
def test_a_sound_server_passes_and_gets_the_schema_in_the_chosen_field(field, value):
    finished, seen = run_against(
        lambda body: completion(VALID_REVIEW), field=SchemaField(field), api_key="key"
    )

    assert not finished.failed
    assert len(seen) == 8
    path, authorization, body = seen[0]
    assert (path, authorization) == ("/v1/chat/completions", "Bearer key")
    assert (body["model"], body[field]) == ("listed-model", value)


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        (completion("Sure! The review is positive."), Verdict.NOT_JSON),
        (completion('{"answer": NaN}'), Verdict.NOT_JSON),
        (completion(None), Verdict.NOT_JSON),
        (completion('{"answer": "yes", "descriptions": ""}'), Verdict.INVALID),
        (completion('{"answer": true, "answer": true, "descriptions": ""}'), Verdict.INVALID),
        (completion('{"answer": true, "descriptions": "\ud800"}'), Verdict.INVALID),
        (completion(VALID_REVIEW[:20], "length"), Verdict.CUT_OFF),
        ((500, {"error": "out of memory"}), Verdict.ERROR),
        ((200, {"choices": []}), Verdict.ERROR),
        ((200, b"<html>"), Verdict.ERROR),
        (None, Verdict.ERROR),
    ],
)
def test_a_server_s_failures_are_classed_and_saved(response, verdict, tmp_path):
    finished, _ = run_against(lambda body: response, count=2)

    assert verdicts(finished.concurrent) == verdicts(finished.sequential) == {verdict: 2}
    assert "without concurrency too" in summarize(finished)["diagnosis"]
    saved = json.loads(save_failures(finished, tmp_path, target="a server")[0].read_bytes())
    assert saved["concurrent"]["verdict"] == verdict
    assert saved["concurrent"]["text"] == finished.concurrent[0].reply.text


def test_a_server_that_fails_only_under_load_is_told_apart():
    both_arrived, arrivals = threading.Barrier(2), iter(range(4))

    def respond(body):
        if next(arrivals) >= 2:
            return completion(VALID_REVIEW)
        return completion(VALID_REVIEW if both_arrived.wait(30) else "{{")

    finished, _ = run_against(respond, count=2)

    assert verdicts(finished.concurrent) == {Verdict.VALID: 1, Verdict.NOT_JSON: 1}
    assert "concurrency is the likely cause" in summarize(finished)["diagnosis"]


def test_a_server_that_answers_bad_requests_is_reported():
    finished, _ = run_against(lambda body: completion(VALID_REVIEW), count=8, bad_requests=1)

    reasons = [outcome.reason for outcome in finished.concurrent if outcome.failed]
    assert reasons and all(reason.endswith("got HTTP 200, not a refusal") for reason in reasons)


def test_a_server_that_a_disconnect_breaks_is_reported():
    broken = threading.Event()

    def respond(body):
        if body.get("stream"):
            broken.set()
        return (500, {}) if broken.is_set() else completion(VALID_REVIEW)

    assert not run_against(respond, count=8)[0].failed
    assert run_against(respond, count=8, disconnects=1)[0].failed


def test_a_silent_server_times_out():
    released = threading.Event()
    with serving(lambda body: released.wait() and None) as (url, _):
        with RemoteServer(url, model="any", timeout=0.05) as target:
            finished = run(target, requests(1), concurrency=1)
        released.set()

    assert "Timeout" in finished.concurrent[0].reason


def test_a_server_that_has_gone_is_named():
    with serving(completion) as (url, _):
        pass
    with pytest.raises(ServerError, match=url):
        RemoteServer(url)


@pytest.mark.parametrize("url", ["", "no-scheme/v1", "http://"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValueError, match="is not a URL"):
        RemoteServer(url)
