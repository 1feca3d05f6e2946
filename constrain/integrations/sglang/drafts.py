# mypy: disable-error-code="import-not-found, misc"
"""`--speculative-algorithm constrain`.

To SGLang it is the algorithm NGRAM, whose worker verifies drafts that no model has written. Only
their source differs. NGRAM's corpus, which all clients would share, is left out.
"""

import inspect
import logging
from typing import Any
from unittest.mock import patch

import numpy as np
from sglang.srt.runtime_context import get_exec
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from constrain.integrations.requests.drafts import Drafting, drafts_of
from constrain.integrations.sglang.backend import own_grammar

_logger = logging.getLogger(__name__)


def register_algorithm(name: str) -> None:
    as_ngram = {
        method: staticmethod(getattr(SpeculativeAlgorithm.NGRAM, method))
        for method, member in vars(SpeculativeAlgorithm).items()
        if inspect.isfunction(member) and method[0] != "_" and method != "create_worker"
    }
    kind = type("Algorithm", (CustomSpecAlgo,), as_ngram)
    register = SpeculativeAlgorithm.register(name, supports_overlap=True, spec_class=kind)
    register(lambda server_args: _worker_class(name))


class _NoCorpus:
    """It has no guesses. A draft is a chain that starts with the last token, padded with zeros."""

    def __init__(self, *, draft_token_num: int, **_: Any) -> None:
        self._width = draft_token_num

    def batch_get(self, names: list[str], last_tokens: list[list[int]], _: Any) -> tuple[Any, Any]:
        chains = np.zeros((len(names), self._width), np.int64)
        chains[:, 0] = [tokens[-1] for tokens in last_tokens]
        ancestors = np.tri(self._width, dtype=np.int64)
        return chains.ravel(), np.tile(ancestors.ravel(), len(names))

    def _do_nothing(self, *_: Any) -> None:
        pass

    batch_put = erase_match_state = reset = synchronize = _do_nothing


def _worker_class(name: str) -> type:
    # It loads kernels, which only a scheduler has any use for.
    from sglang.srt.speculative import ngram_worker

    if get_exec().kernel.grammar_backend != name:
        raise ValueError(f"--speculative-algorithm {name} needs --grammar-backend {name}")
    if not hasattr(ngram_worker.NGRAMWorker, "_prepare_draft_tokens"):
        raise RuntimeError("constrain cannot work with this SGLang: NGRAMWorker has changed")

    class Worker(ngram_worker.NGRAMWorker):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            with patch.object(ngram_worker, "NgramCorpus", _NoCorpus):
                super().__init__(*arguments, **options)

        def _prepare_draft_tokens(self, batch: Any) -> tuple[Any, Any]:
            tokens, ancestors = super()._prepare_draft_tokens(batch)
            chains = tokens.reshape(len(batch.reqs), -1)
            try:
                drafts = drafts_of(list(map(_drafting, batch.reqs)), chains.shape[1] - 1)
                for chain, draft in zip(chains, drafts, strict=True):
                    chain[1 : 1 + len(draft)] = draft
            except Exception:  # It would stop the scheduler.
                _logger.exception("This step has no drafts")
            return tokens, ancestors

    return Worker


def _drafting(request: Any) -> Drafting | None:
    grammar = own_grammar(request)
    # With overlapping steps, a grammar may not have seen the last tokens yet.
    return grammar.drafting(request) if grammar and request.inflight_steps <= 1 else None
