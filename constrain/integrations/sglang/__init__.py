# mypy: disable-error-code="import-not-found"
"""A grammar backend for SGLang: `--grammar-backend constrain`.

SGLang tells a backend nothing about the request, so plugin hooks hand each request's token limit
and stops to its copy of the grammar. All the hooks do nothing under another backend.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from fastapi import HTTPException
from sglang.srt.constrained import base_grammar_backend as interface
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_exec
from sglang.srt.server_args import add_grammar_backend_choices

from constrain.integrations.sglang.backend import REFUSAL, bind, create_backend

__all__ = ["register"]

_NAME = "constrain"
_MANAGER = "sglang.srt.constrained.grammar_manager.GrammarManager"
_CALL_PARSER = "sglang.srt.function_call.function_call_parser.FunctionCallParser"
_FRONT_END = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
_OLLAMA = "sglang.srt.entrypoints.ollama.serving.OllamaServing"


def register() -> None:
    """The entry point that SGLang calls in each of its processes."""
    if _NAME in interface.GRAMMAR_BACKEND_REGISTRY:
        return
    interface.register_grammar_backend(_NAME, _create)
    add_grammar_backend_choices([_NAME])
    HookRegistry.register(f"{_MANAGER}.process_req_with_grammar", _after_lookup, HookType.AFTER)
    HookRegistry.register(f"{_MANAGER}.get_ready_grammar_requests", _after_compile, HookType.AFTER)
    for target, hook in {
        f"{_CALL_PARSER}.get_structure_constraint": _constrain_calls,
        f"{_FRONT_END}._handle_abort_finish_reason": _refuse_before_streaming,
        f"{_OLLAMA}.handle_chat": _refuse_ollama_format,
        f"{_OLLAMA}.handle_generate": _refuse_ollama_format,
    }.items():
        HookRegistry.register(target, hook, HookType.AROUND)


def _create(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Iterable[int] | None
) -> Any:
    # SGLang only logs a hook that it cannot place.
    for name in ("process_req_with_grammar", "get_ready_grammar_requests"):
        if not hasattr(getattr(GrammarManager, name, None), "__wrapped__"):
            raise RuntimeError(f"constrain cannot work with this SGLang: {name} has changed")
    return create_backend(tokenizer, vocab_size, eos_token_ids)


def _after_lookup(queued: bool, manager: Any, req: Any) -> None:
    bind(req)


def _after_compile(requests: Iterable[Any], manager: Any) -> None:
    for request in requests:
        bind(request)


def _constrain_calls(
    original: Callable[..., Any], parser: Any, tool_choice: Any, *arguments: Any, **options: Any
) -> Any:
    if not _is_ours():
        return original(parser, tool_choice, *arguments, **options)
    parser = copy.copy(parser)
    # In the older formats, SGLang would allow any tool where the request names one.
    if named := getattr(tool_choice, "function", None):
        parser.tools = [tool for tool in parser.tools if tool.function.name == named.name]
    # By SGLang's default, a tool's arguments are free unless it says `strict`.
    if not envs.SGLANG_TOOL_STRICT_LEVEL.is_set():
        strict = copy.copy(parser)
        strict.tool_strict_level = ToolStrictLevel.PARAMETER
        with suppress(ValueError):  # SGLang has no strict form of this model's calls.
            return original(strict, tool_choice, *arguments, **options)
    return original(parser, tool_choice, *arguments, **options)


def _refuse_before_streaming(
    original: Callable[..., Any], front_end: Any, out: Any, state: Any, is_stream: bool
) -> Any:
    """SGLang would send a stream's refusal as an event, after the status 200."""
    message = out["meta_info"]["finish_reason"].get("message") or ""
    is_refusal = message.startswith((REFUSAL, "Failed to compile")) and _is_ours()
    return original(front_end, out, state, is_stream and not is_refusal)


def _refuse_ollama_format(
    original: Callable[..., Any], serving: Any, request: Any, *arguments: Any, **options: Any
) -> Any:
    """SGLang takes this field and answers without a constraint."""
    if request.format is not None and _is_ours():
        raise HTTPException(
            400, f"{REFUSAL}: SGLang drops `format`; use response_format in /v1/chat/completions"
        )
    return original(serving, request, *arguments, **options)


def _is_ours() -> bool:
    return bool(get_exec().kernel.grammar_backend == _NAME)
