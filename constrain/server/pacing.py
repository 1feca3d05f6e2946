"""Keeps slow work for one client, such as a compile, from starving the model.

The model gives up Python's lock at each of a step's thousands of operations, and has to wait for it
again while any other thread runs. So work is cut into slices, and after each one it rests while the
model has requests. A slice ends at a `may_pause`, or with the work. A library has no such points,
so the slice that calls one can be long, and then so is its rest.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from constrain.generation.loop.resting import REST_FOR_EACH_SECOND
from constrain.support.pausing import pausing_with

Value = TypeVar("Value")

_SLICE_SECONDS = 0.01  # Most requests are prepared within one, and never rest.


class Pacer:
    def __init__(self, is_model_busy: Callable[[], bool]) -> None:
        self._is_model_busy = is_model_busy
        # One rest follows another, so that many slow requests take no more time than one.
        self._resting = threading.Lock()

    def run(self, work: Callable[[], Value]) -> Value:
        began = time.thread_time()

        def rest_if_due() -> None:
            nonlocal began
            if (seconds := time.thread_time() - began) < _SLICE_SECONDS:
                return
            if self._is_model_busy():
                with self._resting:
                    time.sleep(REST_FOR_EACH_SECOND * seconds)
            began = time.thread_time()

        try:
            with pausing_with(rest_if_due):
                return work()
        finally:
            rest_if_due()
