"""Passes as CUDA graphs, which spare the host its thousands of launches.

A graph has fixed sizes, so each pass is padded to the smallest of a fixed set of shapes. All are
captured at one moment, because a capture breaks the CUDA work of other threads. A capture that
fails leaves the device's random generator broken, so none is tried that might.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from constrain.generation.models.layout import Block, Piece, Shape, lay_out, rounded

Forward = Callable[[Tensor, Shape], Tensor]
Capture = Callable[[Callable[[], object]], Callable[[], object]]
"""From some work on tensors, to a function that does the same operations again."""

# Up to 128 tokens cost hardly more than one. More than these keep a GPU busy by themselves.
_TOKENS = (16, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048)
_LANES = (1, 4, 16, 32, 64, 128, 256, 512)
_WIDTH = 16
# The keys that all lanes fetch. Fewer would save no time, and more take longer than the launches.
_FEWEST_FETCHED, _MOST_FETCHED = 2**13, 2**17


def graph_shapes(slots: int, most_wanted: int, longest: int) -> list[Shape]:
    """Enough for that many rows of up to `longest` tokens. The cheapest come first."""
    reaches = [1 << bits for bits in range(8, rounded(max(256, longest)).bit_length())]
    shapes = []
    for tokens in _TOKENS:
        # Each row may leave its last lane nearly empty.
        fewest, most = tokens // _WIDTH, min(tokens, slots + tokens // _WIDTH)
        counts = [lanes for lanes in _LANES if fewest <= lanes < most]
        counts += [lanes for lanes in _LANES if lanes >= most][:1]
        blocks = [
            Block(lanes, _WIDTH, reach)
            for lanes in counts
            for reach in reaches
            if lanes * reach <= _MOST_FETCHED
        ]
        blocks = [one for one in blocks if not any(_replaces(other, one) for other in blocks)]
        blocks.sort(key=lambda block: block.lanes * block.reach)
        shapes += [Shape(tokens, min(tokens, most_wanted), (block,)) for block in blocks]
    return shapes


def _replaces(larger: Block, block: Block) -> bool:
    covers = larger != block and larger.lanes >= block.lanes and larger.reach >= block.reach
    return covers and larger.lanes * larger.reach <= _FEWEST_FETCHED


class Graphs:
    """All of them read one tensor and write another, so they take little memory."""

    def __init__(
        self, forward: Forward, shapes: Sequence[Shape], device: torch.device, capture: Capture
    ) -> None:
        self._shapes = shapes
        self._forward = forward  # The graphs read tensors that only its model keeps alive.
        longest = max(sum(shape.sizes) for shape in shapes)
        self._packed = packed = torch.zeros(longest, dtype=torch.int64, device=device)
        sample = forward(packed[: sum(shapes[0].sizes)], shapes[0])
        self._logits = logits = sample.new_empty(shapes[-1].wanted, sample.shape[1])

        def work_of(shape: Shape) -> Callable[[], object]:
            return lambda: logits[: shape.wanted].copy_(forward(packed[: sum(shape.sizes)], shape))

        # The largest comes first, so that the others can reuse its memory.
        self._replays = {shape: capture(work_of(shape)) for shape in reversed(shapes)}

    def run(self, pieces: Sequence[Piece]) -> Tensor | None:
        """Returns at once with logits that the next run overwrites, or None if no graph fits."""
        counts = [len(piece.tokens) for piece in pieces]
        tokens, wanted = sum(counts), sum([piece.wanted for piece in pieces])
        lanes = sum([-(-count // _WIDTH) for count in counts])
        reach = max([piece.start + len(piece.tokens) for piece in pieces])
        for shape in self._shapes:
            [block] = shape.blocks
            fits = lanes <= block.lanes and reach <= block.reach
            if fits and tokens <= shape.tokens and wanted <= shape.wanted:
                packed = torch.from_numpy(lay_out(pieces, shape))
                packed = packed.pin_memory() if self._packed.is_cuda else packed
                self._packed[: len(packed)].copy_(packed, non_blocking=True)
                self._replays[shape]()
                return self._logits
        return None


def cuda_capture(device: torch.device) -> Capture:
    gc.collect()  # Freeing an earlier graph in the middle of a capture would spoil that.
    memory, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def capture(work: Callable[[], object]) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            work()  # Whatever is made on first use is made here. Running a pass twice does no harm.
            graph.capture_begin(memory, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return graph.replay

    return capture


def why_no_capture(work: Callable[[], object], device: torch.device) -> str | None:
    """A graph cannot hold an operation for which the host has to wait."""
    work()  # What happens only on first use does not count.
    try:
        with Waits() as waits, _waits_raise(device):
            work()
    except RuntimeError as error:
        return str(error)
    return f"it waits for the device in {waits.found[0]}" if waits.found else None


@contextmanager
def _waits_raise(device: torch.device) -> Iterator[None]:
    """This also finds waits within an operation, and copies from the host."""
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class Waits(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes the operations that would make the host wait for a device, on the CPU as well."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: list[str] = []

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name = operation.overloadpacket.__name__
        if name in ("index", "index_put_", "index_put"):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = name in ("item", "is_nonzero") or not tags.isdisjoint(operation.tags)
        if waits:
            self.found.append(name)
        return operation(*arguments, **(options or {}))
