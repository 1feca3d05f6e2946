# mypy: disable-error-code="import-not-found"
"""A grammar backend for SGLang: `--grammar-backend constrain`.

SGLang tells a backend nothing about the request, so plugin hooks hand each request's token limit
and stops to its copy of the grammar. All the hooks do nothing under another backend.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from sglang.srt.constrained import base_grammar_backend as interface
from sglang.srt.environ import envs
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_exec
from sglang.srt.server_args import add_grammar_backend_choices

from constrain.integrations.sglang import calls, routes
from constrain.integrations.sglang.backend import bind, create_backend, own_grammar
from constrain.integrations.sglang.drafts import register_algorithm
from constrain.integrations.sglang.reasoning import make_reasoning_parser

__all__ = ["register"]

_NAME = "constrain"


def register() -> None:
    """The entry point that SGLang calls in each of its processes."""
    if _NAME in interface.GRAMMAR_BACKEND_REGISTRY:
        return
    interface.register_grammar_backend(_NAME, _create)
    add_grammar_backend_choices([_NAME])
    for target, (hook, _) in _HOOKS.items():
        HookRegistry.register(f"sglang.srt.{target}", _if_chosen(hook), HookType.AROUND)
    register_algorithm(_NAME)


def _is_chosen() -> bool:
    try:
        return bool(get_exec().kernel.grammar_backend == _NAME)
    except ValueError:  # A parser is used where no server has been set up.
        return False


def _if_chosen(hook: Callable[..., Any]) -> Callable[..., Any]:
    def around(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not _is_chosen():
            return original(*arguments, **options)
        return hook(original, *arguments, **options)

    return around


def _create(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Iterable[int] | None
) -> Any:
    if envs.SGLANG_RUST_SERVER.get():
        raise RuntimeError("constrain needs SGLang's Python front end; unset SGLANG_RUST_SERVER")
    # SGLang only logs a hook that it cannot place.
    for target, (_, parameters) in _HOOKS.items():
        owner, _, name = target.rpartition(".")
        function = getattr(pkgutil.resolve_name(f"sglang.srt.{owner}"), name, None)
        expected = parameters.split()
        found = list(inspect.signature(function).parameters) if function else []
        if not hasattr(function, "__wrapped__") or found[: len(expected)] != expected:
            raise RuntimeError(f"constrain cannot work with this SGLang: {target} has changed")
    return create_backend(tokenizer, vocab_size, eos_token_ids)


def _look_up(original: Callable[..., Any], manager: Any, req: Any) -> Any:
    is_queued = original(manager, req)
    bind(req)
    return is_queued


def _take_compiled(original: Callable[..., Any], manager: Any) -> Any:
    requests = original(manager)
    for request in requests:
        bind(request)
    return requests


def _check_stops(original: Callable[..., Any], req: Any, *arguments: Any, **options: Any) -> Any:
    has_stopped = original(req, *arguments, **options)
    if has_stopped and (grammar := own_grammar(req)) and grammar.overrules_stop(req):
        req.finished_reason = req.finished_len = None
        req.sampling_params.stop_strs, req.sampling_params.stop_regex_strs = [], []
        return False
    return has_stopped


_MANAGER = "constrained.grammar_manager.GrammarManager"
_HOOKS: dict[str, tuple[Callable[..., Any], str]] = {
    f"{_MANAGER}.process_req_with_grammar": (_look_up, "self req"),
    f"{_MANAGER}.get_ready_grammar_requests": (_take_compiled, "self"),
    "managers.req.Req._check_str_based_finish": (_check_stops, "self"),
    "parser.reasoning_parser.ReasoningParser.__init__": (
        make_reasoning_parser,
        "self model_type stream_reasoning force_reasoning request",
    ),
    **calls.HOOKS,
    **routes.HOOKS,
}
"""For each function, what goes around it, and the names with which its parameters must begin."""
