# mypy: disable-error-code="import-not-found, misc"
"""A follower, as vLLM's scheduler drives it.

An exception here would stop the engine, so it fails the request.
"""

import weakref
from typing import Any

from vllm.v1.request import RequestStatus
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from constrain.integrations.requests import Follower
from constrain.integrations.requests.rows import set_tokens
from constrain.integrations.vllm.seam import LIMIT_REASON
from constrain.integrations.vllm.shared import logger


class ScheduledGrammar(StructuredOutputGrammar):
    def __init__(self, vllm_request: Any, follower: Follower) -> None:
        # The request holds this object, and vLLM frees a request by its reference count.
        self._vllm_request: Any = weakref.proxy(vllm_request)
        self._follower = follower
        self._has_failed = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        try:
            if self._has_failed or not self._follower.accept_all(tokens):
                return False
            is_capped = self._vllm_request.status == RequestStatus.FINISHED_LENGTH_CAPPED
            if is_capped and self._follower.is_whole():
                self._vllm_request.status = RequestStatus.FINISHED_STOPPED
        except Exception:
            self._fail()
            return False
        if self._vllm_request.is_finished() and self._follower.limit_bound_at:
            self._vllm_request.stop_reason = LIMIT_REASON
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        try:
            return [] if self._has_failed else tokens[: self._follower.count_valid(tokens)]
        except Exception:
            self._fail()
            return []

    def rollback(self, num_tokens: int) -> None:
        self._follower.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        mask = bitmask.numpy()
        try:
            self._follower.fill_mask(mask, batch_index)
        except Exception:
            self._fail()
            eos = self._follower.grammar.vocabulary.eos
            set_tokens(mask[batch_index], eos, allowed=True, only=True)

    def is_terminated(self) -> bool:
        """Never, since vLLM would stop masking. With `ignore_eos`, only EOS follows the end."""
        return False

    def reset(self) -> None:
        self.rollback(self._follower.length)

    def _fail(self) -> None:
        self._has_failed = True
        logger.exception("Failing a constrained request")
