"""Run one batch in a decoding loop that keeps its rows in step."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy as shallow_copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import Cache, LogitsProcessorList

from constrain.generation.inputs.facts import logits_width
from constrain.generation.inputs.prompts import Encoded, stack_prompts
from constrain.generation.inputs.requests import Task
from constrain.generation.inputs.settings import GenerationOptions
from constrain.generation.models.passes import call_generate
from constrain.generation.outputs.results import is_document
from constrain.generation.outputs.transcript import Step
from constrain.generation.searches.contrastive import contrastive_search
from constrain.generation.searches.recording import Recording
from constrain.grammar.room import Room
from constrain.support.forking import after_fork

_DEFAULT_TOP_K = 50  # as in transformers

_global_generator_lock = threading.RLock()


def _renew_lock() -> None:
    global _global_generator_lock
    _global_generator_lock = threading.RLock()


after_fork(_renew_lock)


@dataclass(frozen=True, kw_only=True)
class Search:
    """All that the batches of one call share."""

    model: Any
    tokenizer: Any
    settings: GenerationOptions
    eos: list[int]
    room: Room
    canonical_tokens: bool
    is_seeded: bool

    def run(
        self, requests: Sequence[Task], prompts: Sequence[Encoded], on_step: Callable[[], object]
    ) -> list[list[list[Step]]]:
        """For each request, the steps of each of its sequences. EOS is the last, if it came."""
        model, settings, limit = self.model, self.settings, requests[0].limit
        padding = self.tokenizer.pad_token_id
        if padding is None or not 0 <= padding < logits_width(model):
            padding = self.eos[0]
        inputs = stack_prompts(prompts, model, padding)
        grammars = [request.grammar for request in requests]
        recording = Recording(grammars, self.room._replace(max_tokens=limit), self.canonical_tokens)
        width, starts = logits_width(model), []

        def mask(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            # An assistant with its own tokenizer drafts freely, and the main model's masks judge.
            if settings["assistant_tokenizer"] is not None and scores.shape[1] != width:
                return scores
            starts.append(input_ids.shape[1])
            on_step()
            return recording.mask(input_ids, scores)

        options = settings.for_transformers(self.tokenizer, self.eos, is_masked=any(grammars)) | {
            "logits_processor": LogitsProcessorList([*(settings["logits_processor"] or ()), mask]),
            "max_new_tokens": limit,
            "return_dict_in_generate": True,
        }
        if settings["assistant_tokenizer"] is not None:
            options["tokenizer"] = self.tokenizer
            options["assistant_model"] = _never_idle(settings["assistant_model"])
        if settings.is_assisted and model.config.is_encoder_decoder and "input_ids" in inputs:
            # Without this mask, transformers feeds the assistant its whole output again each round,
            # on top of its cache, which spoils the drafts and overruns the assistant's positions.
            decoder_prompt = settings["decoder_input_ids"]
            length = 1 if decoder_prompt is None else decoder_prompt.shape[1]
            options.setdefault("decoder_attention_mask", inputs["input_ids"].new_ones(1, length))
        if settings.is_contrastive:
            options |= {
                "custom_generate": partial(contrastive_search, streamer=settings["streamer"]),
                "top_k": settings["top_k"] or _DEFAULT_TOP_K,
                "use_cache": True,
                "cache_implementation": None,  # only the default cache can grow by rows
            }
        wanted = settings["num_return_sequences"] or 1
        if settings.uses_beams and wanted <= settings["num_beams"]:
            options["num_return_sequences"] = settings["num_beams"]  # some may be dropped
        with _seeded(requests[0].seed if self.is_seeded else None, model.device):
            output = call_generate(model, inputs, options)

        sequences = output if isinstance(output, torch.Tensor) else output.sequences
        outputs: list[list[int]] = sequences[:, min(starts) :].tolist()
        if settings.uses_beams:
            lengths = (output.beam_indices >= 0).sum(dim=1).tolist()
            outputs = [tokens[:length] for tokens, length in zip(outputs, lengths, strict=True)]
        span = len(outputs) // len(requests)
        steps = []
        for position, request in enumerate(requests):
            own = [self._through_eos(each) for each in outputs[position * span :][:span]]
            own = self._living_beams(own, request) if settings.uses_beams else own
            steps.append([recording.steps(position, tokens) for tokens in own])
        return steps

    def _through_eos(self, tokens: list[int]) -> list[int]:
        ends = (index + 1 for index, token in enumerate(tokens) if token in self.eos)
        return tokens[: next(ends, len(tokens))]

    def _living_beams(self, beams: Sequence[list[int]], request: Task) -> list[list[int]]:
        """The beams that really ended, or else the best one, which will carry the error.

        When candidates run short, beam search fills its quota with unfinished beams and with beams
        that took a masked token.
        """
        living = [
            beam
            for beam in beams
            if len(beam) == request.limit or (beam and beam[-1] in self.eos)
            if request.grammar is None
            or is_document(request.grammar, [token for token in beam if token not in self.eos])
        ]
        return living or [beams[0]]


def _never_idle(assistant: Any) -> Any:
    """An assistant with another tokenizer that always has a token to read.

    Where a new token merges with the last in its vocabulary, transformers gives it none, and fails.
    """

    def generate(**options: Any) -> Any:
        tokens: Any = options.get("decoder_input_ids", options.get("input_ids"))
        for cache in options.values():
            if (
                isinstance(cache, Cache)
                and (excess := cache.get_seq_length() - tokens.shape[1]) >= 0
            ):
                cache.crop(-excess - 1)
        return assistant.generate(**options)

    twin = shallow_copy(assistant)
    twin.generate = generate
    return twin


@contextmanager
def _seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """transformers' loops draw from torch's global generator, which is left as it was."""
    if seed is None:
        yield
        return
    is_cpu = device.type == "cpu"
    with (
        _global_generator_lock,
        torch.random.fork_rng([] if is_cpu else None, device_type=None if is_cpu else device.type),
    ):
        (torch.default_generator if is_cpu else torch).manual_seed(seed)
        yield
