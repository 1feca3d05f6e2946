"""Run the model on one batch: in our own loop where that can be, and else in transformers' own."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy as shallow_copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import Cache, LogitsProcessorList, StoppingCriteriaList, StopStringCriteria

from constrain.answers.drafts import Drafter
from constrain.answers.transcript import Step
from constrain.forking import after_fork
from constrain.grammar import Grammar
from constrain.integrations.transformers.contrastive import contrastive_search
from constrain.integrations.transformers.decoding import Decoding, MaskPlace, Row
from constrain.integrations.transformers.models import call_generate, is_whisper, logits_width
from constrain.integrations.transformers.processor import LogitsProcessor, start_recording
from constrain.integrations.transformers.prompts import Encoded, stack_prompts
from constrain.integrations.transformers.results import is_document
from constrain.integrations.transformers.settings import Settings

_DEFAULT_TOP_K = 50  # as in transformers

_global_generator_lock = threading.RLock()


def _renew_lock() -> None:
    global _global_generator_lock
    _global_generator_lock = threading.RLock()


after_fork(_renew_lock)


@dataclass(frozen=True, kw_only=True)
class Request:
    index: int
    prompt: Encoded
    grammar: Grammar | None
    limit: int
    seed: int


@dataclass(frozen=True, kw_only=True)
class Runner:
    """All that the batches of one call share."""

    model: Any
    tokenizer: Any
    settings: Settings
    eos: list[int]
    draft: bool
    reserve: bool
    canonical_tokens: bool
    is_seeded: bool

    def run(self, requests: Sequence[Request]) -> list[list[list[Step]]]:
        """For each request, the steps of each of its sequences. EOS is the last, if it came."""
        padding = self.tokenizer.pad_token_id
        if padding is None or not 0 <= padding < logits_width(self.model):
            padding = self.eos[0]
        inputs = stack_prompts([request.prompt for request in requests], self.model, padding)
        if self.settings.suits_own_loop(len(requests)):
            return self._run_own_loop(requests, inputs)
        return self._run_other_loop(requests, inputs)

    def _options(self, requests: Sequence[Request], mask: Any) -> dict[str, Any]:
        settings = self.settings
        criteria = StoppingCriteriaList(settings["stopping_criteria"] or ())
        if settings["stop_strings"]:  # transformers gives no tokenizer to a loop of ours
            criteria.append(StopStringCriteria(self.tokenizer, settings["stop_strings"]))
        options = settings.options | {
            "logits_processor": LogitsProcessorList([*(settings["logits_processor"] or ()), mask]),
            "stopping_criteria": criteria,
            "stop_strings": None,
            "max_new_tokens": requests[0].limit,
            "max_length": None,
            "eos_token_id": self.eos,
            "pad_token_id": self.eos[0],  # so that padding can never be read as text
        }
        if is_whisper(self.model) and any(request.grammar for request in requests):
            # It bans most punctuation by default, quotes and braces among it.
            options = {"suppress_tokens": None, "begin_suppress_tokens": None} | options
        return options

    def _run_own_loop(
        self, requests: Sequence[Request], inputs: dict[str, Any]
    ) -> list[list[list[Step]]]:
        copies = range(self.settings["num_return_sequences"] or 1)
        rows = [[self._row(request, copy) for copy in copies] for request in requests]
        loop = Decoding(
            [row for own in rows for row in own],
            limit=requests[0].limit,
            eos=self.eos,
            streamer=self.settings["streamer"],
            canonical_tokens=self.canonical_tokens,
        )
        ours = {"custom_generate": loop, "return_dict_in_generate": False}
        call_generate(self.model, inputs, self._options(requests, MaskPlace()) | ours)
        return [[row.steps for row in own] for own in rows]

    def _row(self, request: Request, copy: int) -> Row:
        grammar, matcher, drafter = request.grammar, None, None
        if grammar is not None:
            matcher = grammar.matcher(max_tokens=request.limit, reserve=self.reserve)
        if grammar is not None and self.draft:
            size = grammar.vocabulary.size
            known = [token for token in request.prompt.tokens if 0 <= token < size]
            drafter = Drafter(grammar, grammar.vocabulary.decode(known))
        return Row(matcher=matcher, drafter=drafter, seed=request.seed + copy)

    def _run_other_loop(
        self, requests: Sequence[Request], inputs: dict[str, Any]
    ) -> list[list[list[Step]]]:
        model, settings, limit = self.model, self.settings, requests[0].limit
        grammars = [request.grammar for request in requests]
        processor = LogitsProcessor(
            grammars,
            max_new_tokens=limit,
            reserve=self.reserve,
            canonical_tokens=self.canonical_tokens,
        ).for_call()
        is_alone = not settings.is_assisted and not settings["logits_processor"]
        recording = start_recording(processor, in_place=is_alone)
        width, starts = logits_width(model), []

        def mask(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            # An assistant with its own tokenizer drafts freely, and the main model's masks judge.
            if settings["assistant_tokenizer"] is not None and scores.shape[1] != width:
                return scores
            starts.append(input_ids.shape[1])
            return processor(input_ids, scores)

        options = self._options(requests, mask) | {"return_dict_in_generate": True}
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

    def _living_beams(self, beams: Sequence[list[int]], request: Request) -> list[list[int]]:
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
