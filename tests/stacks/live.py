"""Real servers, started by serve.sh, and requests to them through the `openai` client."""

import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest

from tests.stacks import SMOLLM2

FOLDER = Path(__file__).parent
PATIENCE = 600


class Server:
    def __init__(self, stack, port):
        self.stack = stack
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0, timeout=PATIENCE
        )

    def chat(self, prompt="Describe a cat.", *, extra=None, **options):
        """`extra` has the fields that OpenAI's API lacks, with a constraint under vLLM's name."""
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        options = {"temperature": 1, "seed": 0, **options}
        return self.client.chat.completions.create(
            model=SMOLLM2, messages=prompt, extra_body=self._spelled(extra or {}), **options
        )

    def post(self, path, **body):
        """For routes that the client lacks. A stream comes back as its text."""
        url = str(self.client.base_url.join(path))
        return self.client.post(url, body={"model": SMOLLM2, **body}, cast_to=object)

    def refusal(self, *arguments, **options):
        with pytest.raises(openai.BadRequestError) as raised:
            self.chat(*arguments, **options)
        return raised.value.message

    def least_limit(self, **request):
        try:
            self.chat(**request, max_tokens=1)
        except openai.BadRequestError as error:
            return int(re.search(r"needs (\d+) tokens, but the limit is 1\b", error.message)[1])
        return 1

    def _spelled(self, extra):
        extra = dict(extra)
        for kind in {"regex", "choice", "grammar"} & extra.keys():
            value = extra.pop(kind)
            if self.stack == "vllm":
                extra["structured_outputs"] = {kind: value}
            elif kind == "choice":  # SGLang has no such field.
                extra["regex"] = "|".join(map(re.escape, value))
            else:
                extra["ebnf" if kind == "grammar" else kind] = value
        return extra


def streamed(chunks):
    """The message that a stream adds up to."""
    content, calls = "", {}
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        content += delta.content or ""
        for part in delta.tool_calls or ():
            call = calls.setdefault(part.index, SimpleNamespace(name="", arguments=""))
            call.name += part.function.name or ""
            call.arguments += part.function.arguments or ""
    calls = [SimpleNamespace(function=call) for call in calls.values()]
    return SimpleNamespace(content=content, tool_calls=calls)


def together(function, items):
    """The result for each item, from requests that the server can batch."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@contextmanager
def running(stack, *arguments):
    """With CONSTRAIN_PORT, the server that is already there, which saves a start for each run."""
    if port := os.environ.get("CONSTRAIN_PORT"):
        yield Server(stack, port)
        return
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    log = FOLDER.parents[1] / "build" / f"{stack}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [FOLDER / "serve.sh", stack, str(port), *arguments],
            env=os.environ | {"BACKEND": "constrain"},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        server = Server(stack, port)
        deadline = time.monotonic() + PATIENCE
        while not _answers(server):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{stack} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(1)
        yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(server):
    try:
        server.client.models.list()
    except openai.APIError:
        return False
    return True
