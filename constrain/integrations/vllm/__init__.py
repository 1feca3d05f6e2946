"""The two ways into vLLM: the plugin behind `CONSTRAIN_VLLM=1`, and a logits processor.

vLLM imports this package in every process, whether or not either is used, so it imports no vLLM.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from constrain.integrations.vllm.processor import LogitsProcessor

__all__ = ["LogitsProcessor"]


def __getattr__(name: str) -> Any:
    if name != "LogitsProcessor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from constrain.integrations.vllm.processor import LogitsProcessor

    return LogitsProcessor
