"""The time of some work, until the device has done it."""

from collections.abc import Callable
from time import perf_counter

import torch


def seconds_of(work: Callable[[], object], device: str) -> float:
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    wait()
    began = perf_counter()
    work()
    wait()
    return perf_counter() - began
