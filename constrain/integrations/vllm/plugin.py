# mypy: disable-error-code="import-not-found"
"""The entry point that makes constrain vLLM's backend for structured output.

vLLM cannot register a backend, so the plugin wraps some of its functions. vLLM only logs a plugin
that fails to import, but stops at one that raises when called. So all that can fail is in the call.
"""

import functools
import os

_SWITCH = "CONSTRAIN_VLLM"
_RELEASE = "0.35"


def register() -> None:
    """vLLM calls this in each of its processes."""
    switch = os.environ.get(_SWITCH, "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"{_SWITCH} must be 0 or 1, not {switch!r}")
    if switch != "1":
        return

    import vllm
    from vllm import envs

    if vllm.__version__.split(".")[:2] != _RELEASE.split("."):
        raise RuntimeError(
            f"{_SWITCH}=1 needs vLLM {_RELEASE}, whose private functions it wraps, but this is "
            f"{vllm.__version__}. Unset it, or install vllm=={_RELEASE}.*"
        )
    if envs.VLLM_USE_RUST_FRONTEND:
        raise RuntimeError(f"{_SWITCH}=1 needs the Python front end; unset VLLM_USE_RUST_FRONTEND")
    _install()


@functools.cache
def _install() -> None:
    from constrain.integrations.vllm import admission, backend, routes

    admission.install()
    backend.install()
    routes.install()
