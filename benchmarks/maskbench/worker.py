"""An engine in a process of its own, so that a hang or a crash costs only one case."""

import gc
import multiprocessing
import os
import resource
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks.maskbench import engines
from benchmarks.maskbench.corpus import Case
from benchmarks.maskbench.replay import Outcome, Result, replay

_CONTEXT = multiprocessing.get_context("forkserver")
# Imported once, which makes a restart cheap.
_CONTEXT.set_forkserver_preload(["torch", "transformers.tokenization_utils_tokenizers"])


class EngineUnavailable(Exception):
    """The engine could not be set up."""


class Worker:
    """Replays cases one at a time, and starts a new process after one is lost."""

    def __init__(self, name: str, tokenizer: Any, *, timeout: float, **options: Any) -> None:
        self._arguments = (name, tokenizer, options)
        self._timeout = timeout
        self.peak_bytes = 0
        self.vocabulary_seconds = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def run(self, case: Case) -> Result:
        if self._connection.closed:
            self._start()
        try:
            self._connection.send(case)
            if not self._connection.poll(self._timeout):
                self._stop()
                return Result(case.id, Outcome.TIMED_OUT, [f"over {self._timeout:g} s"])
            reply: tuple[Result, int] = self._connection.recv()
        except (EOFError, ConnectionError):
            self._stop()
            return Result(case.id, Outcome.CRASHED, [f"exit code {self._process.exitcode}"])
        result, peak_bytes = reply
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        return result

    def _start(self) -> float:
        self._connection, remote = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(
            target=_serve, args=(remote, *self._arguments), daemon=True
        )
        self._process.start()
        remote.close()
        try:
            reply: float | str = self._connection.recv()
        except EOFError:
            reply = "its process ended"
        if isinstance(reply, str):
            self._stop()
            raise EngineUnavailable(f"{self._arguments[0]} did not start: {reply}")
        return reply

    def _stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, name: str, tokenizer: Any, options: dict[str, Any]) -> None:
    # The engines warn of the keywords that they skip.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    try:
        engine = engines.create(name, tokenizer, **options)
        replay(engine, Case("first call", {"type": "null"}, []), tokenizer)  # finishes lazy imports
    except Exception as error:
        connection.send(repr(error))
        return
    gc.freeze()  # or a full collection would walk all of torch and transformers
    connection.send(engine.vocabulary_seconds)
    while True:
        try:
            case = connection.recv()
        except EOFError:
            return
        try:
            result = replay(engine, case, tokenizer)
        except Exception:
            result = Result(case.id, Outcome.CRASHED, [traceback.format_exc(limit=-4)])
        connection.send((result, _peak_bytes()))


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
