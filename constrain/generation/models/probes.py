"""Finds out how a model may be run, by trying it. Nothing is guessed from its name.

Each probe takes a few short passes, once for a model.
"""

import logging
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from transformers import DynamicCache, GenerationMixin
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from constrain.generation.inputs.facts import logits_width
from constrain.generation.inputs.prompts import Encoded, stack_prompts
from constrain.generation.models.attention import CachedModel, Unsuitable
from constrain.generation.models.internals import without_hooks
from constrain.generation.models.layout import Piece, lay_out, smallest_shape
from constrain.generation.models.pages import numbers
from constrain.generation.models.passes import Passes, with_passes

Finding = TypeVar("Finding")

_logger = logging.getLogger(__name__)

_PLAIN_LAYER_TYPES = {"full_attention", "sliding_attention"}
_PROBE_TOKENS = 20  # They reach into a second page.


class Footprint(NamedTuple):
    """What a model keeps in our cache."""

    layers: int
    bytes_per_token: int


def _once_for_a_model(probe: Callable[[Any], Finding]) -> Callable[[Any], Finding]:
    findings: WeakKeyDictionary[Any, dict[Hashable, Finding]] = WeakKeyDictionary()

    @wraps(probe)
    def remembering(model: Any) -> Finding:
        # A model may since have been moved, or have had parts replaced or wrapped.
        parts = tuple((type(module), "forward" in vars(module)) for module in model.modules())
        key = (model.dtype, model.device, model.training, hash(parts))
        known = findings.setdefault(model, {})
        if key not in known:
            with torch.no_grad():
                known[key] = probe(without_hooks(model))
        return known[key]

    return remembering


def footprint_of(model: Any) -> Footprint | None:
    """None, unless our cache gives the model's own logits."""
    return _footprint(model) if _has_plain_adapters(model) else None


@_once_for_a_model
def _footprint(model: Any) -> Footprint | None:
    try:
        return _try_our_cache(model, _windows(model))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # each architecture fails in its own way
        _logger.info("%s runs on the cache of transformers: %s", type(model).__name__, error)
        return None


def _has_plain_adapters(model: Any) -> bool:
    """Other kinds of PEFT add tokens, or look at the whole of a prompt."""
    return all(
        config.peft_type == "LORA" and not getattr(config, "alora_invocation_tokens", None)
        for config in getattr(model, "peft_config", {}).values()
    )


def _windows(model: Any) -> set[int | None]:
    """Those of the layers of its own cache, if all of them are of a known kind."""
    config = model.config.get_text_config(decoder=True)
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    if model.config.is_encoder_decoder or type(base).generate is not GenerationMixin.generate:
        raise Unsuitable("it has an encoder, or a `generate` of its own")
    if len({weights.device for weights in model.parameters()}) > 1:
        raise Unsuitable("it is on several devices")
    if others := set(getattr(config, "layer_types", None) or ()) - _PLAIN_LAYER_TYPES:
        raise Unsuitable(f"it has layers of the type {min(others)}")
    # A dummy stands for a layer that uses the keys of another.
    layers = DynamicCache(config=config).layers
    layers = [layer for layer in layers if type(layer).__name__ != "DummyLayer"]
    if others := {*map(type, layers)} - {DynamicLayer, DynamicSlidingWindowLayer}:
        raise Unsuitable(f"its cache has a {others.pop().__name__}")
    return {getattr(layer, "sliding_window", None) for layer in layers}


def _try_our_cache(model: Any, windows: set[int | None]) -> Footprint:
    """Reads a text in two passes, each time behind another row's tokens."""
    tokens, half = numbers(_some_tokens(model)), _PROBE_TOKENS // 2
    inputs = torch.tensor([tokens], device=model.device)
    expected = model(input_ids=inputs, use_cache=False, return_dict=True).logits[0]
    cached = CachedModel(model, pages=3)
    for start, other_start in ((0, 0), (half, 3)):
        pieces = [
            Piece(tokens[-3:], other_start, numbers([2]), 0),
            Piece(tokens[start : start + half], start, numbers([3, 1]), half),
        ]
        shape = smallest_shape(pieces, lane_cost=0, is_rounded=model.device.type != "cpu")
        packed = torch.from_numpy(lay_out(pieces, shape)).to(model.device)
        logits = cached.forward(packed, shape)
        if not cached.stores or not _agree(model, logits, expected[start : start + half]):
            raise Unsuitable("our cache does not give its own logits")
    if cached.windows != windows:  # So short a text cannot show that.
        raise Unsuitable("its masks and its cache have different windows")
    return Footprint(
        len(cached.stores),
        sum(held.by_token[0].nbytes for store in cached.stores for held in store),
    )


def takes_batches(model: Any, is_padded: bool) -> bool:
    """Whether a prompt gives the same logits in a batch as it does alone."""
    if model.config.is_encoder_decoder:  # Its prompts are padded at the end, as in its training.
        return True
    return _batching(model)[is_padded]


@_once_for_a_model
def _batching(model: Any) -> tuple[bool, bool]:
    """Whether it takes a batch without padding, and one with it."""
    tokens = _some_tokens(model)

    def logits_beside(*others: list[int]) -> torch.Tensor:
        prompts = [*map(Encoded, others), Encoded(tokens[:5])]

        def two_passes(passes: Passes) -> torch.Tensor:
            first = passes.run([[]] * len(prompts))[-1]
            passes.keep(0)
            return torch.cat([first, passes.run([tokens[5:6]] * len(prompts))[-1]])

        return with_passes(model, stack_prompts(prompts, model, tokens[0]), {}, 2, two_passes)

    try:
        alone = logits_beside()
        takes_padding = _agree(model, logits_beside(tokens[::-1]), alone)
        return takes_padding or _agree(model, logits_beside(tokens[-5:]), alone), takes_padding
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        _logger.info("%s runs one prompt at a time: %s", type(model).__name__, error)
        return False, False


@_once_for_a_model
def takes_drafts(model: Any) -> bool:
    """Whether several new tokens in one pass get the logits that they would get one by one."""
    tokens = _some_tokens(model)

    def logits_of(*pieces: list[int]) -> torch.Tensor:
        def read(passes: Passes) -> torch.Tensor:
            logits = []
            for piece in ([], *pieces):
                logits.append(passes.run([piece])[0])
                passes.keep(len(piece))
            return torch.cat(logits)

        return with_passes(model, stack_prompts([Encoded(tokens[:5])], model, 0), {}, 3, read)

    expected = None
    try:
        expected = logits_of(tokens[5:6], tokens[6:7])
        return _agree(model, logits_of(tokens[5:7]), expected)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return expected is None  # A model that reads only audio cannot be tried.


def _some_tokens(model: Any) -> list[int]:
    width = logits_width(model)
    return [(width // 8 + 7 * index) % width for index in range(_PROBE_TOKENS)]


def _agree(model: Any, logits: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether they differ by no more than rounding. A GPU may round float32 to ten bits."""
    epsilon = max(torch.finfo(model.dtype).eps, torch.finfo(logits.dtype).eps)
    tolerance = epsilon**0.5 if epsilon > 1e-6 else 1e-4 if logits.is_cpu else 3e-3
    # Some models ban tokens with the lowest number that there is.
    logits, expected = (each.float().where(expected > -1e4, 0) for each in (logits, expected))
    return bool(logits.dist(expected) <= tolerance * expected.square().sum().sqrt())
