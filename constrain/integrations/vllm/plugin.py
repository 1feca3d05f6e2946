# mypy: disable-error-code="import-not-found"
"""The entry point that makes constrain vLLM's backend for structured output.

vLLM cannot register a backend, so the plugin wraps some of its functions. vLLM only logs a plugin
that fails to import, but stops at one that raises when called. So all that can fail is in the call.
"""

import functools
import os

_SWITCH = "CONSTRAIN_VLLM"
_RUST = "VLLM_USE_RUST_FRONTEND"


def register() -> None:
    """vLLM calls this in each of its processes."""
    switch = os.environ.get(_SWITCH, "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"{_SWITCH} must be 0 or 1, not {switch!r}")
    if switch != "1":
        return

    from vllm import envs

    if envs.VLLM_USE_RUST_FRONTEND:
        raise RuntimeError(f"{_SWITCH}=1 needs the Python front end; unset {_RUST}")
    # With "auto", vLLM decides later and writes its choice here, where child processes read it too.
    os.environ[_RUST] = "0"
    _install()


@functools.cache
def _install() -> None:
    try:
        from constrain.integrations.vllm import (
            admission,
            answers,
            backend,
            calls,
            drafts,
            routes,
            stops,
        )
    except ImportError as error:
        raise RuntimeError(f"{_SWITCH}=1 cannot work with this build of vLLM: {error}") from error

    for module in (admission, answers, backend, calls, drafts, routes, stops):
        module.install()
