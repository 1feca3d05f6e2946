"""`constrain serve` as a process."""

import socket
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from benchmarks.server_load import check_client, served
from constrain.cli.serve import serve
from constrain.cli.terminal import CommandError
from tests.support.models import SMOLLM2


def run_without(modules, *arguments):
    """Run the command where `modules` cannot be imported."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"
    script = f"{hide}; from constrain.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120
    )


def test_smollm2_serves_the_official_client_and_exits_cleanly():
    with served(SMOLLM2, "--cache-tokens", "2048") as client:
        assert check_client(client, requests=2, max_tokens=12)


def test_a_signal_ends_the_process_although_a_step_never_does():
    program = """
import signal, time
from constrain.cli.models import vocabulary_of
from constrain.server import Server, Settings, bind
from tests.support.serving import TEMPLATE, tiny_model, tokenizer
model, source = tiny_model("metaspace-bpe"), tokenizer("metaspace-bpe")
settings = Settings(model_name="tiny", chat_template=TEMPLATE, shutdown_seconds=2)
claimed = bind("127.0.0.1", 0)
ready = lambda: print(claimed.getsockname()[1], flush=True)
server = Server(model, source, vocabulary_of(model, source), settings, on_ready=ready)
model.register_forward_pre_hook(lambda *_: print(flush=True) or time.sleep(3600))
signal.signal(signal.SIGTERM, server.handle_exit)
server.run([claimed])
"""
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=root
    ) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
            client = openai.OpenAI(base_url=url, api_key="key", max_retries=0)
            stream = client.completions.create(model="tiny", prompt="a", stream=True)
            process.stdout.readline()
            process.terminate()
            with pytest.raises(openai.APIError, match="has stopped"):
                list(stream)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_without_the_extra_only_serve_fails():
    hidden = ["fastapi", "prometheus_client", "starlette", "uvicorn", "torch"]
    refused = run_without(hidden, "serve", "any")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "constrain-decoding[server]" in refused.stderr
    assert run_without(hidden, "serve", "--help").returncode == 0


def test_a_port_in_use_is_named_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(CommandError, match=f"cannot listen on 127.0.0.1, port {port}"):
            serve("any", port=port)
