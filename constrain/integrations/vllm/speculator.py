# mypy: disable-error-code="import-not-found, misc"
"""Drafts in vLLM's worker.

vLLM takes drafts only from there, so the worker has a second follower for each constrained request.
The scheduler's stays in charge of the masks, and a failure here only costs drafts.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from constrain.integrations.requests.drafts import Drafting, drafts_of
from constrain.integrations.vllm.seam import REASONING
from constrain.integrations.vllm.shared import logger
from constrain.integrations.vllm.translation import translator_for

_NO_TOKEN = -1


class _Occupant:
    """The request in one of vLLM's slots."""

    def __init__(self, request: Any, drafting: Future[Drafting]) -> None:
        self.name: str = request.req_id
        self.drafting = drafting
        self._is_lost = False
        self._length = len(request.prefill_token_ids)
        # A preempted request comes back with its output after the prompt.
        self._unread = list(request.prefill_token_ids[request.prompt_len :])

    def advance(self, length: int, last_tokens: list[int]) -> Drafting | None:
        """None while its grammar is being compiled, and once it has failed to follow."""
        count, self._length = length - self._length, length
        self._is_lost |= not 0 <= count <= len(last_tokens)
        if self._is_lost:
            return None
        self._unread += last_tokens[len(last_tokens) - count :]
        if not self.drafting.done() or self.drafting.exception():
            return None
        drafting, tokens, self._unread = self.drafting.result(), self._unread, []
        # The worker may run past the end of a reply, before the scheduler has seen that.
        self._is_lost = not drafting.follower.accept_all(tokens)
        return None if self._is_lost else drafting


class Speculator(BaseSpeculator):
    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self._states, self._device = req_states, device
        self._most: int = vllm_config.speculative_config.num_speculative_tokens
        self._occupants: dict[int, _Occupant] = {}
        self._compiler = ThreadPoolExecutor(1)
        # Ranks would finish compiling at different steps, so one drafts for all.
        self._translator = translator_for(vllm_config) if get_tp_group().is_first_rank else None

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """There is no model to run."""

    def capture(self) -> None:
        """There is no model to run."""

    def shutdown(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        self._occupants.pop(req_index, None)
        parameters = new_req_data.sampling_params
        is_constrained = parameters and parameters.structured_outputs is not None
        if self._translator and is_constrained and REASONING in (parameters.extra_args or ()):
            drafting = self._compiler.submit(self._begin, new_req_data)
            self._occupants[req_index] = _Occupant(new_req_data, drafting)

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        for slot, occupant in list(self._occupants.items()):
            if occupant.name in finished_req_ids:
                self._occupants.pop(slot).drafting.cancel()

    def propose(
        self,
        input_batch: Any,
        *_: Any,
        dummy_run: bool = False,
        num_speculative_tokens: int | None = None,
        **__: Any,
    ) -> torch.Tensor:
        shape = input_batch.num_reqs, self._most
        if dummy_run or not input_batch.has_structured_output_reqs:
            return torch.full(shape, _NO_TOKEN, dtype=torch.int64, device=self._device)
        most = self._most if num_speculative_tokens is None else num_speculative_tokens
        table = np.full(shape, _NO_TOKEN, np.int64)
        if self._occupants:
            try:
                for row, draft in zip(table, drafts_of(self._rows(input_batch), most), strict=True):
                    row[: len(draft)] = draft
            except Exception:  # It would stop the engine.
                logger.exception("The running requests get no more drafts")
                self._occupants.clear()
        drafts: torch.Tensor = get_tp_group().broadcast(torch.from_numpy(table).to(self._device))
        return drafts

    def _begin(self, request: Any) -> Drafting:
        assert self._translator
        prompt = request.prompt_token_ids
        follower = self._translator.follower(request.sampling_params, prompt, request.prompt_len)
        return Drafting(follower, [] if prompt is None else prompt, self._translator.tokenizer)

    def _rows(self, batch: Any) -> list[Drafting | None]:
        slots = batch.idx_mapping.long()
        lengths = self._states.total_len.gpu[slots].long()[:, None]
        # A step adds at most a draft and one more token. One copy, since each waits for the device.
        places = (lengths + torch.arange(-self._most - 1, 0, device=self._device)).clamp(min=0)
        last_tokens = self._states.all_token_ids.gpu[slots[:, None], places]
        table = torch.cat([slots[:, None], lengths, last_tokens.long()], dim=1).tolist()
        rows = []
        for slot, length, *tokens in table:
            occupant = self._occupants.get(slot)
            rows.append(occupant.advance(length, tokens) if occupant else None)
        return rows
