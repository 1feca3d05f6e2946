"""Tells whether a model has changed, in a small part of the time that reading it would take."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from constrain.generation.models.internals import hooks, is_adapter, own_weights, write_count

_ADAPTER_SETTINGS = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
_SAMPLES = 61  # of each tensor. A prime spreads them over its columns.


class Fingerprint(NamedTuple):
    parts: list[Hashable]
    """All that a captured graph takes for granted."""
    values: Hashable
    """Stands for the numbers in the weights."""


def fingerprint(model: Any) -> Fingerprint:
    parts: list[Hashable] = []
    writes, samples = 0, defaultdict(list)
    for module in model.modules():
        settings = is_adapter(module) and [getattr(module, one, 0) for one in _ADAPTER_SETTINGS]
        parts.append((id(module), hooks(module), repr(settings)))
        for weights in own_weights(module):
            writes += write_count(weights)
            is_plain = type(weights) is torch.nn.Parameter
            parts.append((weights.data_ptr(), weights.dtype) if is_plain else id(weights))
            if is_plain and weights.is_contiguous():
                count = min(weights.numel(), _SAMPLES)
                stride = weights.numel() // max(1, count)
                samples[weights.dtype].append(weights.as_strided([count], [stride]))
    values = (torch.cat(each).view(torch.uint8).cpu().numpy() for each in samples.values())
    return Fingerprint(parts, (writes, *(each.tobytes() for each in values)))
