# mypy: disable-error-code="import-not-found, misc"
"""The speculative method `constrain`. `speculator.py` has its part in the worker."""

from collections.abc import Callable
from typing import Any

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.gpu.spec_decode.speculator_config import (
    SpeculatorConfig,
    register_speculative_method,
)

from constrain.integrations.vllm.seam import wrap

_METHOD = "constrain"
_DEFAULT_LENGTH = 8


def install() -> None:
    register_speculative_method(_METHOD, Config)
    wrap(StructuredOutputManager, "trim_spec_tokens", _trim, "self request spec_tokens")


class Config(SpeculatorConfig):
    speculator_class = "constrain.integrations.vllm.speculator.Speculator"

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return _METHOD

    @classmethod
    def configure(cls, spec: Any) -> None:
        super().configure(spec)
        if spec.enable_adaptive_verification:
            raise ValueError(f"the method {_METHOD!r} cannot use enable_adaptive_verification")
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = _DEFAULT_LENGTH


def _trim(original: Callable[..., Any], manager: Any, request: Any, tokens: list[int]) -> Any:
    """vLLM would run the model over the empty places of a request without a constraint."""
    speculation = manager.vllm_config.speculative_config
    if speculation and speculation.custom_method == _METHOD and not request.use_structured_output:
        return []
    return original(manager, request, tokens)
