"""Our cache: one pool of tokens, in which every row writes at its own positions.

So rows join and leave at any pass. It serves the models that keep nothing but keys and values.
"""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from constrain.core.masking.devices import upload
from constrain.generation.inputs.facts import context_size
from constrain.generation.models.attention import CachedModel
from constrain.generation.models.changes import fingerprint
from constrain.generation.models.graphs import (
    Capture,
    Graphs,
    graph_shapes,
    why_no_capture,
)
from constrain.generation.models.layout import Piece, lay_out, smallest_shape
from constrain.generation.models.pace import pace_of
from constrain.generation.models.pages import PAGE_TOKENS, Pages, pages_for
from constrain.generation.models.probes import Footprint

_logger = logging.getLogger(__name__)


class Pool:
    def __init__(self, model: Any, footprint: Footprint, tokens: int) -> None:
        self._model = model
        self._dtype, self._device = model.dtype, model.device
        self._page_count = pages_for(tokens)
        self._layers = footprint.layers
        self.pages = Pages(self._page_count)
        self.capacity = self._page_count * PAGE_TOKENS
        self._cached = CachedModel(model, self._page_count, self._layers)
        self.outlives_calls = False
        self._graphs: Graphs | None = None
        self._parts: object = None
        self._captured_parts: object = None
        self._values: object = None

    def capture(self, capture: Capture, slots: int, most_wanted: int) -> None:
        context = context_size(self._model.config.get_text_config(decoder=True))
        shapes = graph_shapes(slots, most_wanted, min(self.capacity, context or self.capacity))
        packed = torch.zeros(sum(shapes[0].sizes), dtype=torch.int64, device=self._device)
        self.notice_changes()
        forward = self._cached.forward
        if reason := why_no_capture(lambda: forward(packed, shapes[0]), self._device):
            _logger.warning("%s runs without CUDA graphs: %s", type(self._model).__name__, reason)
            return
        self._graphs = Graphs(forward, shapes, self._device, capture)
        self._captured_parts = self._parts

    def notice_changes(self) -> None:
        """Between calls, the model's owner may have trained it, or switched its adapter."""
        if not self.outlives_calls:
            return
        parts, values = fingerprint(self._model)
        if (parts, values) != (self._parts, self._values):
            self.pages.forget()
        if self._parts not in (None, parts):
            stores = self._cached.stores
            self._cached = CachedModel(self._model, self._page_count, self._layers)
            if (self._model.dtype, self._model.device) == (self._dtype, self._device):
                self._cached.stores = stores
            self._dtype, self._device = self._model.dtype, self._model.device
        # Equal lists become one, so that `run` can compare them at no cost.
        self._parts = self._captured_parts if parts == self._captured_parts else parts
        self._values = values

    def run(self, pieces: Sequence[Piece]) -> torch.Tensor:
        """Launches a pass. Its wanted logits, in the order of the pieces, last until the next."""
        logits = None
        if self._graphs and self._parts is self._captured_parts:
            logits = self._graphs.run(pieces)
        if logits is None:
            device = self._device
            lane_cost = pace_of(device).lane_cost
            shape = smallest_shape(pieces, lane_cost, is_rounded=device.type != "cpu")
            logits = self._cached.forward(upload(lay_out(pieces, shape), device), shape)
        return logits[: sum([piece.wanted for piece in pieces])]


def affordable(tokens: int, footprint: Footprint, device: torch.device) -> int:
    """As many of them as half of a GPU's free memory holds. Main memory is taken only when used."""
    if device.type != "cuda":
        return tokens
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + unused
    return max(1, min(tokens, free // 2 // footprint.bytes_per_token))
