# mypy: disable-error-code="import-not-found"
"""The plugin in vLLM's detokenizer, which cuts the end off a reply that has stopped."""

import re
import weakref
from collections.abc import Callable
from typing import Any

from vllm.v1.engine import detokenizer as detokenizers

from constrain.integrations.requests.stops import FreeText
from constrain.integrations.vllm.seam import require, wrap


def install() -> None:
    require(detokenizers.IncrementalDetokenizer, "output_token_ids")
    wrap(detokenizers.IncrementalDetokenizer, "from_new_request", _create, "tokenizer request")
    wrap(detokenizers, "check_stop_strings", _check, "output_text new_char_count stop")
    wrap(detokenizers.BaseIncrementalDetokenizer, "update", _update, "self new_token_ids")


class _Stops(list[str]):
    """They may end free text, but no call. vLLM hands its check nothing else of a request."""

    is_in_free_text: Callable[[str], bool]


def _create(original: Callable[..., Any], tokenizer: Any, request: Any) -> Any:
    detokenizer, outputs = original(tokenizer, request), request.sampling_params.structured_outputs
    if outputs is None:
        return detokenizer
    detokenizer.constrain_stop_ids = request.sampling_params.all_stop_token_ids
    if getattr(detokenizer, "stop", None) and (free_text := FreeText.of(outputs.structural_tag)):
        owner = weakref.proxy(detokenizer)

        def is_in_free_text(stop: str) -> bool:
            reply = tokenizer.decode(owner.output_token_ids, skip_special_tokens=False)
            return free_text.has(re.escape(stop), reply)

        detokenizer.stop = _Stops(detokenizer.stop)
        detokenizer.stop.is_in_free_text = is_in_free_text
    return detokenizer


def _update(
    original: Callable[..., Any], detokenizer: Any, new_token_ids: list[int], stop_terminated: bool
) -> Any:
    """vLLM takes the last token for EOS, but a reply that is whole at the limit stops without."""
    stop_ids = getattr(detokenizer, "constrain_stop_ids", None)
    ends_in_text = stop_ids is not None and stop_ids.isdisjoint(new_token_ids[-1:])
    return original(detokenizer, new_token_ids, stop_terminated and not ends_in_text)


def _check(
    original: Callable[..., Any], output_text: str, new_char_count: int, stop: Any, **options: Any
) -> Any:
    found = original(output_text, new_char_count, stop, **options)
    if found is not None and isinstance(stop, _Stops) and not stop.is_in_free_text(found[0]):
        stop.clear()
        return None
    return found
