"""A target with random logits, which drives matchers and masks as a serving engine does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.cli.stress.requests import Response, StressRequest
from constrain.core.masking import allocate_mask, apply_mask
from constrain.grammar.grammar import Grammar, tokens_needed
from constrain.grammar.matcher import Matcher, fill_masks
from constrain.vocabulary import Vocabulary

# Rows of logits lie further apart than they are wide, as in an engine that pads its vocabulary.
_ROW_PADDING = 45
_NOISE_OFFSETS = 2**16
_TIGHTEST_LIMITS = 21

_AWKWARD_PIECES = (
    *('{"', '":', '": ', '":"', '": "', '",', '","', '", "', '"}', '"]', '"}]', "},", "}]}", '[{"'),
    *('\\"', "\\\\", "\\n", "\\u", "\\u00", "\\ud83d", "\\ude00", '\\""', "\n  ", "\n    "),
    *("true", "false", "null", " true", "-0", ".5", "e+", "00", "12", " the", "name", "ing"),
)
_AWKWARD_CHARACTERS = "éЖя語種이름€🎉"


def awkward_vocabulary() -> Vocabulary:
    """Every byte, tokens that span JSON's punctuation, and tokens that split characters."""
    tokens = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in _AWKWARD_PIECES]
    for character in map(str.encode, _AWKWARD_CHARACTERS):
        tokens.append(character)
        for cut in range(1, len(character)):
            head, tail = character[:cut], character[cut:]
            tokens += [head, tail, b'"' + head, tail + b'"', tail + head]
    distinct = list(dict.fromkeys(tokens))
    return Vocabulary([*distinct, None], eos=[len(distinct)])


class RandomModel:
    """Favours partial characters, quotes and escapes, and gives half its requests a tight limit.

    `grammars` holds the compiled schemas by name. `apply` puts a batch's mask onto its logits.
    """

    is_repeatable = True

    def __init__(
        self,
        grammars: Mapping[str, Grammar],
        *,
        device: str = "cpu",
        apply: Callable[[torch.Tensor, Any], object] = apply_mask,
    ) -> None:
        self._grammars = grammars
        self._device = device
        self._apply = apply
        self._vocabulary = next(iter(grammars.values())).vocabulary
        self._needed = {name: max(1, tokens_needed(each)) for name, each in grammars.items()}
        self._bias = _bias(self._vocabulary)
        # The best of logits plus Gumbel noise is a sample. A window at a random offset into one
        # table is much cheaper than fresh noise.
        noise = np.random.default_rng(0).gumbel(size=self._vocabulary.size + _NOISE_OFFSETS)
        self._noise = noise.astype(np.float32)

    def answer(self, requests: Sequence[StressRequest]) -> list[Response]:
        generators = [np.random.default_rng(request.seed) for request in requests]
        limits = list(map(self._limit, requests, generators))
        matchers = [
            self._grammars[request.schema_name].matcher(max_tokens=limit)
            for request, limit in zip(requests, limits, strict=True)
        ]
        outputs: list[list[int]] = [[] for _ in requests]
        running = list(range(len(requests)))
        while running:
            tokens = self._step(
                [matchers[row] for row in running], [generators[row] for row in running]
            )
            still_running = []
            for row, token in zip(running, tokens, strict=True):
                # A token that a wrong mask let through goes out with the reply, for the judge.
                outputs[row].append(token)
                accepted = matchers[row].accept(token)
                if accepted and not matchers[row].is_terminated and len(outputs[row]) < limits[row]:
                    still_running.append(row)
            running = still_running
        return [
            Response(
                text=self._grammars[request.schema_name].vocabulary.decode(output),
                hit_limit=len(output) == limit,
            )
            for request, output, limit in zip(requests, outputs, limits, strict=True)
        ]

    def _limit(self, request: StressRequest, generator: np.random.Generator) -> int:
        tight = self._needed[request.schema_name] + int(generator.integers(_TIGHTEST_LIMITS))
        return min(tight, request.max_tokens) if generator.random() < 0.5 else request.max_tokens

    def _step(
        self, matchers: Sequence[Matcher], generators: Sequence[np.random.Generator]
    ) -> list[int]:
        size = self._vocabulary.size
        padded = np.zeros((len(matchers), size + _ROW_PADDING), dtype=np.float32)
        for row, generator in enumerate(generators):
            offset = generator.integers(_NOISE_OFFSETS)
            np.add(self._bias, self._noise[offset : offset + size], out=padded[row, :size])
        logits = torch.from_numpy(padded).to(self._device)[:, :size]
        mask = allocate_mask(len(matchers), self._vocabulary)
        fill_masks(matchers, mask)
        self._apply(logits, mask)
        return logits.argmax(dim=1).tolist()


def _bias(vocabulary: Vocabulary) -> NDArray[np.float32]:
    """Logits under which each kind of token is as likely as any other, however rare it is."""
    kinds = np.array([_kind(vocabulary.decode([token])) for token in range(vocabulary.size)])
    kinds[list(vocabulary.eos)] = kinds.max() + 1
    bias: NDArray[np.float32] = -np.log(np.bincount(kinds)[kinds]).astype(np.float32)
    return bias


def _kind(text: str) -> int:
    for kind, characters in enumerate(("\ufffd", "\\", '"', "{}[],:")):
        if any(character in text for character in characters):
            return kind
    return 4 if text.isascii() else 5
