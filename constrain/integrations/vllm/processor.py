# mypy: disable-error-code="import-not-found, misc"
"""A logits processor for vLLM: `--logits-processors constrain.integrations.vllm:LogitsProcessor`.

vLLM lets a processor refuse a request only at admission, where the tokenizer is out of reach, and
an exception anywhere later stops the engine. So a request that fails later is given EOS.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample import logits_processor as interface

from constrain.core.masking import allocate_mask, apply_mask
from constrain.errors import ConstrainError, UnsupportedTokenizer
from constrain.integrations.requests import Follower
from constrain.integrations.requests.request import QUICK_LIMITS
from constrain.integrations.requests.rows import set_tokens
from constrain.integrations.vllm.arguments import PREFIX, read_arguments
from constrain.integrations.vllm.shared import CONFLICTS, logger, served_tokenizer
from constrain.limits import Limits
from constrain.vocabulary import byte_vocabulary

__all__ = ["LogitsProcessor"]

# Never sampled beside an ordinary logit, and still finite after division by a temperature.
_LAST_RESORT = -1e4


@dataclass
class _Occupant:
    """The request in one of vLLM's slots."""

    follower: Follower | None  # None once the request has failed.
    position: int  # How much of the slot's history the follower has seen, or skipped as prompt.
    bans_tokens: bool

    def fail(self, error: Exception) -> None:
        self.follower = None
        logger.error("Ending a constrained request. %s: %s", type(error).__name__, error)


class LogitsProcessor(interface.LogitsProcessor):
    """Constrains each request that has `constrain_*` arguments in its `extra_args`.

    Over HTTP that is `vllm_xargs`.

    Compiling holds up the other requests, so `limits` is tight. A subclass can change it.
    """

    limits: ClassVar[Limits] = QUICK_LIMITS

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        model = vllm_config.model_config
        tokenizer = cached_tokenizer_from_config(model)
        self._states = req_states
        self._context_length: int = model.max_model_len
        self._occupants: dict[int, _Occupant] = {}
        self._tokenizer = served_tokenizer(tokenizer, model, req_states.vocab_size)
        self._vocabulary = self._tokenizer.vocabulary
        self._mask = allocate_mask(req_states.max_num_reqs, self._vocabulary)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        request = read_arguments(sampling_params, cls.limits)
        if request is None:
            return
        for name in ("structured_outputs", "stop", *CONFLICTS):
            if getattr(sampling_params, name, None):
                raise ValueError(f"{name} cannot be combined with a {PREFIX}* constraint")
        if sampling_params.thinking_token_budget is not None and request.after is None:
            raise ValueError(f"thinking_token_budget needs {PREFIX}after")
        try:
            request.compile(byte_vocabulary())
        except UnsupportedTokenizer:
            pass  # It names a token such as <|call|>, which only the worker can look up.
        except ConstrainError as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        # A preempted request comes back with its output in the history, after the prompt.
        prompt_length = int(self._states.prompt_len.np[req_idx])
        occupant = self._occupants[req_idx] = _Occupant(
            follower=None,
            position=prompt_length,
            bans_tokens=bool(
                sampling_params.min_tokens
                or sampling_params.bad_words
                or sampling_params.allowed_token_ids
                or sampling_params.logit_bias
            ),
        )
        room = self._context_length - prompt_length
        try:
            request = read_arguments(sampling_params, self.limits)
            if request is None:
                del self._occupants[req_idx]
                return False
            request = replace(request, max_tokens=min(sampling_params.max_tokens or room, room))
            grammar = request.compile(self._tokenizer.vocabulary_for(request))
            occupant.follower = Follower(request, grammar)
        except Exception as error:
            occupant.fail(error)
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if self._occupants.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        # One copy, because each one waits for the device.
        columns = (
            ctx.expanded_idx_mapping,
            ctx.expanded_local_pos,
            ctx.input_ids,
            self._states.total_len.gpu[ctx.expanded_idx_mapping],
        )
        slots, offsets, inputs, lengths = torch.stack([one.long() for one in columns]).tolist()
        rows = [row for row, slot in enumerate(slots) if slot in self._occupants]
        self._catch_up({slots[row]: lengths[row] for row in rows})

        if len(self._mask) < len(slots):
            self._mask = allocate_mask(len(slots), self._vocabulary)
        follower = None
        for row in rows:
            occupant = self._occupants[slots[row]]
            try:
                # The rows of a draft follow their request's first. vLLM commits what it accepts.
                follower = _after(follower, inputs[row]) if offsets[row] else occupant.follower
                if follower is not None:
                    follower.fill_mask(self._mask, row)
            except Exception as error:
                occupant.fail(error)
                follower = None
            if follower is None:
                set_tokens(self._mask[row], self._vocabulary.eos[:1], allowed=True, only=True)
            if occupant.bans_tokens:
                # The request's bans give way where they would leave nothing to sample.
                logits[row].clamp_(min=_LAST_RESORT)
        apply_mask(logits, self._mask, rows=rows)
        return logits

    def _catch_up(self, lengths: Mapping[int, int]) -> None:
        """Feed each slot's follower the tokens that were committed since it was last here."""
        places = [
            (slot, position)
            for slot, length in lengths.items()
            for position in range(self._occupants[slot].position, length)
        ]
        if not places:
            return
        index = torch.tensor(places, device=self._states.device)
        tokens = self._states.all_token_ids.gpu[index[:, 0], index[:, 1]].tolist()
        for (slot, position), token in zip(places, tokens, strict=True):
            occupant = self._occupants[slot]
            occupant.position = position + 1
            try:
                if occupant.follower is not None and not occupant.follower.accept(token):
                    raise ValueError(f"token {token} was committed in spite of the mask")
            except Exception as error:
                occupant.fail(error)


def _after(follower: Follower | None, token: int) -> Follower | None:
    ahead = None if follower is None else follower.fork()
    return ahead if ahead is not None and ahead.accept(token) else None
