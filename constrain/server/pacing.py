"""Keeps slow work for one client, such as a compile, from starving the model.

The model gives up Python's lock at each of a step's thousands of operations, and has to wait for it
again while any other thread runs. So work is cut into slices, and after each one it rests while the
model has requests. Python's trace hook does the cutting, which covers every library that it calls.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from constrain.generation.loop.resting import REST_FOR_EACH_SECOND

Value = TypeVar("Value")

_SLICE_SECONDS = 0.01  # Most requests are prepared within one, and never rest.
_CALLS_BETWEEN_CHECKS = 64  # Reading the clock takes as long as a few calls.


class Pacer:
    def __init__(self, is_model_busy: Callable[[], bool]) -> None:
        self._is_model_busy = is_model_busy
        # One rest follows another, so that many slow requests take no more time than one.
        self._resting = threading.Lock()

    def run(self, work: Callable[[], Value]) -> Value:
        began, calls = time.thread_time(), 0

        def rest_if_due() -> None:
            nonlocal began
            if (seconds := time.thread_time() - began) < _SLICE_SECONDS:
                return
            if self._is_model_busy():
                with self._resting:
                    time.sleep(REST_FOR_EACH_SECOND * seconds)
            began = time.thread_time()

        def on_call(*_: Any) -> None:
            nonlocal calls
            if (calls := calls + 1) % _CALLS_BETWEEN_CHECKS == 0:
                rest_if_due()

        other = sys.gettrace()  # that of a debugger
        sys.settrace(other or on_call)
        try:
            return work()
        finally:
            sys.settrace(other)
            rest_if_due()
