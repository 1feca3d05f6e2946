"""From a request's fields and the model's defaults to the way that its tokens are picked."""

import secrets
from typing import Any

from constrain.generation.loop.rows import Sampling
from constrain.server.protocol import ApiRequest

_GREEDY_BELOW = 1e-5  # Sampling is greedy in effect by then.


def default_sampling(generation_config: Any) -> Sampling:
    """What the model's makers ask for. Where they say nothing, it is as in OpenAI's API."""
    given = {name: getattr(generation_config, name, None) for name in Sampling._fields}
    if generation_config.do_sample is False:
        given["temperature"] = 0
    return Sampling(temperature=1)._replace(
        **{name: value for name, value in given.items() if value is not None}
    )


def sampling_of(request: ApiRequest, defaults: Sampling) -> Sampling:
    given = request.model_fields_set.intersection(Sampling._fields)
    sampling = defaults._replace(**{name: getattr(request, name) for name in given})
    return sampling._replace(
        temperature=0 if sampling.temperature < _GREEDY_BELOW else sampling.temperature,
        top_k=min(sampling.top_k, 2**24),  # more than any vocabulary has
    )


def seed_of(request: ApiRequest, choice: int) -> int:
    return secrets.randbits(64) if request.seed is None else (request.seed + choice) % 2**64
