# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's front end: which requests go on to the engine, and with what settings.

Nothing is compiled here, since this runs on the event loop.
"""

import copy
from collections.abc import Callable
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.structured_output import backend_xgrammar

from constrain.integrations.requests.stops import FreeText
from constrain.integrations.vllm.seam import STOP_STRINGS, wrap
from constrain.integrations.vllm.shared import CONFLICTS


def install() -> None:
    # vLLM asks xgrammar about every constraint, after its own checks. The engine's compile decides.
    wrap(backend_xgrammar, "validate_xgrammar_grammar", lambda *_: None, "sampling_params")
    wrap(InputProcessor, "process_inputs", _process_inputs, "self request_id prompt params")


def _process_inputs(
    original: Callable[..., Any], processor: Any, *arguments: Any, **options: Any
) -> Any:
    request = original(processor, *arguments, **options)
    parameters = request.sampling_params  # The request's own shallow copy.
    if parameters is None:
        return request
    if not processor.model_config.logits_processors:
        for name in parameters.extra_args or ():
            if str(name).startswith("constrain_"):
                raise VLLMValidationError(
                    f"{name} needs a server with --logits-processors; use structured_outputs"
                )
    if parameters.structured_outputs is None:
        return request
    for name in CONFLICTS:
        if getattr(parameters, name):
            raise VLLMValidationError(
                f"{name} cannot be combined with a constraint", parameter=name
            )
    if request.resumable:
        raise VLLMValidationError("streaming input cannot be combined with a constraint")
    if parameters.structured_outputs.whitespace_pattern:
        raise VLLMValidationError(
            "whitespace_pattern is not supported; for compact JSON set disable_any_whitespace",
            parameter="structured_outputs",
        )
    # An engine that lacks the plugin fails a request with this name, and does not serve it its way.
    parameters.structured_outputs = copy.copy(parameters.structured_outputs)
    parameters.structured_outputs._backend = "constrain"
    if parameters.stop and not FreeText.of(parameters.structured_outputs.structural_tag):
        parameters.extra_args = {**(parameters.extra_args or {}), STOP_STRINGS: parameters.stop}
        parameters.stop, parameters.output_text_buffer_length = [], 0
    return request
